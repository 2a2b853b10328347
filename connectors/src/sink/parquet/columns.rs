//! The columns of files that are read together. They are all the columns that any row has had, each with a
//! type that holds every value so far.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Fields, Metadata, Schema, SchemaRef, TimeUnit};
use millpond_core::{Result, union_schema};

use super::facts::{self, FactsByPath};
use super::join;
use super::options::{PathFolderKey, Timestamps, hidden_column};
use super::types::{self, item, item_path, member_path};

/// The key in a file's schema under which its folder's lasting facts are kept, as a JSON object.
pub(super) const FACTS_KEY: &str = "millpond:facts";
/// Batches usually alternate between a few schemas. This many are remembered, and need not be joined again.
const RECENT_SCHEMAS: usize = 8;

/// The settings that affect the columns.
#[derive(Clone)]
pub(super) struct ColumnRules {
    pub timestamps: Timestamps,
    pub folder_keys: Arc<[PathFolderKey]>,
}

impl ColumnRules {
    fn is_in_path(&self, name: &str) -> bool {
        self.folder_keys.iter().any(|folder| folder.is_column && folder.key == name)
    }

    /// Refuses a column that has the name of a folder's key, but not its value. Readers would show the
    /// folder's value in place of the column, and some of them ignore case.
    fn check_not_hidden(&self, name: &str) -> Result<()> {
        match self
            .folder_keys
            .iter()
            .find(|folder| !folder.is_column && folder.key.eq_ignore_ascii_case(name))
        {
            Some(folder) => Err(hidden_column(&folder.key, name)),
            None => Ok(()),
        }
    }
}

#[derive(Clone)]
pub(super) struct DatasetColumns {
    rules: ColumnRules,
    /// A field that has had no value has the type Null.
    fields: Fields,
    leaves: usize,
    facts: FactsByPath,
    metadata: Metadata,
    recent: VecDeque<SchemaRef>,
}

/// A column of a batch that cannot join the dataset's columns.
pub(super) struct ColumnConflict {
    /// The column's index in the batch.
    pub column: usize,
    pub reason: String,
}

/// The change that a batch would make to the columns.
pub(super) struct Proposal {
    /// The new columns, or `None` if they stay as they are.
    pub changed: Option<DatasetColumns>,
    pub conflicts: Vec<ColumnConflict>,
    /// How many values the batch has.
    pub values: usize,
}

impl DatasetColumns {
    pub(super) fn new(rules: &ColumnRules) -> Self {
        let (fields, facts, metadata, recent) = Default::default();
        Self { rules: rules.clone(), fields, leaves: 0, facts, metadata, recent }
    }

    pub(super) fn fields(&self) -> &Fields {
        &self.fields
    }

    pub(super) fn facts(&self) -> &FactsByPath {
        &self.facts
    }

    pub(super) fn leaves(&self) -> usize {
        self.leaves
    }

    /// Works out how `batch` would change the columns. Fails if the batch has a column that no file could
    /// have.
    pub(super) fn propose(&self, batch: &RecordBatch) -> Result<Proposal> {
        let schema = batch.schema_ref();
        let mut values = 0;
        let mut found = Vec::with_capacity(batch.num_columns());
        for (field, array) in schema.fields().iter().zip(batch.columns()) {
            let mut facts = FactsByPath::new();
            values += facts::collect(array, field.name(), &mut facts);
            if self.rules.is_in_path(field.name()) {
                // A list or an object cannot be written in a path.
                if field.data_type().is_nested() {
                    return Err(hidden_column(field.name(), field.name()));
                }
                facts::add(&mut facts, field.name(), facts::in_path(array));
            }
            // Only the facts that are not yet known are kept.
            facts.retain(|path, facts| *facts & !self.facts.get(path).unwrap_or(&0) != 0);
            found.push(facts);
        }
        self.check_times(batch)?;
        if self.recent.contains(schema) && found.iter().all(FactsByPath::is_empty) {
            return Ok(Proposal { changed: None, conflicts: Vec::new(), values });
        }
        // This call refuses a schema in which a name occurs twice.
        union_schema(&Schema::empty(), schema)?;
        schema.fields().iter().try_for_each(|field| self.rules.check_not_hidden(field.name()))?;
        let stored =
            schema.fields().iter().map(|field| types::stored(field, field.name(), self.rules.timestamps));
        let mut changed = self.clone();
        let conflicts = changed.join(stored.collect::<Result<Vec<_>>>()?.into_iter().zip(found));
        if changed.metadata.is_empty() {
            changed.metadata = schema.metadata().clone();
        }
        if conflicts.is_empty() {
            changed.recent.truncate(RECENT_SCHEMAS - 1);
            changed.recent.push_front(schema.clone());
        }
        Ok(Proposal { changed: Some(changed), conflicts, values })
    }

