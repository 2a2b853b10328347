//! `millpond.Simulation`.

use std::sync::Arc;

use millpond::{ErrorKind, Json};
use millpond_core::{SimValue, StreamType};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::caller::{Subject, with_subject};
use crate::errors::{OrRaise, caused_by};
use crate::json::{from_json, to_json};
use crate::pipeline::Pipeline;
use crate::turn::Turns;
use crate::value::Value;
use crate::wait::duration;
use crate::writer::Writer;

/// A value in one of the forms that the engine's simulation takes.
enum Given {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Json(String),
}

impl Given {
    fn of(object: &Bound<PyAny>) -> PyResult<Self> {
        Ok(match Value::of(object.as_borrowed())? {
            Value::Bool(truth) => Self::Bool(truth),
            Value::Integer(number) => Self::Integer(number),
            Value::Float(number) => Self::Float(number),
            Value::Text(text) => Self::Text(text.to_str()?.into()),
            value => Self::Json(to_json(value)?),
        })
    }

    /// The value as a predicate sees it, which is as JSON shows it.
    fn show<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        use pyo3::IntoPyObjectExt;
        match self {
            Self::Bool(truth) => truth.into_bound_py_any(py),
            Self::Integer(number) => number.into_bound_py_any(py),
            Self::Float(number) => number.into_bound_py_any(py),
            Self::Text(text) => text.into_bound_py_any(py),
            Self::Json(text) => from_json(py, text),
        }
    }

    fn publish(
        &self,
        simulation: &mut millpond::Simulation,
        stream: StreamType,
        key: &str,
    ) -> millpond::Result<()> {
        match self {
            Self::Bool(truth) => truth.publish(simulation, stream, key),
            Self::Integer(number) => number.publish(simulation, stream, key),
            Self::Float(number) => number.publish(simulation, stream, key),
            Self::Text(text) => text.publish(simulation, stream, key),
            Self::Json(text) => Json(text).publish(simulation, stream, key),
        }
    }
}

/// Blames `what` for a value that cannot be read.
fn read<T>(py: Python, what: std::fmt::Arguments, outcome: PyResult<T>) -> PyResult<T> {
    outcome
        .map_err(|cause| caused_by(ErrorKind::Invalid, format_args!("{what} cannot be read:"), cause))
        .or_raise(py)
}

/// Publishes events, telemetry and labels, each stamped with a clock that the program moves.
#[pyclass(frozen, module = "millpond")]
pub struct Simulation {
    pipeline: Py<Pipeline>,
    writer: Turns<Writer<millpond::Simulation>>,
    /// The bits of the clock's seconds, so that a predicate or another thread can read them at any time.
    now: std::sync::atomic::AtomicU64,
}

impl Simulation {
    /// Runs `work` on the engine's simulation. Python's predicates see `subject` meanwhile.
    fn run(
        &self,
        py: Python,
        subject: Option<Arc<Subject>>,
        work: impl FnMut(&mut millpond::Simulation) -> millpond::Result<()> + Send,
    ) -> PyResult<()> {
        Writer::in_turn(&self.writer, py, self.pipeline.get().engine.get(), |Writer { calls, .. }| {
            let outcome = with_subject(subject, || calls.run(py, work));
            self.now.store(calls.handle.now().to_bits(), std::sync::atomic::Ordering::Relaxed);
            outcome
        })
    }

