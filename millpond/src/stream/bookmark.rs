//! How far a stream has come in its input, and so where another run would go on.

use std::ops::Range;

use millpond_connectors::source::{Chunk, InputPosition, Rest, SourceOptions, StreamStart};
use millpond_core::{Error, Unread};

use super::StreamSettings;

/// How a stream ended.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "command"), allow(dead_code, reason = "only the command's hints ask for the error"))]
pub(crate) struct StreamOutcome {
    pub(crate) coverage: InputCoverage,
    pub(crate) error: Option<Error>,
    /// The value of `records` that the input seems to need, if the stream had no such setting.
    pub(crate) wrapped_at: Option<String>,
}

/// How much of its input a stream took.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum InputCoverage {
    /// The stream took the whole input.
    Finished,
    /// The stream took all that had arrived of an input that has no end, or that keeps its own position.
    Stopped,
    /// The stream left part of the input unread.
    Unread(Unread),
}

/// The place before the first message that the stream has not handed on.
#[derive(Default)]
pub(super) struct Bookmark {
    /// `None` until a message has arrived.
    place: Option<InputPosition>,
    /// Whether the stream has come to where it was told to start.
    has_started: bool,
    /// Whether messages have arrived that lie after `place`.
    is_inside_chunk: bool,
    /// Whether some messages after `place` may have been handed on too.
    is_handing_on: bool,
    /// Whether every chunk that the source gave has arrived.
    pub(super) has_all_chunks: bool,
}

impl Bookmark {
    /// Moves to just before message `index`. All earlier messages have been handed on.
    pub(super) fn reach(&mut self, chunk: &Chunk, index: usize) {
        self.move_to(&chunk.origin, chunk.messages()[index].line);
        self.has_started |= index >= chunk.earlier;
        self.is_inside_chunk = true;
    }

    /// Runs `hand_on`, and if that succeeds moves past the `messages`.
    pub(super) fn pass<E>(
        &mut self,
        chunk: &Chunk,
        messages: Range<usize>,
        hand_on: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        self.is_handing_on = true;
        hand_on()?;
        self.is_handing_on = false;
        self.has_started |= messages.end > chunk.earlier;
        self.is_inside_chunk = messages.end < chunk.messages().len();
        let messages = &chunk.messages()[messages];
        if let Some(last) = messages.last() {
            let on_its_line = messages.iter().rev().take_while(|message| message.line == last.line).count();
            self.move_to(&chunk.origin, last.line).after += on_its_line as u64;
        }
        Ok(())
    }

    fn move_to(&mut self, input: &str, line: u64) -> &mut InputPosition {
        self.place.take_if(|place| place.line != line || place.input != input);
        self.place.get_or_insert_with(|| InputPosition { input: input.into(), line, after: 0 })
    }

    /// Works out how much of the input the stream took. `is_whole` says that no row has been aborted after it
    /// was handed on.
    pub(super) fn coverage(
        mut self,
        settings: &StreamSettings,
        source_state: SourceState,
        is_whole: bool,
    ) -> InputCoverage {
        let mut unread = Unread::default();
        unread.stream = settings.index;
        let is_all_handed_on = self.has_all_chunks && !self.is_inside_chunk && is_whole;
        // The group's offsets say where a topic goes on.
        if let SourceOptions::Kafka(options) = &settings.input {
            if !options.stop_at_end || is_all_handed_on && source_state.has_ended {
                return InputCoverage::Stopped;
            }
            unread.input = format!("topic {}", options.topics.join(", "));
            return InputCoverage::Unread(unread);
        }
        match source_state.rest {
            None if is_all_handed_on => return InputCoverage::Finished,
            Some(rest) if is_all_handed_on && !rest.is_finite && !source_state.has_failed => {
                return InputCoverage::Stopped;
            }
            Some(rest) if is_all_handed_on || self.place.is_none() => {
                _ = self.move_to(&rest.input, rest.line)
            }
            _ => {}
        }
        let place = match &settings.selection.from {
            Some(StreamStart::At(from)) if !self.has_started => Some(from.clone()),
            _ => self.place,
        };
        let Some(place) = place else { return InputCoverage::Stopped };
        unread.from = (is_whole && !self.is_handing_on).then(|| place.to_string());
        (unread.input, unread.line) = (place.input, Some(place.line));
        InputCoverage::Unread(unread)
    }
}

/// How a stream left its source.
#[derive(Default)]
pub(super) struct SourceState {
    /// The input that the source had not yet given to the stream.
    pub(super) rest: Option<Rest>,
    pub(super) has_ended: bool,
    pub(super) has_failed: bool,
}
