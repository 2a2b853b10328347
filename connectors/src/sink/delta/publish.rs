//! The two kinds of commit: one adds the waiting files, and the other widens columns.
//!
//! Each reads the log to its end, works out its actions from the state that it finds, and writes the next
//! version only if nobody else has. A commit has therefore always been checked against the version just
//! before it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_schema::{Fields, Schema};
use delta_kernel::scan::state::ScanFile;
use millpond_core::{Error, Result};

use super::actions::{Actions, DataFile, PartitionValues};
use super::definition::uuid;
use super::fit::MisfitRows;
use super::ledger::StaleRows;
use super::log::note_progress;
use super::rewrite::{Rewriter, Rewritten};
use super::table::{DeltaTable, NewFile, Repeats, Replacement, WaitingPartition};
use super::{evolve, partitions, schema};
use crate::sink::commit::Committer;
use crate::sink::parquet::FileFooter;

/// After this many lost races the egress pauses, as it does after any transient error.
const TRIES: u32 = 20;

/// Why a table's columns cannot be widened.
pub(super) struct WideningRefusal {
    /// The column that cannot be widened, or `None` if no column can.
    pub path: Option<String>,
    pub reason: String,
}

impl WideningRefusal {
    fn inexact(misfit: MisfitRows) -> Self {
        Self { path: Some(misfit.path), reason: "the table has values that a wider type would change".into() }
    }
}

/// Sleeps for a random time, so that racing writers fall out of step.
fn pause_before(attempt: u32) {
    std::thread::sleep(Duration::from_micros(fastrand::u64(..=5000 * u64::from(attempt))));
}

fn vacuumed(table: &str, path: &str) -> Error {
    Error::fatal(format!(
        "{path:?} was removed from the Delta table {table} before its commit, as a VACUUM that keeps nothing does"
    ))
}

impl DeltaTable {
    fn lost_races(&self) -> Error {
        Error::transient(format!(
            "other writers have come first {TRIES} times at the Delta table {}",
            self.log.storage.shown
        ))
    }

    /// Commits the waiting files, all of which are final. Returns the new version, if there is one.
    pub(super) fn publish(&mut self, commit: &mut Committer<FileFooter>) -> Result<Option<u64>> {
        let has_all_rows = |partition: &WaitingPartition| {
            partition.rows == partition.files.iter().map(|file| file.rows).sum::<u64>()
        };
        if !self.partitions.iter().all(has_all_rows) {
            // The recorded positions would pass rows that an error has kept out of the files.
            return Err(Error::fatal("the files of a commit do not have all of its rows"));
        } else if self.partitions.iter().all(|partition| partition.rows == 0) {
            return Ok(None);
        }
        let id = self.commit_id.clone();
        for attempt in 0..TRIES {
            pause_before(attempt);
            self.log.catch_up()?;
            if !self.log.has_commit(&id) {
                let fields = self.agree_on_columns(commit)?;
                let Some(actions) = self.actions(&fields, commit)? else {
                    self.count_repeats(commit);
                    return Ok(None);
                };
                self.log.try_commit(&id, actions.into_bytes())?;
            }
            if self.log.has_commit(&id) {
                self.count_repeats(commit);
                return Ok(self.log.version());
            }
        }
        Err(self.lost_races())
    }

    /// Counts the rows that the commit left out as skipped, and forgets the waiting files.
    fn count_repeats(&mut self, commit: &mut Committer<FileFooter>) {
        self.repeats.drain(..).for_each(|Repeats { flush, rows }| commit.skip(flush, rows as usize));
        // If another table's commit fails, this table is asked to commit again, and must then have nothing.
        for partition in &mut self.partitions {
            (partition.rows, partition.files) = (0, Vec::new());
        }
    }

    /// Returns columns that hold both the table's current rows and the waiting files. Another writer may have
    /// added the same column with another type, which may require widening it first.
    fn agree_on_columns(&mut self, commit: &mut Committer<FileFooter>) -> Result<Fields> {
        loop {
            let table = self.definition()?.fields;
            let fields = evolve::for_columns(&table, self.fields())?;
            if schema::covers(&fields, &table) {
                return Ok(fields);
            } else if let Some(refusal) = self.widen(&fields, commit)? {
                return Err(self.disagreement(&refusal.reason));
            }
        }
    }