    fn publish(
        &self,
        stream: StreamType,
        key: &str,
        value: &Bound<PyAny>,
        (task, instance): (Option<&str>, Option<&Bound<PyAny>>),
    ) -> PyResult<()> {
        let py = value.py();
        let value = read(py, format_args!("the value of {key:?}"), Given::of(value))?;
        let instance =
            read(py, format_args!("the instance of {key:?}"), instance.map(Given::of).transpose())?;
        let mut subject = None;
        if self.pipeline.get().manner.has_predicates {
            let fields = PyDict::new(py);
            if stream == StreamType::Event {
                fields.set_item(intern!(py, "key"), key)?;
                // JSON leaves these two out if the event has none.
                if let Some(task) = task {
                    fields.set_item(intern!(py, "task"), task)?;
                }
                if let Some(instance) = &instance {
                    fields.set_item(intern!(py, "instance"), instance.show(py)?)?;
                }
            } else {
                fields.set_item(intern!(py, "path_id"), key)?;
            }
            fields.set_item(intern!(py, "value"), value.show(py)?)?;
            subject = Some(Subject::new(&fields, true));
        }
        let instance = match &instance {
            None => millpond::Value::Null,
            Some(Given::Integer(number)) => millpond::Value::Integer((*number).into()),
            Some(Given::Text(text)) => millpond::Value::Text(text.into()),
            Some(_) => millpond::Value::Other,
        };
        self.run(py, subject, |simulation| {
            simulation.set_task(task, instance.clone())?;
            value.publish(simulation, stream, key)
        })
    }
}

#[pymethods]
impl Simulation {
    #[new]
    fn new(py: Python, pipeline: Py<Pipeline>) -> PyResult<Self> {
        let Pipeline { engine, manner, config, .. } = pipeline.get();
        // It publishes the first lag record.
        let simulation = with_subject(None, || py.detach(|| engine.get().simulation())).or_raise(py)?;
        let writer = Writer::shared(simulation, *manner, config.clone());
        Ok(Self { pipeline, writer, now: 0.into() })
    }

    /// Simulation time, in seconds.
    #[getter]
    fn now(&self) -> f64 {
        f64::from_bits(self.now.load(std::sync::atomic::Ordering::Relaxed))
    }

    /// Moves the clock forward. On the way it fires each tick, publishes each lag record, and sleeps to keep
    /// the pace. After an exception the clock stands where it had come to, and the call can be made again.
    fn advance_to(&self, py: Python, seconds: f64) -> PyResult<()> {
        self.run(py, None, |simulation| simulation.advance_to(seconds))
    }

    /// Publishes an event, now, to the table `events`.
    #[pyo3(signature = (event_key, value, task = None, instance = None))]
    fn publish_event(
        &self,
        event_key: &str,
        value: &Bound<PyAny>,
        task: Option<&str>,
        instance: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        self.publish(StreamType::Event, event_key, value, (task, instance))
    }

    /// Publishes a measurement, now, to the table `telemetry`.
    fn publish_telemetry(&self, path_id: &str, value: &Bound<PyAny>) -> PyResult<()> {
        self.publish(StreamType::Telemetry, path_id, value, (None, None))
    }

    /// Publishes a label, now, to the table `labels`. Only an egress with `when="labels"` gets it.
    #[pyo3(signature = (label, path = None, old = None, new = None))]
    fn publish_label(
        &self,
        label: &Bound<PyAny>,
        path: Option<&str>,
        old: Option<&Bound<PyAny>>,
        new: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        let py = label.py();
        let json = |name: &str, object: Option<&Bound<PyAny>>| {
            let value = object.map_or(Ok(Value::Null), |object| Value::of(object.as_borrowed()));
            read(py, format_args!("the argument `{name}`"), value.and_then(to_json))
        };
        let (label, old, new) = (json("label", Some(label))?, json("old", old)?, json("new", new)?);
        self.run(py, None, |simulation| simulation.publish_label(Json(&label), path, Json(&old), Json(&new)))
    }

    /// Returns when every egress has confirmed all that the simulation has published.
    #[pyo3(signature = (timeout = None))]
    fn flush(&self, py: Python, timeout: Option<f64>) -> PyResult<()> {
        Writer::flush(&self.writer, py, self.pipeline.get().engine.get(), duration(timeout)?)
    }

    /// Publishes a record as it is, with no fields of the simulation's own. It is batched by this clock.
    fn _publish_record(&self, table: &Bound<PyString>, record: &Bound<PyAny>) -> PyResult<()> {
        let pipeline = self.pipeline.get().engine.get();
        Writer::in_turn(&self.writer, table.py(), pipeline, |writer| writer.publish(table, record))
    }
}
