//! Tracks how much a source may forget, which is the unbroken run of committed deliveries.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::Ack;
use crate::sync::{self, Condvar, Mutex};
use crate::{Error, Result};

/// A source's position. It passes a delivery only when that delivery and all earlier ones are finally
/// committed, and it never passes an aborted delivery. Clones share the position.
#[derive(Clone, Default)]
pub struct Cursor(Arc<CursorShared>);

#[derive(Default)]
struct CursorShared {
    state: Mutex<CursorState>,
    changed: Condvar,
}

#[derive(Default)]
struct CursorState {
    /// The deliveries that the cursor has not passed, in order.
    window: VecDeque<TrackedDelivery>,
    /// How many deliveries have left the window.
    passed: u64,
    position: Option<u64>,
    error: Option<Error>,
}

struct TrackedDelivery {
    /// The source's position after the delivery.
    position: u64,
    is_committed: bool,
}

impl Cursor {
    /// A cursor that has passed nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns the ack of the source's next delivery. `position` is the source's position after that
    /// delivery.
    pub fn track(&self, position: u64) -> Ack {
        let mut state = self.0.state.lock();
        let number = state.passed + state.window.len() as u64;
        state.window.push_back(TrackedDelivery { position, is_committed: false });
        let cursor = self.clone();
        Ack::on_settled(move |outcome| cursor.settle(number, outcome))
    }

    fn settle(&self, number: u64, outcome: Result<()>) {
        let mut state = self.0.state.lock();
        match outcome {
            Ok(()) => {
                let index = (number - state.passed) as usize;
                state.window[index].is_committed = true;
            }
            Err(error) => _ = state.error.get_or_insert(error),
        }
        while let Some(&TrackedDelivery { position, is_committed: true }) = state.window.front() {
            state.window.pop_front();
            state.passed += 1;
            state.position = Some(position);
        }
        self.0.changed.notify_all();
    }

    /// The position after the last delivery that the cursor has passed.
    pub fn position(&self) -> Option<u64> {
        self.0.state.lock().position
    }

    /// How many deliveries the cursor has not passed.
    pub fn open_count(&self) -> usize {
        self.0.state.lock().window.len()
    }

    /// Why the first aborted delivery was aborted.
    pub fn error(&self) -> Option<Error> {
        self.0.state.lock().error.clone()
    }

    /// Waits until fewer than `window` deliveries are open, and returns whether that happened within
    /// `timeout`. Fails once a delivery is aborted.
    ///
    /// A file sink confirms when a file ends. `Publisher::flush` makes it do so now.
    pub fn wait_below(&self, window: usize, timeout: Duration) -> Result<bool> {
        let until = sync::now().saturating_add(timeout);
        let mut state = self.0.state.lock();
        loop {
            if let Some(error) = &state.error {
                return Err(error.clone());
            }
            if state.window.len() < window || sync::now() >= until {
                return Ok(state.window.len() < window);
            }
            sync::may_wait("a wait for a cursor")?;
            state = self.0.changed.wait(&self.0.state, state, until);
        }
    }
}
