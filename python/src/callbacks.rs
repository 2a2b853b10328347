//! Python's predicates, routers, sinks and logging, as the engine calls them.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use arrow_array::RecordBatch;
use millpond::{Error, ErrorKind, Level, Logger, Record, Result, Ticket};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{call, call0, call1};
use crate::errors::caused_by;
use crate::frames::PyFlush;
use crate::objects::timestamp_text;
use crate::{caller, objects};

/// Keeps one of the user's functions alive. A builder holds these, and so does a pipeline until it has
/// ended.
pub type HeldFunction = Arc<Py<PyAny>>;

/// The engine's weak reference to one of the user's functions. Python's garbage collector cannot see into
/// the engine, so a strong reference here would leak any object that owns both the function and the
/// pipeline.
pub struct Function(Weak<Py<PyAny>>);

impl Function {
    pub fn new(held: &HeldFunction) -> Self {
        Self(Arc::downgrade(held))
    }

    /// Runs `work` on the function, as [`with_gil`] does.
    fn with<T>(
        &self,
        kind: ErrorKind,
        who: &str,
        work: impl FnOnce(&Bound<PyAny>) -> PyResult<T>,
    ) -> Result<T> {
        let outcome = with_gil(kind, who, |py| self.0.upgrade().map(|held| work(held.bind(py))).transpose())?;
        outcome.ok_or_else(|| Error::new(ErrorKind::Closed, "the pipeline is closed"))
    }
}

/// Runs `work` with the GIL. An exception becomes an error of this `kind`, whose message names `who`.
fn with_gil<T>(kind: ErrorKind, who: &str, work: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
    let outcome = Python::try_attach(|py| {
        work(py).map_err(|cause| {
            let transient = py.import("millpond._errors").and_then(|module| module.getattr("TransientError"));
            let is_transient = who == SINK && transient.is_ok_and(|class| cause.is_instance(py, &class));
            caused_by(
                if is_transient { ErrorKind::Transient } else { kind },
                format_args!("{who} raised"),
                cause,
            )
        })
    });
    outcome.unwrap_or_else(|| Err(Error::fatal(format!("{who} cannot run, since Python is exiting"))))
}

const SINK: &str = "the sink";

/// Caches a function's results for all the rows of the last batch.
///
/// The engine asks about one row at a time. A busy main thread gives up the GIL only every five
/// milliseconds, so the function is called for all the rows while the GIL is held once.
struct BatchResults<T>(Mutex<Option<(RecordBatch, Vec<T>)>>);

impl<T: Clone> BatchResults<T> {
    fn get(&self, batch: &RecordBatch, row: usize, ask: impl FnOnce() -> Result<Vec<T>>) -> Result<T> {
        let last = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same = |other: &RecordBatch| {
            Arc::ptr_eq(other.schema_ref(), batch.schema_ref())
                && other.num_rows() == batch.num_rows()
                && other.columns().iter().zip(batch.columns()).all(|(a, b)| Arc::ptr_eq(a, b))
        };
        if let Some((_, answers)) = last().as_ref().filter(|(other, _)| is_same(other)) {
            return Ok(answers[row].clone());
        }
        let answers = ask()?;
        let answer = answers[row].clone();
        *last() = Some((batch.clone(), answers));
        Ok(answer)
    }
}

fn call_for_each_row<T>(
    function: &Bound<PyAny>,
    batch: &RecordBatch,
    read: impl Fn(Bound<PyAny>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    (0..batch.num_rows())
        .map(|row| read(call1(function, &*objects::record(function.py(), batch, row)?)?))
        .collect()
}

/// Builds the dict of the simulation's record that is being published. A record with no `fields` is the
/// engine's own lag record.
fn simulation_record<'py>(
    py: Python<'py>,
    record: &Record,
    fields: Option<&Py<PyDict>>,
) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    dict.set_item(intern!(py, "stream_type"), record.get("stream_type").as_str())?;
    dict.set_item(intern!(py, "sim_ts"), record.get("sim_ts").as_f64())?;
    dict.set_item(intern!(py, "timestamp"), timestamp_text(record))?;
    if let Some(fields) = fields {
        dict.update(fields.bind(py).as_mapping())?;
    } else {
        dict.set_item(intern!(py, "path_id"), record.get("path_id").as_str())?;
        dict.set_item(intern!(py, "value"), record.get("value").as_f64())?;
    }
    Ok(dict)
}

