//! A stream: a source, its decoder and its Batcher, feeding a pipeline.
//!
//! ```text
//!                ┌─► worker ─┐
//! reader ─ chunk ┼─► worker ─┼─► in order: settle the types ─► window ─► Batcher ─► Publisher
//!                └─► worker ─┘   (the caller's thread)         └─ rejected ───────► error_output
//! ```
//!
//! A worker decodes its chunk with the column types that were known when it began. If an earlier chunk
//! has changed those types in the meantime, the worker's chunk is decoded again in order. So the rows and
//! the rejected lines are always those of one decoder that reads from the first line to the last.

mod bookmark;
mod control;
mod forwarder;
mod read_ahead;
mod sequence;
mod settings;
mod shares;
mod window;

use std::thread;

pub(crate) use bookmark::{InputCoverage, StreamOutcome};
pub use control::Control;
use millpond_connectors::source::Source;
use millpond_core::{Error, ErrorKind, Pipeline, Result};
use millpond_platform::catch_panic;
pub use settings::{DecodeSettings, StreamSettings};

use forwarder::PipelineFeed;
use read_ahead::ReadAhead;
use sequence::Sequence;

/// Runs a stream until its source ends, it is stopped or it fails. Its rows are confirmed when
/// the caller closes the pipeline.
///
/// # Errors
/// `Conflict`, `Invalid` or `Limit` for a bad line if there is no `error_output`, and `Source` for
/// input that cannot be read: all earlier rows have then been pushed. `Cancelled`, or the
/// pipeline's own error: the rows in the Batcher have then been aborted.
pub fn run(settings: &StreamSettings, pipeline: &Pipeline, control: &Control) -> Result<()> {
    let source = settings.selection.open(&settings.input, settings.framing(), pipeline.log())?;
    run_source(source, settings, pipeline, control)
}

/// As [`run`], with `source` in place of the one that the settings name.
pub fn run_source(
    source: Box<dyn Source>,
    settings: &StreamSettings,
    pipeline: &Pipeline,
    control: &Control,
) -> Result<()> {
    settings.check()?;
    let mut forwarder = PipelineFeed::new(settings, pipeline, control)?;
    let read_ahead = ReadAhead::new(settings, pipeline, control);
    let mut sequence = Sequence::new(&read_ahead, pipeline);
    let result = thread::scope(|scope| {
        let outcome = catch_panic("the stream", || {
            let chunks = read_ahead.start(scope, source).map_err(|error| {
                Error::new(ErrorKind::Source, format!("cannot start the stream's threads: {error}"))
            })?;
            sequence.run(&chunks, &mut forwarder)
        });
        read_ahead.end();
        forwarder.finish(outcome)
    });
    let could_unwrap = settings.decode.is_some() && settings.records().is_none();
    let wrapped_at = sequence.wrappers.path().filter(|_| could_unwrap).map(String::from);
    let coverage = sequence.bookmark.coverage(settings, read_ahead.source_state(), forwarder.is_whole());
    control.note_outcome(settings.index, StreamOutcome { coverage, error: result.clone().err(), wrapped_at });
    result
}
