//! The tables of one sink, as the lake sees them: which rows they take, and where those go.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Fields;
use millpond_core::position::{Ordinal, SourceKind};
use millpond_core::{Error, Flush, Logger, Result, Run, TableBatch};

use super::actions::DataFile;
use super::fit::Fit;
use super::ledger::{CHECKSUM_BYTES, Entries, Entry, MAX_LEDGER_BYTES};
use super::options::DeltaOptions;
use super::publish::Refusal;
use super::storage::Root;
use super::table::{NewFile, Partition, Table};
use super::{evolve, schema, statistics};
use crate::sink::commit::{Commit, Receipt, Written};
use crate::sink::name;
use crate::sink::parquet::values::{self, Values};
use crate::sink::parquet::{Admitted, Catalog, Footer, Layout, Layouts, types};
use crate::sink::path_keys::PathKeys;
use crate::sink::placement::{NOWHERE, Place};

/// How many Delta tables a path with `{table}` may stand for.
const MAX_TABLES: usize = 1024;
const MAX_COLUMNS: usize = 100_000;
/// Batches mostly take turns between a few schemas.
const RECENT_SCHEMAS: usize = 8;

/// What is kept for the rows of one name.
struct Inlet {
    /// An index into `tables`.
    table: usize,
    /// The Delta table's folder.
    key: Arc<str>,
    keys: PathKeys,
    values: Option<Values>,
}

/// A batch with the types of its Delta table.
struct Fitted {
    table: usize,
    batch: RecordBatch,
    fit: Fit,
}

/// The next flush, and the columns that it needs in each table whose columns it has been held against.
#[derive(Default)]
struct Prepared {
    batches: Vec<Fitted>,
    wanted: Vec<(usize, Fields)>,
}

pub(super) struct Tables {
    options: DeltaOptions,
    root: Root,
    is_probed: bool,
    tables: Vec<Table>,
    inlets: HashMap<Arc<str>, Inlet>,
    /// By place: the index of the table, and of the partition in it.
    places: Vec<(usize, usize)>,
    prepared: Prepared,
    /// The first flush that has rows waiting for a commit.
    oldest_flush: Option<u64>,
    ledger_bytes: usize,
    /// An error that has left the ledgers at odds with the files, so that nothing may be committed.
    broken: Option<Error>,
    log: Logger,
    /// What has been warned of.
    said: Vec<&'static str>,
}

impl Tables {
    pub(super) fn new(options: &DeltaOptions, root: Root, log: &Logger) -> Self {
        Self {
            options: options.clone(),
            root,
            is_probed: false,
            tables: Vec::new(),
            inlets: HashMap::new(),
            places: Vec::new(),
            prepared: Prepared::default(),
            oldest_flush: None,
            ledger_bytes: 0,
            broken: None,
            log: log.clone(),
            said: Vec::new(),
        }
    }

    /// Tries the store, and opens the table if the path names only one.
    pub(super) fn open_now(&mut self) -> Result<()> {
        if self.options.path.is_literal() { self.table_in("").map(drop) } else { self.probe() }
    }

    fn probe(&mut self) -> Result<()> {
        if !self.is_probed {
            self.root.table("")?.probe()?;
            self.is_probed = true;
        }
        Ok(())
    }

    fn table_in(&mut self, folder: &str) -> Result<usize> {
        if let Some(index) = self.tables.iter().position(|table| table.log.storage.folder == folder) {
            return Ok(index);
        } else if self.tables.len() >= MAX_TABLES {
            let path = &self.options.path;
            return Err(Error::fatal(format!(
                "the path {path:?} stands for more than {MAX_TABLES} Delta tables"
            )));
        }
        self.probe()?;
        self.tables.push(Table::open(self.root.table(folder)?, &self.options)?);
        Ok(self.tables.len() - 1)
    }

    fn warn_once(&mut self, subject: &'static str, message: impl std::fmt::Display) {
        if !self.said.contains(&subject) {
            self.said.push(subject);
            self.log.warn(message);
        }
    }

