//! Waiting for the engine without the GIL, and in such a way that Ctrl-C ends the wait.
//!
//! Python runs signal handlers only on the main thread, and only when that thread checks for signals. So
//! the main thread leaves the engine's call to another thread, and checks for signals at intervals.

use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use millpond::Interrupter;
use millpond_platform::os;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;

use crate::call::call0;
use crate::caller::with_caller_state;

pub const SIGNAL_INTERVAL: Duration = Duration::from_millis(20);
const THREAD_NAME: &str = "millpond-wait";

/// Converts a `timeout` argument. `None` means no limit.
pub fn duration(seconds: Option<f64>) -> PyResult<Option<Duration>> {
    match seconds {
        Some(seconds) if seconds >= 0.0 => Ok(Duration::try_from_secs_f64(seconds).ok()),
        Some(seconds) => Err(PyValueError::new_err(format!("a timeout cannot be {seconds}"))),
        None => Ok(None),
    }
}

fn is_main_thread(py: Python) -> PyResult<bool> {
    let threading = py.import(intern!(py, "threading"))?;
    let main = call0(&threading.getattr(intern!(py, "main_thread"))?)?.getattr(intern!(py, "ident"))?;
    main.eq(threading.call_method0(intern!(py, "get_ident"))?)
}

/// Waits for the outcome, until a signal handler raises an exception.
fn receive<T: Send>(py: Python, receiver: &mut Receiver<T>) -> PyResult<T> {
    loop {
        let receiver = &mut *receiver;
        match py.detach(move || receiver.recv_timeout(SIGNAL_INTERVAL)) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => return Err(PyRuntimeError::new_err("Millpond panicked")),
        }
    }
}

/// Runs `work`, whose waits `interrupter` can end. `work` has finished when this returns or raises.
pub fn interruptibly<T: Send>(
    py: Python,
    interrupter: &Interrupter,
    work: impl FnOnce() -> T + Send,
) -> PyResult<T> {
    if !is_main_thread(py)? {
        return Ok(py.detach(work));
    }
    let ((sender, mut receiver), work) = (channel(), with_caller_state(work));
    std::thread::scope(|scope| {
        let run = move || drop(sender.send(work()));
        let thread = os::without_signals(|| os::thread(THREAD_NAME).spawn_scoped(scope, run))?;
        receive(py, &mut receiver).inspect_err(|_| {
            interrupter.interrupt();
            drop(py.detach(|| thread.join()));
            interrupter.clear();
        })
    })
}

/// Runs `work`. If a signal handler raises an exception here, `work` continues on its own thread.
pub fn uninterruptibly<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    if !is_main_thread(py)? {
        return Ok(py.detach(work));
    }
    let (sender, mut receiver) = channel();
    os::without_signals(|| os::thread(THREAD_NAME).spawn(move || drop(sender.send(work()))))?;
    receive(py, &mut receiver)
}
