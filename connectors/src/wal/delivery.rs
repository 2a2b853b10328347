//! The payload of a delivery frame, which has an Arrow IPC stream for each distinct set of the delivery's
//! rows.

use std::fmt::Display;

use arrow_array::RecordBatch;
use millpond_core::{Error, ErrorKind, FlushReason, Result, batch_bytes};
use millpond_platform::catch_panic;

use super::folder::wal_error;
use super::format::{check_size, reason, reason_number, u32_at, u64_at};
use super::ipc;

/// The rows of a delivery that one set of egresses takes.
pub(super) struct DeliveryPart<'a> {
    pub egresses: u64,
    pub rows: u64,
    stream: &'a [u8],
}

pub(super) struct StoredDelivery<'a> {
    pub table: &'a str,
    pub reason: Option<FlushReason>,
    pub parts: Vec<DeliveryPart<'a>>,
}

/// Returns the bytes of the payload that come before its parts.
fn payload_header(table: &str, reason: Option<FlushReason>) -> Vec<u8> {
    [&reason_number(reason).to_le_bytes()[..], &(table.len() as u32).to_le_bytes(), table.as_bytes()].concat()
}

/// Encodes a delivery of `rows` rows. `parts` has the index and the batch of each egress. The egresses that
/// take all the rows share one stored part.
pub(super) fn encode(
    table: &str,
    rows: usize,
    parts: &[(usize, RecordBatch)],
    reason: Option<FlushReason>,
) -> Result<Vec<u8>> {
    let whole = || parts.iter().filter(|(_, batch)| batch.num_rows() == rows);
    let shared =
        whole().next().map(|(_, batch)| (whole().fold(0u64, |set, (egress, _)| set | 1 << egress), batch));
    let own = parts
        .iter()
        .filter(|(_, batch)| batch.num_rows() != rows)
        .map(|(egress, batch)| (1 << egress, batch));
    let mut bytes = payload_header(table, reason);
    for (egresses, batch) in shared.into_iter().chain(own) {
        // A delivery far past the limit is refused before any of it is copied.
        let size = batch_bytes(batch);
        check_size(size.saturating_add(bytes.len()))?;
        bytes.reserve(size + 4096);
        bytes.extend([egresses, batch.num_rows() as u64, 0].iter().flat_map(|number| number.to_le_bytes()));
        let start = bytes.len();
        ipc::write(batch, &mut bytes).map_err(|error| {
            Error::new(
                ErrorKind::Invalid,
                format!("the log cannot store a delivery to table {table:?}: {error}"),
            )
        })?;
        let len = (bytes.len() - start) as u64;
        bytes[start - 8..start].copy_from_slice(&len.to_le_bytes());
    }
    Ok(bytes)
}

impl<'a> StoredDelivery<'a> {
    pub(super) fn read(bytes: &'a [u8]) -> Option<Self> {
        let (table, mut rest) = bytes.get(8..)?.split_at_checked(u32_at(bytes, 4)? as usize)?;
        let mut parts = Vec::new();
        while !rest.is_empty() {
            let (stream, tail) = rest.get(24..)?.split_at_checked(u64_at(rest, 16)?.try_into().ok()?)?;
            parts.push(DeliveryPart { egresses: u64_at(rest, 0)?, rows: u64_at(rest, 8)?, stream });
            rest = tail;
        }
        Some(Self { table: str::from_utf8(table).ok()?, reason: reason(u32_at(bytes, 0)?), parts })
    }

    /// Encodes the same delivery for only the egresses whose bits are set in `kept`.
    pub(super) fn only_for(&self, kept: u64) -> Vec<u8> {
        let mut bytes = payload_header(self.table, self.reason);
        for part in self.parts.iter().filter(|part| part.egresses & kept != 0) {
            bytes.extend(
                [part.egresses & kept, part.rows, part.stream.len() as u64]
                    .iter()
                    .flat_map(|number| number.to_le_bytes()),
            );
            bytes.extend(part.stream);
        }
        bytes
    }
}

impl DeliveryPart<'_> {
    pub(super) fn batch(&self) -> Result<RecordBatch> {
        let unreadable =
            |cause: &dyn Display| wal_error(format!("a stored delivery cannot be read: {cause}"));
        let read = || ipc::read(self.stream).map_err(|error| unreadable(&error));
        let batch = catch_panic("reading a stored delivery", read)?;
        if batch.num_rows() as u64 != self.rows {
            return Err(unreadable(&"its rows are not as counted"));
        }
        Ok(batch)
    }
}
