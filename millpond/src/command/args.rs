//! The command's arguments and its help.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use millpond_connectors::source::Output;

use crate::builder::Builder;

const EXAMPLES: &str = "\
Examples:
  millpond pipe events.ndjson --to parquet:lake/
  millpond run streams.yaml --report report.json
  millpond replay simulation.yaml trace.ndjson --no-pace

Exit status:
  0  every record was delivered, dead-lettered or dropped on purpose
  1  some record was not, or part of a file was left unread
  2  the call or the configuration is wrong

The first SIGINT or SIGTERM stops reading and drains. The second cancels.";

const PIPE_EXAMPLES: &str = "\
Examples:
  millpond pipe events.ndjson --to parquet:lake/
  millpond pipe 'logs/*.gz' --to parquet:lake/ --rejects bad.ndjson
  millpond pipe app.log --schema time=timestamp --to 'parquet:lake/day={time:%F}/'
  my-server | millpond pipe --to parquet:lake/ --to stdout --timeout-ms 200";

const RUN_EXAMPLES: &str = "\
Examples:
  millpond run streams.yaml
  millpond run streams.yaml --set streams.0.input.path=today.ndjson --report report.json";

const REPLAY_EXAMPLES: &str = r#"A line of the trace:
  {"at": 1.5, "kind": "event", "key": "order-1", "value": {"qty": 3}}

Examples:
  millpond replay simulation.yaml trace.ndjson
  millpond replay simulation.yaml trace.ndjson --no-pace --until 60 --flush-log flushes.ndjson"#;

/// Batches records, delivers them to several sinks, and accounts for every one.
#[derive(Parser)]
#[command(name = "millpond", version, after_help = EXAMPLES)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Decode JSON lines, batch them and write them
    #[command(after_help = PIPE_EXAMPLES)]
    Pipe(PipeArgs),
    /// Run the streams of a YAML file
    #[command(after_help = RUN_EXAMPLES)]
    Run {
        #[command(flatten)]
        file: ConfigFile,
        #[command(flatten)]
        reporting: ReportingArgs,
    },
    /// Publish a recorded run through a YAML file's simulation and egresses
    #[command(after_help = REPLAY_EXAMPLES)]
    Replay(ReplayArgs),
    /// Validate a YAML file, and print its effective settings and memory bounds
    #[command(after_help = "No sink or source is opened.\n\nExample:\n  millpond check streams.yaml")]
    Check(ConfigFile),
    /// Look into a write-ahead log, or deliver what it holds
    #[command(subcommand)]
    Wal(WalCommand),
    /// Print the JSON Schema of the YAML file, for editors
    #[command(after_help = "Example:\n  millpond schema > millpond.schema.json")]
    Schema,
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(millpond completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub(super) enum WalCommand {
    /// Show what a log holds for each egress, and where it is damaged
    #[command(
        after_help = "Nothing is changed. The exit status is 1 if there is damage.\n\nExample:\n  millpond wal inspect wal/"
    )]
    Inspect {
        /// The log's folder
        dir: PathBuf,
    },
    /// Deliver what the logs of a YAML file hold to its egresses, with no host
    #[command(after_help = "Example:\n  millpond wal drain pipeline.yaml")]
    Drain {
        #[command(flatten)]
        file: ConfigFile,
        /// Deliver what can be read of a damaged log, and keep its files as *.damaged
        #[arg(long)]
        skip_damage: bool,
        #[command(flatten)]
        reporting: ReportingArgs,
    },
}

#[derive(Args)]
pub(super) struct ConfigFile {
    /// The YAML configuration
    pub file: PathBuf,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(Args)]
pub(super) struct Overrides {
    /// Set any key of the configuration, such as limits.max_line_bytes=256MiB
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value, display_order = 100)]
    pub set: Vec<(String, String)>,
}

