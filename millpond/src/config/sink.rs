//! The built-in sinks' keys. A new sink is a variant, a row of `TYPES`, and an arm in each `match`.

use arrow_schema::SchemaRef;
use millpond_connectors::json::widening::FactsByPath;
use millpond_connectors::kafka;
use millpond_connectors::recorded;
use millpond_connectors::sink::{self, JsonlOptions, Rolling};
use millpond_core::{Logger, OnConflict, Result, Router, Sink, Template};

#[cfg(feature = "delta")]
use super::delta::Delta;
use super::forms::{Bytes, Choice, Count, Span, Text};
use super::host::{HostRouter, Hosted, SinkSlot};
use super::keys::{Key, Make, Maybe, Section, Typed, key};
#[cfg(feature = "parquet")]
use super::parquet;
use super::s3::S3;

pub(super) const ON_CONFLICT: Choice<OnConflict> =
    Choice(&[("fail", OnConflict::Fail), ("rescue", OnConflict::Rescue), ("split", OnConflict::Split)]);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SinkConfig {
    Stdout,
    Drop,
    Jsonl(Files),
    #[cfg(feature = "parquet")]
    Parquet(Files, parquet::Options),
    #[cfg(feature = "delta")]
    Delta(Delta),
    Kafka(kafka::SinkOptions),
    Host(Hosted<SinkSlot>),
}

impl Typed for SinkConfig {
    const NOUN: &'static str = "sink";
    const TYPES: &'static [(&'static str, Make<Self>)] = &[
        ("stdout", || Self::Stdout),
        ("console", || Self::Stdout),
        ("drop", || Self::Drop),
        ("jsonl", || Self::Jsonl(Files::default())),
        #[cfg(feature = "parquet")]
        ("parquet", || Self::Parquet(Files::default(), parquet::Options::default())),
        #[cfg(feature = "delta")]
        ("delta", || Self::Delta(Delta::default())),
        ("kafka", || Self::Kafka(super::kafka::sink())),
    ];
}

impl Section for SinkConfig {
    fn keys(&mut self) -> Vec<Key<'_>> {
        match self {
            Self::Stdout | Self::Drop | Self::Host(_) => Vec::new(),
            Self::Jsonl(files) => files.keys(),
            #[cfg(feature = "delta")]
            Self::Delta(delta) => delta.keys(),
            Self::Kafka(options) => options.keys(),
            #[cfg(feature = "parquet")]
            Self::Parquet(files, options) => files.keys().into_iter().chain(options.keys()).collect(),
        }
    }

    fn finish(&mut self) -> Result<(), String> {
        let checked = match self {
            Self::Stdout | Self::Drop | Self::Host(_) => Ok(()),
            Self::Jsonl(files) => files.jsonl().check(),
            #[cfg(feature = "delta")]
            Self::Delta(delta) => delta.options().check(),
            Self::Kafka(options) => options.check(),
            #[cfg(feature = "parquet")]
            Self::Parquet(files, options) => options.with(files).check(),
        };
        checked.map_err(|error| error.to_string())
    }
}

impl SinkConfig {
    pub fn open(&self, log: &Logger) -> Result<Box<dyn Sink>> {
        match self {
            Self::Stdout => Ok(sink::stdout()),
            Self::Drop => Ok(sink::discard()),
            Self::Jsonl(files) => sink::jsonl(&files.jsonl(), log),
            #[cfg(feature = "parquet")]
            Self::Parquet(files, options) => sink::parquet(&options.with(files), log),
            #[cfg(feature = "delta")]
            Self::Delta(delta) => sink::delta(&delta.options(), log),
            Self::Kafka(options) => kafka::sink(options, log),
            Self::Host(sink) => sink.take(),
        }
    }

    #[cfg(feature = "command")]
    pub fn is_stdout(&self) -> bool {
        matches!(self, Self::Stdout)
    }

    /// The most memory that the sink itself takes, with flushes of up to `batch_bytes`. None if it has no
    /// bound of its own to state.
    #[cfg(feature = "command")]
    pub fn memory_bound(&self, batch_bytes: u64) -> Option<u64> {
        // A flush may be there twice more in a buffer that has doubled, and once more sorted.
        let flush = 3 * batch_bytes;
        match self {
            Self::Drop | Self::Host(_) => None,
            Self::Stdout => Some(flush),
            #[cfg(feature = "delta")]
            Self::Delta(delta) => Some(delta.options().memory_bound().saturating_add(flush)),
            Self::Kafka(options) => Some(flush + kafka_queue_bytes(options)),
            Self::Jsonl(files) => Some(files.jsonl().memory_bound().saturating_add(flush)),
            #[cfg(feature = "parquet")]
            Self::Parquet(files, options) => Some(options.with(files).memory_bound().saturating_add(flush)),
        }
    }

    /// The columns that the sink's folder already has for `table`.
    #[cfg_attr(not(feature = "parquet"), allow(unused_variables))]
    pub fn known_columns(&self, table: &str) -> Option<SchemaRef> {
        match self {
            #[cfg(feature = "parquet")]
            Self::Parquet(files, options) => sink::folder_schema(&options.with(files), table),
            #[cfg(feature = "delta")]
            Self::Delta(delta) => sink::delta_schema(&delta.options(), table),
            _ => None,
        }
    }

    /// The facts of the values that the sink's folder already has for `table`.
    #[cfg_attr(not(feature = "parquet"), allow(unused_variables))]
    pub fn known_facts(&self, table: &str) -> Option<FactsByPath> {
        match self {
            #[cfg(feature = "parquet")]
            Self::Parquet(files, options) => sink::folder_facts(&options.with(files), table),
            _ => None,
        }
    }

