//! Many real threads against several egresses and layouts, closed at a random moment.
//!
//! `MILLPOND_STRESS_SECONDS` sets how long it goes on, and `MILLPOND_STRESS_SEED` its first round.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use millpond::*;
use millpond_derive::Row;

use crate::probe::*;

const THREADS: usize = 6;
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzéabcdefghijklmnopqrstuvwxyz";

#[derive(Row)]
struct Worded {
    id: u64,
    word: String,
}

fn word(id: u64) -> String {
    LETTERS.chars().skip(id as usize % 7).take(id as usize % 41).collect()
}

/// Checks that each thread's rows come whole and with no gap. An id is a count times 8, plus the thread.
struct Checking {
    next: Arc<Mutex<[u64; THREADS]>>,
    confirms: Confirms,
    rng: Rng,
}

enum Confirms {
    AtOnce,
    AtSync(Holding),
    FromAnotherThread(Sender<Ticket>),
}

impl Confirms {
    fn random(rng: &mut Rng) -> Self {
        match rng.u8(..3) {
            0 => Self::AtOnce,
            1 => Self::AtSync(Holding::default()),
            _ => {
                let (sender, tickets) = channel();
                std::thread::spawn(move || tickets.into_iter().for_each(Ticket::confirm));
                Self::FromAnotherThread(sender)
            }
        }
    }
}

impl Sink for Checking {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        if self.rng.u16(..500) == 0 {
            return Err(Error::transient("busy"));
        }
        let mut next = self.next.lock().unwrap();
        for ((table, row), id) in rows(flush).zip(ids(flush)) {
            assert_eq!(id / 8, next[id as usize % 8]);
            next[id as usize % 8] += 1;
            if let Some(text) = Record::new(&table.table, &table.batch, row).get("word").as_str() {
                assert_eq!(text, word(id));
            }
        }
        match &mut self.confirms {
            Confirms::AtOnce => ticket.confirm(),
            Confirms::AtSync(held) => held.write(flush, ticket)?,
            Confirms::FromAnotherThread(sender) => sender.send(ticket).unwrap(),
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        if let Confirms::AtSync(held) = &mut self.confirms { held.sync() } else { Ok(()) }
    }
}

/// Publishes until the pipeline closes, and returns how many rows were accepted.
fn host(pipeline: &Pipeline, thread: u64, mut rng: Rng, unsettled: &Arc<AtomicU64>) -> u64 {
    let (plain, worded) =
        (pipeline.layout("t").unwrap(), ["t", "u"].map(|table| pipeline.layout(table).unwrap()));
    let mut count = 0;
    let mut run = || -> Result<()> {
        let mut publisher = pipeline.publisher()?;
        loop {
            let id = 8 * count + thread;
            match rng.u16(..400) {
                0 => publisher = pipeline.publisher()?,
                1 => publisher.flush()?,
                2..10 => {
                    let (rows, unsettled) = (rng.u64(..20), unsettled.clone());
                    unsettled.fetch_add(1, Relaxed);
                    let ack = Ack::on_settled(move |_| _ = unsettled.fetch_sub(1, Relaxed));
                    publisher.push(delivery((0..rows).map(|row| id + 8 * row), ack))?;
                    count += rows;
                }
                10..100 => {
                    count += publisher
                        .publish(&worded[rng.usize(..2)], &Worded { id, word: word(id) })
                        .map(|()| 1)?
                }
                _ => count += publisher.publish(&plain, &Id { id }).map(|()| 1)?,
            }
        }
    };
    let error = run().unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Closed | ErrorKind::Cancelled), "{error:?}");
    count
}

fn round(mut rng: Rng) -> u64 {
    let seen = Vec::from_iter((0..rng.usize(1..4)).map(|_| Arc::<Mutex<[u64; THREADS]>>::default()));
    let rig = Rig::new(seen.iter().enumerate().map(|(index, next)| {
        let sink = Checking { next: next.clone(), confirms: Confirms::random(&mut rng), rng: rng.fork() };
        let egress = egress(&index.to_string(), sink, |b| {
            b.batch_size = [1, 7, 100, 5000][rng.usize(..4)];
            b.max_queued_batches = rng.usize(1..6);
            b.flush_interval = Some(Duration::from_micros(rng.u64(200..20_000)));
        });
        if rng.u8(..4) == 0 { when(egress, "id >= 0") } else { egress }
    }));
    let (pipeline, unsettled, cancel) = (&rig.pipeline, &Arc::default(), rng.u8(..5) == 0);
    let (report, counts) = std::thread::scope(|scope| {
        let threads = std::array::from_fn(|thread| {
            let rng = rng.fork();
            scope.spawn(move || host(pipeline, thread as u64, rng, unsettled))
        });
        std::thread::sleep(Duration::from_micros(rng.u64(..60_000)));
        (
            if cancel { pipeline.cancel() } else { pipeline.close().or_else(Error::into_report) }.unwrap(),
            threads.map(|thread| thread.join().unwrap()),
        )
    });
    assert_eq!((report.published, &rig.close()), (counts.iter().sum(), &report));
    wait_until(|| unsettled.load(Relaxed) == 0);
    for (line, seen) in report.egress.iter().zip(&seen) {
        assert_eq!(line.accepted, report.published);
        assert!(
            line.error.as_ref().is_none_or(|error| cancel && error.kind() == ErrorKind::Cancelled),
            "{line}"
        );
        assert!(cancel || line.delivered == line.accepted && *seen.lock().unwrap() == counts, "{line}");
    }
    report.published
}

#[test]
fn many_publishers_lose_and_reorder_nothing_whenever_the_pipeline_closes() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seconds, first) = (setting("MILLPOND_STRESS_SECONDS", 2), setting("MILLPOND_STRESS_SEED", 0));
    let (start, mut rounds, mut rows) = (Instant::now(), 0, 0);
    while start.elapsed().as_secs() < seconds {
        let seed = first + rounds;
        rows += std::panic::catch_unwind(|| round(Rng::with_seed(seed)))
            .unwrap_or_else(|_| panic!("try again with MILLPOND_STRESS_SEED={seed}"));
        rounds += 1;
    }
    println!("{rounds} rounds, {rows} rows");
    assert!(rows > 0);
}
