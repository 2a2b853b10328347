//! Importing a host's schema.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::Arc;

use arrow_schema::ffi::FFI_ArrowSchema;
use arrow_schema::{Schema, SchemaRef};
use millpond_core::{Error, ErrorKind, Result};

use super::structs::{ArrowSchema, entry};

/// How deep types may nest.
const MAX_DEPTH: usize = 64;
/// The most fields that a schema may have, including nested ones. The limit also bounds the walk
/// over a schema whose nodes share their children.
const MAX_FIELDS: usize = 1 << 18;

fn invalid_schema(fault: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("the Arrow schema {fault}"))
}

/// # Safety
/// Each pointer reachable from `schema` is null, or valid as the C Data Interface specifies.
pub(super) unsafe fn import(schema: &ArrowSchema) -> Result<SchemaRef> {
    // SAFETY: each pointer reachable from `schema` is null or valid.
    let format = unsafe { check(Some(schema), 0, &mut 0) }?;
    if format != "+s" {
        return Err(invalid_schema(format_args!(
            "has the format {format:?}, and that of a record batch is \"+s\""
        )));
    }
    // SAFETY: `ArrowSchema` has the layout of `FFI_ArrowSchema`, and `check` has verified
    // everything that the reader of arrow-rs assumes.
    let checked = unsafe { &*ptr::from_ref(schema).cast::<FFI_ArrowSchema>() };
    Schema::try_from(checked)
        .map(Arc::new)
        .map_err(|error| invalid_schema(format_args!("cannot be read: {error}")))
}

/// Checks a node and its descendants, adds their number to `fields`, and returns the node's format.
///
/// # Safety
/// Each pointer reachable from `node` is null, or valid as the C Data Interface specifies.
unsafe fn check<'a>(node: Option<&'a ArrowSchema>, depth: usize, fields: &mut usize) -> Result<&'a str> {
    *fields += 1;
    for (count, most, what) in [(depth, MAX_DEPTH, "levels"), (*fields, MAX_FIELDS, "fields")] {
        if count > most {
            return Err(Error::new(
                ErrorKind::Limit,
                format!("the Arrow schema has more than {most} {what}"),
            ));
        }
    }
    let node = node.ok_or_else(|| invalid_schema("has a child that is NULL"))?;
    if node.release.is_none() {
        return Err(invalid_schema("has been released"));
    }
    // SAFETY: a node's `name` and `format` are C strings unless they are null.
    let text = |text: *const c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str());
    let name =
        text(node.name).unwrap_or(Ok("")).map_err(|_| invalid_schema("has a name that is not UTF-8"))?;
    let Some(Ok(format)) = text(node.format) else {
        return Err(invalid_schema(format_args!("has no format for {name:?}")));
    };
    let invalid_format =
        |fault: &str| invalid_schema(format_args!("gives {name:?} the format {format:?}, {fault}"));

    let (kind, parameters) = format.split_once(':').unwrap_or((format, ""));
    let expected = match kind {
        "+s" => node.n_children.max(0),
        "+us" | "+ud" if parameters.is_empty() => 0,
        "+us" | "+ud" => parameters.split(',').count() as i64,
        "+r" => 2,
        _ => kind.starts_with('+').into(),
    };
    if node.n_children != expected {
        return Err(invalid_format(&format!("which cannot have {} children", node.n_children)));
    }
    if matches!(kind, "w" | "+w") && parameters.starts_with('-') {
        return Err(invalid_format("whose width is negative"));
    }
    for index in 0..expected as usize {
        // SAFETY: `children` is null or has `n_children` entries, each of which is null or valid.
        let child = unsafe { entry(node.children, index).and_then(|child| child.as_ref()) };
        // SAFETY: the pointers reachable from a child are among those reachable from `node`.
        let inner = unsafe { check(child, depth + 1, fields) }?;
        if kind == "+m" && (inner != "+s" || child.is_some_and(|entries| entries.n_children != 2)) {
            return Err(invalid_format("whose child must be a struct of a key and a value"));
        }
    }
    // SAFETY: a node's `dictionary` is null or valid.
    if let Some(values) = unsafe { node.dictionary.as_ref() } {
        if !matches!(format, "c" | "C" | "s" | "S" | "i" | "I" | "l" | "L") {
            return Err(invalid_format("which cannot index a dictionary"));
        }
        // SAFETY: the pointers reachable from the dictionary are among those reachable from `node`.
        unsafe { check(Some(values), depth + 1, fields) }?;
    }
    Ok(format)
}