    /// How far the sink's Delta table has come in each source, if it is one. Unless `may_wait`, that is not read.
    #[cfg_attr(not(feature = "delta"), allow(unused_variables))]
    pub fn recorded_positions(&self, table: &str, may_wait: bool) -> Option<Result<recorded::Table>> {
        match self {
            #[cfg(feature = "delta")]
            Self::Delta(delta) => {
                let positions = if may_wait {
                    sink::delta_positions(&delta.options(), table)
                } else {
                    Ok(Default::default())
                };
                Some(positions.map(|positions| (positions, delta.base.findings.clone())))
            }
            _ => None,
        }
    }

    /// The path of the sink's Delta table and the name that its positions have there, if it is one.
    pub fn delta_writer(&self) -> Option<(&str, Option<&String>)> {
        match self {
            #[cfg(feature = "delta")]
            Self::Delta(delta) => {
                Some((delta.base.files.path.prefix().trim_end_matches('/'), delta.app_id.as_ref()))
            }
            _ => None,
        }
    }

    /// Has a Delta sink keep its positions under the egress's predicate, unless it has a name of its own for
    /// them. Egresses that take different rows of a source must not share a position in it.
    #[cfg_attr(not(feature = "delta"), allow(unused_variables))]
    pub fn inherit_app_id(&mut self, when: Option<String>) {
        #[cfg(feature = "delta")]
        if let Self::Delta(delta) = self {
            delta.app_id = delta.app_id.take().or(when);
        }
    }

    /// Whether it keeps a row in which a column has a second type.
    pub fn takes_conflicts(&self) -> bool {
        match self {
            #[cfg(feature = "parquet")]
            Self::Parquet(_, options) => options.on_conflict != OnConflict::Fail,
            _ => false,
        }
    }

    /// Has a Parquet sink treat a conflict as its stream does, unless it has a setting of its own.
    #[cfg_attr(not(feature = "parquet"), allow(unused_variables))]
    pub fn inherit_on_conflict(&mut self, on_conflict: OnConflict) {
        #[cfg(feature = "parquet")]
        if let Self::Parquet(_, options) = self
            && options.on_conflict == OnConflict::Fail
        {
            options.on_conflict = on_conflict;
        }
    }

    /// The path of a file sink, and whether a router or a table's partitions add folders to it.
    pub fn path(&self) -> Option<(&Template, bool)> {
        let files = match self {
            Self::Jsonl(files) => files,
            #[cfg(feature = "parquet")]
            Self::Parquet(files, _) => files,
            #[cfg(feature = "delta")]
            Self::Delta(delta) => return Some((&delta.base.files.path, true)),
            _ => return None,
        };
        Some((&files.path, files.path_router.is_some()))
    }

    /// The paths, topics and keys that the sink fills in for each record.
    pub fn templates(&self) -> Vec<Template> {
        match self {
            #[cfg(feature = "delta")]
            Self::Delta(delta) => Vec::from_iter(delta.base.partition_template()),
            Self::Kafka(options) => options.templates().cloned().collect(),
            _ => Vec::from_iter(self.path().map(|(path, _)| path.clone())),
        }
    }

    /// The one file that the sink appends to, if it has just one.
    pub fn appended_file(&self) -> Option<&str> {
        let Self::Jsonl(Files { path, path_router: None, .. }) = self else { return None };
        let is_file = |name: &&str| !name.ends_with('/') && *name != "-" && !name.starts_with("/dev/");
        path.is_literal().then(|| path.prefix()).filter(is_file)
    }
}

/// What Kafka's client may hold of messages that are on their way.
#[cfg(feature = "command")]
fn kafka_queue_bytes(options: &kafka::SinkOptions) -> u64 {
    let set = options.cluster.properties.shown().find(|(name, _)| *name == "queue.buffering.max.kbytes");
    set.and_then(|(_, kbytes)| kbytes.parse::<u32>().ok()).map_or(64 << 20, |kbytes| u64::from(kbytes) << 10)
}

/// Where a file sink writes, and when it starts a new file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Files {
    pub path: Template,
    path_router: Option<Hosted<Router>>,
    pub rolling: Rolling,
    pub s3: S3,
}

impl Default for Files {
    fn default() -> Self {
        let path = Template::parse("./").expect("the text has no braces");
        Self { path, path_router: None, rolling: Rolling::default(), s3: S3::default() }
    }
}

impl Files {
    pub fn router(&self) -> Option<Router> {
        self.path_router.as_ref().map(|router| router.value.clone())
    }

    fn jsonl(&self) -> JsonlOptions {
        let mut options = JsonlOptions::new(self.path.clone());
        options.path_router = self.router();
        options.rolling = self.rolling.clone();
        options.s3 = self.s3.options();
        options
    }
}

impl Section for Files {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        let rolling = &mut self.rolling;
        let mut keys = vec![
            key("path", Text, &mut self.path,
                "Where to write: a template such as lake/{table}/day={timestamp:%F}/.").required(),
            key("path_router", Maybe(HostRouter), &mut self.path_router,
                "A host function that chooses each record's folder under path, or gives none to drop the record."),
            key("max_file_bytes", Bytes, &mut rolling.max_file_bytes, "A rolled file ends at this size."),
            key("max_file_rows", Maybe(Count), &mut rolling.max_file_rows, "A rolled file ends at this many rows."),
            key("max_file_age", Span::Seconds, &mut rolling.max_file_age, "Files end when their oldest row has waited this long."),
            key("max_open_files", Count, &mut rolling.max_open_files,
                "How many files are written as their rows come. The others are written when they end."),
            key("max_partitions", Count, &mut rolling.max_partitions, "The most partitions that one roll may have."),
        ];
        keys.extend(self.s3.keys());
        keys
    }
}
