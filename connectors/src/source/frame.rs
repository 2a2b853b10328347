//! Cuts bytes into messages. A message is a line, an object that spans lines, or an item of an array that
//! stands at the top level or inside a wrapper.
//!
//! The messages depend only on the bytes, and never on how the bytes were divided among reads.

use std::io::{self, Read};
use std::sync::Arc;

use millpond_core::pool::Bytes;

use super::chunk::Chunk;
use super::message::{Content, Message};
use super::value_end::{TextDistance, ValueScanner};
use super::wrapper::{WrapperEvent, WrapperScanner};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// How bytes are cut into messages.
#[derive(Clone, Debug)]
pub struct Framing {
    /// Whether a message is a JSON object, which may span lines or stand in an array. Otherwise a message is
    /// a line.
    pub json: bool,
    /// The largest size of a message. Only the start of a longer message is kept.
    pub max_line_bytes: usize,
    /// How deep a message may nest.
    pub max_depth: usize,
    /// If the messages stand inside wrappers, the keys that lead to them, joined by dots.
    pub records: Option<Arc<str>>,
}

enum FramerState {
    /// Between messages.
    Between,
    /// In a line whose first `searched` bytes have no line end.
    Line { searched: usize },
    /// In the rest of a line that is too long.
    LongLine,
    /// In a JSON value that need not be exactly one line.
    Value {
        scanner: ValueScanner,
        /// The length of the value's first line, if the value was first taken for a line.
        first_line: Option<usize>,
    },
    /// In a wrapper, outside its records.
    Wrapper {
        /// How far the wrapper has been scanned. Those bytes stay in the buffer in case the document is
        /// rejected. `None` once they are no longer kept.
        kept: Option<TextDistance>,
    },
}

/// How the input lays out its messages, as far as that is known.
#[derive(PartialEq)]
enum InputForm {
    Unknown,
    Lines,
    /// Objects with no line end between them.
    Joined,
    /// Inside a top-level array.
    Array,
    /// After a top-level array. Another array may follow, as in concatenated files.
    AfterArray,
    /// In a wrapper or between two wrappers, but outside any array of records.
    Wrapped,
}

pub(super) struct Framer {
    framing: Framing,
    buffer: Bytes,
    messages: Vec<Message>,
    /// The offset in `buffer` of the first byte that belongs to no message yet.
    at: usize,
    /// The number of the line at `at`, from 1.
    line: u64,
    /// The indentation before `at` in its line.
    indent: usize,
    /// Whether the byte before `at` is a carriage return.
    after_return: bool,
    state: FramerState,
    form: InputForm,
    /// Set if the records stand inside wrappers.
    wrapper: Option<WrapperScanner>,
    /// Whether no comma has followed the last item of a wrapper's array.
    lacks_comma: bool,
    /// The line on which the wrapper's last record began, or on which the wrapper began if it has had no
    /// record.
    item_line: u64,
}

impl Framer {
    pub(super) fn new(framing: Framing) -> Self {
        Self {
            wrapper: framing.records.clone().filter(|_| framing.json).map(WrapperScanner::new),
            framing,
            buffer: Bytes::default(),
            messages: Vec::new(),
            at: 0,
            line: 1,
            indent: 0,
            after_return: false,
            state: FramerState::Between,
            form: InputForm::Unknown,
            lacks_comma: false,
            item_line: 0,
        }
    }

    /// Returns the messages of an input that is complete in `bytes`, or `None` if it has no messages.
    pub(super) fn whole(framing: Framing, bytes: &[u8]) -> Option<Chunk> {
        let mut framer = Self::new(framing);
        framer.buffer.extend(bytes);
        framer.find_messages(true);
        framer.take("")
    }

