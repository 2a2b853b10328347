//! Random columns come back unchanged from the parquet crate's reader, and their statistics are correct.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::*;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_cast::cast;
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use arrow_select::concat::concat_batches;
use fastrand::Rng;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection};
use parquet::file::metadata::PageIndexPolicy;

use super::PAGE_ROWS;
use crate::sink::parquet::group::GroupEncoder;
use crate::sink::parquet::layout::FileLayout;
use crate::sink::parquet::workers::Workers;
use crate::sink::parquet::{Compression, Encodings, Timestamps, types};
use crate::sink::vectors::PORTABLE;

fn nulls(random: &mut Rng, rows: usize) -> Option<NullBuffer> {
    let (share, run) =
        (random.choice([0.0, 0.0, 0.02, 0.5, 0.99, 1.0])?, random.choice([1, 20, PAGE_ROWS + 9])?);
    let valid =
        std::iter::repeat_with(|| std::iter::repeat_n(random.f64() >= share, run)).flatten().take(rows);
    (share > 0.0).then(|| valid.collect())
}

/// Returns random words in a pattern that suits one encoding. The pattern may change halfway.
fn words(random: &mut Rng, rows: usize) -> Vec<i64> {
    let mut words = Vec::new();
    while words.len() < rows {
        let (shape, shift, mut last) = (random.u8(..5), random.u32(..64), random.i64(..));
        let few: Vec<_> = (0..random.usize(1..300)).map(|_| random.i64(..)).collect();
        let edges = [
            0,
            -1,
            i64::MIN,
            i64::MAX,
            i32::MIN.into(),
            i32::MAX.into(),
            f64::NAN.to_bits() as i64,
            0x7FC0_0000,
        ];
        for _ in 0..if random.bool() { rows } else { rows / 2 + 1 } {
            last = match shape {
                0 => last.wrapping_add(random.i64(..) >> shift),
                1 => few[random.usize(..few.len())],
                2 if random.u8(..100) > 0 => last,
                3 => edges[random.usize(..=shift as usize % 8)],
                _ => random.i64(..) >> shift,
            };
            words.push(last);
        }
    }
    words.truncate(rows);
    words
}

fn flat(random: &mut Rng, rows: usize) -> ArrayRef {
    use DataType::*;
    let (words, nulls) = (words(random, rows), nulls(random, rows));
    let narrow = |bits: u32| -> ArrayRef {
        let values = words.iter().map(|&word| (word as i32) << (32 - bits) >> (32 - bits));
        Arc::new(Int32Array::new(values.collect(), nulls.clone()))
    };
    let unsigned = |most: u64| -> ArrayRef {
        Arc::new(UInt64Array::new(words.iter().map(|&word| word as u64 & most).collect(), nulls.clone()))
    };
    let wide: ArrayRef = Arc::new(Int64Array::new(words.clone().into(), nulls.clone()));
    let start =
        random.choice(["", "0123456789abcde", &"é".repeat(31), &"\u{10FFFF}".repeat(17)]).unwrap().to_owned();
    let text = |word: &i64| {
        format!("{start}{}", &format!("{word:x}\0é")[..(word & 1) as usize * format!("{word:x}\0é").len()])
    };
    let (ends, bytes, _) = StringArray::from_iter_values(words.iter().map(text)).into_parts();
    let texts: ArrayRef = Arc::new(StringArray::new(ends, bytes, nulls.clone()));
    let (array, to) = match random.u8(..20) {
        0 => return Arc::new(BooleanArray::new(words.iter().map(|word| word & 1 == 1).collect(), nulls)),
        1 | 2 => {
            return Arc::new(Float64Array::new(
                words.iter().map(|&word| f64::from_bits(word as u64)).collect(),
                nulls,
            ));
        }
        3 => {
            return Arc::new(Float32Array::new(
                words.iter().map(|&word| f32::from_bits(word as u32)).collect(),
                nulls,
            ));
        }
        4 => {
            let bytes = |word: &i64| [&[0xFF; 60][..], &word.to_be_bytes()].concat();
            return Arc::new(BinaryArray::from_iter_values(words.iter().map(bytes)));
        }
        5 => (narrow(8), Int8),
        6 => (narrow(16), Int16),
        7 => (narrow(32), Date32),
        8 => (unsigned(0xFF), UInt8),
        9 => (unsigned(u32::MAX.into()), UInt32),
        10 => (unsigned(u64::MAX), UInt64),
        11 => (wide, Timestamp(TimeUnit::Microsecond, None)),
        12 => (wide, Int64),
        13 => (narrow(16), random.choice([Decimal128(9, 2), Decimal64(18, 2), Decimal128(30, 2)]).unwrap()),
        14 => (texts, Dictionary(Box::new(Int32), Box::new(Utf8))),
        15 => (texts, random.choice([LargeUtf8, Utf8View, Binary, BinaryView]).unwrap()),
        16 => (narrow(32), Int32),
        _ => (texts, Utf8),
    };
    cast(&array, &to).unwrap()
}

