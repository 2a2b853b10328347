//! Turns the events of the YAML parser into a tree, within the limits on size, depth and expansion.

use std::collections::{HashMap, HashSet};
use std::env;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use millpond_core::settings::{Notation, Scalar, Size, quote};
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::mistake::Mistake;
use super::tree::{ConfigNode, MAX_DEPTH, MappingEntry, NodeValue};
use super::variables;

/// The size limit is an environment variable, since the text that it guards must not be able to raise it.
const SIZE_VARIABLE: &str = "MILLPOND_MAX_YAML_BYTES";
const DEFAULT_MAX_BYTES: usize = 4 << 20;
/// Anchors, aliases and variables may add this many times the size limit.
const EXPANSION: usize = 16;

fn max_bytes() -> Result<usize, Mistake> {
    let Ok(text) = env::var(SIZE_VARIABLE) else { return Ok(DEFAULT_MAX_BYTES) };
    Size::read(&Scalar::Text(text)).map_err(|_| format!("{SIZE_VARIABLE} is not a size such as 16MiB").into())
}

fn too_large(limit: usize) -> Mistake {
    format!("the YAML is larger than the limit of {limit} bytes; {SIZE_VARIABLE} raises it").into()
}

fn too_deep(line: usize) -> Mistake {
    on_line(line, format!("the YAML nests deeper than the limit of {MAX_DEPTH}"))
}

fn on_line(line: usize, message: impl Into<String>) -> Mistake {
    Mistake::new(Some(line), message)
}

/// The number of the line on which `text` ends.
fn last_line(text: &[u8]) -> usize {
    1 + text.iter().filter(|&&byte| byte == b'\n').count()
}

/// Reads a file that is UTF-8, or UTF-16 with a byte-order mark.
pub(crate) fn read_file(path: &Path) -> Result<ConfigNode, Mistake> {
    let (limit, mut bytes) = (max_bytes()?, Vec::new());
    File::open(path)
        .and_then(|file| file.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read the file: {error}"))?;
    if bytes.len() > limit {
        return Err(too_large(limit));
    }
    match Encoding::for_bom(&bytes) {
        Some((utf16, mark_bytes)) if utf16 != UTF_8 => {
            let text = utf16.decode_without_bom_handling_and_without_replacement(&bytes[mark_bytes..]);
            parse(&text.ok_or("the text is not valid UTF-16")?)
        }
        _ => match str::from_utf8(&bytes) {
            Ok(text) => parse(text),
            Err(error) => Err(on_line(last_line(&bytes[..error.valid_up_to()]), "the text is not UTF-8")),
        },
    }
}

pub(crate) fn parse(text: &str) -> Result<ConfigNode, Mistake> {
    let limit = max_bytes()?;
    if text.len() > limit {
        return Err(too_large(limit));
    }
    let text = text.trim_start_matches('\u{feff}');
    if let Some((before, _)) = text.split_once('\0') {
        return Err(on_line(last_line(before.as_bytes()), "the text holds a NUL byte"));
    }
    let mut builder = TreeBuilder {
        parser: Parser::new_from_str(text),
        text,
        anchors: HashMap::new(),
        expanded_bytes: 0,
        max_expanded_bytes: limit.saturating_mul(EXPANSION),
    };
    let mut root = ConfigNode::default();
    loop {
        match builder.next_event()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, line) => match builder.node(event, line, 0)? {
                document if document.is_null() => {}
                document if root.is_null() => root = document,
                _ => return Err(on_line(line, "a second YAML document starts here; keep one to a file")),
            },
        }
    }
}

struct TreeBuilder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    /// The node of each anchor, by the parser's number for the anchor.
    anchors: HashMap<usize, ConfigNode>,
    /// The memory that anchors, aliases and variables have added so far.
    expanded_bytes: usize,
    max_expanded_bytes: usize,
}

