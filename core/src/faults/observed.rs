//! A record of what the simulated host and sinks saw, kept apart from the engine's own counts.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::{AckHooks, BatchingOptions, EgressReport, Error, OnFull, Result};

/// A record is known by its number, which grows in the order of publishing.
pub(super) type Id = u64;

#[derive(Default)]
pub(super) struct EgressObservations {
    pub batching: BatchingOptions,
    /// The egress takes the records whose number has this remainder modulo 3. With `None` it takes all
    /// records.
    pub remainder: Option<u64>,
    /// For each publisher, the records that were accepted, and the records that the sink has seen.
    pub accepted: Vec<Vec<Id>>,
    pub seen: Vec<Vec<Id>>,
    /// The records whose last write returned a transient error.
    pub refused: BTreeSet<Id>,
    pub confirmed: BTreeSet<Id>,
    pub discarded: BTreeSet<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hook {
    Commit,
    FailedCommit,
    Abort,
    Undo,
}

#[derive(Default)]
pub(super) struct Observations {
    pub egress: Vec<EgressObservations>,
    /// The publisher of each record.
    pub publisher_of: Vec<usize>,
    /// The egress and record of each row that `error_output` confirmed.
    pub dead_letters: BTreeSet<(usize, Id)>,
    /// Each delivery's records, and the hooks that its ack has run.
    pub deliveries: Vec<(Vec<Id>, Vec<Hook>)>,
    /// Broken rules that were found inside sinks and hooks, where a panic would be caught.
    pub violations: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) struct SharedObservations(Arc<Mutex<Observations>>);

impl SharedObservations {
    pub(super) fn get(&self) -> MutexGuard<'_, Observations> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

impl EgressObservations {
    /// Whether the engine may drop a record before the sink has seen it.
    fn may_drop(&self) -> bool {
        self.batching.on_full == OnFull::Drop || self.may_drop_refused()
    }

    /// Whether the engine may also drop a flush whose write has failed.
    pub(super) fn may_drop_refused(&self) -> bool {
        !self.batching.required || self.batching.max_age.is_some()
    }

    pub(super) fn wants(&self, id: Id) -> bool {
        self.remainder.is_none_or(|remainder| id % 3 == remainder)
    }
}

impl Observations {
    pub(super) fn accept(&mut self, ids: &[Id]) {
        for egress in &mut self.egress {
            for &id in ids {
                if egress.wants(id) {
                    egress.accepted[self.publisher_of[id as usize]].push(id);
                }
            }
        }
    }

    /// Whether every egress that wants the record has confirmed it, or may have dropped it.
    pub(super) fn is_safe(&self, id: Id) -> bool {
        self.egress.iter().enumerate().filter(|(_, egress)| egress.wants(id)).all(|(index, egress)| {
            let dropped = egress.may_drop() && !egress.seen[self.publisher_of[id as usize]].contains(&id)
                || egress.may_drop_refused() && egress.refused.contains(&id);
            dropped
                || !egress.batching.required
                || egress.confirmed.contains(&id)
                || egress.discarded.contains(&id)
                || self.dead_letters.contains(&(index, id))
        })
    }

    /// Checks one egress's line of the final report against the records that its sink saw.
    pub(super) fn check_line(&self, index: usize, line: &EgressReport) {
        let egress = &self.egress[index];
        let count = |lists: &[Vec<Id>]| lists.iter().map(Vec::len).sum::<usize>() as u64;
        assert_eq!((line.accepted, line.pending), (count(&egress.accepted), 0));
        for (accepted, seen) in egress.accepted.iter().zip(&egress.seen) {
            let mut rest = accepted.iter();
            let in_order = if egress.may_drop() {
                seen.iter().all(|id| rest.any(|next| next == id))
            } else {
                accepted.starts_with(seen)
            };
            assert!(in_order, "accepted {accepted:?}, and the sink saw {seen:?}");
        }
        let dead_letters = self.dead_letters.iter().filter(|(egress, _)| *egress == index).count() as u64;
        assert!(
            line.delivered <= egress.confirmed.len() as u64 && line.dead_lettered <= dead_letters,
            "counted, and not confirmed"
        );
        assert!(line.lost + count(&egress.seen) <= line.accepted, "counted as lost, and given to the sink");
        if !egress.batching.required {
            assert_eq!((line.lost, &line.error), (0, &None));
            assert!(
                line.delivered + line.in_doubt >= egress.confirmed.len() as u64,
                "arrived, and counted as dropped"
            );
        } else if line.error.is_none() {
            assert_eq!(
                (line.delivered, line.dead_lettered, line.in_doubt, line.lost),
                (egress.confirmed.len() as u64, dead_letters, 0, 0)
            );
            assert!(egress.may_drop() || line.dropped == egress.discarded.len() as u64);
        }
    }

    /// Checks that every ack was settled once, with its hooks in one of the allowed orders.
    pub(super) fn check_acks(&self) {
        use Hook::*;
        for (ids, hooks) in &self.deliveries {
            assert!(
                matches!(hooks[..], [Commit] | [Abort] | [FailedCommit, Abort] | [Commit, Undo]),
                "{hooks:?} for {ids:?}"
            );
        }
    }
}

/// The hooks of one delivery.
pub(super) struct DeliveryHooks {
    pub observed: SharedObservations,
    pub delivery: usize,
    pub fails: bool,
}

impl DeliveryHooks {
    fn ran(&self, hook: Hook) {
        self.observed.get().deliveries[self.delivery].1.push(hook);
    }
}

impl AckHooks for DeliveryHooks {
    fn commit(&mut self) -> Result<()> {
        self.ran(if self.fails { Hook::FailedCommit } else { Hook::Commit });
        let mut observed = self.observed.get();
        if let Some(&id) = observed.deliveries[self.delivery].0.iter().find(|&&id| !observed.is_safe(id)) {
            observed.violations.push(format!("record {id} was committed before it was confirmed"));
        }
        if self.fails { Err(Error::fatal("scripted commit")) } else { Ok(()) }
    }

    fn abort(&mut self, _: &Error) {
        self.ran(Hook::Abort);
    }

    fn undo(&mut self) {
        self.ran(Hook::Undo);
    }
}
