//! Watches a run: signals, the progress line, the summary and the exit status.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use indicatif::{BinaryBytes, HumanCount, ProgressBar, ProgressStyle};
use millpond_core::{Error, ErrorKind, Level, Logger, Report, Result};
use millpond_platform::catch_panic;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::args::ReportingArgs;
use super::report_files::{FinalReport, FlushLine, JsonFile};
use super::status::{INCOMPLETE, wrong_call};
use super::stderr::{self, say};
use crate::config::Config;
use crate::config::sinks::SinkConfig;
use crate::streams::Streams;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// How long a cancelled run is given to note where it stopped reading.
const CANCEL_GRACE: Duration = Duration::from_secs(1);

/// Streams or a replay, as the supervisor sees them.
pub(super) trait SupervisedRun: Send + Sync + 'static {
    /// Returns once the pipelines are closed.
    fn run(&self) -> Result<()>;
    fn stop(&self);
    fn cancel(&self) -> Result<()>;
    fn stats(&self) -> Report;
    fn bytes_read(&self) -> u64;
}

impl SupervisedRun for Streams {
    fn run(&self) -> Result<()> {
        Streams::run(self).or_else(Error::into_report).map(drop)
    }

    fn stop(&self) {
        Streams::stop(self);
    }

    fn cancel(&self) -> Result<()> {
        Streams::cancel(self).map(drop)
    }

    fn stats(&self) -> Report {
        Streams::stats(self)
    }

    fn bytes_read(&self) -> u64 {
        self.control.bytes_read()
    }
}

enum RunEvent {
    Signal,
    Done(Result<()>),
}

pub(super) struct Supervisor {
    progress: ProgressBar,
    report: Option<JsonFile>,
    flush_log: Option<Arc<JsonFile>>,
    quiet: bool,
}

impl Supervisor {
    /// Creates the files of `--report` and `--flush-log`, and gives `config` a logger that leaves the progress
    /// line intact.
    pub fn prepare(config: &mut Config, reporting: &ReportingArgs) -> Result<Self> {
        let report = reporting.report.as_deref().map(JsonFile::create).transpose()?;
        let flush_log = reporting.flush_log.as_deref().map(JsonFile::create).transpose()?.map(Arc::new);
        if let Some(file) = flush_log.clone() {
            config.on_flush = Some(Arc::new(move |egress, flush| file.write(&FlushLine::new(egress, flush))));
        }

        let writes_to_stdout =
            config.settings.egresses().any(|egress| matches!(egress.sink, SinkConfig::Stdout(_)));
        // Rows on the terminal would tear the progress line. indicatif also hides the line if standard error is
        // not a terminal.
        let rows_on_terminal = writes_to_stdout && std::io::stdout().is_terminal();
        let progress = if reporting.quiet || rows_on_terminal {
            ProgressBar::hidden()
        } else {
            ProgressBar::new_spinner()
        };
        progress.set_style(
            ProgressStyle::with_template("{elapsed_precise} {wide_msg}").expect("a valid template"),
        );
        let (line, logs_all) = (progress.clone(), stderr::has_times() && !reporting.quiet);
        config.log = Logger::new(move |level, message| {
            if level == Level::Warning {
                line.suspend(|| say(format_args!("warning: {message}")));
            } else if logs_all {
                say(message);
            }
        });
        if writes_to_stdout {
            millpond_connectors::sink::prepare_stdout(&config.log)?;
        }
        Ok(Self { progress, report, flush_log, quiet: reporting.quiet })
    }

    /// Runs `job`, and writes the report and the summary. `hints` says how to go on after a failure.
    pub fn supervise(
        self,
        job: impl SupervisedRun,
        hints: impl FnOnce(&Report, Option<&Error>) -> Vec<String>,
    ) -> Result<ExitCode> {
        let (started, job) = (Instant::now(), Arc::new(job));
        let (sender, events) = unbounded();
        forward_signals(sender.clone())?;
        let running = job.clone();
        spawn(move || {
            let outcome = catch_panic("the run", || running.run());
            let _ = sender.send(RunEvent::Done(outcome));
        })?;
        let outcome = self.wait(&*job, &events);
        self.progress.finish_and_clear();

        let mut report = job.stats();
        let stopped =
            || Error::new(ErrorKind::Interrupted, "a signal stopped the run before the end of its input");
        let error = outcome.err().or_else(|| (!report.unread.is_empty()).then(stopped));
        if let Some(file) = &self.report {
            file.write(&FinalReport { report: &report, error: error.as_ref().map(Error::message) });
        }
        let complete = report.is_complete();
        let hints = hints(&report, error.as_ref());
        let mut errors = Vec::from_iter(error);
        // The egresses' errors are taken out of the report, so that the summary does not repeat them.
        for error in report.egress.iter_mut().filter_map(|egress| egress.error.take()) {
            let lists_it =
                |report: &Report| report.egress.iter().any(|line| line.error.as_ref() == Some(&error));
            let is_covered =
                errors.iter().any(|other| other.stems_from(&error) || other.report().is_some_and(lists_it));
            if !is_covered {
                errors.push(error);
            }
        }
        errors.extend(
            self.report.iter().chain(self.flush_log.as_deref()).filter_map(|file| file.outcome().err()),
        );

        errors.iter().for_each(|error| say(format_args!("error: {error}")));
        hints.iter().for_each(|hint| stderr::hint(hint));
        let failed = !complete || !errors.is_empty();
        if failed || !self.quiet {
            say(format_args!("{report} ({:.2} s)", started.elapsed().as_secs_f64()));
        }
        Ok(if failed { ExitCode::from(INCOMPLETE) } else { ExitCode::SUCCESS })
    }

    fn wait(&self, job: &impl SupervisedRun, events: &Receiver<RunEvent>) -> Result<()> {
        let mut stopped = false;
        loop {
            // With no line to draw, an idle run does not wake up.
            let event = if self.progress.is_hidden() {
                events.recv().ok()
            } else {
                events.recv_timeout(PROGRESS_INTERVAL).ok()
            };
            match event {
                Some(RunEvent::Done(outcome)) => return outcome,
                Some(RunEvent::Signal) if stopped => {
                    job.cancel()?;
                    let _ = events.recv_timeout(CANCEL_GRACE);
                    return Err(Error::new(ErrorKind::Cancelled, "cancelled by a second signal"));
                }
                Some(RunEvent::Signal) => {
                    stopped = true;
                    job.stop();
                    self.progress.suspend(|| say("draining; a second signal cancels"));
                }
                None => self.progress.set_message(progress_line(&job.stats(), job.bytes_read())),
            }
        }
    }
}

fn progress_line(report: &Report, bytes_read: u64) -> String {
    let pending: u64 = report.egress.iter().map(|egress| egress.pending + egress.in_doubt).sum();
    let [published, rejected, pending] = [report.published, report.rejected, pending].map(HumanCount);
    format!(
        "{} read, {published} published, {rejected} rejected, {pending} not yet confirmed",
        BinaryBytes(bytes_read)
    )
}

fn forward_signals(events: Sender<RunEvent>) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])
        .map_err(|error| wrong_call(format!("cannot handle signals: {error}")))?;
    spawn(move || signals.forever().for_each(|_| drop(events.send(RunEvent::Signal))))
}

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let started = millpond_platform::os::thread("millpond-run").spawn(work);
    started
        .map(drop)
        .map_err(|error| Error::new(ErrorKind::Source, format!("cannot start a thread: {error}")))
}
