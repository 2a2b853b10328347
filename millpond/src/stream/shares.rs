//! One chunk's ack, divided among the deliveries and the rejected lines that the chunk becomes.

use millpond_core::{Ack, Error, Result};

/// The chunk's ack commits once every share that was taken has committed, and `commit` has been called.
pub(super) struct Shares {
    /// The shares that have not been taken. There is always at least one.
    spare: Vec<Ack>,
    taken: usize,
}

impl Shares {
    pub(super) fn new(ack: Ack) -> Self {
        Self { spare: vec![ack], taken: 0 }
    }

    pub(super) fn take(&mut self) -> Ack {
        // To split one share off each time would make a chain of all shares, and settling recurses along a
        // chain. Doubling the spare shares keeps the chains short.
        if self.spare.len() == 1 {
            while self.spare.len() < self.taken + 2 {
                self.spare = self.spare.drain(..).flat_map(|ack| <[Ack; 2]>::from(ack.split())).collect();
            }
        }
        self.taken += 1;
        self.spare.pop().unwrap_or_default()
    }

    /// Says that the shares taken cover the whole chunk.
    pub(super) fn commit(self) -> Result<()> {
        self.spare.into_iter().try_for_each(Ack::commit)
    }

    pub(super) fn abort(self, reason: &Error) {
        self.spare.into_iter().for_each(|ack| ack.abort(reason));
    }
}
