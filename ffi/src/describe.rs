//! Converts a host's tree of `millpond_field`s into the core's `RawField`s.

use arrow_schema::TimeUnit;
use millpond_core::{FieldType, Form, Integer, Items, MAX_DEPTH, Nulls, RawField};

use crate::arguments::{checked_slice, checked_text};
use crate::field::*;
use crate::growing::read_growing;
use crate::status::{FfiError, FfiResult, invalid};
use crate::{MILLPOND_LIMIT, millpond_error};

/// The most fields that a layout may have. Fields may share their children, so without a limit a
/// small description could expand to a tree that fills the memory.
const MAX_FIELDS: usize = 1 << 18;

/// # Safety
/// `fields` is null or an array of `count` fields, each readable for its `struct_size`. The same
/// holds for the `children` of each field. Each `name` is null or a C string, and `names` is null
/// or has `name_count` items.
pub(crate) unsafe fn read_fields(fields: *const millpond_field, count: usize) -> FfiResult<Vec<RawField>> {
    let location = FieldLocation { argument: "fields".into(), path: String::new(), depth: 0 };
    // SAFETY: `fields` and its descendants are null or readable, as `read_all` requires.
    unsafe { read_all(fields, count, &location, None, &mut 0) }
}

/// Where a field is, for messages.
struct FieldLocation {
    /// The expression by which C reaches the field, such as `fields[2].children`.
    argument: String,
    /// The path of the field's column, such as `bids[].price`.
    path: String,
    /// How many structs, lists and maps enclose the field.
    depth: usize,
}

impl FieldLocation {
    fn invalid(&self, fault: impl std::fmt::Display) -> FfiError {
        invalid(format!("field {:?} {fault}", self.path))
    }
}

/// Reads the members of a struct, or the children of a list or a map. Those children have no names,
/// so `path_suffixes` gives the end of each one's path. `total` counts the fields of the whole
/// tree.
///
/// # Safety
/// `fields` and `count` meet the conditions of [`read_fields`].
unsafe fn read_all(
    mut fields: *const millpond_field,
    count: usize,
    parent: &FieldLocation,
    path_suffixes: Option<&[&str]>,
    total: &mut usize,
) -> FfiResult<Vec<RawField>> {
    *total = total.saturating_add(count);
    if *total > MAX_FIELDS {
        return Err(millpond_error::new(MILLPOND_LIMIT, &format!("a layout may have {MAX_FIELDS} fields")));
    }
    let mut described = Vec::new();
    for index in 0..count {
        let argument = format!("{}[{index}]", parent.argument);
        // SAFETY: `fields` is null or points to the field at `index`, which is readable for its
        // `struct_size`.
        let field = unsafe { read_growing(fields, &argument) }?;
        let (name, path) = match path_suffixes {
            Some(path_suffixes) => ("item", format!("{}{}", parent.path, path_suffixes[index])),
            None => {
                // SAFETY: a field's `name` is null or a C string.
                let name = unsafe { checked_text(field.name, &format!("{argument}.name")) }?;
                (name, if parent.depth == 0 { name.into() } else { format!("{}.{name}", parent.path) })
            }
        };
        let location = FieldLocation { argument, path, depth: parent.depth };
        // SAFETY: a field's `children` and `names` are null or arrays of their stated lengths.
        let kind = unsafe { field.field_type(&location, total) }?;
        described.push(RawField::new(name, kind, field.offset).with_nulls(field.nulls(&location)?));
        fields = fields.wrapping_byte_add(field.struct_size);
    }
    Ok(described)
}

fn integer(kind: millpond_type) -> Option<Integer> {
    match kind {
        MILLPOND_TYPE_I8..=MILLPOND_TYPE_I64 => {
            Some(Integer { bytes: 1 << (kind - MILLPOND_TYPE_I8), signed: true })
        }
        MILLPOND_TYPE_U8..=MILLPOND_TYPE_U64 => {
            Some(Integer { bytes: 1 << (kind - MILLPOND_TYPE_U8), signed: false })
        }
        _ => None,
    }
}

