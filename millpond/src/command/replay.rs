//! `millpond replay`: publishes a recorded run through a simulation.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crossbeam_channel::{Receiver, Sender, unbounded};
use millpond_connectors::source::{Framing, Selection, SourceOptions};
use millpond_core::{Error, Pipeline, Report, Result};
use millpond_platform::catch_panic;
use millpond_platform::lock::Mutex;

use super::args::ReplayArgs;
use super::hint::is_bad_line;
use super::supervise::{SupervisedRun, Supervisor, spawn};
use super::trace::{Trace, TraceProgress};
use crate::config::Config;

/// The tables that a replay may write.
const TABLES: [&str; 4] = ["events", "telemetry", "labels", "rejected"];

pub(super) fn config(replay: &ReplayArgs) -> Result<Config> {
    let mut builder = replay.file.builder()?;
    if replay.no_pace {
        builder.set("simulation.pace", false);
    }
    let mut config = builder.build()?;
    config.settings.simulation.get_or_insert_default();
    Ok(config)
}

pub(super) fn run(mut config: Config, replay: &ReplayArgs) -> Result<ExitCode> {
    let input = SourceOptions::File { paths: vec![replay.trace.clone()] };
    let mut selection = Selection::default();
    for egress in config.settings.egress.iter().chain(&config.settings.error_output) {
        selection.outputs.extend(TABLES.iter().filter_map(|table| egress.sink.output(table)));
    }
    selection.outputs.extend(replay.reporting.outputs());
    selection.check(&input)?;
    let _claim = selection.claim(&input)?;
    let supervisor = Supervisor::prepare(&mut config, &replay.reporting)?;

    let (max_line_bytes, max_depth) =
        (config.settings.limits.max_line_bytes, config.settings.limits.max_depth);
    let framing = Framing { json: true, max_line_bytes, max_depth, records: None };
    let source = selection.open(&input, framing, &config.log)?;
    let trace = Trace { source, max_depth, until: replay.until, progress: Arc::default() };
    let (event_sender, events) = unbounded();
    let job = ReplayRun {
        pipeline: Arc::new(config.open()?),
        progress: trace.progress.clone(),
        trace: Mutex::new(Some(trace)),
        event_sender,
        events,
    };
    supervisor.supervise(job, |_, error| {
        let hint = "with an `error_output`, replay sets bad lines aside; it always starts at the first line, so \
                    give it a new destination too";
        Vec::from_iter(error.is_some_and(is_bad_line).then(|| hint.into()))
    })
}

struct ReplayRun {
    pipeline: Arc<Pipeline>,
    /// The trace, until `run` gives it to a thread.
    trace: Mutex<Option<Trace>>,
    progress: Arc<TraceProgress>,
    event_sender: Sender<ReplayEvent>,
    events: Receiver<ReplayEvent>,
}

enum ReplayEvent {
    TraceEnded(Result<()>),
    StopRequested,
}

impl SupervisedRun for ReplayRun {
    /// The trace plays on a thread of its own, so that a stop need not wait for the next line's time.
    fn run(&self) -> Result<()> {
        let Some(trace) = self.trace.lock().take() else { return Ok(()) };
        let (pipeline, event_sender) = (self.pipeline.clone(), self.event_sender.clone());
        let mut simulation = pipeline.simulation()?;
        spawn(move || {
            let played = catch_panic("the replay", || trace.play(&mut simulation, &pipeline));
            let _ = event_sender.send(ReplayEvent::TraceEnded(played));
        })?;
        let first_event = self.events.recv();
        let closed = self.pipeline.close().or_else(Error::into_report).map(drop);
        if let Ok(ReplayEvent::TraceEnded(played)) = first_event {
            return played.and(closed);
        }
        // The close makes the trace's next call fail. Wait until the trace has noted where it stopped.
        self.events.iter().find(|event| matches!(event, ReplayEvent::TraceEnded(_)));
        closed
    }

    fn stop(&self) {
        self.progress.is_stopped.store(true, Ordering::Relaxed);
        let _ = self.event_sender.send(ReplayEvent::StopRequested);
    }

    fn cancel(&self) -> Result<()> {
        self.pipeline.cancel().map(drop)
    }

    fn stats(&self) -> Report {
        let mut report = self.pipeline.stats();
        report.unread.extend(self.progress.unread.lock().clone());
        report
    }

    fn bytes_read(&self) -> u64 {
        self.progress.bytes_read.load(Ordering::Relaxed)
    }
}
