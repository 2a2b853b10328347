//! A publisher with a clock of its own.

use std::ffi::{c_char, c_void};
use std::ptr;

use millpond_core::{Json, SimValue, Simulation, StreamType, Value};

use crate::boundary::{
    Exclusive, Outcome, counted_text, create, guard, invalid, items, limit, need, quietly, store, text, utf8,
};
use crate::describe::read_fields;
use crate::{
    millpond_error, millpond_field, millpond_interrupter, millpond_layout, millpond_pipeline, millpond_span,
    millpond_status,
};

/// MILLPOND_EVENT or MILLPOND_TELEMETRY.
pub type millpond_stream_type = u32;

/// A record of the table `events`, whose key is its `key`.
pub const MILLPOND_EVENT: millpond_stream_type = 1;
/// A record of the table `telemetry`, whose key is its `path_id`.
pub const MILLPOND_TELEMETRY: millpond_stream_type = 2;

/// When one of many records happened, and its key.
#[repr(C)]
pub struct millpond_stamp {
    /// Simulation seconds.
    pub at: f64,
    /// In the call's arena.
    pub key: millpond_span,
}

/// Publishes events and telemetry, each stamped with a clock that the host moves. The rules for a
/// millpond_publisher's threads hold for it, and its publishes wait and fail as millpond_publish does.
/// The length of a key or a text may be MILLPOND_NUL_TERMINATED.
pub struct millpond_simulation(Exclusive<Simulation>);

/// # Safety
/// The header's contract.
#[inline(always)]
unsafe fn inside<'a>(simulation: *const millpond_simulation) -> Outcome<&'a Exclusive<Simulation>> {
    // SAFETY: as the caller vouches.
    Ok(&need(unsafe { simulation.as_ref() }, "simulation")?.0)
}

#[inline(always)]
fn stream_type(stream: millpond_stream_type) -> Outcome<StreamType> {
    match stream {
        MILLPOND_EVENT => Ok(StreamType::Event),
        MILLPOND_TELEMETRY => Ok(StreamType::Telemetry),
        _ => Err(invalid("`stream` is neither MILLPOND_EVENT nor MILLPOND_TELEMETRY")),
    }
}

/// Starts the pipeline's one simulation, at time 0. Any thread. Fails with MILLPOND_CONFIG if the
/// settings have no `simulation`, or MILLPOND_INVALID the second time.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_simulation_new(
    pipeline: Option<&millpond_pipeline>,
    out: Option<&mut *mut millpond_simulation>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create(out, error, || {
        Ok(millpond_simulation(Exclusive::new(need(pipeline, "pipeline")?.0.simulation()?)))
    })
}

/// Moves the clock forward. On the way it fires each tick, publishes each lag record, and sleeps to keep
/// the pace. After a failure the clock stands where it had come to, and the call can be made again.
/// Fails with MILLPOND_INVALID if time would go backwards, or as a publish does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_advance_to(
    simulation: *mut millpond_simulation,
    seconds: f64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe { inside(simulation)?.with_unchecked(|inner| Ok(inner.advance_to(seconds)?)) })
}

/// Simulation time, in seconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_now(simulation: *const millpond_simulation) -> f64 {
    // SAFETY: the header's contract.
    unsafe { inside(simulation).and_then(|inner| inner.with_unchecked(|inner| Ok(inner.now()))) }
        .unwrap_or(0.0)
}

/// Declares a struct as a `value` of events or of telemetry. It fails as millpond_layout_new does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_layout(
    simulation: *mut millpond_simulation,
    stream: millpond_stream_type,
    fields: *const millpond_field,
    field_count: usize,
    row_size: usize,
    out: Option<&mut *mut millpond_layout>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create(out, error, || {
        // SAFETY: the header's contract.
        let (simulation, fields) = unsafe { (inside(simulation)?, read_fields(fields, field_count)?) };
        simulation
            .with(|inner| Ok(millpond_layout(inner.raw_layout(stream_type(stream)?, &fields, row_size)?)))
    })
}

/// Publishes a record, now, whose value is a struct of a layout from millpond_simulation_layout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish(
    simulation: *mut millpond_simulation,
    layout: Option<&millpond_layout>,
    key: *const c_char,
    key_length: usize,
    row: *const c_void,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe {
        let layout = need(layout, "layout")?;
        let (key, row) = (counted_text(key, key_length, "key")?, layout.rows((row, 0, 1), (ptr::null(), 0))?);
        inside(simulation)?.with_unchecked(|inner| Ok(inner.publish_raw(&layout.0, key, row)?))
    })
}

/// For each of `count` stamps and structs in turn, advances to the stamp's time and publishes the struct
/// under its key. The other arguments are as in millpond_publish_many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish_many(
    simulation: *mut millpond_simulation,
    layout: Option<&millpond_layout>,
    stamps: *const millpond_stamp,
    rows: *const c_void,
    stride: usize,
    count: usize,
    arena: *const c_void,
    arena_length: usize,
    accepted: Option<&mut usize>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    let mut done = 0;
    // SAFETY: the header's contract. The first `rows` checks the stride for all of them.
    let status = guard(error, || unsafe {
        let layout = need(layout, "layout")?;
        layout.rows((rows, stride, count), (arena, arena_length))?;
        let (stamps, keys) =
            (items(stamps, count, "stamps")?, items(arena.cast::<u8>(), arena_length, "arena")?);
        inside(simulation)?.with_unchecked(|inner| {
            for &millpond_stamp { at, key } in stamps {
                let key = keys.get(key.offset as usize..).and_then(|rest| rest.get(..key.length as usize));
                let key =
                    key.ok_or_else(|| invalid(format!("the key of row {done} is outside the arena")))?;
                let row = layout.rows((rows.byte_add(done * stride), 0, 1), (arena, arena_length))?;
                let key = utf8(key, "key")?;
                inner.advance_to(at)?;
                inner.publish_raw(&layout.0, key, row)?;
                done += 1;
            }
            Ok(())
        })
    });
    store(accepted, done);
    status
}

