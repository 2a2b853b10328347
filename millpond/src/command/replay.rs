//! `millpond replay`: a recorded run, published through a simulation.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_channel::{Receiver, Sender, unbounded};
use millpond_connectors::json::decode::standardise;
use millpond_connectors::source::{self, Content, Framing, Next, Source, SourceOptions};
use millpond_core::lock::Mutex;
use millpond_core::{
    Ack, Error, ErrorKind, Json, Pipeline, Rejected, Report, Result, Simulation, catch_panic,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::supervise::{Job, Supervisor, spawn};
use super::{args, check_inputs};
use crate::config::LimitsConfig;

pub(super) fn run(replay: &args::Replay) -> Result<ExitCode> {
    let mut builder = replay.file.builder()?;
    if replay.no_pace {
        builder.set("simulation.pace", false);
    }
    let mut config = builder.build()?;
    config.settings.simulation.get_or_insert_default();
    let input = SourceOptions::File { paths: vec![replay.trace.clone()] };
    let LimitsConfig { max_line_bytes, max_depth, .. } = config.settings.limits;
    let source =
        source::open(&input, Framing { json: true, max_line_bytes, max_depth }, &Default::default())?;
    let trace = Trace { source, max_depth, until: replay.until, bytes_read: Arc::default() };
    check_inputs(&[input], &config, &replay.account)?;
    let supervisor = Supervisor::prepare(&mut config, &replay.account)?;
    let job = Replay {
        pipeline: Arc::new(config.open()?),
        bytes_read: trace.bytes_read.clone(),
        trace: Mutex::new(Some(trace)),
        ended: unbounded(),
    };
    supervisor.supervise(job, |error| {
        is_bad_line(error).then_some("with an `error_output`, replay sets bad lines aside and goes on")
    })
}

struct Replay {
    pipeline: Arc<Pipeline>,
    trace: Mutex<Option<Trace>>,
    bytes_read: Arc<AtomicU64>,
    /// The end of the trace, or a stop, whichever comes first.
    ended: (Sender<Result<()>>, Receiver<Result<()>>),
}

impl Job for Replay {
    /// The trace plays on a thread of its own, so that a stop need not wait for the next line's time.
    fn run(&self) -> Result<()> {
        let Some(trace) = self.trace.lock().take() else { return Ok(()) };
        let (pipeline, ended) = (self.pipeline.clone(), self.ended.0.clone());
        let mut simulation = pipeline.simulation()?;
        spawn(move || {
            drop(ended.send(catch_panic("the replay", || trace.play(&mut simulation, &pipeline))))
        })?;
        let outcome = self.ended.1.recv().unwrap_or(Ok(()));
        outcome.and(self.pipeline.close().or_else(Error::into_report).map(drop))
    }

    fn stop(&self) {
        let _ = self.ended.0.send(Ok(()));
    }

    fn cancel(&self) -> Result<()> {
        self.pipeline.cancel().map(drop)
    }

    fn stats(&self) -> Report {
        self.pipeline.stats()
    }

    fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    at: f64,
    kind: Kind,
    #[serde(borrow, alias = "path_id")]
    key: Cow<'a, str>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Event,
    Telemetry,
}

fn is_bad_line(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Limit | ErrorKind::Conflict)
}

/// The source of a trace's lines, and where to leave off.
struct Trace {
    source: Box<dyn Source>,
    max_depth: usize,
    until: Option<f64>,
    /// It only feeds the progress line, so all accesses are relaxed.
    bytes_read: Arc<AtomicU64>,
}

impl Trace {
    fn play(mut self, simulation: &mut Simulation, pipeline: &Pipeline) -> Result<()> {
        let mut rejects = pipeline.has_error_output().then(|| pipeline.publisher()).transpose()?;
        'trace: loop {
            let chunk = match self.source.next()? {
                Next::Chunk(chunk) => chunk,
                Next::Idle => continue,
                Next::End => break,
            };
            self.bytes_read.fetch_add(chunk.bytes_read, Ordering::Relaxed);
            for message in chunk.messages() {
                let (text, standard) = (chunk.raw(message), OnceCell::new());
                let again = |error| match standard.get_or_init(|| standardise(text, self.max_depth)) {
                    Ok(standard) if message.content == Content::Whole => parse(standard, message.content),
                    _ => Err(error),
                };
                let published = match parse(text, message.content).or_else(again) {
                    Ok(line) if self.until.is_some_and(|until| line.at > until) => break 'trace,
                    line => line.and_then(|line| publish(&line, simulation)),
                };
                match (published, &mut rejects) {
                    (Ok(()), _) => {}
                    (Err(error), _) if !is_bad_line(&error) => return Err(error),
                    (Err(error), None) => {
                        return Err(error.at(format_args!("{}, line {}", chunk.origin, message.line)));
                    }
                    (Err(error), Some(rejects)) => {
                        let (source, raw) = (chunk.origin.to_string(), chunk.raw(message).to_vec());
                        let rejected =
                            Rejected { error: error.to_string(), source, line: Some(message.line), raw };
                        rejects.reject(&[rejected], Ack::none())?;
                    }
                }
            }
        }
        self.until.map_or(Ok(()), |until| simulation.advance_to(until))
    }
}

fn parse(text: &[u8], content: Content) -> Result<Line<'_>> {
    let line = match content {
        Content::TooLong(limit) => Err(format!("the line is longer than max_line_bytes, {limit}")),
        Content::OpenArray => Err("the trace is cut off: its array has no closing bracket".into()),
        Content::Whole | Content::Absent => serde_json::from_slice(text)
            .map_err(|error| error.to_string().replace(" at line 1 column", " at column")),
    };
    line.map_err(|cause| Error::new(ErrorKind::Invalid, cause))
}

fn publish(line: &Line<'_>, simulation: &mut Simulation) -> Result<()> {
    simulation.advance_to(line.at)?;
    let value = Json(line.value.map_or("null", RawValue::get));
    match line.kind {
        Kind::Event => simulation.publish_event(&line.key, value),
        Kind::Telemetry => simulation.publish_telemetry(&line.key, value),
    }
}
