//! A call to the brokers that runs on its own thread, because it blocks while the brokers are silent.

use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use millpond_core::Stopwatch;
use millpond_platform::os;
use rdkafka::error::KafkaResult;

/// Dropping this waits for the call to end, so that no thread still uses the client after its owner has gone.
pub(super) struct BackgroundCall {
    outcome: Receiver<KafkaResult<()>>,
    thread: Option<JoinHandle<()>>,
}

impl BackgroundCall {
    pub(super) fn start(name: &str, call: impl FnOnce() -> KafkaResult<()> + Send + 'static) -> Self {
        let (done, outcome) = bounded(1);
        let thread = os::without_signals(|| os::thread(name).spawn(move || drop(done.send(call()))));
        Self { outcome, thread: thread.ok() }
    }

    /// Returns the outcome if the call has ended. Do not call this again after it has returned `Some`.
    pub(super) fn outcome(&self) -> Option<Result<(), String>> {
        self.receive(Duration::ZERO)
    }

    /// Waits for the outcome until `waited` reaches `limit`.
    pub(super) fn wait(&self, waited: &Stopwatch, limit: Duration) -> Option<Result<(), String>> {
        loop {
            let outcome = self.receive(limit.saturating_sub(waited.elapsed()));
            if outcome.is_some() || waited.elapsed() >= limit {
                return outcome;
            }
        }
    }

    fn receive(&self, timeout: Duration) -> Option<Result<(), String>> {
        match self.outcome.recv_timeout(timeout) {
            Ok(outcome) => Some(outcome.map_err(|error| error.to_string())),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err("the thread for the call could not run".into())),
        }
    }

    /// Detaches the thread, so that nothing waits for the call.
    pub(super) fn abandon(mut self) {
        self.thread = None;
    }
}

impl Drop for BackgroundCall {
    fn drop(&mut self) {
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
