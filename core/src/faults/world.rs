//! The clock, and the scheduler that stands in for the egresses' threads.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use crate::Result;
use crate::egress::{Worker, WorkerCall, WorkerStep};
use crate::sync::virtual_time::{self, VirtualTime};
use crate::sync::{Condvar, NEVER, Ordering};

thread_local! {
    static CURRENT: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

/// The state of a worker's simulated thread.
enum ThreadState {
    /// Asleep until its time, or until its count of wake-ups exceeds this one.
    Asleep(u64),
    BeforeCall(WorkerCall),
    InCall(WorkerCall, Result<()>),
}

enum ScheduledTask {
    Worker(Box<Worker>, ThreadState, Pace),
    /// A late confirmation, or a call from another of the host's threads.
    Other(Box<dyn FnOnce()>),
}

/// How long a sink's calls take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    pub slowest: Duration,
    /// In a hundred calls, how many take longer than anybody waits.
    pub stalls: u8,
}

pub(crate) struct World {
    now: Cell<Duration>,
    steps: Cell<u32>,
    pub(super) rng: RefCell<fastrand::Rng>,
    tasks: RefCell<Vec<(Duration, ScheduledTask)>>,
}

impl World {
    /// How long a stalled call takes.
    pub(super) const STALL: Duration = Duration::from_secs(1000);

    pub(super) fn begin(seed: u64) -> Rc<Self> {
        let world = Rc::new(Self {
            now: Cell::default(),
            steps: Cell::new(0),
            rng: fastrand::Rng::with_seed(seed).into(),
            tasks: RefCell::default(),
        });
        CURRENT.set(Some(world.clone()));
        virtual_time::CURRENT.set(Some(world.clone()));
        world
    }

    pub(crate) fn current() -> Option<Rc<Self>> {
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }

    pub(crate) fn now(&self) -> Duration {
        self.now.get()
    }

    pub(super) fn below(&self, bound: usize) -> usize {
        self.rng.borrow_mut().usize(..bound)
    }

    pub(super) fn percent(&self, chance: u8) -> bool {
        self.below(100) < chance.into()
    }

    pub(super) fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(super) fn up_to(&self, longest: Duration) -> Duration {
        Duration::from_millis(self.below(longest.as_millis() as usize + 1) as u64)
    }

    pub(super) fn start(&self, worker: Worker, pace: Pace) {
        self.tasks
            .borrow_mut()
            .push((self.now(), ScheduledTask::Worker(worker.into(), ThreadState::Asleep(0), pace)));
    }

    pub(super) fn later(&self, after: Duration, task: impl FnOnce() + 'static) {
        self.tasks.borrow_mut().push((self.now() + after, ScheduledTask::Other(Box::new(task))));
    }

    pub(super) fn pass(&self, time: Duration) {
        let until = self.now() + time;
        while self.step(until) {}
    }

    /// Runs the remaining tasks, and fails if a worker never ends.
    pub(super) fn end(&self) {
        while !self.tasks.borrow().is_empty() {
            self.step(NEVER);
        }
        CURRENT.set(None);
        virtual_time::CURRENT.set(None);
    }

    /// Runs one task that is due by `until`. If there is none, it moves the clock to `until` and returns
    /// false.
    pub(super) fn step(&self, until: Duration) -> bool {
        self.steps.set(self.steps.get() + 1);
        assert!(self.steps.get() < 5_000_000, "the run spins");
        let mut tasks = self.tasks.borrow_mut();
        let due = |(at, task): &(Duration, ScheduledTask)| match task {
            ScheduledTask::Worker(worker, ThreadState::Asleep(woken), _)
                if worker.times_woken() != *woken =>
            {
                self.now()
            }
            _ => self.now().max(*at),
        };
        let first = tasks.iter().map(due).min().unwrap_or(NEVER);
        assert!(first.min(until) != NEVER, "every thread waits for good");
        self.now.set(self.now().max(first.min(until)));
        if first > until {
            return false;
        }
        let count = tasks.iter().filter(|task| due(task) == first).count();
        let index = (0..tasks.len()).filter(|&index| due(&tasks[index]) == first).nth(self.below(count));
        let (_, task) = tasks.swap_remove(index.expect("one is due"));
        drop(tasks);
        match task {
            ScheduledTask::Other(task) => task(),
            ScheduledTask::Worker(worker, thread, pace) => self.run(worker, thread, pace),
        }
        true
    }

    fn run(&self, mut worker: Box<Worker>, thread: ThreadState, pace: Pace) {
        let delay = |call: &WorkerCall| match call {
            WorkerCall::Assemble(_)
            | WorkerCall::Discard { .. }
            | WorkerCall::ReviewNames
            | WorkerCall::Poll => Duration::ZERO,
            _ if self.percent(pace.stalls) => Self::STALL,
            _ => self.up_to(pace.slowest),
        };
        let next = match thread {
            ThreadState::Asleep(_) => worker.step(None),
            ThreadState::InCall(call, outcome) => worker.step(Some((call, outcome))),
            ThreadState::BeforeCall(mut call) => {
                let outcome = worker.call(&mut call);
                let task = (
                    self.now() + delay(&call),
                    ScheduledTask::Worker(worker, ThreadState::InCall(call, outcome), pace),
                );
                return self.tasks.borrow_mut().push(task);
            }
        };
        let (at, thread) = match next {
            WorkerStep::Call(call) => (self.now() + delay(&call), ThreadState::BeforeCall(call)),
            WorkerStep::Sleep(until) => (until, ThreadState::Asleep(worker.times_woken())),
            WorkerStep::Exit => return worker.exit(),
        };
        self.tasks.borrow_mut().push((at, ScheduledTask::Worker(worker, thread, pace)));
    }
}

impl VirtualTime for World {
    fn now(&self) -> Duration {
        self.now.get()
    }

    /// Runs the other threads while the host's thread waits. Only a notification or the timeout ends the
    /// wait.
    fn wait(&self, condvar: &Condvar, until: Duration) {
        let notified = condvar.notified.load(Ordering::Relaxed);
        while condvar.notified.load(Ordering::Relaxed) == notified && self.step(until) {}
    }
}
