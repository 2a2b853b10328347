//! Reads a table's log, and adds commits to it.
//!
//! The kernel reads the table's state at open. After that, the sink follows the log by asking for the next
//! commit by name, so the cost of a commit does not grow with the table.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use bytes::Bytes;
use delta_kernel::actions::LOG_TXN_SCHEMA;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::{KernelResult, Snapshot};
use millpond_core::{Error, Logger, Result, SinkContext};
use millpond_platform::{catch_panic, os};
use serde::Deserialize;
use serde_json::Value;

use super::definition::Definition;
use super::log_state::{CachedLog, ETag, LogCache, LogHead};
use super::storage::TableStorage;
use crate::recorded::Recorded;

/// The commits between two checkpoints, unless the table sets `delta.checkpointInterval`.
const CHECKPOINT_INTERVAL: u64 = 100;
/// A sink that is further behind than this reads a snapshot instead of each commit.
const MAX_COMMITS_FOLLOWED: usize = 200;
/// How long close waits for a checkpoint. An interrupted checkpoint leaves nothing that a reader sees.
const CHECKPOINT_GRACE: Duration = Duration::from_secs(10);

fn commit_path(version: u64) -> String {
    format!("_delta_log/{version:020}.json")
}

pub(super) fn note_progress() {
    SinkContext::current().inspect(SinkContext::note_progress);
}

/// The parts of a line of a commit that the sink needs.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CommitLine {
    commit_info: Option<Value>,
    protocol: Option<Value>,
    meta_data: Option<Value>,
    txn: Option<Value>,
}

/// The last commit of rows that the sink has tried.
struct TriedCommit {
    id: String,
    is_in_log: bool,
}

pub(super) struct DeltaLog {
    pub storage: Arc<TableStorage>,
    app_id: String,
    /// `None` until the table has been created.
    head: Option<LogHead>,
    recorded: Recorded,
    tried: Option<TriedCommit>,
    /// Whether another tool may have removed files that no commit lists. The caller clears it once it has
    /// checked its files.
    pub may_be_vacuumed: bool,
    /// The version of the last checkpoint that is known or was attempted.
    checkpointed: u64,
    checkpointer: Option<JoinHandle<()>>,
}

impl DeltaLog {
    /// Reads the table's state. If `cache` has it, only the commits that were made since then are read.
    pub(super) fn open(storage: Arc<TableStorage>, app_id: &str, cache: &LogCache) -> Result<Self> {
        let mut log = Self {
            storage,
            app_id: app_id.into(),
            head: None,
            recorded: Recorded::new(app_id),
            tried: None,
            may_be_vacuumed: false,
            checkpointed: 0,
            checkpointer: None,
        };
        match cache.get(&log.storage.shown, app_id) {
            // A table that has been replaced or cleaned up since then is read afresh.
            Some(CachedLog { head, recorded, checkpointed, .. }) if log.has_same_commit(&head)? => {
                (log.head, log.recorded, log.checkpointed) = (Some(head), recorded, checkpointed);
                log.catch_up()?;
            }
            _ => log.load()?,
        }
        if let Some(head) = &log.head {
            cache.set(CachedLog {
                path: log.storage.shown.clone(),
                app_id: app_id.into(),
                head: head.clone(),
                recorded: log.recorded.clone(),
                checkpointed: log.checkpointed,
            });
        }
        Ok(log)
    }

    /// Whether the store's tags prove that the log still has the commit at `head`.
    fn has_same_commit(&self, head: &LogHead) -> Result<bool> {
        Ok(matches!(head.tag, Some(Some(_))) && self.storage.tag(&commit_path(head.version))? == head.tag)
    }

    pub(super) fn version(&self) -> Option<u64> {
        self.head.as_ref().map(|head| head.version)
    }

    pub(super) fn definition(&self) -> Option<&Definition> {
        self.head.as_ref().map(|head| &head.definition)
    }

    pub(super) fn recorded(&self) -> &Recorded {
        &self.recorded
    }

