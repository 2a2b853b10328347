//! A file's statistics, in the form that the log stores. Readers skip files by them, so a doubtful bound is
//! left out.

use arrow_schema::{DataType, Field, Fields};
use chrono::{DateTime, Datelike};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use serde_json::{Map, Value, json};

use crate::sink::parquet::types::leaves;

/// The number of columns that get statistics, unless the table sets `delta.dataSkippingNumIndexedCols`.
pub(super) const INDEXED_COLUMNS: usize = 32;
/// Longer text is cut down to a bound of this length.
const TEXT_CHARS: usize = 32;

/// Returns the statistics of the first `most` leaves outside lists and maps, for a file with these `fields`.
pub(super) fn of(footer: &ParquetMetaData, fields: &Fields, most: usize) -> String {
    let [least, greatest, nulls] = StatisticsWalk { footer, leaf: 0, left: most }.members(fields);
    let rows = footer.file_metadata().num_rows();
    json!({"numRecords": rows, "minValues": least, "maxValues": greatest, "nullCount": nulls}).to_string()
}

struct StatisticsWalk<'a> {
    footer: &'a ParquetMetaData,
    /// The index of the next leaf.
    leaf: usize,
    /// How many more leaves get statistics.
    left: usize,
}

/// A column's least or greatest value in one row group.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum StatisticsBound<'a> {
    Integer(i128),
    Float(f64),
    Text(&'a [u8]),
}

impl StatisticsWalk<'_> {
    /// Returns the least values, the greatest values and the null counts of `fields`, each by name.
    fn members(&mut self, fields: &Fields) -> [Map<String, Value>; 3] {
        let mut maps: [Map<_, _>; 3] = Default::default();
        for field in fields {
            for (map, value) in maps.iter_mut().zip(self.field(field)) {
                map.extend(value.map(|value| (field.name().clone(), value)));
            }
        }
        maps
    }

    /// Returns the field's least value, its greatest value, and its number of nulls.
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
        // Some readers assume that both bounds are there if one is, so they are given together or not at all.
        let spelled = all.and_then(|[least, greatest]| {
            to_json(least, field.data_type(), false).zip(to_json(greatest, field.data_type(), true))
        });
        let (least, greatest) = spelled.unzip();
        [least, greatest, nulls.map(Value::from)]
    }
}

fn bounds<'a>(statistics: &'a Statistics, data_type: &DataType) -> Option<[StatisticsBound<'a>; 2]> {
    // Parquet's bounds leave NaN out, but Spark treats NaN as the greatest value.
    if data_type.is_floating() && statistics.nan_count_opt() != Some(0) {
        return None;
    }
    // A decimal is stored as a big-endian integer in two's complement.
    let signed = |bytes: &[u8]| {
        bytes.iter().fold(-i128::from(bytes.first() > Some(&127)), |sum, &byte| sum << 8 | i128::from(byte))
    };
    Some(match statistics {
        Statistics::Boolean(of) => {
            [of.min_opt()?, of.max_opt()?].map(|&value| StatisticsBound::Integer(value.into()))
        }
        Statistics::Int32(of) => {
            [of.min_opt()?, of.max_opt()?].map(|&value| StatisticsBound::Integer(value.into()))
        }
        Statistics::Int64(of) => {
            [of.min_opt()?, of.max_opt()?].map(|&value| StatisticsBound::Integer(value.into()))
        }
        Statistics::Float(of) => {
            [of.min_opt()?, of.max_opt()?].map(|&value| StatisticsBound::Float(value.into()))
        }
        Statistics::Double(of) => [of.min_opt()?, of.max_opt()?].map(|&value| StatisticsBound::Float(value)),
        Statistics::ByteArray(of) => {
            [of.min_opt()?, of.max_opt()?].map(|value| StatisticsBound::Text(value.data()))
        }
        Statistics::FixedLenByteArray(of) => {
            [of.min_opt()?, of.max_opt()?].map(|value| StatisticsBound::Integer(signed(value.data())))
        }
        Statistics::Int96(_) => return None,
    })
}

fn to_json(bound: StatisticsBound<'_>, data_type: &DataType, is_upper: bool) -> Option<Value> {
    let time = |millis: i128, format| {
        let time = DateTime::from_timestamp_millis(millis.try_into().ok()?)
            .filter(|time| (1..=9999).contains(&time.year()))?;
        Some(time.format(format).to_string().into())
    };
    match (bound, data_type) {
        (StatisticsBound::Integer(value), DataType::Boolean) => Some((value != 0).into()),
        (StatisticsBound::Integer(days), DataType::Date32) => time(days * 86_400_000, "%F"),
        (StatisticsBound::Integer(micros), DataType::Timestamp(_, zone)) => {
            let millis = (micros + if is_upper { 999 } else { 0 }).div_euclid(1000);
            time(millis, if zone.is_some() { "%FT%T%.3fZ" } else { "%FT%T%.3f" })
        }
        // Some readers convert a decimal to a double, which keeps only 15 digits.
        (StatisticsBound::Integer(value), DataType::Decimal128(..)) if value.abs() >= 10i128.pow(15) => None,
        (StatisticsBound::Integer(value), DataType::Decimal128(_, scale @ 1..)) => {
            format!("{value}e-{scale}").parse::<f64>().ok().map(Value::from)
        }
        (StatisticsBound::Integer(value), _) => Some((value as i64).into()),
        (StatisticsBound::Float(value), _) => value.is_finite().then(|| value.into()),
        (StatisticsBound::Text(bytes), DataType::Utf8) => {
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
        (StatisticsBound::Text(_), _) => None,
    }
}
