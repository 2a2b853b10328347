//! Detecting two calls at once on a handle that serves one at a time.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::status::{FfiResult, invalid};

/// The contents of a handle that only one call may use at a time.
pub(crate) struct Exclusive<T> {
    value: UnsafeCell<T>,
    busy: AtomicBool,
}

impl<T> Exclusive<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: UnsafeCell::new(value), busy: AtomicBool::new(false) }
    }

    /// Runs `body`, or fails if another call is using the value, on another thread or further up
    /// this stack.
    #[inline]
    pub(crate) fn with<R>(&self, body: impl FnOnce(&mut T) -> FfiResult<R>) -> FfiResult<R> {
        struct ClearOnDrop<'a>(&'a AtomicBool);
        impl Drop for ClearOnDrop<'_> {
            fn drop(&mut self) {
                // Pairs with the Acquire swap at the start of the next call.
                self.0.store(false, Ordering::Release);
            }
        }
        if self.busy.swap(true, Ordering::Acquire) {
            return Err(invalid("another call is using this handle, which serves one at a time"));
        }
        let _clear = ClearOnDrop(&self.busy);
        // SAFETY: this call set `busy`, so no other reference to the value exists.
        body(unsafe { &mut *self.value.get() })
    }

    /// Like [`Self::with`], but only a debug build checks. The check is too slow for publishing a
    /// row.
    ///
    /// # Safety
    /// No other call is using the handle.
    #[inline(always)]
    pub(crate) unsafe fn with_unchecked<R>(&self, body: impl FnOnce(&mut T) -> FfiResult<R>) -> FfiResult<R> {
        if cfg!(debug_assertions) {
            return self.with(body);
        }
        // SAFETY: no other call is using the handle, so no other reference to the value exists.
        body(unsafe { &mut *self.value.get() })
    }
}
