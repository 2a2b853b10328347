//! Layouts: how a host describes its structs.

use std::ffi::{c_char, c_void};

use arrow_schema::TimeUnit;
use millpond_core::{FieldType, Form, Nulls, RawField, RawLayout, RawRows};

use crate::boundary::{Outcome, create, invalid, items, need, null, quietly, sized, text};
use crate::{millpond_error, millpond_pipeline, millpond_status};

/// One of MILLPOND_TYPE_*.
pub type millpond_type = u32;

/// A bool, or any byte: true unless it is 0.
pub const MILLPOND_TYPE_BOOL: millpond_type = 1;
/// An int8_t.
pub const MILLPOND_TYPE_I8: millpond_type = 2;
/// An int16_t.
pub const MILLPOND_TYPE_I16: millpond_type = 3;
/// An int32_t.
pub const MILLPOND_TYPE_I32: millpond_type = 4;
/// An int64_t.
pub const MILLPOND_TYPE_I64: millpond_type = 5;
/// A uint8_t.
pub const MILLPOND_TYPE_U8: millpond_type = 6;
/// A uint16_t.
pub const MILLPOND_TYPE_U16: millpond_type = 7;
/// A uint32_t.
pub const MILLPOND_TYPE_U32: millpond_type = 8;
/// A uint64_t.
pub const MILLPOND_TYPE_U64: millpond_type = 9;
/// A float.
pub const MILLPOND_TYPE_F32: millpond_type = 10;
/// A double.
pub const MILLPOND_TYPE_F64: millpond_type = 11;
/// An int64_t of seconds since 1970, in UTC.
pub const MILLPOND_TYPE_TIMESTAMP_S: millpond_type = 12;
/// An int64_t of milliseconds since 1970, in UTC.
pub const MILLPOND_TYPE_TIMESTAMP_MS: millpond_type = 13;
/// An int64_t of microseconds since 1970, in UTC.
pub const MILLPOND_TYPE_TIMESTAMP_US: millpond_type = 14;
/// An int64_t of nanoseconds since 1970, in UTC.
pub const MILLPOND_TYPE_TIMESTAMP_NS: millpond_type = 15;
/// Text in a char[N], up to its first NUL if it has one.
pub const MILLPOND_TYPE_TEXT_ARRAY: millpond_type = 16;
/// Text behind a `const char *`, up to a NUL.
pub const MILLPOND_TYPE_TEXT_CSTRING: millpond_type = 17;
/// Text behind a millpond_slice.
pub const MILLPOND_TYPE_TEXT_SLICE: millpond_type = 18;
/// Text in the call's arena, at a millpond_span.
pub const MILLPOND_TYPE_TEXT_ARENA: millpond_type = 19;
/// Bytes in a char[N], all N of them.
pub const MILLPOND_TYPE_BYTES_ARRAY: millpond_type = 20;
/// Bytes behind a `const char *`, up to a NUL.
pub const MILLPOND_TYPE_BYTES_CSTRING: millpond_type = 21;
/// Bytes behind a millpond_slice.
pub const MILLPOND_TYPE_BYTES_SLICE: millpond_type = 22;
/// Bytes in the call's arena, at a millpond_span.
pub const MILLPOND_TYPE_BYTES_ARENA: millpond_type = 23;
/// JSON text in a char[N], up to its first NUL if it has one.
pub const MILLPOND_TYPE_JSON_ARRAY: millpond_type = 24;
/// JSON text behind a `const char *`, up to a NUL.
pub const MILLPOND_TYPE_JSON_CSTRING: millpond_type = 25;
/// JSON text behind a millpond_slice.
pub const MILLPOND_TYPE_JSON_SLICE: millpond_type = 26;
/// JSON text in the call's arena, at a millpond_span.
pub const MILLPOND_TYPE_JSON_ARENA: millpond_type = 27;

/// One of MILLPOND_NULLS_*.
pub type millpond_nulls = u32;

