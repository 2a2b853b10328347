//! Where a stream's messages come from.
//!
//! Files and standard input all go one way, so they all read alike:
//!
//! ```text
//! listing ─► input (waits, decompresses, converts UTF-16) ─► frame (finds the messages) ─► Chunk
//! ```

mod chunk;
mod files;
mod foreign;
mod frame;
mod input;
mod listing;
mod memory;
mod span;
mod utf16;

use std::path::PathBuf;
use std::time::Duration;

pub use chunk::{Chunk, Content, Message};
use millpond_core::{Logger, Result};

/// The longest that [`Source::next`] waits for input.
pub const PATIENCE: Duration = Duration::from_millis(50);

/// Which source a stream reads.
#[derive(Clone, Debug, PartialEq)]
pub enum SourceOptions {
    /// Messages given in the configuration.
    Memory {
        /// One row each.
        messages: Vec<String>,
    },
    /// Standard input.
    Stdin,
    /// Files, one after another.
    File {
        /// Paths, globs, folders, or `-` for standard input.
        paths: Vec<String>,
    },
    /// Topics, as one member of a consumer group.
    Kafka(crate::kafka::SourceOptions),
}

/// How bytes are cut into messages.
#[derive(Clone, Copy, Debug)]
pub struct Framing {
    /// Whether a message is a JSON object, which may span lines or stand in an array. Otherwise it is a line.
    pub json: bool,
    /// The longest message. Of a longer one only the start is kept.
    pub max_line_bytes: usize,
    /// How deep a message may nest.
    pub max_depth: usize,
}

/// What a source has for its stream.
#[derive(Debug)]
pub enum Next {
    /// Messages.
    Chunk(Chunk),
    /// Nothing yet.
    Idle,
    /// Nothing ever again.
    End,
}

/// A supply of messages. One thread of the stream makes all the calls.
///
/// A source with a position gives each chunk an ack from its own cursor. Those acks are settled after
/// the source is dropped, as late as the pipeline's close, so they own whatever they need.
pub trait Source: Send {
    /// The messages that have come. It waits no longer than [`PATIENCE`] for the first, and hardly at all for more.
    fn next(&mut self) -> Result<Next>;

    /// Called in place of `next`, about every [`PATIENCE`], while the stream has no room.
    fn pause(&mut self) -> Result<()> {
        Ok(())
    }

    /// How many messages have passed their retention unread since the last call. Called after each `next`.
    fn take_expired(&mut self) -> u64 {
        0
    }

    /// Called once if the stream is stopped before the end.
    fn stop(&mut self, _log: &Logger) {}
}

/// The files that the source would read. Fails, with the kind `Config`, if a path names none.
pub fn check(options: &SourceOptions) -> Result<Vec<PathBuf>> {
    let SourceOptions::File { paths } = options else { return Ok(Vec::new()) };
    let files = listing::list(paths)?.into_iter().filter_map(|entry| match entry {
        listing::Entry::File(path) => Some(path),
        listing::Entry::Stdin => None,
    });
    Ok(files.collect())
}

/// The source that `options` describe.
pub fn open(options: &SourceOptions, framing: Framing, log: &Logger) -> Result<Box<dyn Source>> {
    Ok(match options {
        SourceOptions::Memory { messages } => Box::new(memory::Memory::new(messages, framing)),
        SourceOptions::Kafka(options) => crate::kafka::source(options, framing, log)?,
        SourceOptions::Stdin => Box::new(files::Files::new(vec![listing::Entry::Stdin], framing)),
        SourceOptions::File { paths } => Box::new(files::Files::new(listing::list(paths)?, framing)),
    })
}
