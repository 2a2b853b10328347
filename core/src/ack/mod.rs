//! Acknowledgements: how a delivery's sender learns what became of it.

mod composite;
mod cursor;
mod share;

use std::fmt;

pub use cursor::Cursor;
pub(crate) use share::Share;

use crate::sync::callback;
use crate::{Error, ErrorKind, Result};

/// What runs when a delivery is settled. The calls come in one of these orders, then the drop:
///
/// - `commit`: every row is confirmed;
/// - `abort`: some row is not;
/// - `commit` that fails, then `abort`;
/// - `commit`, then `undo`: the commit of a delivery merged with this one failed.
///
/// Hooks run on whichever thread settles the ack, usually an egress's, with no lock held.
pub trait AckHooks: Send + 'static {
    /// Every row of the delivery is confirmed.
    fn commit(&mut self) -> Result<()>;

    /// Some row may not have arrived. The sender should send the delivery again.
    fn abort(&mut self, reason: &Error);

    /// Takes back a commit.
    fn undo(&mut self) {}
}

/// The acknowledgement of one delivery. Settling consumes it, and dropping it unsettled aborts it.
///
/// ```
/// # use millpond_core::Ack;
/// let (sender, outcome) = std::sync::mpsc::channel();
/// drop(Ack::on_settled(move |result| sender.send(result).unwrap()));
/// assert!(outcome.recv().unwrap().is_err());
/// ```
#[derive(Default)]
#[must_use = "an ack that is dropped aborts"]
pub struct Ack(Option<Box<dyn AckHooks>>);

impl Ack {
    /// An ack that runs `hooks`.
    pub fn new(hooks: impl AckHooks) -> Self {
        Self(Some(Box::new(hooks)))
    }

    /// An ack that nobody waits for.
    pub fn none() -> Self {
        Self(None)
    }

    /// An ack that calls `settled` once, with the final outcome.
    pub fn on_settled(settled: impl FnOnce(Result<()>) + Send + 'static) -> Self {
        Self::new(FinalOutcomeHooks { settled: Some(settled), outcome: Ok(()) })
    }

    /// Commits. If the hook fails, the ack is aborted and the hook's error returned.
    pub fn commit(self) -> Result<()> {
        self.commit_undoably().map(drop)
    }

    /// Aborts.
    pub fn abort(mut self, reason: &Error) {
        if let Some(hooks) = self.0.take() {
            SettledHooks(Some(hooks)).run(|hooks| hooks.abort(reason));
        }
    }

    fn commit_undoably(mut self) -> Result<SettledHooks> {
        let mut held = SettledHooks(self.0.take());
        let Some(hooks) = &mut held.0 else { return Ok(held) };
        match callback("an ack's commit", || hooks.commit()) {
            Ok(()) => Ok(held),
            Err(error) => {
                held.run(|hooks| hooks.abort(&error));
                Err(error)
            }
        }
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        if self.0.is_some() {
            let reason = Error::new(ErrorKind::Aborted, "the ack was dropped before it was settled");
            Self(self.0.take()).abort(&reason);
        }
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Ack")
    }
}

/// The hooks of a settled ack. A commit can be undone while this value lives, and is final once it is
/// dropped.
struct SettledHooks(Option<Box<dyn AckHooks>>);

impl SettledHooks {
    fn undo(self) {
        self.run(|hooks| hooks.undo());
    }

    /// Runs the last hook. Such a hook cannot report an error, so a panic in it is caught and ignored.
    fn run(mut self, hook: impl FnOnce(&mut dyn AckHooks)) {
        if let Some(hooks) = &mut self.0 {
            let _ = callback("an ack hook", || {
                hook(hooks.as_mut());
                Ok(())
            });
        }
    }
}

impl Drop for SettledHooks {
    fn drop(&mut self) {
        if let Some(hooks) = self.0.take() {
            let _ = callback("an ack's drop", || {
                drop(hooks);
                Ok(())
            });
        }
    }
}

/// Hooks that report the outcome when they are dropped, which is when no undo can follow.
struct FinalOutcomeHooks<F: FnOnce(Result<()>)> {
    settled: Option<F>,
    outcome: Result<()>,
}

impl<F: FnOnce(Result<()>) + Send + 'static> AckHooks for FinalOutcomeHooks<F> {
    fn commit(&mut self) -> Result<()> {
        Ok(())
    }

    fn abort(&mut self, reason: &Error) {
        self.outcome = Err(reason.clone());
    }

    fn undo(&mut self) {
        self.outcome = Err(undone());
    }
}

impl<F: FnOnce(Result<()>)> Drop for FinalOutcomeHooks<F> {
    fn drop(&mut self) {
        if let Some(settled) = self.settled.take() {
            settled(self.outcome.clone());
        }
    }
}

fn undone() -> Error {
    Error::new(ErrorKind::Aborted, "the commit of a delivery merged with this one failed")
}
