//! Parses the text of an expression into a tree.

use std::cmp::Ordering;

use super::Value;
use super::decimal::ExactDecimal;
use crate::{Error, Result, Time};

const MAX_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 64;
const KEYWORDS: [&str; 6] = ["and", "or", "not", "in", "is", "null"];

/// Longer operators come first, so that `<=` is not read as `<`.
const COMPARISONS: [(&str, Orderings); 8] = [
    ("==", Orderings::EQUAL),
    ("!=", Orderings::NOT_EQUAL),
    ("<>", Orderings::NOT_EQUAL),
    ("<=", Orderings::AT_MOST),
    (">=", Orderings::AT_LEAST),
    ("<", Orderings::LESS),
    (">", Orderings::GREATER),
    ("=", Orderings::EQUAL),
];

/// The orderings for which a comparison is true, as flags for less, equal and greater.
#[derive(Clone, Copy)]
pub(super) struct Orderings([bool; 3]);

impl Orderings {
    pub(super) const EQUAL: Self = Self([false, true, false]);
    const NOT_EQUAL: Self = Self([true, false, true]);
    const LESS: Self = Self([true, false, false]);
    const AT_MOST: Self = Self([true, true, false]);
    const GREATER: Self = Self([false, false, true]);
    const AT_LEAST: Self = Self([false, true, true]);

    #[inline(always)]
    pub(super) fn contains(self, ordering: Ordering) -> bool {
        // As an integer, an `Ordering` is -1, 0 or 1.
        self.0[(ordering as i8 + 1) as usize]
    }

    /// The same comparison with its operands swapped.
    fn reversed(self) -> Self {
        let [less, equal, greater] = self.0;
        Self([greater, equal, less])
    }
}

pub(super) struct ParsedExpression {
    pub source: String,
    pub fields: Vec<FieldName>,
    pub root: ExpressionNode,
}

pub(super) enum ExpressionNode {
    All(Vec<ExpressionNode>),
    Any(Vec<ExpressionNode>),
    Not(Box<ExpressionNode>),
    IsNull(Operand),
    /// True if the order of the left operand to the right one is among the orderings.
    Compare(Operand, Orderings, Operand),
    In(Operand, Vec<Operand>),
}

pub(super) enum Operand {
    /// An index into the fields.
    Field(usize),
    /// A boolean or an integer.
    Constant(Value<'static>),
    /// Any other number. `exact` is for a comparison with a decimal or an integer, and `nearest` for a float.
    Number {
        nearest: f64,
        exact: Option<ExactDecimal>,
    },
    /// Quoted text, and the time that it spells, if any. The time is used in a comparison with a timestamp.
    Text(String, Option<Time>),
    Time(Time),
}

pub(super) fn expression(source: &str) -> Result<ParsedExpression> {
    if source.len() > MAX_BYTES {
        return Err(Error::limit(format!(
            "the expression has {} bytes, past the limit of {MAX_BYTES}",
            source.len()
        )));
    }
    let mut parser = ExpressionParser { source, rest: source, fields: Vec::new(), depth: 0 };
    let root = parser.any()?;
    if !parser.rest.trim().is_empty() {
        return Err(parser.expected("`and`, `or`, a comparison or the end"));
    }
    Ok(ParsedExpression { source: source.into(), fields: parser.fields, root })
}

/// A field, as an expression or a template names it.
pub(super) struct FieldName {
    pub path: Vec<String>,
    /// Whether a step has backticks that it does not need, which shows that the name is meant as written.
    pub deliberate: bool,
}

/// Reads a dotted path from the start of `text`, and returns the rest of the text too. A name between
/// backticks may hold any other character.
pub(super) fn path(mut text: &str) -> Option<(FieldName, &str)> {
    let mut field = FieldName { path: Vec::new(), deliberate: false };
    loop {
        let (name, rest) = match text.strip_prefix('`') {
            Some(quoted) => quoted.split_once('`')?,
            None => Some(text.split_at(word_len(text))).filter(|(name, _)| !name.is_empty())?,
        };
        field.deliberate |= text.starts_with('`') && word_len(name) == name.len();
        field.path.push(name.to_owned());
        match rest.strip_prefix('.') {
            Some(rest) => text = rest,
            None => return Some((field, rest)),
        }
    }
}

fn word_len(text: &str) -> usize {
    text.find(|c: char| {
        c.is_whitespace() || c.is_ascii() && !(c.is_ascii_alphanumeric() || matches!(c, '_' | '@' | '$'))
    })
    .unwrap_or(text.len())
}

struct ExpressionParser<'a> {
    source: &'a str,
    rest: &'a str,
    fields: Vec<FieldName>,
    depth: usize,
}

