//! One run of the fault simulation: a random pipeline, a host that makes random calls, and the checks.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, UInt8Array, UInt64Array};

use super::World;
use super::observed::{DeliveryHooks, EgressObservations, Hook, Id, SharedObservations};
use super::sink::{Confirms, Faults, ScriptedSink};
use super::world::Pace;
use crate::column::cells::{Pair, describe_cells, lend};
use crate::egress::GRACE;
use crate::*;

/// The number of publishers. The last one belongs to the source, which feeds a Batcher.
const PUBLISHERS: usize = 3;
const SOURCE: usize = PUBLISHERS - 1;
const LONGEST_DELIVERY: usize = 6;
const STALL: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_millis(700);

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

struct Host {
    world: Rc<World>,
    observed: SharedObservations,
    pipeline: Rc<Pipeline>,
    publishers: Vec<Publisher>,
    /// The records that were accepted from each publisher since it was made.
    unflushed: Vec<Vec<Id>>,
    layouts: Vec<RawLayout>,
    batcher: Batcher,
    cursor: Cursor,
    /// The source's deliveries, by position.
    tracked: Vec<usize>,
    published: u64,
    /// For each egress, with `error_output` last, whether its sink neither fails nor stalls.
    healthy: Vec<bool>,
    /// For each egress, whether its sink is healthy and also takes no time.
    prompt: Vec<bool>,
    /// Whether a delivery can be aborted though no sink fails.
    may_abort: bool,
}

fn batching(world: &World) -> BatchingOptions {
    BatchingOptions {
        batch_size: world.pick(&[1, 2, 3, 5, 50]),
        batch_bytes: world.pick(&[70, 1 << 20, 1 << 20]),
        flush_interval: world.pick(&[None, Some(millis(300)), Some(millis(2000))]),
        max_queued_batches: world.pick(&[1, 2, 4, 100]),
        max_queued_bytes: world.pick(&[100, 1 << 20, 1 << 20]),
        drain_stall: STALL,
        max_unconfirmed: millis(world.pick(&[500, 60_000])),
        on_full: if world.percent(15) { OnFull::Drop } else { OnFull::Wait },
        pass_through: world.percent(15),
        required: world.percent(75),
        max_age: world.percent(15).then(|| millis(world.pick(&[400, 3000]))),
    }
}