/// The field is never null.
pub const MILLPOND_NULLS_NEVER: millpond_nulls = 0;
/// The field is null where the byte at `flag_offset` is 0.
pub const MILLPOND_NULLS_VALID_FLAG: millpond_nulls = 1;
/// The field is null where the byte at `flag_offset` is not 0.
pub const MILLPOND_NULLS_NULL_FLAG: millpond_nulls = 2;
/// The field is null where its pointer is.
pub const MILLPOND_NULLS_POINTER: millpond_nulls = 3;

/// Text or bytes, with no NUL at the end.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct millpond_slice {
    /// The first byte.
    pub data: *const c_char,
    /// How many bytes.
    pub length: usize,
}

impl millpond_slice {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        // An empty slice's own address is not one that C or Go may hold.
        Self {
            data: if bytes.is_empty() { c"".as_ptr() } else { bytes.as_ptr().cast() },
            length: bytes.len(),
        }
    }
}

/// Text or bytes in the arena that is passed with the rows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct millpond_span {
    /// Where the first byte is.
    pub offset: u32,
    /// How many bytes.
    pub length: u32,
}

/// One member of a struct, which need not be aligned. MILLPOND_FIELD and its kin fill it in.
#[repr(C)]
pub struct millpond_field {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// The column's name.
    pub name: *const c_char,
    /// What the member holds.
    pub kind: millpond_type,
    /// How it says that it is null.
    pub nulls: millpond_nulls,
    /// Its offsetof.
    pub offset: usize,
    /// Its sizeof, which is checked against its type. Only an array needs it; others may give 0.
    pub size: usize,
    /// The offsetof of its flag, if `nulls` names one.
    pub flag_offset: usize,
}

/// A struct as a row of one pipeline's table. Any number of threads may use it at once.
pub struct millpond_layout(pub(crate) RawLayout);

impl millpond_layout {
    /// # Safety
    /// The header's contract, with each row a struct of this layout, for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn rows<'a>(
        &self,
        (rows, stride, count): (*const c_void, usize, usize),
        (arena, arena_length): (*const c_void, usize),
    ) -> Outcome<RawRows<'a>> {
        if rows.is_null() && count > 0 {
            return Err(null(if count == 1 { "row" } else { "rows" }));
        }
        if count > 1 && (stride < self.0.size() || stride.saturating_mul(count) > isize::MAX as usize) {
            let size = self.0.size();
            return Err(invalid(format!("{count} rows of {size} bytes cannot lie at a stride of {stride}")));
        }
        // SAFETY: as the caller vouches.
        Ok(unsafe { RawRows::new(rows.cast(), stride, count, items(arena.cast(), arena_length, "arena")?) })
    }
}

fn field_type(kind: millpond_type, size: usize) -> Option<FieldType> {
    Some(match kind {
        MILLPOND_TYPE_BOOL => FieldType::Bool,
        MILLPOND_TYPE_I8 => FieldType::I8,
        MILLPOND_TYPE_I16 => FieldType::I16,
        MILLPOND_TYPE_I32 => FieldType::I32,
        MILLPOND_TYPE_I64 => FieldType::I64,
        MILLPOND_TYPE_U8 => FieldType::U8,
        MILLPOND_TYPE_U16 => FieldType::U16,
        MILLPOND_TYPE_U32 => FieldType::U32,
        MILLPOND_TYPE_U64 => FieldType::U64,
        MILLPOND_TYPE_F32 => FieldType::F32,
        MILLPOND_TYPE_F64 => FieldType::F64,
        MILLPOND_TYPE_TIMESTAMP_S => FieldType::Timestamp(TimeUnit::Second),
        MILLPOND_TYPE_TIMESTAMP_MS => FieldType::Timestamp(TimeUnit::Millisecond),
        MILLPOND_TYPE_TIMESTAMP_US => FieldType::Timestamp(TimeUnit::Microsecond),
        MILLPOND_TYPE_TIMESTAMP_NS => FieldType::Timestamp(TimeUnit::Nanosecond),
        MILLPOND_TYPE_TEXT_ARRAY => FieldType::Text(Form::Array(size)),
        MILLPOND_TYPE_TEXT_CSTRING => FieldType::Text(Form::CString),
        MILLPOND_TYPE_TEXT_SLICE => FieldType::Text(Form::Slice),
        MILLPOND_TYPE_TEXT_ARENA => FieldType::Text(Form::Arena),
        MILLPOND_TYPE_BYTES_ARRAY => FieldType::Bytes(Form::Array(size)),
        MILLPOND_TYPE_BYTES_CSTRING => FieldType::Bytes(Form::CString),
        MILLPOND_TYPE_BYTES_SLICE => FieldType::Bytes(Form::Slice),
        MILLPOND_TYPE_BYTES_ARENA => FieldType::Bytes(Form::Arena),
        MILLPOND_TYPE_JSON_ARRAY => FieldType::Json(Form::Array(size)),
        MILLPOND_TYPE_JSON_CSTRING => FieldType::Json(Form::CString),
        MILLPOND_TYPE_JSON_SLICE => FieldType::Json(Form::Slice),
        MILLPOND_TYPE_JSON_ARENA => FieldType::Json(Form::Arena),
        _ => return None,
    })
}