impl ExpressionParser<'_> {
    fn expected(&self, what: &str) -> Error {
        let rest = self.rest.trim_start();
        let column = self.source[..self.source.len() - rest.len()].chars().count() + 1;
        let found = if rest.is_empty() {
            "the end".into()
        } else {
            format!("{:?}", rest.chars().take(20).collect::<String>())
        };
        Error::config(format!("at column {column} of the expression: expected {what}, found {found}"))
    }

    /// Consumes `symbol` if it comes next, and returns whether it did.
    fn symbol(&mut self, symbol: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(symbol) else { return false };
        self.rest = rest;
        true
    }

    /// Consumes `keyword` if it comes next, in any case, and returns whether it did.
    fn keyword(&mut self, keyword: &str) -> bool {
        let (word, rest) = self.rest.trim_start().split_at(word_len(self.rest.trim_start()));
        let found = word.eq_ignore_ascii_case(keyword) && !rest.starts_with('.');
        if found {
            self.rest = rest;
        }
        found
    }

    fn any(&mut self) -> Result<ExpressionNode> {
        self.joined("or", Self::all, ExpressionNode::Any)
    }

    fn all(&mut self) -> Result<ExpressionNode> {
        self.joined("and", Self::negation, ExpressionNode::All)
    }

    fn joined(
        &mut self,
        keyword: &str,
        part: fn(&mut Self) -> Result<ExpressionNode>,
        join: fn(Vec<ExpressionNode>) -> ExpressionNode,
    ) -> Result<ExpressionNode> {
        let mut parts = vec![part(self)?];
        while self.keyword(keyword) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn deeper(&mut self, part: fn(&mut Self) -> Result<ExpressionNode>) -> Result<ExpressionNode> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Error::limit(format!("the expression nests past the limit of {MAX_DEPTH} levels")));
        }
        let node = part(self)?;
        self.depth -= 1;
        Ok(node)
    }

    fn negation(&mut self) -> Result<ExpressionNode> {
        if self.keyword("not") {
            return Ok(ExpressionNode::Not(Box::new(self.deeper(Self::negation)?)));
        }
        if !self.symbol("(") {
            return self.comparison();
        }
        let node = self.deeper(Self::any)?;
        if self.symbol(")") { Ok(node) } else { Err(self.expected("`)`")) }
    }

    fn comparison(&mut self) -> Result<ExpressionNode> {
        let negated =
            |not: bool, node: ExpressionNode| if not { ExpressionNode::Not(Box::new(node)) } else { node };
        let left = self.operand()?;
        if let Some(&(_, wanted)) = COMPARISONS.iter().find(|(symbol, _)| self.symbol(symbol)) {
            let right = self.operand()?;
            // The evaluator converts a literal to suit its left operand, so the literal goes on the right.
            if matches!(left, Operand::Field(_)) {
                return Ok(ExpressionNode::Compare(left, wanted, right));
            }
            return Ok(ExpressionNode::Compare(right, wanted.reversed(), left));
        }
        if self.keyword("is") {
            let not = self.keyword("not");
            return if self.keyword("null") {
                Ok(negated(not, ExpressionNode::IsNull(left)))
            } else {
                Err(self.expected("`null`"))
            };
        }
        let not = self.keyword("not");
        if self.keyword("in") {
            return Ok(negated(not, ExpressionNode::In(left, self.list()?)));
        }
        if not || !matches!(left, Operand::Field(_) | Operand::Constant(Value::Bool(_))) {
            return Err(self.expected(if not { "`in`" } else { "a comparison" }));
        }
        Ok(ExpressionNode::Compare(left, Orderings::EQUAL, Operand::Constant(Value::Bool(true))))
    }

    fn list(&mut self) -> Result<Vec<Operand>> {
        let Some((_, close)) = [("(", ")"), ("[", "]")].into_iter().find(|(open, _)| self.symbol(open))
        else {
            return Err(self.expected("a list in brackets"));
        };
        let mut items = Vec::new();
        while !self.symbol(close) {
            items.push(self.operand()?);
            if !self.symbol(",") && !self.rest.trim_start().starts_with(close) {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    fn operand(&mut self) -> Result<Operand> {
        self.rest = self.rest.trim_start();
        let start = self.rest;
        if start.starts_with(['"', '\'']) {
            let text = self.quoted()?;
            let time = Time::parse_iso(&text);
            return Ok(Operand::Text(text, time));
        }
        if start.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '-' | '+' | '.')) {
            return self.number_or_time();
        }
        if let Some(truth) = [true, false].into_iter().find(|truth| self.keyword(&truth.to_string())) {
            return Ok(Operand::Constant(Value::Bool(truth)));
        }
        if self.keyword("timestamp") && self.rest.trim_start().starts_with(['"', '\'']) {
            self.rest = self.rest.trim_start();
            let wrong = self.expected("a time such as \"2026-01-31T09:30:00Z\"");
            return Time::parse_iso(&self.quoted()?).map(Operand::Time).ok_or(wrong);
        }
        self.rest = start;
        let keyword = KEYWORDS.into_iter().find(|keyword| self.keyword(keyword));
        self.rest = start;
        match (keyword, path(start)) {
            (Some("null"), _) => Err(self.expected("a value (to test for null, write `is null`)")),
            (None, Some((field, rest))) => {
                self.rest = rest;
                self.fields.push(field);
                Ok(Operand::Field(self.fields.len() - 1))
            }
            _ => Err(self.expected("a field or a value")),
        }
    }

    fn number_or_time(&mut self) -> Result<Operand> {
        let len = self
            .rest
            .find(|c: char| !(c.is_ascii_alphanumeric() || "+-.:_".contains(c)))
            .unwrap_or(self.rest.len());
        let (token, rest) = self.rest.split_at(len);
        let digits = token.replace('_', "");
        let operand = if let Ok(integer) = digits.parse() {
            Operand::Constant(Value::Integer(integer))
        } else if let Ok(nearest) = digits.parse() {
            Operand::Number { nearest, exact: ExactDecimal::parse(&digits) }
        } else {
            Operand::Time(Time::parse_iso(token).ok_or_else(|| self.expected("a number or a time"))?)
        };
        self.rest = rest;
        Ok(operand)
    }

    /// Reads quoted text. In double quotes it has JSON's escapes, and in single quotes it has none.
    fn quoted(&mut self) -> Result<String> {
        let (text, len) = if let Some(rest) = self.rest.strip_prefix('\'') {
            rest.split_once('\'').map(|(text, _)| (text.to_owned(), text.len() + 2))
        } else {
            let mut texts = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
            texts.next().and_then(Result::ok).map(|text| (text, texts.byte_offset()))
        }
        .ok_or_else(|| self.expected("quoted text with valid escapes and a closing quote"))?;
        self.rest = &self.rest[len..];
        Ok(text)
    }
}
