//! The simulation's clock, against a plain model of its rules.

use std::time::{Duration, Instant};

use fastrand::Rng;
use millpond::*;
use millpond_derive::Row;

use crate::probe::*;

const LAG: &str = "system.simulation.lag_seconds";

fn at(millis: u64) -> Time {
    Time { nanos: 1_700_000_000_000_000_000 + millis as i64 * 1_000_000, offset: None }
}

fn start(
    egresses: impl IntoIterator<Item = EgressOptions>,
    change: impl FnOnce(&mut SimulationOptions),
) -> (Rig, Simulation) {
    let mut settings = SimulationOptions::default();
    (settings.pace, settings.logical_start_time, settings.lag_monitor_interval) = (false, at(0), None);
    change(&mut settings);
    let rig = Rig::with(egresses, |options| options.simulation = Some(settings));
    let simulation = rig.pipeline.simulation().unwrap();
    (rig, simulation)
}

fn records(flush: &Flush) -> impl Iterator<Item = Record<'_>> {
    rows(flush).map(|(table, row)| Record::new(&table.table, &table.batch, row))
}

#[track_caller]
fn assert_stamped(record: &Record, time: Time) {
    let stamp = record.get("timestamp");
    assert!(
        matches!(stamp, Value::Timestamp { nanos, utc_offset: None, .. } if nanos == time.nanos.into()),
        "{stamp:?}"
    );
}

/// All times are whole milliseconds.
#[derive(Debug)]
struct Case {
    factor: f64,
    go_live: Option<u64>,
    lag: Option<u64>,
    /// `when`, `batch_size` and `flush_interval`.
    egresses: Vec<(&'static str, usize, u64)>,
    /// The time, and whether it is an event.
    publishes: Vec<(u64, bool)>,
    until: u64,
}

/// Each batch's time, reason and keys, and the number of timer warnings.
type Outcome = (Vec<(u64, FlushReason, Vec<String>)>, u64);

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let go_live = rng.bool().then(|| rng.u64(..60));
        let whens = &["", "events", "history", "live"][..if go_live.is_some() { 4 } else { 2 }];
        let (gap, mut time) = (rng.u64(1..8), 0);
        let publishes = Vec::from_iter((0..rng.u64(..120)).map(|_| {
            time += rng.u64(..=gap);
            (time, rng.bool())
        }));
        let egress =
            |rng: &mut Rng| (whens[rng.usize(..whens.len())], [1, 3, 8, 60][rng.usize(..4)], rng.u64(1..10));
        Self {
            factor: [0.0, 0.5, 1.0][rng.usize(..3)],
            lag: rng.bool().then(|| rng.u64(1..20)),
            egresses: (0..rng.usize(1..4)).map(|_| egress(rng)).collect(),
            until: time + rng.u64(..30),
            go_live,
            publishes,
        }
    }

    /// Walks through every millisecond.
    fn model(&self, (when, size, interval): (&str, usize, u64)) -> Outcome {
        let (mut batches, mut buffer, mut streak, mut warnings) = (Vec::new(), Vec::new(), 0, 0);
        for now in 0..=self.until {
            let origin = if self.factor > 0.0 { Some(0) } else { self.go_live };
            if origin.is_some_and(|origin| now > origin && (now - origin) % interval == 0) {
                streak = if !buffer.is_empty() && (buffer.len() as f64) < size as f64 / 4.0 {
                    streak + 1
                } else {
                    0
                };
                warnings |= u64::from(streak == 20);
                batches.push((now, FlushReason::Timer, std::mem::take(&mut buffer)));
            }
            let lag = self.lag.filter(|lag| now % lag == 0).map(|_| (LAG.to_owned(), false));
            let published = self.publishes.iter().enumerate().filter(|(_, (time, _))| *time == now);
            for (key, is_event) in
                lag.into_iter().chain(published.map(|(index, &(_, is_event))| (index.to_string(), is_event)))
            {
                let live = self.go_live.is_some_and(|go_live| now >= go_live);
                if matches!(
                    (when, is_event, live),
                    ("", _, _) | ("events", true, _) | ("history", _, false) | ("live", _, true)
                ) {
                    buffer.push(key);
                }
                if buffer.len() == size {
                    batches.push((now, FlushReason::Size, std::mem::take(&mut buffer)));
                }
            }
        }
        batches.push((self.until, FlushReason::Close, buffer));
        batches.retain(|(_, _, keys)| !keys.is_empty());
        (batches, warnings)
    }

    fn run(&self, slow: bool) -> Vec<Outcome> {
        let flushes = Vec::from_iter(self.egresses.iter().map(|_| List::<Flush>::default()));
        let egresses = self.egresses.iter().zip(&flushes).enumerate().map(
            |(index, (&(filter, size, interval), flushes))| {
                let flushes = flushes.clone();
                let sink = sink_fn(move |flush| {
                    std::thread::sleep(Duration::from_micros(if slow { 50 } else { 0 }));
                    flushes.add(flush.clone());
                    Ok(())
                });
                let queue = if slow { 1 } else { 1000 };
                let mut egress = egress(&index.to_string(), sink, |b| {
                    (b.batch_size, b.flush_interval, b.max_queued_batches) =
                        (size, Some(millis(interval)), queue)
                });
                egress.when = match filter {
                    "events" => When::Expression(Expression::parse("stream_type == \"event\"").unwrap()),
                    "history" => When::History,
                    "live" => When::Live,
                    _ => When::Always,
                };
                egress
            },
        );
        let (rig, mut simulation) = start(egresses, |s| {
            (s.factor, s.go_live_at, s.lag_monitor_interval) =
                (self.factor, self.go_live.map(at), self.lag.map(millis))
        });
        for (index, &(time, is_event)) in self.publishes.iter().enumerate() {
            simulation.advance_to(time as f64 / 1000.0).unwrap();
            let key = index.to_string();
            match (is_event, index % 2) {
                (true, 0) => simulation.publish_event(&key, &Id { id: 1 }),
                (true, _) => simulation.publish_event(&key, Json("[]")),
                (false, 0) => simulation.publish_telemetry(&key, "text"),
                (false, _) => simulation.publish_telemetry(&key, index),
            }
            .unwrap();
        }
        simulation.advance_to(self.until as f64 / 1000.0).unwrap();
        let key = |record: Record| {
            record
                .get(if record.table() == "events" { "key" } else { "path_id" })
                .as_str()
                .unwrap()
                .to_owned()
        };
        let batch = |flush: &Flush| {
            ((flush.at() * 1000.0).round() as u64, flush.reason(), records(flush).map(key).collect())
        };
        rig.close()
            .egress
            .iter()
            .zip(&flushes)
            .map(|(line, flushes)| (flushes.all().iter().map(batch).collect(), line.timer_warnings))
            .collect()
    }
}

