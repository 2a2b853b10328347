//! Commits the group's offsets.
//!
//! The client's automatic commits never lower an offset, but an offset must be lowered when a partition has
//! become shorter. So these commits give their offsets explicitly. They run one at a time, so that none
//! overtakes another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use millpond_core::Stopwatch;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::background_call::BackgroundCall;
use super::callbacks::KafkaConsumer;

/// The brokers refuse commits during a rebalance, so a commit is tried this many times, with `PAUSE` between.
const TRIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq)]
pub(super) struct PartitionOffset {
    pub topic: Arc<str>,
    pub partition: i32,
    /// The offset of the first message that is not confirmed.
    pub offset: i64,
}

struct RunningCommit {
    call: BackgroundCall,
    offsets: Vec<PartitionOffset>,
}

pub(super) struct OffsetCommitter {
    consumer: Arc<KafkaConsumer>,
    /// The time between background commits. Zero turns them off.
    interval: Duration,
    last_due: Instant,
    running: Option<RunningCommit>,
    /// The group's committed offsets, as far as this member knows.
    committed: Vec<PartitionOffset>,
    is_failing: bool,
}

fn commit(consumer: &KafkaConsumer, offsets: &[PartitionOffset]) -> KafkaResult<()> {
    let mut list = TopicPartitionList::new();
    for PartitionOffset { topic, partition, offset } in offsets {
        list.add_partition_offset(topic, *partition, Offset::Offset(*offset))?;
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

impl OffsetCommitter {
    pub(super) fn new(consumer: Arc<KafkaConsumer>, interval: Duration) -> Self {
        let last_due = Instant::now();
        Self { consumer, interval, last_due, running: None, committed: Vec::new(), is_failing: false }
    }

    /// Forgets the committed offsets, because other members may have committed since.
    pub(super) fn forget(&mut self) {
        self.committed.clear();
    }

    /// Starts a commit if one is due, and warns when commits begin to fail. It never waits.
    pub(super) fn start_if_due(&mut self, offsets: impl FnOnce() -> Vec<PartitionOffset>) {
        if let Some(outcome) = self.running.as_ref().and_then(|running| running.call.outcome()) {
            let was_failing = self.is_failing;
            if let Err(cause) = self.end(outcome)
                && !was_failing
            {
                self.consumer.context().diagnostics.warn(format_args!(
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

    /// Commits `offsets` and waits for the result, until `waited` reaches `limit`.
    pub(super) fn now(
        &mut self,
        offsets: Vec<PartitionOffset>,
        waited: &Stopwatch,
        limit: Duration,
    ) -> Result<(), String> {
        if offsets.is_empty() {
            return Ok(());
        }
        // An earlier commit must end first. Its failure does not matter, since this commit replaces it.
        let _ = self.wait(waited, limit)?;
        self.start(offsets);
        self.wait(waited, limit)?
    }

    /// Waits for the running commit. The outer error is a timeout, and the inner result is the commit's own.
    fn wait(&mut self, waited: &Stopwatch, limit: Duration) -> Result<Result<(), String>, String> {
        let Some(running) = &self.running else { return Ok(Ok(())) };
        match running.call.wait(waited, limit) {
            Some(outcome) => Ok(self.end(outcome)),
            None => Err(self
                .consumer
                .context()
                .diagnostics
                .last_error()
                .unwrap_or_else(|| "no broker answered".into())),
        }
    }

    fn start(&mut self, offsets: Vec<PartitionOffset>) {
        if !offsets.is_empty() && offsets != self.committed {
            let (consumer, sent) = (self.consumer.clone(), offsets.clone());
            let call = BackgroundCall::start("millpond-commit", move || commit(&consumer, &sent));
            self.running = Some(RunningCommit { call, offsets });
        }
    }

    fn end(&mut self, outcome: Result<(), String>) -> Result<(), String> {
        let sent = self.running.take().map(|running| running.offsets);
        self.committed = sent.filter(|_| outcome.is_ok()).unwrap_or_default();
        self.is_failing = outcome.is_err();
        outcome
    }
}
