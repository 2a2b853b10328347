//! An Arrow batch on its way in.

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;

use crate::{Ack, FlushReason};

/// An Arrow batch with the table that it belongs to and its acknowledgement.
#[derive(Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// The table's name. Only rows of the same table are merged.
    pub table: Arc<str>,
    /// The rows.
    pub batch: RecordBatch,
    /// Committed when every row is confirmed, and aborted otherwise.
    pub ack: Ack,
    /// Why a Batcher ended this batch. An egress that passes batches on as they are reports it.
    pub reason: Option<FlushReason>,
}

impl Delivery {
    /// A delivery of `batch` to `table`.
    pub fn new(table: impl Into<Arc<str>>, batch: RecordBatch, ack: Ack) -> Self {
        Self { table: table.into(), batch, ack, reason: None }
    }
}

/// A delivery that was not accepted, handed back with its ack unsettled.
#[derive(Debug)]
#[non_exhaustive]
pub struct Refused {
    /// Why the delivery was refused.
    pub error: crate::Error,
    /// The delivery, which belongs to the caller again.
    pub delivery: Delivery,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Refused {}

impl From<Box<Refused>> for crate::Error {
    /// Aborts the delivery with the error.
    fn from(refused: Box<Refused>) -> Self {
        refused.delivery.ack.abort(&refused.error);
        refused.error
    }
}
