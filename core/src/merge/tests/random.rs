//! Merges random nested inputs, sliced at every depth, and compares the result with the reference merge. A
//! fuzz target includes this file.

use std::sync::Arc;

use arrow_array::types::Int16Type;
use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{Field, Schema};
use fastrand::Rng;

use super::reference;
use crate::{Merger, conform};

const FLAT_KINDS: u64 = 9;

struct InputGenerator<'a> {
    rng: Rng,
    /// Each byte seeds one array, so that a fuzzer can change that one and keep the others.
    tape: std::slice::Iter<'a, u8>,
    /// How many columns in a thousand get a type at random, and so are likely to conflict.
    strays: u32,
}

impl InputGenerator<'_> {
    /// Some of the columns that the seed `shape` stands for, in any order. The same seed always gives a name
    /// the same type, so that inputs merge.
    fn members(&mut self, shape: u64, depth: u32, len: usize) -> (Vec<Field>, Vec<ArrayRef>) {
        let mut names: Vec<u64> = (0..4).filter(|_| self.rng.u8(..4) > 0).collect();
        self.rng.shuffle(&mut names);
        let member = |name: u64| {
            let shape = Rng::with_seed(shape ^ name).u64(..);
            self.field(&format!("f{name}"), shape, depth, len)
        };
        names.into_iter().map(member).unzip()
    }

    fn field(&mut self, name: &str, shape: u64, depth: u32, len: usize) -> (Field, ArrayRef) {
        if let Some(&byte) = self.tape.next() {
            self.rng.seed(byte.into());
        }
        let shape = if self.rng.u32(..1000) < self.strays { self.rng.u64(..) } else { shape };
        let (before, after) =
            if self.rng.bool() { (0, 0) } else { (self.rng.usize(..11), self.rng.usize(..3)) };
        let array = match self.rng.u8(..12) {
            0 => Arc::new(NullArray::new(len)),
            _ => self.array(shape, depth, before + len + after).slice(before, len),
        };
        let nullable = array.is_nullable() || array.data_type().is_null() || self.rng.u8(..4) == 0;
        (Field::new(name, array.data_type().clone(), nullable), array)
    }

    fn array(&mut self, shape: u64, depth: u32, len: usize) -> ArrayRef {
        let rng = &mut self.rng;
        let nulls = rng.bool().then(|| NullBuffer::from_iter((0..len).map(|_| rng.u8(..3) > 0)));
        let numbers: Vec<i64> = (0..len).map(|_| rng.i64(..)).collect();
        let rows = || {
            let valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            numbers.iter().enumerate().map(move |(row, &n)| valid(row).then_some(n))
        };
        let word = |n: i64| format!("é{n}").chars().take(n as usize % 17).collect::<String>();
        let words = || rows().map(|n| n.map(word));
        let inner = shape / 16;
        match shape % if depth == 0 { FLAT_KINDS } else { 16 } {
            0 => Arc::new(Int64Array::from_iter(rows())),
            1 => Arc::new(Int8Array::from_iter(rows().map(|n| n.map(|n| n as i8)))),
            2 => Arc::new(Decimal128Array::from_iter(rows().map(|n| n.map(i128::from)))),
            3 => Arc::new(BooleanArray::from_iter(rows().map(|n| n.map(|n| n > 0)))),
            4 => Arc::new(StringArray::from_iter(words())),
            5 => Arc::new(LargeStringArray::from_iter(words())),
            6 => Arc::new(StringViewArray::from_iter(words())),
            7 => {
                let values = rows().map(|n| n.map(|n| n.to_le_bytes()[..3].to_vec()));
                Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, 3).unwrap())
            }
            8 => {
                let values = StringArray::from_iter_values((0..5).map(|_| word(rng.i64(0..9))));
                let keys = Int16Array::from_iter(rows().map(|n| n.map(|n| n.rem_euclid(5) as i16)));
                Arc::new(DictionaryArray::<Int16Type>::new(keys, Arc::new(values)))
            }
            9 | 10 => self.list::<i32>(inner, depth - 1, len, nulls),
            11 => self.list::<i64>(inner, depth - 1, len, nulls),
            12 => {
                let (item, items) = self.field("item", inner, depth - 1, 2 * len);
                Arc::new(FixedSizeListArray::new(item.into(), 2, items, nulls))
            }
            _ => {
                let (fields, members) = self.members(inner, depth - 1, len);
                Arc::new(StructArray::try_new_with_length(fields.into(), members, nulls, len).unwrap())
            }
        }
    }

    fn list<O: OffsetSizeTrait>(
        &mut self,
        shape: u64,
        depth: u32,
        len: usize,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        let offsets = OffsetBuffer::<O>::from_lengths((0..len).map(|_| self.rng.usize(..3)));
        let name = if self.rng.bool() { "item" } else { "element" };
        let (item, items) = self.field(name, shape, depth, offsets[len].as_usize());
        Arc::new(GenericListArray::new(item.into(), offsets, items, nulls))
    }

    fn inputs(&mut self, shape: u64) -> Vec<RecordBatch> {
        let mut inputs: Vec<RecordBatch> = Vec::new();
        for _ in 0..self.rng.usize(1..6) {
            let len = self.rng.choice([0, 1, 2, 5, 9, 16, 64, 70, 131]).unwrap();
            let (fields, columns) = self.members(shape, 3, len);
            let (schema, options) =
                (Schema::new(fields), RecordBatchOptions::new().with_row_count(Some(len)));
            inputs.push(RecordBatch::try_new_with_options(schema.into(), columns, &options).unwrap());
            if self.rng.u8(..4) == 0 {
                inputs.push(inputs[self.rng.usize(..inputs.len())].clone());
            }
        }
        inputs
    }
}

/// Merges one set of inputs both ways, and returns how many of them were refused.
pub fn compare(merger: &mut Merger, seed: u64, tape: &[u8]) -> usize {
    let strays = if seed.is_multiple_of(4) { 100 } else { 0 };
    let mut generator = InputGenerator { rng: Rng::with_seed(seed), tape: tape.iter(), strays };
    let shape = generator.rng.u64(..);
    let (mut accepted, mut refusals) = (Vec::new(), 0);
    for input in generator.inputs(shape) {
        let added = merger.add(&input);
        accepted.push(input);
        if let Err(error) = added {
            assert!(reference::merge(&accepted).is_err(), "seed {seed}: {error}");
            accepted.pop();
            refusals += 1;
        }
    }
    let expected = reference::merge(&accepted).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    let merged = merger.finish().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    merged.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    assert!(merged == expected, "seed {seed}: {merged:?} is not {expected:?}");
    let first = conform(&accepted[0], merged.schema_ref()).unwrap_or_else(|e| panic!("seed {seed}: {e}"));
    assert!(first == expected.slice(0, first.num_rows()), "seed {seed}: conformed to {first:?}");
    refusals
}

#[test]
fn random_nested_sliced_inputs_merge_and_conflict_as_in_plain_arrow() {
    let mut merger = Merger::default();
    assert!((0..200).map(|seed| compare(&mut merger, seed, &[])).sum::<usize>() > 0);
}
