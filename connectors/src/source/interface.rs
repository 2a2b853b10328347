//! The trait that every source implements.

use std::time::Duration;

use millpond_core::{Logger, PartitionLag, Result};

use super::chunk::Chunk;

/// The longest that [`Source::next`] waits for input.
pub const POLL_TIMEOUT: Duration = Duration::from_millis(50);

/// The result of [`Source::next`].
#[derive(Debug)]
pub enum Next {
    /// Messages have arrived.
    Chunk(Chunk),
    /// No message has arrived yet.
    Idle,
    /// The input has ended.
    End,
}

/// A supply of messages. One thread of the stream makes all the calls.
///
/// A source that remembers its position, such as Kafka, gives each chunk an ack from its own cursor. Those
/// acks may be settled after the source is dropped, as late as the pipeline's close, so they must own
/// whatever they need.
pub trait Source: Send {
    /// Returns the messages that have arrived. It waits up to [`POLL_TIMEOUT`] for the first message, and hardly
    /// at all for more.
    fn next(&mut self) -> Result<Next>;

    /// Called in place of `next`, about every [`POLL_TIMEOUT`], while the stream has no room.
    fn pause(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns how many messages retention has removed unread since the last call. Called after each `next`.
    fn take_expired(&mut self) -> u64 {
        0
    }

    /// Returns the lag of each partition that the source reads, if there is a new measurement. Called after
    /// each `next` and `pause`.
    fn lag(&mut self) -> Option<Vec<PartitionLag>> {
        None
    }

    /// Returns the input that is still unread. It is `None` if there is none, or if the source remembers its
    /// own position.
    fn rest(&self) -> Option<Rest> {
        None
    }

    /// Called once if the stream is stopped before the end.
    fn stop(&mut self, _log: &Logger) {}
}

/// The input that a source has not yet given to its stream.
#[derive(Clone, Debug)]
pub struct Rest {
    /// The name of the first input that is not fully read, as in [`Chunk::origin`].
    pub input: String,
    /// The first unread message starts on this line or later. No message that was read starts later.
    pub line: u64,
    /// Whether any of the unread input is known to have an end, as a file has and a pipe has not.
    pub is_finite: bool,
}
