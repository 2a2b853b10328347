//! How the value of a setting is written, for the structs of settings in every crate.
//!
//! Such a struct derives `Serialize`, `Deserialize` and `JsonSchema`, and the doc comment of each field is
//! the help that an editor shows. Counts, flags, text, templates, lists and enums need no attribute. A size,
//! a duration or a secret names its [`Notation`], as in `#[serde(with = "Size")]`.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::logger::one_line;
use crate::route::Template;
use crate::time::parse_duration;

/// What printed settings show in place of a secret.
pub const HIDDEN: &str = "<secret>";

/// A single value. YAML and the key/value calls give only text, and the Rust builder gives typed values too.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Scalar {
    /// True or false.
    Flag(bool),
    /// A whole number.
    Whole(u64),
    /// Any other number.
    Float(f64),
    /// Text, whose meaning depends on its key.
    Text(String),
}

impl Scalar {
    /// The value as a number that is finite and not negative, such as `0.5`, `10_000` or `1e4`.
    pub fn as_number(&self) -> Option<f64> {
        let number = match self {
            Self::Flag(_) => return None,
            Self::Whole(whole) => *whole as f64,
            Self::Float(float) => *float,
            Self::Text(text) => text.trim().replace('_', "").parse().ok()?,
        };
        (number.is_finite() && number >= 0.0).then_some(number)
    }

    /// The value as a whole number.
    pub fn as_whole(&self) -> Option<u64> {
        let exact = match self {
            Self::Whole(whole) => Some(*whole),
            Self::Text(text) => text.trim().replace('_', "").parse().ok(),
            Self::Flag(_) | Self::Float(_) => None,
        };
        // Past 2^53, a float is only close to the number that was written.
        let is_whole = |number: &f64| number.fract() == 0.0 && *number < 9e15;
        exact.or_else(|| self.as_number().filter(is_whole).map(|number| number as u64))
    }

