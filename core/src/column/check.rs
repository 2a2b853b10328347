//! Validates a tree of fields. Staging trusts a tree that has passed these checks.

use std::collections::HashSet;

use super::field::{FieldType, Form, Integer, Items, MAX_DEPTH, Nulls, RawField, join};
use crate::{Error, Result};

const MAX_STRUCT_BYTES: usize = 1 << 30;
const MAX_ENUM_NAME_BYTES: usize = 255;

/// Checks the fields of a row of `size` bytes. No field may contain more than `max_fields` leaf fields.
pub(super) fn check(fields: &[RawField], size: usize, max_fields: usize) -> Result<()> {
    if fields.is_empty() {
        return Err(Error::invalid("it has no fields"));
    }
    if size > MAX_STRUCT_BYTES {
        return Err(Error::limit(format!(
            "the struct's size of {size} is past the limit of {MAX_STRUCT_BYTES} bytes"
        )));
    }
    FieldChecker { max_fields }.members(fields, size, "", 0).map(drop)
}

struct FieldChecker {
    max_fields: usize,
}

impl FieldChecker {
    /// Checks the fields of one struct, and returns the number of leaf fields in it, at any depth.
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
        if let Some(fault) = type_fault(field, size).or_else(|| place_fault(field, size)) {
            return Err(Error::invalid(about(&fault)));
        }
        let leaves = match &field.kind {
            FieldType::List { stride, item, .. } => {
                self.field(item, *stride, index, &join(path, "[]"), depth + 1)?
            }
            FieldType::Map { stride, key, value, .. } => {
                self.field(key, *stride, index, &join(path, "[].key"), depth + 1)?
                    + self.field(value, *stride, index, &join(path, "[].value"), depth + 1)?
            }
            kind => match kind.members() {
                Some((fields, size)) => self.members(fields, size, path, depth + 1)?,
                None => 1,
            },
        };
        if leaves > self.max_fields {
            let limit = self.max_fields;
            return Err(Error::limit(about(&format!("has {leaves} columns, past max_columns ({limit})")))
                .with_key("limits.max_columns"));
        }
        Ok(leaves)
    }
}

/// Returns the problem with a field's type, if there is one. The field is in a struct of `size` bytes.
fn type_fault(RawField { kind, notes, .. }: &RawField, size: usize) -> Option<String> {
    if kind.form() == Some(Form::Array(0)) {
        return Some("is an array of no bytes".into());
    }
    if let Some(Form::Counted(at)) = kind.form()
        && at.saturating_add(size_of::<usize>()) > size
    {
        return Some(format!("has its length at offset {at}, past the struct's size of {size}"));
    }
    if let Some((items, stride)) = kind.items() {
        if let FieldType::Map { key, .. } = kind
            && (!matches!(key.kind, FieldType::Text(_)) || key.nulls != Nulls::Never)
        {
            return Some("is a map whose keys are not text, or can be null".into());
        }
        return items_fault(items, stride, size);
    }
    let decimal = |precision: u8, scale: u8, most: u8| {
        (!(1..=most).contains(&precision) || scale > precision).then(|| {
            format!(
                "is a decimal of precision {precision} and scale {scale}; the precision must be from 1 to \
                 {most}, and the scale no greater"
            )
        })
    };
    match kind {
        FieldType::Decimal64 { precision, scale } => return decimal(*precision, *scale, 19),
        FieldType::Decimal128 { precision, scale } => return decimal(*precision, *scale, 38),
        FieldType::Enum { integer, names } => return enum_fault(*integer, names),
        _ => {}
    }
    match kind.members()? {
        ([], _) if !notes.is_learned => Some("is a struct with no fields".into()),
        (_, size) if size > MAX_STRUCT_BYTES => {
            Some(format!("is a struct of {size} bytes, past the limit of {MAX_STRUCT_BYTES}"))
        }
        _ => None,
    }
}

fn integer_fault(integer: Integer) -> Option<String> {
    (![1, 2, 4, 8].contains(&integer.bytes))
        .then(|| format!("has an integer of {} bytes, and not of 1, 2, 4 or 8", integer.bytes))
}

fn enum_fault(integer: Integer, names: &[(i64, String)]) -> Option<String> {
    let name_fault = |(value, name): &(i64, String)| {
        if name.len() > MAX_ENUM_NAME_BYTES {
            return Some(format!("has a name for {value} that is longer than {MAX_ENUM_NAME_BYTES} bytes"));
        }
        // A value may be given as signed or unsigned, since C does not say which of the two an enum is.
        let bits = 8 * integer.bytes;
        let (least_signed, past_unsigned) = (-(1i128 << (bits - 1)), 1i128 << bits);
        let fits = (least_signed..past_unsigned).contains(&i128::from(*value));
        (!fits).then(|| format!("has the name {name:?} for {value}, which does not fit {bits} bits"))
    };
    integer_fault(integer).or_else(|| names.iter().find_map(name_fault))
}

fn items_fault(items: Items, stride: usize, size: usize) -> Option<String> {
    if !(1..=MAX_STRUCT_BYTES).contains(&stride) {
        return Some(format!("has items of {stride} bytes, and not of 1 to {MAX_STRUCT_BYTES}"));
    }
    match items {
        Items::Array(0) | Items::Filled { capacity: 0, .. } => Some("is an array of no items".into()),
        Items::Filled { count_at, count, .. } | Items::Counted { count_at, count } => integer_fault(count)
            .or_else(|| {
                (count_at.saturating_add(count.bytes) > size)
                    .then(|| format!("has its count at offset {count_at}, past the struct's size of {size}"))
            }),
        _ => None,
    }
}

/// Returns the problem with a field's offsets, if there is one. The field is in a struct of `size` bytes.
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
    if let Some((items, _)) = kind.items() {
        return matches!(items, Items::Counted { .. } | Items::Slice | Items::Range | Items::Framed { .. });
    }
    matches!(kind, FieldType::StructPointer { .. } | FieldType::StructFrame { .. })
        || matches!(kind.form(), Some(Form::Counted(_) | Form::CString | Form::Slice | Form::Framed(_)))
}
