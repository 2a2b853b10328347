//! Publishes any structs with any layout, and compares the result with a simple reference reader. A
//! row must be refused exactly if the reference fails, and must otherwise arrive with the
//! reference's values.
//!
//! Half of the inputs make flat layouts, whose fields may overlap or be wrong. The others make trees.
#![no_main]

#[path = "../../core/tests/it/tree_model.rs"]
mod tree_model;

use arbitrary::{Result, Unstructured};
use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, TimeUnit};
use millpond_core::{ErrorKind, FieldType, Form, Nulls, Pipeline, RawField, RawRows};
use millpond_fuzz::{CollectedBatches, options};

/// The bytes of a value, or `None` for a null.
type ValueBytes = Option<Vec<u8>>;

fn form(kind: &FieldType) -> Option<Form> {
    match kind {
        FieldType::Text(form) | FieldType::Bytes(form) | FieldType::Json(form) => Some(*form),
        _ => None,
    }
}

fn is_pointer(kind: &FieldType) -> bool {
    matches!(form(kind), Some(Form::CString | Form::Slice))
}

/// Makes fields that may overlap or be wrong. Only pointers get their own room, at the struct's
/// end.
fn layout(input: &mut Unstructured) -> Result<(Vec<RawField>, usize)> {
    use FieldType::*;
    let open: usize = input.int_in_range(1..=96)?;
    let (mut fields, mut size) = (Vec::new(), open);
    for index in 0..input.int_in_range(1..=10)? {
        let forms = [Form::Slice, Form::Arena, Form::CString, Form::Array(input.int_in_range(0..=40)?)];
        let form = *input.choose(&forms)?;
        let fixed = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, Timestamp(TimeUnit::Second)];
        let kind =
            input.choose(&[&fixed[..], &[Text(form), Text(form), Bytes(form), Json(form)]].concat())?.clone();
        let offset = if is_pointer(&kind) { size } else { input.int_in_range(0..=open)? };
        size += if is_pointer(&kind) { kind.width() } else { 0 };
        let flag = input.int_in_range(0..=open)?;
        let nulls = [Nulls::Never, Nulls::ValidFlag(flag), Nulls::NullFlag(flag), Nulls::NullPointer];
        let nulls = if input.arbitrary()? { *input.choose(&nulls)? } else { Nulls::Never };
        fields.push(RawField::new(index.to_string(), kind, offset).with_nulls(nulls));
    }
    Ok((fields, size))
}

/// Points a field at a text in an allocation of exactly the text's size, or sets it to null.
fn point(field: &RawField, row: &mut [u8], input: &mut Unstructured) -> Result<Option<Box<[u8]>>> {
    let is_c_string = form(&field.kind) == Some(Form::CString);
    let len = input.int_in_range(0..=70usize)?.min(input.len());
    let bytes = input.bytes(len)?.iter().copied().filter(|&byte| !is_c_string || byte != 0);
    let text = (len != 1).then(|| Box::from_iter(bytes.chain(is_c_string.then_some(0))));
    let words = text.as_ref().map_or([0, 0], |text| [text.as_ptr().expose_provenance(), text.len()]);
    let width = field.kind.width();
    row[field.offset..][..width].copy_from_slice(&words.map(usize::to_ne_bytes).as_flattened()[..width]);
    Ok(text)
}

/// The reference reader. Returns the value of a field, or `None` if the row must be refused.
fn read(field: &RawField, row: &[u8], pointee: Option<&[u8]>, arena: &[u8]) -> Option<ValueBytes> {
    let own = &row[field.offset..][..field.kind.width()];
    let is_null = match field.nulls {
        Nulls::Never => false,
        Nulls::ValidFlag(at) => row[at] == 0,
        Nulls::NullFlag(at) => row[at] != 0,
        Nulls::NullPointer => pointee.is_none(),
    };
    if is_null {
        return Some(None);
    }
    let is_bytes = matches!(field.kind, FieldType::Bytes(_));
    let bytes = match form(&field.kind) {
        None if field.kind == FieldType::Bool => return Some(Some(vec![u8::from(own[0] != 0)])),
        None => return Some(Some(own.into())),
        Some(Form::Array(_)) if is_bytes => own,
        Some(Form::Array(_)) => own.split(|&byte| byte == 0).next()?,
        Some(Form::CString) => pointee?.split_last()?.1,
        Some(Form::Slice) => pointee.unwrap_or_default(),
        Some(_) => {
            let [start, len] = [0, 1].map(|word| u32::from_ne_bytes(own.as_chunks().0[word]) as usize);
            arena.get(start..start + len)?
        }
    };
    if !is_bytes {
        let text = str::from_utf8(bytes).ok()?;
        if matches!(field.kind, FieldType::Json(_)) {
            serde_json::from_str::<&serde_json::value::RawValue>(text).ok()?;
        }
    }
    Some(Some(bytes.into()))
}

