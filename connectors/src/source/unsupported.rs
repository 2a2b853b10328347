//! Refuses files in well-known formats that are not JSON, so that such a file gets one error that names its
//! format, and not one error for each line.

use std::io;

const SIGNATURES: [(&[u8], &str); 7] = [
    (b"PAR1\x15", "a Parquet file"),
    (b"ARROW1\0", "an Arrow file"),
    (b"Obj\x01", "an Avro file"),
    (b"PK\x03\x04", "a zip archive or a spreadsheet"),
    (b"BZh91AY&SY", "compressed with bzip2"),
    (b"\xfd7zXZ\0", "compressed with xz"),
    (b"\x04\x22\x4d\x18", "compressed with LZ4"),
];
const UTF32: [(&[u8], &str); 2] = [(b"\xff\xfe\0\0", "UTF-32 text"), (b"\0\0\xfe\xff", "UTF-32 text")];

/// Whether `head` is the start of a signature, so that more bytes are needed to decide.
pub(super) fn may_be_signature(head: &[u8]) -> bool {
    SIGNATURES.iter().any(|(signature, _)| signature.len() > head.len() && signature.starts_with(head))
}

/// Fails if `head` starts with a signature. UTF-32 is refused only in text, since opaque bytes have no encoding.
pub(super) fn check_signature(head: &[u8], is_text: bool) -> io::Result<()> {
    let encodings: &[_] = if is_text { &UTF32 } else { &[] };
    match SIGNATURES.iter().chain(encodings).find(|(signature, _)| head.starts_with(signature)) {
        Some((_, format)) => Err(io::Error::other(format!(
            "this is {format}; convert it to JSON lines, in UTF-8 or UTF-16, plain, gzip or zstd"
        ))),
        None => Ok(()),
    }
}