#[test]
fn random_runs_give_the_batches_of_a_plain_model_whatever_the_sinks_speed() {
    let mut warnings = 0;
    for seed in 0..150 {
        let case = Case::random(&mut Rng::with_seed(seed));
        let expected = Vec::from_iter(case.egresses.iter().map(|&egress| case.model(egress)));
        [false, true]
            .into_iter()
            .for_each(|slow| assert_eq!(case.run(slow), expected, "seed {seed}: {case:?}"));
        warnings += expected.iter().map(|(_, warnings)| warnings).sum::<u64>();
    }
    assert!(warnings > 0);
}

#[test]
fn each_kind_of_value_is_found_under_one_name() {
    #[derive(Row)]
    struct Order {
        n: i32,
    }
    let (all, high) = (Probe::default(), Probe::default());
    let (rig, mut simulation) = start(
        [all.egress("all", |_| ()), when(high.egress("high", |_| ()), "value > 1 or value.n > 1")],
        |_| (),
    );
    simulation.advance_to(1.5).unwrap();
    for n in [1, 2] {
        simulation.publish_event("typed", &Order { n }).unwrap();
        simulation.publish_event("json", Json(format!("{{\"n\": {n}}}"))).unwrap();
        simulation.publish_telemetry("integer", n).unwrap();
        simulation.publish_telemetry("number", f64::from(n)).unwrap();
    }
    simulation.publish_telemetry("text", "2").unwrap();
    simulation.publish_telemetry("bool", true).unwrap();
    _ = rig.close();
    let flush = all.flushes.all().remove(0);
    let values = Vec::from_iter(
        records(&flush)
            .skip(4)
            .map(|record| record.get(if record.table() == "events" { "value.n" } else { "value" })),
    );
    assert_eq!(
        values,
        [
            Value::Integer(2),
            Value::Integer(2),
            Value::Integer(2),
            Value::Number(2.0),
            Value::Text("2".into()),
            Value::Bool(true)
        ]
    );
    let first = records(&flush).next().unwrap();
    assert_eq!(
        ["stream_type", "sim_ts"].map(|name| first.get(name)),
        [Value::Text("event".into()), Value::Number(1.5)]
    );
    assert_stamped(&first, at(1500));
    assert_eq!(high.cuts(), [(4, FlushReason::Close)]);
}

