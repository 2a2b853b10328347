//! Apache Arrow's integration files, which have a column of every type.

use std::fs::File;
use std::path::Path;

use arrow_ipc::reader::StreamReader;

use super::*;
use crate::{ErrorKind, batch_bytes, conform, merge};

/// Calls `test` with each stream's name and batches. A stream with none gives one of no rows.
fn for_each_stream(test: impl Fn(&str, &[RecordBatch])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/arrow");
    let Ok(files) = folder.read_dir() else {
        assert!(std::env::var_os("CI").is_none(), "CI needs {}", folder.display());
        return eprintln!("skipped: there is no {}", folder.display());
    };
    let mut streams = 0;
    for path in
        files.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("stream".as_ref()))
    {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let reader = StreamReader::try_new_buffered(File::open(&path).unwrap(), None).unwrap();
        let empty = RecordBatch::new_empty(reader.schema());
        let mut batches: Vec<_> = reader.map(Result::unwrap).collect();
        if batches.is_empty() {
            batches.push(empty);
        }
        if name.ends_with("duplicate_fieldnames") {
            let error = merge(&batches).unwrap_err();
            assert_eq!(
                (error.kind(), error.message()),
                (ErrorKind::Invalid, "input 1 has column `ints` twice")
            );
        } else {
            eprintln!("{name}");
            test(name, &batches);
        }
        streams += 1;
    }
    assert!(streams > 0, "{} has no streams", folder.display());
}

/// Merges, and checks that each input's rows are its own values, and null in the columns it lacks.
fn merged_in_place(name: &str, inputs: &[RecordBatch]) -> RecordBatch {
    let (merged, mut at) = (merge(inputs).unwrap(), 0);
    merged.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    for input in inputs {
        let rows = merged.slice(at, input.num_rows());
        for (field, column) in merged.schema().fields().iter().zip(rows.columns()) {
            match input.column_by_name(field.name()) {
                Some(own) => assert_eq!(column, own, "{name}: {field} at row {at}"),
                None => assert_eq!(column.logical_null_count(), column.len(), "{name}: {field} at row {at}"),
            }
        }
        at += input.num_rows();
    }
    assert_eq!(merged.num_rows(), at);
    merged
}

#[test]
fn every_type_merges_with_itself_and_with_slices_of_itself() {
    for_each_stream(|name, batches| {
        let slices = batches.iter().filter(|b| b.num_rows() > 4).map(|b| b.slice(3, b.num_rows() - 4));
        let inputs: Vec<_> = batches.iter().cloned().chain(slices).chain(batches.iter().cloned()).collect();
        assert_eq!(merged_in_place(name, &inputs).schema(), batches[0].schema(), "{name}");
    });
}

#[test]
fn every_type_gets_typed_nulls_from_an_input_that_lacks_it_in_both_orders() {
    for_each_stream(|name, batches| {
        let other = [batch([("another column", ints([1, 2, 3]))])];
        for inputs in [[batches, &other].concat(), [&other, batches].concat()] {
            let merged = merged_in_place(name, &inputs);
            for field in batches[0].schema().fields() {
                let expected = Field::clone(field).with_nullable(true);
                assert_eq!(merged.schema().field_with_name(field.name()).unwrap(), &expected, "{name}");
            }
            let conformed = conform(&other[0], merged.schema_ref()).unwrap();
            assert_eq!(
                conformed.columns().iter().filter(|column| column.logical_null_count() < 3).count(),
                1
            );
        }
    });
}

#[test]
fn a_slice_of_any_type_counts_no_more_bytes_than_the_whole() {
    for_each_stream(|name, batches| {
        for whole in batches.iter().filter(|whole| whole.num_rows() > 4) {
            let [none, two, all] = [0, 2, whole.num_rows()].map(|len| batch_bytes(&whole.slice(0, len)));
            assert!(
                none == 0 && two <= all && all <= whole.get_array_memory_size(),
                "{name}: {none} {two} {all}"
            );
        }
    });
}
