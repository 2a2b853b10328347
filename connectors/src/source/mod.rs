//! Where a stream's messages come from.
//!
//! Files and standard input all go one way, so they all read alike:
//!
//! ```text
//! listing ─► input (waits, decompresses, converts UTF-16) ─► frame (finds the messages) ─► Chunk
//! ```

mod chunk;
mod editions;
mod files;
mod foreign;
mod frame;
mod input;
mod listing;
mod memory;
mod outputs;
mod payload;
mod position;
mod span;
mod unwrapped;
mod utf16;
mod wrapper;

use std::sync::Arc;
use std::time::Duration;

pub use chunk::{Chunk, Content, Message};
use millpond_core::{Error, ErrorKind, Logger, PartitionLag, Result};
pub(crate) use outputs::is_claimed;
pub use outputs::{Claim, Output};
pub use payload::push_records;
pub use position::{Position, Start};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use unwrapped::WrapperCheck;

use crate::recorded;

/// The longest that [`Source::next`] waits for input.
pub const PATIENCE: Duration = Duration::from_millis(50);

/// Which source a stream reads.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(extend("x-noun" = "source"))]
pub enum SourceOptions {
    /// Messages that are given in the configuration.
    Memory {
        /// The messages, as text.
        #[serde(default)]
        messages: Vec<String>,
    },
    /// Standard input.
    Stdin,
    /// Files, one after another.
    File {
        /// A file, a folder, a glob or `-` for standard input, or a list of them.
        #[serde(rename = "path")]
        paths: Vec<String>,
    },
    /// Topics, as one member of a consumer group.
    Kafka(crate::kafka::SourceOptions),
}

/// Which part of a source's input a stream takes. By default it takes all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// Where it starts.
    pub from: Option<Start>,
    /// What the run writes, and so must not read.
    pub outputs: Vec<Output>,
    /// How far each Delta table that gets the rows has come. If there is any, the records of files get positions.
    pub recorded: Vec<recorded::Table>,
}

/// The input that a source has not yet given to its stream.
#[derive(Clone, Debug)]
pub struct Rest {
    /// The origin that its first chunk would have.
    pub input: String,
    /// Its first message starts on this line or later, and none that was given starts later.
    pub line: u64,
    /// Whether some of it is known to have an end, as a file has and a pipe has not.
    pub is_finite: bool,
}

/// How bytes are cut into messages.
#[derive(Clone, Debug)]
pub struct Framing {
    /// Whether a message is a JSON object, which may span lines or stand in an array. Otherwise it is a line.
    pub json: bool,
    /// The longest message. Of a longer one only the start is kept.
    pub max_line_bytes: usize,
    /// How deep a message may nest.
    pub max_depth: usize,
    /// If the messages stand inside wrappers: the keys that lead to them, with dots between.
    pub records: Option<Arc<str>>,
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

    /// The partitions that it reads and their lag, if that has been measured anew. Called after each
    /// `next` and `pause`.
    fn lag(&mut self) -> Option<Vec<PartitionLag>> {
        None
    }

    /// What is left to read, if anything is and the source keeps no position of its own.
    fn rest(&self) -> Option<Rest> {
        None
    }

    /// Called once if the stream is stopped before the end.
    fn stop(&mut self, _log: &Logger) {}
}

impl Selection {
    /// Fails, with the kind `Config`, if a path names no file, an input is an output too, or the
    /// start is in none of the inputs.
    pub fn check(&self, options: &SourceOptions) -> Result<()> {
        self.list(options, &Logger::new(|_, _| {})).map(drop)
    }

    /// Protects the input files from sinks whose records name the files that they append to.
    pub fn claim(&self, options: &SourceOptions) -> Result<Option<Claim>> {
        if !self.outputs.iter().any(|output| matches!(output, Output::NamedByRecords(_))) {
            return Ok(None);
        }
        let entries = self.list(options, &Logger::new(|_, _| {}))?;
        Ok(Some(Claim::new(entries.iter().map(|entry| entry.file().into()))))
    }

    /// The source that `options` describe.
    pub fn open(&self, options: &SourceOptions, framing: Framing, log: &Logger) -> Result<Box<dyn Source>> {
        let entries = self.list(options, log)?;
        let from = match &self.from {
            Some(Start::End) => return Ok(Box::new(memory::Memory::new(&[], framing, None))),
            Some(Start::At(position)) => Some(position.clone()),
            None => None,
        };
        Ok(match options {
            SourceOptions::Memory { messages } => Box::new(memory::Memory::new(messages, framing, from)),
            SourceOptions::Kafka(options) => crate::kafka::source(options, framing, log)?,
            SourceOptions::File { .. } if !self.recorded.is_empty() => {
                Box::new(editions::Editions::new(entries, framing, from, self.recorded.clone()))
            }
            SourceOptions::Stdin | SourceOptions::File { .. } => {
                Box::new(files::Files::new(entries, framing, from))
            }
        })
    }

    fn list(&self, options: &SourceOptions, log: &Logger) -> Result<Vec<listing::Entry>> {
        let entries = match options {
            _ if self.from == Some(Start::End) => Vec::new(),
            SourceOptions::Stdin => listing::list(&["-".into()], &self.outputs, log)?,
            SourceOptions::File { paths } => listing::list(paths, &self.outputs, log)?,
            SourceOptions::Memory { .. } | SourceOptions::Kafka(_) => Vec::new(),
        };
        let Some(Start::At(from)) = &self.from else { return Ok(entries) };
        let is_known = match options {
            SourceOptions::Memory { messages } => {
                from.input == memory::ORIGIN && from.line <= messages.len() as u64 + 1
            }
            _ => entries.iter().any(|entry| entry.origin == from.input),
        };
        if !is_known {
            let like = entries.first().map_or(memory::ORIGIN, |entry| &entry.origin);
            let message =
                format!("cannot go on from {from}, which is in none of the inputs; they start at {like}:1");
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(entries)
    }
}

/// The source that `options` describe, with all of its input.
pub fn open(options: &SourceOptions, framing: Framing, log: &Logger) -> Result<Box<dyn Source>> {
    Selection::default().open(options, framing, log)
}
