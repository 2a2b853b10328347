//! Hints that give the flags with which a run that stopped early can go on.
//!
//! A hint starts where the run stopped, so it delivers no row twice. No hint is given if rows
//! before that place are missing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use millpond_connectors::source::SourceOptions;
use millpond_core::{Error, ErrorKind, Report};

use crate::config::Config;
use crate::stream::{InputCoverage, StreamOutcome, StreamSettings};

/// The subcommand that started the run, which decides how a flag is spelt.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subcommand {
    Pipe,
    Run,
}

pub(super) fn is_bad_line(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Limit | ErrorKind::Conflict)
}

pub(super) fn hints(
    subcommand: Subcommand,
    config: &Config,
    outcomes: &BTreeMap<usize, StreamOutcome>,
    report: &Report,
) -> Vec<String> {
    let streams = Vec::from_iter(config.settings.streams.iter().map(|stream| stream.settings.clone()));
    let wrapped = outcomes.iter().filter_map(|(&index, outcome)| {
        let flags = decoder_flag(subcommand, index, "records", outcome.wrapped_at.as_ref()?);
        // The rows of the two runs differ, so this hint starts from the beginning.
        let destination = if report.published > 0 { " and a new destination," } else { "" };
        Some(format!(
            "the input looks like records inside a wrapper; to make a row of each, repeat the command on \
             the same input{destination} with:{flags}"
        ))
    });
    wrapped.chain(ways_to_go_on(subcommand, config, &streams, outcomes, report)).collect()
}

/// The flag that sets a key of a stream's `json_to_arrow` processor, which is always its first.
fn decoder_flag(subcommand: Subcommand, stream: usize, key: &str, value: &str) -> String {
    match subcommand {
        Subcommand::Pipe => format!(" --{} {}", key.replace('_', "-"), shell_word(value)),
        Subcommand::Run => {
            format!(" --set {}", shell_word(&format!("streams.{stream}.pipeline.processors.0.{key}={value}")))
        }
    }
}

fn ways_to_go_on(
    subcommand: Subcommand,
    config: &Config,
    streams: &[StreamSettings],
    outcomes: &BTreeMap<usize, StreamOutcome>,
    report: &Report,
) -> Vec<String> {
    let Some(from) = start_flags(subcommand, config, streams, outcomes, report) else { return Vec::new() };
    let hint = |purpose: &str, flags: &str| {
        format!("{purpose}, repeat the command on the same input with:{from}{flags}")
    };

    let mut unfinished = outcomes.iter().filter(|(_, outcome)| outcome.coverage != InputCoverage::Finished);
    let bad_line = unfinished.find_map(|(&index, outcome)| {
        let error = outcome.error.as_ref()?;
        is_bad_line(error).then_some((index, error))
    });
    let Some((index, error)) = bad_line else {
        let can_go_on = report.unread.iter().any(|unread| unread.from.is_some());
        return Vec::from_iter((can_go_on && report.published > 0).then(|| hint("to go on", "")));
    };
    let (stream, mut hints) = (&config.settings.streams[index], Vec::new());
    if error.kind() == ErrorKind::Conflict && streams[index].decode.is_some() {
        let mut flags = decoder_flag(subcommand, index, "on_conflict", "rescue");
        // The two processors must agree, and the file may give the setting to either.
        if subcommand == Subcommand::Run && streams[index].batch.is_some() {
            flags += &format!(" --set streams.{index}.pipeline.processors.1.on_conflict=rescue");
        }
        hints.push(hint("to keep such rows, with the odd value in the column `_rescued`", &flags));
    }
    if stream.error_output.is_none() {
        let file = rejects_file(streams);
        let flags = match subcommand {
            Subcommand::Pipe => format!(" --rejects {file}"),
            Subcommand::Run => {
                let key = format!("streams.{index}.error_output");
                format!(" --set {key}.type=jsonl --set {key}.path={file}")
            }
        };
        hints.push(hint("to set such lines aside and go on", &flags));
    }
    if let Some(flag) = raised_limit(&streams[index], error) {
        hints.push(hint("to raise the limit and go on", &flag));
    }
    if error.kind() == ErrorKind::Conflict {
        // The files of one Parquet folder or Delta table must agree on a column's type.
        if stream.egress.iter().any(|egress| matches!(egress.sink.type_name(), "parquet" | "delta")) {
            hints.push("a pin changes the type of a column, so use one only with a new destination".into());
        } else if subcommand == Subcommand::Pipe {
            hints.push(hint("to keep such lines and go on", " --on-conflict split"));
        }
    }
    hints
}

