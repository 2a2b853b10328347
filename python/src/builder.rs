//! The engine's builder, which `millpond.Builder` wraps.

use std::path::PathBuf;

use millpond::Egress;
use pyo3::prelude::*;

use crate::callbacks::{self, Function, HeldFunction};
use crate::errors::OrRaise;

#[pyclass(name = "Builder", module = "millpond._native")]
pub struct PyBuilder {
    pub builder: millpond::Builder,
    /// How many Python predicates have been registered.
    pub predicates: usize,
    pub functions: Vec<HeldFunction>,
}

impl PyBuilder {
    fn hold(&mut self, function: Py<PyAny>) -> Function {
        let held = HeldFunction::new(function);
        let function = Function::new(&held);
        self.functions.push(held);
        function
    }
}

#[pymethods]
impl PyBuilder {
    /// Starts from YAML text, from a file, or from nothing.
    #[new]
    #[pyo3(signature = (log, text = None, path = None))]
    fn new(py: Python, log: Py<PyAny>, text: Option<&str>, path: Option<PathBuf>) -> PyResult<Self> {
        let mut builder = match (text, path) {
            (Some(text), _) => millpond::Builder::from_yaml(text).or_raise(py)?,
            (_, Some(path)) => py.detach(|| millpond::Builder::from_file(path)).or_raise(py)?,
            _ => millpond::Builder::new(),
        };
        builder.with_logger(callbacks::logger(log));
        Ok(Self { builder, predicates: 0, functions: Vec::new() })
    }

    /// The key and the name of each `!python NAME` in the YAML.
    fn python_names(&self) -> Vec<(String, String)> {
        self.builder.python_names()
    }

    fn set(&mut self, key: &str, value: &str) {
        self.builder.set(key, value);
    }

    /// Returns the path of the new egress's keys.
    fn add_egress(&mut self, sink_type: &str) -> String {
        format!("egress.{}", self.builder.add_egress(Egress::new(sink_type)).egress_count() - 1)
    }

    fn with_error_output(&mut self, sink_type: &str) {
        self.builder.with_error_output(Egress::new(sink_type));
    }

    fn register_predicate(&mut self, name: &str, function: Py<PyAny>) {
        self.predicates += 1;
        let function = self.hold(function);
        self.builder.register_predicate(name, callbacks::predicate(self.predicates, function));
    }

    fn register_router(&mut self, name: &str, function: Py<PyAny>) {
        let function = self.hold(function);
        self.builder.register_router(name, callbacks::router(function));
    }

    fn register_sink(&mut self, name: &str, write: Py<PyAny>, close: Option<Py<PyAny>>) {
        let (write, close) = (self.hold(write), close.map(|close| self.hold(close)));
        self.builder.register_sink(name, callbacks::PythonSink { write, close });
    }
}
