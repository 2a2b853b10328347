//! A publisher with a clock of its own.

use crate::layout::RowArguments;
use std::ffi::{c_char, c_void};

use millpond_core::{Json, SimValue, Simulation, StreamType, Value};

use crate::arguments::{checked_slice, checked_text, counted_text, not_null, store, timeout_from_ns, utf8};
use crate::boundary::{catch_errors, create_handle, ignore_panic};
use crate::describe::read_fields;
use crate::exclusive::Exclusive;
use crate::status::{FfiResult, invalid};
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

/// The time and the key of one record in millpond_simulation_publish_many.
#[repr(C)]
pub struct millpond_stamp {
    /// Simulation seconds.
    pub at: f64,
    /// The record's key, in the call's arena.
    pub key: millpond_span,
}

/// Publishes events and telemetry, each stamped with the time of a clock that you advance. A
/// simulation follows the same rules for threads as a millpond_publisher, and its publishes wait
/// and fail as millpond_publish does. The length of a key or a text may be MILLPOND_NUL_TERMINATED.
pub struct millpond_simulation(Exclusive<Simulation>);

/// # Safety
/// `simulation` is null or a handle that stays live for `'a`.
#[inline(always)]
unsafe fn checked_simulation<'a>(
    simulation: *const millpond_simulation,
) -> FfiResult<&'a Exclusive<Simulation>> {
    // SAFETY: `simulation` is null or a handle that stays live for `'a`.
    Ok(&not_null(unsafe { simulation.as_ref() }, "simulation")?.0)
}

#[inline(always)]
fn stream_type(stream: millpond_stream_type) -> FfiResult<StreamType> {
    match stream {
        MILLPOND_EVENT => Ok(StreamType::Event),
        MILLPOND_TELEMETRY => Ok(StreamType::Telemetry),
        _ => Err(invalid("`stream` is neither MILLPOND_EVENT nor MILLPOND_TELEMETRY")),
    }
}

/// Starts the pipeline's one simulation, at time 0. Any thread may call this. Fails with
/// MILLPOND_CONFIG if the settings have no `simulation`, and with MILLPOND_INVALID if it is called
/// a second time.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_simulation_new(
    pipeline: Option<&millpond_pipeline>,
    out: Option<&mut *mut millpond_simulation>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create_handle(out, error, || {
        Ok(millpond_simulation(Exclusive::new(not_null(pipeline, "pipeline")?.0.simulation()?)))
    })
}

/// Moves the clock forward. On the way it fires each tick, publishes each lag record, and sleeps to
/// keep the pace. After a failure the clock stays at the time that it had reached, and the call can
/// be made again. Fails with MILLPOND_INVALID if time would go backwards, or as a publish does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_advance_to(
    simulation: *mut millpond_simulation,
    seconds: f64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header requires `simulation` to be null or a live handle that no other call is
    // using.
    catch_errors(error, || unsafe {
        checked_simulation(simulation)?.with_unchecked(|inner| Ok(inner.advance_to(seconds)?))
    })
}

/// Simulation time, in seconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_now(simulation: *const millpond_simulation) -> f64 {
    // SAFETY: the header requires `simulation` to be null or a live handle that no other call is
    // using.
    unsafe { checked_simulation(simulation).and_then(|inner| inner.with_unchecked(|inner| Ok(inner.now()))) }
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
    create_handle(out, error, || {
        // SAFETY: the header requires `simulation` to be null or a live handle, and `fields` to be
        // null or an array of `field_count` valid fields.
        let (simulation, fields) =
            unsafe { (checked_simulation(simulation)?, read_fields(fields, field_count)?) };
        simulation
            .with(|inner| Ok(millpond_layout(inner.raw_layout(stream_type(stream)?, &fields, row_size)?)))
    })
}

