//! What may be wrong with a tree of fields. Staging trusts one that has passed.

use std::collections::HashSet;

use super::field::{FieldType, Form, MAX_DEPTH, Nulls, RawField, join};
use crate::{Error, Result};

const MAX_STRUCT_BYTES: usize = 1 << 30;

/// Checks the fields of a row of `size` bytes. None of its columns may hold more than `max_fields`.
pub(super) fn check(fields: &[RawField], size: usize, max_fields: usize) -> Result<()> {
    if fields.is_empty() {
        return Err(Error::invalid("it has no fields"));
    }
    if size > MAX_STRUCT_BYTES {
        return Err(Error::limit(format!(
            "the struct's size of {size} is past the limit of {MAX_STRUCT_BYTES} bytes"
        )));
    }
    Checker { max_fields }.members(fields, size, "", 0).map(drop)
}

struct Checker {
    max_fields: usize,
}

impl Checker {
    /// Checks the fields of one struct, and counts those in or under it that hold no others.
    fn members(&self, fields: &[RawField], size: usize, parent: &str, depth: usize) -> Result<usize> {
        let (mut names, mut leaves) = (HashSet::new(), 0);
        for (index, field) in fields.iter().enumerate() {
            let path = join(parent, &field.name);
            if field.name.is_empty() || !names.insert(&field.name) {
                let fault = if field.name.is_empty() { "no name" } else { "the name of an earlier field" };
                return Err(Error::invalid(format!("field {index} ({path:?}) has {fault}")));
            }
            leaves += self.field(field, size, index, &path, depth)?;
        }
        Ok(leaves)
    }

    fn field(&self, field: &RawField, size: usize, index: usize, path: &str, depth: usize) -> Result<usize> {
        let about = |fault: &str| format!("field {index} ({path:?}) {fault}");
        if depth > MAX_DEPTH {
            return Err(Error::limit(about(&format!("is nested past the limit of {MAX_DEPTH} levels"))));
        }
        if let Some(fault) = type_fault(&field.kind).or_else(|| place_fault(field, size)) {
            return Err(Error::invalid(about(&fault)));
        }
        let leaves = match field.kind.members() {
            Some((fields, size)) => self.members(fields, size, path, depth + 1)?,
            None => 1,
        };
        if leaves > self.max_fields {
            let limit = self.max_fields;
            return Err(Error::limit(about(&format!("has {leaves} columns, past max_columns ({limit})"))));
        }
        Ok(leaves)
    }
}

fn type_fault(kind: &FieldType) -> Option<String> {
    if kind.form() == Some(Form::Array(0)) {
        return Some("is an array of no bytes".into());
    }
    match kind.members()? {
        ([], _) => Some("is a struct with no fields".into()),
        (_, size) if size > MAX_STRUCT_BYTES => {
            Some(format!("is a struct of {size} bytes, past the limit of {MAX_STRUCT_BYTES}"))
        }
        _ => None,
    }
}

/// What is wrong with where a field lies, in a struct of `size` bytes.
fn place_fault(field: &RawField, size: usize) -> Option<String> {
    let (width, offset) = (field.kind.width(), field.offset);
    if offset.saturating_add(width) > size {
        return Some(format!("takes {width} bytes at offset {offset}, past the struct's size of {size}"));
    }
    match field.nulls {
        Nulls::ValidFlag(flag) | Nulls::NullFlag(flag) if flag >= size => {
            Some(format!("has its null flag at offset {flag}, past the struct's size of {size}"))
        }
        Nulls::NullPointer if !is_pointer(&field.kind) => {
            Some("is null by its pointer, but is not a pointer".into())
        }
        _ => None,
    }
}

fn is_pointer(kind: &FieldType) -> bool {
    matches!(kind, FieldType::StructPointer { .. } | FieldType::StructFrame { .. })
        || matches!(kind.form(), Some(Form::CString | Form::Slice | Form::Framed(_)))
}
