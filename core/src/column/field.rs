//! How a host describes its struct: as a tree of fields.

use arrow_schema::{DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::metadata;

/// How deeply the fields of a layout may be nested.
pub const MAX_DEPTH: usize = 16;

const POINTER: usize = size_of::<usize>();

/// How a field's text or bytes lie in the struct.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `char[N]`. Text ends at the first NUL, if there is one; bytes are all `N`.
    Array(usize),
    /// A pointer to text that ends in NUL.
    CString,
    /// A pointer, then a `size_t` length.
    Slice,
    /// A pointer, with its `size_t` length at this offset in the struct.
    Counted(usize),
    /// A `uint32_t` offset into the call's arena, then a `uint32_t` length.
    Arena,
    /// A `uint32_t` end offset in the arena, whose top bit means null. The value starts at the given offset,
    /// or else where the previous part ends. Only rows stored in a write-ahead log have this form.
    Framed(Option<usize>),
}

/// The width and the sign of an integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Integer {
    /// 1, 2, 4 or 8.
    pub bytes: usize,
    /// Whether it can be negative.
    pub signed: bool,
}

impl Integer {
    /// Reads an integer of this type from native-endian `bytes`.
    #[inline]
    pub(crate) fn value(self, bytes: &[u8]) -> i128 {
        self.fit(match *bytes {
            [byte] => byte.into(),
            [a, b] => i16::from_ne_bytes([a, b]).into(),
            [a, b, c, d] => i32::from_ne_bytes([a, b, c, d]).into(),
            _ => bytes.try_into().map_or(0, i64::from_ne_bytes),
        })
    }

    /// Truncates `bits` to this type's width, and extends the result by this type's sign.
    #[inline]
    pub(crate) fn fit(self, bits: i64) -> i128 {
        let unused = 64 - 8 * self.bytes;
        if self.signed {
            (bits << unused >> unused).into()
        } else {
            ((bits as u64) << unused >> unused).into()
        }
    }
}

/// Where the items of a list or the entries of a map lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Items {
    /// `T[N]`, with every item in use.
    Array(usize),
    /// `T[N]`, with the number of items in use in another member of the struct.
    Filled {
        /// `N`.
        capacity: usize,
        /// The offset of the count in the struct.
        count_at: usize,
        /// The count's type.
        count: Integer,
    },
    /// A pointer, with the count in another member of the struct.
    Counted {
        /// The offset of the count in the struct.
        count_at: usize,
        /// The count's type.
        count: Integer,
    },
    /// A pointer, then a `size_t` count.
    Slice,
    /// A pointer to the first item, then a pointer past the last.
    Range,
    /// A `uint32_t` offset in bytes into the call's arena, then a `uint32_t` count.
    Arena,
    /// A [`Walker`](crate::Walker), through which the host hands the items over.
    Walk,
    /// A part of a frame. Only rows stored in a write-ahead log have this form.
    Framed {
        /// As in [`Form::Framed`].
        start: Option<usize>,
        /// Whether the items lie at their stride. Otherwise each is a frame.
        packed: bool,
    },
}

/// The type of a field.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum FieldType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F32,
    F64,
    /// An `i64` count of the unit since 1970, in UTC.
    Timestamp(TimeUnit),
    /// An `i64` count of the unit since 1970, in no zone.
    LocalTime(TimeUnit),
    /// An `i64` of nanoseconds since 1970. Its column has whole microseconds in this time zone.
    ZonedTime(Option<String>),
    Text(Form),
    Bytes(Form),
    Json(Form),
    /// The same text in every row. It takes no room in the struct.
    Constant(String),
    /// A null in every row, of a type that is not yet known. It takes no room in the struct.
    Null,
    /// A struct of `size` bytes.
    Struct {
        fields: Vec<RawField>,
        size: usize,
    },
    /// A pointer to a struct of `size` bytes.
    StructPointer {
        fields: Vec<RawField>,
        size: usize,
    },
    /// A struct that is stored as a frame of its own, and is located as in [`Form::Framed`].
    StructFrame {
        fields: Vec<RawField>,
        size: usize,
        start: Option<usize>,
    },
    /// An `i32` of days since 1970.
    Date,
    /// An `i64` count of the unit.
    Duration(TimeUnit),
    /// The 16 bytes of a UUID, in the order of its text form.
    Uuid,
    /// An `i64` of at most `precision` digits, of which the last `scale` follow the point.
    Decimal64 {
        precision: u8,
        scale: u8,
    },
    /// Like `Decimal64`, in an `i128`.
    Decimal128 {
        precision: u8,
        scale: u8,
    },
    /// An integer whose column is text. The text is the first name listed for the value, or else its digits.
    Enum {
        integer: Integer,
        names: Vec<(i64, String)>,
    },
    /// Items of `stride` bytes, each of which contains the field `item`. That field's name is ignored.
    List {
        items: Items,
        stride: usize,
        item: Box<RawField>,
    },
    /// Entries of `stride` bytes, each of which contains the fields `key` and `value`. Their names are
    /// ignored.
    Map {
        items: Items,
        stride: usize,
        key: Box<RawField>,
        value: Box<RawField>,
    },
}