/// The flags that start each stream where it stopped, if no row before that place is missing.
fn start_flags(
    subcommand: Subcommand,
    config: &Config,
    streams: &[StreamSettings],
    outcomes: &BTreeMap<usize, StreamOutcome>,
    report: &Report,
) -> Option<String> {
    if report.egress.iter().any(|egress| !egress.best_effort && egress.in_doubt + egress.lost > 0) {
        return None;
    }
    let mut flags = String::new();
    for (index, StreamOutcome { coverage, .. }) in outcomes {
        let from = match coverage {
            InputCoverage::Stopped => continue,
            InputCoverage::Unread(_) if matches!(streams[*index].input, SourceOptions::Kafka(_)) => continue,
            InputCoverage::Unread(unread) => unread.from.as_deref()?,
            InputCoverage::Finished => "end",
        };
        flags += &match subcommand {
            Subcommand::Pipe => format!(" --from {}", shell_word(from)),
            Subcommand::Run => format!(" --set {}", shell_word(&format!("streams.{index}.from={from}"))),
        };
    }
    // A Parquet file with a given name is never replaced.
    let egresses = config.settings.streams[0].egress.iter().enumerate();
    for (index, egress) in
        egresses.filter(|(_, egress)| subcommand == Subcommand::Pipe && egress.sink.type_name() == "parquet")
    {
        if let Some(path) = egress.sink.templates().first().filter(|path| Path::new(path.prefix()).is_file())
        {
            let setting = format!("streams.0.egress.{index}.path={}", unused_path(&path.to_string()));
            flags += &format!(" --set {}", shell_word(&setting));
        }
    }
    Some(flags)
}

/// The flag that makes the limit which `error` names four times as large, or as large as it can be.
fn raised_limit(stream: &StreamSettings, error: &Error) -> Option<String> {
    let name = error.key()?.strip_prefix("limits.").filter(|_| error.kind() == ErrorKind::Limit)?;
    let limit = stream
        .message_limits()
        .into_iter()
        .find(|limit| limit.name == name && limit.value < limit.largest)?;
    Some(format!(" --set limits.{name}={}", limit.largest.min(4 * limit.value)))
}

/// The name of a new file in the working folder. The name starts with a dot if a stream could otherwise take
/// the file for an input.
fn rejects_file(streams: &[StreamSettings]) -> String {
    let working_folder = Path::new(".").canonicalize().unwrap_or_default();
    let covers_working_folder = |input: &String| {
        let input = Path::new(".").join(input);
        let before_glob = input.iter().take_while(|part| !part.to_string_lossy().contains(['*', '?', '[']));
        PathBuf::from_iter(before_glob).canonicalize().is_ok_and(|folder| working_folder.starts_with(folder))
    };
    let is_listed = |stream: &StreamSettings| match &stream.input {
        SourceOptions::File { paths } => paths.iter().any(covers_working_folder),
        _ => false,
    };
    unused_path(if streams.iter().any(is_listed) { ".rejects.ndjson" } else { "rejects.ndjson" })
}

/// `path`, or if that exists, `path` with a number before its extension.
fn unused_path(path: &str) -> String {
    let (stem, extension) = path.split_at(path.rfind('.').unwrap_or(path.len()));
    let mut candidate = path.to_owned();
    for number in 2u64.. {
        if !Path::new(&candidate).exists() {
            break;
        }
        candidate = format!("{stem}-{number}{extension}");
    }
    candidate
}

/// `text` as one word of a shell.
fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
    if text.chars().all(is_plain) { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