fn arrived(column: &dyn Array, row: usize) -> ValueBytes {
    column.is_valid(row).then(|| match column.data_type() {
        DataType::Boolean => vec![u8::from(column.as_boolean().value(row))],
        DataType::Utf8 => column.as_string::<i32>().value(row).into(),
        DataType::Binary => column.as_binary::<i32>().value(row).into(),
        fixed => {
            let width = fixed.primitive_width().unwrap();
            column.to_data().buffers()[0][row * width..][..width].into()
        }
    })
}

fn run(input: &mut Unstructured) -> Result<()> {
    let (fields, size) = layout(input)?;
    // With one egress, rows are staged in place. With two, they are also copied.
    let sinks = Vec::from_iter((0..input.int_in_range(1..=2)?).map(|_| CollectedBatches::default()));
    let egresses = sinks.iter().zip(["a", "b"]).map(|(sink, name)| sink.egress(name));
    let pipeline = Pipeline::open(options(egresses)).unwrap();
    let layout = match pipeline.raw_layout("t", &fields, size) {
        Ok(layout) => layout,
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Invalid);
            return Ok(());
        }
    };
    let arena_len = input.int_in_range(0..=80usize)?.min(input.len());
    let (arena, mut publisher) = (Box::<[u8]>::from(input.bytes(arena_len)?), pipeline.publisher().unwrap());
    let mut expected: Vec<Vec<ValueBytes>> = Vec::new();
    while !input.is_empty() {
        let count: usize = *input.choose(&[1, 2, 3, 4, 5, 20])?;
        let (mut structs, mut pointees) = (vec![0; count * size].into_boxed_slice(), Vec::new());
        let mut readings = Vec::new();
        for row in structs.chunks_mut(size) {
            input.fill_buffer(row)?;
            let first = pointees.len();
            for field in &fields {
                pointees.push(if is_pointer(&field.kind) { point(field, row, input)? } else { None });
            }
            let values = fields.iter().zip(&pointees[first..]);
            let values = values.map(|(field, pointee)| read(field, row, pointee.as_deref(), &arena));
            readings.push(values.collect::<Option<Vec<ValueBytes>>>());
        }
        let good = Vec::from_iter(readings.into_iter().map_while(|reading| reading));
        // SAFETY: the structs have the layout's size, and each pointer is null or points to a text
        // in `pointees`.
        let rows = unsafe { RawRows::new(structs.as_ptr(), size, count, &arena) };
        let is_done = count == 1 && publisher.publish_in_place(&layout, rows);
        let outcome = if is_done { Ok(()) } else { publisher.publish_raw(&layout, rows, true) };
        assert_eq!(outcome.as_ref().map_or_else(|partial| partial.accepted, |()| count), good.len());
        expected.extend(good);
    }
    assert!(pipeline.close().unwrap().is_complete());
    for batches in sinks.iter().map(CollectedBatches::take) {
        let rows = batches.iter().flat_map(|batch| {
            let row = |row| Vec::from_iter(batch.columns().iter().map(|column| arrived(column, row)));
            (0..batch.num_rows()).map(row)
        });
        assert_eq!(Vec::from_iter(rows), expected);
    }
    Ok(())
}

fn run_tree(input: &mut Unstructured) -> Result<()> {
    let sinks = Vec::from_iter((0..input.int_in_range(1..=2)?).map(|_| CollectedBatches::default()));
    let egresses = sinks.iter().zip(["a", "b"]).map(|(sink, name)| sink.egress(name));
    let pipeline = Pipeline::open(options(egresses)).unwrap();
    let mut pick = |below| input.choose_index(below).unwrap_or(0);
    let mut sample = tree_model::Sample::new(&mut pick);
    let layout = pipeline.raw_layout("t", &sample.fields, sample.size).unwrap();
    let expected = tree_model::publish(&mut pipeline.publisher().unwrap(), &layout, &mut sample);
    assert!(pipeline.close().unwrap().is_complete());
    for batches in sinks.iter().map(CollectedBatches::take) {
        assert_eq!(Vec::from_iter(batches.iter().flat_map(tree_model::read_batch)), expected);
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let run = if bytes.last().is_some_and(|last| last % 2 == 1) { run_tree } else { run };
    let _ = run(&mut Unstructured::new(bytes));
});
