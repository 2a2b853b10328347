//! A host's predicates and routers, and the record that they see.

use std::borrow::Cow;
use std::ffi::c_char;
use std::panic::resume_unwind;

use millpond_core::{Record, Value};

use crate::arguments::{checked_text, counted_text, lossy_text, not_null};
use crate::boundary::ignore_panic;
use crate::growing::{impl_growing, read_growing};
use crate::millpond_slice;
use crate::status::FfiResult;
use crate::user_data::UserData;

/// A callback that decides which records an egress takes.
#[repr(C)]
pub struct millpond_predicate {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Passed to each callback.
    pub user_data: usize,
    /// Returns whether the egress takes the record. It runs on the publisher's thread, so several
    /// publishers may call it at once.
    pub accepts: Option<extern "C" fn(user_data: usize, record: &mut millpond_record) -> bool>,
    /// May be NULL.
    pub destroy: Option<extern "C" fn(user_data: usize)>,
}

impl_growing!(millpond_predicate.destroy: usize);

/// A callback that decides the folder in which a sink puts each record.
#[repr(C)]
pub struct millpond_router {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Passed to each callback.
    pub user_data: usize,
    /// Calls millpond_record_set_path with the record's folder. If it sets no path, the record is
    /// counted as dropped. It runs on the thread of each egress that names this router.
    pub route: Option<extern "C" fn(user_data: usize, record: &mut millpond_record)>,
    /// May be NULL.
    pub destroy: Option<extern "C" fn(user_data: usize)>,
}

impl_growing!(millpond_router.destroy: usize);

/// One of MILLPOND_VALUE_*.
pub type millpond_value_kind = u32;

/// The field is null, or the record has no field of that name.
pub const MILLPOND_VALUE_NULL: millpond_value_kind = 0;
/// `integer` is 0 or 1.
pub const MILLPOND_VALUE_BOOL: millpond_value_kind = 1;
/// `integer` has the value, and `number` has the nearest double.
pub const MILLPOND_VALUE_INTEGER: millpond_value_kind = 2;
/// An integer above INT64_MAX. Cast `integer` to uint64_t. `number` has the nearest double.
pub const MILLPOND_VALUE_UNSIGNED: millpond_value_kind = 3;
/// `number` has the value. A decimal, or an integer of more than 64 bits, also has this kind.
pub const MILLPOND_VALUE_NUMBER: millpond_value_kind = 4;
/// `bytes` has the text, in UTF-8.
pub const MILLPOND_VALUE_TEXT: millpond_value_kind = 5;
/// `bytes` has the bytes.
pub const MILLPOND_VALUE_BYTES: millpond_value_kind = 6;
/// `integer` has nanoseconds since 1970, or the nearest that fit, and `number` has seconds.
pub const MILLPOND_VALUE_TIMESTAMP: millpond_value_kind = 7;
/// A list, a struct, or another type that millpond_value cannot hold.
pub const MILLPOND_VALUE_OTHER: millpond_value_kind = 8;

/// The value of a record's field. The members that its `kind` does not use are 0 or empty.
#[repr(C)]
pub struct millpond_value {
    /// Says which members hold the value.
    pub kind: millpond_value_kind,
    /// For a timestamp, how many seconds its column's zone is east of UTC.
    pub utc_offset: i32,
    /// See MILLPOND_VALUE_*.
    pub integer: i64,
    /// See MILLPOND_VALUE_*.
    pub number: f64,
    /// See MILLPOND_VALUE_*.
    pub bytes: millpond_slice,
}

impl Default for millpond_value {
    fn default() -> Self {
        Self {
            kind: MILLPOND_VALUE_NULL,
            utc_offset: 0,
            integer: 0,
            number: 0.0,
            bytes: millpond_slice::of(&[]),
        }
    }
}

/// The record that a predicate or a router is given. The record, and the memory that its functions
/// return, are valid until the callback returns, and only on the callback's thread.
pub struct millpond_record<'a> {
    record: Record<'a>,
    /// Keeps alive the texts that had to be unescaped, since the host holds pointers to them.
    texts: Vec<String>,
    path: Option<String>,
    failure: Option<String>,
}