fn column(random: &mut Rng, rows: usize, depth: u32) -> ArrayRef {
    let field = |name: &str, array: &ArrayRef| Arc::new(Field::new(name, array.data_type().clone(), true));
    match if depth == 0 { 9 } else { random.u8(..7) } {
        0 => {
            let members: Vec<_> = (0..random.usize(1..3)).map(|_| column(random, rows, depth - 1)).collect();
            let fields = members.iter().zip(["a", "b"]).map(|(member, name)| field(name, member));
            Arc::new(StructArray::new(fields.collect(), members, nulls(random, rows)))
        }
        kind @ (1 | 2) => {
            let most = random.usize(..4);
            let ends = OffsetBuffer::<i32>::from_lengths((0..rows).map(|_| random.usize(..=most)));
            let items = column(random, ends[rows] as usize, depth - 1);
            if kind == 1 {
                return Arc::new(ListArray::new(field("item", &items), ends, items, nulls(random, rows)));
            }
            let keys: ArrayRef =
                Arc::new(StringArray::from_iter_values((0..items.len()).map(|key| (key % 9).to_string())));
            let pair =
                [(Arc::new(Field::new("k", DataType::Utf8, false)), keys), (field("v", &items), items)];
            let entries = StructArray::from(pair.to_vec());
            let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
            Arc::new(MapArray::new(entry, ends, entries, nulls(random, rows), false))
        }
        3 => {
            let items = column(random, 2 * rows, depth - 1);
            Arc::new(FixedSizeListArray::new(field("item", &items), 2, items, nulls(random, rows)))
        }
        _ => flat(random, rows),
    }
}

/// Checks the bounds that a file gives for `values`. They are at the index `at` in `least` and `most`.
fn check_bounds(values: &ArrayRef, [least, most]: [&ArrayRef; 2], at: usize) {
    let values = &cast(values, least.data_type()).unwrap();
    let is_nan = |row| match values.data_type() {
        DataType::Float64 => values.as_primitive::<Float64Type>().value(row).is_nan(),
        DataType::Float32 => values.as_primitive::<Float32Type>().value(row).is_nan(),
        _ => false,
    };
    let rows: Vec<_> = (0..values.len()).filter(|&row| values.is_valid(row) && !is_nan(row)).collect();
    for (bound, beyond) in [(least, std::cmp::Ordering::Less), (most, std::cmp::Ordering::Greater)] {
        let compare = arrow_ord::ord::make_comparator(values, bound, Default::default()).unwrap();
        assert!(rows.iter().all(|&row| bound.is_valid(at) && compare(row, at) != beyond), "{bound:?}");
        // Only long text has a bound that is not one of its values.
        let is_reached = rows.iter().any(|&row| compare(row, at).is_eq());
        let bytes = || cast(bound, &DataType::Binary).unwrap().as_binary::<i32>().value(at).len();
        assert!(
            rows.is_empty() || is_reached || !bound.data_type().is_primitive() && bytes() > 56,
            "{bound:?}"
        );
    }
}

fn round_trip(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let rows = random.choice([1, 2, 9, 257, 258, 1000, 1000, 3000, 2 * PAGE_ROWS + 1]).unwrap();
    let array = column(random, rows + 3, 3).slice(3, rows);
    let field = Field::new("c", array.data_type().clone(), true);
    let schema = Schema::new(vec![types::stored(&field, "c", Timestamps::Keep).unwrap()]);
    let codecs = [
        Compression::Zstd(1),
        Compression::Zstd(1),
        Compression::Snappy,
        Compression::Lz4,
        Compression::Gzip,
        Compression::None,
    ];
    let (compression, encodings) = (
        random.choice(codecs).unwrap(),
        random.choice([Encodings::Compatible, Encodings::Smallest]).unwrap(),
    );
    let layout = FileLayout::new(schema, compression.codec().unwrap()).unwrap();
    let batch = types::convert(&RecordBatch::try_from_iter([("c", array)]).unwrap(), &layout.schema).unwrap();

    let [file, portable] = [false, true].map(|portable| {
        PORTABLE.set(portable);
        let (mut cuts, mut start) = (Rng::with_seed(seed), 0);
        let mut workers = Workers::new(compression, usize::from(portable));
        let mut encoder = GroupEncoder::new(&layout, encodings, rows).unwrap();
        while start < rows {
            let count = cuts.usize(1..=rows - start);
            encoder.add(&batch.slice(start, count), 0, &mut workers).unwrap();
            start += count;
        }
        bytes::Bytes::from(encoder.finish(&mut workers).unwrap().file)
    });
    assert!(file == portable);

    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    let open =
        || ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options.clone()).unwrap();
    let read = |reader: ParquetRecordBatchReaderBuilder<_>| {
        concat_batches(&layout.schema, &Vec::from_iter(reader.build().unwrap().map(Result::unwrap))).unwrap()
    };
    assert!(read(open()) == batch);
    // Skipping to the last row uses the page index.
    let last = RowSelection::from_consecutive_ranges(std::iter::once(rows - 1..rows), rows);
    assert!(read(open().with_row_selection(last)) == batch.slice(rows - 1, 1));

    let (footer, values) = (open().metadata().clone(), batch.column(0));
    if values.data_type().is_nested() {
        return;
    }
    let (statistics, groups) =
        (StatisticsConverter::try_new("c", &layout.schema, &layout.columns).unwrap(), footer.row_groups());
    check_bounds(
        values,
        [&statistics.row_group_mins(groups).unwrap(), &statistics.row_group_maxes(groups).unwrap()],
        0,
    );
    assert_eq!(statistics.row_group_null_counts(groups).unwrap().value(0), values.null_count() as u64);
    let index = &**footer.page_index().unwrap();
    let pages =
        [statistics.data_page_mins(index, &[0]).unwrap(), statistics.data_page_maxes(index, &[0]).unwrap()];
    let starts =
        index.offset_index(0, 0).unwrap().page_locations().iter().map(|page| page.first_row_index as usize);
    for (page, ends) in Vec::from_iter(starts.chain([rows])).windows(2).enumerate() {
        check_bounds(&values.slice(ends[0], ends[1] - ends[0]), [&pages[0], &pages[1]], page);
    }
}

#[test]
fn random_columns_read_back_as_they_were_and_within_their_statistics_with_either_instruction_set() {
    let seeds = std::env::var("MILLPOND_PAGE_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        assert!(std::panic::catch_unwind(|| round_trip(seed)).is_ok(), "seed {seed}");
    }
}
