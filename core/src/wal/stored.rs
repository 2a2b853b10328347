//! The description of a layout that a log stores, which says where each field lies in a row's frame.
//!
//! The description is self-contained, so the way of staging frames may change without changing the log's
//! format. A stored row is read back as if it were a host's struct, through all the same checks.

use arrow_schema::TimeUnit;
use serde::{Deserialize, Serialize};

use crate::column::{
    FieldNotes, FieldType, Form, Integer, Items, LayoutShape, Nulls, PlanColumn, PlanNode, RawField,
    StructPlan, ValuePlace,
};
use crate::sim::envelope::{Envelope, StreamType, VALUE};
use crate::{Error, ErrorKind, Result};

#[derive(Serialize, Deserialize)]
struct StoredLayout {
    table: String,
    /// The length of a frame without its parts.
    size: usize,
    #[serde(default, skip_serializing)]
    envelope: Option<VersionOneEnvelope>,
    fields: Vec<StoredField>,
}

/// How version 1 of the format describes a simulation's row. Its `fields` describe only the row's value.
#[derive(Deserialize)]
struct VersionOneEnvelope {
    stream_type: String,
    zone: Option<String>,
    nested: bool,
    key_end_at: usize,
}

#[derive(Serialize, Deserialize)]
struct StoredField {
    name: String,
    r#type: StoredType,
    /// The offset of the value, or of the end of its part.
    at: usize,
    nullable: bool,
    /// The offset of the null flag, and whether zero means null.
    flag: Option<(usize, bool)>,
    #[serde(default, skip_serializing_if = "is_default")]
    notes: FieldNotes,
}

