//! Settings as they were given, before any check. YAML and the builder both make this tree.

use std::fmt::{self, Write};
use std::sync::Arc;

use millpond_core::{Error, ErrorKind, one_line};

use super::host::Given;

/// How deep mappings and lists may nest.
pub(crate) const MAX_DEPTH: usize = 32;

/// The user chooses the keys of these mappings, so there a dot does not end a step of a path.
const OPEN_MAPPINGS: [&str; 4] = ["schema", "properties", "headers", "rename"];

/// Where a node was written. One that a call made has line 0.
#[derive(Clone, Default)]
pub(crate) struct Place {
    pub file: Option<Arc<str>>,
    pub line: usize,
}

/// It has no `Debug`, because its text may be a secret.
#[derive(Clone, Default)]
pub(crate) struct Node {
    pub value: Value,
    pub place: Place,
    /// Whether YAML tagged it `!python`. The Python package imports what such a node names.
    pub is_python: bool,
}

#[derive(Clone, Default)]
pub(crate) enum Value {
    #[default]
    Null,
    /// Any scalar. The key decides what it means, so quotes make no difference.
    Text(String),
    /// `!host NAME`.
    Registered(String),
    Given(Given),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub key: String,
    pub place: Place,
    pub node: Node,
}

impl Entry {
    pub fn new(key: &str, node: Node) -> Self {
        Self { key: key.into(), place: Place::default(), node }
    }
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        Self { value, ..Self::default() }
    }
}

impl Node {
    pub fn text(text: impl ToString) -> Self {
        Value::Text(text.to_string()).into()
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    /// Adds the key and the name of each `!python NAME` at or under this node, whose own key is `key`.
    pub fn find_python_names(&self, key: &str, found: &mut Vec<(String, String)>) {
        match &self.value {
            Value::Registered(name) if self.is_python => found.push((key.into(), name.clone())),
            Value::List(items) => items.iter().for_each(|item| item.find_python_names(key, found)),
            Value::Map(entries) => {
                entries.iter().for_each(|entry| entry.node.find_python_names(&entry.key, found));
            }
            _ => {}
        }
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::new(&self.place, message)
    }

    /// Says what the node should have been. It never quotes the node's text.
    pub fn expected(&self, what: &str) -> Fault {
        let found = match self.value {
            Value::Null => "nothing",
            Value::Text(_) => "a single value",
            Value::Registered(_) | Value::Given(_) => "a host function",
            Value::List(_) => "a list",
            Value::Map(_) => "a mapping",
        };
        self.fault(format!("expected {what}, found {found}"))
    }

    pub fn scalar(&self, what: &str) -> Result<&str, Fault> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.expected(what)),
        }
    }

    /// The node at a dotted path, made if it is not there. A step into a list is a position or
    /// the `name` of an item, and the position after the last adds an item.
    pub fn reach(&mut self, path: &str) -> Result<&mut Node, Fault> {
        let refuse = |message: String| Fault::new(&Place::default(), message).within(clip(path));
        if path.split('.').count() > MAX_DEPTH {
            return Err(refuse(format!("a key may have at most {MAX_DEPTH} parts")));
        }
        let (mut node, mut rest, mut open) = (self, Some(path), false);
        while let Some(text) = rest {
            let (step, after) = text.split_once('.').filter(|_| !open).unzip();
            let step = step.unwrap_or(text);
            let position = step.parse().ok().filter(|_| !open);
            open = OPEN_MAPPINGS.contains(&step) && !matches!(node.value, Value::List(_));
            (node, rest) = (node.step(step, position).map_err(refuse)?, after);
        }
        Ok(node)
    }

    fn step(&mut self, step: &str, position: Option<usize>) -> Result<&mut Node, String> {
        if self.is_null() {
            self.value = if position.is_some() { Value::List(Vec::new()) } else { Value::Map(Vec::new()) };
        }
        match &mut self.value {
            Value::Map(entries) => {
                let at = entries.iter().position(|entry| entry.key == step).unwrap_or_else(|| {
                    entries.push(Entry::new(step, Node::default()));
                    entries.len() - 1
                });
                Ok(&mut entries[at].node)
            }
            Value::List(items) => {
                let named =
                    |item: &Node| item.get("name").is_some_and(|n| n.scalar("").is_ok_and(|n| n == step));
                let at = position.or_else(|| items.iter().position(named));
                let at = at.ok_or_else(|| format!("no item of the list has the name {}", quote(step)))?;
                if at == items.len() {
                    items.push(Node::default());
                }
                let next = items.len();
                items.get_mut(at).ok_or_else(|| format!("the list's next free position is {next}, not {at}"))
            }
            _ => Err(format!("{} is set inside a single value", quote(step))),
        }
    }

    /// Appends the node as block YAML, after a key's colon or an item's dash.
    pub fn write_yaml(&self, out: &mut String, indent: usize) -> fmt::Result {
        let start_line = |out: &mut String, first: bool| {
            if first && out.ends_with('-') {
                return out.write_char(' ');
            }
            if out.ends_with([':', '-']) {
                out.push('\n');
            }
            write!(out, "{:indent$}", "")
        };
        match &self.value {
            Value::Null => writeln!(out, " null"),
            Value::Text(text) => writeln!(out, " {}", yaml_text(&text.replace("${", "$${"))),
            Value::Registered(name) => writeln!(out, " !host {}", yaml_text(name)),
            Value::Given(_) => writeln!(out, " !host unnamed"),
            Value::List(items) if items.is_empty() => writeln!(out, " []"),
            Value::Map(entries) if entries.is_empty() => writeln!(out, " {{}}"),
            Value::List(items) => items.iter().enumerate().try_for_each(|(i, item)| {
                start_line(out, i == 0)?;
                out.push('-');
                item.write_yaml(out, indent + 2)
            }),
            Value::Map(entries) => entries.iter().enumerate().try_for_each(|(i, entry)| {
                start_line(out, i == 0)?;
                write!(out, "{}:", yaml_text(&entry.key))?;
                entry.node.write_yaml(out, indent + 2)
            }),
        }
    }
}

