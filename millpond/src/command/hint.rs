//! The flags with which a run that stopped early can go on.
//!
//! A hint starts where the run stopped, so it delivers no row twice. There is none if rows before
//! that place are missing.

use std::collections::BTreeMap;
use std::path::Path;

use millpond_connectors::source::SourceOptions;
use millpond_core::{Error, ErrorKind, Report};

use crate::Config;
use crate::stream::{Ending, Outcome, StreamSettings};

/// How the run was called, which decides how a flag is spelt.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Call {
    Pipe,
    Run,
}

pub(super) fn is_bad_line(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Limit | ErrorKind::Conflict)
}

pub(super) fn hints(
    call: Call,
    config: &Config,
    outcomes: &BTreeMap<usize, Outcome>,
    report: &Report,
) -> Vec<String> {
    let streams = config.settings.stream_settings();
    let wrapped = outcomes.iter().filter_map(|(&index, outcome)| {
        let flags = decoder_flag(call, index, "records", outcome.wrapped_at.as_ref()?);
        // The rows of the two runs differ, so this hint starts from the beginning.
        let destination = if report.published > 0 { " and a new destination," } else { "" };
        Some(format!(
            "the input looks like records inside a wrapper; to make a row of each, repeat the command on \
             the same input{destination} with:{flags}"
        ))
    });
    wrapped.chain(ways_to_go_on(call, config, &streams, outcomes, report)).collect()
}

/// The flag that sets a key of a stream's `json_to_arrow` processor, which is always its first.
fn decoder_flag(call: Call, stream: usize, key: &str, value: &str) -> String {
    match call {
        Call::Pipe => format!(" --{} {}", key.replace('_', "-"), quoted(value)),
        Call::Run => {
            format!(" --set {}", quoted(&format!("streams.{stream}.pipeline.processors.0.{key}={value}")))
        }
    }
}

fn ways_to_go_on(
    call: Call,
    config: &Config,
    streams: &[StreamSettings],
    outcomes: &BTreeMap<usize, Outcome>,
    report: &Report,
) -> Vec<String> {
    let Some(from) = starts(call, config, streams, outcomes, report) else { return Vec::new() };
    let hint = |purpose: &str, flags: &str| {
        format!("{purpose}, repeat the command on the same input with:{from}{flags}")
    };

    let bad_line = outcomes.iter().find_map(|(&index, Outcome { ending, error, .. })| {
        Some((index, error.as_ref().filter(|error| is_bad_line(error) && *ending != Ending::Finished)?))
    });
    let Some((index, error)) = bad_line else {
        let can_go_on = report.unread.iter().any(|unread| unread.from.is_some());
        return Vec::from_iter((can_go_on && report.published > 0).then(|| hint("to go on", "")));
    };
    let (stream, mut hints) = (&config.settings.streams[index], Vec::new());
    if error.kind() == ErrorKind::Conflict && streams[index].decode.is_some() {
        let mut flags = decoder_flag(call, index, "on_conflict", "rescue");
        // The two processors must agree, and the file may give the setting to either.
        if call == Call::Run && streams[index].batch.is_some() {
            flags += &format!(" --set streams.{index}.pipeline.processors.1.on_conflict=rescue");
        }
        hints.push(hint("to keep such rows, with the odd value in the column `_rescued`", &flags));
    }
    if stream.error_output.is_none() {
        let file = rejects_file(streams);
        let flags = match call {
            Call::Pipe => format!(" --rejects {file}"),
            Call::Run => {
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
        if stream.egress.iter().any(|egress| matches!(egress.kind(), "parquet" | "delta")) {
            hints.push("a pin changes the type of a column, so use one only with a new destination".into());
        } else if call == Call::Pipe {
            hints.push(hint("to keep such lines and go on", " --on-conflict split"));
        }
    }
    hints
}

/// The flags that start each stream where it stopped, if nothing before that is missing.
fn starts(
    call: Call,
    config: &Config,
    streams: &[StreamSettings],
    outcomes: &BTreeMap<usize, Outcome>,
    report: &Report,
) -> Option<String> {
    if report.egress.iter().any(|egress| !egress.best_effort && egress.in_doubt + egress.lost > 0) {
        return None;
    }
    let mut flags = String::new();
    for (index, Outcome { ending, .. }) in outcomes {
        let from = match ending {
            Ending::Stopped => continue,
            Ending::Unread(_) if matches!(streams[*index].input, SourceOptions::Kafka(_)) => continue,
            Ending::Unread(unread) => unread.from.as_deref()?,
            Ending::Finished => "end",
        };
        flags += &match call {
            Call::Pipe => format!(" --from {}", quoted(from)),
            Call::Run => format!(" --set {}", quoted(&format!("streams.{index}.from={from}"))),
        };
    }
    // A Parquet file with a given name is never replaced.
    let egresses = config.settings.streams[0].egress.iter().enumerate();
    for (index, egress) in egresses.filter(|(_, egress)| call == Call::Pipe && egress.kind() == "parquet") {
        if let Some((path, _)) = egress.sink.path().filter(|(path, _)| Path::new(path.prefix()).is_file()) {
            let setting = format!("streams.0.egress.{index}.path={}", unused(&path.to_string()));
            flags += &format!(" --set {}", quoted(&setting));
        }
    }
    Some(flags)
}

/// The flag that makes the limit which `error` names four times as large, or as large as it can be.
fn raised_limit(stream: &StreamSettings, error: &Error) -> Option<String> {
    let is_named = |name| error.kind() == ErrorKind::Limit && error.key() == Some(&format!("limits.{name}"));
    let (name, value, most) =
        stream.limits().into_iter().find(|(name, value, most)| is_named(*name) && value < most)?;
    Some(format!(" --set limits.{name}={}", most.min(4 * value)))
}

/// A new file in the working folder. It is hidden if it could otherwise be taken for an input.
fn rejects_file(streams: &[StreamSettings]) -> String {
    let here = Path::new(".").canonicalize().unwrap_or_default();
    let may_list_it = |path: &String| {
        let fixed: std::path::PathBuf = Path::new(".")
            .join(path)
            .iter()
            .take_while(|part| !part.to_string_lossy().contains(['*', '?', '[']))
            .collect();
        fixed.canonicalize().is_ok_and(|folder| here.starts_with(folder))
    };
    let is_listed = |stream: &StreamSettings| matches!(&stream.input, SourceOptions::File { paths } if paths.iter().any(may_list_it));
    unused(if streams.iter().any(is_listed) { ".rejects.ndjson" } else { "rejects.ndjson" })
}

/// `path`, or if that exists, `path` with a number before its extension.
fn unused(path: &str) -> String {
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
fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
    if text.chars().all(is_plain) { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
