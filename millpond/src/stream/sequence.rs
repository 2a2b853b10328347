//! Takes the chunks in order, and is the one judge of their types.

use std::collections::HashSet;

use crossbeam_channel::Receiver;
use millpond_connectors::json::decode::{Decoder, Part, Split};
use millpond_connectors::source::Chunk;
use millpond_core::{Error, FlushReason, Pipeline, Rejected, Result};

use super::feed::Feed;
use super::intake::{Arrival, Attempt, Intake};
use super::shares::Shares;

/// Conflicts in more columns than this split with no further warning.
const MAX_WARNED_COLUMNS: usize = 1000;

pub(super) struct Sequence<'a> {
    intake: &'a Intake,
    pipeline: &'a Pipeline,
    decoder: Option<Decoder>,
    warned: HashSet<String>,
}

fn place(chunk: &Chunk, index: usize) -> String {
    format!("{}, line {}", chunk.origin, chunk.messages()[index].line)
}

impl<'a> Sequence<'a> {
    pub(super) fn new(intake: &'a Intake, pipeline: &'a Pipeline) -> Self {
        Self { intake, pipeline, decoder: intake.decoder(), warned: HashSet::new() }
    }

    pub(super) fn run(&mut self, chunks: &Receiver<Receiver<Arrival>>, feed: &mut Feed<'_>) -> Result<()> {
        while let Some(next) = feed.wait_for(chunks)? {
            let Some(arrival) = feed.wait_for(&next)? else {
                // The source failed with this chunk in hand, and its error is next.
                continue;
            };
            let (mut chunk, attempt) = arrival?;
            let mut shares = Shares::new(std::mem::take(&mut chunk.ack));
            match self.deliver(&chunk, attempt, &mut shares, feed) {
                Ok(()) => shares.commit()?,
                // The shares that were taken cover the messages before the bad one.
                Err(error) if chunk.stopped_at.as_ref().is_some_and(|line| line.get().is_some()) => {
                    return shares.commit().and(Err(error));
                }
                Err(error) => {
                    shares.abort(&error);
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn deliver(
        &mut self,
        chunk: &Chunk,
        mut attempt: Option<Attempt>,
        shares: &mut Shares,
        feed: &mut Feed<'_>,
    ) -> Result<()> {
        let mut first = 0;
        while first < chunk.messages().len() {
            let Part { taken, batch, rejected, split, .. } = self.part(chunk, first, attempt.take())?;
            feed.push(batch, shares)?;
            if let Some((index, error)) = rejected.first()
                && !self.pipeline.has_error_output()
            {
                if let Some(stopped_at) = &chunk.stopped_at {
                    stopped_at.get_or_init(|| chunk.messages()[first + index].line);
                }
                return Err(error.at(place(chunk, first + index)));
            }
            let rejected = rejected.iter().map(|(index, error)| rejection(chunk, first + index, error));
            feed.reject(&rejected.collect::<Vec<_>>(), shares)?;
            first += taken;
            if let Some(split) = split {
                self.warn_once(split, chunk, first);
                feed.drain(FlushReason::Conflict)?;
            }
        }
        if chunk.then_sync {
            feed.drain(FlushReason::Barrier)?;
            self.pipeline.request_sync();
        }
        Ok(())
    }

    /// The worker's part if it began with the right types, or else one decoded here.
    fn part(&mut self, chunk: &Chunk, first: usize, attempt: Option<Attempt>) -> Result<Part> {
        let Some(decoder) = &mut self.decoder else {
            return attempt.map_or_else(|| chunk.part(first, None), |attempt| Ok(attempt.part));
        };
        let known = decoder.types().clone();
        let part = match attempt {
            Some(Attempt { part, types: Some((before, after)) }) if before.is(&known) => {
                decoder.adopt(&after);
                part
            }
            _ => chunk.part(first, Some(decoder))?,
        };
        self.intake.settle(decoder.types().is(&known).then_some(known));
        Ok(part)
    }

    fn warn_once(&mut self, split: Split, chunk: &Chunk, index: usize) {
        if self.warned.len() < MAX_WARNED_COLUMNS && self.warned.insert(split.column) {
            let error = split.error.at(place(chunk, index));
            self.pipeline
                .log()
                .warn(format_args!("{error}; the batch ends early each time that its type changes"));
        }
    }
}

fn rejection(chunk: &Chunk, index: usize, error: &Error) -> Rejected {
    let message = &chunk.messages()[index];
    Rejected {
        error: error.message().into(),
        source: chunk.origin.to_string(),
        line: Some(message.line),
        raw: chunk.raw(message).into(),
    }
}