    fn disagreement(&self, reason: &str) -> Error {
        Error::fatal(format!(
            "another writer has changed the columns of the Delta table {}, and rows that were on their way no longer fit: {reason}",
            self.log.storage.shown
        ))
    }

    /// Builds the commit of the waiting files, without the rows that other writers have meanwhile added to
    /// the table. Returns `None` if that leaves no row.
    fn actions(&mut self, fields: &Fields, commit: &mut Committer<FileFooter>) -> Result<Option<Actions>> {
        let files = self.files_to_add(fields, commit)?;
        commit.finish()?;
        if self.log.may_be_vacuumed {
            for DataFile { path, .. } in &files {
                self.log.storage.tag(path)?.ok_or_else(|| vacuumed(&self.log.storage.shown, path))?;
                note_progress();
            }
            self.log.may_be_vacuumed = false;
        }

        let mut actions = Actions::append(&self.commit_id);
        actions.define(self.log.definition(), &self.definition()?.with_fields(fields));
        let recorded = self.log.recorded();
        for (id, version) in
            self.ledger.advances(recorded).flat_map(|position| recorded.transactions(position))
        {
            actions.transaction(&id, version);
        }
        files.iter().for_each(|file| actions.add(file));
        Ok((!files.is_empty()).then_some(actions))
    }

    /// Returns the files for the commit. A waiting file is rewritten if it has stale rows, or types that a
    /// table with these `fields` cannot read.
    fn files_to_add(&mut self, fields: &Fields, commit: &mut Committer<FileFooter>) -> Result<Vec<DataFile>> {
        let (storage, reached) = (self.log.storage.clone(), self.ledger.reached(self.log.recorded())?);
        for partition in self.partitions.iter().filter(|partition| partition.rows > 0) {
            if let Some(misfit) = partitions::misfit(&partition.values, self.fields(), fields)? {
                return Err(self.disagreement(&misfit.reason));
            }
        }
        let schema = Arc::new(Schema::new(self.file_fields(fields)));
        let rewriter = Rewriter {
            storage: &storage,
            schema,
            codec: self.codec,
            indexed_columns: self.indexed_columns(),
        };
        let fits = |schema: &Schema| schema::covers(rewriter.schema.fields(), schema.fields());
        let mut files = Vec::new();
        self.repeats.clear();
        for index in 0..self.partitions.len() {
            let WaitingPartition { values, folder, entries, files: waiting, .. } =
                &mut self.partitions[index];
            let stale = entries.stale(&reached);
            let repeats = |StaleRows { rows, flush }: &StaleRows| Repeats {
                flush: *flush,
                rows: rows.end - rows.start,
            };
            self.repeats.extend(stale.iter().map(repeats));
            // The index of the file's first row among the partition's waiting rows.
            let mut first = 0;
            for NewFile { file, rows, schema, replacement } in waiting {
                let in_file = |stale: &StaleRows| {
                    stale.rows.start.saturating_sub(first)..stale.rows.end.saturating_sub(first).min(*rows)
                };
                let left_out = Vec::from_iter(stale.iter().map(in_file).filter(|range| !range.is_empty()));
                let stale_rows: u64 = left_out.iter().map(|range| range.end - range.start).sum();
                first += *rows;
                match replacement {
                    _ if stale_rows == *rows => {}
                    _ if stale_rows == 0 && fits(schema) => files.push(file.clone()),
                    Some(earlier) if earlier.stale_rows == stale_rows && fits(&earlier.schema) => {
                        files.push(earlier.file.clone())
                    }
                    _ => match rewriter.rewrite(&file.path, &left_out, folder, values, commit)? {
                        Rewritten::File(file) => {
                            files.push(file.clone());
                            *replacement =
                                Some(Replacement { file, stale_rows, schema: rewriter.schema.clone() });
                        }
                        Rewritten::Missing => return Err(vacuumed(&storage.shown, &file.path)),
                        Rewritten::Inexact(misfit) => return Err(self.disagreement(&misfit.reason)),
                    },
                }
            }
        }
        Ok(files)
    }

