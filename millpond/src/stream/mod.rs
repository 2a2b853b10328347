//! A stream: a source, its decoder and its Batcher, feeding a pipeline.
//!
//! ```text
//!                ┌─► worker ─┐
//! reader ─ chunk ┼─► worker ─┼─► in order: settle the types ─► window ─► Batcher ─► Publisher
//!                └─► worker ─┘   (the caller's thread)         └─ rejected ───────► error_output
//! ```
//!
//! A worker decodes with the types that were settled when it began. If a chunk before its own has
//! taught more since, its work is done again in order. So the rows and the rejected lines are always
//! those of one decoder that reads from the first line to the last.

mod bookmark;
mod control;
mod feed;
mod intake;
mod sequence;
mod settings;
mod shares;
mod window;

use std::thread;

pub(crate) use bookmark::{Ending, Outcome};
pub use control::Control;
use millpond_connectors::source::Source;
use millpond_core::{Error, ErrorKind, Pipeline, Result};
use millpond_platform::catch_panic;
pub use settings::{DecodeSettings, StreamSettings};

use feed::Feed;
use intake::Intake;
use sequence::Sequence;

/// Runs a stream until its source ends, it is stopped or it fails. What it pushed is confirmed when
/// the caller closes the pipeline.
///
/// # Errors
/// `Conflict`, `Invalid` or `Limit` for a bad line if there is no `error_output`, and `Source` for
/// input that cannot be read: all that came before has then been pushed. `Cancelled`, or the
/// pipeline's own error: what the Batcher held has then been aborted.
pub fn run(settings: &StreamSettings, pipeline: &Pipeline, control: &Control) -> Result<()> {
    run_source(
        settings.selection.open(&settings.input, settings.framing(), pipeline.log())?,
        settings,
        pipeline,
        control,
    )
}

/// As [`run`], with `source` in place of the one that the settings name.
pub fn run_source(
    source: Box<dyn Source>,
    settings: &StreamSettings,
    pipeline: &Pipeline,
    control: &Control,
) -> Result<()> {
    settings.check()?;
    let mut feed = Feed::new(settings, pipeline, control)?;
    let intake = Intake::new(settings, pipeline, control);
    let mut sequence = Sequence::new(&intake, pipeline);
    let result = thread::scope(|scope| {
        let outcome = catch_panic("the stream", || {
            let chunks = intake.start(scope, source).map_err(|error| {
                Error::new(ErrorKind::Source, format!("cannot start the stream's threads: {error}"))
            })?;
            sequence.run(&chunks, &mut feed)
        });
        intake.end();
        feed.finish(outcome)
    });
    let could_unwrap = settings.decode.is_some() && settings.records().is_none();
    let wrapped_at = sequence.wrappers.path().filter(|_| could_unwrap).map(String::from);
    let ending = sequence.bookmark.ending(settings, intake.reading(), feed.is_whole());
    control.note_outcome(settings.index, Outcome { ending, error: result.clone().err(), wrapped_at });
    result
}