    /// Whether `array`, whose field is `new`, can join `known`, which is the column or the member at `path`.
    pub(super) fn can_join(&self, known: &Field, new: &Field, array: &ArrayRef, path: &str) -> Result<bool> {
        let mut found = FactsByPath::new();
        facts::collect(array, path, &mut found);
        let facts = |path: &str| self.facts.get(path).unwrap_or(&0) | found.get(path).unwrap_or(&0);
        Ok(join::fields(known, &types::stored(new, path, self.rules.timestamps)?, path, &facts).is_ok())
    }

    /// Fails if a time would overflow in the finer unit that files give it. This must be found before its row
    /// is accepted.
    fn check_times(&self, batch: &RecordBatch) -> Result<()> {
        let to_micros = self.rules.timestamps == Timestamps::Microseconds;
        let gets_finer = |data_type: &DataType| match data_type {
            DataType::Timestamp(TimeUnit::Second, _) | DataType::Time32(TimeUnit::Second) => true,
            DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => to_micros,
            _ => false,
        };
        let fields = batch
            .schema_ref()
            .fields()
            .iter()
            .filter(|field| types::contains(field.data_type(), &gets_finer));
        let stored = fields.map(|field| types::stored(field, field.name(), self.rules.timestamps));
        match stored.collect::<Result<Vec<_>>>()? {
            stored if stored.is_empty() => Ok(()),
            stored => types::convert(batch, &Arc::new(Schema::new(stored))).map(drop),
        }
    }

    /// Joins columns in their stored types, each with its new facts. Returns those that had to be left out.
    fn join(&mut self, new: impl Iterator<Item = (Field, FactsByPath)>) -> Vec<ColumnConflict> {
        let before = self.fields.clone();
        let positions: HashMap<_, usize> = before.iter().map(|field| field.name()).zip(0..).collect();
        let (mut fields, mut conflicts) = (before.to_vec(), Vec::new());
        for (index, (field, found)) in new.enumerate() {
            let facts = |path: &str| self.facts.get(path).unwrap_or(&0) | found.get(path).unwrap_or(&0);
            match positions.get(field.name()).copied() {
                None => fields.push(field.into()),
                Some(at) => match join::fields(&fields[at], &field, field.name(), &facts) {
                    Ok(joined) => fields[at] = joined.into(),
                    Err(reason) => {
                        conflicts.push(ColumnConflict { column: index, reason });
                        continue;
                    }
                },
            }
            found.iter().for_each(|(path, &facts)| facts::add(&mut self.facts, path, facts));
        }
        self.leaves = fields.iter().map(|field| types::leaves(field.data_type())).sum();
        self.fields = fields.into();
        conflicts
    }

    /// Joins the columns of a file that is already in the folder. Where they conflict, the current columns
    /// stay, and the reason for the first conflict is returned.
    pub(super) fn adopt(&mut self, file: &Schema, facts: &FactsByPath) -> Option<String> {
        facts.iter().for_each(|(path, &facts)| facts::add(&mut self.facts, path, facts));
        self.recent.clear();
        let stored = self.stored_columns(file).into_iter().map(|field| (field, FactsByPath::new()));
        self.join(stored).into_iter().next().map(|conflict| conflict.reason)
    }

    fn stored_columns(&self, file: &Schema) -> Vec<Field> {
        // `__empty__` is a placeholder column in files whose rows had no column.
        let fields = file
            .fields()
            .iter()
            .filter(|field| !(field.data_type().is_null() && field.name() == "__empty__"));
        fields.filter_map(|field| types::stored(field, field.name(), self.rules.timestamps).ok()).collect()
    }

    /// Whether the schema `first` is as complete as `current`: a reader gets the same columns from it, and
    /// the next run learns the same facts.
    pub(super) fn is_shown_by(&self, first: &Schema, first_facts: &FactsByPath, current: &Schema) -> bool {
        fn same(a: &Field, b: &Field) -> bool {
            (a.name(), a.extension_type_name()) == (b.name(), b.extension_type_name())
                && match (a.data_type(), b.data_type()) {
                    (DataType::Struct(a), DataType::Struct(b)) => {
                        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
                    }
                    (a, b) => item(a).zip(item(b)).map_or(a == b, |(a, b)| same(a, b)),
                }
        }
        let whole = |schema| Field::new_struct("", self.stored_columns(schema), true);
        first.fields().len() == current.fields().len()
            && same(&whole(first), &whole(current))
            && self
                .lasting_facts()
                .iter()
                .all(|(path, facts)| facts & !first_facts.get(path).unwrap_or(&0) == 0)
    }

