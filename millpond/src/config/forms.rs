//! The ways to write a single value.

use std::fmt;
use std::time::Duration;

use millpond_core::{Template, Time, parse_duration};
use serde_json::{Value as Json, json};

use super::keys::{Context, Form, unknown};
use super::node::{Entry, Fault, Node, Value, quote};

/// Reads a scalar with `parse`, or says what it should have been.
fn parsed<T>(node: &Node, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Fault> {
    let text = node.scalar(what)?;
    parse(text.trim()).ok_or_else(|| node.fault(format!("expected {what}, found {}", quote(text))))
}

/// `10000`, `10_000` or `1e4`, times `unit`, if that is whole.
fn parse_whole(text: &str, unit: u64) -> Option<u64> {
    let digits = text.replace('_', "");
    if let Ok(whole) = digits.parse::<u64>() {
        return whole.checked_mul(unit);
    }
    let product = digits.parse::<f64>().ok()? * unit as f64;
    let near = product.round();
    ((0.0..9e15).contains(&product) && (unit > 1 || near == product)).then_some(near as u64)
}

const BINARY_UNITS: [(&str, u64); 4] =
    [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
const DECIMAL_UNITS: [(&str, u64); 5] =
    [("TB", 1_000_000_000_000), ("GB", 1_000_000_000), ("MB", 1_000_000), ("kB", 1_000), ("B", 1)];

pub(super) fn parse_bytes(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match &text[number.len()..] {
        "" => 1,
        name => BINARY_UNITS.iter().chain(&DECIMAL_UNITS).find(|unit| unit.0.eq_ignore_ascii_case(name))?.1,
    };
    parse_whole(number.trim(), unit).filter(|&bytes| bytes > 0)
}

/// A whole number above zero.
pub(crate) struct Count;

impl<T: TryFrom<u64> + fmt::Display> Form<T> for Count {
    fn read(&self, node: &Node, _: &Context) -> Result<T, Fault> {
        parsed(node, "a whole number above zero", |text| {
            parse_whole(text, 1).filter(|&n| n > 0)?.try_into().ok()
        })
    }

    fn show(&self, value: &T) -> Option<Node> {
        Some(Node::text(value))
    }

    fn schema(&self) -> Json {
        json!({"type": ["integer", "string"], "minimum": 1})
    }
}

/// A size above zero, in bytes or with a unit.
pub(crate) struct Bytes;

impl<T: TryFrom<u64> + TryInto<u64> + Copy> Form<T> for Bytes {
    fn read(&self, node: &Node, _: &Context) -> Result<T, Fault> {
        parsed(node, "a size above zero, such as 65536 or 64MiB", |text| parse_bytes(text)?.try_into().ok())
    }

    fn show(&self, value: &T) -> Option<Node> {
        let bytes: u64 = (*value).try_into().ok()?;
        let (name, unit) =
            BINARY_UNITS.into_iter().find(|unit| bytes.is_multiple_of(unit.1)).unwrap_or(("", 1));
        Some(Node::text(format!("{}{name}", bytes / unit)))
    }

    fn schema(&self) -> Json {
        json!({"type": ["integer", "string"], "minimum": 1})
    }
}

/// A duration above zero. A bare number has this unit.
#[derive(Clone, Copy)]
pub(crate) enum Span {
    Seconds,
    Milliseconds,
}

impl Span {
    fn parse(self, text: &str) -> Option<Duration> {
        let text = text.replace('_', "");
        match (text.parse::<f64>(), self) {
            (Ok(_), Self::Milliseconds) => parse_duration(&format!("{text}ms")).ok(),
            _ => parse_duration(&text).ok(),
        }
    }

    /// The duration as a bare number, to the nanosecond.
    pub fn text(self, duration: Duration) -> String {
        let digits = match self {
            Self::Seconds => 9,
            Self::Milliseconds => 6,
        };
        let (nanos, unit) = (duration.as_nanos(), 10u128.pow(digits));
        let text = format!("{}.{:02$}", nanos / unit, nanos % unit, digits as usize);
        text.trim_end_matches('0').trim_end_matches('.').into()
    }
}

impl Form<Duration> for Span {
    fn read(&self, node: &Node, _: &Context) -> Result<Duration, Fault> {
        let what = match self {
            Self::Seconds => "seconds above zero, or a duration such as 500ms or 10m",
            Self::Milliseconds => "milliseconds above zero, or a duration such as 2s",
        };
        parsed(node, what, |text| self.parse(text).filter(|duration| !duration.is_zero()))
    }

    fn show(&self, value: &Duration) -> Option<Node> {
        Some(Node::text(self.text(*value)))
    }

    fn schema(&self) -> Json {
        json!({"type": ["number", "string"], "exclusiveMinimum": 0})
    }
}

/// The period of a timer, or `off`.
pub(crate) struct Interval {
    /// Whether 0 and null are `off` too.
    pub zero_is_off: bool,
}

impl Form<Option<Duration>> for Interval {
    fn read(&self, node: &Node, _: &Context) -> Result<Option<Duration>, Fault> {
        if node.is_null() {
            return Ok(None);
        }
        parsed(node, "seconds above zero, a duration such as 500ms, or `off`", |text| {
            if ["off", "none"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
                return Some(None);
            }
            let period = Span::Seconds.parse(text)?;
            if period.is_zero() { self.zero_is_off.then_some(None) } else { Some(Some(period)) }
        })
    }

    fn show(&self, value: &Option<Duration>) -> Option<Node> {
        Some(Node::text(value.map_or("off".into(), |period| Span::Seconds.text(period))))
    }

    fn schema(&self) -> Json {
        let bound = if self.zero_is_off { "minimum" } else { "exclusiveMinimum" };
        json!({"type": ["number", "string", "null"], bound: 0})
    }

    fn reads_null(&self) -> bool {
        self.zero_is_off
    }
}

/// A finite number, zero or more.
pub(crate) struct Ratio;

impl Form<f64> for Ratio {
    fn read(&self, node: &Node, _: &Context) -> Result<f64, Fault> {
        let parse =
            |text: &str| text.replace('_', "").parse().ok().filter(|n: &f64| n.is_finite() && *n >= 0.0);
        parsed(node, "a number, zero or more", parse)
    }

    fn show(&self, value: &f64) -> Option<Node> {
        Some(Node::text(value))
    }

    fn schema(&self) -> Json {
        json!({"type": ["number", "string"], "minimum": 0})
    }
}

pub(crate) struct Flag;

impl Form<bool> for Flag {
    fn read(&self, node: &Node, _: &Context) -> Result<bool, Fault> {
        parsed(node, "true or false", |text| match &*text.to_ascii_lowercase() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        })
    }

    fn show(&self, value: &bool) -> Option<Node> {
        Some(Node::text(value))
    }

    fn schema(&self) -> Json {
        json!({"type": ["boolean", "string"]})
    }
}

/// One of a few words, in any case.
pub(crate) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T> Choice<T> {
    fn words(&self) -> Vec<&'static str> {
        self.0.iter().map(|(word, _)| *word).collect()
    }
}

