//! The `user_data` that a host passes with its callbacks.

use std::panic::resume_unwind;

use millpond_platform::os;

use crate::status::FfiError;

const EXITING: &str =
    "the process is exiting, so the host's callbacks are not called; close the pipeline first";

/// A host's `user_data`. Dropping this calls the host's `destroy`.
pub(crate) struct UserData {
    value: usize,
    destroy: Option<extern "C" fn(usize)>,
}

impl UserData {
    pub(crate) fn new(value: usize, destroy: Option<extern "C" fn(usize)>) -> Self {
        Self { value, destroy }
    }

    /// Returns the value to pass to a callback, or `None` if the process is exiting. No callback
    /// may be called then, since the value may point into the frame of `main`, or to an object that
    /// has been destroyed.
    pub(crate) fn get(&self) -> Option<usize> {
        (!os::is_exiting()).then_some(self.value)
    }

    /// Like [`Self::get`], but fails at exit. It is for callbacks that records cannot be delivered
    /// without.
    pub(crate) fn get_or_fail(&self) -> millpond_core::Result<usize> {
        self.get().ok_or_else(|| millpond_core::Error::fatal(EXITING))
    }

    /// Like [`Self::get_or_fail`], for a function that can fail only by unwinding. The engine
    /// catches the unwind.
    pub(crate) fn get_or_unwind(&self) -> usize {
        self.get().unwrap_or_else(|| resume_unwind(Box::new(EXITING)))
    }

    /// Calls a callback that the host may have left out, and returns its error.
    pub(crate) fn call_unless_exiting(
        &self,
        callback: Option<extern "C" fn(usize) -> Option<FfiError>>,
    ) -> Option<FfiError> {
        callback?(self.get()?)
    }
}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some((destroy, value)) = self.destroy.zip(self.get()) {
            destroy(value);
        }
    }
}
