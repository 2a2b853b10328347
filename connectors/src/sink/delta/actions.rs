//! Builds the text of one commit.

use std::collections::BTreeMap;
use std::fmt::Write;

use bytes::Bytes;
use serde_json::{Value, json};

use super::definition::Definition;

/// The name of each partition column, with the value that it has in all the rows of a file.
pub(super) type PartitionValues = BTreeMap<String, Option<String>>;

/// A final Parquet file that a commit can add.
#[derive(Clone)]
pub(super) struct DataFile {
    /// The path relative to the table. Apart from `=`, it has no character that a URL would have to escape.
    pub path: String,
    pub bytes: u64,
    pub partition: PartitionValues,
    /// The file's statistics, as JSON.
    pub statistics: String,
}

pub(super) struct Actions {
    text: String,
    now: i64,
    /// Whether the commit adds or removes rows, as opposed to moving them between files.
    changes_rows: bool,
}

impl Actions {
    /// Starts a commit that adds rows. `id` distinguishes it from all other commits.
    pub(super) fn append(id: &str) -> Self {
        Self::new(id, "WRITE", json!({"mode": "Append"}), true)
    }

    /// Starts a commit that changes the types of columns.
    pub(super) fn widening(id: &str) -> Self {
        Self::new(id, "CHANGE COLUMN", json!({}), false)
    }

    fn new(id: &str, operation: &str, parameters: Value, changes_rows: bool) -> Self {
        let mut actions =
            Self { text: String::new(), now: chrono::Utc::now().timestamp_millis(), changes_rows };
        let info = json!({
            "timestamp": actions.now,
            "operation": operation,
            "operationParameters": parameters,
            "isBlindAppend": changes_rows,
            "engineInfo": concat!("Millpond/", env!("CARGO_PKG_VERSION")),
            "txnId": id,
        });
        actions.push("commitInfo", &info);
        actions
    }

    fn push(&mut self, kind: &str, action: &Value) {
        _ = writeln!(self.text, "{{\"{kind}\":{action}}}");
    }

    /// Adds the actions that change the table's definition from `before` to `after`.
    pub(super) fn define(&mut self, before: Option<&Definition>, after: &Definition) {
        if before.is_none_or(|before| before.protocol != after.protocol) {
            self.push("protocol", &after.protocol);
        }
        if before.is_none_or(|before| before.fields != after.fields) {
            self.push("metaData", &after.metadata);
        }
    }

    pub(super) fn transaction(&mut self, id: &str, version: i64) {
        self.push("txn", &json!({"appId": id, "version": version, "lastUpdated": self.now}));
    }

    pub(super) fn add(&mut self, file: &DataFile) {
        let action = json!({
            "path": file.path,
            "partitionValues": file.partition,
            "size": file.bytes,
            "modificationTime": self.now,
            "dataChange": self.changes_rows,
            "stats": file.statistics,
        });
        self.push("add", &action);
    }

    /// Removes a file. `path` must be spelled as the log has it.
    pub(super) fn remove(&mut self, path: &str, bytes: i64, partition: &PartitionValues) {
        let action = json!({
            "path": path,
            "partitionValues": partition,
            "size": bytes,
            "extendedFileMetadata": true,
            "deletionTimestamp": self.now,
            "dataChange": self.changes_rows,
        });
        self.push("remove", &action);
    }

    pub(super) fn into_bytes(self) -> Bytes {
        self.text.into()
    }
}