impl<T: Clone + PartialEq> Form<T> for Choice<T> {
    fn read(&self, node: &Node, _: &Context) -> Result<T, Fault> {
        let text = node.scalar("a word")?;
        let found = self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
        found.map(|(_, value)| value.clone()).ok_or_else(|| node.fault(unknown("value", text, &self.words())))
    }

    fn show(&self, value: &T) -> Option<Node> {
        self.0.iter().find(|(_, known)| known == value).map(|(word, _)| Node::text(word))
    }

    fn schema(&self) -> Json {
        json!({"enum": self.words()})
    }
}

/// Text that is not empty.
pub(crate) struct Text;

impl Form<String> for Text {
    fn read(&self, node: &Node, _: &Context) -> Result<String, Fault> {
        match node.scalar("text")? {
            "" => Err(node.fault("the text is empty")),
            text => Ok(text.into()),
        }
    }

    fn show(&self, value: &String) -> Option<Node> {
        (!value.is_empty()).then(|| Node::text(value))
    }

    fn schema(&self) -> Json {
        json!({"type": ["string", "number"], "minLength": 1})
    }
}

impl Form<Template> for Text {
    fn read(&self, node: &Node, context: &Context) -> Result<Template, Fault> {
        let text: String = self.read(node, context)?;
        Template::parse(&text).map_err(|error| node.fault(error.message()))
    }

