//! Keeps a message with no key from spoiling the order of those that have one.
//!
//! A compacted topic refuses a whole batch for one message with no key. The others would be sent
//! again behind later ones, and compaction would then keep a key's older value. So until a topic has
//! taken a message with no key, each such message goes alone, as a trial.

use std::collections::HashSet;

pub(super) struct Keyless {
    /// Whether any message can have a key.
    has_keys: bool,
    /// The topics that have taken a message with no key.
    lenient: HashSet<String>,
    /// The topic of the trial, while the client holds one.
    trial: Option<String>,
}

impl Keyless {
    pub(super) fn new(has_keys: bool) -> Self {
        Self { has_keys, lenient: HashSet::new(), trial: None }
    }

    /// Notes that messages with keys are coming, although the sink has no `key`: they are copied ones.
    pub(super) fn expect_keys(&mut self) {
        self.has_keys = true;
    }

    pub(super) fn needs_trial(&self, topic: &str, key: Option<&[u8]>) -> bool {
        key.is_none() && self.has_keys && !self.lenient.contains(topic)
    }

    pub(super) fn begin_trial(&mut self, topic: String) {
        self.trial = Some(topic);
    }

    pub(super) fn is_on_trial(&self) -> bool {
        self.trial.is_some()
    }

    /// Takes note of a report, which during a trial is the trial's.
    pub(super) fn hear(&mut self, is_acknowledged: bool) {
        self.lenient.extend(self.trial.take().filter(|_| is_acknowledged));
    }
}
