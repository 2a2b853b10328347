//! The engine's errors as exceptions, and exceptions as the engine's errors.

use std::error::Error as _;

use millpond::{Error, ErrorKind};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::call::call;

/// The engine's report, which `millpond.Report` wraps.
#[pyclass(name = "Report", frozen, module = "millpond._native")]
pub struct PyReport(pub millpond::Report);

#[pymethods]
impl PyReport {
    fn is_complete(&self) -> bool {
        self.0.is_complete()
    }

    fn json(&self) -> String {
        serde_json::to_string(&self.0).expect("a report is plain data")
    }

    fn prometheus_text(&self) -> String {
        millpond::prometheus_text(&self.0)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

/// Converts `error` to an exception. An exception that a callback raised becomes its `__cause__`.
#[cold]
pub fn exception(py: Python, error: &Error) -> PyErr {
    let cause = error.source().and_then(|source| source.downcast_ref::<PyErr>());
    // A KeyboardInterrupt in a predicate or in a value's own code is raised again unchanged.
    if let Some(cause) = cause
        && error.kind() == ErrorKind::Invalid
        && !cause.is_instance_of::<PyException>(py)
    {
        return cause.clone_ref(py);
    }
    let (kind, report) = (format!("{:?}", error.kind()), error.report().cloned().map(PyReport));
    let parts = (kind, error.message(), error.egress(), error.key(), error.file(), error.line(), report);
    let built = py
        .import("millpond._errors")
        .and_then(|module| call(&module.getattr("from_engine")?, &parts.into_pyobject(py)?));
    let exception = built.map_or_else(|failure| failure, PyErr::from_value);
    if let Some(cause) = cause {
        exception.set_cause(py, Some(cause.clone_ref(py)));
    }
    exception
}

/// Turns an engine's result into Python's.
pub trait OrRaise<T> {
    fn or_raise(self, py: Python) -> PyResult<T>;
}

impl<T> OrRaise<T> for millpond::Result<T> {
    #[inline]
    fn or_raise(self, py: Python) -> PyResult<T> {
        self.map_err(|error| exception(py, &error))
    }
}

/// Makes an error whose message is `what` followed by the exception, and whose source is the exception.
#[cold]
pub fn caused_by(kind: ErrorKind, what: impl std::fmt::Display, cause: PyErr) -> Error {
    Error::new(kind, format!("{what} {cause}")).with_source(cause)
}