    /// A batch's Delta table, and its rows with a simulation's values spread over their columns.
    fn rows_of(
        &mut self,
        TableBatch { table: name, batch, .. }: &TableBatch,
    ) -> Result<(usize, RecordBatch)> {
        if !self.inlets.contains_key(name) {
            let folder = self.options.folder_of(name);
            let inlet = Inlet {
                table: self.table_in(&folder)?,
                key: folder.into(),
                keys: PathKeys::default(),
                values: None,
            };
            self.inlets.insert(name.clone(), inlet);
        }
        let inlet = self.inlets.get_mut(name).expect("it has just been added");
        if !values::are_in(batch.schema_ref()) {
            return Ok((inlet.table, batch.clone()));
        }
        let values = inlet.values.get_or_insert_with(|| Values::new(self.tables[inlet.table].fields()));
        Ok((inlet.table, values.spread(batch)?))
    }

    /// Fits a flush to its tables, and returns those whose files would have to be written again for it.
    fn prepare(&mut self, flush: &Flush) -> Result<Vec<(usize, Fields)>> {
        let batches = flush.tables().iter().map(|rows| self.rows_of(rows)).collect::<Result<Vec<_>>>()?;
        let mut wanted: Vec<(usize, Fields)> = Vec::new();
        for (index, batch) in &batches {
            let table = &self.tables[*index];
            if !table.fitting_schemas.contains(batch.schema_ref()) {
                let earlier =
                    wanted.iter().position(|(other, _)| other == index).map(|at| wanted.swap_remove(at).1);
                let fields =
                    evolve::for_rows(earlier.as_ref().unwrap_or(table.fields()), batch, &table.frozen)?;
                let has_column = table.has_file_columns(&fields);
                wanted
                    .push((*index, if has_column { fields } else { evolve::with_untyped(&fields, batch)? }));
            }
        }
        for (index, fields) in &mut wanted {
            *fields = self.tables[*index].with_partition_columns(fields);
        }
        let fit = |(table, batch): (usize, RecordBatch)| {
            let (mut fit, fields) = (Fit::default(), wanted.iter().find(|(index, _)| *index == table));
            let batch = fields.map_or(Ok(batch.clone()), |(_, fields)| fit.batch(&batch, fields))?;
            Ok(Fitted { table, batch, fit })
        };
        let batches = batches.into_iter().map(fit).collect::<Result<_>>()?;
        let widened =
            wanted.iter().filter(|(index, fields)| !schema::covers(fields, self.tables[*index].fields()));
        let widened = widened.cloned().collect();
        self.prepared = Prepared { batches, wanted };
        Ok(widened)
    }

    /// Fails if the sink cannot go on with these columns.
    fn check_columns(&self, index: usize, fields: &Fields, flush: &Flush) -> Result<()> {
        let table = &self.tables[index];
        let columns: usize = fields.iter().map(|field| types::leaves(field.data_type())).sum();
        let is_hidden = |(name, made_of): &&(String, Option<_>)| {
            let is_same = |field: &arrow_schema::FieldRef| field.name().to_lowercase() == name.to_lowercase();
            match made_of {
                Some(_) => {
                    flush.tables().iter().any(|rows| rows.batch.schema_ref().fields().iter().any(is_same))
                }
                None => fields.iter().filter(|field| is_same(field)).count() > 1,
            }
        };
        let problem = if columns > MAX_COLUMNS {
            format!(
                "{columns} columns, past the limit of {MAX_COLUMNS}; if keys are really data, pin their object to json"
            )
        } else if let Some((name, _)) = table.partitioning.columns.iter().find(|column| is_hidden(column)) {
            format!("the partition column {name:?} beside a field of that name; change partition_by")
        } else if !table.has_file_columns(fields)
            && self.prepared.batches.iter().any(|rows| rows.batch.num_columns() > 0)
        {
            "no column but those under partition_by, and needs one".into()
        } else {
            return Ok(());
        };
        Err(Error::fatal(format!("the Delta table {} would have {problem}", table.log.storage.shown)))
    }