    /// Gives the table's columns the wider types that they have in `wanted`, and rewrites all its files with
    /// those types, in one commit.
    pub(super) fn widen(
        &mut self,
        wanted: &Fields,
        commit: &mut Committer<FileFooter>,
    ) -> Result<Option<WideningRefusal>> {
        let storage = self.log.storage.clone();
        // The new file for each old path, and the columns of those files. Later tries reuse them.
        let (mut rewritten, mut rewritten_as) = (HashMap::new(), Fields::empty());
        for attempt in 0..TRIES {
            pause_before(attempt);
            self.log.catch_up()?;
            let before = self.definition()?;
            let fields = evolve::for_columns(&before.fields, wanted)?;
            // The last try has worked in spite of its reply, or another writer has made the same change.
            if schema::covers(&fields, &before.fields) {
                return Ok(None);
            }
            let file_fields = self.file_fields(&fields);
            if rewritten_as != file_fields {
                rewritten_as = file_fields.clone();
                rewritten.clear();
            }
            let mut actions = Actions::widening(&uuid());
            actions.define(Some(&before), &before.with_fields(&fields));
            let old_files = match self.files_to_rewrite()? {
                Ok(files) => files,
                Err(reason) => return Ok(Some(WideningRefusal { path: None, reason })),
            };
            let schema = Arc::new(Schema::new(file_fields));
            let rewriter = Rewriter {
                storage: &storage,
                schema,
                codec: self.codec,
                indexed_columns: self.indexed_columns(),
            };
            for old in old_files {
                let value = |name: &String| (name.clone(), old.partition_values.get(name).cloned());
                let partition: PartitionValues = before.partition_columns.iter().map(value).collect();
                if let Some(misfit) = partitions::misfit(&partition, &before.fields, &fields)? {
                    return Ok(Some(WideningRefusal::inexact(misfit)));
                }
                if !rewritten.contains_key(&old.path) {
                    let path = object_store::path::Path::from_url_path(&old.path)
                        .map_or(old.path.clone(), String::from);
                    let folder = self.partitioning.folder(&partition);
                    match rewriter.rewrite(&path, &[], &folder, &partition, commit)? {
                        Rewritten::File(file) => rewritten.insert(old.path.clone(), file),
                        // Another tool has compacted the file and removed it, and the log will show that.
                        Rewritten::Missing => {
                            return Err(Error::transient(format!(
                                "the Delta table {} lacks its file {path:?}",
                                storage.shown
                            )));
                        }
                        Rewritten::Inexact(misfit) => return Ok(Some(WideningRefusal::inexact(misfit))),
                    };
                }
                actions.remove(&old.path, old.size, &partition);
                actions.add(&rewritten[&old.path]);
            }
            commit.finish()?;
            // The next round of the loop sees in the log whether this has worked.
            self.log.try_other_commit(actions.into_bytes())?;
        }
        Err(self.lost_races())
    }

    /// Lists the table's files. The inner error says why they cannot be rewritten.
    fn files_to_rewrite(&self) -> Result<Result<Vec<ScanFile>, String>> {
        let (storage, mut files) = (&self.log.storage, Vec::new());
        let Some(snapshot) = storage.snapshot(self.log.version())? else { return Ok(Ok(files)) };
        let failed = |error| storage.kernel_failure(&error);
        let (scan, mut bytes) = (snapshot.scan_builder().build().map_err(failed)?, 0);
        for listed in scan.scan_metadata(&storage.engine).map_err(failed)? {
            let known = files.len();
            files = listed.and_then(|listed| listed.visit_scan_files(files, Vec::push)).map_err(failed)?;
            for file in &files[known..] {
                bytes += file.size as u64;
                if bytes > self.max_rewrite_bytes {
                    return Ok(Err(format!(
                        "the table is larger than max_rewrite_bytes ({})",
                        self.max_rewrite_bytes
                    )));
                } else if file.dv_info.has_vector() {
                    return Ok(Err("the table has files with deletion vectors".into()));
                } else if file.path.contains(":/") || file.path.starts_with('/') {
                    return Ok(Err("the table has files outside its folder".into()));
                }
            }
            note_progress();
        }
        Ok(Ok(files))
    }
}
