//! The source that reads files and standard input, one after another.

use std::io::{self, ErrorKind::*};
use std::time::{Duration, Instant};

use millpond_core::{Error, ErrorKind, Logger, Result};

use super::frame::Framer;
use super::input::InputReader;
use super::listing::ListedInput;
use super::{Chunk, Framing, InputPosition, Next, Rest, Source};

/// How long a chunk may grow while a pipe keeps delivering data. The chunks of a file do not depend on
/// timing.
const PIPE_CHUNK_TIME: Duration = Duration::from_millis(10);
const SMALLEST_CHUNK: usize = 64 << 10;
/// A read is no larger than this, so that its bytes are still in the CPU's cache when the framer scans them.
const LARGEST_READ: usize = 128 << 10;

pub(super) struct FileSource {
    waiting: std::vec::IntoIter<ListedInput>,
    framing: Framing,
    current: Option<OpenInput>,
    /// The target size of a chunk. It grows while the input is fast, so that a slow input holds little
    /// memory.
    chunk_bytes: usize,
    /// An error that is returned only after the messages that came before it.
    failure: Option<ReadFailure>,
    /// The position at which the stream is to start. It is cleared when the input that it names has ended.
    from: Option<InputPosition>,
}

struct ReadFailure {
    error: Error,
    /// Where reading stopped.
    rest: Rest,
}

struct OpenInput {
    origin: String,
    input: InputReader,
    framer: Framer,
}

impl FileSource {
    pub(super) fn new(entries: Vec<ListedInput>, framing: Framing, from: Option<InputPosition>) -> Self {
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

impl OpenInput {
    fn rest(&self) -> Rest {
        Rest { input: self.origin.clone(), line: self.framer.line(), is_finite: !self.input.is_pipe }
    }

    /// Reads about `chunk_bytes`, or less if no more has arrived, and adjusts `chunk_bytes` to the input's
    /// speed. Returns whether the input has ended.
    fn read_chunk(&mut self, chunk_bytes: &mut usize) -> io::Result<bool> {
        let (start, step) = (Instant::now(), LARGEST_READ.min(*chunk_bytes / 4));
        self.framer.reserve(*chunk_bytes);
        loop {
            match self.framer.read(&mut self.input, step) {
                Ok(0) => return Ok(true),
                Ok(_) if self.framer.bytes() + step > *chunk_bytes => {
                    *chunk_bytes = Chunk::FULL_BYTES.min(*chunk_bytes * 4);
                    return Ok(false);
                }
                Ok(_) if self.input.is_pipe && start.elapsed() > PIPE_CHUNK_TIME => return Ok(false),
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

impl Source for FileSource {
    fn next(&mut self) -> Result<Next> {
        if let Some(failure) = &self.failure {
            return Err(failure.error.clone());
        }
        let current = match &mut self.current {
            Some(current) => current,
            None => {
                let Some(entry) = self.waiting.as_slice().first() else { return Ok(Next::End) };
                let origin = entry.origin.clone();
                let input = InputReader::open(entry, self.framing.json)
                    .map_err(|error| unreadable(&origin, &error))?;
                self.waiting.next();
                self.current.insert(OpenInput { origin, input, framer: Framer::new(self.framing.clone()) })
            }
        };
        let ended = current.read_chunk(&mut self.chunk_bytes).unwrap_or_else(|error| {
            self.failure =
                Some(ReadFailure { error: unreadable(&current.origin, &error), rest: current.rest() });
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
            // The line after the last one is a valid position too, even if the last line has no line end.
            if let Some(from) = self.from.take_if(|from| from.input == current.origin)
                && (from.after > 0 || from.line > current.framer.line() + 1)
            {
                let message = format!(
                    "cannot go on from line {} of {}, because the input ends before that position; \
                     check `from`, and that the input is the same as before",
                    from.line, from.input
                );
                let error = Error::new(ErrorKind::Source, message);
                self.failure.get_or_insert(ReadFailure { error, rest: current.rest() });
            }
            self.current = None;
        }
        Ok(next)
    }

    fn rest(&self) -> Option<Rest> {
        let waiting = self.waiting.as_slice();
        let mut rest = match (&self.failure, &self.current) {
            (Some(failure), _) => failure.rest.clone(),
            (_, Some(current)) => current.rest(),
            _ => Rest { input: waiting.first()?.origin.clone(), line: 1, is_finite: false },
        };
        rest.is_finite |= waiting.iter().any(|entry| entry.file().is_file());
        Some(rest)
    }

    fn stop(&mut self, log: &Logger) {
        if let Some(OpenInput { origin, input, framer }) = &self.current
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