    /// The message for a value that is not `expected`.
    pub fn mismatch(&self, expected: &str) -> String {
        format!("expected {expected}, found {}", quote(&self.to_string()))
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => flag.fmt(f),
            Self::Whole(whole) => whole.fmt(f),
            Self::Float(float) => float.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// The start of a user's text, on one line.
pub fn clip(text: &str) -> String {
    let start: String = text.chars().take(80).collect();
    format!("{}{}", one_line(&start), if start.len() < text.len() { "…" } else { "" })
}

/// A user's text as a message quotes it.
pub fn quote(text: &str) -> String {
    format!("`{}`", clip(text))
}

/// The message for a name that is not among the `known` ones. It suggests the nearest, if any is near.
pub fn unknown_name(noun: &str, name: &str, known: &[&str]) -> String {
    let typed = clip(name).to_lowercase();
    let scored = known.iter().map(|known| (strsim::jaro_winkler(&typed, known), known));
    let nearest = scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = nearest.map(|(_, known)| format!("; did you mean `{known}`?")).unwrap_or_default();
    let list = if known.is_empty() { "none".into() } else { known.join(", ") };
    format!("unknown {noun} {}{hint} (known: {list})", quote(name))
}

/// A way to write a `T` as a single value.
pub trait Notation<T> {
    /// Reads the value, or says what was expected.
    fn read(scalar: &Scalar) -> Result<T, String>;

    /// The value as printed settings show it.
    fn write(value: &T) -> Scalar;

    /// Serves `#[serde(with)]`.
    fn serialize<S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
        Self::write(value).serialize(serializer)
    }

    /// Serves `#[serde(with)]`.
    fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        Self::read(&Scalar::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

/// The notation `N`, for a setting that has no default. The field must be skipped when it is `None`.
#[derive(JsonSchema)]
#[schemars(transparent)]
pub struct Optional<N>(N);

impl<T, N: Notation<T>> Notation<Option<T>> for Optional<N> {
    fn read(scalar: &Scalar) -> Result<Option<T>, String> {
        N::read(scalar).map(Some)
    }

    fn write(value: &Option<T>) -> Scalar {
        value.as_ref().map_or(Scalar::Text(String::new()), N::write)
    }
}

/// A size above zero, in bytes or with a unit.
#[derive(JsonSchema)]
#[schemars(extend("type" = ["integer", "string"], "format" = "size", "minimum" = 1))]
pub struct Size;

impl<T: TryFrom<u64> + TryInto<u64> + Copy> Notation<T> for Size {
    fn read(scalar: &Scalar) -> Result<T, String> {
        let bytes = match scalar {
            Scalar::Text(text) if text.trim().ends_with(['B', 'b']) => {
                parse_size::parse_size(text.trim()).ok()
            }
            _ => scalar.as_whole(),
        };
        let size = bytes.filter(|&bytes| bytes > 0).and_then(|bytes| bytes.try_into().ok());
        size.ok_or_else(|| scalar.mismatch("a size above zero, such as 65536 or 64MiB"))
    }

    fn write(size: &T) -> Scalar {
        let bytes: u64 = (*size).try_into().unwrap_or(u64::MAX);
        let units = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
        match units.into_iter().find(|(_, unit)| bytes.is_multiple_of(*unit)) {
            Some((name, unit)) => Scalar::Text(format!("{}{name}", bytes / unit)),
            None => Scalar::Whole(bytes),
        }
    }
}

/// Reads a duration that has units, or a bare number of which `per_second` make a second.
fn read_duration(scalar: &Scalar, per_second: u32) -> Option<Duration> {
    if let Some(whole) = scalar.as_whole() {
        return Some(Duration::from_secs(whole) / per_second);
    }
    match scalar.as_number() {
        Some(number) => Duration::try_from_secs_f64(number / f64::from(per_second)).ok(),
        None => parse_duration(&scalar.to_string().replace('_', "")).ok(),
    }
}

/// A duration as a bare number of which `per_second` make a second.
fn write_duration(duration: &Duration, per_second: u32) -> Scalar {
    let (nanos, unit) = (duration.as_nanos(), u128::from(1_000_000_000 / per_second));
    match u64::try_from(nanos / unit) {
        Ok(whole) if nanos.is_multiple_of(unit) => Scalar::Whole(whole),
        _ => Scalar::Float(nanos as f64 / unit as f64),
    }
}

/// A duration above zero. A bare number is in seconds.
#[derive(JsonSchema)]
#[schemars(extend("type" = ["number", "string"], "format" = "seconds", "exclusiveMinimum" = 0))]
pub struct Seconds;

impl Notation<Duration> for Seconds {
    fn read(scalar: &Scalar) -> Result<Duration, String> {
        let duration = read_duration(scalar, 1).filter(|duration| !duration.is_zero());
        duration.ok_or_else(|| scalar.mismatch("seconds above zero, or a duration such as 500ms or 10m"))
    }

    fn write(duration: &Duration) -> Scalar {
        write_duration(duration, 1)
    }
}

/// A duration above zero. A bare number is in milliseconds.
#[derive(JsonSchema)]
#[schemars(extend("type" = ["number", "string"], "format" = "milliseconds", "exclusiveMinimum" = 0))]
pub struct Milliseconds;

impl Notation<Duration> for Milliseconds {
    fn read(scalar: &Scalar) -> Result<Duration, String> {
        let duration = read_duration(scalar, 1000).filter(|duration| !duration.is_zero());
        duration.ok_or_else(|| scalar.mismatch("milliseconds above zero, or a duration such as 2s"))
    }

    fn write(duration: &Duration) -> Scalar {
        write_duration(duration, 1000)
    }
}

/// As [`Seconds`], or `off` for `None`.
#[derive(JsonSchema)]
#[schemars(extend("type" = ["number", "string", "null"], "format" = "seconds-or-off", "exclusiveMinimum" = 0))]
pub struct SecondsOrOff;

impl Notation<Option<Duration>> for SecondsOrOff {
    fn read(scalar: &Scalar) -> Result<Option<Duration>, String> {
        match scalar {
            Scalar::Text(text) if matches!(&*text.trim().to_ascii_lowercase(), "off" | "none") => Ok(None),
            _ => Seconds::read(scalar)
                .map(Some)
                .map_err(|_| scalar.mismatch("seconds above zero, a duration such as 500ms, or `off`")),
        }
    }

    fn write(duration: &Option<Duration>) -> Scalar {
        duration.as_ref().map_or(Scalar::Text("off".into()), Seconds::write)
    }
}

/// As [`SecondsOrOff`], but zero and null mean `off` too.
#[derive(JsonSchema)]
#[schemars(extend("type" = ["number", "string", "null"], "format" = "seconds-or-zero", "minimum" = 0))]
#[schemars(extend("x-reads-null" = true))]
pub struct SecondsOrZero;

impl Notation<Option<Duration>> for SecondsOrZero {
    fn read(scalar: &Scalar) -> Result<Option<Duration>, String> {
        if read_duration(scalar, 1) == Some(Duration::ZERO) { Ok(None) } else { SecondsOrOff::read(scalar) }
    }

    fn write(duration: &Option<Duration>) -> Scalar {
        SecondsOrOff::write(duration)
    }
}

/// A password or a key, which printed settings do not show.
#[derive(JsonSchema)]
#[schemars(extend("type" = "string", "writeOnly" = true))]
pub struct Secret;

impl Notation<String> for Secret {
    fn read(scalar: &Scalar) -> Result<String, String> {
        Ok(scalar.to_string())
    }

    fn write(_: &String) -> Scalar {
        Scalar::Text(HIDDEN.into())
    }
}

/// Prints a list of pairs as a mapping, for `#[serde(serialize_with)]`. The reader of configurations gives
/// such a mapping to serde as a list of pairs, which keeps the user's order.
pub fn as_mapping<T: Serialize, S: Serializer>(
    pairs: &[(String, T)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}

/// The empty template, which a struct of settings holds until the user's value has been read.
impl Default for Template {
    fn default() -> Self {
        Self::parse("").expect("empty text is a valid template")
    }
}

impl Serialize for Template {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl JsonSchema for Template {
    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "template"})
    }
}

/// `!host NAME`: a function or a sink that the host has registered. Two are equal if their names are.
#[derive(Clone)]
pub struct HostRef<T> {
    /// The name under which the host has registered the object.
    pub name: String,
    /// The object, once the name has been looked up.
    pub target: Option<T>,
}

/// Starts the name that is made up for an object which the host gave without a name.
const UNNAMED: char = '\0';

impl<T> HostRef<T> {
    /// Reads `!host NAME` or `!python NAME`. Returns `None` for any other text.
    pub fn parse(text: &str) -> Option<Self> {
        let name = text.strip_prefix("!host ").or_else(|| text.strip_prefix("!python "))?;
        Some(Self { name: name.trim().into(), target: None })
    }

    /// The name that messages and printed settings show, which is `host` for an unnamed object.
    pub fn shown_name(&self) -> &str {
        if self.name.starts_with(UNNAMED) { "host" } else { &self.name }
    }
}

impl<T: ?Sized> HostRef<Arc<T>> {
    /// Refers to an object that has no name. Its address stands in for one, so it equals only itself.
    pub fn unnamed(target: Arc<T>) -> Self {
        Self { name: format!("{UNNAMED}{:p}", Arc::as_ptr(&target).cast::<()>()), target: Some(target) }
    }
}

impl<T> PartialEq for HostRef<T> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl<T> fmt::Debug for HostRef<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "!host {}", self.shown_name())
    }
}