    pub(super) fn lasting_facts(&self) -> FactsByPath {
        let lasting = self.facts.iter().map(|(path, facts)| (path.clone(), facts & facts::LASTING));
        lasting.filter(|(_, facts)| *facts != 0).collect()
    }

    /// Returns the columns that rows are encoded with. A column that has had no value is left out, since any
    /// type given to it might be wrong. The paths of objects that have had no member are appended to `empty`.
    pub(super) fn encoded_schema(&self, empty: &mut Vec<String>) -> Schema {
        let mut fields: Vec<_> =
            self.fields.iter().filter_map(|field| typed(field, field.name(), empty)).collect();
        if fields.is_empty() {
            fields = self.fields.iter().map(|field| types::untyped(field)).collect();
        }
        // pyarrow reads a folder's text as a dictionary, and refuses a column of that name with another type.
        let dictionary = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
        for field in fields.iter_mut().filter(|field| self.rules.is_in_path(field.name())) {
            if types::is_text(field.data_type()) && field.extension_type_name().is_none() {
                field.set_data_type(dictionary.clone());
            }
        }
        let facts = serde_json::to_string(&self.lasting_facts()).unwrap_or_default();
        Schema::new_with_metadata(fields, self.metadata.clone().with(FACTS_KEY, facts))
    }

    /// Returns `encoded` without the columns that readers get right only if they are in the path alone.
    /// pyarrow refuses an integer that is in both the path and the file, and Polars reads empty text as null.
    pub(super) fn file_schema(&self, encoded: &Schema) -> Schema {
        let is_left_to_path = |field: &FieldRef| {
            let facts = self.facts.get(field.name()).unwrap_or(&0);
            self.rules.is_in_path(field.name())
                && facts & facts::NEEDS_COLUMN == 0
                && (field.data_type().is_integer() || facts & facts::EMPTY_TEXT != 0)
        };
        let fields: Fields =
            encoded.fields().iter().filter(|field| !is_left_to_path(field)).cloned().collect();
        if fields.is_empty() {
            encoded.clone()
        } else {
            Schema::new_with_metadata(fields, encoded.metadata().clone())
        }
    }

    /// The paths of two columns, or of two members of one struct, that differ only in case.
    pub(super) fn case_twins(&self) -> Option<[String; 2]> {
        case_twins(&DataType::Struct(self.fields.clone()), "")
    }
}

/// Returns `field` without the parts that have no type, or `None` if no part is left.
fn typed(field: &Field, path: &str, empty: &mut Vec<String>) -> Option<Field> {
    let data_type = match (field.data_type(), item(field.data_type())) {
        (DataType::Null, _) => return None,
        (DataType::Struct(members), _) => {
            empty.extend(members.is_empty().then(|| path.into()));
            let members =
                members.iter().filter_map(|member| typed(member, &member_path(path, member.name()), empty));
            DataType::Struct(Some(Fields::from_iter(members)).filter(|members| !members.is_empty())?)
        }
        // A list that has only been empty is not null, so it is kept, with a placeholder type for its items.
        (container, Some(item)) => {
            let mut or_untyped =
                |part: &Field| typed(part, &item_path(path), empty).unwrap_or_else(|| types::untyped(part));
            let item = match (container, item.data_type()) {
                (DataType::Map(..), DataType::Struct(pair)) => {
                    let pair = pair.iter().map(|part| or_untyped(part)).collect();
                    Field::clone(item).with_data_type(DataType::Struct(pair))
                }
                _ => or_untyped(item),
            };
            types::with_item(container, item)
        }
        _ => return Some(field.clone()),
    };
    Some(field.clone().with_data_type(data_type))
}

fn case_twins(data_type: &DataType, path: &str) -> Option<[String; 2]> {
    let DataType::Struct(members) = data_type else {
        return item(data_type).and_then(|item| case_twins(item.data_type(), &item_path(path)));
    };
    let mut seen = HashMap::new();
    members.iter().find_map(|member| match seen.insert(member.name().to_lowercase(), member.name()) {
        Some(twin) => Some([twin, member.name()].map(|name| member_path(path, name))),
        None => case_twins(member.data_type(), &member_path(path, member.name())),
    })
}
