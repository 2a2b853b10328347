//! The class that `millpond.Pipeline` extends.

use std::sync::Arc;
use std::time::Duration;

use millpond::{Config, Publisher};
use millpond_platform::lock::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::builder::PyBuilder;
use crate::call::for_each_item;
use crate::callbacks::HeldFunction;
use crate::errors::{OrRaise, PyReport};
use crate::frames::for_each_batch;
use crate::lock::PublisherLock;
use crate::wait::{duration, uninterruptibly};
use crate::writer::{CallSettings, RecordWriter};

/// A loop over a list runs no bytecode, so it has to check for signals itself.
const RECORDS_BETWEEN_SIGNALS: usize = 4096;

/// Releases the GIL while it drops a pipeline. Dropping closes the pipeline, whose sinks need the GIL.
pub struct OwnedPipeline(Option<Arc<millpond::Pipeline>>);

impl OwnedPipeline {
    fn new(pipeline: millpond::Pipeline) -> Self {
        Self(Some(pipeline.into()))
    }

    #[inline]
    pub fn get(&self) -> &Arc<millpond::Pipeline> {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl Drop for OwnedPipeline {
    fn drop(&mut self) {
        let pipeline = self.0.take();
        Python::try_attach(|py| py.detach(|| drop(pipeline)));
    }
}

#[pyclass(name = "Pipeline", frozen, subclass, weakref, module = "millpond._native")]
pub struct PyPipeline {
    pub engine: OwnedPipeline,
    pub call_settings: CallSettings,
    pub config: Arc<Config>,
    /// One publisher serves every thread, so that a table has one set of columns.
    writer: PublisherLock<RecordWriter<Publisher>>,
    /// This field is last, since dropping the pipeline still calls these functions.
    functions: Mutex<Vec<HeldFunction>>,
}

impl PyPipeline {
    /// Handles the outcome of a close or a cancel. If the outcome has a report, the engine has ended, and
    /// the user's functions are released.
    fn ended(&self, py: Python, outcome: millpond::Result<millpond::Report>) -> PyResult<PyReport> {
        if outcome.as_ref().err().is_none_or(|error| error.report().is_some()) {
            // Dropping a function may run Python code, so it happens after the lock is released.
            let functions = std::mem::take(&mut *self.functions.lock());
            drop(functions);
        }
        outcome.map(PyReport).or_raise(py)
    }
}

/// Returns the count of `accepted` rows, or else sets it as an attribute of the exception.
fn with_count(py: Python, outcome: PyResult<()>, accepted: usize) -> PyResult<usize> {
    if let Err(exception) = &outcome {
        // The user's exception may refuse attributes. It is raised all the same, without the count.
        drop(exception.value(py).setattr("accepted", accepted));
    }
    outcome.map(|()| accepted)
}

#[pymethods]
impl PyPipeline {
    #[new]
    fn new(py: Python, builder: PyRef<PyBuilder>) -> PyResult<Self> {
        let config = Arc::new(builder.builder.build().or_raise(py)?);
        let call_settings =
            CallSettings { has_predicates: builder.predicates > 0, always_waits: config.syncs_each_record() };
        let opened = config.clone();
        let engine = OwnedPipeline::new(uninterruptibly(py, move || opened.open())?.or_raise(py)?);
        let writer =
            RecordWriter::shared(engine.get().publisher().or_raise(py)?, call_settings, config.clone());
        Ok(Self { engine, call_settings, config, writer, functions: Mutex::new(builder.functions.clone()) })
    }

    /// Publishes a dict, a dataclass or a named tuple as a row of `table`.
    ///
    /// Every egress that wants the record has it when this returns, and none has it if this raises.
    /// It waits while a queue is full.
    fn publish(&self, table: &Bound<PyString>, record: &Bound<PyAny>) -> PyResult<()> {
        RecordWriter::with_lock(&self.writer, table.py(), self.engine.get(), |writer| {
            writer.publish(table, record)
        })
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
        with_count(py, outcome, accepted)
    }

    /// Publishes the rows of a frame to `table`, and returns how many rows there were.
    ///
    /// A frame is any object with Arrow's PyCapsule interface, such as those of pyarrow, Polars, pandas and
    /// DuckDB. Its rows are copied. If this raises a Millpond error, `accepted` says how many rows were
    /// accepted.
    fn push(&self, table: &str, frame: &Bound<PyAny>) -> PyResult<usize> {
        let (py, mut accepted) = (frame.py(), 0);
        let outcome = for_each_batch(frame, |batch| {
            RecordWriter::with_lock(&self.writer, py, self.engine.get(), |writer| {
                writer.push(py, table, &batch, &mut accepted)
            })
        });
        with_count(py, outcome, accepted)
    }

    /// Waits until every egress has confirmed the records of `publish`, `publish_many` and `push`.
    #[pyo3(signature = (timeout = None))]
    fn flush(&self, py: Python, timeout: Option<f64>) -> PyResult<()> {
        RecordWriter::flush(&self.writer, py, self.engine.get(), duration(timeout)?)
    }

    fn _stats(&self, py: Python) -> PyReport {
        PyReport(py.detach(|| self.engine.get().stats()))
    }

    fn _close(&self, py: Python, timeout: Option<f64>) -> PyResult<PyReport> {
        let (pipeline, timeout) = (self.engine.get().clone(), duration(timeout)?.unwrap_or(Duration::MAX));
        self.ended(py, uninterruptibly(py, move || pipeline.close_within(timeout))?)
    }

    fn _cancel(&self, py: Python) -> PyResult<PyReport> {
        self.ended(py, py.detach(|| self.engine.get().cancel()))
    }
}
