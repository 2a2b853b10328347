//! How large a row, a table and the number of layouts may be.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::egress::MAX_BATCH_BYTES;
use crate::settings::{Notation, Size};
use crate::{Error, Result};

/// The limits on the rows that a host publishes.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Limits {
    /// The largest row that a host may publish, with its text.
    #[serde(with = "Size")]
    pub max_row_bytes: usize,
    /// The most layouts in one pipeline.
    pub max_layouts: usize,
    /// The most columns of one table or delivery, nested ones included.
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
