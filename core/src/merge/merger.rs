//! A merge that takes its inputs one at a time.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{Field, FieldRef, Metadata, Schema, SchemaRef};

use super::column::{MergedColumn, check_columns};
use super::mismatch::{MergeCheck, Mismatch, arrow_error};
use super::plan::{InputPlan, PlanCache};
use super::prefetch::prefetch;
use super::schema::{add_metadata, nullable, unite, unordered};
use super::size::max_len;
use crate::{Result, catch_panic};

/// One batch with the rows of all `inputs`, in order.
///
/// Its columns are the union of theirs, by name and in first-seen order, and are null where an
/// input lacks them. Structs merge in the same way, at any depth. Nothing is coerced.
///
/// ```
/// use std::sync::Arc;
/// use arrow_array::{ArrayRef, Int64Array, RecordBatch};
///
/// let one_row = |name| RecordBatch::try_from_iter([(name, Arc::new(Int64Array::from(vec![7])) as
/// ArrayRef)]);
/// # use millpond_core as millpond;
/// let merged = millpond::merge(&[one_row("a")?, one_row("b")?])?;
/// assert_eq!(**merged.column(1), Int64Array::from(vec![None, Some(7)]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// `Invalid` if an input has a name twice, `Conflict` if a column has two types, and `Limit` if
/// offsets or dictionary keys would overflow, or the nulls for missing columns would pass 2 GiB.
pub fn merge(inputs: &[RecordBatch]) -> Result<RecordBatch> {
    let mut merger = Merger::default();
    merger.expect_rows(inputs.iter().map(RecordBatch::num_rows).fold(0, usize::saturating_add));
    inputs.iter().try_for_each(|input| merger.add(input))?;
    merger.finish()
}

/// Memory is allocated in advance for at most this many values (rows times columns).
const MAX_EXPECTED_VALUES: usize = 8 << 20;

/// Merges batches as [`merge`](super::merge) does, one input at a time. Reuse a merger: it keeps what it has
/// learned about schemas and sizes after [`finish`](Self::finish).
pub struct Merger {
    plans: PlanCache,
    /// The only input so far. If no other comes, it is the result.
    only: Option<RecordBatch>,
    inputs: usize,
    rows: usize,
    merged: MergedRows,
    max_null_bytes: usize,
    last_schema: Option<SchemaRef>,
}

/// The inputs that have been copied.
#[derive(Default)]
struct MergedRows {
    /// The number of this batch among the merger's batches.
    number: u64,
    expected_rows: usize,
    slots: Vec<ColumnSlot>,
    by_name: HashMap<String, usize>,
    metadata: Metadata,
    inputs: usize,
    rows: usize,
    /// The bytes of one row of nulls.
    width: usize,
    null_bytes: usize,
    /// The column whose type allows the fewest rows.
    row_limit: Option<RowLimit>,
}

/// The most rows that the type of one slot allows.
#[derive(Clone, Copy)]
struct RowLimit {
    slot: usize,
    most: usize,
}

struct ColumnSlot {
    field: FieldRef,
    column: MergedColumn,
    /// How many inputs had the column.
    inputs: usize,
}

impl Default for Merger {
    /// A merger that fills in up to 2 GiB of nulls for one batch.
    fn default() -> Self {
        Self::with_max_null_bytes(2 << 30)
    }
}

impl Merger {
    /// A merger that refuses an input if the nulls for missing columns would then take more than
    /// `max_null_bytes`. Small inputs that each have their own columns can otherwise make a huge batch.
    pub fn with_max_null_bytes(max_null_bytes: usize) -> Self {
        Self {
            plans: PlanCache::default(),
            only: None,
            inputs: 0,
            rows: 0,
            merged: MergedRows::default(),
            max_null_bytes,
            last_schema: None,
        }
    }

    /// Says how many rows the batch will have. Otherwise it is sized like the one before.
    pub fn expect_rows(&mut self, rows: usize) {
        self.merged.expected_rows = rows;
    }

