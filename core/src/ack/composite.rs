//! One ack over the deliveries that were merged into a batch.

use super::{Ack, AckHooks, Held};
use crate::{Error, Result};

struct Composite {
    unsettled: std::vec::IntoIter<Ack>,
    /// Held until the composite goes, so no member's commit is final before all are.
    committed: Vec<Held>,
}

impl Ack {
    /// One ack over `members`. It commits them in order. If one fails, those before it are undone,
    /// last first, and it and the rest are aborted.
    pub fn composite(members: impl IntoIterator<Item = Ack>) -> Self {
        let mut members: Vec<Ack> = members.into_iter().filter(|ack| ack.0.is_some()).collect();
        if members.len() <= 1 {
            return members.pop().unwrap_or_default();
        }
        Ack::new(Composite { committed: Vec::with_capacity(members.len()), unsettled: members.into_iter() })
    }
}

impl AckHooks for Composite {
    fn commit(&mut self) -> Result<()> {
        while let Some(member) = self.unsettled.next() {
            match member.commit_undoably() {
                Ok(held) => self.committed.push(held),
                Err(error) => {
                    // The abort that follows a failed commit settles the rest.
                    self.undo();
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn abort(&mut self, reason: &Error) {
        self.unsettled.by_ref().for_each(|member| member.abort(reason));
    }

    fn undo(&mut self) {
        self.committed.drain(..).rev().for_each(Held::undo);
    }
}
