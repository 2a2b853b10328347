//! When a file ends and the next begins.

use std::time::Duration;

use millpond_core::settings::{Notation, Seconds, Size};
use millpond_core::{Error, ErrorKind, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The limits of rolled files. A file ends at the first limit that it reaches.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Rolling {
    /// A rolled file ends at this size.
    #[serde(with = "Size")]
    pub max_file_bytes: u64,
    /// A rolled file ends at this many rows. By default there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_file_rows: Option<u64>,
    /// All files end when the oldest row in any of them has waited this long.
    #[serde(with = "Seconds")]
    pub max_file_age: Duration,
    /// How many files are written as their rows come. The rows of the other files wait until those files end.
    pub max_open_files: usize,
    /// The most partitions that one roll may have.
    pub max_partitions: usize,
}

impl Default for Rolling {
    fn default() -> Self {
        Self {
            max_file_bytes: 256 << 20,
            max_file_rows: None,
            max_file_age: Duration::from_secs(60),
            max_open_files: 8,
            max_partitions: 20_000,
        }
    }
}

impl Rolling {
    /// These limits without those on a file's size, for a file whose name the user has chosen.
    pub(super) fn unlimited(&self) -> Self {
        Self { max_file_bytes: u64::MAX, max_file_rows: None, ..*self }
    }

    /// How many more rows and bytes a file can take that already has `rows` and `bytes`.
    pub(super) fn room(&self, rows: u64, bytes: u64) -> FileRoom {
        let left = |limit: u64, used| usize::try_from(limit.saturating_sub(used)).unwrap_or(usize::MAX);
        FileRoom {
            rows: left(self.max_file_rows.unwrap_or(u64::MAX), rows),
            bytes: left(self.max_file_bytes, bytes),
        }
    }

    /// Refuses a limit of zero.
    pub fn check(&self) -> Result<()> {
        let zero = [
            ("max_file_bytes", self.max_file_bytes == 0),
            ("max_file_rows", self.max_file_rows == Some(0)),
            ("max_file_age", self.max_file_age.is_zero()),
            ("max_open_files", self.max_open_files == 0),
            ("max_partitions", self.max_partitions == 0),
        ];
        match zero.iter().find(|(_, is_zero)| *is_zero) {
            Some((name, _)) => Err(Error::new(ErrorKind::Config, format!("{name} must be above 0"))),
            None => Ok(()),
        }
    }
}

/// What a file can still take.
#[derive(Clone, Copy)]
pub(super) struct FileRoom {
    pub rows: usize,
    pub bytes: usize,
}

impl FileRoom {
    pub(super) fn is_used_up(self) -> bool {
        self.rows == 0 || self.bytes == 0
    }
}