    fn show(&self, value: &Template) -> Option<Node> {
        Some(Node::text(value))
    }

    fn schema(&self) -> Json {
        Form::<String>::schema(self)
    }
}

/// A mapping of the user's own names to text. It holds what a message calls such a mapping.
pub(crate) struct Named(pub &'static str);

impl<T: ToString> Form<Vec<(String, T)>> for Named
where
    Text: Form<T>,
{
    fn read(&self, node: &Node, context: &Context) -> Result<Vec<(String, T)>, Fault> {
        let Value::Map(entries) = &node.value else { return Err(node.expected(self.0)) };
        let read = |Entry { key, node, .. }: &Entry| {
            Ok((key.clone(), Text.read(node, context).map_err(|fault| fault.within(key))?))
        };
        entries.iter().map(read).collect()
    }

    fn show(&self, pairs: &Vec<(String, T)>) -> Option<Node> {
        let entry = |(name, value): &(String, T)| Entry::new(name, Node::text(value.to_string()));
        (!pairs.is_empty()).then(|| Value::Map(pairs.iter().map(entry).collect()).into())
    }

    fn schema(&self) -> Json {
        json!({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}})
    }
}

/// A time. It stays text, so that `now` is the moment when the pipeline opens.
pub(crate) struct Moment;

impl Form<String> for Moment {
    fn read(&self, node: &Node, _: &Context) -> Result<String, Fault> {
        let text = node.scalar("a time")?.trim();
        Time::parse(text, Time::now()).map_err(|error| node.fault(error.message()))?;
        Ok(text.into())
    }

    fn show(&self, value: &String) -> Option<Node> {
        Some(Node::text(value))
    }

    fn schema(&self) -> Json {
        json!({"type": "string", "examples": ["2026-01-01T00:00:00Z", "now", "-7d"]})
    }
}

/// A password or a key. Neither `Debug`, nor an error, nor the printed settings show it.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Secret(String);

const HIDDEN: &str = "<secret>";

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

impl Form<Secret> for Text {
    fn read(&self, node: &Node, context: &Context) -> Result<Secret, Fault> {
        self.read(node, context).map(Secret)
    }

    fn show(&self, _: &Secret) -> Option<Node> {
        Some(Node::text(HIDDEN))
    }

    fn schema(&self) -> Json {
        json!({"type": "string", "writeOnly": true})
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::host::Registry;
    use crate::config::node::Value;

    #[test]
    fn a_secret_is_read_but_never_printed() {
        let registry = Registry::default();
        let context = Context::new(&registry);
        let read = |node| Form::<Secret>::read(&Text, &node, &context).map_err(millpond_core::Error::from);
        let secret = read(Node::text("hunter2")).unwrap();
        assert_eq!(secret.expose(), "hunter2");
        let mut printed = format!("{secret:?}");
        Text.show(&secret).unwrap().write_yaml(&mut printed, 0).unwrap();
        printed += read(Value::List(vec![Node::text("hunter2")]).into()).unwrap_err().message();
        assert!(!printed.contains("hunter2"), "{printed}");
    }

    #[test]
    fn sizes_take_units_and_refuse_what_is_not_a_size() {
        for (text, bytes) in [("1_024", 1024), ("64MiB", 64 << 20), ("1.5 gb", 1_500_000_000), ("1e3", 1000)]
        {
            assert_eq!(parse_bytes(text), Some(bytes), "{text}");
        }
        for text in ["0", "-1", "1.5", "MiB", "1 parsec", "nan", "99999999999TiB", ""] {
            assert_eq!(parse_bytes(text), None, "{text}");
        }
    }
}
