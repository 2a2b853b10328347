//! An egress's thread, as three steps: decide under the lock, call the sink without it, and take
//! the outcome under it again. The fault simulation runs the same steps with time in between.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::assemble::{Assembled, Assembler};
use super::cuts::Work;
use super::phase::Phase;
use super::queue::Locked;
use super::state::State;
use super::{Queue, Sink, SinkContext, SinkOpener, Ticket, unopened};
use crate::projection::Projector;
use crate::sync::{self, NEVER};
use crate::{Error, ErrorKind, FlushReason, Result, catch_panic};

/// With this many flushes unconfirmed the sink is told to confirm, and gets no more until it has.
const MAX_UNCONFIRMED_FLUSHES: usize = 1 << 16;
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
/// How often a worker looks whether `error_output` has room again.
const ERROR_OUTPUT_POLL: Duration = Duration::from_millis(5);
/// How often it looks whether a configured field that has not come is due for its warning.
const NAMES_REVIEW: Duration = Duration::from_secs(1);

/// Work that is done without the lock.
pub(crate) enum Call {
    Assemble(Work),
    /// Writes the first assembled flush.
    Write {
        ticket: u64,
        is_retry: bool,
    },
    /// Throws away the first assembled flush, or else the records of the first cut. They are counted as dropped.
    Discard {
        ticket: u64,
        work: Work,
    },
    /// Opens the sink of a best-effort egress.
    Open,
    Poll,
    Sync,
    Close,
    ReviewNames,
}

pub(crate) enum Next {
    Call(Call),
    /// Until this time, or until woken.
    Sleep(Duration),
    Exit,
}

pub(crate) struct Worker {
    queue: Arc<Queue>,
    sink: Box<dyn Sink>,
    /// Without one, a best-effort egress goes on with the sink that failed, which is the host's own.
    opener: Option<SinkOpener>,
    /// Whether the opener has yet to be called for the first time.
    is_unopened: bool,
    /// Whether its last call failed. A pipeline that is closing then waits for no further try.
    has_failed_to_open: bool,
    /// The number of a cut that a best-effort egress could not assemble, and so drops.
    unusable_cut: Option<u64>,
    assembler: Assembler,
    /// None unless the egress has `columns`.
    projector: Option<Projector>,
    /// The flushes of the queue's first cut that are yet to be written.
    ready: VecDeque<Assembled>,
    /// The first flush's next ticket, while it waits to be tried again.
    retried: Option<u64>,
    next_tick: Duration,
    poll_at: Duration,
    review_at: Duration,
    /// When the oldest flush since the last sync will have been held for too long.
    sync_at: Duration,
    /// That time never comes for such a sink.
    confirms_on_schedule: bool,
    /// Whether a flush has been given since the last sync.
    unsynced: bool,
    /// A sync that somebody waits for comes once this many cuts are written.
    sync_after: Option<u64>,
    retry_at: Duration,
    backoff: Duration,
    jitter: fastrand::Rng,
}

impl Worker {
    pub(crate) fn new(
        queue: Arc<Queue>,
        sink: Box<dyn Sink>,
        opener: Option<SinkOpener>,
        projector: Option<Projector>,
    ) -> Self {
        let confirms_on_schedule = sink.confirms_on_schedule();
        queue.lock().set_confirms_on_schedule(confirms_on_schedule);
        Self {
            next_tick: sync::now().saturating_add(queue.batching.tick_interval()),
            jitter: fastrand::Rng::with_seed(sync::now().as_nanos() as u64 ^ queue.index as u64),
            review_at: if queue.context.layouts.names.any_awaited() {
                sync::now() + NAMES_REVIEW
            } else {
                NEVER
            },
            assembler: Assembler::new(queue.batching.batch_bytes),
            projector,
            confirms_on_schedule,
            unsynced: false,
            sync_after: None,
            queue,
            sink,
            is_unopened: opener.is_some(),
            has_failed_to_open: false,
            unusable_cut: None,
            opener,
            ready: VecDeque::new(),
            retried: None,
            poll_at: NEVER,
            sync_at: NEVER,
            retry_at: Duration::ZERO,
            backoff: Duration::ZERO,
        }
    }

    pub(crate) fn run(mut self) {
        let queue = self.queue.clone();
        let _current = SinkContext::enter(queue.clone());
        let steps = || {
            let mut state = queue.lock();
            loop {
                state = match self.decide(&mut state) {
                    Next::Sleep(until) => state.wait_for_work(until),
                    Next::Exit => return Ok(()),
                    Next::Call(mut call) => {
                        drop(state);
                        let outcome = self.call(&mut call);
                        self.conclude(&queue, &call, outcome)
                    }
                };
            }
        };
        if let Err(error) = catch_panic("its thread", steps) {
            queue.end(queue.lock(), &error);
        }
        self.exit();
    }

