//! The log's settings and size limits.

use std::path::PathBuf;
use std::time::Duration;

use millpond_core::settings::{Notation, Seconds, Size};
use millpond_core::{Error, ErrorKind, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The largest size of a segment, unless the segment holds a single record that is larger.
pub const LARGEST_SEGMENT: usize = 8 << 20;

/// When the log is synced, which decides what survives a power cut. An accepted record
/// survives the death of the process in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SyncMode {
    /// Publish returns after a sync of its own.
    PerEntry,
    /// Publish returns after a sync, which it may share with other publishers.
    GroupCommit,
    /// The log is synced in the background, every `sync_interval`.
    #[default]
    Periodic,
}

/// Where the log is, and its limits.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[schemars(extend("required" = ["path"]))]
pub struct WalOptions {
    /// The folder of the log.
    pub path: PathBuf,
    /// When the log is synced.
    pub sync: SyncMode,
    /// The time between syncs in the background.
    #[serde(with = "Seconds")]
    pub sync_interval: Duration,
    /// The size at which publish waits. Each publisher but the first may add two segments to that.
    /// On a disk with little room the limit is lower.
    #[serde(with = "Size")]
    pub max_bytes: u64,
}

impl Default for WalOptions {
    fn default() -> Self {
        Self::new("")
    }
}

impl WalOptions {
    pub(super) const MIN_BYTES: u64 = 64 << 10;

    /// Returns the default settings for a log in the folder `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            sync: SyncMode::Periodic,
            sync_interval: Duration::from_secs(1),
            max_bytes: 1 << 30,
        }
    }

    /// Fails, naming the setting, if one is out of range. It touches no file.
    pub fn check(&self) -> Result<()> {
        let fault = if self.path.as_os_str().is_empty() {
            "the log needs a path".into()
        } else if self.sync_interval.is_zero() {
            "sync_interval must be above zero".into()
        } else if self.max_bytes < Self::MIN_BYTES {
            format!("max_bytes must be at least {}", Self::MIN_BYTES)
        } else if cfg!(target_endian = "big") {
            "the log needs a little-endian processor".into()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, fault))
    }
}
