//! Names the formats that are given by mistake, so that each gets one error and not one per line.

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

/// Whether more bytes could make `head` a signature.
pub(super) fn may_be_signature(head: &[u8]) -> bool {
    SIGNATURES.iter().any(|(signature, _)| signature.len() > head.len() && signature.starts_with(head))
}

/// Opaque bytes are not text, so they cannot be in the wrong encoding.
pub(super) fn check_signature(head: &[u8], is_text: bool) -> io::Result<()> {
    match SIGNATURES
        .iter()
        .chain(UTF32.iter().filter(|_| is_text))
        .find(|(signature, _)| head.starts_with(signature))
    {
        Some((_, what)) => Err(mistaken(what)),
        None => Ok(()),
    }
}

fn mistaken(what: &str) -> io::Error {
    io::Error::other(format!(
        "this is {what}; convert it to JSON lines, in UTF-8 or UTF-16, plain, gzip or zstd"
    ))
}
