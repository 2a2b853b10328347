//! Calls Millpond through its C ABI, with a sink that reads every byte.

use std::hint::black_box;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use millpond_core::{EgressOptions, Options, Pipeline, sink_fn};
use millpond_ffi::*;

use crate::digest::Digest;
use crate::event8::BATCH_ROWS;
use crate::member::Member;

/// The number of batches that may wait between the two threads, for Millpond and for its peers.
pub const QUEUED_BATCHES: usize = 4;

/// An egress whose sink reads every byte into `digest`.
pub fn reading(name: &str, digest: &Arc<Mutex<Digest>>) -> EgressOptions {
    let digest = digest.clone();
    let sink = sink_fn(move |flush| {
        flush.tables().iter().for_each(|table| digest.lock().expect("no panic").add(&table.batch));
        Ok(())
    });
    let mut egress = EgressOptions::new(name, sink);
    (egress.batching.batch_size, egress.batching.max_queued_batches) = (BATCH_ROWS, QUEUED_BATCHES);
    egress.batching.flush_interval = None;
    egress
}

/// A pipeline with a publisher, and the layout of `T`.
pub struct Host<T> {
    pipeline: millpond_pipeline,
    layout: *mut millpond_layout,
    publisher: *mut millpond_publisher,
    row: std::marker::PhantomData<T>,
}

impl<T> Host<T> {
    /// Opens the pipeline. `members` must be those of `T`.
    pub fn open(options: Options, members: &[Member]) -> Self {
        let fields = Vec::from_iter(members.iter().map(|member| millpond_field {
            struct_size: size_of::<millpond_field>(),
            name: member.name.as_ptr(),
            kind: member.kind,
            nulls: member.valid.map_or(MILLPOND_NULLS_NEVER, |_| MILLPOND_NULLS_VALID_FLAG),
            offset: member.offset,
            flag_offset: member.valid.unwrap_or(0),
            ..Default::default()
        }));
        let pipeline = Pipeline::open(options).expect("the options are right").into();
        let mut host = Self { pipeline, layout: null_mut(), publisher: null_mut(), row: Default::default() };
        let (pipeline, table, size) = (Some(&host.pipeline), c"events".as_ptr(), size_of::<T>());
        // SAFETY: the fields describe the struct.
        let declared = unsafe {
            millpond_layout_new(
                pipeline,
                table,
                fields.as_ptr(),
                fields.len(),
                size,
                Some(&mut host.layout),
                None,
            )
        };
        assert_eq!(
            [declared, millpond_publisher_new(pipeline, Some(&mut host.publisher), None)],
            [MILLPOND_OK; 2]
        );
        host
    }

    /// Publishes one row in each call. The call cannot be inlined, like a call into a shared library.
    pub fn publish(&mut self, rows: &[T]) {
        let call: unsafe extern "C" fn(_, _, _, _) -> _ = black_box(millpond_publish);
        for row in rows {
            // SAFETY: the handles are alive, and the rows have the declared layout.
            let status =
                unsafe { call(self.publisher, self.layout.as_ref(), (&raw const *row).cast(), None) };
            assert!(status == MILLPOND_OK);
        }
    }

    /// Publishes 256 rows in each call.
    pub fn publish_many(&mut self, rows: &[T]) {
        for rows in rows.chunks(256) {
            let (first, stride) = (rows.as_ptr().cast(), size_of::<T>());
            // SAFETY: the handles are alive, and the rows have the declared layout.
            let status = unsafe {
                millpond_publish_many(
                    self.publisher,
                    self.layout.as_ref(),
                    first,
                    stride,
                    rows.len(),
                    null(),
                    0,
                    None,
                    None,
                )
            };
            assert_eq!(status, MILLPOND_OK);
        }
    }
}

impl<T> Drop for Host<T> {
    /// The pipeline closes after this, and so waits for its sinks.
    fn drop(&mut self) {
        // SAFETY: this host owns the handles, and does not use them again.
        unsafe {
            millpond_publisher_free(Some(Box::from_raw(self.publisher)));
            millpond_layout_free(Some(Box::from_raw(self.layout)));
        }
    }
}
