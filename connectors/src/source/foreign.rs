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

/// Refuses text whose first two lines are rows of a table. Says whether enough has come to tell.
pub(super) fn check_table(text: &[u8], ended: bool) -> io::Result<bool> {
    const LOOKED_AT: usize = 64 << 10;
    let complete = ended || text.len() >= LOOKED_AT;
    let lines = text[..text.len().min(LOOKED_AT)].split_inclusive(|byte| matches!(byte, b'\n' | b'\r'));
    let lines = lines.filter(|line| complete || matches!(line.last(), Some(b'\n' | b'\r')));
    let mut lines = lines.map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let (Some(header), Some(row)) = (lines.next(), lines.next()) else { return Ok(complete) };
    let count = |line: &[u8], delimiter: u8| {
        let unquoted = line.split(|&byte| byte == b'"').step_by(2);
        unquoted.flatten().filter(|&&byte| byte == delimiter).count()
    };
    let parts_both =
        |delimiter| count(header, delimiter) > 0 && count(header, delimiter) == count(row, delimiter);
    if !header.ends_with(b"}") && !row.starts_with(b"{") && b",;\t|".iter().copied().any(parts_both) {
        return Err(mistaken("a CSV file or another delimited table"));
    }
    Ok(true)
}

fn mistaken(what: &str) -> io::Error {
    io::Error::other(format!(
        "this is {what}; convert it to JSON lines, in UTF-8 or UTF-16, plain, gzip or zstd"
    ))
}
