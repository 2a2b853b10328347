//! Cuts bytes into messages: lines, objects that span lines, and the items of an array that stands at the
//! top level or inside a wrapper.
//!
//! The messages depend only on the bytes, never on how the reads divided them.

use std::io::{self, Read};

use millpond_core::pool::Bytes;

use super::span::{Place, Span};
use super::wrapper::{Found, Wrapper};
use super::{Chunk, Content, Framing, Message};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

enum State {
    /// Between messages.
    Between,
    /// In a line, which has no end in this many bytes.
    Line(usize),
    /// In the rest of a line that is too long.
    LongLine,
    /// In a value. If it began as a line, that line has this length.
    Span(Span, Option<usize>),
    /// In a wrapper, outside its records. The bytes up to this place have been passed, and are kept in
    /// case the document is rejected. There is no place once they are not kept any more.
    Wrapper(Option<Place>),
}

/// What the input's first bytes showed.
#[derive(PartialEq)]
enum Form {
    Unknown,
    Lines,
    /// Objects with no line end between them.
    Joined,
    /// Inside a top-level array.
    Array,
    /// After one. Another may follow, as when files are joined.
    AfterArray,
    /// In a wrapper or between two, and not in an array of records.
    Wrapped,
}

pub(super) struct Framer {
    framing: Framing,
    buffer: Bytes,
    messages: Vec<Message>,
    /// The first byte that is in no message yet, its line, and the spaces before it in that line.
    at: usize,
    line: u64,
    indent: usize,
    after_return: bool,
    state: State,
    form: Form,
    /// Set if the records stand inside wrappers.
    wrapper: Option<Wrapper>,
    /// In a wrapper's array: whether no comma has come since the last item.
    lacks_comma: bool,
    /// The line on which the last record of a wrapper began, or the wrapper itself if it has had none.
    item_line: u64,
}

impl Framer {
    pub(super) fn new(framing: Framing) -> Self {
        Self {
            wrapper: framing.records.clone().filter(|_| framing.json).map(Wrapper::new),
            framing,
            buffer: Bytes::default(),
            messages: Vec::new(),
            at: 0,
            line: 1,
            indent: 0,
            after_return: false,
            state: State::Between,
            form: Form::Unknown,
            lacks_comma: false,
            item_line: 0,
        }
    }

    /// The messages of an input that is all in `bytes`, if it has any.
    pub(super) fn whole(framing: Framing, bytes: &[u8]) -> Option<Chunk> {
        let mut framer = Self::new(framing);
        framer.buffer.extend(bytes);
        framer.find_messages(true);
        framer.take("")
    }

