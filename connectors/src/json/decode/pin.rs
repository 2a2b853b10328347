//! Column types that the user declares instead of having them learned.

use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use millpond_core::{Error, ErrorKind, Result};

use super::path::{ColumnPath, ColumnPathStep};

const TYPE_NAMES: &str = "bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64, \
     text, timestamp, timestamp[s|ms|us|ns], decimal(PRECISION,SCALE) and json";

/// A type that a column can be pinned to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pin {
    Bool,
    Integer {
        signed: bool,
        bits: u8,
    },
    Float32,
    Float64,
    Text,
    /// Without a unit, a number counts seconds, and the column holds microseconds until a value needs
    /// nanoseconds.
    Timestamp(Option<TimeUnit>),
    Decimal {
        precision: u8,
        scale: u8,
    },
    Json,
}

impl Pin {
    fn parse(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase().replace(' ', "").replace('[', "(").replace(']', ")");
        if let Some(sizes) = name.strip_prefix("decimal(") {
            let sizes = sizes.strip_suffix(')')?;
            let (precision, scale) = sizes.split_once(',').unwrap_or((sizes, "0"));
            let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
            let fits = (1..=DECIMAL128_MAX_PRECISION).contains(&precision) && scale <= precision;
            return fits.then_some(Self::Decimal { precision, scale });
        }
        if let Some((sign @ ("" | "u"), bits @ ("8" | "16" | "32" | "64"))) = name.split_once("int") {
            return Some(Self::Integer { signed: sign.is_empty(), bits: bits.parse().ok()? });
        }
        Some(match name.as_str() {
            "bool" | "boolean" => Self::Bool,
            "float32" => Self::Float32,
            "float64" => Self::Float64,
            "text" | "string" | "utf8" => Self::Text,
            "timestamp" => Self::Timestamp(None),
            "timestamp(s)" => Self::Timestamp(Some(TimeUnit::Second)),
            "timestamp(ms)" => Self::Timestamp(Some(TimeUnit::Millisecond)),
            "timestamp(us)" => Self::Timestamp(Some(TimeUnit::Microsecond)),
            "timestamp(ns)" => Self::Timestamp(Some(TimeUnit::Nanosecond)),
            "json" => Self::Json,
            _ => return None,
        })
    }

    pub(super) fn data_type(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Integer { signed: true, bits: 8 } => DataType::Int8,
            Self::Integer { signed: true, bits: 16 } => DataType::Int16,
            Self::Integer { signed: true, bits: 32 } => DataType::Int32,
            Self::Integer { signed: true, .. } => DataType::Int64,
            Self::Integer { bits: 8, .. } => DataType::UInt8,
            Self::Integer { bits: 16, .. } => DataType::UInt16,
            Self::Integer { bits: 32, .. } => DataType::UInt32,
            Self::Integer { .. } => DataType::UInt64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Text | Self::Json => DataType::Utf8,
            Self::Timestamp(unit) => {
                DataType::Timestamp(unit.unwrap_or(TimeUnit::Microsecond), Some("UTC".into()))
            }
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
        }
    }
}

/// The columns whose types are fixed from the start. All others are learned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PinnedSchema {
    pub(super) pins: Vec<(ColumnPath, Pin)>,
    /// Each pin's path and type as the user wrote them, in the order of `pins`.
    written: Vec<(String, String)>,
}

impl PinnedSchema {
    /// Fixes the type of the column at `path`, such as `user.id`, `items[].price` or `"a.b"`.
    pub fn pin(&mut self, path: &str, type_name: &str) -> Result<()> {
        let wrong = |message: String| Error::new(ErrorKind::Config, message);
        let steps = ColumnPath::parse(path).ok_or_else(|| {
            wrong(format!("`{path}` is not a path such as user.id, items[].price or \"key.with.dots\""))
        })?;
        let pin = Pin::parse(type_name).ok_or_else(|| {
            wrong(format!("`{path}` cannot be pinned to `{type_name}`: the types are {TYPE_NAMES}"))
        })?;
        for (other, _) in &self.pins {
            // Two pins can coexist only if their paths diverge at two keys of one object.
            let first_difference = steps.0.iter().zip(&other.0).find(|(ours, theirs)| ours != theirs);
            if !matches!(first_difference, Some((ColumnPathStep::Key(_), ColumnPathStep::Key(_)))) {
                return Err(wrong(format!(
                    "`{path}` cannot be pinned, since it overlaps the pin `{other}`; remove one of the two"
                )));
            }
        }
        self.pins.push((steps, pin));
        self.written.push((path.into(), type_name.into()));
        Ok(())
    }

    /// Returns each pin's path and the name of its type, as the user wrote them.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.written.iter().map(|(path, name)| (path.as_str(), name.as_str()))
    }
}