fn yaml_text(text: &str) -> String {
    let plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || "/._".contains(c))
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-=".contains(c))
        && !text.eq_ignore_ascii_case("null");
    if plain { text.into() } else { serde_json::Value::from(text).to_string() }
}

fn clip(text: &str) -> String {
    let start: String = text.chars().take(80).collect();
    format!("{}{}", one_line(&start), if start.len() < text.len() { "…" } else { "" })
}

/// A user's text, made fit for a message.
pub(crate) fn quote(text: &str) -> String {
    format!("`{}`", clip(text))
}

/// What is wrong with a node. It gathers the keys that lead there on its way up.
pub(crate) struct Fault {
    place: Place,
    path: Vec<String>,
    message: String,
}

impl Fault {
    pub fn new(place: &Place, message: impl Into<String>) -> Self {
        Self { place: place.clone(), path: Vec::new(), message: message.into() }
    }

    pub fn within(mut self, step: impl ToString) -> Self {
        self.path.insert(0, step.to_string());
        self
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let place = match (&fault.place.file, fault.place.line) {
            (None, 0) => String::new(),
            (None, line) => format!("line {line}"),
            (Some(file), 0) => file.to_string(),
            (Some(file), line) => format!("{file}:{line}"),
        };
        let mut error = Error::new(ErrorKind::Config, fault.message);
        let key = fault.path.join(".");
        if !key.is_empty() {
            error = error.at(&key).with_key(&key);
        }
        if !place.is_empty() {
            let Place { file, line } = fault.place;
            error = error.at(place).with_line(file.as_deref(), (line > 0).then_some(line as u64));
        }
        error
    }
}
