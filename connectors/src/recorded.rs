//! The position that a Delta table has reached in each source, as the `txn` actions of its log record it.
//!
//! A transaction holds one number, so a position takes up to two transactions, which change in one commit:
//!
//! | `appId` | `version` |
//! |---|---|
//! | `millpond:APP:SOURCE` | The offset or the number of the last record |
//! | the same, and `:within` | For Kafka, the leader's epoch times 2³², plus the row's index in its message |
//! | the same, and `:checksum` | For a file, the hash of its records so far |
//!
//! Each content that a file's path has had is an *edition*, and is a source of its own. A path with several
//! editions also has a transaction with `:editions` after the id of the first, which holds the highest
//! edition's number.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use millpond_core::position::{Ordinal, Position, SourceId, SourceKind};
use millpond_platform::lock::Mutex;
use xxhash_rust::xxh3::xxh3_128;

/// The result of comparing an input file with the positions of one table.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "delta"), allow(dead_code))]
pub(crate) struct Finding {
    /// The source under which the table records this content of the file.
    pub edition: SourceId,
    /// How many of the file's records are known to match the records that the table has.
    pub verified: u64,
}

/// Carries findings from a stream to one sink. All the rows of a file name one *reading* of that file as
/// their source, but each table may record the same content as a different edition. Clones share their
/// findings.
#[derive(Clone, Default)]
pub struct Findings(Arc<Mutex<HashMap<SourceId, Finding>>>);

impl Findings {
    pub(crate) fn insert(&self, reading: SourceId, finding: Finding) {
        self.0.lock().insert(reading, finding);
    }

    #[cfg(feature = "delta")]
    pub(crate) fn get(&self, reading: SourceId) -> Option<Finding> {
        self.0.lock().get(&reading).copied()
    }
}

/// Findings are state and not settings, so they never make two sets of options differ.
impl PartialEq for Findings {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Findings")
    }
}

/// The positions that a Delta table has recorded, and the findings that a stream of files passes to its sink.
#[derive(Clone, Debug, PartialEq)]
pub struct TableProgress {
    pub(crate) recorded: Recorded,
    pub(crate) findings: Findings,
}

/// The positions that one table has for one application.
#[derive(Clone, Default, PartialEq)]
pub struct Recorded {
    app_id: String,
    /// The version of each transaction, keyed by the hash of its id, which takes less memory than the id.
    versions: HashMap<u128, i64>,
}

#[cfg_attr(not(feature = "delta"), allow(dead_code))]
impl Recorded {
    pub(crate) fn new(app_id: &str) -> Self {
        Self { app_id: app_id.into(), versions: HashMap::new() }
    }

    fn id(&self, source: SourceId) -> String {
        match source.kind() {
            // The log has already chosen the egress's records, so the track's id needs no application name.
            SourceKind::Track => format!("millpond:{source}"),
            _ => format!("millpond:{}:{source}", self.app_id),
        }
    }

    /// The position of the last row of `source` that the table has stored.
    pub(crate) fn position(&self, source: SourceId) -> Option<Position> {
        let id = self.id(source);
        let version =
            |ending| Some(*self.versions.get(&xxh3_128(format!("{id}{ending}").as_bytes()))? as u64);
        let (number, within) = (version("")?, version(":within").unwrap_or(0));
        let ordinal = Ordinal { epoch: (within >> 32) as u32, number, part: within as u32 };
        Some(Position { source, ordinal, checksum: version(":checksum").unwrap_or(0) })
    }

    /// The highest edition of a file that the table has recorded. `source` may be any edition of that file.
    pub(crate) fn last_edition(&self, source: SourceId) -> u32 {
        let id = format!("{}:editions", self.id(source.with_index(0)));
        self.versions.get(&xxh3_128(id.as_bytes())).map_or(0, |&edition| edition as u32)
    }

    /// The ids and versions of the transactions that record `position`.
    pub(crate) fn transactions(
        &self,
        Position { source, ordinal, checksum }: Position,
    ) -> Vec<(String, i64)> {
        let id = self.id(source);
        let second = match source.kind() {
            SourceKind::Kafka => Some((":within", u64::from(ordinal.epoch) << 32 | u64::from(ordinal.part))),
            SourceKind::File => Some((":checksum", checksum)),
            SourceKind::Track => None,
        };
        let all = [("", ordinal.number)].into_iter().chain(second);
        let mut all = Vec::from_iter(all.map(|(ending, version)| (format!("{id}{ending}"), version as i64)));
        if source.kind() == SourceKind::File && source.index() > 0 {
            // This transaction is written each time, so that it does not expire before any edition does.
            let last = self.last_edition(source).max(source.index());
            all.push((format!("{}:editions", self.id(source.with_index(0))), last.into()));
        }
        all
    }

    /// Adds a transaction that is later than all those added so far.
    pub(crate) fn note_later(&mut self, id: &str, version: i64) {
        if id.starts_with("millpond:") {
            self.versions.insert(xxh3_128(id.as_bytes()), version);
        }
    }

    /// Adds a transaction that is earlier than all those added so far.
    pub(crate) fn note_earlier(&mut self, id: &str, version: i64) {
        if id.starts_with("millpond:") {
            self.versions.entry(xxh3_128(id.as_bytes())).or_insert(version);
        }
    }
}

impl fmt::Debug for Recorded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} transactions", self.versions.len())
    }
}