    /// Adds the rows of `batch`.
    ///
    /// An error leaves the merger unchanged. An empty merger can fail only with `Invalid`.
    /// - `Invalid`: the batch has a name twice.
    /// - `Conflict`: the batch has a column with another type than an earlier input.
    /// - `Limit`: offsets, dictionary keys or run ends would overflow, or nulls take too much memory.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.try_add(batch).map_err(|mismatch| mismatch.blame(format_args!("input {}", self.inputs + 1)))
    }

    /// Like [`Self::add`], for a caller that has its own name for the input, or needs the column's name.
    pub(crate) fn try_add(&mut self, batch: &RecordBatch) -> MergeCheck {
        if let Some(only) = self.only.as_ref().filter(|_| self.merged.inputs == 0) {
            self.merged.add(only, self.plans.get(only.schema_ref())?, usize::MAX)?;
        }
        let plan = self.plans.get(batch.schema_ref())?;
        if plan.nested
            && let Some(retyped) = retyped(batch)
        {
            return self.try_add(&retyped);
        }
        if self.inputs == 0 {
            self.only = Some(batch.clone());
        } else {
            self.merged.add(batch, plan, self.max_null_bytes)?;
            self.only = None;
        }
        self.inputs += 1;
        self.rows += batch.num_rows();
        Ok(())
    }

    /// The rows added since the last `finish`.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// About how many bytes the nulls for missing columns take.
    pub fn null_bytes(&self) -> usize {
        self.merged.null_bytes
    }

    /// The merged batch. A single input comes back as it is, with no copy. The merger is empty
    /// afterwards, also if this fails.
    ///
    /// # Errors
    /// `Limit` for the one overflow that `add` cannot see: null-filling run-end encoded values
    /// that are themselves list items.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let next =
            MergedRows { number: self.merged.number + 1, expected_rows: self.rows, ..MergedRows::default() };
        let merged = std::mem::replace(&mut self.merged, next);
        (self.inputs, self.rows) = (0, 0);
        match self.only.take() {
            Some(only) => Ok(only),
            None => catch_panic("the merge", || merged.finish(&mut self.last_schema)),
        }
    }
}

/// Returns the batch with the types of its arrays in its schema, or `None` if they already agree. Arrow lets
/// a schema and its arrays disagree on the names of nested fields. The kernels follow the arrays, so the
/// schema rules must follow them too.
fn retyped(batch: &RecordBatch) -> Option<RecordBatch> {
    let columns = || batch.schema_ref().fields().iter().zip(batch.columns());
    if columns().all(|(field, array)| field.data_type() == array.data_type()) {
        return None;
    }
    let fields =
        columns().map(|(field, array)| Field::clone(field).with_data_type(array.data_type().clone()));
    let schema = Schema { fields: fields.collect(), metadata: batch.schema_ref().metadata.clone() };
    Some(
        RecordBatch::try_new(schema.into(), batch.columns().to_vec()).expect("the types are the arrays' own"),
    )
}

/// How an input's schema would change the merged schema.
struct SchemaChange {
    /// For each column of the input, the index of its slot and the slot's new field.
    fields: Vec<(usize, FieldRef)>,
    row_limit: Option<RowLimit>,
}

