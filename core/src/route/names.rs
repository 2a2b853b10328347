//! Watches for the fields that a pipeline's predicates and templates name.
//!
//! A predicate's field is looked for in layouts and deliveries, and a template's in layouts and in the
//! flushes of its egress. A schema usually tells. Only a field inside JSON text needs a look at records.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_schema::{DataType, Fields, Schema};

use super::parse::FieldName;
use super::record::Access;
use super::spelling::EARLY_RECORDS;
use super::{Missing, Record};
use crate::column::Shape;
use crate::lock::Mutex;
use crate::{Error, Flush, Logger, metadata};

/// A field as one setting names it.
pub(super) struct Use<'a> {
    pub field: &'a FieldName,
    pub egress: usize,
    pub in_template: bool,
    /// Such as ``the `when` of egress "hot"``.
    pub setting: String,
    /// The words that may have been meant instead.
    pub keywords: &'static [&'static str],
}

/// A field that has not come so far.
struct Awaited {
    path: Vec<String>,
    missing: Missing,
    egress: usize,
    in_template: bool,
    /// The records that its egress has flushed.
    flushed: u64,
    /// Whether its path leads into JSON text in some schema.
    enters_json: bool,
    /// In how many records it has been looked for inside JSON text.
    looks: u64,
}

impl Awaited {
    /// The records that its setting has been applied to, of so many in all.
    fn records(&self, published: u64) -> u64 {
        if self.in_template { self.flushed } else { published }
    }

    /// After the early records, JSON text is read a second time only for a field that looks misspelt.
    fn is_sought_in_json(&self) -> bool {
        self.enters_json && (self.looks < EARLY_RECORDS || self.missing.has_near())
    }
}

/// The fields of one pipeline that have not come so far.
#[derive(Default)]
pub(crate) struct Names {
    awaited: Mutex<Vec<Awaited>>,
    /// Every name in the configuration. One of these is no evidence that another is misspelt.
    configured: HashSet<String>,
    /// Whether `awaited` is not empty. This and the next only spare taking the lock, so their accesses
    /// are relaxed.
    any_awaited: AtomicBool,
    /// Whether a predicate's field is sought in JSON text.
    reads_records: AtomicBool,
    /// The egresses whose setting has a misspelt field, once the pipeline is closed.
    failures: Mutex<Vec<(usize, Error)>>,
}

impl Names {
    pub(super) fn new(uses: Vec<Use>) -> Self {
        let mut seen = HashSet::new();
        let first_uses =
            uses.into_iter().filter(|it| seen.insert((it.egress, it.in_template, &it.field.path)));
        let awaited =
            Vec::from_iter(first_uses.map(|Use { field, egress, in_template, setting, keywords }| {
                let mut missing = Missing::new(field.path.join("."), setting, field.deliberate);
                keywords.iter().for_each(|keyword| missing.consider(keyword));
                let path = field.path.clone();
                Awaited { path, missing, egress, in_template, flushed: 0, enters_json: false, looks: 0 }
            }));
        Self {
            configured: awaited.iter().map(|field| field.missing.name().into()).collect(),
            any_awaited: AtomicBool::new(!awaited.is_empty()),
            awaited: Mutex::new(awaited),
            ..Self::default()
        }
    }

    /// Whether any field has not come so far.
    #[inline]
    pub(crate) fn any_awaited(&self) -> bool {
        self.any_awaited.load(Ordering::Relaxed)
    }

    /// Stops waiting for each field that `is_settled`.
    fn settle(&self, mut is_settled: impl FnMut(&mut Awaited) -> bool) {
        if self.any_awaited() {
            let mut awaited = self.awaited.lock();
            awaited.retain_mut(|field| !is_settled(field));
            self.any_awaited.store(!awaited.is_empty(), Ordering::Relaxed);
            let reads_records = awaited.iter().any(|field| !field.in_template && field.is_sought_in_json());
            self.reads_records.store(reads_records, Ordering::Relaxed);
        }
    }

    pub(crate) fn see_layout(&self, shape: &Shape) {
        self.settle(|field| self.is_in_schema(field, &shape.schema));
    }

    /// Fields that exist, although no layout may ever have them.
    pub(crate) fn see_names(&self, names: &[&str]) {
        self.settle(|field| names.iter().any(|&name| field.path == [name]));
    }