    /// The number of bytes in the buffer.
    pub(super) fn bytes(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn line(&self) -> u64 {
        self.line
    }

    pub(super) fn reserve(&mut self, total: usize) {
        self.buffer.reserve(total.saturating_sub(self.buffer.len()));
    }

    /// Reads up to `most` bytes, and finds the messages that are now complete. Returns the number of bytes
    /// read, which is 0 at the end of the input.
    pub(super) fn read(&mut self, input: &mut impl Read, most: usize) -> io::Result<usize> {
        let start = self.buffer.len();
        self.buffer.fill(0, most);
        let read = input.read(&mut self.buffer[start..]);
        self.buffer.truncate(start + read.as_ref().map_or(0, |read| *read));
        read.inspect(|&read| self.find_messages(read == 0))
    }

    fn find_messages(&mut self, ended: bool) {
        loop {
            let can_continue = match self.state {
                FramerState::Between => self.begin(ended),
                FramerState::Line { searched } => self.end_line(searched, ended),
                FramerState::LongLine => self.skip_line(),
                FramerState::Value { .. } => self.end_value(ended),
                FramerState::Wrapper { kept } => self.scan_wrapper(kept, ended),
            };
            if !can_continue {
                break;
            }
        }
        if ended && self.form == InputForm::Array {
            self.messages.push(Message::new(0..0, self.line, Content::OpenArray));
        } else if ended && self.form == InputForm::Wrapped && self.is_in_wrapper() {
            self.messages.push(Message::new(0..0, self.item_line, Content::BrokenWrapper));
        }
    }

    /// Returns the messages found so far, as a chunk that takes over the buffer. Only the unfinished bytes at
    /// the buffer's end are copied.
    pub(super) fn take(&mut self, origin: &str) -> Option<Chunk> {
        if self.at == 0 && self.messages.is_empty() {
            return None;
        }
        let mut rest = Bytes::default();
        rest.extend(&self.buffer[std::mem::take(&mut self.at)..]);
        let bytes = std::mem::replace(&mut self.buffer, rest);
        let room = Vec::with_capacity(self.messages.len() * 9 / 8);
        let messages = std::mem::replace(&mut self.messages, room);
        (!messages.is_empty()).then(|| Chunk { bytes, messages, ..Chunk::new(origin) })
    }

    // Each step below returns whether framing can continue without more input. `ended` is true once the input
    // has ended.

    /// Skips what stands between messages, and starts the next message.
    #[inline]
    fn begin(&mut self, ended: bool) -> bool {
        let first = loop {
            let rest = &self.buffer[self.at..];
            let Some(&byte) = rest.first() else { return false };
            match byte {
                b'\n' => (self.line, self.indent) = (self.line + 1, 0),
                _ if !self.framing.json => break byte,
                b'\r' => self.indent = 0,
                b' ' | b'\t' => self.indent += 1,
                b',' if self.form == InputForm::Array => {
                    self.indent += 1;
                    self.lacks_comma = false;
                }
                b']' if self.form == InputForm::Array && self.wrapper.is_some() => {
                    self.form = InputForm::Wrapped
                }
                b']' if self.form == InputForm::Array => self.form = InputForm::AfterArray,
                0xef if rest.starts_with(BYTE_ORDER_MARK) => self.at += 2,
                0xef if !ended && rest.len() < 3 && BYTE_ORDER_MARK.starts_with(rest) => return false,
                _ => break byte,
            }
            self.at += 1;
            self.after_return = byte == b'\r';
        };
        // A carriage return with no line feed ends a line too.
        self.line += u64::from(std::mem::take(&mut self.after_return));
        if self.wrapper.is_some() {
            return self.begin_wrapped(first, ended);
        } else if self.form != InputForm::Lines {
            return self.begin_by_form(first, ended);
        }
        if self.framing.json && self.take_object_lines() {
            return true;
        }
        self.end_line(0, ended)
    }

    fn begin_value(&mut self, first_line: Option<usize>) {
        self.state = FramerState::Value {
            scanner: ValueScanner::new(self.indent, self.framing.max_depth),
            first_line,
        };
    }

    fn is_in_wrapper(&self) -> bool {
        self.wrapper.as_ref().is_some_and(WrapperScanner::is_in_document)
    }

    /// Starts the next record or wrapper, whose first byte is `first`, when `records` is set.
    fn begin_wrapped(&mut self, first: u8, ended: bool) -> bool {
        if self.form == InputForm::Array && self.lacks_comma && first == b'{' && self.indent == 0 {
            // The previous line was cut off inside its array of records, and this line starts the next
            // document.
            self.messages.push(Message::new(0..0, self.item_line, Content::OpenArray));
            self.wrapper.iter_mut().for_each(WrapperScanner::reset);
            self.form = InputForm::Wrapped;
        } else if self.form == InputForm::Array {
            self.begin_value(None);
            self.lacks_comma = true;
            self.item_line = self.line;
        } else if self.is_in_wrapper() {
            self.state = FramerState::Wrapper { kept: None };
        } else if matches!(first, b'{' | b'[') {
            self.state = FramerState::Wrapper { kept: Some(TextDistance::default()) };
            self.form = InputForm::Wrapped;
            self.item_line = self.line;
        } else {
            return self.end_line(0, ended);
        }
        true
    }

    /// Scans a wrapper up to its records or its end.
    fn scan_wrapper(&mut self, kept: Option<TextDistance>, ended: bool) -> bool {
        let Some(wrapper) = &mut self.wrapper else { return false };
        let (mut scanned, mut found) = (kept.unwrap_or_default(), WrapperEvent::Nothing);
        while let (WrapperEvent::Nothing, Some(&byte)) = (&found, self.buffer.get(self.at + scanned.bytes)) {
            found = wrapper.scan(byte);
            if matches!(found, WrapperEvent::Nothing | WrapperEvent::End) {
                scanned = TextDistance {
                    bytes: scanned.bytes + 1,
                    lines: scanned.lines + u64::from(byte == b'\n'),
                };
            }
        }
        let is_kept = kept.is_some() && !wrapper.has_records && scanned.bytes <= self.framing.max_line_bytes;
        let waits = matches!(found, WrapperEvent::Nothing) && !ended;
        if waits && is_kept {
            self.state = FramerState::Wrapper { kept: Some(scanned) };
            return false;
        }
        let start = self.at;
        self.at += scanned.bytes;
        self.line += scanned.lines;
        self.state = if waits { FramerState::Wrapper { kept: None } } else { FramerState::Between };
        let bad_content = match found {
            WrapperEvent::Nothing if waits => return false,
            WrapperEvent::Records if self.buffer[self.at] == b'[' => {
                self.enter_array();
                self.lacks_comma = false;
                return true;
            }
            WrapperEvent::Records => {
                self.item_line = self.line;
                self.begin_value(None);
                return true;
            }
            WrapperEvent::End => wrapper.lacks_path().then_some(Content::NoRecords),
            WrapperEvent::Nothing | WrapperEvent::Broken => Some(Content::BrokenWrapper),
        };
        let length = self.buffer[start..self.at].trim_ascii_end().len();
        let range = if is_kept { start..start + length } else { 0..0 };
        self.messages.extend(bad_content.map(|bad_content| Message::new(range, self.item_line, bad_content)));
        wrapper.reset();
        self.indent = 0;
        true
    }

    /// Moves past the opening bracket of an array of messages.
    fn enter_array(&mut self) {
        self.form = InputForm::Array;
        self.at += 1;
        self.indent += 1;
    }

    /// The fast path, for lines that start with `{` and end with `}`. Returns whether it took any line.
    fn take_object_lines(&mut self) -> bool {
        let buffer = &self.buffer[..];
        let first = self.at;
        let (mut at, mut line) = (self.at, self.line);
        for end in memchr::memchr2_iter(b'\n', b'\r', &buffer[first..]).map(|length| first + length) {
            match (&buffer[at..end], &buffer[end..]) {
                ([], [b'\n', ..]) => {}
                ([b'{', .., b'}'], [b'\n', ..] | [b'\r', b'\n', ..])
                    if end - at <= self.framing.max_line_bytes =>
                {
                    self.messages.push(Message::new(at..end, line, Content::Whole))
                }
                _ => break,
            }
            at = end + 1;
            line += u64::from(buffer[end] == b'\n');
            self.indent = 0;
        }
        (self.at, self.line) = (at, line);
        at > first
    }

    /// Starts the next message, whose first byte is `first`, in an input that is not known to consist of
    /// lines.
    fn begin_by_form(&mut self, first: u8, ended: bool) -> bool {
        let rest = &self.buffer[self.at..];
        if self.form == InputForm::Array || self.form == InputForm::Joined && first == b'{' {
            self.begin_value(None);
            return true;
        }
        if self.framing.json && first == b'[' {
            // A first line such as `[1, 2]` counts as one bad line, and not as an array of two bad messages.
            match rest[1..].iter().take(256).find(|byte| !matches!(byte, b' ' | b'\t')) {
                None if !ended && rest.len() <= 256 => return false,
                Some(b'{' | b']' | b'\r' | b'\n') => {
                    self.enter_array();
                    return true;
                }
                _ => {}
            }
        }
        self.end_line(0, ended)
    }

    #[inline]
    fn line_end(&self, from: usize) -> Option<usize> {
        let rest = &self.buffer[from..];
        let found =
            if self.framing.json { memchr::memchr2(b'\n', b'\r', rest) } else { memchr::memchr(b'\n', rest) };
        found.map(|length| from + length)
    }

    /// Looks for the end of the current line, of which `searched` bytes have been searched already.
    #[inline]
    fn end_line(&mut self, searched: usize, ended: bool) -> bool {
        let end = self.line_end(self.at + searched);
        let line = &self.buffer[self.at..end.unwrap_or(self.buffer.len())];
        let text = line.strip_suffix(b"\r").unwrap_or(line);
        // Only the first line is scanned for joined objects, because scanning every line would double the
        // work.
        let whole = self.form == InputForm::Lines && text.trim_ascii_end().ends_with(b"}");
        if text.len() > self.framing.max_line_bytes {
            self.messages.push(Message::too_long(self.at, self.line, self.framing.max_line_bytes));
            self.state = FramerState::LongLine;
        } else if end.is_none() && !ended {
            self.state = FramerState::Line { searched: line.len() };
            return false;
        } else if self.framing.json && text.starts_with(b"{") && !whole {
            self.begin_value(Some(text.len()));
        } else {
            // In opaque input, `begin` does not skip an empty line that ends in CRLF.
            if !text.is_empty() {
                self.messages.push(Message::new(self.at..self.at + text.len(), self.line, Content::Whole));
            }
            self.at += line.len();
            self.state = FramerState::Between;
        }
        self.form = InputForm::Lines;
        true
    }

    fn skip_line(&mut self) -> bool {
        let end = self.line_end(self.at);
        self.at = end.unwrap_or(self.buffer.len());
        if end.is_some() {
            self.state = FramerState::Between;
        }
        end.is_some()
    }

    /// Looks for the end of the current JSON value.
    fn end_value(&mut self, ended: bool) -> bool {
        let FramerState::Value { scanner, first_line } = &mut self.state else { return true };
        let (rest, limit) = (&self.buffer[self.at..], self.framing.max_line_bytes);
        let allowed = if scanner.skipping { rest } else { &rest[..rest.len().min(limit + 1)] };
        let found = scanner.find_end(allowed);
        let too_long = !scanner.skipping && found.unwrap_or(scanner.at).bytes > limit;
        let end = match (found, scanner.fallback) {
            (Some(end), _) if !scanner.several_lines && first_line.is_some_and(|line| line > end.bytes) => {
                let line = TextDistance { bytes: first_line.unwrap_or(0), lines: 0 };
                // More follows the value in its only line. Unless that is another object, the whole line is
                // bad.
                let joined = rest[end.bytes..line.bytes].trim_ascii_start().starts_with(b"{");
                self.form = if joined { InputForm::Joined } else { InputForm::Lines };
                if joined { end } else { line }
            }
            (Some(end), _) => end,
            // The value is broken, so it ends before the first line that could be another message.
            (None, Some(end)) if ended || too_long => end,
            // The value is too long to keep. Its bytes are dropped as they are scanned.
            (None, _) if too_long || scanner.skipping && !ended => {
                if too_long {
                    self.messages.push(Message::too_long(self.at, self.line, limit));
                }
                let scanned = std::mem::take(&mut scanner.at);
                scanner.skipping = true;
                *first_line = None;
                self.at += scanned.bytes;
                self.line += scanned.lines;
                return too_long;
            }
            (None, _) if ended => {
                // The decoder will reject this value as cut off, so an open array needs no error of its own.
                self.form = InputForm::Lines;
                scanner.at
            }
            (None, _) => return false,
        };
        let (value, text) = (&rest[..end.bytes], rest[..end.bytes].trim_ascii_end());
        if !scanner.skipping {
            self.messages.push(match text.len() {
                length if length > limit => Message::too_long(self.at, self.line, limit),
                length => Message::new(self.at..self.at + length, self.line, Content::Whole),
            });
        }
        if text.len() < value.len() {
            self.indent = value.iter().rev().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        }
        self.at += end.bytes;
        self.line += end.lines;
        self.state = FramerState::Between;
        true
    }
}
