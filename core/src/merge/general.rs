//! The path for every type without a kernel: keep the arrays, and let Arrow concatenate them.

use std::cell::Cell;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::conform::{conform_array, nulls};
use super::mismatch::{MergeCheck, Mismatch, MismatchCause, arrow_error};
use super::schema::unite_types;
use super::size::{MAX_OFFSET, children, max_len, max_values, span};
use crate::{Result, catch_panic};

pub(super) struct GeneralColumn {
    data_type: DataType,
    /// Each array, with its first row.
    pieces: Vec<(usize, ArrayRef)>,
    load: IndexLoad,
    /// The merged rows up to the last checked array, if `check` had to merge them.
    merged_by_check: Cell<Option<ArrayRef>>,
}

/// How full the fullest offsets and dictionary keys are, anywhere in an array. `keys` is a fraction of the
/// capacity. Arrays whose loads add up to less than the capacity cannot overflow when they are merged.
#[derive(Clone, Copy, Default)]
struct IndexLoad {
    offsets: usize,
    keys: f64,
}

impl IndexLoad {
    fn of(array: &dyn Array) -> Self {
        let children = children(array);
        let child_len = children.first().map_or(0, |child| child.len());
        let mut load = Self::default();
        match array.data_type() {
            DataType::Utf8 => load.offsets = span(array.as_string::<i32>().value_offsets()),
            DataType::Binary => load.offsets = span(array.as_binary::<i32>().value_offsets()),
            DataType::List(_) | DataType::ListView(_) | DataType::Map(..) => load.offsets = child_len,
            DataType::Dictionary(keys, _) => load.keys = child_len as f64 / max_values(keys) as f64,
            _ => {}
        }
        children.iter().map(|child| Self::of(child.as_ref())).fold(load, |load, child| Self {
            offsets: load.offsets.max(child.offsets),
            keys: load.keys.max(child.keys),
        })
    }

    fn with(self, array: &dyn Array) -> Self {
        let more = Self::of(array);
        Self { offsets: self.offsets.saturating_add(more.offsets), keys: self.keys + more.keys }
    }
}

impl GeneralColumn {
    pub(super) fn new(data_type: &DataType) -> Self {
        Self {
            data_type: data_type.clone(),
            pieces: Vec::new(),
            load: IndexLoad::default(),
            merged_by_check: Cell::new(None),
        }
    }

    pub(super) fn check(&self, at: usize, array: &ArrayRef) -> MergeCheck {
        self.merged_by_check.set(None);
        let (load, len) = (self.load.with(array.as_ref()), at + array.len());
        if load.offsets > MAX_OFFSET {
            return Err(Mismatch::overflow(MAX_OFFSET, "bytes or list items"));
        }
        if len > max_len(array.data_type()) {
            return Err(Mismatch::overflow(max_len(array.data_type()), "rows"));
        }
        if load.keys >= 1.0 {
            // The dictionaries may share values, and only merging them shows whether the keys suffice.
            let pieces = self.pieces.iter().cloned().chain([(at, array.clone())]);
            let merged = concatenate(pieces, &unite_types(&self.data_type, array.data_type())?, len);
            let limit = "the dictionary values that its keys can tell apart";
            self.merged_by_check
                .set(Some(merged.map_err(|_| Mismatch::new(MismatchCause::Overflow(limit.into())))?));
        }
        Ok(())
    }

    pub(super) fn append(&mut self, at: usize, array: &ArrayRef) {
        if *array.data_type() != self.data_type
            && let Ok(united) = unite_types(&self.data_type, array.data_type())
        {
            self.data_type = united;
        }
        if let Some(merged) = self.merged_by_check.take() {
            self.load = IndexLoad::of(merged.as_ref());
            self.pieces = vec![(0, merged)];
        } else {
            self.load = self.load.with(array.as_ref());
            self.pieces.push((at, array.clone()));
        }
    }

    pub(super) fn finish(self, data_type: &DataType, len: usize) -> Result<ArrayRef> {
        concatenate(self.pieces.into_iter(), data_type, len)
    }
}

fn concatenate(
    pieces: impl Iterator<Item = (usize, ArrayRef)>,
    to: &DataType,
    len: usize,
) -> Result<ArrayRef> {
    catch_panic("the merge", || {
        let (mut arrays, mut end) = (Vec::new(), 0);
        for (at, array) in pieces {
            if at > end {
                arrays.push(nulls(to, at - end)?);
            }
            arrays.push(conform_array(&array, to)?);
            end = at + array.len();
        }
        if len > end {
            arrays.push(nulls(to, len - end)?);
        }
        let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
        arrow_select::concat::concat(&arrays).map_err(arrow_error)
    })
}
