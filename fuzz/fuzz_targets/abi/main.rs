//! Makes any sequence of C calls that the header allows, including calls on null and closed
//! handles. It checks that no call panics, that the report counts exactly the calls that succeeded,
//! and that every ack is settled once.
#![no_main]

mod callbacks;
mod tree;

use std::ffi::CString;
use std::mem::{offset_of, replace};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arbitrary::Arbitrary;
use arrow_array::{Array, ArrayRef, Int64Array, StringArray, StructArray};
use callbacks::{HookLog, SinkAction};
use millpond_ffi::*;
use tree::FieldGraph;

#[derive(Arbitrary, Debug)]
struct CallSequence {
    batch_size: u8,
    queued_batches: bool,
    drops: bool,
    has_error_output: bool,
    scripts: [[SinkAction; 3]; 2],
    calls: Vec<AbiCall>,
}

/// A `bool` chooses one of two handles of a kind.
#[derive(Arbitrary, Debug)]
enum AbiCall {
    NewPublisher(bool),
    FreePublisher(bool),
    NewLayout(bool),
    FreeLayout(bool),
    Publish { publisher: bool, layout: bool, id: i8, text: [u8; 3] },
    PublishMany { publisher: bool, layout: bool, count: u8, waits: bool },
    PublishTree(bool, Box<FieldGraph>),
    Push(bool, BatchSpec),
    Flush(bool),
    Interrupt(bool),
    NewAck { fails: bool },
    SplitAck,
    JoinAcks,
    CommitAck,
    FreeAck,
    BatcherPush(BatchSpec, u8),
    BatcherPop(bool),
    BatcherDrain,
    BatcherCancel,
    NewSimulation,
    FreeSimulation,
    AdvanceTo(i8),
    Telemetry([u8; 3]),
    Stats,
    Close,
    Cancel,
    FreePipeline,
}

#[derive(Arbitrary, Debug)]
struct BatchSpec {
    rows: u8,
    id_is_text: bool,
    copies: bool,
}

