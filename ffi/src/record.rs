//! A host's predicates and routers, and the record that they see.

use std::borrow::Cow;
use std::ffi::c_char;
use std::panic::resume_unwind;

use millpond_core::{Record, Value};

use crate::boundary::{Outcome, UserData, counted_text, need, quietly, reason, sized, text};
use crate::millpond_slice;

/// Which records an egress takes.
#[repr(C)]
pub struct millpond_predicate {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Passed to each callback.
    pub user_data: usize,
    /// Runs on the publisher's thread, so on several at once if there are several.
    pub accepts: Option<extern "C" fn(user_data: usize, record: &mut millpond_record) -> bool>,
    /// May be NULL.
    pub destroy: Option<extern "C" fn(user_data: usize)>,
}

/// Where a sink puts each record.
#[repr(C)]
pub struct millpond_router {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Passed to each callback.
    pub user_data: usize,
    /// Calls millpond_record_set_path, or does not, to have the record counted as dropped. It runs on
    /// the thread of each egress that names it.
    pub route: Option<extern "C" fn(user_data: usize, record: &mut millpond_record)>,
    /// May be NULL.
    pub destroy: Option<extern "C" fn(user_data: usize)>,
}

/// One of MILLPOND_VALUE_*.
pub type millpond_value_kind = u32;

/// The field is null, or the record has none of that name.
pub const MILLPOND_VALUE_NULL: millpond_value_kind = 0;
/// `integer` is 0 or 1.
pub const MILLPOND_VALUE_BOOL: millpond_value_kind = 1;
/// `integer` has it, and `number` the nearest double.
pub const MILLPOND_VALUE_INTEGER: millpond_value_kind = 2;
/// Above INT64_MAX: cast `integer` to uint64_t. `number` has the nearest double.
pub const MILLPOND_VALUE_UNSIGNED: millpond_value_kind = 3;
/// `number` has it. So comes a decimal, or an integer of more than 64 bits.
pub const MILLPOND_VALUE_NUMBER: millpond_value_kind = 4;
/// `bytes` has UTF-8.
pub const MILLPOND_VALUE_TEXT: millpond_value_kind = 5;
/// `bytes` has them.
pub const MILLPOND_VALUE_BYTES: millpond_value_kind = 6;
/// `integer` has nanoseconds since 1970, or the nearest that fit, and `number` has seconds.
pub const MILLPOND_VALUE_TIMESTAMP: millpond_value_kind = 7;
/// A list, a struct, or another type that has no form here.
pub const MILLPOND_VALUE_OTHER: millpond_value_kind = 8;

/// A field of a record. Members that its kind does not name are 0 or empty.
#[repr(C)]
pub struct millpond_value {
    /// Which members hold it.
    pub kind: millpond_value_kind,
    /// Of a timestamp: the seconds that its column's zone is east of UTC.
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

/// What a predicate or a router is given. It, and what its functions point to, last until that
/// returns, and are for its thread alone.
pub struct millpond_record<'a> {
    record: Record<'a>,
    /// Text that had to be unescaped.
    texts: Vec<String>,
    path: Option<String>,
    failure: Option<String>,
}

impl millpond_record<'_> {
    /// Runs a callback, and gives its answer and the path that it set.
    fn show<T>(record: &Record, callback: impl FnOnce(&mut millpond_record) -> T) -> (T, Option<String>) {
        let mut shown = millpond_record { record: *record, texts: Vec::new(), path: None, failure: None };
        let answer = callback(&mut shown);
        if let Some(failure) = shown.failure {
            // Unwinding is how a Rust predicate or router fails. This form of it prints nothing.
            resume_unwind(Box::new(failure));
        }
        (answer, shown.path)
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

    /// An argument that is wrong fails the callback, which has no other way to learn of it.
    fn checked<'t>(&mut self, argument: Outcome<&'t str>) -> Option<&'t str> {
        argument.map_err(|failure| self.failure.get_or_insert(failure.to_error().to_string())).ok()
    }
}

/// # Safety
/// The header's contract.
pub(crate) unsafe fn read_predicate(
    predicate: *const millpond_predicate,
) -> Outcome<impl Fn(&Record) -> bool + Send + Sync> {
    // SAFETY: as the caller vouches.
    let predicate = unsafe { sized(predicate, "predicate") }?;
    let user = UserData::new(predicate.user_data, predicate.destroy);
    let accepts = need(predicate.accepts, "predicate.accepts")?;
    Ok(move |record: &Record| {
        millpond_record::show(record, |record| accepts(user.need_or_unwind(), record)).0
    })
}

/// # Safety
/// The header's contract.
pub(crate) unsafe fn read_router(
    router: *const millpond_router,
) -> Outcome<impl Fn(&Record) -> Option<String> + Send + Sync> {
    // SAFETY: as the caller vouches.
    let router = unsafe { sized(router, "router") }?;
    let user = UserData::new(router.user_data, router.destroy);
    let route = need(router.route, "router.route")?;
    Ok(move |record: &Record| millpond_record::show(record, |record| route(user.need_or_unwind(), record)).1)
}

/// The name of the record's table.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_record_table(record: Option<&millpond_record>) -> millpond_slice {
    millpond_slice::of(record.map_or("", |record| record.record.table()).as_bytes())
}

/// The value of a field, or of a dotted path into structs and JSON, such as "value.temp". A wrong
/// argument acts as millpond_record_fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_record_get(
    record: Option<&mut millpond_record>,
    path: *const c_char,
) -> millpond_value {
    let Some(record) = record else { return millpond_value::default() };
    // SAFETY: the header's contract.
    quietly(|| record.checked(unsafe { text(path, "path") }).map(|path| record.get(path)).unwrap_or_default())
}

/// A router's answer: the record's folder under the sink's `path`. A wrong argument acts as
/// millpond_record_fail.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_record_set_path(
    record: Option<&mut millpond_record>,
    path: *const c_char,
    length: usize,
) {
    let Some(record) = record else { return };
    // SAFETY: the header's contract.
    quietly(|| record.path = record.checked(unsafe { counted_text(path, length, "path") }).map(String::from));
}

/// Says that the callback could not decide. For a predicate, the publish fails with MILLPOND_PANIC and
/// this message, and no egress gets the record. For a router, the egress ends with it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_record_fail(record: Option<&mut millpond_record>, message: *const c_char) {
    // SAFETY: the header's contract.
    quietly(|| record.map(|record| _ = record.failure.get_or_insert(unsafe { reason(message) })));
}
