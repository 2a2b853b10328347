//! From the text of an expression to its tree.

use super::Value;
use crate::{Error, Result, Time};

const MAX_BYTES: usize = 64 << 10;
const MAX_DEPTH: usize = 64;
const KEYWORDS: [&str; 6] = ["and", "or", "not", "in", "is", "null"];
const EQUAL: [bool; 3] = [false, true, false];
/// Longer signs come first, so that `<=` is not read as `<`.
const COMPARISONS: [(&str, [bool; 3]); 8] = [
    ("==", EQUAL),
    ("!=", [true, false, true]),
    ("<>", [true, false, true]),
    ("<=", [true, true, false]),
    (">=", [false, true, true]),
    ("<", [true, false, false]),
    (">", [false, false, true]),
    ("=", EQUAL),
];

pub(super) struct Parsed {
    pub source: String,
    pub fields: Vec<FieldName>,
    pub root: Node,
}

pub(super) enum Node {
    All(Vec<Node>),
    Any(Vec<Node>),
    Not(Box<Node>),
    IsNull(Operand),
    /// True if the order of the two is one of those marked: less, equal, greater.
    Compare(Operand, [bool; 3], Operand),
    In(Operand, Vec<Operand>),
}

pub(super) enum Operand {
    /// An index into the fields.
    Field(usize),
    Constant(Value<'static>),
    /// Quoted text, which beside a timestamp means the time that it spells.
    Text(String, Option<Time>),
    Time(Time),
}

pub(super) fn expression(source: &str) -> Result<Parsed> {
    if source.len() > MAX_BYTES {
        return Err(Error::limit(format!(
            "the expression has {} bytes, past the limit of {MAX_BYTES}",
            source.len()
        )));
    }
    let mut parser = Parser { source, rest: source, fields: Vec::new(), depth: 0 };
    let root = parser.any()?;
    if !parser.rest.trim().is_empty() {
        return Err(parser.expected("`and`, `or`, a comparison or the end"));
    }
    Ok(Parsed { source: source.into(), fields: parser.fields, root })
}

/// A field, as an expression or a template names it.
pub(super) struct FieldName {
    pub path: Vec<String>,
    /// Whether a step has backticks that it does not need, which says that it is meant as written.
    pub deliberate: bool,
}

/// Reads a dotted path from the start of `text`. A name between backticks may hold anything else.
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

struct Parser<'a> {
    source: &'a str,
    rest: &'a str,
    fields: Vec<FieldName>,
    depth: usize,
}

impl Parser<'_> {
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

    fn sign(&mut self, sign: &str) -> bool {
        self.rest.trim_start().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let (word, rest) = self.rest.trim_start().split_at(word_len(self.rest.trim_start()));
        let found = word.eq_ignore_ascii_case(keyword) && !rest.starts_with('.');
        if found {
            self.rest = rest;
        }
        found
    }

    fn any(&mut self) -> Result<Node> {
        self.joined("or", Self::all, Node::Any)
    }

    fn all(&mut self) -> Result<Node> {
        self.joined("and", Self::negation, Node::All)
    }

    fn joined(
        &mut self,
        keyword: &str,
        part: fn(&mut Self) -> Result<Node>,
        join: fn(Vec<Node>) -> Node,
    ) -> Result<Node> {
        let mut parts = vec![part(self)?];
        while self.keyword(keyword) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn deeper(&mut self, part: fn(&mut Self) -> Result<Node>) -> Result<Node> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Error::limit(format!("the expression nests past the limit of {MAX_DEPTH} levels")));
        }
        let node = part(self)?;
        self.depth -= 1;
        Ok(node)
    }

    fn negation(&mut self) -> Result<Node> {
        if self.keyword("not") {
            return Ok(Node::Not(Box::new(self.deeper(Self::negation)?)));
        }
        if !self.sign("(") {
            return self.comparison();
        }
        let node = self.deeper(Self::any)?;
        if self.sign(")") { Ok(node) } else { Err(self.expected("`)`")) }
    }

    fn comparison(&mut self) -> Result<Node> {
        let negated = |not: bool, node: Node| if not { Node::Not(Box::new(node)) } else { node };
        let left = self.operand()?;
        if let Some(&(_, mut wanted)) = COMPARISONS.iter().find(|(sign, _)| self.sign(sign)) {
            let right = self.operand()?;
            // The evaluator reads a literal in the light of what stands to its left.
            if matches!(left, Operand::Field(_)) {
                return Ok(Node::Compare(left, wanted, right));
            }
            wanted.reverse();
            return Ok(Node::Compare(right, wanted, left));
        }
        if self.keyword("is") {
            let not = self.keyword("not");
            return if self.keyword("null") {
                Ok(negated(not, Node::IsNull(left)))
            } else {
                Err(self.expected("`null`"))
            };
        }
        let not = self.keyword("not");
        if self.keyword("in") {
            return Ok(negated(not, Node::In(left, self.list()?)));
        }
        if not || !matches!(left, Operand::Field(_) | Operand::Constant(Value::Bool(_))) {
            return Err(self.expected(if not { "`in`" } else { "a comparison" }));
        }
        Ok(Node::Compare(left, EQUAL, Operand::Constant(Value::Bool(true))))
    }

    fn list(&mut self) -> Result<Vec<Operand>> {
        let Some((_, close)) = [("(", ")"), ("[", "]")].into_iter().find(|(open, _)| self.sign(open)) else {
            return Err(self.expected("a list in brackets"));
        };
        let mut items = Vec::new();
        while !self.sign(close) {
            items.push(self.operand()?);
            if !self.sign(",") && !self.rest.trim_start().starts_with(close) {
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
        let number = digits.parse().map(Value::Integer).or_else(|_| digits.parse().map(Value::Number));
        let operand =
            number.map(Operand::Constant).ok().or_else(|| Time::parse_iso(token).map(Operand::Time));
        let operand = operand.ok_or_else(|| self.expected("a number or a time"))?;
        self.rest = rest;
        Ok(operand)
    }

    /// Text in double quotes has JSON's escapes. In single quotes it stands as it is.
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
