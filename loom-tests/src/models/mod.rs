//! The models. `LOOM_MAX_PREEMPTIONS` sets their depth.

mod acks;
mod handover;
mod pipeline;
mod ring;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{JoinHandle, NOW, spawn};
use crate::{Ack, AckHooks, Error, Result};

/// Explores `body`, with at most `preemptions` unless the environment says otherwise.
fn model(preemptions: usize, body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 20_000;
    builder.check(move || {
        NOW.set(Duration::ZERO);
        // The first thread's stack is too small for Arrow.
        thread(body).join().unwrap();
    });
}

fn thread<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    spawn("model".into(), body).unwrap()
}

/// A list that loom does not track, so that using it adds no ordering between threads.
#[derive(Default)]
struct Seen<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Seen<T> {
    fn share(&self) -> Self {
        Self(self.0.clone())
    }

    fn add(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl Seen<String> {
    /// An ack that records the calls of its hooks. Its commit fails if its name is `bad`.
    fn ack(&self, name: &'static str) -> Ack {
        Ack::new(Hooks(self.share(), name))
    }
}

struct Hooks(Seen<String>, &'static str);

impl AckHooks for Hooks {
    fn commit(&mut self) -> Result<()> {
        self.0.add(format!("commit {}", self.1));
        if self.1 == "bad" { Err(Error::fatal("no")) } else { Ok(()) }
    }

    fn abort(&mut self, _: &Error) {
        self.0.add(format!("abort {}", self.1));
    }

    fn undo(&mut self) {
        self.0.add(format!("undo {}", self.1));
    }
}