    /// How many bytes it holds.
    pub(super) fn bytes(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn line(&self) -> u64 {
        self.line
    }

    pub(super) fn reserve(&mut self, total: usize) {
        self.buffer.reserve(total.saturating_sub(self.buffer.len()));
    }

    /// Reads once, at most `most` bytes, and finds the messages that are now whole. 0 is the end.
    pub(super) fn read(&mut self, input: &mut impl Read, most: usize) -> io::Result<usize> {
        let start = self.buffer.len();
        self.buffer.fill(0, most);
        let read = input.read(&mut self.buffer[start..]);
        self.buffer.truncate(start + read.as_ref().map_or(0, |read| *read));
        read.inspect(|&read| self.find_messages(read == 0))
    }

    fn find_messages(&mut self, ended: bool) {
        while match self.state {
            State::Between => self.begin(ended),
            State::Line(searched) => self.end_line(searched, ended),
            State::LongLine => self.skip_line(),
            State::Span(..) => self.end_span(ended),
            State::Wrapper(kept) => self.pass_wrapper(kept, ended),
        } {}
        if ended && self.form == Form::Array {
            self.messages.push(Message::new(0..0, self.line, Content::OpenArray));
        } else if ended && self.form == Form::Wrapped && self.is_in_wrapper() {
            self.messages.push(Message::new(0..0, self.item_line, Content::BrokenWrapper));
        }
    }

    /// The messages found so far, with the buffer that they are in. Only the unfinished rest is copied.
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

    // Each of the steps below says whether the next can go on without more input.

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
                b',' if self.form == Form::Array => {
                    (self.indent, self.lacks_comma) = (self.indent + 1, false)
                }
                b']' if self.form == Form::Array && self.wrapper.is_some() => self.form = Form::Wrapped,
                b']' if self.form == Form::Array => self.form = Form::AfterArray,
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
        } else if self.form != Form::Lines {
            return self.begin_by_form(first, ended);
        }
        self.framing.json && self.clean_lines() || self.end_line(0, ended)
    }

    fn is_in_wrapper(&self) -> bool {
        self.wrapper.as_ref().is_some_and(Wrapper::is_in_document)
    }

    fn begin_wrapped(&mut self, first: u8, ended: bool) -> bool {
        if self.form == Form::Array && self.lacks_comma && first == b'{' && self.indent == 0 {
            // The line before was cut off inside its records, and this one is the next document.
            self.messages.push(Message::new(0..0, self.item_line, Content::OpenArray));
            self.wrapper.iter_mut().for_each(Wrapper::reset);
            self.form = Form::Wrapped;
        } else if self.form == Form::Array {
            self.state = State::Span(Span::new(self.indent, self.framing.max_depth), None);
            (self.lacks_comma, self.item_line) = (true, self.line);
        } else if self.is_in_wrapper() {
            self.state = State::Wrapper(None);
        } else if matches!(first, b'{' | b'[') {
            (self.state, self.form) = (State::Wrapper(Some(Place::default())), Form::Wrapped);
            self.item_line = self.line;
        } else {
            return self.end_line(0, ended);
        }
        true
    }

    /// Passes the bytes of a wrapper up to its records or its end.
    fn pass_wrapper(&mut self, kept: Option<Place>, ended: bool) -> bool {
        let Some(wrapper) = &mut self.wrapper else { return false };
        let (mut passed, mut found) = (kept.unwrap_or_default(), Found::Nothing);
        while let (Found::Nothing, Some(&byte)) = (&found, self.buffer.get(self.at + passed.bytes)) {
            found = wrapper.take(byte);
            if matches!(found, Found::Nothing | Found::End) {
                passed = Place { bytes: passed.bytes + 1, lines: passed.lines + u64::from(byte == b'\n') };
            }
        }
        let is_kept = kept.is_some() && !wrapper.has_records && passed.bytes <= self.framing.max_line_bytes;
        let waits = matches!(found, Found::Nothing) && !ended;
        if waits && is_kept {
            self.state = State::Wrapper(Some(passed));
            return false;
        }
        let start = self.at;
        (self.at, self.line) = (start + passed.bytes, self.line + passed.lines);
        self.state = if waits { State::Wrapper(None) } else { State::Between };
        let fault = match found {
            Found::Nothing if waits => return false,
            Found::Records if self.buffer[self.at] == b'[' => {
                (self.form, self.lacks_comma) = (Form::Array, false);
                (self.at, self.indent) = (self.at + 1, self.indent + 1);
                return true;
            }
            Found::Records => {
                self.item_line = self.line;
                self.state = State::Span(Span::new(self.indent, self.framing.max_depth), None);
                return true;
            }
            Found::End => wrapper.lacks_path().then_some(Content::NoRecords),
            Found::Nothing | Found::Break => Some(Content::BrokenWrapper),
        };
        let length = self.buffer[start..self.at].trim_ascii_end().len();
        let range = if is_kept { start..start + length } else { 0..0 };
        self.messages.extend(fault.map(|fault| Message::new(range, self.item_line, fault)));
        wrapper.reset();
        self.indent = 0;
        true
    }

    /// A short cut for lines that run from brace to brace. Says whether there was any.
    fn clean_lines(&mut self) -> bool {
        let (buffer, first, mut at, mut line) = (&self.buffer[..], self.at, self.at, self.line);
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
            (at, line, self.indent) = (end + 1, line + u64::from(buffer[end] == b'\n'), 0);
        }
        (self.at, self.line) = (at, line);
        at > first
    }

    fn begin_by_form(&mut self, first: u8, ended: bool) -> bool {
        let rest = &self.buffer[self.at..];
        if self.form == Form::Array || self.form == Form::Joined && first == b'{' {
            self.state = State::Span(Span::new(self.indent, self.framing.max_depth), None);
            return true;
        }
        if self.framing.json && first == b'[' {
            // A first line such as `[1, 2]` is a bad line, not a file of two bad items.
            match rest[1..].iter().take(256).find(|byte| !matches!(byte, b' ' | b'\t')) {
                None if !ended && rest.len() <= 256 => return false,
                Some(b'{' | b']' | b'\r' | b'\n') => {
                    (self.form, self.at, self.indent) = (Form::Array, self.at + 1, self.indent + 1);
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

    #[inline]
    fn end_line(&mut self, searched: usize, ended: bool) -> bool {
        let end = self.line_end(self.at + searched);
        let line = &self.buffer[self.at..end.unwrap_or(self.buffer.len())];
        let text = line.strip_suffix(b"\r").unwrap_or(line);
        // Only the first line is searched for joined objects, since searching all would double the work.
        let whole = self.form == Form::Lines && text.trim_ascii_end().ends_with(b"}");
        if text.len() > self.framing.max_line_bytes {
            self.messages.push(Message::too_long(self.at, self.line, self.framing.max_line_bytes));
            self.state = State::LongLine;
        } else if end.is_none() && !ended {
            self.state = State::Line(line.len());
            return false;
        } else if self.framing.json && text.starts_with(b"{") && !whole {
            self.state = State::Span(Span::new(self.indent, self.framing.max_depth), Some(text.len()));
        } else {
            // Of opaque input, an empty line that ends in CRLF comes this far.
            if !text.is_empty() {
                self.messages.push(Message::new(self.at..self.at + text.len(), self.line, Content::Whole));
            }
            (self.at, self.state) = (self.at + line.len(), State::Between);
        }
        self.form = Form::Lines;
        true
    }

    fn skip_line(&mut self) -> bool {
        let end = self.line_end(self.at);
        self.at = end.unwrap_or(self.buffer.len());
        if end.is_some() {
            self.state = State::Between;
        }
        end.is_some()
    }

    fn end_span(&mut self, ended: bool) -> bool {
        let State::Span(span, first_line) = &mut self.state else { return true };
        let (rest, limit) = (&self.buffer[self.at..], self.framing.max_line_bytes);
        let allowed = if span.skipping { rest } else { &rest[..rest.len().min(limit + 1)] };
        let found = span.find_end(allowed);
        let too_long = !span.skipping && found.unwrap_or(span.at).bytes > limit;
        let end = match (found, span.fallback) {
            (Some(end), _) if !span.several_lines && first_line.is_some_and(|line| line > end.bytes) => {
                let line = Place { bytes: first_line.unwrap_or(0), lines: 0 };
                // Unless it is another object, what follows a value in its only line makes that a bad line.
                let joined = rest[end.bytes..line.bytes].trim_ascii_start().starts_with(b"{");
                self.form = if joined { Form::Joined } else { Form::Lines };
                if joined { end } else { line }
            }
            (Some(end), _) => end,
            (None, Some(end)) if ended || too_long => end,
            (None, _) if too_long || span.skipping && !ended => {
                if too_long {
                    self.messages.push(Message::too_long(self.at, self.line, limit));
                }
                let passed = std::mem::take(&mut span.at);
                (span.skipping, *first_line) = (true, None);
                (self.at, self.line) = (self.at + passed.bytes, self.line + passed.lines);
                return too_long;
            }
            (None, _) if ended => {
                // Rejecting this value already tells that the input is cut off.
                self.form = Form::Lines;
                span.at
            }
            (None, _) => return false,
        };
        let (value, text) = (&rest[..end.bytes], rest[..end.bytes].trim_ascii_end());
        if !span.skipping {
            self.messages.push(match text.len() {
                length if length > limit => Message::too_long(self.at, self.line, limit),
                length => Message::new(self.at..self.at + length, self.line, Content::Whole),
            });
        }
        if text.len() < value.len() {
            self.indent = value.iter().rev().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        }
        (self.at, self.line, self.state) = (self.at + end.bytes, self.line + end.lines, State::Between);
        true
    }
}
