//! YAML text to a tree of nodes: encodings, aliases, merge keys, variables and their limits.

use std::collections::{HashMap, HashSet};
use std::env::{self, VarError};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::node::{Entry, Fault, MAX_DEPTH, Node, Place, Value, quote};

/// The size limit cannot be raised from inside the text that it guards.
const SIZE_VARIABLE: &str = "MILLPOND_MAX_YAML_BYTES";
const DEFAULT_MAX_BYTES: usize = 4 << 20;
/// Anchors, aliases and variables may add this many times the size limit.
const EXPANSION: usize = 16;

fn max_bytes() -> Result<usize, Fault> {
    let Ok(text) = env::var(SIZE_VARIABLE) else { return Ok(DEFAULT_MAX_BYTES) };
    super::forms::parse_bytes(&text)
        .and_then(|bytes| usize::try_from(bytes).ok())
        .ok_or_else(|| Fault::new(&Place::default(), format!("{SIZE_VARIABLE} is not a size such as 16MiB")))
}

fn check_size(bytes: usize, limit: usize, place: &Place) -> Result<(), Fault> {
    if bytes <= limit {
        return Ok(());
    }
    let message = format!("the YAML is larger than the limit of {limit} bytes; {SIZE_VARIABLE} raises it");
    Err(Fault::new(place, message))
}

pub(crate) fn read_file(path: &Path) -> Result<Node, Fault> {
    let place = Place { file: Some(millpond_core::one_line(&path.to_string_lossy()).into()), line: 0 };
    let limit = max_bytes()?;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes))
        .map_err(|error| Fault::new(&place, format!("cannot read the file: {error}")))?;
    check_size(bytes.len(), limit, &place)?;
    parse(&decode(bytes, &place)?, place.file)
}

fn decode(bytes: Vec<u8>, place: &Place) -> Result<String, Fault> {
    let Some((encoding, mark)) = Encoding::for_bom(&bytes).filter(|(encoding, _)| *encoding != UTF_8) else {
        return String::from_utf8(bytes).map_err(|error| {
            let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = 1 + good.iter().filter(|&&byte| byte == b'\n').count();
            Fault::new(&Place { line, ..place.clone() }, "the text is not UTF-8")
        });
    };
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    text.map(String::from).ok_or_else(|| Fault::new(place, "the text is not valid UTF-16"))
}

pub(crate) fn parse(text: &str, file: Option<Arc<str>>) -> Result<Node, Fault> {
    let limit = max_bytes()?;
    let mut root = Node { place: Place { file: file.clone(), line: 0 }, ..Node::default() };
    check_size(text.len(), limit, &root.place)?;
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        text,
        file,
        anchors: HashMap::new(),
        expanded: 0,
        max_expanded: limit.saturating_mul(EXPANSION),
    };
    if let Some(at) = text.find('\0') {
        return Err(Fault::new(&reader.place(text[..=at].lines().count()), "the text holds a NUL byte"));
    }
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, place) => match reader.node(event, place, 0)? {
                document if document.is_null() => {}
                document if root.is_null() => root = document,
                document => {
                    return Err(document.fault("a second YAML document starts here; keep one to a file"));
                }
            },
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    file: Option<Arc<str>>,
    anchors: HashMap<usize, Node>,
    expanded: usize,
    max_expanded: usize,
}

/// What text that was pasted from elsewhere may have at the start of a line.
const STRAYS: [(&str, &str); 2] =
    [("//", "a comment starts with `#`"), ("\u{a0}", "a no-break space indents this line")];

fn too_deep(place: &Place) -> Fault {
    Fault::new(place, format!("the YAML nests deeper than the limit of {MAX_DEPTH}"))
}

impl<'a> Reader<'a> {
    fn place(&self, line: usize) -> Place {
        Place { file: self.file.clone(), line }
    }