    /// The place of each row of a batch. Partitions that are new get the next places.
    fn divide(&mut self, rows: &TableBatch, fitted: &Fitted, fields: &Fields) -> Result<Vec<Place>> {
        let (table, count) = (&mut self.tables[fitted.table], rows.batch.num_rows());
        let (most, template, mut has_empty_text) =
            (self.options.max_partitions, table.partitioning.template.clone(), false);
        let key_columns = table.partitioning.keys(rows, &fitted.batch);
        let mut place_of = |row| {
            let mut values =
                table.partitioning.values((&rows.table, rows.unprojected(), &fitted.batch), row, fields)?;
            values
                .values_mut()
                .for_each(|value| has_empty_text |= value.take_if(|text| text.is_empty()).is_some());
            if let Some(&place) = table.places.get(&values) {
                return Ok(place);
            } else if self.places.len() >= most {
                return Err(Error::fatal(format!(
                    "partition_by makes more than max_partitions ({most}) files for one commit; partition by something \
                     with fewer values, such as a day, or raise max_partitions"
                )));
            }
            let (place, folder) = (self.places.len() as Place, table.partitioning.folder(&values));
            self.places.push((fitted.table, table.partitions.len()));
            table.places.insert(values.clone(), place);
            table.partitions.push(Partition {
                values,
                folder,
                rows: 0,
                entries: Entries::default(),
                files: Vec::new(),
            });
            Ok(place)
        };
        let keys = &mut self.inlets.get_mut(&rows.table).expect("the flush has been prepared").keys;
        let places = if template.varies_by_row() {
            match key_columns.map_or(Ok(None), |columns| keys.places(&template, columns, &mut place_of))? {
                Some(places) => places,
                None => (0..count).map(place_of).collect::<Result<_>>()?,
            }
        } else {
            vec![place_of(0)?; count]
        };
        if has_empty_text {
            self.warn_once(
                "empty",
                "Delta has no partition for empty text, so such a value reads back as null",
            );
        }
        Ok(places)
    }

    /// Leaves out the rows that the tables have, and writes the others into the ledgers.
    fn enter(
        &mut self,
        flush: &Flush,
        tables: &[usize],
        admitted: &mut [Admitted],
        receipt: &mut Receipt,
    ) -> Result<()> {
        // For each batch: its rows that are new, with their source and the position of the first.
        let mut fresh = vec![Vec::new(); admitted.len()];
        let mut outcome = Ok(());
        flush.for_each_position(|Run { table: batch, start, rows, .. }, first| {
            let (table, places) =
                (&mut self.tables[tables[batch]], &mut admitted[batch].places[start..start + rows]);
            let kept = places.iter().any(|&place| place != NOWHERE);
            match table.ledger.take(first, rows, kept, table.log.recorded()) {
                Ok((source, repeats)) => {
                    let left_out =
                        places[..repeats].iter_mut().map(|place| std::mem::replace(place, NOWHERE));
                    receipt.skip(left_out.filter(|&place| place != NOWHERE).count());
                    if first.source.kind() == SourceKind::File {
                        self.ledger_bytes += (rows - repeats) * CHECKSUM_BYTES;
                    }
                    fresh[batch].push((
                        start + repeats..start + rows,
                        source,
                        first.ordinal.plus(repeats as u64),
                    ));
                }
                Err(error) => outcome = Err(error),
            }
        });
        outcome.inspect_err(|error| self.broken = Some(error.clone()))?;
        for (Admitted { places, .. }, fresh) in admitted.iter().zip(fresh) {
            let mut done = 0;
            for (rows, source, first) in fresh {
                self.count(&places[done..rows.start], None, receipt.flush);
                self.count(&places[rows.clone()], Some((source, first)), receipt.flush);
                done = rows.end;
            }
            self.count(&places[done..], None, receipt.flush);
        }
        Ok(())
    }

