//! Commits the group's offsets.
//!
//! The client's automatic commits never lower an offset, which is needed when a partition has become
//! shorter. These name their offsets, and go one at a time so that none overtakes another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millpond_core::Stopwatch;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::errand::Errand;
use super::events::Client;

/// A rebalance refuses commits for a moment, so they are tried this often, with this pause.
const TRIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(100);

/// Topics and partitions, each with the offset of its first message that is not confirmed.
pub(super) type Offsets = Vec<(Arc<str>, i32, i64)>;

pub(super) struct Commits {
    consumer: Arc<Client>,
    /// With zero, nothing is committed on a schedule.
    interval: Duration,
    last_due: Instant,
    running: Option<(Errand, Offsets)>,
    /// What the group has, as far as this member knows.
    committed: Offsets,
    is_failing: bool,
}

fn commit(consumer: &Client, offsets: &Offsets) -> KafkaResult<()> {
    let mut list = TopicPartitionList::new();
    for (topic, number, offset) in offsets {
        list.add_partition_offset(topic, *number, Offset::Offset(*offset))?;
    }
    for _ in 1..TRIES {
        match consumer.commit(&list, CommitMode::Sync) {
            Err(KafkaError::ConsumerCommit(
                Code::RebalanceInProgress | Code::IllegalGeneration | Code::StaleMemberEpoch,
            )) if !consumer.assignment_lost() => std::thread::sleep(PAUSE),
            outcome => return outcome,
        }
    }
    consumer.commit(&list, CommitMode::Sync)
}

impl Commits {
    pub(super) fn new(consumer: Arc<Client>, interval: Duration) -> Self {
        let last_due = Instant::now();
        Self { consumer, interval, last_due, running: None, committed: Offsets::new(), is_failing: false }
    }

    /// Says that other members may have committed in between.
    pub(super) fn forget(&mut self) {
        self.committed.clear();
    }

    /// Starts a commit if one is due, and warns when commits begin to fail. It never waits.
    pub(super) fn attend(&mut self, offsets: impl FnOnce() -> Offsets) {
        if let Some(outcome) = self.running.as_ref().and_then(|(errand, _)| errand.outcome()) {
            let was_failing = self.is_failing;
            if let Err(cause) = self.end(outcome)
                && !was_failing
            {
                self.consumer.context().voice.warn(format_args!(
                    "a commit of the group's offsets failed, and is tried again; until one succeeds, a \
                     restart reads the delivered messages again: {cause}"
                ));
            }
        }
        if self.running.is_none() && !self.interval.is_zero() && self.last_due.elapsed() >= self.interval {
            self.last_due = Instant::now();
            if !self.consumer.assignment_lost() {
                self.start(offsets());
            }
        }
    }

    /// Commits `offsets` and waits for that, until `waited` shows `limit`.
    pub(super) fn now(
        &mut self,
        offsets: Offsets,
        waited: &Stopwatch,
        limit: Duration,
    ) -> Result<(), String> {
        if offsets.is_empty() {
            return Ok(());
        }
        // This commit makes up for the one before it, should that fail.
        let _ = self.wait(waited, limit)?;
        self.start(offsets);
        self.wait(waited, limit)?
    }

    /// The outcome of the running commit. The outer error is that it has not ended.
    fn wait(&mut self, waited: &Stopwatch, limit: Duration) -> Result<Result<(), String>, String> {
        let Some((errand, _)) = &self.running else { return Ok(Ok(())) };
        match errand.wait(waited, limit) {
            Some(outcome) => Ok(self.end(outcome)),
            None => {
                Err(self.consumer.context().voice.trouble().unwrap_or_else(|| "no broker answered".into()))
            }
        }
    }

    fn start(&mut self, offsets: Offsets) {
        if !offsets.is_empty() && offsets != self.committed {
            let (consumer, sent) = (self.consumer.clone(), offsets.clone());
            self.running =
                Some((Errand::start("millpond-commit", move || commit(&consumer, &sent)), offsets));
        }
    }

    fn end(&mut self, outcome: Result<(), String>) -> Result<(), String> {
        let sent = self.running.take().map(|(_, offsets)| offsets);
        self.committed = sent.filter(|_| outcome.is_ok()).unwrap_or_default();
        self.is_failing = outcome.is_err();
        outcome
    }
}