/// Publishes a record at the current time, whose value is a struct of a layout from
/// millpond_simulation_layout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish(
    simulation: *mut millpond_simulation,
    layout: Option<&millpond_layout>,
    key: *const c_char,
    key_length: usize,
    row: *const c_void,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header requires `key` and `row` to be null or readable, and one call at a time on
    // `simulation`.
    catch_errors(error, || unsafe {
        let layout = not_null(layout, "layout")?;
        let (key, row) = (counted_text(key, key_length, "key")?, layout.rows(RowArguments::single(row))?);
        checked_simulation(simulation)?.with_unchecked(|inner| Ok(inner.publish_raw(&layout.0, key, row)?))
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
    // SAFETY: the header requires the stamps, the rows and the arena to be null or readable for
    // their stated sizes, and one call at a time on `simulation`. The first call of `rows` checks
    // the stride, so each row's offset is in bounds.
    let status = catch_errors(error, || unsafe {
        let layout = not_null(layout, "layout")?;
        let all_rows = RowArguments { rows, stride, count, arena, arena_length };
        layout.rows(all_rows)?;
        let (stamps, keys) = (
            checked_slice(stamps, count, "stamps")?,
            checked_slice(arena.cast::<u8>(), arena_length, "arena")?,
        );
        checked_simulation(simulation)?.with_unchecked(|inner| {
            for &millpond_stamp { at, key } in stamps {
                let key = keys.get(key.offset as usize..).and_then(|rest| rest.get(..key.length as usize));
                let key =
                    key.ok_or_else(|| invalid(format!("the key of row {done} is outside the arena")))?;
                let row = layout.rows(RowArguments {
                    rows: rows.byte_add(done * stride),
                    stride: 0,
                    count: 1,
                    ..all_rows
                })?;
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
/// `simulation` is null or a live handle that no other call is using. `key` is null or readable for
/// `key_length`.
#[inline(always)]
unsafe fn publish_value(
    simulation: *mut millpond_simulation,
    stream: millpond_stream_type,
    key: *const c_char,
    key_length: usize,
    value: impl SimValue,
) -> FfiResult {
    // SAFETY: `key` is null or readable for `key_length`, and no other call is using the
    // simulation.
    unsafe {
        let (stream, key) = (stream_type(stream)?, counted_text(key, key_length, "key")?);
        checked_simulation(simulation)?.with_unchecked(|inner| Ok(value.publish(inner, stream, key)?))
    }
}

/// Publishes a record at the current time, whose value is a double.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish_number(
    simulation: *mut millpond_simulation,
    stream: millpond_stream_type,
    key: *const c_char,
    key_length: usize,
    value: f64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header requires `key` to be null or readable, and one call at a time on
    // `simulation`.
    catch_errors(error, || unsafe { publish_value(simulation, stream, key, key_length, value) })
}

/// Publishes a record at the current time, whose value is an integer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish_integer(
    simulation: *mut millpond_simulation,
    stream: millpond_stream_type,
    key: *const c_char,
    key_length: usize,
    value: i64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header requires `key` to be null or readable, and one call at a time on
    // `simulation`.
    catch_errors(error, || unsafe { publish_value(simulation, stream, key, key_length, value) })
}

/// Publishes a record at the current time, whose value is true or false.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish_bool(
    simulation: *mut millpond_simulation,
    stream: millpond_stream_type,
    key: *const c_char,
    key_length: usize,
    value: bool,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header requires `key` to be null or readable, and one call at a time on
    // `simulation`.
    catch_errors(error, || unsafe { publish_value(simulation, stream, key, key_length, value) })
}

/// Publishes a record at the current time, whose value is text.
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
    // SAFETY: the header requires both texts to be null or readable, and one call at a time on
    // `simulation`.
    catch_errors(error, || unsafe {
        publish_value(simulation, stream, key, key_length, counted_text(value, value_length, "value")?)
    })
}

/// Publishes a record at the current time, whose value is JSON text. Fails with MILLPOND_INVALID if
/// the text is not valid JSON.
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
    // SAFETY: the header requires both texts to be null or readable, and one call at a time on
    // `simulation`.
    catch_errors(error, || unsafe {
        publish_value(simulation, stream, key, key_length, Json(counted_text(value, value_length, "value")?))
    })
}

/// Like [`counted_text`], but returns `None` for a null pointer.
///
/// # Safety
/// `first` is null or readable for `length` during `'a`.
unsafe fn optional_text<'a>(first: *const c_char, length: usize, name: &str) -> FfiResult<Option<&'a str>> {
    // SAFETY: `first` is readable for `length` during `'a`.
    (!first.is_null()).then(|| unsafe { counted_text(first, length, name) }).transpose()
}

/// Sets the fields `task` and `instance` of all later events, until the next call. The instance is
/// the number at `instance`, or else the text `instance_text`. If the pointers for a field are
/// NULL, the events lack that field, so three NULLs end a task. Telemetry never has these fields.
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
    // SAFETY: the header requires both texts to be null or readable, and one call at a time on
    // `simulation`.
    catch_errors(error, || unsafe {
        let task = optional_text(task, task_length, "task")?;
        let instance = match (instance, optional_text(instance_text, instance_text_length, "instance_text")?)
        {
            (Some(_), Some(_)) => return Err(invalid("`instance` and `instance_text` are both given")),
            (Some(&number), None) => Value::Integer(number.into()),
            (None, text) => text.map_or(Value::Null, |text| Value::Text(text.into())),
        };
        checked_simulation(simulation)?.with_unchecked(|inner| Ok(inner.set_task(task, instance)?))
    })
}

/// Publishes a label at the current time, to the table `labels`. Only an egress with `when: labels`
/// gets it. The label records that the setting at `path` has changed from `old_value` to
/// `new_value`, and `label` says why. `label`, `old_value` and `new_value` are JSON text. All four
/// texts end in NUL, and all but `label` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_publish_label(
    simulation: *mut millpond_simulation,
    label: *const c_char,
    path: *const c_char,
    old_value: *const c_char,
    new_value: *const c_char,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header requires each text to be null or a C string, and `simulation` to be null
    // or live.
    catch_errors(error, || unsafe {
        let optional = |first, name| optional_text(first, usize::MAX, name);
        let (label, path) = (Json(checked_text(label, "label")?), optional(path, "path")?);
        let old = Json(optional(old_value, "old_value")?.unwrap_or("null"));
        let new = Json(optional(new_value, "new_value")?.unwrap_or("null"));
        checked_simulation(simulation)?.with(|inner| Ok(inner.publish_label(label, path, old, new)?))
    })
}

/// Like millpond_publisher_flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_flush(
    simulation: *mut millpond_simulation,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    // SAFETY: the header requires `simulation` to be null or a live handle.
    catch_errors(error, || unsafe { checked_simulation(simulation) }?.with(|inner| Ok(inner.flush()?)))
}

/// Like millpond_publisher_set_timeout. It also limits the sleep of millpond_simulation_advance_to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_simulation_set_timeout(
    simulation: *mut millpond_simulation,
    timeout_ns: i64,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    catch_errors(error, || {
        // SAFETY: the header requires `simulation` to be null or a live handle.
        unsafe { checked_simulation(simulation) }?.with(|inner| {
            inner.set_timeout(timeout_from_ns(timeout_ns));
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
    create_handle(out, error, || {
        // SAFETY: the header requires `simulation` to be null or a live handle.
        unsafe { checked_simulation(simulation) }?.with(|inner| Ok(millpond_interrupter(inner.interrupter())))
    })
}

/// Passes the simulation's buffered records on to the egresses, without waiting, and frees the
/// simulation.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_simulation_free(simulation: Option<Box<millpond_simulation>>) {
    ignore_panic(|| drop(simulation));
}
