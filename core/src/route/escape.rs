//! Turns a record's text into one harmless name for a path or a topic. Different texts give different names.

use std::fmt::Write;

use sha2::{Digest, Sha256};

/// The most bytes that one value takes in a name.
const LONGEST: usize = 120;
/// The bytes that the hash of a long value takes, with its marker.
const HASH_BYTES: usize = 36;
/// The most bytes in a name. File systems and Kafka allow about 250, and a file that is being written has a
/// longer name.
const NAME_BYTES: usize = 200;

/// Hive's name for the partition of nulls.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// How a value must be written, given the name that it is part of.
#[derive(Clone, Copy, Default)]
pub(super) struct NameSlot {
    /// Whether the name holds another field, so that separators in the value must be escaped.
    pub shared: bool,
    /// Whether the value is all that follows `key=` in its name, where readers take it for a column's value.
    pub is_partition: bool,
    longest: usize,
}

impl NameSlot {
    /// The place of one of `values` values in a name that also has `literal_bytes` of fixed text.
    pub(super) fn new(values: usize, literal_bytes: usize, shared: bool) -> Self {
        let share = NAME_BYTES.saturating_sub(literal_bytes) / values.max(1);
        Self { shared, is_partition: false, longest: share.clamp(HASH_BYTES, LONGEST) }
    }
}

/// Whether `literal` has a character that is always escaped in the values of a shared name.
pub(super) fn separates(literal: &str) -> bool {
    literal.contains(|c: char| !c.is_alphanumeric() && !matches!(c, '%' | '~'))
}

/// Whether a partition's value keeps `c` unescaped. One reader, fastparquet, decodes no escapes. So every
/// visible character is kept that means nothing to a file system, a URL, a glob or a reader.
fn suits_partition(c: char) -> bool {
    let invisible = c.is_control()
        || c.is_whitespace()
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}');
    c.is_ascii_alphanumeric() || " ._-+,@()&;$!'".contains(c) || !c.is_ascii() && !invisible
}

/// What a template's values are made safe for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    /// One part of a path, percent-encoded as Hive does it.
    Path,
    /// Part of a Kafka topic, with `_xHH` for a byte that a topic cannot hold.
    Topic,
    /// No escaping: the text stays as it is.
    None,
}

impl Escape {
    /// The name for a null. No text gives this name: in a path its first character would be escaped, and
    /// UTF-8 never has the byte FF.
    pub(super) fn null(self) -> Option<&'static str> {
        match self {
            Self::Path => Some(NULL_PARTITION),
            Self::Topic => Some("_xFFnull"),
            Self::None => None,
        }
    }

    /// Appends `text` to `name`, escaped. A long text is shortened, and ends in its hash.
    pub(super) fn write(
        self,
        text: &str,
        NameSlot { shared, is_partition, longest }: NameSlot,
        name: &mut String,
    ) {
        let (escape_prefix, empty, hash_marker) = match self {
            Self::None => return name.push_str(text),
            Self::Path => ("%", "__EMPTY__", "~"),
            Self::Topic => ("_x", "_xFFempty", "_xFE"),
        };
        let is_partition = is_partition && self == Self::Path;
        if text.is_empty() && !is_partition {
            return name.push_str(empty);
        }
        // DuckDB 1 reads a partition named `null` as null.
        let reads_as_null =
            self == Self::Path && (text.eq_ignore_ascii_case("null") || text == NULL_PARTITION);
        let is_plain = text.len() <= longest && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if self == Self::Path && is_plain && !reads_as_null {
            return name.push_str(text);
        }
        let start = name.len();
        let mut shortened = start;
        for (at, c) in text.char_indices() {
            let kept = match c {
                _ if at == 0 && reads_as_null => false,
                _ if is_partition => suits_partition(c),
                // Readers skip names that start with these characters, and `..` leaves the folder.
                '.' | '_' if at == 0 => false,
                '_' if self == Self::Topic && text[at..].starts_with("_x") => false,
                // After a `_` between two values, this would read as an escape.
                'x' if self == Self::Topic && shared && at == 0 => false,
                '.' | '_' | '-' => !shared,
                _ => c.is_ascii_alphanumeric() || self == Self::Path && c.is_alphanumeric(),
            };
            if kept {
                name.push(c);
            } else {
                c.encode_utf8(&mut [0; 4])
                    .bytes()
                    .for_each(|byte| _ = write!(name, "{escape_prefix}{byte:02X}"));
            }
            if name.len() - start <= (longest / 2).min(longest - HASH_BYTES) {
                shortened = name.len();
            } else if name.len() - start > longest {
                name.truncate(shortened);
                name.push_str(hash_marker);
                return Sha256::digest(text)[..16].iter().for_each(|byte| _ = write!(name, "{byte:02x}"));
            }
        }
    }
}
