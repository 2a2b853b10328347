//! Who is calling the engine on this thread, and with which record.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyDict;

/// The record that is being published, for Python's predicates.
pub struct Subject {
    /// The whole record, or what a simulation's record has after its timestamp.
    pub fields: Py<PyDict>,
    pub is_simulated: bool,
    /// What each predicate has said. A call that finds a queue full is made again, and must not ask twice.
    pub answers: Mutex<Vec<(usize, bool)>>,
}

impl Subject {
    pub fn new(fields: &Bound<PyDict>, is_simulated: bool) -> Arc<Self> {
        Arc::new(Self { fields: fields.clone().unbind(), is_simulated, answers: Mutex::default() })
    }
}

thread_local! {
    static NUMBER: Cell<u64> = const { Cell::new(0) };
    static SUBJECT: RefCell<Option<Arc<Subject>>> = const { RefCell::new(None) };
}

/// A number that stands for the Python thread on whose behalf this one runs. It is never 0.
#[inline]
pub fn number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    NUMBER.with(|number| {
        if number.get() == 0 {
            number.set(LAST.fetch_add(1, Ordering::Relaxed) + 1);
        }
        number.get()
    })
}

pub fn subject() -> Option<Arc<Subject>> {
    SUBJECT.with_borrow(Clone::clone)
}

/// Runs `call` with this subject, and then puts back the one before.
pub fn with_subject<T>(subject: Option<Arc<Subject>>, call: impl FnOnce() -> T) -> T {
    let outer = SUBJECT.replace(subject);
    let outcome = call();
    SUBJECT.set(outer);
    outcome
}

/// Wraps `work` so that a new thread does it on behalf of this one.
pub fn on_my_behalf<T>(work: impl FnOnce() -> T + Send) -> impl FnOnce() -> T + Send {
    let (number, subject) = (number(), subject());
    move || {
        NUMBER.set(number);
        with_subject(subject, work)
    }
}
