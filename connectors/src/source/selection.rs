//! Opens a source, and limits it to the part of its input that a stream should read.

use millpond_core::{Error, ErrorKind, Logger, Result};

use super::file_positions::PositionedFileSource;
use super::files::FileSource;
use super::frame::Framing;
use super::interface::Source;
use super::listing::{self, ListedInput};
use super::memory::{self, MemorySource};
use super::options::SourceOptions;
use super::outputs::{Claim, Output};
use super::position::StreamStart;
use crate::recorded;

/// The part of a source's input that a stream reads. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// Where the stream starts.
    pub from: Option<StreamStart>,
    /// The run's outputs, which the stream must not read.
    pub outputs: Vec<Output>,
    /// The recorded positions of each Delta table that gets the rows. If there is any table, the records of
    /// files get positions.
    pub recorded: Vec<recorded::TableProgress>,
}

impl Selection {
    /// Fails with the kind `Config` if a path names no file, if an input is also an output, or if the start
    /// is in none of the inputs.
    pub fn check(&self, options: &SourceOptions) -> Result<()> {
        self.list(options, &Logger::new(|_, _| {})).map(drop)
    }

    /// Protects the input files from sinks that append to files whose names come from the records.
    pub fn claim(&self, options: &SourceOptions) -> Result<Option<Claim>> {
        if !self.outputs.iter().any(|output| matches!(output, Output::NamedByRecords(_))) {
            return Ok(None);
        }
        let entries = self.list(options, &Logger::new(|_, _| {}))?;
        Ok(Some(Claim::new(entries.iter().map(|entry| entry.file().into()))))
    }

    /// Opens the source that `options` describe.
    pub fn open(&self, options: &SourceOptions, framing: Framing, log: &Logger) -> Result<Box<dyn Source>> {
        let entries = self.list(options, log)?;
        let from = match &self.from {
            Some(StreamStart::End) => return Ok(Box::new(MemorySource::new(&[], framing, None))),
            Some(StreamStart::At(position)) => Some(position.clone()),
            None => None,
        };
        Ok(match options {
            SourceOptions::Memory { messages } => Box::new(MemorySource::new(messages, framing, from)),
            SourceOptions::Kafka(options) => crate::kafka::source(options, framing, log)?,
            SourceOptions::File { .. } if !self.recorded.is_empty() => {
                Box::new(PositionedFileSource::new(entries, framing, from, self.recorded.clone()))
            }
            SourceOptions::Stdin | SourceOptions::File { .. } => {
                Box::new(FileSource::new(entries, framing, from))
            }
        })
    }

    fn list(&self, options: &SourceOptions, log: &Logger) -> Result<Vec<ListedInput>> {
        let entries = match options {
            _ if self.from == Some(StreamStart::End) => Vec::new(),
            SourceOptions::Stdin => listing::list(&["-".into()], &self.outputs, log)?,
            SourceOptions::File { paths } => listing::list(paths, &self.outputs, log)?,
            SourceOptions::Memory { .. } | SourceOptions::Kafka(_) => Vec::new(),
        };
        let Some(StreamStart::At(from)) = &self.from else { return Ok(entries) };
        let is_known = match options {
            SourceOptions::Memory { messages } => {
                from.input == memory::ORIGIN && from.line <= messages.len() as u64 + 1
            }
            _ => entries.iter().any(|entry| entry.origin == from.input),
        };
        if !is_known {
            let first_input = entries.first().map_or(memory::ORIGIN, |entry| &entry.origin);
            let message = format!(
                "cannot go on from {from}, which is in none of the inputs; they start at {first_input}:1"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(entries)
    }
}

/// Opens the source that `options` describe, to read all of its input.
pub fn open(options: &SourceOptions, framing: Framing, log: &Logger) -> Result<Box<dyn Source>> {
    Selection::default().open(options, framing, log)
}
