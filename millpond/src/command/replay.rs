//! `millpond replay`: a recorded run, published through a simulation.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crossbeam_channel::{Receiver, Sender, unbounded};
use millpond_connectors::json::decode::standardise;
use millpond_connectors::source::{Chunk, Content, Framing, Next, Selection, Source, SourceOptions};
use millpond_core::{
    Ack, Error, ErrorKind, Json, Pipeline, Rejected, Report, Result, Simulation, Unread, Value,
};
use millpond_platform::catch_panic;
use millpond_platform::lock::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::args;
use super::hint::is_bad_line;
use super::supervise::{Job, Supervisor, spawn};
use crate::Config;
use crate::config::LimitsConfig;

pub(super) fn config(replay: &args::Replay) -> Result<Config> {
    let mut builder = replay.file.builder()?;
    if replay.no_pace {
        builder.set("simulation.pace", false);
    }
    let mut config = builder.build()?;
    config.settings.simulation.get_or_insert_default();
    Ok(config)
}

pub(super) fn run(mut config: Config, replay: &args::Replay) -> Result<ExitCode> {
    let input = SourceOptions::File { paths: vec![replay.trace.clone()] };
    let mut selection = Selection {
        outputs: config.settings.outputs(&["events", "telemetry", "labels", "rejected"]),
        ..Selection::default()
    };
    selection.outputs.extend(replay.account.outputs());
    selection.check(&input)?;
    let _claim = selection.claim(&input)?;
    let supervisor = Supervisor::prepare(&mut config, &replay.account)?;
    let LimitsConfig { max_line_bytes, max_depth, .. } = config.settings.limits;
    let source = selection.open(
        &input,
        Framing { json: true, max_line_bytes, max_depth, records: None },
        &config.log,
    )?;
    let trace = Trace { source, max_depth, until: replay.until, progress: Arc::default() };
    let job = Replay {
        pipeline: Arc::new(config.open()?),
        progress: trace.progress.clone(),
        trace: Mutex::new(Some(trace)),
        ended: unbounded(),
    };
    supervisor.supervise(job, |_, error| {
        let hint = "with an `error_output`, replay sets bad lines aside; it always starts at the first line, so \
                    give it a new destination too";
        Vec::from_iter(error.is_some_and(is_bad_line).then(|| hint.into()))
    })
}

struct Replay {
    pipeline: Arc<Pipeline>,
    trace: Mutex<Option<Trace>>,
    progress: Arc<Progress>,
    ended: (Sender<Ended>, Receiver<Ended>),
}

/// How the trace ended, or None for a stop.
type Ended = Option<Result<()>>;

/// What the trace's thread shares. The atomics guard no other memory, so all accesses are relaxed.
#[derive(Default)]
struct Progress {
    bytes_read: AtomicU64,
    is_stopped: AtomicBool,
    unread: Mutex<Option<Unread>>,
}

impl Job for Replay {
    /// The trace plays on a thread of its own, so that a stop need not wait for the next line's time.
    fn run(&self) -> Result<()> {
        let Some(trace) = self.trace.lock().take() else { return Ok(()) };
        let (pipeline, ended) = (self.pipeline.clone(), self.ended.0.clone());
        let mut simulation = pipeline.simulation()?;
        spawn(move || {
            drop(ended.send(Some(catch_panic("the replay", || trace.play(&mut simulation, &pipeline)))))
        })?;
        let outcome = self.ended.1.recv().ok().flatten();
        let closed = self.pipeline.close().or_else(Error::into_report).map(drop);
        if outcome.is_none() {
            // The close fails the trace's next call, and the trace then notes where it stands.
            self.ended.1.iter().flatten().next();
        }
        outcome.unwrap_or(Ok(())).and(closed)
    }

    fn stop(&self) {
        self.progress.is_stopped.store(true, Ordering::Relaxed);
        let _ = self.ended.0.send(None);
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    at: f64,
    kind: Kind,
    #[serde(borrow, alias = "path_id", alias = "path")]
    key: Option<Text<'a>>,
    #[serde(borrow, alias = "label")]
    value: Option<&'a RawValue>,
    #[serde(borrow)]
    task: Option<Text<'a>>,
    instance: Option<Instance>,
    #[serde(borrow)]
    old: Option<&'a RawValue>,
    #[serde(borrow)]
    new: Option<&'a RawValue>,
}

/// Inside an `Option`, serde borrows a `Cow` only through a type like this.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "`instance` must be an integer or text")]
enum Instance {
    Number(i64),
    Text(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Event,
    Telemetry,
    Label,
}

/// The source of a trace's lines, and where to leave off.
struct Trace {
    source: Box<dyn Source>,
    max_depth: usize,
    until: Option<f64>,
    progress: Arc<Progress>,
}

impl Trace {
    fn note_unread(&self, input: &str, line: u64) {
        let mut unread = Unread::default();
        (unread.input, unread.line) = (input.into(), Some(line));
        *self.progress.unread.lock() = Some(unread);
    }

