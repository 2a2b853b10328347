//! Random histories of runs, kills and power cuts, checked against a list of what each egress is owed.

use fastrand::Rng;

use super::*;

type Image = Vec<(PathBuf, Vec<u8>)>;

/// Returns what a disk may hold after a power cut. Each sector is either as it was at the last sync or as it
/// is now. A file that was created since the sync may be missing.
fn power_cut(synced: &Image, now: &Image, rng: &mut Rng) -> Image {
    let mut image = Image::new();
    for (name, bytes) in now {
        let old = synced.iter().find(|file| file.0 == *name).map(|file| &file.1[..]);
        if old.is_none() && rng.u8(..4) == 0 {
            continue;
        }
        let mut bytes = bytes.clone();
        for (index, sector) in bytes.chunks_mut(512).enumerate().filter(|_| rng.u8(..3) == 0) {
            let old = old.unwrap_or_default().iter().skip(512 * index).copied();
            sector.iter_mut().zip(old.chain(std::iter::repeat(0))).for_each(|(byte, old)| *byte = old);
        }
        image.push((name.clone(), bytes));
    }
    image
}

/// Runs one random history, and returns how many records were replayed and how many were published.
fn history(seed: u64) -> [usize; 2] {
    let (mut rng, mut folder, mut next) = (Rng::with_seed(seed), folder(), 0);
    // What each egress is owed, in order. The second takes only what is not a multiple of three.
    let (mut owed, mut lost_to_power) = ([Vec::<u64>::new(), Vec::new()], 0);
    let mut replayed = 0;
    for last in [false, false, false, false, true] {
        let outs = [(); 2].map(|()| LimitedSink::down());
        let mut second = outs[1].egress("second");
        second.when = When::Host(Arc::new(|record| record.get("id").as_f64().unwrap() % 3.0 != 0.0));
        let log = WalOptions { max_bytes: 256 << 10, ..small_log(folder.path()) };
        let mut run = LoggedRun::open(&log, [outs[0].egress("first"), second])
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        // A power cut may have lost the last records that were owed, but never a synced one.
        let found = Vec::from_iter(run.pipeline.stats().egress.iter().map(|line| line.replayed as usize));
        for (owed, found) in owed.iter_mut().zip(found) {
            assert!(found <= owed.len() && owed.len() - found <= lost_to_power, "seed {seed}");
            owed.truncate(found);
            replayed += found;
        }
        let mut publish = |run: &mut LoggedRun, owed: &mut [Vec<u64>; 2], rng: &mut Rng| {
            let first = next;
            for _ in 0..rng.usize(..12) {
                let ids = next..next + rng.u64(..25);
                next = ids.end;
                if rng.bool() {
                    run.publish(ids).unwrap()
                } else {
                    run.publisher.push(delivery(ids, Ack::none())).unwrap()
                }
            }
            owed[0].extend(first..next);
            owed[1].extend((first..next).filter(|id| id % 3 != 0));
            (next - first) as usize
        };
        publish(&mut run, &mut owed, &mut rng);

        // When a run closes, the sinks take some records, and in the last run all of them. Otherwise they
        // stay down, so that the cursors do not move while the files are copied.
        let ending = if last { 0 } else { rng.u8(..3) };
        if last || ending == 0 {
            outs.iter()
                .for_each(|out| drop(out.clone().allowing(if last { usize::MAX } else { rng.usize(..150) })));
        }
        let report = if last { run.close() } else { Report::default() };
        lost_to_power = 0;
        match ending {
            0 => {
                let report =
                    if last { report } else { run.end(run.pipeline.close_within(Duration::from_millis(15))) };
                for ((owed, out), line) in owed.iter_mut().zip(&outs).zip(&report.egress) {
                    assert!(owed.starts_with(&out.ids()), "seed {seed}");
                    owed.drain(..line.delivered as usize);
                    assert_eq!(owed.len() as u64, line.retained, "seed {seed}");
                }
            }
            1 => {
                let after_kill = restore(&image(folder.path()));
                _ = run.cancel();
                folder = after_kill;
            }
            _ => {
                run.sync();
                let synced = image(folder.path());
                lost_to_power = publish(&mut run, &mut owed, &mut rng);
                let after_cut = power_cut(&synced, &image(folder.path()), &mut rng);
                _ = run.cancel();
                folder = restore(&after_cut);
            }
        }
    }
    assert_eq!(owed, [[0u64; 0]; 2], "seed {seed}");
    [replayed, next as usize]
}

#[test]
fn every_egress_gets_what_a_list_says_it_is_owed_through_kills_and_power_cuts() {
    let seeds = std::env::var("MILLPOND_WAL_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let [replayed, published] =
        (0..seeds).map(history).fold([0; 2], |sum, each| [sum[0] + each[0], sum[1] + each[1]]);
    assert!(replayed > published);
}