impl MergedRows {
    fn add(&mut self, batch: &RecordBatch, plan: &mut InputPlan, max_null_bytes: usize) -> MergeCheck {
        batch.columns().iter().for_each(|array| prefetch(array.as_ref()));
        let (schema, len) = (batch.schema_ref(), batch.num_rows());
        let change = if plan.batch == Some(self.number) { None } else { Some(self.change(schema)?) };
        if let Some(change) = &change {
            plan.targets.clear();
            plan.targets.extend(change.fields.iter().map(|(target, _)| target));
        }

        let row_limit = change.as_ref().map_or(self.row_limit, |change| change.row_limit);
        let rows = self.rows.checked_add(len).ok_or_else(|| Mismatch::overflow(usize::MAX, "rows"))?;
        if let Some(RowLimit { slot, most }) = row_limit
            && rows > most
        {
            let own = plan.targets.iter().position(|&target| target == slot);
            let field = own.map_or_else(|| &self.slots[slot].field, |column| &schema.fields[column]);
            return Err(Mismatch::overflow(most, "rows").within(field.name()));
        }
        let columns = plan.targets.iter().map(|&target| self.slots.get(target).map(|slot| &slot.column));
        let added = check_columns(columns, self.width, self.rows, &schema.fields, batch.columns(), len)?;
        let null_bytes = self.null_bytes.saturating_add(added);
        if null_bytes > max_null_bytes {
            return Err(Mismatch::overflow(max_null_bytes, "bytes of nulls for missing columns"));
        }

        // Nothing has changed so far, and nothing fails from here on.
        if let Some(change) = change {
            self.apply(change);
            add_metadata(&mut self.metadata, &schema.metadata);
            plan.batch = Some(self.number);
        }
        let growth = self.expected_rows.div_ceil(len.max(1));
        for (array, &target) in batch.columns().iter().zip(&plan.targets) {
            let slot = &mut self.slots[target];
            self.width = self.width.saturating_add(slot.column.append(self.rows, array, growth));
            slot.inputs += 1;
        }
        (self.rows, self.null_bytes) = (rows, null_bytes);
        self.inputs += 1;
        Ok(())
    }

    /// Works out the change in time proportional to the columns of `schema`, however many the merged batch
    /// has.
    fn change(&self, schema: &Schema) -> MergeCheck<SchemaChange> {
        let fields = Vec::with_capacity(schema.fields().len());
        let mut change = SchemaChange { fields, row_limit: self.row_limit };
        let mut slots = self.slots.len();
        for field in schema.fields() {
            let (target, united) = match self.by_name.get(field.name()) {
                Some(&target) => {
                    let known = &self.slots[target].field;
                    (target, unite(known, field).map_err(|mismatch| mismatch.within(field.name()))?)
                }
                None => {
                    slots += 1;
                    (slots - 1, field.clone())
                }
            };
            let most = max_len(united.data_type());
            if most < change.row_limit.map_or(usize::MAX, |limit| limit.most) {
                change.row_limit = Some(RowLimit { slot: target, most });
            }
            change.fields.push((target, united));
        }
        Ok(change)
    }

    fn apply(&mut self, change: SchemaChange) {
        for (target, field) in change.fields {
            match self.slots.get_mut(target) {
                Some(slot) => slot.field = field,
                None => {
                    self.by_name.insert(field.name().clone(), target);
                    self.slots.push(ColumnSlot { field, column: MergedColumn::default(), inputs: 0 });
                }
            }
        }
        self.row_limit = change.row_limit;
        self.expected_rows = self.expected_rows.min(MAX_EXPECTED_VALUES / self.slots.len().max(1));
    }

    fn finish(self, last_schema: &mut Option<SchemaRef>) -> Result<RecordBatch> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for ColumnSlot { field, column, inputs } in self.slots {
            let field = unordered(&field).unwrap_or(field);
            let array = column.finish(field.data_type(), self.rows);
            let array = array.map_err(|error| error.at(format_args!("column `{}`", field.name())))?;
            fields.push(if inputs < self.inputs || array.null_count() > 0 {
                nullable(&field)
            } else {
                field
            });
            columns.push(array);
        }
        // Reuse an equal schema, since sinks cache their own plans and find them fastest by its address.
        let schema = Schema { fields: fields.into(), metadata: self.metadata };
        let schema = last_schema.take().filter(|last| **last == schema).unwrap_or_else(|| Arc::new(schema));
        *last_schema = Some(schema.clone());
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        RecordBatch::try_new_with_options(schema, columns, &options).map_err(arrow_error)
    }
}
