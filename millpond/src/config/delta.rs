//! The keys of a `delta` sink.

use millpond_connectors::sink::DeltaOptions;

use super::forms::{Bytes, Count, Span, Text};
use super::keys::{Key, List, Maybe, Section, key};
use super::parquet::Codec;
use super::s3::S3;
use super::sink::Files;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Delta {
    /// All but the two settings below.
    pub base: DeltaOptions,
    s3: S3,
    /// None until the egress's `when` is known, if none was given.
    pub app_id: Option<String>,
}

impl Default for Delta {
    fn default() -> Self {
        Self { base: DeltaOptions::new(Files::default().path), s3: S3::default(), app_id: None }
    }
}

impl Delta {
    pub fn options(&self) -> DeltaOptions {
        let mut options = self.base.clone();
        options.files.s3 = self.s3.options();
        options.app_id = self.app_id.clone().unwrap_or(options.app_id);
        options
    }
}

impl Section for Delta {
    #[rustfmt::skip]
    fn keys(&mut self) -> Vec<Key<'_>> {
        let DeltaOptions { files, partition_by, max_rewrite_bytes, .. } = &mut self.base;
        let mut keys = vec![
            key("path", Text, &mut files.path, "The table's folder, or s3://bucket/folder. It may have {table} in it.").required(),
            key("partition_by", List(Text), partition_by,
                "The partition columns: each is a column's name, or a new column such as day={time:%F}."),
            key("commit_interval", Span::Seconds, &mut files.rolling.max_file_age, "How long a row may wait for its commit."),
            key("app_id", Maybe(Text), &mut self.app_id,
                "The name under which the table keeps its positions in topics and files. The default is the text of `when`, or `default`."),
            key("max_rewrite_bytes", Bytes, max_rewrite_bytes, "A column is widened only in a table of up to this size."),
            key("max_file_bytes", Bytes, &mut files.rolling.max_file_bytes, "A file ends at this size."),
            key("max_file_rows", Maybe(Count), &mut files.rolling.max_file_rows, "A file ends at this many rows."),
            key("max_partitions", Count, &mut files.rolling.max_partitions, "The most partitions that one commit may have."),
            key("compression", Codec, &mut files.compression, "zstd, zstd-1 to zstd-22, snappy, lz4, gzip or none."),
            key("row_group_rows", Count, &mut files.row_group_rows, "The most rows in a row group."),
            key("threads", Maybe(Count), &mut files.threads,
                "How many threads encode and compress. The default is one for each core, and at most 4."),
        ];
        keys.extend(self.s3.keys());
        keys
    }
}