impl<T> Serialize for HostRef<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

impl<'de, T> Deserialize<'de> for HostRef<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| D::Error::custom("expected `!host NAME`"))
    }
}

impl<T> JsonSchema for HostRef<T> {
    fn schema_name() -> Cow<'static, str> {
        "HostRef".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "host"})
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_units_and_refuse_what_is_not_a_size() {
        let read = |text: &str| <Size as Notation<u64>>::read(&Scalar::Text(text.into())).ok();
        for (text, bytes) in [("1_024", 1024), ("64MiB", 64 << 20), ("1.5 gb", 1_500_000_000), ("1e3", 1000)]
        {
            assert_eq!(read(text), Some(bytes), "{text}");
        }
        for text in ["0", "-1", "1.5", "MiB", "1 parsec", "nan", "99999999999TiB", "", "64M"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn a_long_duration_of_whole_units_is_printed_and_read_back_exactly() {
        let read = |scalar: &Scalar| Seconds::read(scalar).unwrap();
        for (text, printed) in
            [("9999999d", "863999913600"), ("18446744073709551615s", "18446744073709551615")]
        {
            let duration = read(&Scalar::Text(text.into()));
            assert_eq!(Seconds::write(&duration).to_string(), printed);
            assert_eq!(read(&Seconds::write(&duration)), duration);
        }
    }
}