    /// Whether the log has the commit with this id, which must be the last one that the sink has tried.
    pub(super) fn has_commit(&self, id: &str) -> bool {
        self.tried.as_ref().is_some_and(|tried| tried.is_in_log && tried.id == id)
    }

    fn read_definition(&self, protocol: Value, metadata: Value) -> Result<Definition> {
        let shown = &self.storage.shown;
        if self.definition().is_some_and(|known| known.metadata["id"] != metadata["id"]) {
            return Err(Error::fatal(format!(
                "the Delta table {shown} was replaced while it was being written"
            )));
        }
        Definition::read(protocol, metadata).map_err(|what| {
            Error::fatal(format!("the Delta table {shown} has {what}, which Millpond cannot honour"))
        })
    }

    /// Reads the latest snapshot.
    fn load(&mut self) -> Result<()> {
        let Some(snapshot) = self.storage.snapshot(None)? else {
            let gone =
                format!("the Delta table {} was removed while it was being written", self.storage.shown);
            return if self.head.is_some() { Err(Error::fatal(gone)) } else { Ok(()) };
        };
        let (table, version) = (snapshot.table_configuration(), snapshot.version());
        let json = |action: serde_json::Result<Value>| action.unwrap_or_default();
        let definition = self.read_definition(
            json(serde_json::to_value(table.protocol())),
            json(serde_json::to_value(table.metadata())),
        )?;
        let recorded =
            self.read_transactions(&snapshot).map_err(|error| self.storage.kernel_failure(&error))?;
        let tag = self.storage.tag(&commit_path(version))?;
        self.checkpointed = self.checkpointed.max(snapshot.log_segment().checkpoint_version.unwrap_or(0));
        self.may_be_vacuumed |= self.head.is_some();
        (self.head, self.recorded) = (Some(LogHead { version, tag, definition }), recorded);
        Ok(())
    }

    fn read_transactions(&self, snapshot: &Snapshot) -> KernelResult<Recorded> {
        let mut recorded = Recorded::new(&self.app_id);
        // The latest commit comes first, and the checkpoint last.
        for batch in snapshot.log_segment().read_actions(&self.storage.engine, LOG_TXN_SCHEMA.clone())? {
            let batch = ArrowEngineData::try_from_engine_data(batch?.actions)?;
            let actions = batch.record_batch().column(0).as_struct();
            let (ids, versions) =
                (actions.column(0).as_string::<i32>(), actions.column(1).as_primitive::<Int64Type>());
            for row in (0..actions.len()).filter(|&row| actions.is_valid(row)) {
                recorded.note_earlier(ids.value(row), versions.value(row));
            }
            note_progress();
        }
        Ok(recorded)
    }

