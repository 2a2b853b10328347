//! Finds the records inside documents such as `{"Records": [...]}`, a byte at a time.
//!
//! It follows only the wrapper. The framer cuts the records out as it does those of any array, so a
//! document is never held whole.

use std::sync::Arc;

/// A wrapper that nests deeper counts as broken.
const MAX_DEPTH: usize = 1024;
/// An escape such as `\u0041` is this many times as long as what it stands for.
const ESCAPE_BYTES: usize = 6;

/// What one byte of a document has shown.
pub(super) enum Found {
    Nothing,
    /// The byte opens the array of records, or the only record. It has not been taken in.
    Records,
    /// The byte has closed the document.
    End,
    /// The byte cannot belong to the document. It has not been taken in.
    Break,
}

/// An object or an array that is open.
struct Level {
    is_array: bool,
    /// How many bytes of the path lead to it, with the dot after them. None if it lies beside the path.
    followed: Option<usize>,
}

/// The place that has been reached in one document.
pub(super) struct Wrapper {
    /// The keys that lead to the records, with dots between them.
    path: Arc<str>,
    open: Vec<Level>,
    /// As [`Level::followed`], for the value that comes next.
    followed: Option<usize>,
    /// The last byte that is neither a space nor inside a string.
    last: u8,
    in_string: bool,
    escaped: bool,
    /// The string that is being read, with its quotes, if it is a key that may continue the path.
    key: Option<Vec<u8>>,
    /// Whether the document has had the path.
    pub(super) has_records: bool,
    /// How many outermost objects the document has had that lack the path so far. There may be several in a
    /// top-level array. A text or a number at the path counts too.
    without_path: usize,
    /// Whether the last such object is counted there.
    awaits_path: bool,
    /// The letters that must still come of a `null` at the path.
    rest_of_null: &'static [u8],
}

impl Wrapper {
    /// The place before a document.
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

    /// At its end: whether the document, or one of the wrappers that it is an array of, lacked the path.
    pub(super) fn lacks_path(&self) -> bool {
        !self.has_records || self.without_path > 0
    }

    fn note_path(&mut self) {
        self.has_records = true;
        self.without_path -= usize::from(std::mem::take(&mut self.awaits_path));
    }

    /// Takes in the next byte. The first byte of a document must open an object or an array.
    pub(super) fn take(&mut self, byte: u8) -> Found {
        if self.in_string {
            return self.take_in_string(byte);
        } else if let Some((&letter, rest)) = self.rest_of_null.split_first() {
            self.rest_of_null = rest;
            return if byte == letter { Found::Nothing } else { Found::Break };
        } else if byte.is_ascii_whitespace() {
            return Found::Nothing;
        }
        let (in_array, around) = self.open.last().map_or((false, None), |it| (it.is_array, it.followed));
        let starts_value = matches!(self.last, b':' | b'[') || self.last == b',' && in_array;
        // The items of an array on the path are on the path too.
        let followed = if in_array { around } else { self.followed }.filter(|_| starts_value);
        let is_at_path = followed == Some(self.path.len() + 1);
        self.without_path += usize::from(is_at_path && !matches!(byte, b'{' | b'[' | b'n'));
        match byte {
            b'{' | b'[' if !starts_value || self.open.len() == MAX_DEPTH => return Found::Break,
            b'{' | b'[' if is_at_path => {
                self.note_path();
                self.last = b']';
                return Found::Records;
            }
            b'{' | b'[' => {
                if byte == b'{' && followed == Some(0) {
                    (self.without_path, self.awaits_path) = (self.without_path + 1, true);
                }
                self.open.push(Level { is_array: byte == b'[', followed });
            }
            b'}' | b']' if in_array != (byte == b']') => return Found::Break,
            b'}' | b']' => _ = self.open.pop(),
            b'"' => {
                self.in_string = true;
                self.followed = None;
                self.key = (!starts_value && around.is_some()).then(|| vec![b'"']);
            }
            // Some programs write `null` for a list with no items.
            b'n' if is_at_path => {
                self.note_path();
                self.rest_of_null = b"ull";
            }
            _ => {}
        }
        self.last = byte;
        if self.is_in_document() { Found::Nothing } else { Found::End }
    }

    fn take_in_string(&mut self, byte: u8) -> Found {
        if matches!(byte, b'\n' | b'\r') {
            return Found::Break;
        }
        self.key.take_if(|key| key.len() > ESCAPE_BYTES * self.path.len() + 1);
        self.key.iter_mut().for_each(|key| key.push(byte));
        let is_escaped = std::mem::take(&mut self.escaped);
        self.escaped = byte == b'\\' && !is_escaped;
        if byte == b'"' && !is_escaped {
            self.in_string = false;
            self.followed = self.key.take().and_then(|key| self.follow(&key));
        }
        Found::Nothing
    }

    /// How much of the path the value of this key has behind it, if the key continues the path.
    fn follow(&self, quoted_key: &[u8]) -> Option<usize> {
        let (key, followed) =
            (serde_json::from_slice::<String>(quoted_key).ok()?, self.open.last()?.followed?);
        let rest = self.path.get(followed..)?.strip_prefix(&key)?;
        (rest.is_empty() || rest.starts_with('.')).then_some(followed + key.len() + 1)
    }
}