/// How a field indicates that it is null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nulls {
    /// The field is never null.
    Never,
    /// The field is null if the byte at this offset is zero.
    ValidFlag(usize),
    /// The field is null if the byte at this offset is not zero.
    NullFlag(usize),
    /// The field is null if its pointer is null.
    NullPointer,
}

/// Properties beyond the type, which only fields made by the engine have. A log stores them unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FieldNotes {
    /// The column is nullable even if the field is never null.
    pub nullable: bool,
    /// The metadata of the column.
    pub metadata: Vec<(String, String)>,
    /// The field is an `f64` with the row's own time in seconds, which replaces the wall clock.
    pub is_clock: bool,
    /// The field is an `i64` whose least and greatest values mean that the real value did not fit.
    pub saturates: bool,
    /// The field was learned from records, so it may be a struct that has no member yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_learned: bool,
}

/// One field of a host's struct. It need not be aligned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawField {
    /// The column's name.
    pub name: String,
    /// The field's type.
    pub kind: FieldType,
    /// The field's offset in the struct that contains it.
    pub offset: usize,
    /// How the field indicates that it is null.
    pub nulls: Nulls,
    pub(crate) notes: FieldNotes,
}

impl FieldType {
    pub(crate) fn form(&self) -> Option<Form> {
        match self {
            Self::Text(form) | Self::Bytes(form) | Self::Json(form) => Some(*form),
            _ => None,
        }
    }

    /// The fields and the size of a struct, whether it is inline, behind a pointer or in a frame.
    pub(crate) fn members(&self) -> Option<(&[RawField], usize)> {
        match self {
            Self::Struct { fields, size }
            | Self::StructPointer { fields, size }
            | Self::StructFrame { fields, size, .. } => Some((fields, *size)),
            _ => None,
        }
    }

    /// Where the items of a list or a map lie, and their stride.
    pub(super) fn items(&self) -> Option<(Items, usize)> {
        match self {
            Self::List { items, stride, .. } | Self::Map { items, stride, .. } => Some((*items, *stride)),
            _ => None,
        }
    }

    /// The item of a list, or the entry struct of a map, under the name that Arrow gives it.
    pub(super) fn item(&self) -> Option<RawField> {
        let named = |name: &str, field: &RawField| RawField { name: name.into(), ..field.clone() };
        match self {
            Self::List { item, .. } => Some(named("item", item)),
            Self::Map { stride, key, value, .. } => {
                let fields = vec![named("key", key), named("value", value)];
                Some(RawField::new("entries", Self::Struct { fields, size: *stride }, 0))
            }
            _ => None,
        }
    }

    /// The number of bytes that a field of this type takes in its struct.
    pub fn width(&self) -> usize {
        match self {
            Self::Constant(_) | Self::Null => 0,
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 | Self::StructFrame { .. } => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::Timestamp(_) | Self::ZonedTime(_) => 8,
            Self::Text(form) | Self::Bytes(form) | Self::Json(form) => match *form {
                Form::Array(len) => len,
                Form::CString => POINTER,
                Form::Counted(_) => POINTER,
                Form::Slice => 2 * POINTER,
                Form::Arena => 8,
                Form::Framed(_) => 4,
            },
            Self::Struct { size, .. } => *size,
            Self::StructPointer { .. } => POINTER,
            Self::Date => 4,
            Self::LocalTime(_) | Self::Duration(_) | Self::Decimal64 { .. } => 8,
            Self::Uuid | Self::Decimal128 { .. } => 16,
            Self::Enum { integer, .. } => integer.bytes,
            Self::List { items, stride, .. } | Self::Map { items, stride, .. } => match *items {
                Items::Array(capacity) | Items::Filled { capacity, .. } => capacity.saturating_mul(*stride),
                Items::Counted { .. } => POINTER,
                Items::Slice | Items::Range => 2 * POINTER,
                Items::Arena => 8,
                Items::Walk => 3 * POINTER,
                Items::Framed { .. } => 4,
            },
        }
    }

