//! YAML as people write it, and as they get it wrong.

use std::fs;
use std::path::Path;

use millpond::{Builder, Config, ErrorKind};

const PLAIN: &str = "\
batching:
  batch_size: 10000
  flush_interval: 0.5
egress:
  - type: jsonl
    path: out.ndjson
";

const EVERYTHING: &str = r#"
simulation: {factor: 0, logical_start_time: -7d, go_live_at: now, lag_monitor_interval: ~}
batching: {batch_size: 7, max_queued_bytes: 1MB, on_full: drop}
limits: {max_line_bytes: 1GiB, max_columns: 50_000}
egress:
  - {name: "hot: 'x' $${y}", type: Console, when: live, flush_interval: off}
  - {type: jsonl, when: 'key == "a b"', config: {path: "lake/{table}/day={timestamp:%F}/", max_file_rows: 5}}
error_output: {type: drop}
streams:
  - input: {type: file, path: [a.ndjson, "logs/*.gz"]}
    pipeline:
      processors:
        - {type: json_to_arrow, schema: {at: timestamp, a.b: json}}
        - {type: batch, count: 5, timeout_ms: 0.5, on_conflict: split}
    egress: [{type: stdout}, {type: drop, batch_size: 2}]
"#;

fn from_bytes(bytes: &[u8]) -> millpond::Result<Config> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("pond.yaml"), bytes).unwrap();
    Config::from_file(folder.path().join("pond.yaml"))
}

#[track_caller]
fn reads_as_plain(yaml: impl AsRef<[u8]>) {
    assert_eq!(from_bytes(yaml.as_ref()).unwrap(), Config::from_yaml(PLAIN).unwrap());
}