    /// Drops the sink, then lets close go on.
    pub(crate) fn exit(self) {
        let queue = self.queue.clone();
        let _ = sync::callback("the sink's drop", move || {
            drop(self);
            Ok(())
        });
        let mut state = queue.lock();
        state.activity_mut().leave();
        state.wake_waiters();
    }

    fn decide(&mut self, state: &mut State) -> Next {
        state.activity_mut().resume();
        if state.phase().has_ended() {
            return Next::Exit;
        }
        let now = sync::now();
        match self.choose(state, now) {
            Next::Sleep(until) => Next::Sleep(state.activity_mut().rest(now, until)),
            call => {
                state.activity_mut().begin_call(now);
                call
            }
        }
    }

    fn choose(&mut self, state: &mut State, now: Duration) -> Next {
        if now >= self.next_tick {
            self.tick(state, now);
        }
        if state.unconfirmed().has_dropped_ticket() {
            // The sink gets one chance to say why. Whatever it says, `conclude` ends the egress.
            return Next::Call(Call::Poll);
        }
        let down_at = state.health().down_at();
        if let Some(down_at) = down_at {
            let gives_up = self.has_failed_to_open && state.phase() == Phase::Draining;
            self.retry_at =
                if gives_up { NEVER } else { down_at + pause_before_open(state.health().failures()) };
        }
        if self.must_discard(state, now) {
            return self.discard(state);
        }
        if down_at.is_some() && state.phase() == Phase::Draining && state.cuts().is_empty() {
            // No rows are left, and there is no sink to close.
            state.close();
            return Next::Exit;
        }
        if now < self.retry_at {
            return Next::Sleep(self.retry_at.min(self.next_tick));
        }
        if down_at.is_some() {
            state.count_retry();
        }
        if down_at.is_some() || std::mem::take(&mut self.is_unopened) {
            return Next::Call(Call::Open);
        }
        if let Some(ticket) = self.retried.take() {
            return Next::Call(Call::Write { ticket, is_retry: true });
        }
        let crowded = state.unconfirmed().len() >= MAX_UNCONFIRMED_FLUSHES;
        if state.wants_sync() && self.sync_after.is_none() {
            self.sync_after = Some(state.share_sync());
        }
        let asked = self.sync_after.is_some_and(|cuts| state.cuts().written() >= cuts);
        if asked || now >= self.sync_at || crowded && self.unsynced {
            (self.sync_after, self.sync_at, self.unsynced) = (None, NEVER, false);
            if state.begin_sync() {
                return Next::Call(Call::Sync);
            }
        }
        if now >= self.poll_at {
            return Next::Call(Call::Poll);
        }
        if now >= self.review_at {
            return Next::Call(Call::ReviewNames);
        }
        let mut until = self.next_tick.min(self.poll_at).min(self.sync_at).min(self.review_at);
        if !state.cuts().is_empty() && !crowded {
            if self.ready.is_empty() {
                return Next::Call(Call::Assemble(state.take_work()));
            }
            if self.error_output_has_room() {
                return self.give(state, now);
            }
            if state.health().setback().is_none() {
                let error = Error::transient("error_output has no room for its rejected rows");
                state.health_mut().set_back(error, now);
            }
            until = until.min(now + ERROR_OUTPUT_POLL);
        }
        if state.phase() == Phase::Draining && state.cuts().is_empty() && state.unconfirmed().is_empty() {
            return Next::Call(Call::Close);
        }
        Next::Sleep(until)
    }

    /// Takes the open rows of every lane.
    fn tick(&mut self, state: &mut State, now: Duration) {
        let interval = self.queue.batching.tick_interval();
        // Ticks keep to their grid, and those that were missed count as one.
        let late = Duration::from_nanos(((now - self.next_tick).as_nanos() % interval.as_nanos()) as u64);
        self.next_tick = (now - late).saturating_add(interval);
        state.cut_together(FlushReason::Timer);
    }

    /// Whether the records at the front of the queue are to be dropped.
    fn must_discard(&self, state: &State, now: Duration) -> bool {
        if self.queue.batching.required || state.cuts().is_empty() {
            return state.is_first_too_old(now);
        }
        // A flush that waited for its next try went with the sink. Other records go only between
        // two tries, since the sink needs one of them to show that it works again.
        let is_down = state.health().down_at().is_some();
        self.unusable_cut == Some(state.cuts().written())
            || is_down && self.retried.is_some()
            || now < self.retry_at && (is_down || state.is_stalled(now))
            || state.is_first_too_old(now)
    }

