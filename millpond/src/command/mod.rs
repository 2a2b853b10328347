//! The `millpond` command. Data goes to standard output, and everything else to standard error.

mod args;
mod check;
mod drain;
mod hint;
mod pipe;
mod replay;
mod report_files;
mod run;
mod status;
mod stderr;
mod supervise;
mod trace;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use millpond_core::Result;

use self::args::{Arguments, Command, ReportingArgs, WalCommand};
use self::hint::Subcommand;
use self::run::{describe_start, run_streams};
use self::status::{INCOMPLETE, WRONG_CALL, wrong_call};
use self::stderr::say;
use crate::config::Config;
use crate::config::metrics::MetricsConfig;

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
        Command::Pipe(pipe) => start(&pipe.reporting, pipe::config(&pipe), |config| {
            run_streams(config, &pipe.reporting, Subcommand::Pipe)
        }),
        Command::Run { file, reporting } => {
            if !io::stderr().is_terminal() {
                stderr::add_times();
            }
            let config = file.builder().and_then(|builder| builder.build());
            start(&reporting, config, |config| {
                if stderr::has_times() && !reporting.quiet {
                    say(describe_start(&file, &config));
                }
                run_streams(config, &reporting, Subcommand::Run)
            })
        }
        Command::Replay(replay) => {
            start(&replay.reporting, replay::config(&replay), |config| replay::run(config, &replay))
        }
        Command::Check(file) => {
            let config = file.builder()?.build()?;
            check::open_without_sinks(&config).map_err(|error| error.at(file.file.display()))?;
            Ok(print(check::describe(&config).as_bytes()))
        }
        Command::Wal(WalCommand::Inspect { dir }) => {
            let (text, is_undamaged) = millpond_connectors::wal::inspect(&dir)?;
            let printed = print(text.as_bytes());
            Ok(if is_undamaged { printed } else { ExitCode::from(INCOMPLETE) })
        }
        Command::Wal(WalCommand::Drain { file, skip_damage, reporting }) => {
            let config = file.builder().and_then(|mut builder| builder.without_host_predicates().build());
            start(&reporting, config, |config| drain::run(config, &reporting, skip_damage))
        }
        Command::Schema => Ok(print(Config::json_schema().as_bytes())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "millpond", &mut script);
            Ok(print(&script))
        }
    }
}

/// Applies `--metrics` to the configuration and calls `run`. If the run cannot start, the file of `--report`
/// says why.
fn start(
    reporting: &ReportingArgs,
    config: Result<Config>,
    run: impl FnOnce(Config) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let egresses = config.iter().flat_map(|config| config.settings.egresses());
    let names = Vec::from_iter(egresses.map(|egress| egress.name.clone()));
    let status = config.and_then(|mut config| {
        if let Some(address) = &reporting.metrics {
            let metrics = MetricsConfig::listening_at(address);
            config.settings.metrics =
                Some(metrics.map_err(|problem| wrong_call(format!("--metrics: {problem}")))?);
        }
        run(config)
    });
    if let (Err(error), Some(path)) = (&status, &reporting.report) {
        report_files::report_failed_start(path, names, error);
    }
    status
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