#[derive(Args)]
#[command(next_help_heading = "Reporting")]
pub(super) struct ReportingArgs {
    /// Write the final report to FILE, as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Write a JSON line per flush to FILE
    #[arg(long, value_name = "FILE")]
    pub flush_log: Option<PathBuf>,
    /// Serve /metrics and /healthz at HOST:PORT; a bare port is on the loopback address
    #[arg(long, value_name = "ADDRESS")]
    pub metrics: Option<String>,
    /// Print warnings and errors only: no progress line and no summary
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(Args)]
pub(super) struct PipeArgs {
    /// Files, folders or globs; none or - is standard input
    pub input: Vec<String>,
    /// A sink: parquet:FOLDER/, jsonl:FILE, jsonl:FOLDER/, kafka:HOST:PORT/TOPIC, stdout or drop.
    /// A folder may be s3://BUCKET/PREFIX/. Each sink gets every row
    #[arg(long, required = true, value_name = "TYPE[:PATH]")]
    pub to: Vec<String>,
    /// Rows per batch
    #[arg(long, value_name = "N", default_value = "65536")]
    pub count: NonZeroUsize,
    /// The longest that a row waits for its batch to fill
    #[arg(long, value_name = "T", default_value = "1000")]
    pub timeout_ms: NonZeroU64,
    /// When a field comes with a second type: fail that line, rescue the value into the column _rescued,
    /// or split the batch
    #[arg(long, value_name = "WHAT", default_value = "fail", value_parser = ["fail", "rescue", "split"])]
    #[arg(overrides_with = "on_conflict")]
    pub on_conflict: String,
    /// Make a row of each item of the array at PATH, such as Records in {"Records": [...]}
    #[arg(long, value_name = "PATH", overrides_with = "records")]
    pub records: Option<String>,
    /// Go on from this place in the input, as an earlier run has printed it
    #[arg(long, value_name = "FILE:LINE", overrides_with = "from")]
    pub from: Option<String>,
    /// Append bad lines to FILE, with the reason, and go on
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<String>,
    /// Pin a field's type, such as time=timestamp or payload=json. Repeat it, or use commas
    #[arg(long, value_name = "PATH=TYPE")]
    pub schema: Vec<String>,
    /// The table that the rows carry, which is {table} in a path [default: events]
    #[arg(long, value_name = "NAME")]
    pub table: Option<String>,
    /// How many threads decode [default: one per core, up to 8]
    #[arg(long, value_name = "N", alias = "thread-num")]
    pub threads: Option<NonZeroUsize>,
    /// For a Delta table: a partition column, such as region or day={time:%F}. Repeat it for more
    #[arg(long, value_name = "COLUMN")]
    pub partition_by: Vec<String>,
    /// For Parquet and Delta: zstd, zstd-1 to zstd-22, snappy, lz4, gzip or none [default: zstd]
    #[arg(long, value_name = "CODEC")]
    pub compression: Option<String>,
    #[command(flatten)]
    pub overrides: Overrides,
    #[command(flatten)]
    pub reporting: ReportingArgs,
}

#[derive(Args)]
pub(super) struct ReplayArgs {
    #[command(flatten)]
    pub file: ConfigFile,
    /// The recorded run, as JSON lines in order of time; - is standard input
    pub trace: String,
    /// Run the clock to this simulation time, and leave out later lines
    #[arg(long, value_name = "T", value_parser = seconds)]
    pub until: Option<f64>,
    /// Never sleep. The batches are the same
    #[arg(long)]
    pub no_pace: bool,
    #[command(flatten)]
    pub reporting: ReportingArgs,
}

impl ConfigFile {
    /// Reads the file, and applies `--set`.
    pub fn builder(&self) -> millpond_core::Result<Builder> {
        let mut builder = Builder::from_file(&self.file)?;
        self.overrides.apply(&mut builder);
        Ok(builder)
    }
}

impl Overrides {
    pub fn apply(&self, builder: &mut Builder) {
        for (key, value) in &self.set {
            builder.set(key, value);
        }
    }
}

impl ReportingArgs {
    /// The files of `--report` and `--flush-log`, which the run must not read.
    pub fn outputs(&self) -> impl Iterator<Item = Output> {
        [&self.report, &self.flush_log].into_iter().flatten().map(|path| Output::file(path))
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

fn seconds(text: &str) -> Result<f64, millpond_core::Error> {
    millpond_core::parse_duration(text).map(|duration| duration.as_secs_f64())
}