    /// Drops the first flush, or all of the first cut if that has not been assembled.
    fn discard(&mut self, state: &mut State) -> Next {
        let (rows, deliveries) = match self.ready.front() {
            Some(Assembled { flush, shares }) => (flush.rows(), *shares),
            None => state.cuts().rest_of_first(),
        };
        let ticket = self.retried.take().unwrap_or_else(|| state.take_from_first_cut(rows, deliveries));
        state.discard(ticket);
        Next::Call(Call::Discard { ticket, work: state.take_work() })
    }

    /// Takes the lock of `error_output` inside this egress's. Nothing takes them the other way.
    fn error_output_has_room(&self) -> bool {
        self.queue.errors.as_ref().is_none_or(|(errors, slot)| {
            let mut state = errors.lock();
            state.phase().has_ended() || errors.has_admitted(state.buffer(*slot).cuts())
        })
    }

    /// Gives the sink the first flush.
    fn give(&mut self, state: &mut State, now: Duration) -> Next {
        if state.unconfirmed().is_empty() || !self.unsynced {
            let limit = if self.confirms_on_schedule { NEVER } else { self.queue.batching.max_unconfirmed };
            (self.sync_at, self.unsynced) = (now.saturating_add(limit), true);
        }
        let Assembled { flush, shares } = &self.ready[0];
        Next::Call(Call::Write { ticket: state.give(flush.rows(), *shares), is_retry: false })
    }

    pub(crate) fn call(&mut self, call: &mut Call) -> Result<()> {
        let Self { queue, sink, ready, .. } = self;
        sync::callback("the sink", || {
            match call {
                Call::Assemble(Work { parts, reason, at }) => {
                    let mut flushes =
                        self.assembler.assemble(&queue.context, std::mem::take(parts), *reason, *at)?;
                    // This comes first, so that no failure leaves a flush ready that has its dropped fields.
                    if let Some(projector) = &self.projector {
                        flushes.iter_mut().try_for_each(|assembled| projector.apply(&mut assembled.flush))?;
                        queue
                            .context
                            .layouts
                            .names
                            .see_matches(queue.index, |keys| projector.has_matched(keys));
                    }
                    ready.extend(flushes);
                    ready.iter().for_each(|assembled| {
                        queue.context.observe(queue.index, &queue.name, &assembled.flush)
                    });
                }
                Call::Write { ticket, is_retry } => {
                    sink.write(&ready[0].flush, Ticket::new(queue.clone(), *ticket, *is_retry))?
                }
                Call::Discard { ticket, work } => {
                    work.discard();
                    ready.pop_front();
                    queue.settle(queue.lock(), *ticket);
                }
                Call::Open => {
                    if let Some(open) = &mut self.opener {
                        // The sink that failed goes first, since it may hold a lock or a file that the next needs.
                        *sink = Box::new(unopened());
                        *sink = open()?;
                        self.confirms_on_schedule = sink.confirms_on_schedule();
                    }
                }
                Call::Poll => {
                    self.poll_at = sink.poll()?.map_or(NEVER, |after| {
                        sync::now().saturating_add(after.max(Duration::from_micros(100)))
                    })
                }
                Call::Sync => sink.sync()?,
                Call::Close => sink.close()?,
                Call::ReviewNames => {
                    self.review_at =
                        if queue.context.review_names() { sync::now() + NAMES_REVIEW } else { NEVER }
                }
            }
            Ok(())
        })
    }

