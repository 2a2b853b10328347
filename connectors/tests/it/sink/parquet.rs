//! Parquet files: their columns, their row groups, and whether other readers read them correctly.

use std::fs::{self, File};
use std::process::Command;

use ::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use ::parquet::basic::Encoding;
use arrow_array::types::Int8Type;
use arrow_array::{DictionaryArray, StructArray, TimestampSecondArray};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, Field, UnionFields, UnionMode};
use millpond_connectors::json::Encoder;
use millpond_connectors::sink::{Compression, Encodings, ParquetOptions};
use serde_json::json;

use super::*;
use crate::json_encode::integration_batches;

pub(super) fn open(file: &Path) -> ParquetRecordBatchReaderBuilder<File> {
    ParquetRecordBatchReaderBuilder::try_new(File::open(file).unwrap()).unwrap()
}

pub(super) fn as_lines(file: &Path) -> String {
    let mut lines = Vec::new();
    for batch in open(file).build().unwrap().map(Result::unwrap) {
        Encoder::new(&batch).unwrap().lines(0..batch.num_rows(), &mut lines);
    }
    String::from_utf8(lines).unwrap()
}

pub(super) fn group_rows(file: &Path) -> Vec<i64> {
    open(file).metadata().row_groups().iter().map(|group| group.num_rows()).collect()
}

pub(super) fn object<const N: usize>(members: [(&str, ArrayRef); N]) -> ArrayRef {
    Arc::new(StructArray::from(batch(members)))
}