    fn arrow(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::I8 => DataType::Int8,
            Self::I16 => DataType::Int16,
            Self::I32 => DataType::Int32,
            Self::I64 => DataType::Int64,
            Self::U8 => DataType::UInt8,
            Self::U16 => DataType::UInt16,
            Self::U32 => DataType::UInt32,
            Self::U64 => DataType::UInt64,
            Self::F32 => DataType::Float32,
            Self::F64 => DataType::Float64,
            Self::Timestamp(unit) => DataType::Timestamp(*unit, Some("UTC".into())),
            Self::LocalTime(unit) => DataType::Timestamp(*unit, None),
            Self::Null => DataType::Null,
            Self::ZonedTime(zone) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.as_deref().map(Into::into))
            }
            Self::Text(_) | Self::Json(_) | Self::Constant(_) => DataType::Utf8,
            Self::Bytes(_) => DataType::Binary,
            Self::Struct { fields, .. }
            | Self::StructPointer { fields, .. }
            | Self::StructFrame { fields, .. } => {
                DataType::Struct(fields.iter().map(RawField::arrow).collect())
            }
            Self::Date => DataType::Date32,
            Self::Duration(unit) => DataType::Duration(*unit),
            Self::Uuid => DataType::FixedSizeBinary(16),
            // Not every reader takes Arrow's 64-bit decimal.
            Self::Decimal64 { precision, scale } | Self::Decimal128 { precision, scale } => {
                DataType::Decimal128(*precision, *scale as i8)
            }
            Self::Enum { .. } => DataType::Utf8,
            // A fixed array is an ordinary list, since pyarrow cannot read a null fixed-size list from
            // Parquet.
            Self::List { .. } => DataType::List(self.item().expect("it is a list").arrow().into()),
            Self::Map { .. } => DataType::Map(self.item().expect("it is a map").arrow().into(), false),
        }
    }
}

impl RawField {
    /// A field that is never null.
    pub fn new(name: impl Into<String>, kind: FieldType, offset: usize) -> Self {
        Self { name: name.into(), kind, offset, nulls: Nulls::Never, notes: FieldNotes::default() }
    }

    /// Sets how the field indicates that it is null.
    pub fn with_nulls(self, nulls: Nulls) -> Self {
        Self { nulls, ..self }
    }

    /// Marks the field as learned from records. Its column is nullable, since a later record may lack it.
    pub fn learned(self) -> Self {
        Self { notes: FieldNotes { nullable: true, is_learned: true, ..self.notes }, ..self }
    }

    /// Adds `by` to each of the field's offsets, for a struct that lies `by` bytes into another.
    pub(crate) fn moved(mut self, by: usize) -> Self {
        self.offset += by;
        if let Nulls::ValidFlag(at) | Nulls::NullFlag(at) = &mut self.nulls {
            *at += by;
        }
        if let FieldType::List { items, .. } | FieldType::Map { items, .. } = &mut self.kind
            && let Items::Filled { count_at, .. } | Items::Counted { count_at, .. } = items
        {
            *count_at += by;
        }
        if let FieldType::Text(form) | FieldType::Bytes(form) | FieldType::Json(form) = &mut self.kind
            && let Form::Counted(length_at) = form
        {
            *length_at += by;
        }
        self
    }

    pub(super) fn arrow(&self) -> Field {
        let field =
            Field::new(&self.name, self.kind.arrow(), self.nulls != Nulls::Never || self.notes.nullable);
        let field = match self.kind {
            FieldType::Json(_) => metadata::json_field(field),
            FieldType::Uuid => metadata::uuid_field(field),
            _ => field,
        };
        self.notes.metadata.iter().fold(field, |field, (key, value)| metadata::with(field, key, value))
    }
}

/// The dotted path of the field `name` inside `parent`. Either may be empty.
pub(super) fn join(parent: &str, name: &str) -> String {
    let dot = if parent.is_empty() || name.is_empty() || name.starts_with('[') { "" } else { "." };
    format!("{parent}{dot}{name}")
}
