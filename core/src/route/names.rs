//! Watches for the fields that a pipeline's predicates, templates and `columns` name.
//!
//! A predicate's field is looked for in layouts and deliveries. Any other field is looked for in layouts and
//! in the flushes of its egress. The schema usually shows whether a field exists. Only a field inside JSON
//! text requires reading records.

mod kinds;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_schema::{DataType, Fields, Schema};

use self::kinds::ValueKind;
pub(super) use self::kinds::compared_kinds;
use super::record::FieldAccess;
use super::spelling::EARLY_RECORDS;
use super::{Missing, Record};
use crate::column::LayoutShape;
use crate::lock::Mutex;
use crate::{Error, Flush, Logger, metadata};

/// The kind of setting that names a field.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum NamedIn {
    When,
    Template,
    Columns,
}

/// A field as one setting names it.
pub(super) struct FieldUse {
    pub path: Vec<String>,
    /// Whether the name was quoted without need, which shows that it is meant as written.
    pub deliberate: bool,
    pub egress: usize,
    pub named_in: NamedIn,
    /// The setting's name for messages, such as ``the `when` of egress "hot"``.
    pub setting: String,
    /// The words that may have been meant instead.
    pub keywords: &'static [&'static str],
    /// The kinds of value that a `when` compares the field with. If there are any, the field must have one of
    /// them.
    pub compared_with: Vec<ValueKind>,
}

/// A field that no record has had so far, or has had only with a kind that its comparisons cannot use.
struct AwaitedField {
    path: Vec<String>,
    missing: Missing,
    egress: usize,
    named_in: NamedIn,
    compared_with: Vec<ValueKind>,
    /// The number of records that the field's egress has flushed.
    flushed: u64,
    /// Whether the field's path leads into JSON text in some schema.
    enters_json: bool,
    /// The number of records whose JSON text has been searched for the field.
    searched: u64,
}

impl AwaitedField {
    /// The number of records that the field's setting has been applied to. `published` counts all records.
    fn records(&self, published: u64) -> u64 {
        if self.is_in_when() { published } else { self.flushed }
    }

    fn is_in_when(&self) -> bool {
        self.named_in == NamedIn::When
    }

    /// Whether the column that `access` leads to has a kind that the field's comparisons take.
    fn is_comparable(&mut self, schema: &Schema, access: &FieldAccess) -> bool {
        let (Some(&wanted), Some(indices)) = (self.compared_with.first(), access.only_column()) else {
            return true;
        };
        match ValueKind::of_column(schema, indices) {
            Some(kind) if self.compared_with.contains(&kind) => return true,
            Some(kind) => self.missing.note_other_kind(wanted.name(), kind.name()),
            // The field has only been null, so its kind is still unknown.
            None => self.missing.note_null(),
        }
        false
    }

    /// After the early records, JSON text is read a second time only for a field that looks misspelt.
    fn is_sought_in_json(&self) -> bool {
        self.enters_json && (self.searched < EARLY_RECORDS || self.missing.has_near())
    }
}

/// Watches for the configured fields that no record of the pipeline has had so far.
#[derive(Default)]
pub(crate) struct Names {
    awaited: Mutex<Vec<AwaitedField>>,
    /// Every name in the configuration. One of these is no evidence that another is misspelt.
    configured: HashSet<String>,
    /// Whether `awaited` is not empty. This flag and the next one only avoid taking the lock, so their
    /// accesses are relaxed.
    any_awaited: AtomicBool,
    /// Whether a predicate's field is sought in JSON text.
    reads_records: AtomicBool,
    /// The egresses whose setting has a misspelt field, once the pipeline is closed.
    failures: Mutex<Vec<(usize, Error)>>,
    /// The egresses whose `columns` has cost records. They become `failures` at close.
    pending_failures: Mutex<Vec<(usize, Error)>>,
}

impl Names {
    pub(super) fn new(uses: Vec<FieldUse>) -> Self {
        let mut seen = HashSet::new();
        let first_uses = uses
            .into_iter()
            .filter(|field_use| seen.insert((field_use.egress, field_use.named_in, field_use.path.clone())));
        let awaited = Vec::from_iter(first_uses.map(|field_use| {
            let FieldUse { path, deliberate, egress, named_in, setting, keywords, compared_with } = field_use;
            let mut missing = Missing::new(path.join("."), setting, deliberate);
            keywords.iter().for_each(|keyword| missing.consider(keyword));
            AwaitedField {
                path,
                missing,
                egress,
                named_in,
                compared_with,
                flushed: 0,
                enters_json: false,
                searched: 0,
            }
        }));
        Self {
            configured: awaited.iter().map(|field| field.missing.name().into()).collect(),
            any_awaited: AtomicBool::new(!awaited.is_empty()),
            awaited: Mutex::new(awaited),
            ..Self::default()
        }
    }

    /// Whether any configured field is still missing.
    #[inline]
    pub(crate) fn any_awaited(&self) -> bool {
        self.any_awaited.load(Ordering::Relaxed)
    }

    /// Stops waiting for each field for which `is_settled` returns true.
    fn settle(&self, mut is_settled: impl FnMut(&mut AwaitedField) -> bool) {
        if self.any_awaited() {
            let mut awaited = self.awaited.lock();
            awaited.retain_mut(|field| !is_settled(field));
            self.any_awaited.store(!awaited.is_empty(), Ordering::Relaxed);
            let reads_records = awaited.iter().any(|field| field.is_in_when() && field.is_sought_in_json());
            self.reads_records.store(reads_records, Ordering::Relaxed);
        }
    }