/// Runs a check of `read_back.py` on `folder`, unless pyarrow or DuckDB is missing.
pub(super) fn read_back(check: &str, folder: &Path) {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/sink/read_back.py");
    match Command::new("python3").arg(script).arg(check).arg(folder).output() {
        Ok(output) if output.status.code() != Some(77) => {
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        _ => crate::skip("needs python3 with pyarrow and duckdb"),
    }
}

#[test]
fn a_value_that_parquet_cannot_hold_is_an_error_that_spares_earlier_rows() {
    let variants = UnionFields::try_new([0], [Field::new("n", DataType::Int64, true)]).unwrap();
    let union = arrow_array::new_null_array(&DataType::Union(variants, UnionMode::Sparse), 1);
    let far: ArrayRef = Arc::new(TimestampSecondArray::from(vec![i64::MAX]));
    for (column, cause) in
        [(object([("u", union)]), r#"column "x.u" has type Union"#), (far, r#"column "x""#)]
    {
        let fixture = SinkFixture::new();
        let mut running = fixture.run(fixture.parquet("lake/", |_| {}));
        running.push("t", ids(0..2));
        running.push("t", batch([("x", column)]));
        let report = running.close();
        assert!(report.error.as_ref().unwrap().message().contains(cause), "{report:?}");
        assert_eq!((report.delivered, fixture.ids()), (2, vec![0, 1]));
    }
}

#[test]
fn dictionaries_with_more_values_than_their_keys_hold_read_back() {
    let fixture = SinkFixture::new();
    let words: Vec<_> = (0..300).map(|n| n.to_string()).collect();
    let dictionary =
        |words: &[String]| DictionaryArray::<Int8Type>::from_iter(words.iter().map(String::as_str));
    fixture.write(
        fixture.parquet("lake/", |_| {}),
        words.chunks(100).map(|words| batch([("w", Arc::new(dictionary(words)) as ArrayRef)])),
    );
    assert_eq!(fixture.rows(), Vec::from_iter(words.iter().map(|word| json!({"w": word}))));
}

#[test]
fn tables_that_share_a_folder_get_files_of_their_own() {
    let fixture = SinkFixture::new();
    let mut running = fixture.run_with(fixture.parquet("lake/", |_| {}), |_| {});
    (0..6).for_each(|id| running.push(["a", "../b"][id as usize % 2], ids(id..id + 1)));
    running.finish();
    let names: Vec<_> = fixture
        .files()
        .iter()
        .map(|file| file.to_str().unwrap().rsplit('-').next().unwrap().to_owned())
        .collect();
    assert_eq!(
        (names, fixture.ids()),
        (vec!["a.parquet".into(), "___b.parquet".into()], vec![0, 2, 4, 1, 3, 5])
    );
}

#[test]
fn a_file_with_a_given_name_gets_every_row_of_the_run_and_is_whole_after_each_barrier() {
    let fixture = SinkFixture::new();
    let mut running = fixture.run(fixture.parquet("out.parquet", |o| o.rolling.max_file_rows = Some(1)));
    for (table, rows) in [("a", ids(0..5000)), ("a", noise(5000..5002)), ("b", ids(5002..5003))] {
        running.push(table, rows);
        running.publisher.flush().unwrap();
        assert_eq!(fixture.ids(), Vec::from_iter(0..running.stats().accepted as i64));
    }
    running.finish();
    assert_eq!((fixture.files(), fixture.warnings_about("")), (vec![fixture.path("out.parquet")], 0));
    assert_eq!(group_rows(&fixture.files()[0]), [5003]);
}

#[test]
fn a_file_with_a_given_name_never_replaces_one_that_another_wrote() {
    let fixture = SinkFixture::new();
    let (first, late) = (fixture.parquet("out.parquet", |_| {}), fixture.parquet("out.parquet", |_| {}));
    fixture.write(first, [ids(0..4)]);
    let error =
        sink::parquet(&ParquetOptions::new(fixture.template("out.parquet")), &fixture.log).err().unwrap();
    assert!(error.message().contains("out.parquet exists"), "{error}");

    let mut running = fixture.run(late);
    running.push("t", ids(4..5));
    running.publisher.flush().unwrap();
    running.push("t", ids(5..6));
    running.finish();
    assert_eq!((fixture.rows_per_file(), fixture.ids()), (vec![4, 2], Vec::from_iter(0..6)));
    assert_eq!(fixture.warnings_about("never replaced"), 1);
}

#[test]
fn max_file_age_alone_decides_when_a_file_ends() {
    let fixture = SinkFixture::new();
    let sink = fixture.parquet("lake/", |o| o.rolling.max_file_age = Duration::from_millis(300));
    let mut running = fixture.run_with(sink, |options| {
        let batching = &mut options.egress[0].batching;
        (batching.pass_through, batching.max_unconfirmed) = (true, Duration::from_millis(1));
    });
    let start = Instant::now();
    running.push("t", ids(0..1));
    wait_until(|| running.stats().delivered == 1);
    assert!(start.elapsed() >= Duration::from_millis(300));
}

#[test]
fn row_groups_and_files_end_at_their_limits() {
    let fixture = SinkFixture::new();
    let sink =
        fixture.parquet("lake/", |o| (o.row_group_rows, o.rolling.max_file_rows) = (5000, Some(12_000)));
    fixture.write(sink, [ids(0..10), ids(10..13_000)]);
    let groups: Vec<_> = fixture.files().iter().map(|file| group_rows(file)).collect();
    assert_eq!(
        (groups, fixture.ids()),
        (vec![vec![5000, 5000, 2000], vec![1000]], Vec::from_iter(0..13_000))
    );

    let fixture = SinkFixture::new();
    let sink = fixture
        .parquet("lake/", |o| (o.compression, o.rolling.max_file_bytes) = (Compression::None, 300_000));
    fixture.write(sink, [noise(0..14_000)]);
    let sizes: Vec<_> = fixture.files().iter().map(|file| file.metadata().unwrap().len()).collect();
    assert!(sizes.len() == 3 && sizes[..2].iter().all(|size| (250_000..305_000).contains(size)), "{sizes:?}");
}

#[test]
fn rows_past_the_budget_wait_in_a_spill_file_and_each_partition_still_gets_one_file() {
    let mut bytes = vec![0; 8 << 20];
    fastrand::Rng::with_seed(4).fill(&mut bytes);
    let blobs: ArrayRef = Arc::new(arrow_array::BinaryArray::from_iter_values(bytes.chunks(1 << 20)));
    for partitions in [1, 5] {
        let fixture = SinkFixture::new();
        let mut running =
            fixture.run(fixture.parquet("{p}/", |options| options.compression = Compression::None));
        for rows in (0..24).map(|flush| 8 * flush..8 * flush + 8) {
            let places = integers(rows.clone().map(|id| id % partitions));
            running.push("t", batch([("id", integers(rows)), ("p", places), ("blob", blobs.clone())]));
        }
        wait_until(|| fixture.open_files() == 1);
        running.finish();
        assert_eq!((fixture.files().len(), fixture.open_files()), (partitions as usize, 0));
        for (file, partition) in fixture.files().iter().zip(0..) {
            let mut expected = (partition..192).step_by(partitions as usize);
            for batch in open(file).with_batch_size(1).build().unwrap().map(Result::unwrap) {
                let id = expected.next().unwrap();
                assert!(
                    *batch.column(0) == integers([id]) && *batch.column(2) == blobs.slice(id as usize % 8, 1)
                );
            }
            assert!(expected.next().is_none() && group_rows(file).iter().all(|&rows| rows <= 64));
        }
    }
}

#[test]
fn differences_that_are_too_wide_for_some_readers_are_used_only_if_asked_for() {
    let encodings_of = |encodings, value: fn(i64) -> i64| {
        let fixture = SinkFixture::new();
        fixture.write(
            fixture.parquet("lake/", |o| o.encodings = encodings),
            [batch([("n", integers((0..20_000).map(value)))])],
        );
        let used = Vec::from_iter(open(&fixture.files()[0]).metadata().row_group(0).column(0).encodings());
        [Encoding::DELTA_BINARY_PACKED, Encoding::PLAIN].map(|encoding| used.contains(&encoding))
    };
    assert_eq!(encodings_of(Encodings::Compatible, |n| (n % 2) << 30 | n), [false, true]);
    assert_eq!(encodings_of(Encodings::Smallest, |n| (n % 2) << 30 | n), [true, false]);
    assert_eq!(encodings_of(Encodings::Compatible, |n| if n < 19_990 { n } else { n << 30 }), [true, true]);
}

/// Writes `batches` through the sink into `NAME/`, and unchanged into `NAME.arrows`. Returns the sink's
/// error, if it has one.
fn write_twice(
    fixture: &SinkFixture,
    name: &str,
    batches: &[RecordBatch],
    compression: Compression,
) -> Option<String> {
    let mut running =
        fixture.run(fixture.parquet(&format!("{name}/"), |options| options.compression = compression));
    let pushed = batches
        .iter()
        .try_for_each(|batch| running.publisher.push(Delivery::new("t", batch.clone(), Ack::none())));
    if let Some(error) = running.close().error.or(pushed.err().map(|refused| refused.error)) {
        fs::remove_dir_all(fixture.path(name)).unwrap();
        return Some(error.to_string());
    }
    let mut stream = StreamWriter::try_new(
        File::create(fixture.path(&format!("{name}.arrows"))).unwrap(),
        &batches[0].schema(),
    )
    .unwrap();
    batches.iter().for_each(|batch| stream.write(batch).unwrap());
    stream.finish().unwrap();
    None
}

#[test]
fn pyarrow_and_duckdb_read_back_every_codec_and_every_type_that_is_not_refused() {
    let fixture = SinkFixture::new();
    // The batch is large enough for several threads, and has a column for each encoding.
    let rows = noise(0..12_000);
    let holes = arrow_array::Int32Array::from_iter(
        (0..12_000).map(|n: i32| (n % 7 > 0).then_some(n.wrapping_mul(1 << 20))),
    );
    let nested =
        object([("kind", texts((0..12_000).map(|n| (n % 9).to_string()))), ("holes", Arc::new(holes))]);
    let rows = [batch([("id", rows.column(0).clone()), ("noise", rows.column(1).clone()), ("s", nested)])];
    let codecs =
        [Compression::Zstd(3), Compression::Snappy, Compression::Lz4, Compression::Gzip, Compression::None];
    for (index, codec) in codecs.into_iter().enumerate() {
        assert_eq!(write_twice(&fixture, &format!("codec{index}"), &rows, codec), None);
    }
    let mut refused = std::collections::BTreeSet::new();
    for stream in integration_batches().chunk_by(|a, b| a.0 == b.0) {
        let name = stream[0].0.trim_start_matches("generated_").trim_end_matches(".stream");
        let sliced = stream.iter().filter(|(_, batch)| batch.num_rows() > 1);
        let batches: Vec<_> =
            sliced.flat_map(|(_, batch)| [batch.clone(), batch.slice(1, batch.num_rows() - 1)]).collect();
        if let Some(error) =
            batches.first().and_then(|_| write_twice(&fixture, name, &batches, Compression::default()))
        {
            assert!(error.contains("column") && !error.contains("panic"), "{name}: {error}");
            refused.insert(name.to_owned());
        }
    }
    assert!(
        refused.iter().all(|name| ["duplicate_fieldnames", "interval_mdn", "union"].contains(&&**name)),
        "{refused:?}"
    );
    read_back("streams", fixture.folder.path());
}