#[track_caller]
fn refused(yaml: impl AsRef<[u8]>, line: usize, cause: &str) {
    let error = from_bytes(yaml.as_ref()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    let place = if line == 0 { "pond.yaml: ".into() } else { format!("pond.yaml:{line}: ") };
    assert!(error.message().contains(&place) && error.message().contains(cause), "{error}");
}

#[test]
fn byte_order_marks_crlf_and_comments_change_nothing() {
    let windows = format!("\u{feff}# a pond\n---\n{PLAIN}  # the end").replace('\n', "\r\n");
    reads_as_plain(&windows);
    reads_as_plain(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    reads_as_plain(windows.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    refused(windows.replace("10000", "0"), 4, "above zero");
}

#[test]
fn numbers_and_durations_have_their_usual_spellings() {
    for size in ["'10000'", "\"10000\"", "10_000", "1e4", "!!int 10000"] {
        reads_as_plain(PLAIN.replace("10000", size));
    }
    for interval in ["500ms", "'0.5'", "0.5s", ".5", "500 ms"] {
        reads_as_plain(PLAIN.replace("0.5", interval));
    }
}

#[test]
fn a_type_has_any_case_and_its_options_may_stand_under_config() {
    reads_as_plain(PLAIN.replace("jsonl", "JSONL").replace("path: out.ndjson", "config: {path: out.ndjson}"));
    refused(format!("{PLAIN}    config:\n      path: other"), 8, "`path` is given twice");
}

#[test]
fn a_mapping_s_own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    reads_as_plain(
        "
x-small: &small {batch_size: 1, flush_interval: 0.5}
x-slow: &slow {flush_interval: 60}
x-sink: &sink {type: jsonl, path: out.ndjson}
batching:
  batch_size: 10000
  <<: [*small, *slow]
egress: [*sink]",
    );
}

#[test]
fn variables_are_filled_in_as_values() {
    reads_as_plain(PLAIN.replace("10000", "${MILLPOND_UNSET:-10000}"));
    // Cargo sets this one, and its colon would start a mapping if it were read as YAML.
    let description = env!("CARGO_PKG_DESCRIPTION");
    assert!(description.contains(": "));
    let config =
        Config::from_yaml("egress:\n- type: drop\n  name: ${CARGO_PKG_DESCRIPTION}, ${NO_SUCH:-{x}} $${y}")
            .unwrap();
    assert_eq!(config.open().unwrap().stats().egress[0].name, format!("{description}, {{x}} ${{y}}"));
}

#[test]
fn each_mistake_has_its_file_line_and_cause() {
    let with = |from, to| PLAIN.replace(from, to);
    refused(with("  batch_size", "\tbatch_size"), 2, "a tab indents this line");
    refused(with("  flush_interval", "\tflush_interval"), 3, "a tab indents this line");
    refused(with("    path", "  \tpath"), 6, "a tab indents this line");
    refused(with("flush_interval", "batch_size"), 3, "`batch_size` is given twice, first on line 2");
    refused(with("10000", "0"), 2, "batching.batch_size: expected a whole number above zero, found `0`");
    refused(with("10000", "-5"), 2, "above zero, found `-5`");
    refused(with("10000", "2.5"), 2, "a whole number");
    refused(with("10000", "[1]"), 2, "found a list");
    refused(with("0.5", "0"), 3, "or `off`");
    refused(with("0.5", "-1"), 3, "above zero");
    refused(with("batch_size", "batchsize"), 2, "unknown key `batchsize`; did you mean `batch_size`?");
    refused(with("egress", "egres"), 4, "did you mean `egress`?");
    refused(with("path", "pth"), 6, "did you mean `path`?");
    refused(with("type", "typ"), 5, "did you mean `type`?");
    refused(with("jsonl", "json"), 5, "unknown sink type `json`; did you mean `jsonl`?");
    refused(with("    path: out.ndjson\n", ""), 5, "`path` is missing");
    refused(with("out.ndjson", "${MILLPOND_UNSET}"), 6, "the variable `MILLPOND_UNSET` is not set");
    refused(with("out.ndjson", "${oops"), 6, "${NAME}");
    refused(with("out.ndjson", "${A:-${B}}"), 6, "cannot hold another variable");
    refused(with("out.ndjson", "!include x"), 6, "unknown tag `!include`");
    refused(with("out.ndjson", "a/{b"), 6, "egress.0.path");
    refused(format!("{PLAIN}    when: live"), 7, "`live` needs `go_live_at`");
    refused(format!("{PLAIN}    when: a >"), 7, "egress.0.when");
    refused(format!("{PLAIN}  - {{type: jsonl, path: ./out.ndjson}}"), 7, "already appends to `out.ndjson`");
    refused(format!("{PLAIN}    name: a\n  - {{type: drop, name: a}}"), 8, "already has the name `a`");
    refused(format!("{PLAIN}simulation:\n  go_live_at: tomorrow"), 8, "simulation.go_live_at");
    refused(format!("{PLAIN}---\n{PLAIN}"), 8, "a second YAML document");
    refused("egress: [{type: jsonl, path: a/{table}/}]", 1, "needs quotes");
    refused(b"egress:\n  - name: caf\xe9", 2, "not UTF-8");
    refused("# nothing yet", 0, "neither `egress` nor `streams`");
}

#[test]
fn a_stream_s_mistakes_are_named() {
    let stream = |processors: &str| {
        format!(
            "streams:\n- input: {{type: stdin}}\n  output: {{type: drop}}\n  pipeline:\n    processors: [{processors}]"
        )
    };
    refused(stream("{type: batch, count: 5}"), 5, "`timeout_ms` is missing");
    refused(stream("{type: batch, count: 0, timeout_ms: 1}"), 5, "streams.0.pipeline.processors.0.count");
    refused(stream("{type: bach}"), 5, "did you mean `batch`?");
    refused(stream("{type: json_to_arrow}, {type: json_to_arrow}"), 5, "each at most once");
    refused(stream("{type: json_to_arrow, schema: {at: timestmp}}"), 5, "timestmp");
    let live =
        "simulation: {go_live_at: now}\nstreams:\n- {input: {type: stdin}, output: {type: drop, when: live}}";
    refused(live, 3, "a stream has no simulation");
    refused("streams:\n- input: {type: stdin}", 2, "either `output` or `egress`");
}

#[test]
fn a_mistake_that_is_found_after_reading_has_the_line_and_the_key_that_the_user_wrote() {
    let pins = "
streams:
  input: {type: stdin}
  output: {type: drop}
  pipeline:
    processors:
      type: json_to_arrow
      config:
        schema:
          user:
            id: int64
            name: txt";
    refused(pins, 12, "streams.pipeline.processors.schema.user.name: `user.name` cannot be pinned");
    refused(format!("{PLAIN}error_output:\n  type: drop\n  when: a > 1"), 9, "error_output.when: ");
}

#[test]
fn text_that_looks_like_a_number_or_a_variable_is_printed_so_that_it_reads_back() {
    let config =
        Config::from_yaml("egress: {type: drop, name: 007, columns: {rename: {'\"${a}\"': b}}}").unwrap();
    assert_eq!(Config::from_yaml(&config.to_string()).unwrap(), config);
    assert_eq!(config.open().unwrap().stats().egress[0].name, "007");
}

#[test]
fn an_unknown_host_name_lists_the_known_ones() {
    let mut builder = Builder::from_yaml("egress:\n- {type: drop, when: !python is_hott}").unwrap();
    builder
        .register_predicate("is_hot", |_| true)
        .register_predicate("other", |_| true)
        .register_router("r", |_| None);
    let expected = "unknown host predicate `is_hott`; did you mean `is_hot`? (known: is_hot, other)";
    assert_eq!(builder.build().unwrap_err().message(), format!("line 2: egress.0.when: {expected}"));
}

#[test]
fn size_depth_and_expansion_have_limits() {
    let padded = |bytes: usize| format!("{PLAIN}#{}", " ".repeat(bytes - PLAIN.len() - 1));
    reads_as_plain(padded(4 << 20));
    refused(padded((4 << 20) + 1), 0, "limit of 4194304 bytes; MILLPOND_MAX_YAML_BYTES raises it");

    let nested = |depth| format!("{PLAIN}x-deep: {}{}", "[".repeat(depth), "]".repeat(depth));
    reads_as_plain(nested(32));
    refused(nested(33), 7, "deeper than the limit of 32");
    refused(nested(100_000), 7, "limit");
    refused(format!("{PLAIN}x-deep:\n{}", "- ".repeat(100_000)), 8, "deeper than the limit of 32");

    let laughs = |levels| {
        let level = |n: usize| format!("x-{n}: &a{n} [{}], ", format!("*a{}, ", n - 1).repeat(10));
        format!("{PLAIN}x-laughs: {{x-0: &a0 ha, {}}}", (1..=levels).map(level).collect::<String>())
    };
    reads_as_plain(laughs(4));
    refused(laughs(12), 7, "expand past the limit");
    refused("x-self: &a [*a]", 1, "its own anchor");
}

#[test]
fn the_printed_settings_read_back_as_the_same_config() {
    let config = Config::from_yaml(EVERYTHING).unwrap();
    assert_eq!(Config::from_yaml(&config.to_string()).unwrap(), config);
}

#[test]
fn a_damaged_file_is_read_or_refused_and_never_panics() {
    let mut random = fastrand::Rng::with_seed(8);
    let mut read = 0;
    for _ in 0..1500 {
        let mut chars: Vec<_> = EVERYTHING.chars().collect();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..chars.len());
            chars[at] = random.choice("\t\n \"'{}[]:,-&*!$<#|%\\é09".chars().collect::<Vec<_>>()).unwrap();
        }
        let yaml = String::from_iter(chars);
        match Config::from_yaml(&yaml) {
            Ok(config) => {
                assert_eq!(Config::from_yaml(&config.to_string()).as_ref(), Ok(&config), "{yaml}");
                read += 1;
            }
            Err(error) => assert!(error.message().starts_with("line "), "{error}: {yaml}"),
        }
    }
    assert!(read > 50, "only {read} files were still valid");
}

#[cfg(feature = "parquet")]
#[test]
fn the_committed_json_schema_is_the_generated_one() {
    let committed =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("millpond.schema.json")).unwrap();
    assert!(committed == Config::json_schema(), "run `millpond schema > millpond/millpond.schema.json`");
}