impl Host {
    fn open(world: Rc<World>, verbose: bool) -> Self {
        let observed = SharedObservations::default();
        let log = Logger::new(move |_, line| _ = verbose.then(|| eprintln!("{line}")));
        let mut options = Options { log: log.clone(), ..Options::default() };
        let (routed, with_errors) = (1 + world.below(3), world.percent(60));
        let (mut paces, mut healthy, mut prompt, mut rejects) = (vec![], vec![], vec![], vec![]);
        for index in 0..routed + usize::from(with_errors) {
            let chance = |chances: &[u8]| world.pick(chances);
            let faults = Faults {
                transient: chance(&[0, 0, 0, 20]),
                fatal: chance(&[0, 0, 0, 0, 0, 0, 0, 0, 2, 2, 30]),
                row_errors: chance(&[0, 0, 15]),
            };
            let pace =
                Pace { slowest: millis(world.pick(&[0, 0, 50, 1000])), stalls: chance(&[0, 0, 0, 0, 0, 3]) };
            let confirms = world.pick(&[Confirms::AtOnce, Confirms::Later, Confirms::AtSync]);
            let shared = observed.clone();
            let sink = move || ScriptedSink {
                egress: (index < routed).then_some(index),
                confirms,
                faults,
                observed: shared.clone(),
                held: Vec::new(),
                refused: None,
            };
            let mut egress =
                EgressOptions { batching: batching(&world), ..EgressOptions::new(index.to_string(), sink()) };
            if index == routed {
                (egress.batching.required, egress.batching.max_age) = (true, None);
            } else if !egress.batching.required && world.percent(60) {
                egress.opener = Some(Box::new(move || sink().open()));
            }
            if verbose {
                eprintln!("egress {index}: {confirms:?}, {faults:?}, {pace:?}, {:?}", egress.batching);
            }
            healthy.push(faults.transient + faults.fatal + pace.stalls == 0);
            rejects.push(index < routed && faults.row_errors > 0);
            prompt.push(healthy[index] && pace.slowest.is_zero() && confirms != Confirms::Later);
            paces.push(pace);
            if index == routed {
                egress.batching.on_full = OnFull::Wait;
                options.error_output = Some(egress);
                continue;
            }
            let remainder = world.percent(40).then(|| world.below(3) as u64);
            if let Some(remainder) = remainder {
                egress.when =
                    When::Expression(Expression::parse(&format!("remainder == {remainder}")).unwrap());
            }
            let lists = vec![Vec::new(); PUBLISHERS];
            let line = EgressObservations {
                batching: egress.batching.clone(),
                remainder,
                accepted: lists.clone(),
                seen: lists,
                ..Default::default()
            };
            observed.get().egress.push(line);
            options.egress.push(egress);
        }
        // A sink that rejects rows counts as healthy only if `error_output` is prompt.
        if prompt.get(routed) != Some(&true) {
            (0..routed)
                .filter(|&index| rejects[index])
                .for_each(|index| (healthy[index], prompt[index]) = (false, false));
        }
        // However its sink behaves, a best-effort egress stalls no call and ends with no error.
        for (index, _) in options.egress.iter().enumerate().filter(|(_, egress)| !egress.batching.required) {
            (healthy[index], prompt[index]) = (true, true);
        }
        let mut paces = paces.into_iter();
        let start = |_: &str, worker| {
            world.start(worker, paces.next().unwrap());
            Ok(None)
        };
        let pipeline = Rc::new(Pipeline::open_with(options, start).unwrap());
        let layout = |(table, third)| {
            let (fields, size) =
                describe_cells::<Pair<u64, Pair<u8, u8>>>(&["id", "remainder", third]).unwrap();
            pipeline.raw_layout(table, &fields, size).unwrap()
        };
        let settings = BatcherSettings {
            on_conflict: OnConflict::Split,
            ..BatcherSettings::new(1 + world.below(8), millis(400))
        };
        Self {
            publishers: (0..PUBLISHERS).map(|_| pipeline.publisher().unwrap()).collect(),
            unflushed: vec![Vec::new(); PUBLISHERS],
            layouts: [("a", "x"), ("a", "y"), ("b", "x")].map(layout).into(),
            batcher: Batcher::new(settings, log).unwrap(),
            cursor: Cursor::new(),
            tracked: Vec::new(),
            published: 0,
            may_abort: false,
            world,
            observed,
            pipeline,
            healthy,
            prompt,
        }
    }

    fn new_ids(&self, publisher: usize, count: usize) -> Vec<Id> {
        let publisher_of = &mut self.observed.get().publisher_of;
        let first = publisher_of.len();
        publisher_of.resize(first + count, publisher);
        (first as Id..publisher_of.len() as Id).collect()
    }

    fn accepted(&mut self, publisher: usize, ids: &[Id]) {
        self.published += ids.len() as u64;
        self.unflushed[publisher].extend(ids);
        self.observed.get().accept(ids);
    }

    fn publish(&mut self, publisher: usize) {
        let id = self.new_ids(publisher, 1)[0];
        let (layout, row) = (&self.layouts[self.world.below(3)], Pair(id, Pair((id % 3) as u8, 0u8)));
        let start = self.world.now();
        match self.publishers[publisher].publish_raw(layout, lend(&row), self.world.percent(85)) {
            Ok(()) => self.accepted(publisher, &[id]),
            Err(partial) => self.check_blame(&partial.error),
        }
        let is_required = |egress: &EgressObservations| egress.batching.required && egress.wants(id);
        assert!(
            self.world.now() == start || self.observed.get().egress.iter().any(is_required),
            "a publish waited for a best-effort egress"
        );
    }

    /// Checks that no call fails because of a best-effort egress.
    fn check_blame(&self, error: &Error) {
        let observed = self.observed.get();
        let blamed = error.egress().and_then(|name| observed.egress.get(name.parse::<usize>().ok()?));
        assert!(blamed.is_none_or(|egress| egress.batching.required), "{error}");
    }

