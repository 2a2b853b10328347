//! Takes the chunks in the source's order, decides their column types, and hands their rows on.

use std::collections::HashSet;

use crossbeam_channel::Receiver;
use millpond_connectors::json::decode::{Audit, DecodedPart, Decoder, Split};
use millpond_connectors::source::{Chunk, Message, WrapperCheck};
use millpond_core::{Error, ErrorKind, FlushReason, Pipeline, Rejected, Result};

use super::bookmark::Bookmark;
use super::forwarder::PipelineFeed;
use super::read_ahead::{Arrival, DecodedAhead, ReadAhead};
use super::shares::Shares;

/// Conflicts in more columns than this end batches with no further warning.
const MAX_WARNED_COLUMNS: usize = 1000;

pub(super) struct Sequence<'a> {
    read_ahead: &'a ReadAhead,
    pipeline: &'a Pipeline,
    decoder: Option<Decoder>,
    audit: Option<Audit>,
    /// The columns whose conflicts have had their warning.
    warned: HashSet<String>,
    pub(super) bookmark: Bookmark,
    pub(super) wrappers: WrapperCheck,
}

fn place(chunk: &Chunk, index: usize) -> String {
    format!("{}, line {}", chunk.origin, chunk.messages()[index].line)
}

impl<'a> Sequence<'a> {
    pub(super) fn new(read_ahead: &'a ReadAhead, pipeline: &'a Pipeline) -> Self {
        Self {
            read_ahead,
            pipeline,
            decoder: read_ahead.decoder(),
            audit: read_ahead.audit(),
            warned: HashSet::new(),
            bookmark: Bookmark::default(),
            wrappers: WrapperCheck::default(),
        }
    }

    pub(super) fn run(
        &mut self,
        chunks: &Receiver<Receiver<Arrival>>,
        forwarder: &mut PipelineFeed<'_>,
    ) -> Result<()> {
        while let Some(next) = forwarder.wait_for(chunks)? {
            let Some(arrival) = forwarder.wait_for(&next)? else {
                // The source failed before this chunk could be sent on. The source's error comes next.
                continue;
            };
            // A source's failure comes after all its chunks. A worker's panic comes in place of one.
            self.bookmark.has_all_chunks =
                arrival.as_ref().is_err_and(|error| error.kind() != ErrorKind::Panic);
            let (mut chunk, attempt) = arrival?;
            self.wrappers.see(&chunk);
            let mut shares = Shares::new(std::mem::take(&mut chunk.ack));
            match self.deliver(&chunk, attempt, &mut shares, forwarder) {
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
        self.bookmark.has_all_chunks = true;
        self.audit.as_mut().map_or(Ok(()), Audit::finish)
    }

    fn deliver(
        &mut self,
        chunk: &Chunk,
        mut attempt: Option<DecodedAhead>,
        shares: &mut Shares,
        forwarder: &mut PipelineFeed<'_>,
    ) -> Result<()> {
        let mut first = 0;
        while first < chunk.messages().len() {
            self.bookmark.reach(chunk, first);
            let mut part = self.part(chunk, first, attempt.take())?;
            let stop = self.audit.as_mut().and_then(|audit| {
                audit.review(&mut part, chunk.earlier.saturating_sub(first), |index| {
                    place(chunk, first + index)
                })
            });
            chunk.add_positions(first, &mut part)?;
            self.hand_on(chunk, first, &part, shares, forwarder)?;
            first += part.taken;
            if let Some(error) = stop {
                return Err(self.halt(chunk, first, &error));
            }
            if let Some(split) = part.split.filter(|_| first >= chunk.earlier) {
                self.warn_once(split, chunk, first);
                forwarder.drain(FlushReason::Conflict)?;
            }
        }
        if chunk.then_sync {
            forwarder.drain(FlushReason::Barrier)?;
            self.pipeline.request_sync();
        }
        Ok(())
    }

    /// Hands on the rows and the rejected lines of the part that starts at message `first`.
    fn hand_on(
        &mut self,
        chunk: &Chunk,
        first: usize,
        part: &DecodedPart,
        shares: &mut Shares,
        forwarder: &mut PipelineFeed<'_>,
    ) -> Result<()> {
        // The messages before the stream's start were decoded only to learn their types, and are left out.
        let earlier = chunk.earlier.saturating_sub(first).min(part.taken);
        let (left_out, rejected) =
            part.rejected.split_at(part.rejected.partition_point(|(index, _)| *index < earlier));
        let rows = match earlier - left_out.len() {
            0 => part.batch.clone(),
            skipped => part.batch.slice(skipped, part.batch.num_rows() - skipped),
        };
        let count_rows = |pipeline: &Pipeline, rows: usize| {
            let handed_on = earlier - left_out.len()..earlier - left_out.len() + rows;
            let among_them = |marked: &[usize]| marked.iter().filter(|row| handed_on.contains(row)).count();
            pipeline.count_decoded(among_them(&part.rescued), among_them(&part.repaired));
        };
        // Without an error output, the first rejected message stops the stream.
        if let Some((index, error)) = rejected.first().filter(|_| !self.pipeline.has_error_output()) {
            // A source that goes on from a whole message would repeat the earlier records of this one.
            let messages = &chunk.messages()[first..];
            let is_same =
                |other: &&Message| chunk.stopped_at.is_some() && other.line == messages[*index].line;
            let held_back = messages[..*index].iter().rev().take_while(is_same).count().min(rows.num_rows());
            let rows = rows.slice(0, rows.num_rows() - held_back);
            count_rows(self.pipeline, rows.num_rows());
            self.bookmark.pass(chunk, first..first + index - held_back, || forwarder.push(rows, shares))?;
            return Err(self.halt(chunk, first + index, error));
        }
        count_rows(self.pipeline, rows.num_rows());
        let rejected =
            Vec::from_iter(rejected.iter().map(|(index, error)| rejection(chunk, first + index, error)));
        self.bookmark.pass(chunk, first..first + part.taken, || {
            forwarder.push(rows, shares)?;
            forwarder.reject(&rejected, shares)
        })
    }

    /// Stops the stream at message `index`, once all earlier messages have been handed on.
    fn halt(&mut self, chunk: &Chunk, index: usize, error: &Error) -> Error {
        self.bookmark.reach(chunk, index);
        if let Some(stopped_at) = &chunk.stopped_at {
            stopped_at.get_or_init(|| chunk.messages()[index].line);
        }
        error.at_line(&chunk.origin, chunk.messages()[index].line)
    }

    /// The worker's part, if the worker began with the right types. Otherwise the part is decoded here.
    fn part(&mut self, chunk: &Chunk, first: usize, attempt: Option<DecodedAhead>) -> Result<DecodedPart> {
        let Some(decoder) = &mut self.decoder else {
            return attempt.map_or_else(|| chunk.part(first, None), |attempt| Ok(attempt.part));
        };
        let known = decoder.types().clone();
        let part = match attempt {
            Some(DecodedAhead { part, types: Some((before, after)) }) if before.is(&known) => {
                decoder.adopt(&after);
                part
            }
            _ => self.read_ahead.decode(chunk, first, decoder)?,
        };
        self.read_ahead.settle(decoder.types().is(&known).then_some(known));
        Ok(part)
    }

    fn warn_once(&mut self, split: Split, chunk: &Chunk, index: usize) {
        // The audit has warned of a split that makes room for columns.
        let is_conflict = split.error.kind() == ErrorKind::Conflict;
        if is_conflict && self.warned.len() < MAX_WARNED_COLUMNS && self.warned.insert(split.column) {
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