impl BatchSpec {
    /// Exports the batch and passes it to `call`. The batch is released afterwards, unless `call`
    /// took ownership.
    fn with_exported(&self, call: impl FnOnce(*mut ArrowArray, *const ArrowSchema, u32) -> bool) -> bool {
        let ids = 0..i64::from(self.rows % 20);
        let column: ArrayRef = match self.id_is_text {
            true => Arc::new(StringArray::from_iter_values(ids.map(|id| id.to_string()))),
            false => Arc::new(Int64Array::from_iter_values(ids)),
        };
        let batch = StructArray::try_from(vec![("id", column)]).unwrap();
        let (mut array, schema) = arrow_array::ffi::to_ffi(&batch.to_data()).unwrap();
        let taken = call((&raw mut array).cast(), (&raw const schema).cast(), self.copies.into());
        assert_eq!(array.is_released(), taken && !self.copies);
        taken
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
struct FuzzRow {
    id: i64,
    text: [u8; 3],
}

#[derive(Default)]
struct FuzzHost {
    pipeline: *mut millpond_pipeline,
    publishers: [*mut millpond_publisher; 2],
    layouts: [*mut millpond_layout; 2],
    simulation: *mut millpond_simulation,
    batcher: *mut millpond_batcher,
    acks: Vec<*mut millpond_ack>,
    hooks: Vec<HookLog>,
    /// The rows that each sink has been given.
    given: [Arc<AtomicU64>; 2],
    published: u64,
}

/// Makes a call, checks its error against its status, and says whether it succeeded.
fn attempt(call: impl FnOnce(Option<&mut *mut millpond_error>) -> millpond_status) -> bool {
    let mut error = null_mut();
    let status = call(Some(&mut error));
    // SAFETY: the error is null, or was just stored by the library.
    let error = unsafe { take_handle(&mut error) };
    assert_eq!(millpond_error_status(error.as_deref()), status);
    callbacks::check_source(error.as_deref());
    assert!(![MILLPOND_PANIC, MILLPOND_STALLED].contains(&status));
    millpond_error_free(error);
    status == MILLPOND_OK
}

/// # Safety
/// `handle` is null, or a handle of the library that has not been freed.
unsafe fn take_handle<T>(handle: &mut *mut T) -> Option<Box<T>> {
    // SAFETY: the handle is not null, so it is a box that the library made and nothing has freed.
    (!handle.is_null()).then(|| unsafe { Box::from_raw(replace(handle, null_mut())) })
}

// Each handle of a `FuzzHost` is null or live, since it is set to null when it is freed.
impl FuzzHost {
    fn open(program: &CallSequence) -> Self {
        let yaml = format!(
            "simulation: {{factor: 0, go_live_at: 1970-01-01T00:00:05, logical_start_time: 1970-01-01, \
                           pace: false, lag_monitor_interval: 0}}\n\
             batching: {{batch_size: {}, max_queued_batches: {}, flush_interval: 10}}\n\
             egress: [{{type: !host a}}, {{type: !host b, when: id > 3 or value == 1, on_full: {}}}]\n{}",
            1 + program.batch_size % 32,
            if program.queued_batches { 100 } else { 1 },
            if program.drops { "drop" } else { "wait" },
            if program.has_error_output { "error_output: {type: drop}" } else { "" },
        );
        let (yaml, mut config, mut host) = (CString::new(yaml).unwrap(), null_mut(), Self::default());
        let settings = millpond_batcher_settings {
            struct_size: size_of::<millpond_batcher_settings>(),
            count: 25,
            timeout_ns: 100,
            max_bytes: 0,
            on_conflict: program.drops.into(),
            reserved: 0,
        };
        // SAFETY: each handle is null or live, and each text ends in NUL.
        unsafe {
            assert!(attempt(|e| millpond_config_from_yaml(yaml.as_ptr(), Some(&mut config), e)));
            for ((name, script), given) in [c"a", c"b"].iter().zip(&program.scripts).zip(&host.given) {
                let sink = callbacks::sink(script, given);
                assert!(attempt(|e| millpond_config_register_sink(config.as_mut(), name.as_ptr(), &sink, e)));
            }
            let log = callbacks::silent_logger();
            assert!(attempt(|e| millpond_config_set_logger(config.as_mut(), &log, e)));
            assert!(attempt(|e| millpond_pipeline_open(config.as_ref(), Some(&mut host.pipeline), e)));
            assert!(attempt(|e| millpond_batcher_new(&settings, &log, Some(&mut host.batcher), e)));
            millpond_config_free(take_handle(&mut config));
        }
        host
    }

    /// Passes the newest ack, if there is one, to a call that takes ownership of it on success.
    fn with_ack(&mut self, call: impl FnOnce(*mut millpond_ack) -> bool) -> bool {
        let taken = call(self.acks.last().copied().unwrap_or(null_mut()));
        if taken {
            self.acks.pop();
        }
        taken
    }

    fn check(&self, handle: *mut millpond_report, is_final: bool) {
        // SAFETY: `handle` is null or a report that is freed only here. It has a line for each of
        // the two sinks.
        unsafe {
            let Some(report) = handle.as_ref() else { return };
            assert_eq!(report.published, self.published);
            for (index, given) in self.given.iter().enumerate() {
                let line = &**report.egress.add(index);
                let settled = line.delivered + line.dead_lettered + line.dropped;
                assert_eq!(line.accepted, settled + line.in_doubt + line.lost + line.pending);
                assert!(line.delivered <= given.load(Ordering::Relaxed));
                assert!(!is_final || line.pending == 0 && (!report.complete || line.accepted == settled));
                assert!(index > 0 || line.accepted == self.published);
            }
            millpond_report_free(handle);
        }
    }

    fn run(&mut self, call: &AbiCall) {
        let (publishers, layouts, table) = (self.publishers, self.layouts, c"notes".as_ptr());
        let (batcher, simulation) = (self.batcher, self.simulation);
        let (mut report, mut ack) = (null_mut(), null_mut());
        // SAFETY: each handle is null or live. A `FuzzRow` is a valid row of both layouts, and a
        // tree with pointers is never published.
        unsafe {
            let pipeline = self.pipeline.as_ref();
            let publisher_of = |slot: bool| publishers[usize::from(slot)];
            let layout_of = |slot: bool| layouts[usize::from(slot)].as_ref();
            match *call {
                AbiCall::NewPublisher(slot) => {
                    self.run(&AbiCall::FreePublisher(slot));
                    attempt(|e| {
                        millpond_publisher_new(pipeline, Some(&mut self.publishers[slot as usize]), e)
                    });
                }
                AbiCall::FreePublisher(slot) => {
                    millpond_publisher_free(take_handle(&mut self.publishers[usize::from(slot)]))
                }
                AbiCall::NewLayout(slot) => {
                    self.run(&AbiCall::FreeLayout(slot));
                    let field = |name: &std::ffi::CStr, kind, offset, size| millpond_field {
                        struct_size: size_of::<millpond_field>(),
                        name: name.as_ptr(),
                        kind,
                        offset,
                        size,
                        ..Default::default()
                    };
                    let fields = [
                        field(c"id", MILLPOND_TYPE_I64, 0, 8),
                        field(c"text", MILLPOND_TYPE_TEXT_ARRAY, offset_of!(FuzzRow, text), 3),
                    ];
                    let (count, out) = (1 + usize::from(slot), Some(&mut self.layouts[usize::from(slot)]));
                    let size = size_of::<FuzzRow>();
                    attempt(|e| millpond_layout_new(pipeline, table, fields.as_ptr(), count, size, out, e));
                }
                AbiCall::FreeLayout(slot) => {
                    millpond_layout_free(take_handle(&mut self.layouts[usize::from(slot)]))
                }
                AbiCall::Publish { publisher, layout, id, text } => {
                    let note = FuzzRow { id: id.into(), text };
                    let row = (&raw const note).cast();
                    let taken =
                        attempt(|e| millpond_publish(publisher_of(publisher), layout_of(layout), row, e));
                    self.published += u64::from(taken);
                }
                AbiCall::PublishMany { publisher, layout, count, waits } => {
                    let notes =
                        Vec::from_iter((0..count % 40).map(|id| FuzzRow { id: id.into(), text: *b"abc" }));
                    let publish = if waits { millpond_publish_many } else { millpond_try_publish_many };
                    let (rows, size, mut accepted) = (notes.as_ptr().cast(), size_of::<FuzzRow>(), 0);
                    let (publisher, layout) = (publisher_of(publisher), layout_of(layout));
                    attempt(|e| {
                        publish(publisher, layout, rows, size, notes.len(), null(), 0, Some(&mut accepted), e)
                    });
                    self.published += accepted as u64;
                }
                AbiCall::PublishTree(slot, ref tree) => {
                    let (row, size, mut layout) = (tree.row.as_ptr().cast(), tree.row.len(), null_mut());
                    tree.with_fields(|fields, count| {
                        let out = Some(&mut layout);
                        attempt(|e| {
                            millpond_layout_new(pipeline, c"trees".as_ptr(), fields, count, size, out, e)
                        })
                    });
                    let (publisher, layout) = (publisher_of(slot), take_handle(&mut layout));
                    let publish = |e: Option<&mut _>| {
                        millpond_publish_many(publisher, layout.as_deref(), row, size, 1, row, size, None, e)
                    };
                    self.published += u64::from(!tree.has_pointers() && attempt(publish));
                    millpond_layout_free(layout);
                }
                AbiCall::Push(slot, ref batch) => {
                    let push = |ack| {
                        batch.with_exported(|array, schema, flags| {
                            attempt(|e| {
                                millpond_push(publisher_of(slot), table, array, schema, ack, flags, e)
                            })
                        })
                    };
                    self.published += u64::from(self.with_ack(push)) * u64::from(batch.rows % 20);
                }
                AbiCall::Flush(slot) => _ = attempt(|e| millpond_publisher_flush(publisher_of(slot), e)),
                AbiCall::Interrupt(slot) => {
                    let mut handle = null_mut();
                    attempt(|e| millpond_publisher_interrupter(publisher_of(slot), Some(&mut handle), e));
                    millpond_interrupter_interrupt(handle.as_ref());
                    millpond_interrupter_free(take_handle(&mut handle));
                }
                AbiCall::NewAck { fails } => {
                    self.hooks.push(HookLog::default());
                    let hooks = callbacks::hooks(&self.hooks[self.hooks.len() - 1], fails);
                    assert!(attempt(|e| millpond_ack_new(&hooks, Some(&mut ack), e)));
                }
                AbiCall::SplitAck => {
                    let whole = self.acks.last().and_then(|ack| ack.as_mut());
                    attempt(|e| millpond_ack_split(whole, Some(&mut ack), e));
                }
                AbiCall::JoinAcks => {
                    let members = std::mem::take(&mut self.acks);
                    assert!(attempt(|e| millpond_ack_composite(
                        members.as_ptr(),
                        members.len(),
                        Some(&mut ack),
                        e
                    )));
                }
                AbiCall::CommitAck | AbiCall::FreeAck => {
                    let ack = self.acks.pop().and_then(|mut ack| take_handle(&mut ack));
                    match call {
                        AbiCall::CommitAck => _ = attempt(|e| millpond_ack_commit(ack, e)),
                        _ => millpond_ack_free(ack),
                    }
                }
                AbiCall::BatcherPush(ref batch, now) => {
                    self.with_ack(|ack| {
                        batch.with_exported(|array, schema, flags| {
                            attempt(|e| {
                                millpond_batcher_push(
                                    batcher,
                                    table,
                                    array,
                                    schema,
                                    ack,
                                    flags,
                                    now.into(),
                                    None,
                                    e,
                                )
                            })
                        })
                    });
                }
                AbiCall::BatcherPop(slot) => {
                    let (mut array, mut schema): (ArrowArray, ArrowSchema) = std::mem::zeroed();
                    let (array_out, schema_out, ack_out) =
                        (Some(&mut array), Some(&mut schema), Some(&mut ack));
                    assert!(attempt(|e| millpond_batcher_pop(
                        batcher, array_out, schema_out, ack_out, None, None, e
                    )));
                    let rows = array.length as u64;
                    if attempt(|e| millpond_push(publisher_of(slot), table, &mut array, &schema, ack, 0, e)) {
                        (self.published, ack) = (self.published + rows, null_mut());
                    }
                    array.release.inspect(|release| release(&mut array));
                    schema.release.inspect(|release| release(&mut schema));
                }
                AbiCall::BatcherDrain => assert!(attempt(|e| millpond_batcher_drain(batcher, e))),
                AbiCall::BatcherCancel => assert!(attempt(|e| millpond_batcher_cancel(batcher, e))),
                AbiCall::NewSimulation => {
                    self.run(&AbiCall::FreeSimulation);
                    attempt(|e| millpond_simulation_new(pipeline, Some(&mut self.simulation), e));
                }
                AbiCall::FreeSimulation => millpond_simulation_free(take_handle(&mut self.simulation)),
                AbiCall::AdvanceTo(seconds) => {
                    attempt(|e| millpond_simulation_advance_to(simulation, seconds.into(), e));
                }
                AbiCall::Telemetry(json) => {
                    let (stream, text) = (MILLPOND_TELEMETRY, json.as_ptr().cast());
                    let taken = attempt(|e| {
                        millpond_simulation_publish_json(simulation, stream, table, 5, text, 3, e)
                    });
                    self.published += u64::from(taken);
                }
                AbiCall::Stats => _ = attempt(|e| millpond_pipeline_stats(pipeline, Some(&mut report), e)),
                AbiCall::Close => {
                    attempt(|e| millpond_pipeline_close(pipeline, MILLPOND_FOREVER, Some(&mut report), e));
                }
                AbiCall::Cancel => _ = attempt(|e| millpond_pipeline_cancel(pipeline, Some(&mut report), e)),
                AbiCall::FreePipeline => millpond_pipeline_free(take_handle(&mut self.pipeline)),
            }
        }
        if !ack.is_null() {
            self.acks.push(ack);
        }
        self.check(report, !matches!(call, AbiCall::Stats));
    }
}

libfuzzer_sys::fuzz_target!(|program: CallSequence| {
    let mut host = FuzzHost::open(&program);
    program.calls.iter().take(200).for_each(|call| host.run(call));
    for call in [AbiCall::Close, AbiCall::FreePipeline, AbiCall::FreeSimulation] {
        host.run(&call);
    }
    for slot in [false, true] {
        host.run(&AbiCall::FreePublisher(slot));
        host.run(&AbiCall::FreeLayout(slot));
    }
    while !host.acks.is_empty() {
        host.run(&AbiCall::FreeAck);
    }
    // SAFETY: the Batcher is alive until here.
    unsafe { millpond_batcher_free(host.batcher) };
    // After a cancel, an egress's thread may not have ended yet.
    while host.given.iter().any(|given| Arc::strong_count(given) > 1) {
        std::thread::yield_now();
    }
    host.hooks.iter().for_each(callbacks::assert_settled);
});
