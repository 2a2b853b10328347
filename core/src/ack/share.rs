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
//! A share that aborts never gives up its count, so the two final states exclude each other. Only the thread
//! that makes the transition into a final state takes the ack out and settles it. The code that hands out
//! shares keeps one share until it is done, so that an early commit cannot be the last.

use std::sync::Arc;

use super::{Ack, AckHooks, SettledHooks, undone};
use crate::sync::{AtomicUsize, Mutex, Ordering};
use crate::{Error, ErrorKind, Result};

const ABORTED: usize = 1;
const ONE_SHARE: usize = 2;

struct ShareCount(AtomicUsize);

/// What the caller of a transition must do next.
#[must_use]
#[derive(PartialEq)]
enum ShareDuty {
    Nothing,
    SettleAck,
}

impl ShareCount {
    fn add_share(&self) {
        // The caller's own share keeps the count above zero, so this orders nothing.
        self.0.fetch_add(ONE_SHARE, Ordering::Relaxed);
    }

    fn commit(&self) -> ShareDuty {
        // Pairs with the other shares' commits, so that the hook sees everything that preceded each of them.
        match self.0.fetch_sub(ONE_SHARE, Ordering::AcqRel) {
            ONE_SHARE => ShareDuty::SettleAck,
            _ => ShareDuty::Nothing,
        }
    }

    fn abort(&self) -> ShareDuty {
        // This only elects one thread. The slot's lock orders everything else.
        match self.0.fetch_or(ABORTED, Ordering::Relaxed) & ABORTED {
            0 => ShareDuty::SettleAck,
            _ => ShareDuty::Nothing,
        }
    }
}

enum AckSlot {
    Unsettled(Ack),
    /// Another thread runs the commit, or the ack has ended.
    Empty,
    Committed(SettledHooks),
    /// A share was undone while the commit ran.
    Undone,
}

struct SharedAck {
    state: ShareCount,
    slot: Mutex<AckSlot>,
}

impl SharedAck {
    fn replace(&self, slot: AckSlot) -> AckSlot {
        std::mem::replace(&mut *self.slot.lock(), slot)
    }

    fn commit(&self) -> Result<()> {
        if self.state.commit() == ShareDuty::SettleAck
            && let AckSlot::Unsettled(ack) = self.replace(AckSlot::Empty)
        {
            let held = ack.commit_undoably()?;
            if let AckSlot::Undone = self.replace(AckSlot::Committed(held)) {
                self.undo();
            }
        }
        Ok(())
    }

    fn abort(&self, reason: &Error) {
        if self.state.abort() == ShareDuty::SettleAck
            && let AckSlot::Unsettled(ack) = self.replace(AckSlot::Empty)
        {
            ack.abort(reason);
        }
    }

    fn undo(&self) {
        match self.replace(AckSlot::Undone) {
            AckSlot::Unsettled(ack) => ack.abort(&undone()),
            AckSlot::Committed(held) => held.undo(),
            AckSlot::Empty | AckSlot::Undone => {}
        }
    }
}

/// One holder's share in an ack. Dropping it unsettled aborts the ack.
pub(crate) struct Share(Option<Arc<SharedAck>>);

impl Share {
    pub(crate) fn new(ack: Ack) -> Self {
        let wanted = ack.0.is_some();
        Self(wanted.then(|| {
            Arc::new(SharedAck {
                state: ShareCount(AtomicUsize::new(ONE_SHARE)),
                slot: Mutex::new(AckSlot::Unsettled(ack)),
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
        self.0.take().map_or_else(Ack::none, |shared| Ack::new(ShareHooks(shared)))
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
struct ShareHooks(Arc<SharedAck>);

impl AckHooks for ShareHooks {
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
