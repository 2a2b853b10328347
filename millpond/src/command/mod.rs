//! The `millpond` command. Data goes to standard output, and all else to standard error.

mod account;
mod args;
mod check;
mod hint;
mod lines;
mod pipe;
mod replay;
mod supervise;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use millpond_connectors::source::Output;
use millpond_core::{Error, ErrorKind, Result};

use self::args::{Account, Arguments, Command, ConfigFile, Overrides, Wal};
use self::hint::Call;
use self::lines::say;
use self::supervise::Supervisor;
use crate::stream::StreamSettings;
use crate::{Builder, Config};

const INCOMPLETE: u8 = 1;
const WRONG_CALL: u8 = 2;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    // An error that comes this far arose before any record was read.
    execute(Arguments::parse().command).unwrap_or_else(|error| {
        say(format_args!("error: {error}"));
        ExitCode::from(WRONG_CALL)
    })
}

fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Pipe(pipe) => {
            accounted(&pipe.account, pipe::config(&pipe), |config| run(config, &pipe.account, Call::Pipe))
        }
        Command::Run { file, account } => {
            if !io::stderr().is_terminal() {
                lines::add_times();
            }
            let config = file.builder().and_then(|builder| builder.build());
            accounted(&account, config, |config| {
                if lines::has_times() && !account.quiet {
                    say(describe_start(&file, &config));
                }
                run(config, &account, Call::Run)
            })
        }
        Command::Replay(replay) => {
            accounted(&replay.account, replay::config(&replay), |config| replay::run(config, &replay))
        }
        Command::Check(file) => {
            let config = file.builder()?.build()?;
            config.rehearse().map_err(|error| error.at(file.file.display()))?;
            Ok(print(check::describe(&config).as_bytes()))
        }
        Command::Wal(Wal::Inspect { dir }) => {
            let (text, sound) = millpond_connectors::wal::inspect(&dir)?;
            let printed = print(text.as_bytes());
            Ok(if sound { printed } else { ExitCode::from(INCOMPLETE) })
        }
        Command::Wal(Wal::Drain { file, skip_damage, account }) => {
            let config = file.builder().and_then(|mut builder| builder.without_host_predicates().build());
            accounted(&account, config, |mut config| {
                let supervisor = Supervisor::prepare(&mut config, &account)?;
                let (logs, damaged) = config.open_logs(skip_damage)?;
                let status = supervisor.supervise(logs, |_, _| Vec::new())?;
                Ok(if damaged { ExitCode::from(INCOMPLETE) } else { status })
            })
        }
        Command::Schema => Ok(print(Config::json_schema().as_bytes())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "millpond", &mut script);
            Ok(print(&script))
        }
    }
}

/// Does `work`. If that cannot start, the report says why.
fn accounted(
    account: &Account,
    config: Result<Config>,
    work: impl FnOnce(Config) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let egresses = config.iter().flat_map(|config| config.settings.egresses());
    let names = Vec::from_iter(egresses.map(|egress| egress.name.clone()));
    let with_metrics = |config: Config| config.with_metrics_flag(account.metrics.as_deref());
    config.and_then(with_metrics).and_then(work).inspect_err(|error| {
        if let Some(path) = &account.report {
            account::report_failed_start(path, names, error);
        }
    })
}

/// The first line of a service's log.
fn describe_start(file: &ConfigFile, config: &Config) -> String {
    let egresses = config.settings.streams.iter().flat_map(|stream| &stream.egress);
    let names = Vec::from_iter(egresses.map(|egress| format!("{:?}", egress.name))).join(", ");
    let (version, process) = (env!("CARGO_PKG_VERSION"), std::process::id());
    format!(
        "version {version} is starting {} as process {process}, with the egresses {names}",
        file.file.display()
    )
}

fn run(mut config: Config, account: &Account, call: Call) -> Result<ExitCode> {
    let settings = config.settings.stream_settings();
    if settings.is_empty() {
        return Err(wrong_call(
            "there are no `streams` to run; `egress` alone is for a host or `millpond replay`",
        ));
    }
    check_inputs(&settings, account)?;
    let supervisor = Supervisor::prepare(&mut config, account)?;
    let streams = config.open_streams()?;
    // An output that has just been made may lie in a folder that is an input.
    check_inputs(&settings, account)?;
    let control = streams.control.clone();
    supervisor.supervise(streams, |report, _| hint::hints(call, &config, &control.outcomes(), report))
}

/// Refuses an input that is missing, or that is an output too: a report would replace it, and a
/// sink that appends to it would never let it end.
fn check_inputs(streams: &[StreamSettings], account: &Account) -> Result<()> {
    let outputs = streams.iter().flat_map(|stream| &stream.selection.outputs);
    let files = Vec::from_iter(
        outputs.filter(|output| matches!(output, Output::File(_))).cloned().chain(account.outputs()),
    );
    streams.iter().try_for_each(|stream| {
        let mut selection = stream.selection.clone();
        selection.outputs.extend_from_slice(&files);
        selection.check(&stream.input)
    })
}

impl Account {
    fn outputs(&self) -> impl Iterator<Item = Output> {
        [&self.report, &self.flush_log].into_iter().flatten().map(|path| Output::file(path))
    }
}

impl ConfigFile {
    fn builder(&self) -> Result<Builder> {
        let mut builder = Builder::from_file(&self.file)?;
        self.overrides.apply(&mut builder);
        Ok(builder)
    }
}

impl Overrides {
    fn apply(&self, builder: &mut Builder) {
        for (key, value) in &self.set {
            builder.set(key, value);
        }
    }
}

fn wrong_call(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

fn print(bytes: &[u8]) -> ExitCode {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("error: cannot write to standard output: {error}"));
            ExitCode::from(INCOMPLETE)
        }
    }
}
