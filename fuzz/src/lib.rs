//! The parts that several fuzz targets share: a sink that validates and collects its batches, and a
//! temporary folder.

use std::sync::{Arc, Mutex};

use arrow_array::{Array, RecordBatch};
use millpond_core::{EgressOptions, Logger, Options, sink_fn};

/// The batches that a sink has received, each of which has passed Arrow's full validation.
#[derive(Clone, Default)]
pub struct CollectedBatches(Arc<Mutex<Vec<RecordBatch>>>);

impl CollectedBatches {
    /// An egress that delivers its batches to this collection, and has no timer.
    pub fn egress(&self, name: &str) -> EgressOptions {
        let collected = self.clone();
        let sink = sink_fn(move |flush| {
            for table in flush.tables() {
                table.batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
                collected.0.lock().unwrap().push(table.batch.clone());
            }
            Ok(())
        });
        let mut egress = EgressOptions::new(name, sink);
        egress.batching.flush_interval = None;
        egress
    }

    /// Returns the batches that have arrived since the last call.
    pub fn take(&self) -> Vec<RecordBatch> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// A logger that prints nothing.
pub fn silent() -> Logger {
    Logger::new(|_, _| ())
}

/// The options of a silent pipeline.
pub fn options(egresses: impl IntoIterator<Item = EgressOptions>) -> Options {
    let mut options = Options::default();
    options.log = silent();
    options.egress.extend(egresses);
    options
}

/// A temporary folder, in memory if the system has such a place.
pub fn folder() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}