    pub(crate) fn see_delivery(&self, schema: &Schema) {
        self.settle(|field| !field.in_template && self.is_in_schema(field, schema));
    }

    /// A record that a predicate is about to look into, for a field inside JSON text.
    pub(super) fn see_record(&self, record: &Record) {
        if self.reads_records.load(Ordering::Relaxed) {
            self.settle(|field| !field.in_template && self.is_in_json(field, record));
        }
    }

    pub(crate) fn see_flush(&self, egress: usize, flush: &Flush) {
        self.settle(|field| {
            if !field.in_template || field.egress != egress {
                return false;
            }
            field.flushed += flush.rows() as u64;
            flush.tables().iter().any(|table| {
                let mut records =
                    (0..table.batch.num_rows()).map(|row| Record::new(&table.table, &table.batch, row));
                self.is_in_schema(field, table.batch.schema_ref())
                    || field.is_sought_in_json() && records.any(|record| self.is_in_json(field, &record))
            })
        });
    }

    fn is_in_schema(&self, field: &mut Awaited, schema: &Schema) -> bool {
        let access = Access::new(schema, &field.path);
        if access.reaches_a_column() {
            return true;
        }
        field.enters_json |= access.enters_json();
        self.consider_fields(&mut field.missing, schema.fields(), &mut String::new());
        false
    }

    /// Shows `missing` the name of each of `fields` and of the fields under them. `name` is their prefix.
    fn consider_fields(&self, missing: &mut Missing, fields: &Fields, name: &mut String) {
        let prefix = name.len();
        // A column whose name starts with NUL is Millpond's own, and no part of the record.
        for field in fields.iter().filter(|field| !field.name().starts_with('\0')) {
            name.truncate(prefix);
            name.push_str(field.metadata().get(metadata::JSON_KEY).unwrap_or(field.name()));
            self.consider(missing, name);
            if let DataType::Struct(children) = field.data_type() {
                name.push('.');
                self.consider_fields(missing, children, name);
            }
        }
    }

    fn consider(&self, missing: &mut Missing, name: &str) {
        if !self.configured.contains(name) {
            missing.consider(name);
        }
    }

    /// Whether the record's JSON text has the field.
    fn is_in_json(&self, field: &mut Awaited, record: &Record) -> bool {
        if !field.is_sought_in_json() {
            return false;
        }
        let mut came = false;
        record.json_names(&field.path, &mut |other| {
            came |= other == field.missing.name();
            self.consider(&mut field.missing, other);
        });
        field.looks += 1;
        if !field.is_sought_in_json() {
            // It may come unseen from here on, so it must not be called misspelt.
            field.missing.trust();
        }
        came
    }

    /// Warns of each field that the early records have lacked. `published` counts all records so far.
    /// Says whether a warning may still come.
    pub(crate) fn review(&self, published: u64, log: &Logger) -> bool {
        let overdue = |field: &mut Awaited| field.missing.warning_if_overdue(field.records(published));
        let warnings = Vec::from_iter(self.awaited.lock().iter_mut().filter_map(overdue));
        warnings.iter().for_each(|warning| log.warn(warning));
        self.awaited.lock().iter().any(|field| !field.missing.has_warned())
    }

    /// At close: warns of each field that never came, and records a failure if it looks misspelt.
    pub(crate) fn conclude(&self, published: u64, log: &Logger) {
        // Whoever else closes the pipeline meanwhile waits here, and so reports the same failures.
        let mut failures = self.failures.lock();
        let awaited = std::mem::take(&mut *self.awaited.lock());
        let mut warnings = Vec::new();
        for mut field in awaited.into_iter().filter(|field| field.records(published) > 0) {
            let quoted = Vec::from_iter(field.path.iter().map(|step| format!("`{step}`"))).join(".");
            let failure = field.missing.failure(format_args!("between backticks, as in {quoted}"));
            failures.extend(failure.map(|error| (field.egress, error)));
            // A pipeline that is dropped has nobody to read its report.
            warnings.extend(field.missing.take_warning());
        }
        drop(failures);
        warnings.iter().for_each(|warning| log.warn(warning));
    }

    /// Why an egress of a closed pipeline has failed, if one of its settings has a misspelt field.
    pub(crate) fn failure(&self, egress: usize) -> Option<Error> {
        self.failures.lock().iter().find(|(failed, _)| *failed == egress).map(|(_, error)| error.clone())
    }
}
