//! One ack over the deliveries that were merged into a batch.

use super::{Ack, AckHooks, SettledHooks};
use crate::{Error, Result};

struct CompositeHooks {
    unsettled: std::vec::IntoIter<Ack>,
    /// Kept until the composite is dropped, so that no member's commit is final before all members have
    /// committed.
    committed: Vec<SettledHooks>,
}

impl Ack {
    /// One ack over `members`, which commits them in order. If a member's commit fails, the earlier members
    /// are undone in reverse order, and that member and the later ones are aborted.
    pub fn composite(members: impl IntoIterator<Item = Ack>) -> Self {
        let mut members: Vec<Ack> = members.into_iter().filter(|ack| ack.0.is_some()).collect();
        if members.len() <= 1 {
            return members.pop().unwrap_or_default();
        }
        Ack::new(CompositeHooks {
            committed: Vec::with_capacity(members.len()),
            unsettled: members.into_iter(),
        })
    }
}

impl AckHooks for CompositeHooks {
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
        self.committed.drain(..).rev().for_each(SettledHooks::undo);
    }
}