    fn next(&mut self) -> Result<(Event<'a>, Place), Fault> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.place(span.start.line()))),
            Some(Err(error)) => Err(self.syntax(&error)),
            None => Err(Fault::new(&self.place(0), "the YAML ends too early")),
        }
    }

    /// The source line is never quoted: it may hold a secret.
    fn syntax(&self, error: &ScanError) -> Fault {
        let line = error.marker().line();
        let mut lines = (1..).zip(self.text.lines()).skip(line.saturating_sub(1));
        // Inside a plain value the parser gives the value's first line, and the tab is further down.
        let searched = if error.info().contains("tab") { usize::MAX } else { 1 };
        let tabbed = |(_, text): &(usize, &str)| text.trim_start_matches(' ').starts_with('\t');
        if let Some((line, _)) = lines.clone().take(searched).find(tabbed) {
            return Fault::new(&self.place(line), "a tab indents this line; YAML needs spaces");
        }
        if error.info().contains("recursion limit") {
            return too_deep(&self.place(line));
        }
        let stray = (1..).zip(self.text.lines()).take(line).find_map(|(line, text)| {
            let text = text.trim_start_matches(' ');
            let cause = STRAYS.iter().find(|(start, _)| text.starts_with(start))?.1;
            Some(Fault::new(&self.place(line), format!("this is not valid YAML: {cause}")))
        });
        if let Some(fault) = stray {
            return fault;
        }
        let braces =
            lines.next().is_some_and(|(_, text)| ["${", "/{", "={"].iter().any(|s| text.contains(s)));
        let hint =
            if braces { "; inside {…} or […], a value that holds braces needs quotes" } else { "" };
        Fault::new(&self.place(line), format!("this is not valid YAML: {}{hint}", error.info()))
    }

    fn expand(&mut self, bytes: usize, place: &Place) -> Result<(), Fault> {
        self.expanded = self.expanded.saturating_add(bytes);
        if self.expanded <= self.max_expanded {
            return Ok(());
        }
        let limit = self.max_expanded;
        let message = format!(
            "aliases and variables expand past the limit of {limit} bytes; {SIZE_VARIABLE} raises it"
        );
        Err(Fault::new(place, message))
    }

    fn node(&mut self, event: Event<'a>, place: Place, depth: usize) -> Result<Node, Fault> {
        let is_python = matches!(&event, Event::Scalar(.., Some(tag)) if tag.suffix == "python");
        let too_deep = || too_deep(&place);
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let (value, anchor) = match event {
            Event::Alias(anchor) => {
                let Some((bytes, height)) = self.anchors.get(&anchor).map(measure) else {
                    return Err(Fault::new(&place, "an alias stands inside its own anchor"));
                };
                if depth + height > MAX_DEPTH {
                    return Err(too_deep());
                }
                self.expand(bytes, &place)?;
                return Ok(self.anchors[&anchor].clone());
            }
            Event::Scalar(text, style, anchor, tag) => {
                (self.scalar(&text, style, tag.as_deref(), &place)?, anchor)
            }
            Event::SequenceStart(_, Some(tag)) | Event::MappingStart(_, Some(tag))
                if !tag.is_yaml_core_schema() =>
            {
                return Err(Fault::new(
                    &place,
                    format!("{} cannot tag a list or a mapping", quote(&tag.to_string())),
                ));
            }
            Event::SequenceStart(anchor, _) => (self.list(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.map(depth)?, anchor),
            _ => return Err(Fault::new(&place, "expected a value")),
        };
        let node = Node { value, place, is_python };
        if anchor != 0 {
            self.expand(measure(&node).0, &node.place)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn scalar(
        &mut self,
        text: &str,
        style: ScalarStyle,
        tag: Option<&Tag>,
        place: &Place,
    ) -> Result<Value, Fault> {
        match tag {
            Some(tag) if tag.handle == "!" && matches!(&*tag.suffix, "host" | "python") => {
                Ok(Value::Registered(self.fill(text, place)?))
            }
            Some(tag) if !tag.is_yaml_core_schema() => {
                let tag = quote(&tag.to_string());
                Err(Fault::new(place, format!("unknown tag {tag}; the tags are `!host` and `!python`")))
            }
            None if style == ScalarStyle::Plain && matches!(text, "" | "~" | "null" | "Null" | "NULL") => {
                Ok(Value::Null)
            }
            _ => Ok(Value::Text(self.fill(text, place)?)),
        }
    }

    /// Fills in `${VAR}` and `${VAR:-default}`. What a variable holds is never read again.
    fn fill(&mut self, mut text: &str, place: &Place) -> Result<String, Fault> {
        let mut filled = String::new();
        while let Some((before, after)) = text.split_once("${") {
            filled.push_str(before);
            if before.ends_with('$') {
                filled.push('{');
                text = after;
                continue;
            }
            let malformed = || {
                Fault::new(place, "write a variable as ${NAME} or ${NAME:-default}, and `${` itself as `$${`")
            };
            let (inside, rest) = split_at_closing_brace(after).ok_or_else(malformed)?;
            let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, d)| (name, Some(d)));
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(malformed());
            }
            if default.is_some_and(|default| default.contains("${")) {
                return Err(Fault::new(place, "a variable's default cannot hold another variable"));
            }
            let value = match (env::var(name), default) {
                (Ok(value), Some(default)) if value.is_empty() => default.into(),
                (Ok(value), _) => value,
                (Err(VarError::NotPresent), Some(default)) => default.into(),
                (Err(VarError::NotPresent), None) => {
                    let message = format!("the variable {} is not set, and has no `:-default`", quote(name));
                    return Err(Fault::new(place, message));
                }
                (Err(VarError::NotUnicode(_)), _) => {
                    return Err(Fault::new(place, format!("the variable {} is not UTF-8", quote(name))));
                }
            };
            self.expand(value.len(), place)?;
            filled.push_str(&value);
            text = rest;
        }
        Ok(filled + text)
    }

    fn list(&mut self, depth: usize) -> Result<Value, Fault> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items)),
                (event, place) => items.push(self.node(event, place, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value, Fault> {
        let (mut entries, mut merged) = (Vec::new(), Vec::new());
        let mut lines = HashMap::new();
        loop {
            let (key, style, place) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, style, ..), place) => (key.into_owned(), style, place),
                (_, place) => return Err(Fault::new(&place, "a key must be plain text")),
            };
            let (event, value_place) = self.next()?;
            let node = self.node(event, value_place, depth + 1)?;
            if key == "<<" && style == ScalarStyle::Plain {
                merged.extend(merged_entries(node, &place)?);
            } else if let Some(first) = lines.insert(key.clone(), place.line) {
                let message = format!("the key {} is given twice, first on line {first}", quote(&key));
                return Err(Fault::new(&place, message));
            } else {
                entries.push(Entry { key, place, node });
            }
        }
        // A mapping's own keys win over merged ones, and earlier merged ones over later.
        let mut taken: HashSet<String> = lines.into_keys().collect();
        entries.extend(merged.into_iter().filter(|entry: &Entry| taken.insert(entry.key.clone())));
        Ok(Value::Map(entries))
    }
}