/// Converts a type that has no children and needs no checks. Returns `None` for any other type.
fn plain_type(field: &millpond_field) -> Option<FieldType> {
    let size = field.size;
    let slice = if field.count_kind == 0 { Form::Slice } else { Form::Counted(field.count_offset) };
    Some(match field.kind {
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
        MILLPOND_TYPE_TEXT_SLICE => FieldType::Text(slice),
        MILLPOND_TYPE_TEXT_ARENA => FieldType::Text(Form::Arena),
        MILLPOND_TYPE_BYTES_ARRAY => FieldType::Bytes(Form::Array(size)),
        MILLPOND_TYPE_BYTES_CSTRING => FieldType::Bytes(Form::CString),
        MILLPOND_TYPE_BYTES_SLICE => FieldType::Bytes(slice),
        MILLPOND_TYPE_BYTES_ARENA => FieldType::Bytes(Form::Arena),
        MILLPOND_TYPE_JSON_ARRAY => FieldType::Json(Form::Array(size)),
        MILLPOND_TYPE_JSON_CSTRING => FieldType::Json(Form::CString),
        MILLPOND_TYPE_JSON_SLICE => FieldType::Json(slice),
        MILLPOND_TYPE_JSON_ARENA => FieldType::Json(Form::Arena),
        MILLPOND_TYPE_DATE => FieldType::Date,
        MILLPOND_TYPE_DURATION_S => FieldType::Duration(TimeUnit::Second),
        MILLPOND_TYPE_DURATION_MS => FieldType::Duration(TimeUnit::Millisecond),
        MILLPOND_TYPE_DURATION_US => FieldType::Duration(TimeUnit::Microsecond),
        MILLPOND_TYPE_DURATION_NS => FieldType::Duration(TimeUnit::Nanosecond),
        MILLPOND_TYPE_UUID => FieldType::Uuid,
        _ => return None,
    })
}

impl millpond_field {
    fn nulls(&self, location: &FieldLocation) -> FfiResult<Nulls> {
        match self.nulls {
            MILLPOND_NULLS_NEVER => Ok(Nulls::Never),
            MILLPOND_NULLS_VALID_FLAG => Ok(Nulls::ValidFlag(self.flag_offset)),
            MILLPOND_NULLS_NULL_FLAG => Ok(Nulls::NullFlag(self.flag_offset)),
            MILLPOND_NULLS_POINTER => Ok(Nulls::NullPointer),
            other => Err(location.invalid(format!("has nulls {other}, which is not a MILLPOND_NULLS_*"))),
        }
    }

