//! Full and read-only disks, folders that vanish, closed pipes, and `kill -9`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::{env, fs};

use millpond_core::{ErrorKind, Flush, Result, Ticket};

use super::*;

/// This variable is set when a test runs itself again as a child process. Its value is the child's argument.
const CHILD: &str = "MILLPOND_TEST_CHILD";

/// Makes `command` run the calling test again.
fn this_test(mut command: Command, argument: impl AsRef<std::ffi::OsStr>) -> Command {
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]).env(CHILD, argument);
    command
}

fn child(argument: impl AsRef<std::ffi::OsStr>) -> Command {
    this_test(Command::new(env::current_exe().unwrap()), argument)
}

/// Runs `test` in a child process whose temporary folder is a private file system of 1 MiB.
pub(crate) fn on_a_small_disk(test: impl FnOnce()) {
    on_a_disk_of("1m", test);
}

fn on_a_disk_of(size: &str, test: impl FnOnce()) {
    if env::var_os(CHILD).is_some() {
        return test();
    }
    let disk = tempfile::tempdir().unwrap();
    let mounted = |program: &Path| {
        let mut command = Command::new("unshare");
        let script = &format!(r#"mount -t tmpfs -o size={size} tmpfs "$TMPDIR" && exec "$@""#);
        command.args(["-Urm", "sh", "-c", script, "sh"]).arg(program).env("TMPDIR", disk.path());
        command
    };
    if !mounted(Path::new("true")).output().is_ok_and(|output| output.status.success()) {
        return crate::skip("this system does not let a test mount a small disk");
    }
    let output = this_test(mounted(&env::current_exe().unwrap()), "").output().unwrap();
    let passed = String::from_utf8_lossy(&output.stdout).contains(" 1 passed");
    assert!(passed, "{}", String::from_utf8_lossy(&output.stderr));
}

type OpenSink = fn(&SinkFixture) -> Box<dyn Sink>;

/// A sink of each kind. Rolled files are small, so that a fault can hit every step of a roll.
fn sinks() -> Vec<OpenSink> {
    vec![
        |fixture| fixture.jsonl("lake/out.ndjson", |_| {}),
        |fixture| fixture.jsonl("lake/", |options| options.rolling.max_file_rows = Some(700)),
        #[cfg(feature = "parquet")]
        |fixture| {
            fixture.parquet("lake/", |options| {
                (options.rolling.max_file_rows, options.row_group_rows) = (Some(700), 200)
            })
        },
    ]
}

/// Passes calls on to a sink, and counts its transient errors.
struct CountsFailures {
    sink: Box<dyn Sink>,
    failures: Arc<Mutex<usize>>,
}

impl CountsFailures {
    fn count(&self, result: Result<()>) -> Result<()> {
        result.inspect_err(|error| *self.failures.lock() += usize::from(error.kind() == ErrorKind::Transient))
    }
}

impl Sink for CountsFailures {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        let result = self.sink.write(flush, ticket);
        self.count(result)
    }

    fn sync(&mut self) -> Result<()> {
        let result = self.sink.sync();
        self.count(result)
    }
}

/// Fills the small disk except for `free` bytes, pushes 5,000 rows, and waits until `sink` has failed twice.
fn write_until_full(
    fixture: &SinkFixture,
    sink: Box<dyn Sink>,
    free: usize,
    drain_stall: Duration,
) -> (RunningPipeline, tempfile::NamedTempFile) {
    let ballast = tempfile::NamedTempFile::new().unwrap();
    fs::write(&ballast, vec![1; (1 << 20) - free]).unwrap();
    let failures = Arc::new(Mutex::new(0));
    let sink = Box::new(CountsFailures { sink, failures: failures.clone() });
    let mut running = fixture.run_with(sink, |options| {
        (options.egress[0].batching.pass_through, options.egress[0].batching.drain_stall) =
            (true, drain_stall);
    });
    (0..5).for_each(|flush| running.push("t", noise(flush * 1000..flush * 1000 + 1000)));
    wait_until(|| *failures.lock() >= 2);
    (running, ballast)
}

#[test]
fn a_full_disk_delays_rows_and_neither_loses_nor_doubles_one() {
    on_a_small_disk(|| {
        for (sink, free) in
            sinks().into_iter().flat_map(|sink| [0, 12 << 10, 80 << 10].map(|free| (sink, free)))
        {
            let fixture = SinkFixture::new();
            let (running, ballast) =
                write_until_full(&fixture, sink(&fixture), free, Duration::from_secs(30));
            drop(ballast);
            running.finish();
            assert_eq!((fixture.ids(), fixture.open_files()), (Vec::from_iter(0..5000), 0));
        }
    });
}