/// Wraps a Python predicate. `number` distinguishes it from the pipeline's other predicates.
pub fn predicate(number: usize, function: Function) -> impl Fn(&Record) -> bool + Send + Sync {
    const WHO: &str = "a predicate";
    let for_batch = BatchResults(Mutex::default());
    let accepts = move |record: &Record| {
        if let Some((batch, row)) = record.in_batch() {
            let ask =
                |function: &Bound<PyAny>| call_for_each_row(function, batch, |answer| answer.is_truthy());
            return for_batch.get(batch, row, || function.with(ErrorKind::Invalid, WHO, ask));
        }
        let current = caller::current_record();
        if let Some(answer) = current.as_ref().and_then(|current| current.cached_answer(number)) {
            return Ok(answer);
        }
        let answer = function.with(ErrorKind::Invalid, WHO, |function| {
            let py = function.py();
            let dict = match &current {
                Some(current) if !current.is_simulated => current.fields.bind(py).clone(),
                _ => simulation_record(py, record, current.as_ref().map(|current| &current.fields))?,
            };
            call1(function, &dict)?.is_truthy()
        })?;
        if let Some(current) = &current {
            current.cache_answer(number, answer);
        }
        Ok(answer)
    };
    move |record| accepts(record).unwrap_or_else(|error| error.unwind())
}

/// Wraps a Python router, whose `function` returns a `str` or `None`.
pub fn router(function: Function) -> impl Fn(&Record) -> Option<String> + Send + Sync {
    let for_batch = BatchResults(Mutex::default());
    move |record| {
        let (batch, row) = record.in_batch().expect("a sink routes the rows of a batch");
        let ask = |function: &Bound<PyAny>| {
            call_for_each_row(function, batch, |answer| answer.extract::<Option<String>>())
        };
        let route = for_batch.get(batch, row, || function.with(ErrorKind::Sink, "the path_router", ask));
        route.unwrap_or_else(|error| error.unwind())
    }
}

/// A Python sink. A flush is delivered when `write` returns.
pub struct PythonSink {
    pub write: Function,
    pub close: Option<Function>,
}

impl millpond::Sink for PythonSink {
    fn write(&mut self, flush: &millpond::Flush, ticket: Ticket) -> Result<()> {
        let write = |write: &Bound<PyAny>| {
            call1(write, Bound::new(write.py(), PyFlush(flush.clone()))?.as_any()).map(drop)
        };
        self.write.with(ErrorKind::Sink, SINK, write).map(|()| ticket.confirm())
    }

    fn close(&mut self) -> Result<()> {
        let Some(close) = &self.close else { return Ok(()) };
        close.with(ErrorKind::Sink, SINK, |close| call0(close).map(drop))
    }
}

/// Sends the engine's messages to `log`, which is the bound method `logging.Logger.log`.
pub fn logger(log: Py<PyAny>) -> Logger {
    const WARNING: u8 = 30;
    const INFO: u8 = 20;
    Logger::new(move |level, message| {
        let logged = Python::try_attach(|py| {
            let arguments = (if level == Level::Warning { WARNING } else { INFO }, "%s", message);
            let outcome = arguments.into_pyobject(py).and_then(|arguments| call(log.bind(py), &arguments));
            outcome.map(drop).unwrap_or_else(|exception| exception.write_unraisable(py, None));
        });
        if logged.is_none() && level == Level::Warning {
            Logger::default().warn(message);
        }
    })
}
