//! Finds the end of a JSON value that is not simply one line, without decoding the value.
//!
//! The hard part is to tell a value that continues in the next line from a value that was cut off. The
//! scanner follows the value for as long as JSON's grammar allows. If the value then turns out to be broken,
//! it ends before the first line that could be a message of its own, and the framer scans the lines from
//! there again.

/// A distance from the start of a value, in bytes and in line feeds.
#[derive(Clone, Copy, Default)]
pub(super) struct TextDistance {
    pub(super) bytes: usize,
    pub(super) lines: u64,
}

/// The search for the end of one value. The search can continue when more bytes have arrived.
#[derive(Default)]
pub(super) struct ValueScanner {
    /// How far the value has been scanned.
    pub(super) at: TextDistance,
    /// Where the value ends if it turns out to be broken.
    pub(super) fallback: Option<TextDistance>,
    /// Set once the value is too long to keep. Its bytes are then dropped, so no line can be scanned again.
    pub(super) skipping: bool,
    /// Whether the value has continued into a second line.
    pub(super) several_lines: bool,
    /// The indentation of the value's first line.
    indent: usize,
    max_depth: usize,
    depth: usize,
    /// One bit for each open bracket, which is set for an array. The innermost bracket has the lowest bit.
    arrays: u128,
    /// The last byte that is neither space nor inside a string.
    last: u8,
    in_string: bool,
    escaped: bool,
    /// The indentation of the current line so far. `None` once the line has had anything but spaces.
    spaces: Option<usize>,
    /// Set when a string has run into the end of a line. Only indentation then tells where the value ends.
    broken: bool,
}

impl ValueScanner {
    pub(super) fn new(indent: usize, max_depth: usize) -> Self {
        Self { indent, max_depth, ..Self::default() }
    }

    /// Returns the end of the value with which `bytes` starts, or `None` if more bytes are needed.
    pub(super) fn find_end(&mut self, bytes: &[u8]) -> Option<TextDistance> {
        loop {
            self.skip_plain(bytes);
            let byte = *bytes.get(self.at.bytes)?;
            if let Some(end) = self.end_before(byte) {
                return Some(end);
            }
            self.at.bytes += 1;
            if self.scan(byte) {
                return Some(self.at);
            }
        }
    }

    /// The fast path, which skips the bytes that change nothing but `last` and `in_string`.
    fn skip_plain(&mut self, bytes: &[u8]) {
        const STOPS: [bool; 256] = {
            let (mut stops, mut byte) = ([false; 256], 0);
            while byte < 256 {
                stops[byte] = matches!(byte as u8, 0..=b' ' | b'{' | b'}' | b'[' | b']' | b'\\');
                byte += 1;
            }
            stops
        };
        if self.depth == 0 || self.spaces.is_some() || self.broken || self.escaped {
            return;
        }
        let (rest, mut quotes) = (&bytes[self.at.bytes..], 0);
        let plain = rest.iter().take_while(|&&byte| !STOPS[usize::from(byte)]);
        let count = plain.inspect(|&&byte| quotes += usize::from(byte == b'"')).count();
        self.in_string ^= quotes % 2 == 1;
        self.at.bytes += count;
        if let Some(&last) = rest[..count].last() {
            self.last = if self.in_string { b'"' } else { last };
        }
    }

    /// Returns the end of the value if `byte`, the next byte, shows that the value has already ended.
    fn end_before(&mut self, byte: u8) -> Option<TextDistance> {
        let line_end = matches!(byte, b'\n' | b'\r');
        if self.in_string {
            if !line_end {
                return None;
            }
            self.in_string = false;
            self.escaped = false;
            self.broken = true;
            return if self.several_lines { self.fallback } else { Some(self.at) };
        }
        if self.depth == 0 {
            let has_started = self.last != 0;
            return (has_started && (line_end || matches!(byte, b',' | b']'))).then_some(self.at);
        }
        if byte.is_ascii_whitespace() {
            return None;
        }
        // The rest applies only to the first byte of a line that is not a space.
        let outermost = self.spaces.take()? <= self.indent;
        let may_start_message = byte == b'{' && outermost;
        let second_line = !std::mem::replace(&mut self.several_lines, true);
        let lacks_key = second_line && !matches!(byte, b'"' | b'}');
        if (may_start_message || lacks_key) && !self.skipping {
            self.fallback.get_or_insert(self.at);
        }
        let in_array = self.arrays & 1 == 1;
        let value_may_follow = matches!(self.last, b':' | b'[') || self.last == b',' && in_array;
        if self.broken && byte == b'}' && outermost {
            // This brace is indented like the value's first line, so it closes the value.
            (self.broken, self.depth) = (false, 1);
        } else if byte == b'{' && (self.broken || !value_may_follow) {
            return self.fallback.or(may_start_message.then_some(self.at));
        }
        self.fallback.filter(|_| self.depth > self.max_depth)
    }

    /// Scans one byte, and returns whether the byte closed the value.
    fn scan(&mut self, byte: u8) -> bool {
        if self.in_string {
            let escaped = std::mem::take(&mut self.escaped);
            self.escaped = byte == b'\\' && !escaped;
            self.in_string = byte != b'"' || escaped;
            return false;
        }
        match byte {
            b'\n' | b'\r' => {
                self.spaces = Some(0);
                self.at.lines += u64::from(byte == b'\n');
            }
            b' ' | b'\t' => self.spaces = self.spaces.map(|spaces| spaces + 1),
            _ if self.broken => {}
            _ => {
                self.last = byte;
                match byte {
                    b'"' => self.in_string = true,
                    b'{' | b'[' => {
                        self.depth += 1;
                        self.arrays = self.arrays << 1 | u128::from(byte == b'[');
                    }
                    b'}' | b']' => {
                        self.depth = self.depth.saturating_sub(1);
                        self.arrays >>= 1;
                        return self.depth == 0;
                    }
                    _ => {}
                }
            }
        }
        false
    }
}