#[test]
fn bad_input_is_refused_and_the_run_goes_on() {
    let out = Probe::default();
    let (rig, mut simulation) =
        start([out.egress("out", |b| b.flush_interval = Some(Duration::from_nanos(1_000_000)))], |_| ());
    simulation.advance_to(2.0).unwrap();
    [1.0, -1.0].into_iter().for_each(|time| {
        assert_error(simulation.advance_to(time), ErrorKind::Invalid, &["backwards from 2"])
    });
    [f64::NAN, f64::INFINITY]
        .into_iter()
        .for_each(|time| assert_error(simulation.advance_to(time), ErrorKind::Invalid, &["finite"]));
    assert_error(simulation.advance_to(9e9), ErrorKind::Limit, &["2262"]);
    assert_error(
        simulation.publish_event("k", Json("{\"a\": }")),
        ErrorKind::Invalid,
        &["not JSON", "column 7"],
    );
    assert_error(rig.pipeline.simulation(), ErrorKind::Invalid, &["one simulation"]);
    // A hundred billion empty ticks are passed over, and the millisecond survives the float.
    simulation.advance_to(1e8 + 0.001).unwrap();
    simulation.publish_event("k", Json("null")).unwrap();
    assert_eq!(rig.close().published, 1);
    assert_stamped(&records(&out.flushes.all()[0]).next().unwrap(), at(100_000_000_001));
}

#[test]
fn history_and_live_need_a_time_to_go_live_and_hold_for_any_row_with_a_timestamp() {
    #[derive(Row)]
    struct Stamped {
        id: u64,
        timestamp: Timestamp,
    }
    let (history, live) = (Probe::default(), Probe::default());
    let egresses = || {
        [(&history, When::History), (&live, When::Live)].map(|(probe, when)| {
            let mut egress = probe.egress(&when.to_string(), |_| ());
            egress.when = when;
            egress
        })
    };
    let mut options = Options::default();
    options.egress.extend(egresses());
    assert_error(Pipeline::open(options), ErrorKind::Config, &["history", "go_live_at"]);
    let (mut rig, _simulation) = start(egresses(), |s| s.go_live_at = Some(at(1)));
    let rows = [0, 1, 2].map(|id| Stamped { id, timestamp: Timestamp(at(id).nanos) });
    rig.publisher.publish_many(&rig.pipeline.layout("t").unwrap(), &rows).unwrap();
    _ = rig.close();
    assert_eq!((history.ids(), live.ids()), (vec![0], vec![1, 2]));
}

#[test]
fn a_backfill_never_sleeps_and_the_pace_is_anchored_at_go_live() {
    let (out, began) = (Probe::default(), Instant::now());
    let (rig, mut simulation) = start([out.egress("out", |_| ())], |s| {
        (s.factor, s.pace, s.go_live_at, s.lag_monitor_interval) =
            (0.0, true, Some(at(1_000_000_000)), Some(millis(1_000_000_000)));
    });
    simulation.advance_to(1e6 + 0.05).unwrap();
    assert!(began.elapsed() >= millis(50));
    let interrupter = simulation.interrupter();
    interrupter.interrupt();
    assert_error(simulation.advance_to(2e6), ErrorKind::Interrupted, &[]);
    _ = rig.close();
    // In the backfill the lag is how far the timestamp is behind the wall clock. Live, it is the delay.
    let lags =
        Vec::from_iter(records(&out.flushes.all()[0]).map(|record| record.get("value").as_f64().unwrap()));
    let behind = (Time::now().nanos - at(0).nanos) as f64 / 1e9;
    assert!(
        matches!(lags[..], [first, second] if (first - behind).abs() < 600.0 && (0.0..600.0).contains(&second)),
        "{lags:?}"
    );
}

