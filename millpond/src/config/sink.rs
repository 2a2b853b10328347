//! The built-in sinks' keys. A new sink is a variant, a row of `TYPES`, and an arm in each `match`.

use millpond_connectors::kafka;
use millpond_connectors::sink::{self, JsonlOptions, Rolling};
use millpond_core::{Logger, Result, Router, Sink, Template};

use super::forms::{Bytes, Count, Span, Text};
use super::host::{HostRouter, Hosted, SinkSlot};
use super::keys::{Key, Make, Maybe, Section, Typed, key};
use super::s3::S3;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SinkConfig {
    Stdout,
    Drop,
    Jsonl(Files),
    #[cfg(feature = "parquet")]
    Parquet(Files, parquet::Options),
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
        ("kafka", || Self::Kafka(super::kafka::sink())),
    ];
}

impl Section for SinkConfig {
    fn keys(&mut self) -> Vec<Key<'_>> {
        match self {
            Self::Stdout | Self::Drop | Self::Host(_) => Vec::new(),
            Self::Jsonl(files) => files.keys(),
            Self::Kafka(options) => options.keys(),
            #[cfg(feature = "parquet")]
            Self::Parquet(files, options) => files.keys().into_iter().chain(options.keys()).collect(),
        }
    }

    fn finish(&mut self) -> Result<(), String> {
        let checked = match self {
            Self::Stdout | Self::Drop | Self::Host(_) => Ok(()),
            Self::Jsonl(files) => files.jsonl().check(),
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
            Self::Kafka(options) => kafka::sink(options, log),
            Self::Host(sink) => sink.take(),
        }
    }

    #[cfg(feature = "command")]
    pub fn is_stdout(&self) -> bool {
        matches!(self, Self::Stdout)
    }

    /// The path of a file sink, and whether a router adds folders to it.
    pub fn path(&self) -> Option<(&Template, bool)> {
        let files = match self {
            Self::Jsonl(files) => files,
            #[cfg(feature = "parquet")]
            Self::Parquet(files, _) => files,
            _ => return None,
        };
        Some((&files.path, files.path_router.is_some()))
    }

    /// The paths, topics and keys that the sink fills in for each record.
    pub fn templates(&self) -> Vec<Template> {
        match self {
            Self::Kafka(options) => options.key.iter().chain([&options.topic]).cloned().collect(),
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

/// Where a file sink writes, and when it starts a new file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Files {
    path: Template,
    path_router: Option<Hosted<Router>>,
    rolling: Rolling,
    s3: S3,
}

impl Default for Files {
    fn default() -> Self {
        let path = Template::parse("./").expect("the text has no braces");
        Self { path, path_router: None, rolling: Rolling::default(), s3: S3::default() }
    }
}

impl Files {
    fn router(&self) -> Option<Router> {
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
            key("max_file_age", Span::Seconds, &mut rolling.max_file_age, "A rolled file ends at this age."),
            key("max_open_files", Count, &mut rolling.max_open_files, "The most files that are open at once."),
        ];
        keys.extend(self.s3.keys());
        keys
    }
}

#[cfg(feature = "parquet")]
mod parquet {
    use millpond_connectors::sink::{Compression, ParquetOptions};
    use serde_json::{Value as Json, json};

    use super::Files;
    use crate::config::forms::{Choice, Count};
    use crate::config::keys::{Context, Form, Key, Section, key};
    use crate::config::node::{Fault, Node};

    #[derive(Clone, Debug, PartialEq)]
    pub(crate) struct Options {
        compression: Compression,
        row_group_rows: usize,
    }

    impl Default for Options {
        fn default() -> Self {
            let defaults = ParquetOptions::new(Files::default().path);
            Self { compression: defaults.compression, row_group_rows: defaults.row_group_rows }
        }
    }

    impl Section for Options {
        #[rustfmt::skip]
        fn keys(&mut self) -> Vec<Key<'_>> {
            vec![
                key("compression", Codec, &mut self.compression,
                    "zstd, zstd-1 to zstd-22, snappy, lz4, gzip or none."),
                key("row_group_rows", Count, &mut self.row_group_rows, "The most rows in a row group."),
            ]
        }
    }

    impl Options {
        pub(super) fn with(&self, files: &Files) -> ParquetOptions {
            let mut options = ParquetOptions::new(files.path.clone());
            options.path_router = files.router();
            options.rolling = files.rolling.clone();
            options.s3 = files.s3.options();
            options.compression = self.compression;
            options.row_group_rows = self.row_group_rows;
            options
        }
    }

    struct Codec;

    const CODECS: Choice<Compression> = Choice(&[
        ("zstd", Compression::Zstd(1)),
        ("snappy", Compression::Snappy),
        ("lz4", Compression::Lz4),
        ("gzip", Compression::Gzip),
        ("none", Compression::None),
    ]);

    impl Form<Compression> for Codec {
        fn read(&self, node: &Node, context: &Context) -> Result<Compression, Fault> {
            match node.scalar("a codec")?.to_ascii_lowercase().strip_prefix("zstd-").map(str::parse) {
                Some(Ok(level @ 1..=22)) => Ok(Compression::Zstd(level)),
                Some(_) => Err(node.fault("the levels are zstd-1 to zstd-22")),
                None => CODECS.read(node, context),
            }
        }

        fn show(&self, value: &Compression) -> Option<Node> {
            match value {
                Compression::Zstd(level) => Some(Node::text(format!("zstd-{level}"))),
                _ => CODECS.show(value),
            }
        }

        fn schema(&self) -> Json {
            json!({"anyOf": [CODECS.schema(), {"type": "string", "pattern": "^zstd-[0-9]+$"}]})
        }
    }
}
