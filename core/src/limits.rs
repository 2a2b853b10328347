//! How large a row, a table and the number of layouts may be.

use crate::egress::MAX_BATCH_BYTES;
use crate::{Error, Result};

/// How large what a host publishes may be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The bytes of one row, with its text.
    pub max_row_bytes: usize,
    /// The layouts of one pipeline.
    pub max_layouts: usize,
    /// The columns of one table or delivery.
    pub max_columns: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_row_bytes: 64 << 20, max_layouts: 4096, max_columns: 16_384 }
    }
}

impl Limits {
    /// Fails, naming the limit, if one is out of range.
    pub fn check(&self) -> Result<()> {
        let limits = [
            ("max_row_bytes", self.max_row_bytes),
            ("max_layouts", self.max_layouts),
            ("max_columns", self.max_columns),
        ];
        match limits.iter().find(|(_, value)| !(1..MAX_BATCH_BYTES).contains(value)) {
            Some((name, _)) => {
                Err(Error::config(format!("{name} must be above zero and below {MAX_BATCH_BYTES}")))
            }
            None => Ok(()),
        }
    }
}