    /// Adds rows to their partitions. If they have positions, those rise by one from the first.
    fn count(&mut self, places: &[Place], mut first: Option<(u32, Ordinal)>, flush: u64) {
        let is_one_place = places.iter().fold(true, |same, place| same & (Some(place) == places.first()));
        let (whole, mixed) = if is_one_place { (places, &[][..]) } else { (&[][..], places) };
        for same in whole.chunks(u32::MAX as usize).chain(mixed.chunk_by(|a, b| a == b)) {
            if let Some(&(table, partition)) = self.places.get(same[0] as usize) {
                let partition = &mut self.tables[table].partitions[partition];
                if let Some((source, first)) = first {
                    let entry = Entry { at: partition.rows, flush, first, source, rows: same.len() as u32 };
                    self.ledger_bytes += partition.entries.push(entry);
                }
                partition.rows += same.len() as u64;
                self.oldest_flush.get_or_insert(flush);
            }
            first = first.map(|(source, first)| (source, first.plus(same.len() as u64)));
        }
    }

    /// Rejects the rows that do not fit. Those are rejected again if they come again, whatever their position,
    /// since the commit that passes them may be made before `error_output` has them.
    fn reject(
        &self,
        rows: &TableBatch,
        fitted: &Fitted,
        places: &mut [Place],
        receipt: &mut Receipt,
    ) -> Result<()> {
        let table = &self.tables[fitted.table];
        for misfit in &fitted.fit.misfits {
            let advice = match table.frozen.reason(&misfit.path) {
                Some(reason) => format!(
                    "it cannot be widened, since {reason}; rewrite the table with the wider type in another tool, raise \
                     max_rewrite_bytes, or start a new table with the column's type pinned"
                ),
                None => "give the column one type and one spelling, or give these rows a table of their own"
                    .into(),
            };
            let reason = format!(
                "a row conflicts with the Delta table {}: {}; {advice}",
                table.log.storage.shown, misfit.reason
            );
            let refused = Vec::from_iter(
                misfit
                    .rows
                    .set_indices()
                    .filter(|&row| std::mem::replace(&mut places[row], NOWHERE) != NOWHERE),
            );
            receipt.reject(&reason, rows, refused)?;
            if receipt.ends_egress() {
                // No row of this flush may be committed, or the table's position would pass the one that is refused.
                return Err(Error::fatal(format!(
                    "{reason}; with an error_output the egress would go on past such a row"
                )));
            }
        }
        Ok(())
    }
}

impl Catalog for Tables {
    /// A column is widened in a commit of its own, after the rows that came with its old type.
    fn splits_at(&mut self, flush: &Flush) -> Result<bool> {
        Ok(!self.prepare(flush)?.is_empty())
    }

    fn start_anew(&mut self, flush: &Flush, commit: &mut Commit<Footer>) -> Result<()> {
        self.rest();
        while let Some((index, fields)) = self.prepare(flush)?.pop() {
            let table = &mut self.tables[index];
            match table.widen(&fields, commit)? {
                Some(Refusal { path: Some(path), reason }) if !table.frozen.by_path.contains_key(&path) => {
                    table.frozen.by_path.insert(path, reason);
                }
                Some(Refusal { reason, .. }) => table.frozen.all = Some(reason),
                None => self
                    .log
                    .info(format_args!("widened columns of the Delta table {}", table.log.storage.shown)),
            }
            table.rest();
        }
        Ok(())
    }