fn is_default(notes: &FieldNotes) -> bool {
    *notes == FieldNotes::default()
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredType {
    ZonedTime(Option<String>),
    Constant(String),
    /// A struct whose fields lie in the frame around it.
    Group(Vec<StoredField>),
    /// A struct that is a frame of its own.
    Struct {
        size: usize,
        fields: Vec<StoredField>,
    },
    Decimal64 {
        precision: u8,
        scale: u8,
    },
    Decimal128 {
        precision: u8,
        scale: u8,
    },
    Enum {
        integer: Integer,
        names: Vec<(i64, String)>,
    },
    List(StoredItems),
    /// The item of a map is a group of the key and the value.
    Map(StoredItems),
    /// One of [`plain_types`].
    #[serde(untagged)]
    Plain(String),
}

#[derive(Serialize, Deserialize)]
struct StoredItems {
    /// The size of a packed item, or the length of an item's frame without its parts.
    size: usize,
    packed: bool,
    /// The number of items, if they lie at a fixed place and not in a part.
    count: Option<usize>,
    item: Box<StoredField>,
}

fn plain_types(form: Form) -> impl Iterator<Item = (&'static str, FieldType)> {
    use FieldType::*;
    [
        ("bool", Bool),
        ("i8", I8),
        ("i16", I16),
        ("i32", I32),
        ("i64", I64),
        ("u8", U8),
        ("u16", U16),
        ("u32", U32),
        ("u64", U64),
        ("f32", F32),
        ("f64", F64),
        ("timestamp_s", Timestamp(TimeUnit::Second)),
        ("timestamp_ms", Timestamp(TimeUnit::Millisecond)),
        ("timestamp_us", Timestamp(TimeUnit::Microsecond)),
        ("timestamp_ns", Timestamp(TimeUnit::Nanosecond)),
        ("text", Text(form)),
        ("bytes", Bytes(form)),
        ("json", Json(form)),
        ("date", Date),
        ("uuid", Uuid),
        ("duration_s", Duration(TimeUnit::Second)),
        ("duration_ms", Duration(TimeUnit::Millisecond)),
        ("duration_us", Duration(TimeUnit::Microsecond)),
        ("duration_ns", Duration(TimeUnit::Nanosecond)),
        ("local_time_s", LocalTime(TimeUnit::Second)),
        ("local_time_ms", LocalTime(TimeUnit::Millisecond)),
        ("local_time_us", LocalTime(TimeUnit::Microsecond)),
        ("local_time_ns", LocalTime(TimeUnit::Nanosecond)),
        ("null", Null),
    ]
    .into_iter()
}

/// Describes a shape as JSON.
pub(crate) fn store(shape: &LayoutShape) -> String {
    let (table, plan) = (shape.table.to_string(), &shape.plan);
    let fields = store_nodes(plan, &plan.nodes);
    serde_json::to_string(&StoredLayout { table, size: plan.fixed_len, envelope: None, fields })
        .expect("it is plain data")
}

fn store_nodes(plan: &StructPlan, nodes: &[PlanNode]) -> Vec<StoredField> {
    let store = |node: &PlanNode| {
        let (field, r#type, place) = match node {
            PlanNode::Group { field, members, .. } => {
                (field, StoredType::Group(store_nodes(plan, members)), None)
            }
            &PlanNode::Column(index) => {
                let column = &plan.columns[index];
                (&column.field, store_type(column), Some(column.place))
            }
        };
        let (at, flag) = match place {
            Some(ValuePlace::Fixed { at, flag, .. } | ValuePlace::Bool { at, flag }) => {
                (at, flag.map(|flag| (flag.at, flag.zero_is_null)))
            }
            Some(ValuePlace::Part(bounds)) => (bounds.end_at, None),
            Some(ValuePlace::Array { at, .. }) => (at, None),
            Some(ValuePlace::Constant) | None => (0, None),
        };
        let (name, notes) = (field.name.clone(), field.notes.clone());
        StoredField { name, r#type, at, nullable: field.nulls != Nulls::Never, flag, notes }
    };
    nodes.iter().map(store).collect()
}

fn store_type(column: &PlanColumn) -> StoredType {
    match (&column.field.kind, &column.inner) {
        (kind @ (FieldType::List { .. } | FieldType::Map { .. }), Some(inner)) => {
            let items = StoredItems {
                size: inner.fixed_len,
                packed: inner.is_packed,
                count: if let ValuePlace::Array { count, .. } = column.place { Some(count) } else { None },
                item: store_nodes(inner, &inner.nodes).remove(0).into(),
            };
            if matches!(kind, FieldType::Map { .. }) {
                StoredType::Map(items)
            } else {
                StoredType::List(items)
            }
        }
        (&FieldType::Decimal64 { precision, scale }, _) => StoredType::Decimal64 { precision, scale },
        (&FieldType::Decimal128 { precision, scale }, _) => StoredType::Decimal128 { precision, scale },
        (FieldType::Enum { integer, names }, _) => {
            StoredType::Enum { integer: *integer, names: names.clone() }
        }
        (_, Some(inner)) => {
            StoredType::Struct { size: inner.fixed_len, fields: store_nodes(inner, &inner.nodes) }
        }
        (FieldType::ZonedTime(zone), _) => StoredType::ZonedTime(zone.clone()),
        (FieldType::Constant(text), _) => StoredType::Constant(text.clone()),
        (kind, _) => {
            let listed = plain_types(kind.form().unwrap_or(Form::Slice)).find(|(_, listed)| listed == kind);
            StoredType::Plain(listed.expect("every other type is listed").0.into())
        }
    }
}

/// A stored layout, as the fields of a struct. None of them is a pointer.
pub(super) struct LoadedLayout {
    pub table: String,
    pub size: usize,
    pub fields: Vec<RawField>,
}

fn unreadable(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Wal, format!("a stored layout cannot be read: {what}"))
}

pub(super) fn load(description: &[u8]) -> Result<LoadedLayout> {
    let StoredLayout { table, size, envelope, fields } =
        serde_json::from_slice(description).map_err(unreadable)?;
    let fields = match envelope {
        Some(envelope) => envelope.migrate(fields, size)?,
        None => FieldLoader::new(size).fields(fields)?,
    };
    Ok(LoadedLayout { table, size, fields })
}

impl VersionOneEnvelope {
    /// Returns the fields of the whole row. In version 1, the two times follow the frame's header, and the
    /// key is the first part.
    fn migrate(self, value: Vec<StoredField>, size: usize) -> Result<Vec<RawField>> {
        let stream = StreamType::ALL.into_iter().find(|stream| stream.name() == self.stream_type);
        let stream = stream.ok_or_else(|| unreadable(&self.stream_type))?;
        let mut fields = FieldLoader { size, start: None }.fields(value)?;
        let value = match fields.len() {
            1 if !self.nested => fields.remove(0),
            _ => RawField::new(VALUE, FieldType::Struct { fields, size }, 0),
        };
        let (key_form, key_at) = (Form::Framed(Some(size)), self.key_end_at);
        Ok(Envelope { stream, zone: self.zone.as_deref(), clock_at: 8, key_form, key_at }.around(value))
    }
}

/// Reads the fields of one frame, in order.
struct FieldLoader {
    size: usize,
    /// The start of the first part, until that part has been read. Each other part starts where the previous
    /// part ends.
    start: Option<usize>,
}

impl FieldLoader {
    fn new(size: usize) -> Self {
        Self { size, start: Some(size) }
    }

    fn fields(&mut self, stored: Vec<StoredField>) -> Result<Vec<RawField>> {
        stored.into_iter().map(|field| self.field(field)).collect()
    }

    fn field(&mut self, stored: StoredField) -> Result<RawField> {
        let nulls = match stored.flag {
            Some((at, true)) => Nulls::ValidFlag(at),
            Some((at, false)) => Nulls::NullFlag(at),
            None if stored.nullable => Nulls::NullPointer,
            None => Nulls::Never,
        };
        let kind = self.kind(stored.r#type)?;
        Ok(RawField { name: stored.name, kind, offset: stored.at, nulls, notes: stored.notes })
    }

    fn kind(&mut self, stored: StoredType) -> Result<FieldType> {
        Ok(match stored {
            StoredType::Plain(name) => {
                let listed = plain_types(Form::Framed(self.start)).find(|(listed, _)| *listed == name);
                let kind = listed.ok_or_else(|| unreadable(name))?.1;
                if kind.form().is_some() {
                    self.start = None;
                }
                kind
            }
            StoredType::ZonedTime(zone) => FieldType::ZonedTime(zone),
            StoredType::Constant(text) => FieldType::Constant(text),
            StoredType::Group(fields) => FieldType::Struct { fields: self.fields(fields)?, size: self.size },
            StoredType::Struct { size, fields } => FieldType::StructFrame {
                fields: Self::new(size).fields(fields)?,
                size,
                start: self.start.take(),
            },
            StoredType::Decimal64 { precision, scale } => FieldType::Decimal64 { precision, scale },
            StoredType::Decimal128 { precision, scale } => FieldType::Decimal128 { precision, scale },
            StoredType::Enum { integer, names } => FieldType::Enum { integer, names },
            StoredType::List(stored) => {
                let (items, stride, item) = self.items(stored)?;
                FieldType::List { items, stride, item: item.into() }
            }
            StoredType::Map(stored) => {
                let (items, stride, entry) = self.items(stored)?;
                let Some(([key, value], _)) = entry.kind.members() else {
                    return Err(unreadable("a map's entry is not a key and a value"));
                };
                FieldType::Map { items, stride, key: key.clone().into(), value: value.clone().into() }
            }
        })
    }

    fn items(
        &mut self,
        StoredItems { size, packed, count, item }: StoredItems,
    ) -> Result<(Items, usize, RawField)> {
        let items = count.map_or_else(|| Items::Framed { start: self.start.take(), packed }, Items::Array);
        Ok((items, size, Self::new(size).field(*item)?))
    }
}