    /// Reads the commits of other writers. This also shows the outcome of a commit whose reply was unclear.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        // Old commits are cleaned up from the oldest on. If the latest known commit is gone, the next may be
        // gone too, and no reader would see a new commit under its name.
        if let Some(head) = &self.head
            && self.storage.tag(&commit_path(head.version))? != head.tag
        {
            return self.load();
        }
        for _ in 0..MAX_COMMITS_FOLLOWED {
            match self.storage.read(&commit_path(self.next_version()))? {
                Some((commit, tag)) => self.apply(&commit, tag)?,
                None if self.head.is_none() => return self.load(),
                None => return Ok(()),
            }
            note_progress();
        }
        self.load()
    }

    fn next_version(&self) -> u64 {
        self.version().map_or(0, |version| version + 1)
    }

    /// Updates the known state with the next commit.
    fn apply(&mut self, commit: &[u8], tag: ETag) -> Result<()> {
        let version = self.next_version();
        let (mut protocol, mut metadata) = (None, None);
        for line in serde_json::Deserializer::from_slice(commit).into_iter::<CommitLine>() {
            let line = line.map_err(|error| {
                Error::fatal(format!(
                    "commit {version} of the Delta table {} is damaged: {error}",
                    self.storage.shown
                ))
            })?;
            (protocol, metadata) = (line.protocol.or(protocol), line.meta_data.or(metadata));
            if let Some(txn) = line.txn
                && let Some((id, version)) = txn["appId"].as_str().zip(txn["version"].as_i64())
            {
                self.recorded.note_later(id, version);
            }
            if let Some(info) = line.commit_info {
                self.may_be_vacuumed |=
                    info["operation"].as_str().is_some_and(|name| name.starts_with("VACUUM"));
                if let Some(tried) = &mut self.tried {
                    tried.is_in_log |= info["txnId"] == *tried.id;
                }
            }
        }
        if let (Some(head), None, None) = (&mut self.head, &protocol, &metadata) {
            (head.version, head.tag) = (version, Some(tag));
            return Ok(());
        }
        let known = self.definition();
        let protocol = protocol.or_else(|| Some(known?.protocol.clone())).unwrap_or_default();
        let metadata = metadata.or_else(|| Some(known?.metadata.clone())).unwrap_or_default();
        self.head =
            Some(LogHead { version, tag: Some(tag), definition: self.read_definition(protocol, metadata)? });
        Ok(())
    }

    /// Tries to make `commit` the next version. [`Self::has_commit`] then tells whether that worked. After an
    /// error or a lost race, call [`Self::catch_up`] first.
    pub(super) fn try_commit(&mut self, id: &str, commit: Bytes) -> Result<()> {
        self.tried = Some(TriedCommit { id: id.into(), is_in_log: false });
        self.try_other_commit(commit)
    }

    /// Like [`Self::try_commit`], for a commit whose effect shows in the table's columns, and which therefore
    /// needs no id.
    pub(super) fn try_other_commit(&mut self, commit: Bytes) -> Result<()> {
        match self.storage.create(&commit_path(self.next_version()), commit.clone())? {
            Some(tag) => self.apply(&commit, tag),
            None => Ok(()),
        }
    }

    /// Starts a checkpoint in the background, if one is due. A failure only makes the table slower to open,
    /// so it is a warning.
    pub(super) fn checkpoint_if_due(&mut self, log: &Logger) {
        let Some(LogHead { version, definition, .. }) = &self.head else { return };
        let interval = definition
            .number("delta.checkpointInterval")
            .map_or(CHECKPOINT_INTERVAL, |set| set.max(1) as u64);
        if *version < self.checkpointed + interval
            || self.checkpointer.as_ref().is_some_and(|last| !last.is_finished())
        {
            return;
        }
        self.checkpointed = *version;
        let (storage, log) = (self.storage.clone(), log.clone());
        let write = move || {
            let written = catch_panic("the checkpoint", || {
                // Another writer may have written a checkpoint meanwhile.
                let is_due = |table: &Arc<Snapshot>| {
                    table.version()
                        >= table.log_segment().checkpoint_version.unwrap_or(0) + interval.div_ceil(2)
                };
                let Some(table) = storage.snapshot(None)?.filter(is_due) else { return Ok(()) };
                table
                    .checkpoint(&storage.engine, None)
                    .map(drop)
                    .map_err(|error| storage.kernel_failure(&error))
            });
            if let Err(error) = written {
                log.warn(format_args!(
                    "a checkpoint has failed, and is tried again after {interval} commits: {error}"
                ));
            }
        };
        self.checkpointer = os::without_signals(|| os::thread("millpond-checkpoint").spawn(write)).ok();
    }

    pub(super) fn wait_for_checkpoint(&mut self) {
        let waited = millpond_core::Stopwatch::start();
        while self.checkpointer.as_ref().is_some_and(|thread| !thread.is_finished())
            && waited.elapsed() < CHECKPOINT_GRACE
        {
            note_progress();
            std::thread::sleep(Duration::from_millis(2));
        }
        _ = self.checkpointer.take_if(|thread| thread.is_finished()).map(JoinHandle::join);
    }
}