/// # Safety
/// The header's contract, and the simulation's.
#[inline(always)]
unsafe fn publish_value(
    simulation: *mut millpond_simulation,
    stream: millpond_stream_type,
    (key, key_length): (*const c_char, usize),
    value: impl SimValue,
) -> Outcome {
    // SAFETY: as the caller vouches.
    unsafe {
        let (stream, key) = (stream_type(stream)?, counted_text(key, key_length, "key")?);
        inside(simulation)?.with_unchecked(|inner| Ok(value.publish(inner, stream, key)?))
    }
}

/// Publishes a record, now, whose value is a double.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish_number(
    simulation: *mut millpond_simulation,
    stream: millpond_stream_type,
    key: *const c_char,
    key_length: usize,
    value: f64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe { publish_value(simulation, stream, (key, key_length), value) })
}

/// Publishes a record, now, whose value is an integer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish_integer(
    simulation: *mut millpond_simulation,
    stream: millpond_stream_type,
    key: *const c_char,
    key_length: usize,
    value: i64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe { publish_value(simulation, stream, (key, key_length), value) })
}

/// Publishes a record, now, whose value is true or false.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish_bool(
    simulation: *mut millpond_simulation,
    stream: millpond_stream_type,
    key: *const c_char,
    key_length: usize,
    value: bool,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe { publish_value(simulation, stream, (key, key_length), value) })
}

/// Publishes a record, now, whose value is text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish_text(
    simulation: *mut millpond_simulation,
    stream: millpond_stream_type,
    key: *const c_char,
    key_length: usize,
    value: *const c_char,
    value_length: usize,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe {
        publish_value(simulation, stream, (key, key_length), counted_text(value, value_length, "value")?)
    })
}

/// Publishes a record, now, whose value is JSON text. Fails with MILLPOND_INVALID if it is not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish_json(
    simulation: *mut millpond_simulation,
    stream: millpond_stream_type,
    key: *const c_char,
    key_length: usize,
    value: *const c_char,
    value_length: usize,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe {
        publish_value(
            simulation,
            stream,
            (key, key_length),
            Json(counted_text(value, value_length, "value")?),
        )
    })
}

/// Text that may be NULL.
///
/// # Safety
/// The header's contract.
unsafe fn optional_text<'a>(first: *const c_char, length: usize, name: &str) -> Outcome<Option<&'a str>> {
    // SAFETY: the conditions are the same.
    (!first.is_null()).then(|| unsafe { counted_text(first, length, name) }).transpose()
}

/// Gives the events that follow the fields `task` and `instance`, until it is called again. The instance is
/// the number at `instance`, or else the text `instance_text`. A record lacks the field whose pointers are
/// NULL, so three NULLs end a task. Telemetry never has one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_set_task(
    simulation: *mut millpond_simulation,
    task: *const c_char,
    task_length: usize,
    instance: Option<&i64>,
    instance_text: *const c_char,
    instance_text_length: usize,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe {
        let task = optional_text(task, task_length, "task")?;
        let instance = match (instance, optional_text(instance_text, instance_text_length, "instance_text")?)
        {
            (Some(_), Some(_)) => return Err(invalid("`instance` and `instance_text` are both given")),
            (Some(&number), None) => Value::Integer(number.into()),
            (None, text) => text.map_or(Value::Null, |text| Value::Text(text.into())),
        };
        inside(simulation)?.with_unchecked(|inner| Ok(inner.set_task(task, instance)?))
    })
}

/// Publishes a label, now, to the table `labels`. Only an egress with `when: labels` gets it. It says that
/// the setting at `path` has changed from `old_value` to `new_value`, and `label` says why. Those three
/// are JSON text. All four end in NUL, and all but `label` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish_label(
    simulation: *mut millpond_simulation,
    label: *const c_char,
    path: *const c_char,
    old_value: *const c_char,
    new_value: *const c_char,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe {
        let optional = |first, name| optional_text(first, usize::MAX, name);
        let (label, path) = (Json(text(label, "label")?), optional(path, "path")?);
        let old = Json(optional(old_value, "old_value")?.unwrap_or("null"));
        let new = Json(optional(new_value, "new_value")?.unwrap_or("null"));
        inside(simulation)?.with(|inner| Ok(inner.publish_label(label, path, old, new)?))
    })
}

/// Like millpond_publisher_flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_flush(
    simulation: *mut millpond_simulation,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header's contract.
    guard(error, || unsafe { inside(simulation) }?.with(|inner| Ok(inner.flush()?)))
}

/// Like millpond_publisher_set_timeout. It also limits the sleep of millpond_simulation_advance_to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_set_timeout(
    simulation: *mut millpond_simulation,
    timeout_ns: i64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    guard(error, || {
        // SAFETY: the header's contract.
        unsafe { inside(simulation) }?.with(|inner| {
            inner.set_timeout(limit(timeout_ns));
            Ok(())
        })
    })
}

/// Like millpond_publisher_interrupter. It also ends the sleep of millpond_simulation_advance_to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_interrupter(
    simulation: *mut millpond_simulation,
    out: Option<&mut *mut millpond_interrupter>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create(out, error, || {
        // SAFETY: the header's contract.
        unsafe { inside(simulation) }?.with(|inner| Ok(millpond_interrupter(inner.interrupter())))
    })
}

/// Hands over what the simulation has buffered, without waiting, and frees it.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_simulation_free(simulation: Option<Box<millpond_simulation>>) {
    quietly(|| drop(simulation));
}
