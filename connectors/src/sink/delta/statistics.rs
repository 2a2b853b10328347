//! A file's statistics, as the log has them. Readers skip files by these, so a bound in doubt is left out.

use arrow_schema::{DataType, Field, Fields};
use chrono::{DateTime, Datelike};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use serde_json::{Map, Value, json};

use crate::sink::parquet::types::leaves;

/// For a table that does not set `delta.dataSkippingNumIndexedCols`.
pub(super) const INDEXED_COLUMNS: usize = 32;
/// Longer text is cut down to a bound of this length.
const TEXT_CHARS: usize = 32;

/// The statistics of the first `most` leaves outside lists and maps, in a file with these `fields`.
pub(super) fn of(footer: &ParquetMetaData, fields: &Fields, most: usize) -> String {
    let [least, greatest, nulls] = Walk { footer, leaf: 0, left: most }.members(fields);
    let rows = footer.file_metadata().num_rows();
    json!({"numRecords": rows, "minValues": least, "maxValues": greatest, "nullCount": nulls}).to_string()
}

struct Walk<'a> {
    footer: &'a ParquetMetaData,
    leaf: usize,
    left: usize,
}

/// A column's least or greatest value in one row group.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Bound<'a> {
    Whole(i128),
    Float(f64),
    Text(&'a [u8]),
}

impl Walk<'_> {
    fn members(&mut self, fields: &Fields) -> [Map<String, Value>; 3] {
        let mut maps: [Map<_, _>; 3] = Default::default();
        for field in fields {
            for (map, value) in maps.iter_mut().zip(self.field(field)) {
                map.extend(value.map(|value| (field.name().clone(), value)));
            }
        }
        maps
    }

    /// The least value, the greatest, and the number of nulls.
    fn field(&mut self, field: &Field) -> [Option<Value>; 3] {
        if let DataType::Struct(members) = field.data_type() {
            return self.members(members).map(|map| (!map.is_empty()).then_some(map.into()));
        }
        let leaf = self.leaf;
        self.leaf += leaves(field.data_type());
        if field.data_type().is_nested() || self.left == 0 {
            return Default::default();
        }
        self.left -= 1;
        let groups = || {
            self.footer
                .row_groups()
                .iter()
                .map(|group| (group.num_rows() as u64, group.column(leaf).statistics()))
        };
        let nulls: Option<u64> = groups().map(|(_, statistics)| statistics?.null_count_opt()).sum();
        let with_values = groups()
            .filter(|(rows, statistics)| statistics.and_then(Statistics::null_count_opt) != Some(*rows));
        let each: Option<Vec<_>> =
            with_values.map(|(_, statistics)| bounds(statistics?, field.data_type())).collect();
        let all = each.into_iter().flatten().reduce(|[least, greatest], [low, high]| {
            [if low < least { low } else { least }, if high > greatest { high } else { greatest }]
        });
        // Some readers take one bound for a promise of the other.
        let spelled = all.and_then(|[least, greatest]| {
            spell(least, field.data_type(), false).zip(spell(greatest, field.data_type(), true))
        });
        let (least, greatest) = spelled.unzip();
        [least, greatest, nulls.map(Value::from)]
    }
}

fn bounds<'a>(statistics: &'a Statistics, data_type: &DataType) -> Option<[Bound<'a>; 2]> {
    // Parquet's bounds leave NaN out, and Spark takes it for the greatest value.
    if data_type.is_floating() && statistics.nan_count_opt() != Some(0) {
        return None;
    }
    let signed = |bytes: &[u8]| {
        bytes.iter().fold(-i128::from(bytes.first() > Some(&127)), |sum, &byte| sum << 8 | i128::from(byte))
    };
    Some(match statistics {
        Statistics::Boolean(of) => [of.min_opt()?, of.max_opt()?].map(|&value| Bound::Whole(value.into())),
        Statistics::Int32(of) => [of.min_opt()?, of.max_opt()?].map(|&value| Bound::Whole(value.into())),
        Statistics::Int64(of) => [of.min_opt()?, of.max_opt()?].map(|&value| Bound::Whole(value.into())),
        Statistics::Float(of) => [of.min_opt()?, of.max_opt()?].map(|&value| Bound::Float(value.into())),
        Statistics::Double(of) => [of.min_opt()?, of.max_opt()?].map(|&value| Bound::Float(value)),
        Statistics::ByteArray(of) => [of.min_opt()?, of.max_opt()?].map(|value| Bound::Text(value.data())),
        Statistics::FixedLenByteArray(of) => {
            [of.min_opt()?, of.max_opt()?].map(|value| Bound::Whole(signed(value.data())))
        }
        Statistics::Int96(_) => return None,
    })
}

fn spell(bound: Bound<'_>, data_type: &DataType, is_upper: bool) -> Option<Value> {
    let time = |millis: i128, format| {
        let time = DateTime::from_timestamp_millis(millis.try_into().ok()?)
            .filter(|time| (1..=9999).contains(&time.year()))?;
        Some(time.format(format).to_string().into())
    };
    match (bound, data_type) {
        (Bound::Whole(value), DataType::Boolean) => Some((value != 0).into()),
        (Bound::Whole(days), DataType::Date32) => time(days * 86_400_000, "%F"),
        (Bound::Whole(micros), DataType::Timestamp(_, zone)) => {
            let millis = (micros + if is_upper { 999 } else { 0 }).div_euclid(1000);
            time(millis, if zone.is_some() { "%FT%T%.3fZ" } else { "%FT%T%.3f" })
        }
        // Some readers take a decimal through a double, which keeps 15 digits.
        (Bound::Whole(value), DataType::Decimal128(..)) if value.abs() >= 10i128.pow(15) => None,
        (Bound::Whole(value), DataType::Decimal128(_, scale @ 1..)) => {
            format!("{value}e-{scale}").parse::<f64>().ok().map(Value::from)
        }
        (Bound::Whole(value), _) => Some((value as i64).into()),
        (Bound::Float(value), _) => value.is_finite().then(|| value.into()),
        (Bound::Text(bytes), DataType::Utf8) => {
            let mut chars = Vec::from_iter(str::from_utf8(bytes).ok()?.chars().take(TEXT_CHARS + 1));
            if chars.len() > TEXT_CHARS {
                chars.truncate(TEXT_CHARS);
                if is_upper {
                    let last = chars.pop()?;
                    chars.push(char::from_u32(u32::from(last) + 1)?);
                }
            }
            Some(String::from_iter(chars).into())
        }
        (Bound::Text(_), _) => None,
    }
}