#[test]
fn a_slow_sink_slows_the_simulation_and_a_stopped_one_stalls_it() {
    let sink = sink_fn(|_| {
        std::thread::sleep(millis(10));
        Ok(())
    });
    let (began, (_rig, mut simulation)) = (
        Instant::now(),
        start([egress("slow", sink, |b| (b.batch_size, b.max_queued_batches) = (1, 1))], |s| s.factor = 0.0),
    );
    (0..12).for_each(|n| simulation.publish_event("k", n).unwrap());
    assert!(began.elapsed() >= millis(100));

    let (stuck, began) = (Probe::held(), Instant::now());
    let lake =
        stuck.egress("lake", |b| (b.batch_size, b.max_queued_batches, b.drain_stall) = (1, 1, millis(100)));
    let (_rig, mut simulation) = start([lake], |s| s.factor = 0.0);
    assert_error(
        (0..3).try_for_each(|n| simulation.publish_event("k", n)),
        ErrorKind::Stalled,
        &["\"lake\""],
    );
    assert!(began.elapsed() >= millis(100));
    stuck.release();
}

#[test]
fn factor_is_the_wall_seconds_that_a_simulation_second_takes() {
    for (factor, seconds) in [(4.0, 0.025), (1e-6, 1e5)] {
        let began = Instant::now();
        let (_rig, mut simulation) =
            start([Probe::default().egress("out", |_| ())], |s| (s.factor, s.pace) = (factor, true));
        simulation.set_timeout(Some(millis(60_000)));
        simulation.advance_to(seconds).unwrap();
        assert!(began.elapsed() >= millis(99));
    }
}

#[test]
fn a_timestamp_is_whole_microseconds_in_utc_to_predicates_and_sinks_alike() {
    let probe = Probe::default();
    let egress = when(probe.egress("out", |_| ()), "timestamp == '1969-12-31T23:59:59.000001Z'");
    let (rig, mut simulation) = start([egress], |settings| {
        settings.logical_start_time = Time { nanos: -1_000_000_000, offset: Some(0) }
    });
    simulation.advance_to(1.9e-6).unwrap();
    simulation.publish_event("k", 1).unwrap();
    rig.close();
    let flushes = probe.flushes.all();
    let expected = arrow_array::TimestampMicrosecondArray::from(vec![-999_999]).with_timezone("UTC");
    assert_eq!(&*flushes[0].tables()[0].batch["timestamp"], &expected as &dyn arrow_array::Array);
    assert_eq!(records(&flushes[0]).next().unwrap().get("sim_ts"), Value::Number(1.9e-6));
}

#[test]
fn an_event_has_the_task_that_is_set_and_a_label_goes_only_to_an_egress_for_labels() {
    let (plain, truth) = (Probe::default(), Probe::default());
    let mut for_labels = truth.egress("truth", |_| {});
    for_labels.when = When::Labels;
    let (rig, mut simulation) = start([plain.egress("plain", |_| {}), for_labels], |_| {});
    simulation.set_task(Some("weld"), Value::Integer(7)).unwrap();
    simulation.publish_event("a", &Id { id: 1 }).unwrap();
    simulation.publish_telemetry("b", 2).unwrap();
    assert_error(simulation.set_task(None, Value::Number(0.5)), ErrorKind::Invalid, &["instance"]);
    simulation.set_task(None, Value::Text("x".into())).unwrap();
    simulation.publish_event("c", 3).unwrap();
    simulation.set_task(None, Value::Null).unwrap();
    simulation.publish_event("d", 4).unwrap();
    simulation.publish_label(Json(r#"{"fault": "slow"}"#), Some("rate"), Json("2"), Json("null")).unwrap();
    rig.close();

    let seen = |probe: &Probe, fields: &[&str]| {
        let show =
            |record: Record| format!("{:?}", Vec::from_iter(fields.iter().map(|name| record.get(name))));
        Vec::from_iter(probe.flushes.all().iter().flat_map(|flush| records(flush).map(show)))
    };
    let tasks = [r#"[Text("weld"), Integer(7)]"#, "[Null, Null]", r#"[Null, Text("x")]"#, "[Null, Null]"];
    assert_eq!(seen(&plain, &["task", "instance"]), tasks);
    assert_eq!(
        seen(&truth, &["stream_type", "path", "old", "label.fault"]),
        [r#"[Text("label"), Text("rate"), Integer(2), Text("slow")]"#]
    );
}
