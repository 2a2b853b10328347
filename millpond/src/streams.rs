//! Runs a configuration's streams side by side.

use std::sync::Arc;
use std::{fmt, thread};

use millpond_core::{Error, ErrorKind, Pipeline, Report, Result};
use millpond_platform::lock::Mutex;
use millpond_platform::{catch_panic, os};

use crate::metrics::MetricsServer;
use crate::stream::{self, Control, InputCoverage, StreamSettings};

/// The streams of a [`Config`](crate::Config), with their sinks open. Any thread may use it.
///
/// ```
/// let yaml = r#"
/// streams:
///   - input: {type: memory, messages: ['{"n": 1}', '{"n": 2}']}
///     pipeline: {processors: [{type: json_to_arrow}]}
///     output: {type: stdout}
/// "#;
/// let streams = millpond::Config::from_yaml(yaml)?.open_streams()?;
/// assert_eq!(streams.run()?.egress[0].delivered, 2);
/// # Ok::<(), millpond::Error>(())
/// ```
pub struct Streams {
    /// The server's thread shares `streams`. This field is dropped first, so that the pipelines close on the
    /// thread that drops the `Streams` and not on the server's.
    server: Mutex<Option<MetricsServer>>,
    /// Never empty.
    streams: Arc<[OpenStream]>,
    pub(crate) control: Control,
}

/// A stream whose sinks are open.
pub(crate) struct OpenStream {
    pub settings: StreamSettings,
    pub pipeline: Pipeline,
}

impl Streams {
    pub(crate) fn new(mut streams: Vec<OpenStream>, server: Option<MetricsServer>) -> Self {
        streams.iter_mut().enumerate().for_each(|(index, stream)| stream.settings.index = index);
        let (streams, control) = (Arc::<[_]>::from(streams), Control::new());
        if let Some(server) = &server {
            let (streams, control) = (streams.clone(), control.clone());
            server.serve(move || sum_stats(&streams, &control));
        }
        Self { server: Mutex::new(server), streams, control }
    }

    /// Reads each source to its end, closes the pipelines, and returns the final report. Call it
    /// once. Like [`Pipeline::close`], it fails with `Incomplete` unless every record arrived.
    ///
    /// A stream that fails stops the others, and its error is returned. The records that they had read are
    /// still delivered, and [`stats`](Self::stats) has the final report.
    pub fn run(&self) -> Result<Report> {
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for stream in self.streams.iter() {
                // The threads that the stream starts inherit this thread's signal mask.
                let started = os::without_signals(|| {
                    os::thread("millpond-stream").spawn_scoped(scope, || self.run_one(stream))
                });
                threads.push(started.map_err(|error| {
                    self.stop();
                    Error::new(ErrorKind::Source, format!("cannot start a stream's thread: {error}"))
                }));
            }
            let panicked = |_| Err(Error::new(ErrorKind::Panic, "a stream panicked"));
            let results: Vec<_> =
                threads.into_iter().map(|thread| thread?.join().unwrap_or_else(panicked)).collect();
            *self.server.lock() = None;
            results.into_iter().collect::<Result<()>>().and_then(|()| Error::unless_complete(self.stats()))
        })
    }

    fn run_one(&self, OpenStream { settings, pipeline }: &OpenStream) -> Result<()> {
        // The sinks may open a file as late as the close, so the claim on the input lasts until then.
        let mut _claim = None;
        let result = catch_panic("a stream", || {
            _claim = settings.selection.claim(&settings.input)?;
            stream::run(settings, pipeline, &self.control)
        });
        if result.is_err() {
            self.stop();
        }
        result.and(pipeline.close().or_else(Error::into_report).map(drop))
    }

    /// Stops reading. The records that have been read are delivered, and then `run` returns. It fails with
    /// `Incomplete` if that leaves part of a file unread, and [`Report::unread`] says where.
    pub fn stop(&self) {
        self.control.stop();
    }

    /// Stops reading, gives up on the records that have not been delivered, and returns the final report.
    pub fn cancel(&self) -> Result<Report> {
        self.control.cancel();
        self.streams.iter().try_for_each(|stream| stream.pipeline.cancel().map(drop))?;
        Ok(self.stats())
    }

    /// The figures of all the streams together.
    pub fn stats(&self) -> Report {
        sum_stats(&self.streams, &self.control)
    }
}

fn sum_stats(streams: &[OpenStream], control: &Control) -> Report {
    let (mut sum, mut outcomes) = (Report::default(), control.outcomes());
    for OpenStream { settings, pipeline } in streams {
        let report = pipeline.stats();
        if let Some(InputCoverage::Unread(mut unread)) =
            outcomes.remove(&settings.index).map(|outcome| outcome.coverage)
        {
            let mut required = report.egress.iter().filter(|egress| !egress.best_effort);
            let has_gap = required.any(|egress| egress.in_doubt + egress.lost + egress.pending > 0);
            // Another run cannot go on from a place before which rows are missing.
            unread.from.take_if(|_| has_gap);
            sum.unread.push(unread);
        }
        sum.published += report.published;
        sum.unrouted += report.unrouted;
        sum.rejected += report.rejected;
        sum.rescued += report.rescued;
        sum.repaired += report.repaired;
        sum.logs.extend(report.logs);
        sum.egress.extend(report.egress);
    }
    sum.expired = control.expired();
    sum.partitions = control.partitions();
    sum
}

impl fmt::Debug for Streams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Streams").finish_non_exhaustive()
    }
}
