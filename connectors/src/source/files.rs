//! The source that reads files and standard input, one after another.

use std::io::{self, ErrorKind::*};
use std::time::{Duration, Instant};

use millpond_core::{Error, ErrorKind, Logger, Result};

use super::frame::Framer;
use super::input::Input;
use super::listing::Entry;
use super::{Chunk, Framing, Next, Position, Rest, Source};

/// How long a chunk grows while a pipe keeps giving. A file's chunks do not depend on timing.
const GATHER: Duration = Duration::from_millis(10);
const SMALLEST_CHUNK: usize = 64 << 10;
/// So that the framer finds what was read still in the cache.
const LARGEST_READ: usize = 128 << 10;

pub(super) struct Files {
    waiting: std::vec::IntoIter<Entry>,
    framing: Framing,
    current: Option<Current>,
    /// Grows with a fast input, so that a slow one holds little memory.
    chunk_bytes: usize,
    /// Reported after the messages that came before it.
    failure: Option<(Error, Rest)>,
    /// Where the stream is to start, until that input has ended.
    from: Option<Position>,
}

struct Current {
    origin: String,
    input: Input,
    framer: Framer,
}

impl Files {
    pub(super) fn new(entries: Vec<Entry>, framing: Framing, from: Option<Position>) -> Self {
        Self {
            waiting: entries.into_iter(),
            framing,
            current: None,
            chunk_bytes: SMALLEST_CHUNK,
            failure: None,
            from,
        }
    }
}

fn unreadable(origin: &str, error: &io::Error) -> Error {
    Error::new(ErrorKind::Source, format!("cannot read {origin}: {error}"))
}

impl Current {
    fn rest(&self) -> Rest {
        Rest { input: self.origin.clone(), line: self.framer.line(), is_finite: !self.input.is_pipe }
    }

    /// Reads about `chunk_bytes`, or what there is, and says whether the input has ended.
    fn gather(&mut self, chunk_bytes: &mut usize) -> io::Result<bool> {
        let (start, step) = (Instant::now(), LARGEST_READ.min(*chunk_bytes / 4));
        self.framer.reserve(*chunk_bytes);
        loop {
            match self.framer.read(&mut self.input, step) {
                Ok(0) => return Ok(true),
                Ok(_) if self.framer.bytes() + step > *chunk_bytes => {
                    *chunk_bytes = Chunk::FULL_BYTES.min(*chunk_bytes * 4);
                    return Ok(false);
                }
                Ok(_) if self.input.is_pipe && start.elapsed() > GATHER => return Ok(false),
                Ok(_) => {}
                Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {
                    *chunk_bytes = SMALLEST_CHUNK.max(*chunk_bytes / 2);
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
    }
}

impl Source for Files {
    fn next(&mut self) -> Result<Next> {
        if let Some((error, _)) = &self.failure {
            return Err(error.clone());
        }
        let current = match &mut self.current {
            Some(current) => current,
            None => {
                let Some(entry) = self.waiting.as_slice().first() else { return Ok(Next::End) };
                let origin = entry.origin.clone();
                let input =
                    Input::open(entry, self.framing.json).map_err(|error| unreadable(&origin, &error))?;
                self.waiting.next();
                self.current.insert(Current { origin, input, framer: Framer::new(self.framing.clone()) })
            }
        };
        let ended = current.gather(&mut self.chunk_bytes).unwrap_or_else(|error| {
            self.failure = Some((unreadable(&current.origin, &error), current.rest()));
            true
        });
        let next = current.framer.take(&current.origin).map_or(Next::Idle, |mut chunk| {
            chunk.bytes_read = current.input.take_count();
            if let Some(from) = &mut self.from {
                from.mark_earlier(&mut chunk);
            }
            Next::Chunk(chunk)
        });
        if ended {
            // The line after the last is a place too, even if the last has no end.
            if let Some(from) = self.from.take_if(|from| from.input == current.origin)
                && (from.after > 0 || from.line > current.framer.line() + 1)
            {
                let message =
                    format!("{} ends before the place to go on from, in line {}", from.input, from.line);
                self.failure.get_or_insert((Error::new(ErrorKind::Source, message), current.rest()));
            }
            self.current = None;
        }
        Ok(next)
    }

    fn rest(&self) -> Option<Rest> {
        let waiting = self.waiting.as_slice();
        let mut rest = match (&self.failure, &self.current) {
            (Some((_, rest)), _) => rest.clone(),
            (_, Some(current)) => current.rest(),
            _ => Rest { input: waiting.first()?.origin.clone(), line: 1, is_finite: false },
        };
        rest.is_finite |= waiting.iter().any(|entry| entry.file().is_file());
        Some(rest)
    }

    fn stop(&mut self, log: &Logger) {
        if let Some(Current { origin, input, framer }) = &self.current
            && input.is_pipe
            && framer.bytes() > 0
        {
            let (line, bytes) = (framer.line(), framer.bytes());
            log.warn(format_args!(
                "{origin} was stopped inside line {line}; its first {bytes} bytes are not delivered"
            ));
        }
    }
}
