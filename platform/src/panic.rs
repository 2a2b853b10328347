//! Turning a panic into an error.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A sentence that says who panicked, and with what message.
#[derive(Debug)]
pub struct Panicked(pub String);

/// Runs `call`, and turns a panic into an error that blames `who`.
pub fn catch_panic<T, E: From<Panicked>>(who: &str, call: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| Err(panicked(who, &*payload).into()))
}

#[cold]
fn panicked(who: &str, payload: &(dyn Any + Send)) -> Panicked {
    let text = (payload.downcast_ref::<&str>().copied())
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("no message");
    Panicked(format!("{who} panicked: {text}"))
}
