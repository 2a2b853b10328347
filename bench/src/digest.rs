//! What a benchmark's sink does with a batch: it reads every byte.

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;

/// The rows seen, and a sum that depends on every byte and on the order of columns and batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    /// The number of rows.
    pub rows: usize,
    sum: u64,
}

impl Digest {
    /// Reads a batch that is not a slice of a larger one.
    pub fn add(&mut self, batch: &RecordBatch) {
        self.rows += batch.num_rows();
        batch.columns().iter().for_each(|column| self.array(column));
    }

    fn array(&mut self, array: &dyn Array) {
        let bits = |len: usize| len / 8;
        if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
            self.bytes(&nulls.validity()[..bits(array.len())]);
        }
        match array.data_type() {
            DataType::Struct(_) => array.as_struct().columns().iter().for_each(|child| self.array(child)),
            DataType::List(_) => {
                self.bytes(array.as_list::<i32>().offsets().inner().inner());
                self.array(array.as_list::<i32>().values());
            }
            DataType::Boolean => self.bytes(&array.as_boolean().values().values()[..bits(array.len())]),
            _ => array.to_data().buffers().iter().for_each(|buffer| self.bytes(buffer)),
        }
    }

    #[inline(never)]
    fn bytes(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks::<8>();
        let sum = words.iter().fold(0u64, |sum, word| sum.wrapping_add(u64::from_le_bytes(*word)));
        self.sum =
            rest.iter().fold(sum, |sum, &byte| sum.wrapping_add(byte.into())) ^ self.sum.rotate_left(7);
    }
}
