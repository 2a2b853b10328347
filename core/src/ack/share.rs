//! An ack that several egresses, or several slices of a delivery, settle together.
//!
//! The state is one word: the number of shares that have not committed, and a flag.
//!
//! ```text
//!            another (+1)   commit (-1)
//!                  ┌───┐  ┌───┐
//!                  ▼   │  ▼   │     last commit
//!   new ─────────► open, n shares ───────────────► committed (n = 0)
//!                        │
//!                        │ first abort
//!                        ▼
//!                     aborted
//! ```
//!
//! A share that aborts never gives up its count, so the two ends exclude each other. Whoever makes
//! the transition into an end, and nobody else, takes the ack out and settles it. Whoever fans an
//! ack out keeps a share until it is done, so an early commit cannot be the last.

use std::sync::Arc;

use super::{Ack, AckHooks, Held, undone};
use crate::sync::{AtomicUsize, Mutex, Ordering};
use crate::{Error, ErrorKind, Result};

const ABORTED: usize = 1;
const ONE_SHARE: usize = 2;

struct State(AtomicUsize);

#[must_use]
#[derive(PartialEq)]
enum Owes {
    Nothing,
    Settlement,
}

impl State {
    fn add_share(&self) {
        // The caller's own share keeps the count above zero, so this orders nothing.
        self.0.fetch_add(ONE_SHARE, Ordering::Relaxed);
    }

    fn commit(&self) -> Owes {
        // Pairs with the other shares' commits: the hook sees all that each did before its own.
        match self.0.fetch_sub(ONE_SHARE, Ordering::AcqRel) {
            ONE_SHARE => Owes::Settlement,
            _ => Owes::Nothing,
        }
    }

    fn abort(&self) -> Owes {
        // Only elects one thread. The slot's lock orders the rest.
        match self.0.fetch_or(ABORTED, Ordering::Relaxed) & ABORTED {
            0 => Owes::Settlement,
            _ => Owes::Nothing,
        }
    }
}

enum Slot {
    Unsettled(Ack),
    /// Another thread runs the commit, or the ack has ended.
    Empty,
    Committed(Held),
    /// A share was undone while the commit ran.
    Undone,
}

struct Shared {
    state: State,
    slot: Mutex<Slot>,
}

impl Shared {
    fn replace(&self, slot: Slot) -> Slot {
        std::mem::replace(&mut *self.slot.lock(), slot)
    }

    fn commit(&self) -> Result<()> {
        if self.state.commit() == Owes::Settlement
            && let Slot::Unsettled(ack) = self.replace(Slot::Empty)
        {
            let held = ack.commit_undoably()?;
            if let Slot::Undone = self.replace(Slot::Committed(held)) {
                self.undo();
            }
        }
        Ok(())
    }

    fn abort(&self, reason: &Error) {
        if self.state.abort() == Owes::Settlement
            && let Slot::Unsettled(ack) = self.replace(Slot::Empty)
        {
            ack.abort(reason);
        }
    }

    fn undo(&self) {
        match self.replace(Slot::Undone) {
            Slot::Unsettled(ack) => ack.abort(&undone()),
            Slot::Committed(held) => held.undo(),
            Slot::Empty | Slot::Undone => {}
        }
    }
}

/// One holder's part in an ack. Dropping it unsettled aborts the ack.
pub(crate) struct Share(Option<Arc<Shared>>);

impl Share {
    pub(crate) fn new(ack: Ack) -> Self {
        let wanted = ack.0.is_some();
        Self(wanted.then(|| {
            Arc::new(Shared {
                state: State(AtomicUsize::new(ONE_SHARE)),
                slot: Mutex::new(Slot::Unsettled(ack)),
            })
        }))
    }

    pub(crate) fn another(&self) -> Self {
        Self(self.0.clone().inspect(|shared| shared.state.add_share()))
    }

    /// Fails if this was the last share and the ack's hook failed.
    pub(crate) fn commit(mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), |shared| shared.commit())
    }

    pub(crate) fn abort(mut self, reason: &Error) {
        if let Some(shared) = self.0.take() {
            shared.abort(reason);
        }
    }

    fn into_ack(mut self) -> Ack {
        self.0.take().map_or_else(Ack::none, |shared| Ack::new(Part(shared)))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if let Some(shared) = self.0.take() {
            shared.abort(&Error::new(ErrorKind::Aborted, "the delivery was dropped before it was confirmed"));
        }
    }
}

impl Ack {
    /// Two acks in place of this one, which commits when both have, and aborts when either does.
    pub fn split(self) -> (Self, Self) {
        let first = Share::new(self);
        (first.another().into_ack(), first.into_ack())
    }
}

/// A share in the form of an ack.
struct Part(Arc<Shared>);

impl AckHooks for Part {
    fn commit(&mut self) -> Result<()> {
        self.0.commit()
    }

    fn abort(&mut self, reason: &Error) {
        self.0.abort(reason);
    }

    fn undo(&mut self) {
        self.0.undo();
    }
}
