//! The state of a table that has been read from its log, and a cache of that state.
//!
//! When a stream starts, it asks for the table's columns and for its positions, and the sink opens the table
//! too. With the cache, only the first of these reads the whole log.

use std::fmt;
use std::sync::Arc;

use millpond_platform::lock::Mutex;

use super::definition::Definition;
use crate::recorded::Recorded;

/// Distinguishes a file from an earlier one with the same name. Some stores give none.
pub(super) type ETag = Option<String>;

/// The table as of the latest known commit.
#[derive(Clone)]
pub(super) struct LogHead {
    pub version: u64,
    /// The tag of that commit's file, or `None` if the file was missing.
    pub tag: Option<ETag>,
    pub definition: Definition,
}

#[derive(Clone)]
pub(super) struct CachedLog {
    /// The table's path and the application's name, which say whose state this is.
    pub path: String,
    pub app_id: String,
    pub head: LogHead,
    pub recorded: Recorded,
    pub checkpointed: u64,
}

/// Holds the state of the table that was opened last. Clones share it.
#[derive(Clone, Default)]
pub(super) struct LogCache(Arc<Mutex<Option<CachedLog>>>);

impl LogCache {
    pub(super) fn get(&self, path: &str, app_id: &str) -> Option<CachedLog> {
        self.0.lock().as_ref().filter(|cached| cached.path == path && cached.app_id == app_id).cloned()
    }

    pub(super) fn set(&self, log: CachedLog) {
        *self.0.lock() = Some(log);
    }
}

/// A cache is state and not a setting, so it never makes two sets of options differ.
impl PartialEq for LogCache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for LogCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LogCache")
    }
}
