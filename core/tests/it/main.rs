//! The engine through its public interface, with real threads.

// The derive names the crate that users depend on.
extern crate millpond_core as millpond;

mod acks;
mod allocations;
mod backpressure;
mod batches;
mod best_effort;
mod close;
mod error_places;
mod health;
mod layouts;
mod names;
mod pool;
mod predicates;
mod probe;
mod renames;
mod simulation;
mod sink_errors;
mod sink_hooks;
mod staging;
mod stress;
mod templates;
mod tree_model;
mod trees;
