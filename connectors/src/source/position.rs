//! A position in a stream's input, from which a later run can continue.

use std::fmt;
use std::str::FromStr;

use super::Chunk;

/// The position of a message, such as `events.ndjson:1042`, or `array.json:1+500` if messages share a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputPosition {
    /// The origin of the message's chunk.
    pub input: String,
    /// The line on which the message starts, from 1.
    pub line: u64,
    /// How many earlier messages start on the same line.
    pub after: u64,
}

/// Where a stream begins to deliver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StreamStart {
    /// The stream delivers from this message on. It reads the earlier messages only to learn their types.
    At(InputPosition),
    /// The stream delivers nothing, because an earlier run has delivered the whole input.
    End,
}

impl InputPosition {
    /// Sets `chunk.earlier` to the number of messages before this position, and subtracts those on the
    /// position's own line from `after`. The chunks must come in order, and none may belong to a later input.
    pub(super) fn mark_earlier(&mut self, chunk: &mut Chunk) {
        let messages = chunk.messages();
        chunk.earlier = if *chunk.origin == self.input {
            let before = messages.partition_point(|message| message.line < self.line);
            let on_the_line = messages[before..].partition_point(|message| message.line == self.line);
            let passed = self.after.min(on_the_line as u64);
            self.after -= passed;
            before + passed as usize
        } else {
            messages.len()
        };
    }
}

impl fmt::Display for InputPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.input, self.line)?;
        if self.after > 0 { write!(f, "+{}", self.after) } else { Ok(()) }
    }
}

impl fmt::Display for StreamStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(position) => position.fmt(f),
            Self::End => f.write_str("end"),
        }
    }
}

impl FromStr for StreamStart {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let position = || {
            let (input, place) = text.rsplit_once(':')?;
            let (line, after) = place.split_once('+').unwrap_or((place, "0"));
            let line = line.parse().ok().filter(|&line| line > 0)?;
            Some(Self::At(InputPosition { input: input.into(), line, after: after.parse().ok()? }))
        };
        if text == "end" {
            Ok(Self::End)
        } else {
            position().ok_or("expected FILE:LINE, FILE:LINE+COUNT or `end`")
        }
    }
}
