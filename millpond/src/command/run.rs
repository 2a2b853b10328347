//! Runs the streams of a configuration, for `millpond run` and `millpond pipe`.

use std::process::ExitCode;

use millpond_connectors::source::Output;
use millpond_core::Result;

use super::args::{ConfigFile, ReportingArgs};
use super::hint::{Subcommand, hints};
use super::status::wrong_call;
use super::supervise::Supervisor;
use crate::config::Config;

pub(super) fn run_streams(
    mut config: Config,
    reporting: &ReportingArgs,
    subcommand: Subcommand,
) -> Result<ExitCode> {
    if config.settings.streams.is_empty() {
        return Err(wrong_call(
            "there are no `streams` to run; `egress` alone is for a host or `millpond replay`",
        ));
    }
    check_inputs(&config, reporting)?;
    let supervisor = Supervisor::prepare(&mut config, reporting)?;
    let streams = config.open_streams()?;
    // An output that has just been made may lie in a folder that is an input.
    check_inputs(&config, reporting)?;
    let control = streams.control.clone();
    supervisor.supervise(streams, |report, _| hints(subcommand, &config, &control.outcomes(), report))
}

/// Refuses an input that is missing, or that is an output too. A report would replace such an input, and a
/// sink that appends to it would never let it end.
fn check_inputs(config: &Config, reporting: &ReportingArgs) -> Result<()> {
    let streams = || config.settings.streams.iter().map(|stream| &stream.settings);
    let outputs = streams().flat_map(|stream| &stream.selection.outputs);
    let sink_files = outputs.filter(|output| matches!(output, Output::File(_))).cloned();
    let written_files = Vec::from_iter(sink_files.chain(reporting.outputs()));
    streams().try_for_each(|stream| {
        let mut selection = stream.selection.clone();
        selection.outputs.extend_from_slice(&written_files);
        selection.check(&stream.input)
    })
}

/// The first line of a service's log.
pub(super) fn describe_start(file: &ConfigFile, config: &Config) -> String {
    let egresses = config.settings.streams.iter().flat_map(|stream| &stream.egress);
    let names = Vec::from_iter(egresses.map(|egress| format!("{:?}", egress.name))).join(", ");
    let (version, process) = (env!("CARGO_PKG_VERSION"), std::process::id());
    format!(
        "version {version} is starting {} as process {process}, with the egresses {names}",
        file.file.display()
    )
}