impl millpond_record<'_> {
    /// Runs a host's callback on a record. Returns the callback's result and the path that it set.
    fn run_callback<T>(
        record: &Record,
        callback: impl FnOnce(&mut millpond_record) -> T,
    ) -> (T, Option<String>) {
        let mut host_record =
            millpond_record { record: *record, texts: Vec::new(), path: None, failure: None };
        let answer = callback(&mut host_record);
        if let Some(failure) = host_record.failure {
            // A Rust predicate or router fails by unwinding. Unlike `panic!`, this call prints
            // nothing.
            resume_unwind(Box::new(failure));
        }
        (answer, host_record.path)
    }

    fn get(&mut self, path: &str) -> millpond_value {
        let of = |kind, integer, number| millpond_value { kind, integer, number, ..Default::default() };
        let of_bytes =
            |kind, bytes| millpond_value { kind, bytes: millpond_slice::of(bytes), ..Default::default() };
        match self.record.get(path) {
            Value::Null => millpond_value::default(),
            Value::Bool(value) => of(MILLPOND_VALUE_BOOL, value.into(), 0.0),
            Value::Integer(value) => match (i64::try_from(value), u64::try_from(value)) {
                (Ok(signed), _) => of(MILLPOND_VALUE_INTEGER, signed, value as f64),
                (_, Ok(unsigned)) => of(MILLPOND_VALUE_UNSIGNED, unsigned as i64, value as f64),
                _ => of(MILLPOND_VALUE_NUMBER, 0, value as f64),
            },
            Value::Number(value) => of(MILLPOND_VALUE_NUMBER, 0, value),
            Value::Text(Cow::Borrowed(text)) => of_bytes(MILLPOND_VALUE_TEXT, text.as_bytes()),
            Value::Text(Cow::Owned(text)) => {
                self.texts.push(text);
                of_bytes(MILLPOND_VALUE_TEXT, self.texts[self.texts.len() - 1].as_bytes())
            }
            Value::Bytes(bytes) => of_bytes(MILLPOND_VALUE_BYTES, bytes),
            Value::Timestamp { nanos, utc_offset: offset, .. } => {
                let nearest = nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
                let utc_offset = offset.unwrap_or(0);
                millpond_value { utc_offset, ..of(MILLPOND_VALUE_TIMESTAMP, nearest, nanos as f64 / 1e9) }
            }
            _ => of(MILLPOND_VALUE_OTHER, 0, 0.0),
        }
    }

    /// Records a wrong argument as a failure of the callback, since the record's functions return
    /// no status.
    fn checked<'t>(&mut self, argument: FfiResult<&'t str>) -> Option<&'t str> {
        argument.map_err(|failure| self.failure.get_or_insert(failure.to_error().to_string())).ok()
    }
}

/// # Safety
/// `predicate` is null or readable for its `struct_size`.
pub(crate) unsafe fn read_predicate(
    predicate: *const millpond_predicate,
) -> FfiResult<impl Fn(&Record) -> bool + Send + Sync> {
    // SAFETY: `predicate` is null or readable for its `struct_size`.
    let predicate = unsafe { read_growing(predicate, "predicate") }?;
    let user = UserData::new(predicate.user_data, predicate.destroy);
    let accepts = not_null(predicate.accepts, "predicate.accepts")?;
    Ok(move |record: &Record| {
        millpond_record::run_callback(record, |record| accepts(user.get_or_unwind(), record)).0
    })
}

/// # Safety
/// `router` is null or readable for its `struct_size`.
pub(crate) unsafe fn read_router(
    router: *const millpond_router,
) -> FfiResult<impl Fn(&Record) -> Option<String> + Send + Sync> {
    // SAFETY: `router` is null or readable for its `struct_size`.
    let router = unsafe { read_growing(router, "router") }?;
    let user = UserData::new(router.user_data, router.destroy);
    let route = not_null(router.route, "router.route")?;
    Ok(move |record: &Record| {
        millpond_record::run_callback(record, |record| route(user.get_or_unwind(), record)).1
    })
}

/// The name of the record's table.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_record_table(record: Option<&millpond_record>) -> millpond_slice {
    millpond_slice::of(record.map_or("", |record| record.record.table()).as_bytes())
}

/// Returns the value of a field, or of a dotted path into structs and JSON, such as "value.temp". A
/// wrong argument has the effect of millpond_record_fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_record_get(
    record: Option<&mut millpond_record>,
    path: *const c_char,
) -> millpond_value {
    let Some(record) = record else { return millpond_value::default() };
    ignore_panic(|| {
        // SAFETY: the header requires `path` to be null or a C string.
        let path = unsafe { checked_text(path, "path") };
        record.checked(path).map(|path| record.get(path)).unwrap_or_default()
    })
}

/// Sets a router's result, which is the record's folder under the sink's `path`. A wrong argument
/// has the effect of millpond_record_fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_record_set_path(
    record: Option<&mut millpond_record>,
    path: *const c_char,
    length: usize,
) {
    let Some(record) = record else { return };
    ignore_panic(|| {
        // SAFETY: the header requires `path` to be null or readable for `length`.
        let path = unsafe { counted_text(path, length, "path") };
        record.path = record.checked(path).map(String::from);
    });
}

/// Reports that the callback failed. For a predicate, the publish fails with MILLPOND_PANIC and
/// this message, and no egress gets the record. For a router, the egress ends with this message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_record_fail(record: Option<&mut millpond_record>, message: *const c_char) {
    // SAFETY: the header requires `message` to be null or a C string.
    ignore_panic(|| record.map(|record| _ = record.failure.get_or_insert(unsafe { lossy_text(message) })));
}