    /// Takes the outcome of a call, and returns with the lock.
    fn conclude<'a>(&mut self, queue: &'a Queue, call: &Call, mut outcome: Result<()>) -> Locked<'a> {
        let transient = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Transient)
            && !matches!(call, Call::Open);
        // The rows' memory goes before the lock is taken: a host's release callback may run.
        if matches!(call, Call::Write { .. }) && !transient {
            self.ready.pop_front();
        }
        if let (Call::Sync, Ok(()), Some((errors, _))) = (call, &outcome, &queue.errors)
            && queue.lock().unconfirmed().waits_for_error_output()
        {
            errors.request_sync();
        }
        let mut state = queue.lock();
        if let (&Call::Write { ticket, .. }, true, false) = (call, transient, state.phase().has_ended()) {
            // A new ticket for the same flush, so that the last try's cannot confirm it.
            self.retried = state.reissue(ticket);
            if self.retried.is_none() {
                // The sink confirmed the flush and then failed, so there is nothing to write again.
                drop(state);
                return self.conclude(queue, call, Ok(()));
            }
        } else if state.unconfirmed().has_dropped_ticket()
            && (transient || outcome.is_ok())
            && !matches!(call, Call::Assemble(_) | Call::Discard { .. })
        {
            let dropped = "the sink dropped a ticket without settling it";
            outcome = Err(match outcome {
                Ok(()) => Error::fatal(dropped),
                Err(error) => {
                    error.reworded(ErrorKind::Sink, format!("{dropped}, after this error: {error}"))
                }
            });
        }
        state.activity_mut().resume();
        if state.phase().has_ended() {
            return state;
        }
        // The cut of a write that ends the egress must not look written, even for a moment.
        let has_left_queue = outcome.is_ok() || !queue.batching.required;
        match call {
            Call::Open => {
                self.has_failed_to_open = outcome.is_err();
                state.health_mut().come_up();
            }
            Call::Write { .. } | Call::Discard { .. } if self.ready.is_empty() && has_left_queue => {
                state.finish_cut()
            }
            _ => {}
        }
        match outcome {
            Ok(()) => {
                if !self.succeeded(&mut state, call) {
                    return state;
                }
                drop(state);
                queue.context.log.info(format_args!("egress {:?} works again", queue.name));
            }
            Err(error) if transient => {
                self.backoff = (2 * self.backoff)
                    .clamp(FIRST_BACKOFF, LONGEST_BACKOFF)
                    .min(queue.batching.drain_stall / 4);
                let now = sync::now();
                self.retry_at = now + self.backoff.mul_f64(0.5 + self.jitter.f64() / 2.0);
                if matches!(call, Call::Sync) {
                    state.retry_sync();
                }
                state.count_retry();
                if !state.health_mut().set_back(error.clone(), now) {
                    return state;
                }
                drop(state);
                queue.context.log.info(format_args!("egress {:?} will try again: {error}", queue.name));
            }
            // The cut's records are at fault. A panic may have left a ring half read, so that ends the egress.
            Err(error)
                if matches!(call, Call::Assemble(_))
                    && !queue.batching.required
                    && error.kind() != ErrorKind::Panic =>
            {
                self.unusable_cut = Some(state.cuts().written());
                queue.note_dropped(state, "a batch that it cannot prepare for its sink", error);
            }
            // These are not the sink's errors, so opening it again would not help.
            Err(error) if matches!(call, Call::Assemble(_) | Call::Discard { .. }) => {
                queue.end(state, &error)
            }
            Err(error) => queue.fail(state, &error),
        }
        queue.lock()
    }

    /// Says whether the call has ended a setback.
    fn succeeded(&mut self, state: &mut State, call: &Call) -> bool {
        match call {
            Call::Assemble(_) | Call::Discard { .. } | Call::ReviewNames => return false,
            Call::Poll => {}
            // A sink may have nothing to do for a sync, so only the poll that follows shows that it works.
            Call::Sync => {
                self.poll_at = Duration::ZERO;
                return false;
            }
            Call::Open => {
                state.set_confirms_on_schedule(self.confirms_on_schedule);
                (self.poll_at, self.sync_at) = (NEVER, NEVER);
                if self.opener.is_none() {
                    return false;
                }
            }
            Call::Close => state.close(),
            Call::Write { .. } => {
                state.activity_mut().note_progress(sync::now());
                self.poll_at = Duration::ZERO;
            }
        }
        self.backoff = Duration::ZERO;
        state.health_mut().recover()
    }
}

/// How long a sink stays down after so many `failures` in a row. After the first it is opened again
/// at once, so that one error costs none of the records in the queue.
fn pause_before_open(failures: u32) -> Duration {
    match failures {
        0 | 1 => Duration::ZERO,
        _ => FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_BACKOFF),
    }
}

/// The steps one at a time, for the fault simulation.
#[cfg(all(test, not(loom)))]
impl Worker {
    pub(crate) fn step(&mut self, finished: Option<(Call, Result<()>)>) -> Next {
        let queue = self.queue.clone();
        let mut state =
            finished.map_or_else(|| queue.lock(), |(call, outcome)| self.conclude(&queue, &call, outcome));
        self.decide(&mut state)
    }

    pub(crate) fn times_woken(&self) -> u64 {
        self.queue.times_worker_was_woken()
    }
}
