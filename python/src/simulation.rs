//! `millpond.Simulation`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use millpond::{ErrorKind, Json};
use millpond_core::{SimValue, StreamType};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::caller::{CurrentRecord, with_current_record};
use crate::errors::{OrRaise, caused_by};
use crate::json::{from_json, to_json};
use crate::lock::PublisherLock;
use crate::pipeline::PyPipeline;
use crate::value::PythonValue;
use crate::wait::duration;
use crate::writer::RecordWriter;

/// A value in one of the forms that the engine's simulation takes.
enum SimulationValue {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Json(String),
}

impl SimulationValue {
    fn of(object: &Bound<PyAny>) -> PyResult<Self> {
        Ok(match PythonValue::of(object.as_borrowed())? {
            PythonValue::Bool(truth) => Self::Bool(truth),
            PythonValue::Integer(number) => Self::Integer(number),
            PythonValue::Float(number) => Self::Float(number),
            PythonValue::Text(text) => Self::Text(text.to_str()?.into()),
            value => Self::Json(to_json(value)?),
        })
    }

    /// Converts the value to the object that a predicate sees, which is its form in JSON.
    fn to_object<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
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

/// Turns an exception from reading a value into an `InvalidError` that names `what`.
fn or_invalid<T>(py: Python, what: std::fmt::Arguments, outcome: PyResult<T>) -> PyResult<T> {
    outcome
        .map_err(|cause| caused_by(ErrorKind::Invalid, format_args!("{what} cannot be read:"), cause))
        .or_raise(py)
}

/// Publishes events, telemetry and labels, each stamped with a clock that the program moves.
#[pyclass(name = "Simulation", frozen, module = "millpond")]
pub struct PySimulation {
    pipeline: Py<PyPipeline>,
    writer: PublisherLock<RecordWriter<millpond::Simulation>>,
    /// The bits of the clock's `f64` seconds. A predicate or another thread can read this without the lock.
    now: AtomicU64,
}

impl PySimulation {
    /// Runs `work` on the engine's simulation. Python's predicates see `record` meanwhile.
    fn run(
        &self,
        py: Python,
        record: Option<Arc<CurrentRecord>>,
        work: impl FnMut(&mut millpond::Simulation) -> millpond::Result<()> + Send,
    ) -> PyResult<()> {
        RecordWriter::with_lock(
            &self.writer,
            py,
            self.pipeline.get().engine.get(),
            |RecordWriter { engine_caller, .. }| {
                let outcome = with_current_record(record, || engine_caller.run(py, work));
                self.now.store(engine_caller.handle.now().to_bits(), Ordering::Relaxed);
                outcome
            },
        )
    }

    fn publish(
        &self,
        stream: StreamType,
        key: &str,
        value: &Bound<PyAny>,
        task: Option<&str>,
        instance: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        let py = value.py();
        let value = or_invalid(py, format_args!("the value of {key:?}"), SimulationValue::of(value))?;
        let instance = or_invalid(
            py,
            format_args!("the instance of {key:?}"),
            instance.map(SimulationValue::of).transpose(),
        )?;
        let mut record = None;
        if self.pipeline.get().call_settings.has_predicates {
            let fields = PyDict::new(py);
            if stream == StreamType::Event {
                fields.set_item(intern!(py, "key"), key)?;
                // JSON leaves these two out if the event has none.
                if let Some(task) = task {
                    fields.set_item(intern!(py, "task"), task)?;
                }
                if let Some(instance) = &instance {
                    fields.set_item(intern!(py, "instance"), instance.to_object(py)?)?;
                }
            } else {
                fields.set_item(intern!(py, "path_id"), key)?;
            }
            fields.set_item(intern!(py, "value"), value.to_object(py)?)?;
            record = Some(CurrentRecord::new(&fields, true));
        }
        let instance = match &instance {
            None => millpond::Value::Null,
            Some(SimulationValue::Integer(number)) => millpond::Value::Integer((*number).into()),
            Some(SimulationValue::Text(text)) => millpond::Value::Text(text.into()),
            Some(_) => millpond::Value::Other,
        };
        self.run(py, record, |simulation| {
            simulation.set_task(task, instance.clone())?;
            value.publish(simulation, stream, key)
        })
    }
}

#[pymethods]
impl PySimulation {
    #[new]
    fn new(py: Python, pipeline: Py<PyPipeline>) -> PyResult<Self> {
        let PyPipeline { engine, call_settings, config, .. } = pipeline.get();
        // Starting the simulation publishes the first lag record, which may run a predicate.
        let simulation =
            with_current_record(None, || py.detach(|| engine.get().simulation())).or_raise(py)?;
        let writer = RecordWriter::shared(simulation, *call_settings, config.clone());
        Ok(Self { pipeline, writer, now: 0.into() })
    }

    /// Simulation time, in seconds.
    #[getter]
    fn now(&self) -> f64 {
        f64::from_bits(self.now.load(Ordering::Relaxed))
    }

    /// Moves the clock forward. On the way it fires each tick, publishes each lag record, and sleeps to
    /// keep the pace. After an exception the clock stays at the time that it had reached, and the call can
    /// be made again.
    fn advance_to(&self, py: Python, seconds: f64) -> PyResult<()> {
        self.run(py, None, |simulation| simulation.advance_to(seconds))
    }

    /// Publishes an event at the current time, to the table `events`.
    #[pyo3(signature = (event_key, value, task = None, instance = None))]
    fn publish_event(
        &self,
        event_key: &str,
        value: &Bound<PyAny>,
        task: Option<&str>,
        instance: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        self.publish(StreamType::Event, event_key, value, task, instance)
    }

    /// Publishes a measurement at the current time, to the table `telemetry`.
    fn publish_telemetry(&self, path_id: &str, value: &Bound<PyAny>) -> PyResult<()> {
        self.publish(StreamType::Telemetry, path_id, value, None, None)
    }

    /// Publishes a label at the current time, to the table `labels`. Only an egress with `when="labels"` gets it.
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
            let value = object.map_or(Ok(PythonValue::Null), |object| PythonValue::of(object.as_borrowed()));
            or_invalid(py, format_args!("the argument `{name}`"), value.and_then(to_json))
        };
        let (label, old, new) = (json("label", Some(label))?, json("old", old)?, json("new", new)?);
        self.run(py, None, |simulation| simulation.publish_label(Json(&label), path, Json(&old), Json(&new)))
    }

    /// Waits until every egress has confirmed the records that the simulation has published.
    #[pyo3(signature = (timeout = None))]
    fn flush(&self, py: Python, timeout: Option<f64>) -> PyResult<()> {
        RecordWriter::flush(&self.writer, py, self.pipeline.get().engine.get(), duration(timeout)?)
    }

    /// Publishes a record without adding the simulation's fields. The simulation's clock still batches it.
    fn _publish_record(&self, table: &Bound<PyString>, record: &Bound<PyAny>) -> PyResult<()> {
        let pipeline = self.pipeline.get().engine.get();
        RecordWriter::with_lock(&self.writer, table.py(), pipeline, |writer| writer.publish(table, record))
    }
}
