//! Merges Arrow batches whose schemas differ, by column name.
//!
//! ```text
//!  a b        b c        a b c
//!  1 x   +    y 2   =    1 x ·
//!                        · y 2
//! ```
//!
//! `schema.rs` holds the rules, and `plan.rs` caches their result for each input schema. Rows are copied on
//! arrival, while they are in cache, into a tree of columns (`column.rs`). A column that an input lacks is
//! not touched. It catches up with one run of nulls when it is next written.

mod bits;
mod column;
mod conform;
mod dictionary;
mod flat;
mod general;
mod merger;
mod mismatch;
mod plan;
mod prefetch;
mod schema;
mod size;
#[cfg(all(test, not(loom)))]
mod tests;

pub use conform::conform;
pub use merger::{Merger, merge};
pub use schema::union_schema;
pub use size::batch_bytes;
