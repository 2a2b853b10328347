//! Reads the lines of a recorded run, and publishes them through a simulation.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use millpond_connectors::json::decode::standardise;
use millpond_connectors::source::{Chunk, Content, Next, Source};
use millpond_core::{Ack, Error, ErrorKind, Json, Pipeline, Rejected, Result, Simulation, Unread, Value};
use millpond_platform::lock::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::hint::is_bad_line;

/// The state that the trace's thread shares with the supervisor. The atomics guard no other memory, so all
/// accesses are relaxed.
#[derive(Default)]
pub(super) struct TraceProgress {
    pub bytes_read: AtomicU64,
    pub is_stopped: AtomicBool,
    /// Where the trace stopped, if that was before its end.
    pub unread: Mutex<Option<Unread>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TraceLine<'a> {
    at: f64,
    kind: TraceLineKind,
    #[serde(borrow, alias = "path_id", alias = "path")]
    key: Option<BorrowedText<'a>>,
    #[serde(borrow, alias = "label")]
    value: Option<&'a RawValue>,
    #[serde(borrow)]
    task: Option<BorrowedText<'a>>,
    instance: Option<TaskInstance>,
    #[serde(borrow)]
    old: Option<&'a RawValue>,
    #[serde(borrow)]
    new: Option<&'a RawValue>,
}

/// Inside an `Option`, serde borrows a `Cow` only through a type like this.
#[derive(Deserialize)]
struct BorrowedText<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "`instance` must be an integer or text")]
enum TaskInstance {
    Number(i64),
    Text(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum TraceLineKind {
    Event,
    Telemetry,
    Label,
}

/// A recorded run that is being read.
pub(super) struct Trace {
    pub source: Box<dyn Source>,
    pub max_depth: usize,
    /// The simulation time after which lines are left out.
    pub until: Option<f64>,
    pub progress: Arc<TraceProgress>,
}

impl Trace {
    fn note_unread(&self, input: &str, line: u64) {
        let mut unread = Unread::default();
        (unread.input, unread.line) = (input.into(), Some(line));
        *self.progress.unread.lock() = Some(unread);
    }

    /// The source's next chunk, or `None` at the source's end or after a stop.
    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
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

    pub fn play(mut self, simulation: &mut Simulation, pipeline: &Pipeline) -> Result<()> {
        let mut rejects = pipeline.has_error_output().then(|| pipeline.publisher()).transpose()?;
        'trace: while let Some(chunk) = self.next_chunk()? {
            self.progress.bytes_read.fetch_add(chunk.bytes_read, Ordering::Relaxed);
            for message in chunk.messages() {
                let (text, standard) = (chunk.raw(message), OnceCell::new());
                // A line that strict JSON refuses, such as one with `NaN`, is rewritten and parsed again.
                let parse_again = |error| match standard.get_or_init(|| standardise(text, self.max_depth)) {
                    Ok(standard) if message.content == Content::Whole => parse(standard, message.content),
                    _ => Err(error),
                };
                let published = match parse(text, message.content).or_else(parse_again) {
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

fn parse(text: &[u8], content: Content) -> Result<TraceLine<'_>> {
    let line = match content {
        Content::TooLong(limit) => Err(format!("the line is longer than max_line_bytes, {limit}")),
        Content::OpenArray => Err("the trace is cut off: its array has no closing bracket".into()),
        // A trace has no wrapper, and does not come from Kafka.
        _ => serde_json::from_slice(text)
            .map_err(|error| error.to_string().replace(" at line 1 column", " at column")),
    };
    line.map_err(|cause| Error::new(ErrorKind::Invalid, cause))
}

fn publish<'a>(line: &TraceLine<'a>, simulation: &mut Simulation) -> Result<()> {
    let wrong = |cause| Err(Error::new(ErrorKind::Invalid, cause));
    if (line.task.is_some() || line.instance.is_some()) && !matches!(line.kind, TraceLineKind::Event) {
        return wrong("only an event has a `task` or an `instance`");
    }
    if (line.old.is_some() || line.new.is_some()) && !matches!(line.kind, TraceLineKind::Label) {
        return wrong("only a label has an `old` or a `new`");
    }
    let json = |value: Option<&'a RawValue>| Json(value.map_or("null", RawValue::get));
    match (&line.kind, line.key.as_ref().map(|key| &*key.0)) {
        (TraceLineKind::Event, Some(key)) => {
            let instance = match &line.instance {
                None => Value::Null,
                Some(TaskInstance::Number(number)) => Value::Integer((*number).into()),
                Some(TaskInstance::Text(text)) => Value::Text(text.into()),
            };
            simulation.advance_to(line.at)?;
            simulation.set_task(line.task.as_ref().map(|task| &*task.0), instance)?;
            simulation.publish_event(key, json(line.value))
        }
        (TraceLineKind::Telemetry, Some(path_id)) => {
            simulation.advance_to(line.at)?;
            simulation.publish_telemetry(path_id, json(line.value))
        }
        (TraceLineKind::Label, path) => {
            simulation.advance_to(line.at)?;
            simulation.publish_label(json(line.value), path, json(line.old), json(line.new))
        }
        (_, None) => wrong("missing field `key`"),
    }
}