impl<'a> TreeBuilder<'a> {
    /// The next event, and its line.
    fn next_event(&mut self) -> Result<(Event<'a>, usize), Mistake> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(explain_syntax_error(self.text, &error)),
            None => Err("the YAML ends too early".into()),
        }
    }

    fn count_expansion(&mut self, bytes: usize) -> Result<(), String> {
        self.expanded_bytes = self.expanded_bytes.saturating_add(bytes);
        let limit = self.max_expanded_bytes;
        if self.expanded_bytes <= limit {
            return Ok(());
        }
        Err(format!(
            "aliases and variables expand past the limit of {limit} bytes; {SIZE_VARIABLE} raises it"
        ))
    }

    /// Reads the node that starts with `event`.
    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<ConfigNode, Mistake> {
        let here = |message: String| on_line(line, message);
        if depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        let (value, anchor) = match event {
            Event::Alias(anchor) => {
                let Some(size) = self.anchors.get(&anchor).map(NodeSize::of) else {
                    return Err(on_line(line, "an alias stands inside its own anchor"));
                };
                if depth + size.height > MAX_DEPTH {
                    return Err(too_deep(line));
                }
                self.count_expansion(size.bytes).map_err(here)?;
                return Ok(self.anchors[&anchor].clone());
            }
            Event::Scalar(text, style, anchor, tag) => {
                (self.scalar(&text, style, tag.as_deref()).map_err(here)?, anchor)
            }
            Event::SequenceStart(_, Some(tag)) | Event::MappingStart(_, Some(tag))
                if !tag.is_yaml_core_schema() =>
            {
                return Err(here(format!("{} cannot tag a list or a mapping", quote(&tag.to_string()))));
            }
            Event::SequenceStart(anchor, _) => (self.list(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.mapping(depth)?, anchor),
            _ => return Err(on_line(line, "expected a value")),
        };
        let node = ConfigNode { value, line: Some(line) };
        // The parser gives the number 0 to a node that has no anchor.
        if anchor != 0 {
            self.count_expansion(NodeSize::of(&node).bytes).map_err(here)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn scalar(&mut self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<NodeValue, String> {
        let mut filled = || variables::fill(text, |bytes| self.count_expansion(bytes));
        match tag {
            Some(tag) if tag.handle == "!" && matches!(&*tag.suffix, "host" | "python") => {
                Ok(NodeValue::HostTag { name: filled()?, is_python: tag.suffix == "python" })
            }
            Some(tag) if !tag.is_yaml_core_schema() => {
                Err(format!("unknown tag {}; the tags are `!host` and `!python`", quote(&tag.to_string())))
            }
            None if style == ScalarStyle::Plain && matches!(text, "" | "~" | "null" | "Null" | "NULL") => {
                Ok(NodeValue::Null)
            }
            _ => Ok(NodeValue::Scalar(Scalar::Text(filled()?))),
        }
    }

    fn list(&mut self, depth: usize) -> Result<NodeValue, Mistake> {
        let mut items = Vec::new();
        loop {
            match self.next_event()? {
                (Event::SequenceEnd, _) => return Ok(NodeValue::List(items)),
                (event, line) => items.push(self.node(event, line, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<NodeValue, Mistake> {
        let (mut entries, mut merged, mut key_lines) = (Vec::new(), Vec::new(), HashMap::new());
        loop {
            let (key, style, line) = match self.next_event()? {
                (Event::MappingEnd, _) => break,
                // A key has no variables, but printed settings escape `${` in keys as they do in values.
                (Event::Scalar(key, style, ..), line) => (key.replace("$${", "${"), style, line),
                (_, line) => return Err(on_line(line, "a key must be plain text")),
            };
            let (event, value_line) = self.next_event()?;
            let node = self.node(event, value_line, depth + 1)?;
            if key == "<<" && style == ScalarStyle::Plain {
                let refusal = || on_line(line, "`<<` takes a mapping or a list of mappings");
                merged.extend(entries_to_merge(node).ok_or_else(refusal)?);
            } else if let Some(first) = key_lines.insert(key.clone(), line) {
                return Err(on_line(
                    line,
                    format!("the key {} is given twice, first on line {first}", quote(&key)),
                ));
            } else {
                entries.push(MappingEntry { key, line: Some(line), node });
            }
        }
        // A mapping's own keys win over merged keys, and earlier merged keys win over later ones.
        let mut taken: HashSet<String> = key_lines.into_keys().collect();
        entries.extend(merged.into_iter().filter(|entry: &MappingEntry| taken.insert(entry.key.clone())));
        Ok(NodeValue::Mapping(entries))
    }
}

/// The entries of a mapping or of a list of mappings. `None` for any other node.
fn entries_to_merge(node: ConfigNode) -> Option<Vec<MappingEntry>> {
    let mappings = match node.value {
        NodeValue::List(items) => items,
        _ => vec![node],
    };
    let mut all = Vec::new();
    for mapping in mappings {
        let NodeValue::Mapping(entries) = mapping.value else { return None };
        all.extend(entries);
    }
    Some(all)
}

/// Names the likely cause of a syntax error. The message never quotes the line, which may hold a secret.
fn explain_syntax_error(text: &str, error: &ScanError) -> Mistake {
    let (line, problem) = (error.marker().line(), error.info());
    let lines = || (1..).zip(text.lines().map(|text| text.trim_start_matches(' ')));
    // For a tab inside a plain value the parser gives the value's first line, and the tab is further down.
    let may_have_tab = |number| number == line || number > line && problem.contains("tab");
    if let Some((number, _)) = lines().find(|(number, text)| may_have_tab(*number) && text.starts_with('\t'))
    {
        return on_line(number, "a tab indents this line; YAML needs spaces");
    }
    if problem.contains("recursion limit") {
        return too_deep(line);
    }
    let mut hint = "";
    for (number, text) in lines().take(line) {
        if text.starts_with("//") {
            return on_line(number, "this is not valid YAML: a comment starts with `#`");
        } else if text.starts_with('\u{a0}') {
            return on_line(number, "this is not valid YAML: a no-break space indents this line");
        } else if number == line && ["${", "/{", "={"].iter().any(|start| text.contains(start)) {
            hint = "; inside {…} or […], a value that holds braces needs quotes";
        }
    }
    on_line(line, format!("this is not valid YAML: {problem}{hint}"))
}

/// What a copy of a node costs.
struct NodeSize {
    bytes: usize,
    /// How many levels lie below the node.
    height: usize,
}

impl NodeSize {
    fn of(node: &ConfigNode) -> Self {
        let mut size = Self { bytes: size_of::<MappingEntry>(), height: 0 };
        let mut add_child = |key: &str, child: &ConfigNode| {
            let child = Self::of(child);
            size.bytes += key.len() + child.bytes;
            size.height = size.height.max(child.height + 1);
        };
        match &node.value {
            NodeValue::List(items) => items.iter().for_each(|item| add_child("", item)),
            NodeValue::Mapping(entries) => {
                entries.iter().for_each(|entry| add_child(&entry.key, &entry.node))
            }
            NodeValue::Scalar(Scalar::Text(text)) | NodeValue::HostTag { name: text, .. } => {
                size.bytes += text.len()
            }
            NodeValue::Null | NodeValue::Scalar(_) => {}
        }
        size
    }
}
