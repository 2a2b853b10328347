//! Merges inputs of 8 schemas, each with 10 of 16 columns, into 65,536 rows. No two inputs share
//! an array.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
    new_null_array,
};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::concat::{concat, concat_batches};
use fastrand::Rng;
use millpond_core::Merger;

use crate::pair::Pair;

const ROWS: usize = 65_536;
const SMALL: usize = 16;
const LARGE: usize = 4096;

pub(super) fn small() -> Pair {
    let inputs = inputs(SMALL);
    Pair::new(ROWS, ours(inputs.clone()), move || plain(&inputs), PartialEq::eq)
}

pub(super) fn tuned() -> Pair {
    let inputs = inputs(SMALL);
    let peer = Tuned::new(&inputs);
    Pair::new(ROWS, ours(inputs.clone()), move || peer.merge(&inputs), PartialEq::eq)
}

pub(super) fn large() -> Pair {
    let inputs = inputs(LARGE);
    let expected = plain(&inputs);
    let source = bytes_of(&expected);
    // The peer writes to the same memory each time, so it takes no page faults.
    let target = Rc::new(RefCell::new(vec![0; source.len()]));
    let memcpy = move || {
        target.borrow_mut().copy_from_slice(&source);
        target.clone()
    };
    Pair::new(ROWS, ours(inputs), memcpy, move |ours, copy| {
        *ours == expected && bytes_of(ours) == *copy.borrow()
    })
}

fn ours(inputs: Rc<[RecordBatch]>) -> impl FnMut() -> RecordBatch {
    let mut merger = Merger::default();
    move || {
        inputs.iter().for_each(|input| merger.add(input).unwrap());
        merger.finish().unwrap()
    }
}

fn inputs(rows: usize) -> Rc<[RecordBatch]> {
    use DataType::{Boolean, Float64, Int32, Int64, Utf8};
    let mut rng = Rng::with_seed(16);
    let types = [Int64, Float64, Utf8, Int32, Int64, Float64, Utf8, Boolean];
    let mut fields: Vec<_> = (types.iter().cycle().take(16).enumerate())
        .map(|(index, data_type)| Field::new(format!("column_{index}"), data_type.clone(), index % 5 == 1))
        .collect();
    let schemas: [SchemaRef; 8] = std::array::from_fn(|_| {
        rng.shuffle(&mut fields);
        Arc::new(Schema::new(fields[..10].to_vec()))
    });
    let input = |schema: &SchemaRef| {
        let columns = schema.fields().iter().map(|field| column(field, rows, &mut rng)).collect();
        RecordBatch::try_new(schema.clone(), columns).unwrap()
    };
    schemas.iter().cycle().take(ROWS / rows).map(input).collect()
}

fn column(field: &Field, rows: usize, rng: &mut Rng) -> ArrayRef {
    let valid: Vec<bool> = (0..rows).map(|_| !field.is_nullable() || rng.u8(..10) > 0).collect();
    let valid = valid.into_iter();
    match field.data_type() {
        DataType::Int64 => Arc::new(Int64Array::from_iter(valid.map(|v| v.then(|| rng.i64(..))))),
        DataType::Int32 => Arc::new(Int32Array::from_iter(valid.map(|v| v.then(|| rng.i32(..))))),
        DataType::Float64 => Arc::new(Float64Array::from_iter(valid.map(|v| v.then(|| rng.f64())))),
        DataType::Boolean => Arc::new(BooleanArray::from_iter(valid.map(|v| v.then(|| rng.bool())))),
        _ => {
            let mut word = || (0..rng.usize(5..=20)).map(|_| rng.alphanumeric()).collect::<String>();
            Arc::new(StringArray::from_iter(valid.map(|v| v.then(&mut word))))
        }
    }
}

/// Every buffer of a flat batch, end to end.
fn bytes_of(batch: &RecordBatch) -> Vec<u8> {
    let mut bytes = Vec::new();
    for column in batch.columns() {
        let data = column.to_data();
        data.buffers().iter().for_each(|buffer| bytes.extend_from_slice(buffer));
        data.nulls().iter().for_each(|nulls| bytes.extend_from_slice(nulls.validity()));
    }
    bytes
}

fn union_schema(inputs: &[RecordBatch]) -> SchemaRef {
    let (mut places, mut fields) = (HashMap::new(), Vec::<(&Field, usize)>::new());
    for field in inputs.iter().flat_map(|input| input.schema_ref().fields()) {
        let place = *places.entry(field.name()).or_insert_with(|| {
            fields.push((field, 0));
            fields.len() - 1
        });
        assert_eq!(fields[place].0.data_type(), field.data_type());
        fields[place].1 += usize::from(!field.is_nullable());
    }
    let fields =
        fields.into_iter().map(|(field, required)| field.clone().with_nullable(required < inputs.len()));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// The usual way to merge with arrow-rs.
fn plain(inputs: &[RecordBatch]) -> RecordBatch {
    let schema = union_schema(inputs);
    let widen = |input: &RecordBatch| {
        let columns = schema.fields().iter().map(|field| match input.column_by_name(field.name()) {
            Some(column) => column.clone(),
            None => new_null_array(field.data_type(), input.num_rows()),
        });
        RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()
    };
    concat_batches(&schema, &inputs.iter().map(widen).collect::<Vec<_>>()).unwrap()
}

/// arrow-rs with all that depends on the schemas worked out beforehand.
struct Tuned {
    schema: SchemaRef,
    /// For each input schema, the position of each merged column in that schema.
    plans: Vec<(SchemaRef, Vec<Option<usize>>)>,
    nulls: Vec<ArrayRef>,
}

impl Tuned {
    fn new(inputs: &[RecordBatch]) -> Self {
        let (schema, mut plans) = (union_schema(inputs), Vec::new());
        for input in inputs.iter().map(RecordBatch::schema) {
            if !plans.iter().any(|(known, _)| Arc::ptr_eq(known, &input)) {
                let plan = schema.fields().iter().map(|field| input.index_of(field.name()).ok()).collect();
                plans.push((input, plan));
            }
        }
        let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), SMALL)).collect();
        Self { schema, plans, nulls }
    }

    fn merge(&self, inputs: &[RecordBatch]) -> RecordBatch {
        let mut pieces: Vec<Vec<&dyn Array>> =
            self.nulls.iter().map(|_| Vec::with_capacity(inputs.len())).collect();
        for input in inputs {
            let (_, plan) =
                self.plans.iter().find(|(known, _)| Arc::ptr_eq(known, input.schema_ref())).unwrap();
            for ((pieces, source), nulls) in pieces.iter_mut().zip(plan).zip(&self.nulls) {
                pieces.push(source.map_or(nulls, |index| input.column(index)).as_ref());
            }
        }
        let columns = pieces.iter().map(|pieces| concat(pieces).unwrap()).collect();
        RecordBatch::try_new(self.schema.clone(), columns).unwrap()
    }
}