#[cfg(feature = "parquet")]
#[test]
fn a_large_file_goes_on_from_where_the_disk_was_full() {
    on_a_disk_of("8m", || {
        let (fixture, ballast) = (SinkFixture::new(), tempfile::NamedTempFile::new().unwrap());
        fs::write(&ballast, vec![1; 6 << 20]).unwrap();
        let failures = Arc::new(Mutex::new(0));
        let sink = fixture.parquet("lake/", |options| options.row_group_rows = 50_000);
        let mut running = fixture.run(Box::new(CountsFailures { sink, failures: failures.clone() }));
        running.push("t", noise(0..120_000));
        running.push("t", batch([("id", integers([120_000])), ("late", integers([1]))]));
        let closing = std::thread::spawn(move || running.finish());
        wait_until(|| *failures.lock() >= 2);
        drop(ballast);
        closing.join().unwrap();
        assert_eq!((fixture.files().len(), fixture.ids()), (1, Vec::from_iter(0..=120_000)));
    });
}

#[test]
fn rows_past_the_budget_end_their_files_where_a_spill_file_would_leave_them_no_room() {
    on_a_disk_of("200m", || {
        let fixture = SinkFixture::new();
        let mut running = fixture.run(fixture.jsonl("{p}/", |options| options.rolling.max_open_files = 1));
        let text = "x".repeat(1 << 20);
        (0..140)
            .for_each(|n| running.push("t", batch([("p", integers([n.min(1)])), ("text", texts([&text]))])));
        running.finish();
        let sizes: Vec<_> = fixture.files().iter().map(|file| file.metadata().unwrap().len() >> 20).collect();
        assert_eq!((sizes.len(), sizes.iter().sum::<u64>()), (3, 140));
    });
}

#[test]
fn a_disk_that_stays_full_has_only_whole_files_with_every_confirmed_row() {
    on_a_small_disk(|| {
        for sink in sinks() {
            let fixture = SinkFixture::new();
            let (running, _ballast) =
                write_until_full(&fixture, sink(&fixture), 100 << 10, Duration::from_millis(100));
            let report = running.close();
            wait_until(|| fixture.open_files() == 0);
            // An appended file may be in the middle of a last attempt.
            wait_until(|| fixture.files().iter().all(|file| file.metadata().unwrap().len() < 90 << 10));
            let ids = fixture.ids();
            assert!(
                ids.iter().copied().eq(0..ids.len() as i64)
                    && (report.delivered..5000).contains(&(ids.len() as u64))
            );
            assert!(report.error.as_ref().unwrap().message().contains("No space left"), "{report:?}");
        }
    });
}

#[test]
fn a_read_only_disk_fails_the_egress_in_a_run_and_the_sink_at_open() {
    let remount = |mode: &str| {
        let mut mount = Command::new("mount");
        assert!(
            mount
                .args(["-o", &format!("remount,bind,{mode}")])
                .arg(env::temp_dir())
                .status()
                .unwrap()
                .success()
        );
    };
    on_a_small_disk(|| {
        for sink in sinks() {
            let fixture = SinkFixture::new();
            let mut running = fixture.run(sink(&fixture));
            running.push("t", ids(0..3));
            running.publisher.flush().unwrap();
            remount("ro");
            running.push("t", ids(3..5));
            let report = running.close();
            assert!(report.delivered == 3 && report.error.unwrap().message().contains("Read-only"));
            let error =
                sink::jsonl(&JsonlOptions::new(fixture.template("lake/")), &fixture.log).err().unwrap();
            assert!(error.message().contains("Read-only"), "{error}");
            remount("rw");
        }
    });
}

#[test]
fn a_folder_that_vanishes_is_made_again_unless_it_took_rows_with_it() {
    for (index, sink) in sinks().into_iter().enumerate() {
        let (is_appended, is_parquet) = (index == 0, index == 2);
        let fixture = SinkFixture::new();
        let mut running = fixture.run(sink(&fixture));
        fs::remove_dir_all(fixture.path("lake")).unwrap();
        running.push("t", ids(0..3));
        running.publisher.flush().unwrap();
        assert_eq!(fixture.ids(), [0, 1, 2]);

        fs::remove_dir_all(fixture.path("lake")).unwrap();
        running.push("t", ids(0..300));
        if is_appended {
            wait_until(|| fixture.files().iter().any(|file| file.metadata().unwrap().len() > 0));
        } else if is_parquet {
            wait_until(|| running.stats().batches == 2);
        } else {
            wait_until(|| fixture.open_files() == 1);
        }
        _ = fs::remove_dir_all(fixture.path("lake"));
        let report = running.close();
        if is_appended {
            assert_eq!((report.delivered, report.in_doubt), (3, 300));
            assert!(report.error.unwrap().message().contains("was removed while it was being written"));
        } else {
            assert_eq!((report.delivered, fixture.ids()), (303, Vec::from_iter(0..300)));
        }
    }
}

