//! The class that `millpond.Pipeline` extends.

use std::sync::Arc;
use std::time::Duration;

use millpond::{Config, Publisher};
use millpond_platform::lock::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::builder::Builder;
use crate::call::for_each_item;
use crate::callbacks::HeldFunction;
use crate::errors::{OrRaise, Report};
use crate::frames::for_each_batch;
use crate::turn::Turns;
use crate::wait::{duration, to_its_end};
use crate::writer::{Manner, Writer};

/// A loop over a list runs no bytecode, so it must look for signals itself.
const RECORDS_BETWEEN_SIGNALS: usize = 4096;

/// A pipeline that may be dropped while the GIL is held. Dropping closes it, and its sinks need the GIL.
pub struct Engine(Option<Arc<millpond::Pipeline>>);

impl Engine {
    fn new(pipeline: millpond::Pipeline) -> Self {
        Self(Some(pipeline.into()))
    }

    #[inline]
    pub fn get(&self) -> &Arc<millpond::Pipeline> {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let pipeline = self.0.take();
        Python::try_attach(|py| py.detach(|| drop(pipeline)));
    }
}

#[pyclass(frozen, subclass, weakref, module = "millpond._native")]
pub struct Pipeline {
    pub engine: Engine,
    pub manner: Manner,
    pub config: Arc<Config>,
    /// One publisher serves every thread, so that a table has one set of columns.
    writer: Turns<Writer<Publisher>>,
    /// They come last, since dropping the engine still calls them.
    functions: Mutex<Vec<HeldFunction>>,
}

impl Pipeline {
    /// The outcome of a close or a cancel. If it has a report then the engine has ended, and the user's
    /// functions are let go.
    fn ended(&self, py: Python, outcome: millpond::Result<millpond::Report>) -> PyResult<Report> {
        if outcome.as_ref().err().is_none_or(|error| error.report().is_some()) {
            // Dropping one may run Python's code, which must not find the lock taken.
            let functions = std::mem::take(&mut *self.functions.lock());
            drop(functions);
        }
        outcome.map(Report).or_raise(py)
    }
}

/// Gives the count of rows that were `accepted`, as the result or as an attribute of the exception.
fn counted(py: Python, outcome: PyResult<()>, accepted: usize) -> PyResult<usize> {
    if let Err(exception) = &outcome {
        // An exception of the user's may refuse attributes, and it matters more than the count.
        drop(exception.value(py).setattr("accepted", accepted));
    }
    outcome.map(|()| accepted)
}

#[pymethods]
impl Pipeline {
    #[new]
    fn new(py: Python, builder: PyRef<Builder>) -> PyResult<Self> {
        let config = Arc::new(builder.builder.build().or_raise(py)?);
        let manner =
            Manner { has_predicates: builder.predicates > 0, always_waits: config.syncs_each_record() };
        let opened = config.clone();
        let engine = Engine::new(to_its_end(py, move || opened.open())?.or_raise(py)?);
        let writer = Writer::shared(engine.get().publisher().or_raise(py)?, manner, config.clone());
        Ok(Self { engine, manner, config, writer, functions: Mutex::new(builder.functions.clone()) })
    }

    /// Publishes a dict, a dataclass or a named tuple as a row of `table`.
    ///
    /// Every egress that wants the record has it when this returns, and none has it if this raises.
    /// It waits while a queue is full.
    fn publish(&self, table: &Bound<PyString>, record: &Bound<PyAny>) -> PyResult<()> {
        Writer::in_turn(&self.writer, table.py(), self.engine.get(), |writer| writer.publish(table, record))
    }

    fn _publish_each(&self, table: &Bound<PyString>, records: &Bound<PyAny>) -> PyResult<usize> {
        let (py, mut accepted) = (table.py(), 0);
        let outcome = for_each_item(records, |record| {
            self.publish(table, record)?;
            accepted += 1;
            if accepted % RECORDS_BETWEEN_SIGNALS == 0 {
                py.detach(|| ());
                py.check_signals()?;
            }
            Ok(())
        });
        counted(py, outcome, accepted)
    }

    /// Publishes the rows of a frame to `table`, and returns how many they are.
    ///
    /// A frame is anything with Arrow's PyCapsule interface, as those of pyarrow, Polars, pandas and DuckDB
    /// have. Its rows are copied. If this raises an error of Millpond's, `accepted` says how many got in.
    fn push(&self, table: &str, frame: &Bound<PyAny>) -> PyResult<usize> {
        let (py, mut accepted) = (frame.py(), 0);
        let outcome = for_each_batch(frame, |batch| {
            Writer::in_turn(&self.writer, py, self.engine.get(), |writer| {
                writer.push(py, table, &batch, &mut accepted)
            })
        });
        counted(py, outcome, accepted)
    }

    /// Returns when every egress has confirmed all that `publish`, `publish_many` and `push` have accepted.
    #[pyo3(signature = (timeout = None))]
    fn flush(&self, py: Python, timeout: Option<f64>) -> PyResult<()> {
        Writer::flush(&self.writer, py, self.engine.get(), duration(timeout)?)
    }

    fn _stats(&self, py: Python) -> Report {
        Report(py.detach(|| self.engine.get().stats()))
    }

    fn _close(&self, py: Python, timeout: Option<f64>) -> PyResult<Report> {
        let (pipeline, timeout) = (self.engine.get().clone(), duration(timeout)?.unwrap_or(Duration::MAX));
        self.ended(py, to_its_end(py, move || pipeline.close_within(timeout))?)
    }

    fn _cancel(&self, py: Python) -> PyResult<Report> {
        self.ended(py, py.detach(|| self.engine.get().cancel()))
    }
}