    /// The source's next chunk, or none at its end or at a stop.
    fn next(&mut self) -> Result<Option<Chunk>> {
        let failure = loop {
            if self.progress.is_stopped.load(Ordering::Relaxed) {
                break None;
            }
            match self.source.next() {
                Ok(Next::Chunk(chunk)) => return Ok(Some(chunk)),
                Ok(Next::Idle) => {}
                Ok(Next::End) => return Ok(None),
                Err(error) => break Some(error),
            }
        };
        if let Some(rest) = self.source.rest().filter(|rest| rest.is_finite || failure.is_some()) {
            self.note_unread(&rest.input, rest.line);
        }
        failure.map_or(Ok(None), Err)
    }

    fn play(mut self, simulation: &mut Simulation, pipeline: &Pipeline) -> Result<()> {
        let mut rejects = pipeline.has_error_output().then(|| pipeline.publisher()).transpose()?;
        'trace: while let Some(chunk) = self.next()? {
            self.progress.bytes_read.fetch_add(chunk.bytes_read, Ordering::Relaxed);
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
                let handled = match (published, &mut rejects) {
                    (Ok(()), _) => Ok(()),
                    (Err(error), _) if !is_bad_line(&error) => Err(error),
                    (Err(error), None) => Err(error.at_line(&chunk.origin, message.line)),
                    (Err(error), Some(rejects)) => {
                        let (source, raw) = (chunk.origin.to_string(), chunk.raw(message).to_vec());
                        let rejected =
                            Rejected { error: error.to_string(), source, line: Some(message.line), raw };
                        rejects.reject(&[rejected], Ack::none())
                    }
                };
                handled.inspect_err(|_| self.note_unread(&chunk.origin, message.line))?;
            }
        }
        let until = self.until.filter(|_| !self.progress.is_stopped.load(Ordering::Relaxed));
        until.map_or(Ok(()), |until| simulation.advance_to(until))
    }
}

fn parse(text: &[u8], content: Content) -> Result<Line<'_>> {
    let line = match content {
        Content::TooLong(limit) => Err(format!("the line is longer than max_line_bytes, {limit}")),
        Content::OpenArray => Err("the trace is cut off: its array has no closing bracket".into()),
        // A trace has no wrapper, and does not come from Kafka.
        _ => serde_json::from_slice(text)
            .map_err(|error| error.to_string().replace(" at line 1 column", " at column")),
    };
    line.map_err(|cause| Error::new(ErrorKind::Invalid, cause))
}

fn publish<'a>(line: &Line<'a>, simulation: &mut Simulation) -> Result<()> {
    let wrong = |cause| Err(Error::new(ErrorKind::Invalid, cause));
    if (line.task.is_some() || line.instance.is_some()) && !matches!(line.kind, Kind::Event) {
        return wrong("only an event has a `task` or an `instance`");
    }
    if (line.old.is_some() || line.new.is_some()) && !matches!(line.kind, Kind::Label) {
        return wrong("only a label has an `old` or a `new`");
    }
    let json = |value: Option<&'a RawValue>| Json(value.map_or("null", RawValue::get));
    match (&line.kind, line.key.as_ref().map(|key| &*key.0)) {
        (Kind::Event, Some(key)) => {
            let instance = match &line.instance {
                None => Value::Null,
                Some(Instance::Number(number)) => Value::Integer((*number).into()),
                Some(Instance::Text(text)) => Value::Text(text.into()),
            };
            simulation.advance_to(line.at)?;
            simulation.set_task(line.task.as_ref().map(|task| &*task.0), instance)?;
            simulation.publish_event(key, json(line.value))
        }
        (Kind::Telemetry, Some(path_id)) => {
            simulation.advance_to(line.at)?;
            simulation.publish_telemetry(path_id, json(line.value))
        }
        (Kind::Label, path) => {
            simulation.advance_to(line.at)?;
            simulation.publish_label(json(line.value), path, json(line.old), json(line.new))
        }
        (_, None) => wrong("missing field `key`"),
    }
}
