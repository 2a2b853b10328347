//! `millpond wal drain`: delivers what the write-ahead logs of a configuration hold.

use std::process::ExitCode;

use millpond_connectors::source::SourceOptions;
use millpond_connectors::wal;
use millpond_core::Result;

use super::args::ReportingArgs;
use super::status::{INCOMPLETE, wrong_call};
use super::supervise::Supervisor;
use crate::config::Config;
use crate::stream::StreamSettings;
use crate::streams::{OpenStream, Streams};

/// Runs each pipeline that has a log as a stream whose source is empty.
pub(super) fn run(mut config: Config, reporting: &ReportingArgs, skip_damage: bool) -> Result<ExitCode> {
    let supervisor = Supervisor::prepare(&mut config, reporting)?;
    let server = config.bind_metrics()?;
    let (mut streams, mut has_skipped_damage) = (Vec::new(), false);
    for pipeline in config.settings.pipelines() {
        let Some(log) = pipeline.durability else { continue };
        if !log.path.is_dir() {
            return Err(wrong_call(format!("there is no log in {}", log.path.display())));
        }
        if skip_damage {
            has_skipped_damage |= wal::salvage(log, &config.log)? > 0;
        }
        let settings = StreamSettings::new(SourceOptions::Memory { messages: Vec::new() });
        streams.push(OpenStream { settings, pipeline: config.open_pipeline(pipeline)? });
    }
    if streams.is_empty() {
        return Err(wrong_call("the configuration has no `durability` section"));
    }
    let status = supervisor.supervise(Streams::new(streams, server), |_, _| Vec::new())?;
    Ok(if has_skipped_damage { ExitCode::from(INCOMPLETE) } else { status })
}