    /// A delivery whose column `x` is sometimes of a type that conflicts, and whose commit sometimes fails.
    fn delivery(&mut self, publisher: usize) -> Delivery {
        let ids = self.new_ids(publisher, self.world.below(LONGEST_DELIVERY + 1));
        let remainders: ArrayRef =
            Arc::new(UInt8Array::from_iter_values(ids.iter().map(|id| (id % 3) as u8)));
        let x = if self.world.percent(15) {
            Arc::new(BooleanArray::new_null(ids.len()))
        } else {
            remainders.clone()
        };
        let columns = [
            ("id", Arc::new(UInt64Array::from(ids.clone())) as ArrayRef),
            ("remainder", remainders),
            ("x", x),
        ];
        let fails = self.world.percent(2);
        self.may_abort |= fails;
        let deliveries = &mut self.observed.get().deliveries;
        let hooks = DeliveryHooks { observed: self.observed.clone(), delivery: deliveries.len(), fails };
        deliveries.push((ids, Vec::new()));
        Delivery::new("a", RecordBatch::try_from_iter(columns).unwrap(), Ack::new(hooks))
    }

    fn push(&mut self, publisher: usize, delivery: Delivery) {
        let ids = delivery.batch["id"].as_any().downcast_ref::<UInt64Array>().unwrap().values().to_vec();
        match self.publishers[publisher].push(delivery) {
            Ok(()) => self.accepted(publisher, &ids),
            Err(refused) => {
                self.check_blame(&refused.error);
                self.may_abort = true;
            }
        }
    }

    fn read_source(&mut self) {
        let mut delivery = self.delivery(SOURCE);
        delivery.ack = Ack::composite([self.cursor.track(self.tracked.len() as u64), delivery.ack]);
        self.tracked.push(self.observed.get().deliveries.len() - 1);
        // Only the failing commit of a delivery of no rows is refused.
        assert!(self.batcher.push(delivery, self.world.now()).is_ok() || self.may_abort);
    }

    fn flush(&mut self, publisher: usize) {
        match self.publishers[publisher].flush().inspect_err(|error| self.check_blame(error)) {
            Ok(()) => assert!(
                self.unflushed[publisher].iter().all(|&id| self.observed.get().is_safe(id)),
                "flush returned early"
            ),
            Err(error) if error.kind() == ErrorKind::Stalled => {
                assert!(self.healthy.contains(&false), "{error}")
            }
            Err(_) => {}
        }
    }

    fn act(&mut self) {
        let publisher = self.world.below(SOURCE);
        match self.world.below(20) {
            0..=8 => self.publish(publisher),
            9 | 10 => {
                let delivery = self.delivery(publisher);
                self.push(publisher, delivery);
            }
            11..=13 => self.read_source(),
            14 => self.flush(self.world.below(PUBLISHERS)),
            15 => self.world.pass(self.world.up_to(millis(1500))),
            16 => self.publishers[publisher].set_timeout(self.world.pick(&[None, Some(millis(200))])),
            17 if self.world.percent(30) => self.pipeline.request_sync(),
            18 => self.replace(publisher),
            _ => {}
        }
        self.batcher.tick(self.world.now());
        self.forward();
        // The other threads get ahead by a few steps, or not at all.
        (0..self.world.below(6)).for_each(|_| _ = self.world.step(self.world.now()));
        self.check_live();
    }

    fn replace(&mut self, publisher: usize) {
        if let Ok(new) = self.pipeline.publisher() {
            self.publishers[publisher] = new;
            self.unflushed[publisher].clear();
        }
    }

    fn forward(&mut self) {
        while let Some(emission) = self.batcher.pop() {
            self.push(SOURCE, emission);
        }
    }

