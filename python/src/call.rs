//! Calling code that is written in Python, on a thread that may outlive the interpreter.
//!
//! Up to Python 3.13, a thread that asks for the GIL after the interpreter has ended is forced to unwind.
//! That happens to a daemon thread, and to a sink that was given up at exit. Unwinding through Rust frames
//! would abort the process. So the thread is parked forever instead, as later versions of Python do.

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use pyo3::{ffi, intern};

unsafe extern "C-unwind" {
    /// This is declared here since PyO3 declares Python's functions as unable to unwind, and this one can.
    fn PyObject_CallObject(function: *mut ffi::PyObject, arguments: *mut ffi::PyObject)
    -> *mut ffi::PyObject;
}

struct ParkIfUnwinding;

impl Drop for ParkIfUnwinding {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    let guard = ParkIfUnwinding;
    // SAFETY: the thread holds the GIL, and both objects are alive.
    let result = unsafe { PyObject_CallObject(function.as_ptr(), arguments.as_ptr()) };
    std::mem::forget(guard);
    // SAFETY: the call gives a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}

pub fn call0<'py>(function: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    call(function, &PyTuple::empty(function.py()))
}

pub fn call1<'py>(function: &Bound<'py, PyAny>, argument: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    call(function, &PyTuple::new(function.py(), [argument])?)
}

/// Calls `each` with the items of `iterable`, until the iterator or `each` raises an exception.
pub fn for_each_item<'py>(
    iterable: &Bound<'py, PyAny>,
    mut each: impl FnMut(&Bound<'py, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    let py = iterable.py();
    let builtins = py.import(intern!(py, "builtins"))?;
    let builtin = |name: &Bound<'py, PyString>| builtins.getattr(name);
    let (next, end) = (builtin(intern!(py, "next"))?, call0(&builtin(intern!(py, "object"))?)?);
    let arguments = PyTuple::new(py, [&call1(&builtin(intern!(py, "iter"))?, iterable)?, &end])?;
    loop {
        let item = call(&next, &arguments)?;
        if item.is(&end) {
            return Ok(());
        }
        each(&item)?;
    }
}