/// A default may hold braces of its own, as a path template does.
fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut open = 1;
    let end = text.bytes().position(|byte| {
        open += i64::from(byte == b'{') - i64::from(byte == b'}');
        open == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

fn merged_entries(node: Node, place: &Place) -> Result<Vec<Entry>, Fault> {
    let sources = match node.value {
        Value::List(items) => items,
        _ => vec![node],
    };
    let mut all = Vec::new();
    for source in sources {
        let Value::Map(entries) = source.value else {
            return Err(Fault::new(place, "`<<` takes a mapping or a list of mappings"));
        };
        all.extend(entries);
    }
    Ok(all)
}

/// The memory that a copy of the node takes, and how many levels lie below it.
fn measure(node: &Node) -> (usize, usize) {
    let add = |(bytes, height): (usize, usize), key: usize, child: &Node| {
        let (more, below) = measure(child);
        (bytes + key + more, height.max(below + 1))
    };
    let own = (size_of::<Entry>(), 0);
    match &node.value {
        Value::Text(text) | Value::Registered(text) => (own.0 + text.len(), 0),
        Value::List(items) => items.iter().fold(own, |sum, item| add(sum, 0, item)),
        Value::Map(entries) => entries.iter().fold(own, |sum, entry| add(sum, entry.key.len(), &entry.node)),
        Value::Null | Value::Given(_) => own,
    }
}
