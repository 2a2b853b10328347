//! The rule for when a column of numbers or times may widen to another type. The Parquet sink follows this
//! rule, and so does the Python binding when it learns columns from records.

use std::collections::BTreeMap;

use arrow_schema::{DataType, TimeUnit};

/// A set of bits, each of which says that a column has held a certain kind of value. Parquet files store
/// these numbers, so they must not change. The Parquet sink uses the bits 4 and 8 for facts of its own.
pub type Facts = u8;
/// The facts of each column that has any, by its path. A path has `.` before a struct's member, and `[]` for
/// a list's items.
pub type FactsByPath = BTreeMap<String, Facts>;

/// An integer beyond 2⁵³, which a Float64 may round.
pub(crate) const PAST_FLOAT: Facts = 1;
/// An integer that is too large for an Int64.
pub(crate) const PAST_INT64: Facts = 2;
pub(crate) const NEGATIVE: Facts = 16;
/// A time outside the years 1678 to 2262.
pub(crate) const PAST_NANOSECONDS: Facts = 32;

/// Returns `fact` if it `holds`, and otherwise no bits.
#[inline]
pub(crate) fn bit(holds: bool, fact: Facts) -> Facts {
    if holds { fact } else { 0 }
}

/// The facts of integers from `least` to `most`.
#[inline]
pub fn of_integers(least: i128, most: i128) -> Facts {
    bit(least < 0, NEGATIVE)
        | bit(least < -(1 << 53) || most > 1 << 53, PAST_FLOAT)
        | bit(most > i64::MAX.into(), PAST_INT64)
}

/// The facts of a time, in microseconds since 1970.
#[inline]
pub fn of_microseconds(time: i64) -> Facts {
    bit(time.checked_mul(1000).is_none(), PAST_NANOSECONDS)
}

/// Returns a type that holds the values of the types `a` and `b` unchanged, if there is one. `facts`
/// describes the values of both sides.
pub fn wider_type(a: &DataType, b: &DataType, facts: Facts) -> Option<DataType> {
    use DataType::*;
    let unless = |fact: Facts, data_type: DataType| (facts & fact == 0).then_some(data_type);
    let wider = if b.primitive_width() > a.primitive_width() { b } else { a };
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (Timestamp(unit, zone), Timestamp(other, other_zone)) if zone.is_some() == other_zone.is_some() => {
            let finer = *unit.max(other);
            let limit = if unit != other && finer == TimeUnit::Nanosecond { PAST_NANOSECONDS } else { 0 };
            unless(limit, Timestamp(finer, zone.clone()))
        }
        _ if a.is_integer() && b.is_integer() => match (a.is_signed_integer(), b.is_signed_integer()) {
            (true, true) | (false, false) => Some(wider.clone()),
            _ if *a == UInt64 || *b == UInt64 => unless(NEGATIVE, UInt64).or(unless(PAST_INT64, Int64)),
            _ => Some(Int64),
        },
        _ if a.is_floating() && b.is_floating() => Some(wider.clone()),
        _ if [a, b].iter().all(|side| side.is_integer() || side.is_floating()) => unless(PAST_FLOAT, Float64),
        _ => None,
    }
}
