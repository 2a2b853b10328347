//! Times Millpond and a peer in turns.
//!
//! A shared machine's speed swings from second to second. Two runs that follow each other see
//! about the same speed, so the median of their ratios is steadier than their times.

use std::hint::black_box;
use std::time::{Duration, Instant};

const WARM_UP: Duration = Duration::from_millis(400);
const MEASURE: Duration = Duration::from_millis(2500);
const MIN_PAIRS: usize = 5;

/// The wall time, and the processor time of all the process's threads.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    /// The elapsed time.
    pub wall: Duration,
    /// The processor time on all cores together.
    pub cpu: Duration,
}

/// The processor time of all the process's threads so far.
pub fn cpu_time() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`, and the pointer is valid for that write.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut now) }, 0);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// Times one run, from its call to its return.
fn timed<T>(run: &mut impl FnMut() -> T) -> (Times, T) {
    let (cpu, start) = (cpu_time(), Instant::now());
    let output = black_box(run());
    (Times { wall: start.elapsed(), cpu: cpu_time() - cpu }, output)
}

/// One side of a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Millpond.
    Ours,
    /// The tool that Millpond is measured against.
    Peer,
}

trait Sides {
    fn time(&mut self, side: Side) -> Times;
    fn agree(&mut self) -> bool;
}

impl<A, B, Ours, Peer, Equal> Sides for (Ours, Peer, Equal)
where
    Ours: FnMut() -> A,
    Peer: FnMut() -> B,
    Equal: FnMut(&A, &B) -> bool,
{
    fn time(&mut self, side: Side) -> Times {
        match side {
            Side::Ours => timed(&mut self.0).0,
            Side::Peer => timed(&mut self.1).0,
        }
    }

    fn agree(&mut self) -> bool {
        (self.2)(&timed(&mut self.0).1, &timed(&mut self.1).1)
    }
}

/// Two ways to do the same work.
pub struct Pair {
    rows: usize,
    sides: Box<dyn Sides>,
}

/// What a [`Pair`] measured.
#[derive(Clone, Copy, Debug)]
pub struct Measured {
    /// Millpond's median rows per second.
    pub ours: f64,
    /// The peer's median rows per second.
    pub peer: f64,
    /// The median nanoseconds of processor time for a row: Millpond's, and the peer's.
    pub cpu_nanos: (f64, f64),
    /// The median, over the pairs of runs, of how many times faster Millpond was.
    pub ratio: f64,
    /// The lower and the upper quartile of those ratios.
    pub quartiles: (f64, f64),
    /// How many pairs of runs were timed.
    pub pairs: usize,
}

impl Pair {
    /// Each call of `ours` or `peer` handles `rows` rows, best in 1 to 200 ms. `equal` says whether
    /// their outputs agree. Neither it nor dropping an output is timed.
    pub fn new<A, B>(
        rows: usize,
        ours: impl FnMut() -> A + 'static,
        peer: impl FnMut() -> B + 'static,
        equal: impl FnMut(&A, &B) -> bool + 'static,
    ) -> Self {
        Self { rows, sides: Box::new((ours, peer, equal)) }
    }

    /// The number of rows in one run.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Runs one side once.
    pub fn time(&mut self, side: Side) -> Times {
        self.sides.time(side)
    }

    /// Warms up and measures. Returns `None` if the outputs differ, before or afterwards.
    pub fn measure(&mut self) -> Option<Measured> {
        if !self.sides.agree() {
            return None;
        }
        self.take_turns(WARM_UP, 1);
        let times = self.take_turns(MEASURE, MIN_PAIRS);
        self.sides.agree().then(|| summarise(self.rows, &times))
    }

    /// The times of our run and of the peer's. The sides strictly alternate, so each finds
    /// the caches as the other left them.
    fn take_turns(&mut self, span: Duration, min_pairs: usize) -> Vec<(Times, Times)> {
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.len() < min_pairs || start.elapsed() < span {
            times.push((self.time(Side::Ours), self.time(Side::Peer)));
        }
        times
    }
}

fn summarise(rows: usize, times: &[(Times, Times)]) -> Measured {
    let quartiles = |figure: &dyn Fn(Times, Times) -> f64| {
        let mut figures: Vec<f64> = times.iter().map(|&(ours, peer)| figure(ours, peer)).collect();
        figures.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quarter| figures[(figures.len() - 1) * quarter / 4])
    };
    let rate = |times: Times| rows as f64 / times.wall.as_secs_f64();
    let cpu_nanos = |times: Times| times.cpu.as_nanos() as f64 / rows as f64;
    let [low, ratio, high] = quartiles(&|ours, peer| rate(ours) / rate(peer));
    Measured {
        ours: quartiles(&|ours, _| rate(ours))[1],
        peer: quartiles(&|_, peer| rate(peer))[1],
        cpu_nanos: (quartiles(&|ours, _| cpu_nanos(ours))[1], quartiles(&|_, peer| cpu_nanos(peer))[1]),
        ratio,
        quartiles: (low, high),
        pairs: times.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_the_median_of_the_pairs_and_above_one_when_ours_is_faster() {
        let times =
            |seconds| Times { wall: Duration::from_secs(seconds), cpu: Duration::from_nanos(8 * seconds) };
        let measured =
            summarise(8, &[(1, 4), (4, 8), (2, 16)].map(|(ours, peer)| (times(ours), times(peer))));
        assert_eq!(measured.cpu_nanos, (2.0, 8.0));
        assert_eq!((measured.ratio, measured.ours, measured.peer), (4.0, 4.0, 1.0));
    }

    #[test]
    fn sides_whose_outputs_differ_are_not_measured() {
        assert!(Pair::new(1, || 1, || 2, |ours, peer| ours == peer).measure().is_none());
    }
}
