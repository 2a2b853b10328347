//! Finds the records inside documents such as `{"Records": [...]}`, one byte at a time.
//!
//! The scanner follows only the wrapper around the records. The framer cuts out the records as it does the
//! items of any array, so a document is never held in memory whole.

use std::sync::Arc;

/// A wrapper that nests deeper counts as broken.
const MAX_DEPTH: usize = 1024;
/// An escape such as `\u0041` takes up to this many bytes for each byte that it stands for.
const ESCAPE_BYTES: usize = 6;

/// What one byte of a document means to the framer.
pub(super) enum WrapperEvent {
    Nothing,
    /// The byte opens the array of records, or the only record. The scanner has not consumed the byte.
    Records,
    /// The byte has closed the document.
    End,
    /// The byte cannot belong to the document. The scanner has not consumed the byte.
    Broken,
}

/// An object or an array that is open.
struct OpenBracket {
    is_array: bool,
    /// How many bytes of the path lead to this object or array, including the dot after them. `None` if it is
    /// not on the path.
    followed: Option<usize>,
}

/// The state of the scan through one document.
pub(super) struct WrapperScanner {
    /// The keys that lead to the records, with dots between them.
    path: Arc<str>,
    open: Vec<OpenBracket>,
    /// Like [`OpenBracket::followed`], for the next value.
    followed: Option<usize>,
    /// The last byte that is neither a space nor inside a string.
    last: u8,
    in_string: bool,
    escaped: bool,
    /// The string that is being read, with its quotes, if it is a key that may continue the path.
    key: Option<Vec<u8>>,
    /// Whether the document has had the path.
    pub(super) has_records: bool,
    /// How many outermost objects have lacked the path so far. A top-level array can have several of them. A
    /// text or a number at the path is counted too.
    without_path: usize,
    /// Whether the current outermost object is counted in `without_path`.
    awaits_path: bool,
    /// The letters that are still expected of a `null` at the path.
    rest_of_null: &'static [u8],
}

impl WrapperScanner {
    /// Creates a scanner that expects the start of a document.
    pub(super) fn new(path: Arc<str>) -> Self {
        Self {
            path,
            open: Vec::new(),
            followed: Some(0),
            last: b':',
            in_string: false,
            escaped: false,
            key: None,
            has_records: false,
            without_path: 0,
            awaits_path: false,
            rest_of_null: b"",
        }
    }

    /// Forgets the document, so that the next can start.
    pub(super) fn reset(&mut self) {
        *self = Self::new(self.path.clone());
    }

    pub(super) fn is_in_document(&self) -> bool {
        !self.open.is_empty()
    }

    /// At the end of a document, returns whether the document lacked the path. For an array of wrappers,
    /// returns whether any of them did.
    pub(super) fn lacks_path(&self) -> bool {
        !self.has_records || self.without_path > 0
    }

    fn note_path(&mut self) {
        self.has_records = true;
        if std::mem::take(&mut self.awaits_path) {
            self.without_path -= 1;
        }
    }

    /// Scans the next byte. The first byte of a document must open an object or an array.
    pub(super) fn scan(&mut self, byte: u8) -> WrapperEvent {
        if self.in_string {
            return self.scan_in_string(byte);
        } else if let Some((&letter, rest)) = self.rest_of_null.split_first() {
            self.rest_of_null = rest;
            return if byte == letter { WrapperEvent::Nothing } else { WrapperEvent::Broken };
        } else if byte.is_ascii_whitespace() {
            return WrapperEvent::Nothing;
        }
        let in_array = self.open.last().is_some_and(|open| open.is_array);
        let parent_followed = self.open.last().and_then(|open| open.followed);
        let starts_value = matches!(self.last, b':' | b'[') || self.last == b',' && in_array;
        // The items of an array on the path are on the path too.
        let followed = if in_array { parent_followed } else { self.followed }.filter(|_| starts_value);
        let is_at_path = followed == Some(self.path.len() + 1);
        if is_at_path && !matches!(byte, b'{' | b'[' | b'n') {
            self.without_path += 1;
        }
        match byte {
            b'{' | b'[' if !starts_value || self.open.len() == MAX_DEPTH => return WrapperEvent::Broken,
            b'{' | b'[' if is_at_path => {
                self.note_path();
                // The framer consumes the records, so the scan resumes as if they had just closed.
                self.last = b']';
                return WrapperEvent::Records;
            }
            b'{' | b'[' => {
                if byte == b'{' && followed == Some(0) {
                    self.without_path += 1;
                    self.awaits_path = true;
                }
                self.open.push(OpenBracket { is_array: byte == b'[', followed });
            }
            b'}' | b']' if in_array != (byte == b']') => return WrapperEvent::Broken,
            b'}' | b']' => _ = self.open.pop(),
            b'"' => {
                self.in_string = true;
                self.followed = None;
                self.key = (!starts_value && parent_followed.is_some()).then(|| vec![b'"']);
            }
            // Some programs write `null` for a list with no items.
            b'n' if is_at_path => {
                self.note_path();
                self.rest_of_null = b"ull";
            }
            _ => {}
        }
        self.last = byte;
        if self.is_in_document() { WrapperEvent::Nothing } else { WrapperEvent::End }
    }

    fn scan_in_string(&mut self, byte: u8) -> WrapperEvent {
        if matches!(byte, b'\n' | b'\r') {
            return WrapperEvent::Broken;
        }
        // A key that is too long to be part of the path is not collected further.
        self.key.take_if(|key| key.len() > ESCAPE_BYTES * self.path.len() + 1);
        if let Some(key) = &mut self.key {
            key.push(byte);
        }
        let is_escaped = std::mem::take(&mut self.escaped);
        self.escaped = byte == b'\\' && !is_escaped;
        if byte == b'"' && !is_escaped {
            self.in_string = false;
            self.followed = self.key.take().and_then(|key| self.follow(&key));
        }
        WrapperEvent::Nothing
    }

    /// If this key continues the path, returns how many bytes of the path lead to the key's value.
    fn follow(&self, quoted_key: &[u8]) -> Option<usize> {
        let key: String = serde_json::from_slice(quoted_key).ok()?;
        let followed = self.open.last()?.followed?;
        let rest = self.path.get(followed..)?.strip_prefix(&key)?;
        (rest.is_empty() || rest.starts_with('.')).then_some(followed + key.len() + 1)
    }
}