impl millpond_field {
    fn describe(&self, name: &str) -> Outcome<RawField> {
        let wrong = |fault: String| invalid(format!("field {name:?} {fault}"));
        let kind = field_type(self.kind, self.size)
            .ok_or_else(|| wrong(format!("has type {}, which is not a MILLPOND_TYPE_*", self.kind)))?;
        if ![0, kind.width()].contains(&self.size) {
            return Err(wrong(format!(
                "has {} bytes, and its type, {kind:?}, has {}",
                self.size,
                kind.width()
            )));
        }
        let nulls = match self.nulls {
            MILLPOND_NULLS_NEVER => Nulls::Never,
            MILLPOND_NULLS_VALID_FLAG => Nulls::ValidFlag(self.flag_offset),
            MILLPOND_NULLS_NULL_FLAG => Nulls::NullFlag(self.flag_offset),
            MILLPOND_NULLS_POINTER => Nulls::NullPointer,
            other => return Err(wrong(format!("has nulls {other}, which is not a MILLPOND_NULLS_*"))),
        };
        Ok(RawField::new(name, kind, self.offset).with_nulls(nulls))
    }
}

/// # Safety
/// `fields` is null or an array of `count`, whose items are as large as they say.
pub(crate) unsafe fn read_fields(mut fields: *const millpond_field, count: usize) -> Outcome<Vec<RawField>> {
    let mut described = Vec::new();
    for index in 0..count {
        // SAFETY: as the caller vouches.
        let field = unsafe { sized(fields, &format!("fields[{index}]")) }?;
        // SAFETY: the header's contract.
        described.push(field.describe(unsafe { text(field.name, &format!("fields[{index}].name")) }?)?);
        fields = fields.wrapping_byte_add(field.struct_size);
    }
    Ok(described)
}

/// Declares that structs of `row_size` bytes, with these fields, are rows of `table`. Any thread, at
/// any time.
///
/// Fails with MILLPOND_INVALID if a field does not fit the struct, MILLPOND_CONFLICT if another layout
/// of the table gives a column another type, or MILLPOND_LIMIT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn millpond_layout_new(
    pipeline: Option<&millpond_pipeline>,
    table: *const c_char,
    fields: *const millpond_field,
    field_count: usize,
    row_size: usize,
    out: Option<&mut *mut millpond_layout>,
    error: Option<&mut *mut millpond_error>,
) -> millpond_status {
    create(out, error, || {
        // SAFETY: the header's contract.
        let (table, fields) = unsafe { (text(table, "table")?, read_fields(fields, field_count)?) };
        Ok(millpond_layout(need(pipeline, "pipeline")?.0.raw_layout(table, &fields, row_size)?))
    })
}

/// Frees the handle. Rows that were published with it are not affected.
#[unsafe(no_mangle)]
pub extern "C" fn millpond_layout_free(layout: Option<Box<millpond_layout>>) {
    quietly(|| drop(layout));
}