    /// # Safety
    /// `children` and `child_count` meet the conditions of [`read_fields`], and `names` meets those
    /// of `enumeration`.
    unsafe fn field_type(&self, location: &FieldLocation, total: &mut usize) -> FfiResult<FieldType> {
        let mut children = |path_suffixes: Option<&[&str]>| {
            if location.depth == MAX_DEPTH {
                let message = format!(
                    "field {:?} is nested past the limit of {MAX_DEPTH} structs, lists and maps",
                    location.path
                );
                return Err(millpond_error::new(MILLPOND_LIMIT, &message));
            }
            if let Some(path_suffixes) =
                path_suffixes.filter(|path_suffixes| path_suffixes.len() != self.child_count)
            {
                let (has, needs) = (self.child_count, path_suffixes.len());
                return Err(location.invalid(format!("has {has} children, and its type needs {needs}")));
            }
            let argument = format!("{}.children", location.argument);
            let inside = FieldLocation { argument, path: location.path.clone(), depth: location.depth + 1 };
            // SAFETY: `children` is null or an array of `child_count` readable fields.
            unsafe { read_all(self.children, self.child_count, &inside, path_suffixes, total) }
        };
        let size = self.child_size;
        let kind = match self.kind {
            // SAFETY: `names` is null or an array of `name_count` items, whose texts are null or C
            // strings.
            _ if self.name_count > 0 => unsafe { self.enumeration(location) }?,
            MILLPOND_TYPE_DECIMAL => self.decimal(location)?,
            MILLPOND_TYPE_STRUCT => FieldType::Struct { fields: children(None)?, size },
            MILLPOND_TYPE_STRUCT_POINTER => FieldType::StructPointer { fields: children(None)?, size },
            MILLPOND_TYPE_LIST_ARRAY | MILLPOND_TYPE_LIST_POINTER | MILLPOND_TYPE_LIST_ARENA => {
                let item = Box::new(children(Some(&["[]"]))?.remove(0));
                FieldType::List { items: self.items(location)?, stride: size, item }
            }
            MILLPOND_TYPE_MAP_POINTER | MILLPOND_TYPE_MAP_ARENA => {
                let mut entry = children(Some(&["[].key", "[].value"]))?;
                let (value, key) = (Box::new(entry.remove(1)), Box::new(entry.remove(0)));
                FieldType::Map { items: self.items(location)?, stride: size, key, value }
            }
            MILLPOND_TYPE_TEXT_SLICE | MILLPOND_TYPE_BYTES_SLICE | MILLPOND_TYPE_JSON_SLICE
                if self.count_kind != 0
                    && integer(self.count_kind).is_none_or(|count| count.bytes != size_of::<usize>()) =>
            {
                return Err(location.invalid("has a length that is not a size_t"));
            }
            kind => plain_type(self).ok_or_else(|| {
                location.invalid(format!("has type {kind}, which is not a MILLPOND_TYPE_*"))
            })?,
        };
        if self.size != 0 && self.size != kind.width() {
            // A compound type is too long to spell out.
            let name = plain_type(self).map_or(String::new(), |kind| format!(", {kind:?},"));
            return Err(location.invalid(format!(
                "has {} bytes, and its type{name} has {}",
                self.size,
                kind.width()
            )));
        }
        Ok(kind)
    }

    /// # Safety
    /// `names` is null or an array of `name_count` items, whose texts are null or C strings.
    unsafe fn enumeration(&self, location: &FieldLocation) -> FfiResult<FieldType> {
        let integer =
            integer(self.kind).ok_or_else(|| location.invalid("has names, but is not an integer"))?;
        let argument = format!("{}.names", location.argument);
        let mut names = Vec::new();
        // SAFETY: `names` is null or an array of `name_count` items.
        let given = unsafe { checked_slice(self.names, self.name_count, &argument) }?;
        for (index, named) in given.iter().enumerate() {
            // SAFETY: each item's `name` is null or a C string.
            let name = unsafe { checked_text(named.name, &format!("{argument}[{index}].name")) }?;
            names.push((named.value, name.into()));
        }
        Ok(FieldType::Enum { integer, names })
    }

    fn decimal(&self, location: &FieldLocation) -> FfiResult<FieldType> {
        match (self.size, u8::try_from(self.precision), u8::try_from(self.scale)) {
            (8, Ok(precision), Ok(scale)) => Ok(FieldType::Decimal64 { precision, scale }),
            (16, Ok(precision), Ok(scale)) => Ok(FieldType::Decimal128 { precision, scale }),
            (8 | 16, ..) => Err(location.invalid("has a precision or a scale past 38")),
            (size, ..) => Err(location.invalid(format!("has {size} bytes, and a decimal has 8 or 16"))),
        }
    }

    /// Where the items of a list or a map are.
    fn items(&self, location: &FieldLocation) -> FfiResult<Items> {
        let count_at = self.count_offset;
        let count =
            || integer(self.count_kind).ok_or_else(|| location.invalid("has a count that is not an integer"));
        let capacity = || {
            (self.size.checked_div(self.child_size)).ok_or_else(|| location.invalid("has items of no bytes"))
        };
        Ok(match self.kind {
            MILLPOND_TYPE_LIST_ARRAY if self.count_kind == 0 => Items::Array(capacity()?),
            MILLPOND_TYPE_LIST_ARRAY => Items::Filled { capacity: capacity()?, count_at, count: count()? },
            MILLPOND_TYPE_LIST_POINTER | MILLPOND_TYPE_MAP_POINTER => {
                Items::Counted { count_at, count: count()? }
            }
            _ => Items::Arena,
        })
    }
}
