//! One sink with its queue and its thread.
//!
//! ```text
//! publisher ── Lane ══ ring ══╗
//!                │            ╚═► Worker ── assemble ──► Sink
//!                └─► Queue ─────────┘  ▲                  │
//!                (cuts, counts, acks)  └───── Ticket ─────┘
//! ```
//!
//! Rows travel through the ring with no lock. The work that happens once per batch is done under the queue's
//! one lock: cuts, backpressure, counts and acks. That lock is never held across a sink, a hook or the
//! logger, so close can give up on a sink that never returns and still settle its acks.

mod account;
mod activity;
mod age;
mod assemble;
mod batching;
mod best_effort;
mod buffer;
mod cuts;
mod drain;
mod health;
mod lane;
mod phase;
mod queue;
mod rejected;
pub(crate) mod ring;
mod sink;
mod sink_context;
mod state;
mod streak;
mod ticket;
mod unconfirmed;
mod wait_limit;
mod worker;

pub(crate) use batching::MAX_BATCH_BYTES;
pub use batching::{BatchingOptions, OnFull};
pub(crate) use buffer::DeliveryRows;
pub use buffer::Receipts;
pub(crate) use drain::GRACE;
pub(crate) use lane::Lane;
pub(crate) use queue::Queue;
pub use rejected::Rejected;
pub(crate) use rejected::{REJECTED_TABLE, rejected_batch};
pub(crate) use sink::unopened;
pub use sink::{Sink, SinkOpener, sink_fn};
pub use sink_context::SinkContext;
pub(crate) use streak::Streak;
pub use ticket::Ticket;
pub(crate) use wait_limit::WaitLimit;
pub(crate) use worker::Worker;
#[cfg(all(test, not(loom)))]
pub(crate) use worker::{WorkerCall, WorkerStep};