    fn admit(&mut self, flush: &Flush, receipt: &mut Receipt) -> Result<Vec<Admitted>> {
        self.prepared
            .wanted
            .iter()
            .try_for_each(|(index, fields)| self.check_columns(*index, fields, flush))?;
        let Prepared { batches, wanted } = std::mem::take(&mut self.prepared);
        let mut admitted = Vec::with_capacity(batches.len());
        for (rows, fitted) in flush.tables().iter().zip(&batches) {
            let table = &self.tables[fitted.table];
            let fields = wanted
                .iter()
                .find(|(index, _)| *index == fitted.table)
                .map_or(table.fields(), |(_, fields)| fields)
                .clone();
            let mut places = if table.has_file_columns(&fields) {
                self.divide(rows, fitted, &fields)?
            } else {
                self.warn_once(
                    "blank",
                    "a Delta table needs a column, so rows that have none are dropped until one is known",
                );
                receipt.discard(rows.batch.num_rows());
                vec![NOWHERE; rows.batch.num_rows()]
            };
            self.reject(rows, fitted, &mut places, receipt)?;
            if let Some(path) = &fitted.fit.lost_digits {
                let message = format_args!(
                    "a time in column {path:?} has digits finer than a microsecond, which a Delta table cuts off"
                );
                self.warn_once("digits", message);
            }
            admitted.push(Admitted {
                key: Some(self.inlets[&rows.table].key.clone()),
                batch: fitted.batch.clone(),
                places,
            });
        }
        for (index, fields) in wanted {
            if self.tables[index].has_file_columns(&fields) {
                self.tables[index].set_fields(fields);
            }
        }
        for (rows, Fitted { table, fit, .. }) in flush.tables().iter().zip(&batches) {
            let (schemas, schema) = (&mut self.tables[*table].fitting_schemas, rows.batch.schema_ref());
            if !fit.has_looked_at_values && !schema.fields().is_empty() && !schemas.contains(schema) {
                schemas.truncate(RECENT_SCHEMAS - 1);
                schemas.insert(0, schema.clone());
            }
        }
        self.enter(
            flush,
            &Vec::from_iter(batches.iter().map(|fitted| fitted.table)),
            &mut admitted,
            receipt,
        )?;
        Ok(admitted)
    }

    fn places(&self) -> usize {
        self.places.len()
    }

    fn leaves(&self) -> Option<usize> {
        let [only] = &self.tables[..] else { return None };
        Some(only.fields().iter().map(|field| types::leaves(field.data_type())).sum())
    }

    fn layouts(&mut self, place: Place) -> Result<Option<Layouts>> {
        let layout = self.tables[self.places[place as usize].0].layout()?;
        Ok(Some(Layouts { groups: layout.clone(), file: layout }))
    }

    fn settle(&mut self, place: Place, _: &mut Commit<Footer>) -> Result<Arc<Layout>> {
        self.tables[self.places[place as usize].0].layout()
    }

    fn new_path(&self, place: Place) -> String {
        let (table, partition) = self.places[place as usize];
        let table = &self.tables[table];
        format!(
            "{}{}{}",
            table.log.storage.folder,
            table.partitions[partition].folder,
            name::rolled(None, "parquet")
        )
    }

    fn add_file(&mut self, written: &Written<Footer>, layout: &Arc<Layout>) {
        let (table, partition) = self.places[written.place as usize];
        let (table, schema) = (&mut self.tables[table], layout.schema.clone());
        let file = DataFile {
            path: written.outlet.path()[table.log.storage.folder.len()..].into(),
            bytes: written.outlet.bytes(),
            partition: table.partitions[partition].values.clone(),
            statistics: statistics::of(&written.statistics.0, schema.fields(), table.indexed_columns()),
        };
        table.partitions[partition].files.push(NewFile { file, rows: written.rows, schema, mended: None });
    }

    fn end_roll(&mut self, commit: &mut Commit<Footer>) -> Result<()> {
        self.broken.clone().map_or(Ok(()), Err)?;
        for table in &mut self.tables {
            if let Some(version) = table.publish(commit)? {
                self.log.info(format_args!(
                    "the Delta table {} is at version {version}",
                    table.log.storage.shown
                ));
                table.log.checkpoint_if_due(&self.log);
            }
        }
        self.oldest_flush = None;
        Ok(())
    }

    fn oldest_flush(&self) -> Option<u64> {
        self.oldest_flush
    }

    fn is_full(&self) -> bool {
        self.ledger_bytes > MAX_LEDGER_BYTES
    }

    fn rest(&mut self) {
        self.tables.iter_mut().for_each(Table::rest);
        if self.inlets.len() > MAX_TABLES {
            self.inlets.clear();
        }
        self.inlets.values_mut().for_each(|inlet| inlet.keys = PathKeys::default());
        self.places.clear();
        self.ledger_bytes = 0;
    }

    fn close(&mut self) -> Result<()> {
        self.tables.iter_mut().for_each(|table| table.log.wait_for_checkpoint());
        self.tables.iter().try_for_each(|table| table.ledger.close())
    }
}
