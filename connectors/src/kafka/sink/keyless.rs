//! Keeps a message without a key from disturbing the order of the messages that have keys.
//!
//! A compacted topic refuses a whole batch if one of its messages has no key. The other messages would be
//! sent again behind later ones, and compaction would then keep a key's older value. So until a topic has
//! accepted a message without a key, each such message is sent by itself, as a trial.

use std::collections::HashSet;

pub(super) struct KeylessTrials {
    /// Whether any message can have a key.
    has_keys: bool,
    /// The topics that have accepted a message without a key.
    accepting_topics: HashSet<String>,
    /// The topic of the trial message, while the client holds one.
    trial: Option<String>,
}

impl KeylessTrials {
    pub(super) fn new(has_keys: bool) -> Self {
        Self { has_keys, accepting_topics: HashSet::new(), trial: None }
    }

    /// Notes that messages may have keys although the sink has no `key`, because keys are copied from a
    /// source.
    pub(super) fn expect_keys(&mut self) {
        self.has_keys = true;
    }

    pub(super) fn needs_trial(&self, topic: &str, key: Option<&[u8]>) -> bool {
        key.is_none() && self.has_keys && !self.accepting_topics.contains(topic)
    }

    pub(super) fn begin_trial(&mut self, topic: String) {
        self.trial = Some(topic);
    }

    pub(super) fn is_on_trial(&self) -> bool {
        self.trial.is_some()
    }

    /// Notes a delivery report. During a trial, the report can only be that of the trial message.
    pub(super) fn note_report(&mut self, is_acknowledged: bool) {
        if let Some(topic) = self.trial.take()
            && is_acknowledged
        {
            self.accepting_topics.insert(topic);
        }
    }
}