#[test]
fn hidden_files_of_dead_writers_are_removed_at_open_and_no_others() {
    let fixture = SinkFixture::new();
    fs::create_dir_all(fixture.path("lake/p=1")).unwrap();
    let leave = |name: &str, age: u64| {
        let path = fixture.path("lake/p=1").join(name);
        let file = fs::File::create(&path).unwrap();
        file.set_modified(std::time::SystemTime::now() - Duration::from_secs(age)).unwrap();
        (path, file)
    };
    let hidden = |digit| format!(".20260102T030405.678901Z-3f9a0c1d5e7b2a6{digit}.tmp");
    leave(&hidden(0), 3600);
    let kept = [leave(&hidden(1), 3600), leave(&hidden(2), 1), leave(".notes.tmp", 3600)];
    kept[0].1.lock().unwrap();
    drop(fixture.jsonl("lake/p={p}/", |_| {}));
    assert_eq!(fixture.files(), kept.map(|(path, _)| path));
}

#[test]
fn standard_output_gets_every_line_and_a_reader_that_leaves_is_an_error() {
    if env::var_os(CHILD).is_some() {
        let mut running = SinkFixture::new().run(sink::stdout());
        running.push("t", noise(0..20_000));
        eprintln!("{:?}", running.close().error);
        std::process::exit(0);
    }
    let mut child = child("").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let rows = lines.filter_map(|line| serde_json::from_str::<Value>(&line[line.find('{')?..]).ok());
    assert!(rows.take(5000).map(|row| row["id"].as_i64().unwrap()).eq(0..5000));
    let said = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("cannot write to standard output: Broken pipe"), "{said}");
}

/// Writes small rolled files for ever, and prints how many rows are confirmed.
fn write_until_killed(folder: &Path, as_parquet: bool) -> ! {
    let fixture = SinkFixture::new();
    let template = Template::parse(&format!("{}/", folder.display())).unwrap();
    let mut options = JsonlOptions::new(template);
    options.rolling.max_file_rows = Some(50);
    let sink = match as_parquet {
        #[cfg(feature = "parquet")]
        true => {
            let mut parquet = sink::ParquetOptions::new(options.path);
            (parquet.rolling, parquet.row_group_rows) = (options.rolling, 20);
            sink::parquet(&parquet, &fixture.log)
        }
        _ => sink::jsonl(&options, &fixture.log),
    };
    let mut running = fixture.run_with(sink.unwrap(), |options| {
        (options.egress[0].batching.pass_through, options.egress[0].batching.max_queued_batches) = (true, 2);
    });
    for start in (0..).step_by(30) {
        running.push("t", noise(start..start + 30));
        eprintln!("{}", running.stats().delivered);
    }
    unreachable!()
}

#[test]
fn after_each_of_200_kills_every_final_file_is_whole_and_no_confirmed_row_is_missing() {
    if let Some(kind) = env::var_os(CHILD) {
        write_until_killed(&env::temp_dir().join("lake"), kind == "parquet");
    }
    let mut random = fastrand::Rng::with_seed(9);
    let (mut unconfirmed, mut confirmed) = (0, 0);
    for kill in 0..200 {
        let fixture = SinkFixture::new();
        let mut command = child(["jsonl", "parquet"][kill % 2]);
        command.env("TMPDIR", fixture.folder.path()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut counts = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let mut delivered: usize = counts.nth(random.usize(..10)).unwrap().parse().unwrap();
        std::thread::sleep(Duration::from_micros(random.u64(..2000)));
        child.kill().unwrap();
        child.wait().unwrap();
        delivered = counts.filter_map(|count| count.parse().ok()).fold(delivered, usize::max);

        let ids = fixture.ids();
        assert!(ids.len() == 50 * fixture.files().len() && ids.len() >= delivered, "kill {kill}");
        assert!(ids.iter().copied().eq(0..ids.len() as i64), "kill {kill}");
        unconfirmed += ids.len() - delivered;
        confirmed += delivered;
    }
    assert!(unconfirmed > 0 && confirmed > 0, "the kills came too early to show anything");
}