    pub(crate) fn see_layout(&self, shape: &LayoutShape) {
        self.settle(|field| self.is_in_schema(field, &shape.schema));
    }

    /// Notes that these fields exist, although no layout may ever have them.
    pub(crate) fn see_names(&self, names: &[&str]) {
        self.settle(|field| names.iter().any(|&name| field.path == [name]));
    }

    pub(crate) fn see_delivery(&self, schema: &Schema) {
        self.settle(|field| field.is_in_when() && self.is_in_schema(field, schema));
    }

    /// Searches a record that a predicate is about to read for the fields inside its JSON text.
    pub(super) fn see_record(&self, record: &Record) {
        if self.reads_records.load(Ordering::Relaxed) {
            self.settle(|field| field.is_in_when() && self.is_in_json(field, record));
        }
    }

    /// Stops waiting for the paths of an egress's `columns` for which `has_matched` returns true.
    pub(crate) fn see_matches(&self, egress: usize, has_matched: impl Fn(&[String]) -> bool) {
        self.settle(|field_use| {
            field_use.named_in == NamedIn::Columns
                && field_use.egress == egress
                && has_matched(&field_use.path)
        });
    }

    pub(crate) fn see_flush(&self, egress: usize, flush: &Flush) {
        self.settle(|field| {
            if field.is_in_when() || field.egress != egress {
                return false;
            }
            field.flushed += flush.rows() as u64;
            flush.tables().iter().any(|table| {
                let batch = table.unprojected();
                let mut records = (0..batch.num_rows()).map(|row| Record::new(&table.table, batch, row));
                self.is_in_schema(field, batch.schema_ref())
                    || field.is_sought_in_json() && records.any(|record| self.is_in_json(field, &record))
            })
        });
    }

    fn is_in_schema(&self, field: &mut AwaitedField, schema: &Schema) -> bool {
        let access = FieldAccess::new(schema, &field.path);
        if access.reaches_a_column() {
            return field.is_comparable(schema, &access);
        }
        field.enters_json |= access.enters_json();
        self.consider_fields(field, schema.fields(), &mut String::new());
        false
    }

    /// Compares `awaited` with the name of each of `fields` and of the fields under them. `name` is their
    /// prefix.
    fn consider_fields(&self, awaited: &mut AwaitedField, fields: &Fields, name: &mut String) {
        let prefix = name.len();
        // A column whose name starts with NUL is Millpond's own, and no part of the record.
        for field in fields.iter().filter(|field| !field.name().starts_with('\0')) {
            name.truncate(prefix);
            name.push_str(field.metadata().get(metadata::JSON_KEY).unwrap_or(field.name()));
            self.consider(&mut awaited.missing, name);
            let mut data_type = field.data_type();
            // Only `columns` reaches into lists.
            while let DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) =
                data_type
                && awaited.named_in == NamedIn::Columns
            {
                data_type = item.data_type();
            }
            if let DataType::Struct(children) = data_type {
                name.push('.');
                self.consider_fields(awaited, children, name);
            }
        }
    }

    fn consider(&self, missing: &mut Missing, name: &str) {
        if !self.configured.contains(name) {
            missing.consider(name);
        }
    }

    /// Whether the record's JSON text has the field.
    fn is_in_json(&self, field: &mut AwaitedField, record: &Record) -> bool {
        if !field.is_sought_in_json() {
            return false;
        }
        let mut came = false;
        record.json_names(&field.path, &mut |other| {
            came |= other == field.missing.name();
            self.consider(&mut field.missing, other);
        });
        field.searched += 1;
        if !field.is_sought_in_json() {
            // The field may now occur unseen, so it must not be reported as misspelt.
            field.missing.trust();
        }
        came
    }

    /// Warns about each field that the early records have lacked. `published` counts all records so far.
    /// Returns whether a warning may still follow.
    pub(crate) fn review(&self, published: u64, log: &Logger) -> bool {
        let overdue = |field: &mut AwaitedField| field.missing.warning_if_overdue(field.records(published));
        let warnings = Vec::from_iter(self.awaited.lock().iter_mut().filter_map(overdue));
        warnings.iter().for_each(|warning| log.warn(warning));
        self.awaited.lock().iter().any(|field| !field.missing.has_warned())
    }

    /// Runs at close. It warns about each field that no record had, and records a failure if the field looks
    /// misspelt.
    pub(crate) fn conclude(&self, published: u64, log: &Logger) {
        // Another thread that closes the pipeline meanwhile waits here, and so reports the same failures.
        let mut failures = self.failures.lock();
        failures.append(&mut self.pending_failures.lock());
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

    /// Makes close report `error` for an egress, which goes on until then. Only the first error is kept.
    pub(crate) fn fail_at_close(&self, egress: usize, error: Error) {
        let mut pending = self.pending_failures.lock();
        if pending.iter().all(|(failed, _)| *failed != egress) {
            pending.push((egress, error));
        }
    }

    /// Why an egress of a closed pipeline has failed, if one of its settings did not fit the records.
    pub(crate) fn failure(&self, egress: usize) -> Option<Error> {
        self.failures.lock().iter().find(|(failed, _)| *failed == egress).map(|(_, error)| error.clone())
    }
}
