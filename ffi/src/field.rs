//! The types in which a host describes the members of its structs. The macros that fill them in are in
//! `ffi/fields.h`.

use std::ffi::c_char;

use crate::growing::impl_growing;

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
/// An int32_t of days since 1970.
pub const MILLPOND_TYPE_DATE: millpond_type = 28;
/// An int64_t length of time, in seconds.
pub const MILLPOND_TYPE_DURATION_S: millpond_type = 29;
/// An int64_t length of time, in milliseconds.
pub const MILLPOND_TYPE_DURATION_MS: millpond_type = 30;
/// An int64_t length of time, in microseconds.
pub const MILLPOND_TYPE_DURATION_US: millpond_type = 31;
/// An int64_t length of time, in nanoseconds.
pub const MILLPOND_TYPE_DURATION_NS: millpond_type = 32;
/// 16 bytes, in the order in which a UUID is written.
pub const MILLPOND_TYPE_UUID: millpond_type = 33;
/// A signed integer of `size` bytes, 8 or 16, with a `precision` and a `scale`. See MILLPOND_DECIMAL.
pub const MILLPOND_TYPE_DECIMAL: millpond_type = 34;
/// A struct, whose members are the `children`. See MILLPOND_STRUCT.
pub const MILLPOND_TYPE_STRUCT: millpond_type = 35;
/// A pointer to a struct whose members are the `children`.
pub const MILLPOND_TYPE_STRUCT_POINTER: millpond_type = 36;
/// An array of `size` bytes, whose item is described by the one child. If `count_kind` is set, the
/// count member says how many items are used. See MILLPOND_ARRAY.
pub const MILLPOND_TYPE_LIST_ARRAY: millpond_type = 37;
/// A pointer to items, with their count in another member. See MILLPOND_LIST.
pub const MILLPOND_TYPE_LIST_POINTER: millpond_type = 38;
/// Items in the call's arena, at a millpond_span whose `length` counts items.
pub const MILLPOND_TYPE_LIST_ARENA: millpond_type = 39;
/// Like MILLPOND_TYPE_LIST_POINTER, but an item has two `children`: a key, which is text, and a value.
pub const MILLPOND_TYPE_MAP_POINTER: millpond_type = 40;
/// The keys and values of a map in the call's arena, at a millpond_span whose `length` counts
/// items.
pub const MILLPOND_TYPE_MAP_ARENA: millpond_type = 41;

/// One of MILLPOND_NULLS_*.
pub type millpond_nulls = u32;

/// The field is never null.
pub const MILLPOND_NULLS_NEVER: millpond_nulls = 0;
/// The field is null if the byte at `flag_offset` is 0.
pub const MILLPOND_NULLS_VALID_FLAG: millpond_nulls = 1;
/// The field is null if the byte at `flag_offset` is not 0.
pub const MILLPOND_NULLS_NULL_FLAG: millpond_nulls = 2;
/// The field is null if its pointer is NULL.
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
        // An empty Rust slice has a dangling address, which C and Go may not hold.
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
    /// The offset of the first byte from the start of the arena.
    pub offset: u32,
    /// How many bytes.
    pub length: u32,
}

/// The text for one value of an enum.
#[repr(C)]
pub struct millpond_enum_name {
    /// The value. Cast a value above INT64_MAX to int64_t.
    pub value: i64,
    /// The text that is published for the value.
    pub name: *const c_char,
}

/// Describes one member of a struct, or the item of a list. The member need not be aligned. Each
/// offset counts from the start of the struct or item that holds the member. MILLPOND_FIELD and the
/// related macros fill in this struct.
#[repr(C)]
#[derive(Default)]
pub struct millpond_field {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// The column's name. The children of a list or a map need none.
    pub name: *const c_char,
    /// What the member holds.
    pub kind: millpond_type,
    /// How the member shows that it is null.
    pub nulls: millpond_nulls,
    /// The offsetof of the member.
    pub offset: usize,
    /// The sizeof of the member, which is checked against its type. Only an array or a decimal
    /// needs it, and other types may give 0.
    pub size: usize,
    /// The offsetof of the member's flag, if `nulls` uses a flag.
    pub flag_offset: usize,
    /// The members of a struct, the item of a list, or the key and the value of a map.
    pub children: *const millpond_field,
    /// How many `children` there are.
    pub child_count: usize,
    /// The sizeof of the struct, or of the one item, that holds the `children`.
    pub child_size: usize,
    /// The offsetof of the member that counts a list's items, or the bytes of a MILLPOND_TYPE_*_SLICE that
    /// is only a pointer.
    pub count_offset: usize,
    /// The type of the member at `count_offset`: any integer for a list, and an integer as wide as
    /// size_t for a slice. It is 0 if there is no such member.
    pub count_kind: millpond_type,
    /// A decimal's digits: at most 19 in 64 bits, and 38 in 128.
    pub precision: u16,
    /// How many of a decimal's digits follow the point.
    pub scale: u16,
    /// Names turn an integer into an enum, whose column is text. A value with no name is written in
    /// digits.
    pub names: *const millpond_enum_name,
    /// How many `names` there are.
    pub name_count: usize,
}

impl_growing!(millpond_field.flag_offset: usize);