    fn check_live(&self) {
        let (report, observed) = (self.pipeline.stats(), self.observed.get());
        assert_eq!(observed.violations, Vec::<String>::new());
        assert_eq!(report.published, self.published);
        for line in &report.egress {
            assert_eq!(
                line.accepted,
                line.delivered + line.dead_lettered + line.dropped + line.in_doubt + line.lost + line.pending
            );
        }
        for (line, EgressObservations { batching, .. }) in report.egress.iter().zip(&observed.egress) {
            // The Batcher's longest emission is its count, less one, and one more delivery.
            let delivery = 7 + LONGEST_DELIVERY;
            let batch = batching.batch_size + if batching.pass_through { delivery } else { 0 };
            assert!(line.queued_batches as usize <= batching.max_queued_batches);
            assert!(line.queued_batches <= 1 || line.queued_bytes as usize <= batching.max_queued_bytes);
            assert!(
                line.pending as usize
                    <= batching.max_queued_batches * batch + PUBLISHERS * (2 * batch + delivery),
                "{line}"
            );
        }
        let passed = self.cursor.position().map_or(0, |position| position as usize + 1);
        for (ids, hooks) in self.tracked[..passed].iter().map(|&delivery| &observed.deliveries[delivery]) {
            assert!(
                hooks[..] == [Hook::Commit] && ids.iter().all(|&id| observed.is_safe(id)),
                "the cursor passed {ids:?} after {hooks:?}"
            );
        }
    }
}

/// The ways to end a pipeline, with the harshest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Cancel,
    Deadline,
    Close,
}

impl Ending {
    /// A cancel or a deadline, each once in `odds` times, and otherwise a plain close.
    fn random(world: &World, odds: usize) -> Self {
        match world.below(odds) {
            0 => Self::Cancel,
            1 => Self::Deadline,
            _ => Self::Close,
        }
    }
}

pub(super) fn run(seed: u64, verbose: bool) -> Report {
    let world = World::begin(seed);
    let mut host = Host::open(world.clone(), verbose);
    // Another of the host's threads may end the pipeline at any step. This thread ends it afterwards in any
    // case.
    let ending = |pipeline: &Pipeline, how| match how {
        Ending::Cancel => pipeline.cancel(),
        Ending::Deadline => pipeline.close_within(DEADLINE).or_else(Error::into_report),
        Ending::Close => pipeline.close().or_else(Error::into_report),
    };
    let (other_ending, how) =
        (world.percent(25).then(|| Ending::random(&world, 3)), Ending::random(&world, 8));
    if let Some(how) = other_ending {
        let pipeline = host.pipeline.clone();
        world.later(world.up_to(millis(4000)), move || drop(ending(&pipeline, how).unwrap()));
    }
    (0..world.below(60)).for_each(|_| host.act());
    if how == Ending::Cancel {
        host.batcher.cancel();
    } else {
        host.batcher.drain();
        host.forward();
    }
    let start = world.now();
    let report = ending(&host.pipeline, how).unwrap();
    if verbose {
        eprintln!("{report}");
    }
    let took = world.now() - start;
    assert!(took < World::STALL, "close waited for a stalled sink");
    // The other thread's close really runs on this thread, so its time would count too.
    if other_ending.is_none() {
        assert!(how != Ending::Cancel || took <= GRACE, "cancel took {took:?}");
        assert!(how != Ending::Deadline || took <= DEADLINE + GRACE, "close overran its deadline: {took:?}");
    }
    host.check_live();
    let observed = host.observed.get();
    observed.check_acks();
    (0..observed.egress.len()).for_each(|index| observed.check_line(index, &report.egress[index]));
    let harshest = how.min(other_ending.unwrap_or(how));
    if harshest != Ending::Cancel {
        let spared = if harshest == Ending::Deadline { &host.prompt } else { &host.healthy };
        assert!(
            report.egress.iter().zip(spared).all(|(line, spared)| !spared || line.error.is_none()),
            "a sound egress paid for another: {report}"
        );
    }
    if harshest == Ending::Close {
        assert!(
            !report.is_complete()
                || host.may_abort
                || observed.deliveries.iter().all(|(_, hooks)| hooks[..] == [Hook::Commit])
        );
    }
    drop(observed);

    // The final report must survive a later cancel, the return of stalled sinks, and late confirmations.
    assert_eq!(host.pipeline.cancel().unwrap(), report);
    world.end();
    assert_eq!(host.pipeline.stats(), report);
    host.observed.get().check_acks();
    report
}
