//! Writes and reads one batch as an Arrow IPC stream.
//!
//! Arrow's own stream reader is not used. It refuses a schema that nests about 60 deep, although Arrow's
//! writer writes one.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::{read_dictionary, read_record_batch};
use arrow_ipc::writer::StreamWriter;
use arrow_ipc::{Message, root_as_message_with_opts};
use arrow_schema::ArrowError;
use flatbuffers::VerifierOptions;

use super::format::u32_at;
use crate::compact::compact;

/// This is above the deepest nesting that the JSON decoder can be set to allow, with room for the FlatBuffers
/// tables around the fields.
const MAX_DEPTH: usize = 300;

fn malformed(cause: impl ToString) -> ArrowError {
    ArrowError::IpcError(cause.to_string())
}

/// Takes the next message and its body from `stream`.
fn next<'a>(stream: &mut &'a [u8]) -> Result<(Message<'a>, &'a [u8]), ArrowError> {
    let cut_off = || malformed("it is cut off");
    let len = u32_at(stream, 4).ok_or_else(cut_off)? as usize;
    let (header, rest) = stream[8..].split_at_checked(len).ok_or_else(cut_off)?;
    let limits = VerifierOptions { max_depth: MAX_DEPTH, max_tables: len, ..VerifierOptions::default() };
    let message = root_as_message_with_opts(&limits, header).map_err(|error| match error {
        flatbuffers::InvalidFlatbuffer::DepthLimitReached => {
            malformed(format_args!("its columns nest past the limit of about {MAX_DEPTH} levels"))
        }
        error => malformed(error),
    })?;
    let body;
    (body, *stream) = rest.split_at_checked(message.bodyLength() as usize).ok_or_else(cut_off)?;
    Ok((message, body))
}

/// Appends the stream of `batch` to `bytes`. Fails if [`read`] could not read the batch's schema back.
pub(super) fn write(batch: &RecordBatch, bytes: &mut Vec<u8>) -> Result<(), ArrowError> {
    let start = bytes.len();
    let mut writer = StreamWriter::try_new(bytes, batch.schema_ref())?;
    next(&mut &writer.get_ref()[start..])?;
    writer.write(&compact(batch)?)?;
    writer.finish()
}

/// Reads the batch of a stream. Arrow validates the data on the way.
pub(super) fn read(mut stream: &[u8]) -> Result<RecordBatch, ArrowError> {
    let schema = next(&mut stream)?.0.header_as_schema().ok_or_else(|| malformed("it has no schema"))?;
    let (schema, mut dictionaries) = (Arc::new(try_fb_to_schema(schema)?), HashMap::new());
    loop {
        let (message, body) = next(&mut stream)?;
        let (body, version) = (Buffer::from(body), message.version());
        if let Some(batch) = message.header_as_record_batch() {
            return read_record_batch(&body, batch, schema, &dictionaries, None, &version);
        }
        let dictionary = message.header_as_dictionary_batch().ok_or_else(|| malformed("it has no batch"))?;
        read_dictionary(&body, dictionary, &schema, &mut dictionaries, &version)?;
    }
}
