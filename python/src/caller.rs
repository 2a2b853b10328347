//! Thread-local state: which Python thread is calling the engine, and with which record.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyDict;

/// The record that is being published, for Python's predicates.
pub struct CurrentRecord {
    /// The whole record or, for a simulation's record, the fields that follow its timestamp.
    pub fields: Py<PyDict>,
    pub is_simulated: bool,
    /// The result of each predicate that has run, by the predicate's number. A call that finds a queue full
    /// is made again, and must not run a predicate twice.
    answers: Mutex<Vec<(usize, bool)>>,
}

impl CurrentRecord {
    pub fn new(fields: &Bound<PyDict>, is_simulated: bool) -> Arc<Self> {
        Arc::new(Self { fields: fields.clone().unbind(), is_simulated, answers: Mutex::default() })
    }

    pub fn cached_answer(&self, predicate: usize) -> Option<bool> {
        let answers = self.answers.lock().ok()?;
        answers.iter().find(|(number, _)| *number == predicate).map(|&(_, answer)| answer)
    }

    pub fn cache_answer(&self, predicate: usize, answer: bool) {
        if let Ok(mut answers) = self.answers.lock() {
            answers.push((predicate, answer));
        }
    }
}

thread_local! {
    static THREAD_ID: Cell<u64> = const { Cell::new(0) };
    static CURRENT_RECORD: RefCell<Option<Arc<CurrentRecord>>> = const { RefCell::new(None) };
}

/// Identifies the Python thread for which this thread is working. The result is never 0.
#[inline]
pub fn thread_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    THREAD_ID.with(|number| {
        if number.get() == 0 {
            number.set(LAST.fetch_add(1, Ordering::Relaxed) + 1);
        }
        number.get()
    })
}

pub fn current_record() -> Option<Arc<CurrentRecord>> {
    CURRENT_RECORD.with_borrow(Clone::clone)
}

/// Runs `call` with this record as the current one, and then restores the previous record.
pub fn with_current_record<T>(record: Option<Arc<CurrentRecord>>, call: impl FnOnce() -> T) -> T {
    let outer = CURRENT_RECORD.replace(record);
    let outcome = call();
    CURRENT_RECORD.set(outer);
    outcome
}

/// Wraps `work` so that another thread runs it with this thread's id and current record.
pub fn with_caller_state<T>(work: impl FnOnce() -> T + Send) -> impl FnOnce() -> T + Send {
    let (number, record) = (thread_id(), current_record());
    move || {
        THREAD_ID.set(number);
        with_current_record(record, work)
    }
}
