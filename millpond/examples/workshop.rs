//! A queueing network that backfills seven days of history, and then goes on in real time.
//!
//! Parts arrive at random, more of them by day than by night. Each is cut, welded and inspected,
//! and one in ten goes back to be welded again. The YAML file says where the records go.
//!
//! ```sh
//! cargo run --release --example workshop -- examples/workshop.yaml 30   # 30 seconds of live
//! ```

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::error::Error;
use std::f64::consts::TAU;

use millpond::{Config, Row, Simulation};

const DAY: f64 = 86_400.0;
/// From `logical_start_time` to `go_live_at` in the YAML file.
const BACKFILL: f64 = 7.0 * DAY;
const SAMPLE_INTERVAL: f64 = 30.0;
/// Each station's name, machines and mean seconds per part.
const STATIONS: [(&str, usize, f64); 3] = [("cut", 1, 6.0), ("weld", 3, 17.0), ("inspect", 1, 5.0)];
const WELD: usize = 1;

/// The value of the event that a part makes when it leaves a station.
#[derive(Row)]
struct Visit {
    station: &'static str,
    waited: f64,
    worked: f64,
    rework: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Arrival { part: u64 },
    Departure { station: usize, part: u64, queued_ms: u64, started_ms: u64 },
    Sample,
}

#[derive(Default)]
struct Station {
    busy: usize,
    /// Each part, and when it joined.
    queue: VecDeque<(u64, u64)>,
}

struct Workshop {
    now_ms: u64,
    agenda: BinaryHeap<Reverse<(u64, Happening)>>,
    stations: [Station; STATIONS.len()],
    random: fastrand::Rng,
}

fn seconds(milliseconds: u64) -> f64 {
    milliseconds as f64 / 1000.0
}

impl Workshop {
    fn new() -> Self {
        let agenda =
            [Happening::Arrival { part: 0 }, Happening::Sample].map(|first| Reverse((0, first))).into();
        Self { now_ms: 0, agenda, stations: Default::default(), random: fastrand::Rng::with_seed(7) }
    }

    fn run(&mut self, simulation: &mut Simulation, until: f64) -> millpond::Result<()> {
        while let Some(Reverse((at, happening))) = self.agenda.pop().filter(|next| seconds(next.0.0) <= until)
        {
            self.now_ms = at;
            // This returns at once during the backfill, and sleeps once the run is live.
            simulation.advance_to(seconds(at))?;
            match happening {
                Happening::Arrival { part } => {
                    self.join(0, part);
                    let gap = self.exponential(10.0 / (1.0 + 0.4 * (TAU * seconds(at) / DAY).sin()));
                    self.schedule(gap, Happening::Arrival { part: part + 1 });
                }
                Happening::Departure { station, part, queued_ms, started_ms } => {
                    let rework = self.leave(station, part);
                    let (waited, worked) = (seconds(started_ms - queued_ms), seconds(at - started_ms));
                    let visit = Visit { station: STATIONS[station].0, waited, worked, rework };
                    simulation.publish_event(&format!("part-{part}"), &visit)?;
                }
                Happening::Sample => {
                    for (station, (name, ..)) in self.stations.iter().zip(STATIONS) {
                        let state = if station.busy == 0 { "idle" } else { "working" };
                        simulation.publish_telemetry(&format!("{name}.queue"), station.queue.len() as i64)?;
                        simulation.publish_telemetry(&format!("{name}.state"), state)?;
                    }
                    self.schedule(SAMPLE_INTERVAL, Happening::Sample);
                }
            }
        }
        simulation.advance_to(until)
    }

    fn join(&mut self, station: usize, part: u64) {
        self.stations[station].queue.push_back((part, self.now_ms));
        self.start_work(station);
    }

    fn start_work(&mut self, station: usize) {
        let (_, machines, mean) = STATIONS[station];
        if self.stations[station].busy < machines
            && let Some((part, queued_ms)) = self.stations[station].queue.pop_front()
        {
            self.stations[station].busy += 1;
            let work = self.exponential(mean);
            self.schedule(work, Happening::Departure { station, part, queued_ms, started_ms: self.now_ms });
        }
    }

    /// Sends the part on, and says whether it failed inspection.
    fn leave(&mut self, station: usize, part: u64) -> bool {
        self.stations[station].busy -= 1;
        self.start_work(station);
        let last = station + 1 == STATIONS.len();
        let rework = last && self.random.f64() < 0.1;
        if rework || !last {
            self.join(if rework { WELD } else { station + 1 }, part);
        }
        rework
    }

    fn schedule(&mut self, after: f64, happening: Happening) {
        self.agenda.push(Reverse((self.now_ms + (after * 1000.0) as u64, happening)));
    }

    fn exponential(&mut self, mean: f64) -> f64 {
        -mean * (1.0 - self.random.f64()).ln()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let file = arguments.next().ok_or("usage: workshop CONFIG.yaml [LIVE_SECONDS]")?;
    let live: f64 = arguments.next().map_or(Ok(30.0), |text| text.parse())?;

    let pipeline = Config::from_file(file)?.open()?;
    Workshop::new().run(&mut pipeline.simulation()?, BACKFILL + live)?;
    let report = pipeline.close()?;
    eprintln!("{report}");
    Ok(())
}
