//! Rust structs as rows, with no offsets and no `unsafe` in the user's code.
//!
//! A row lends its fields as *cells*: small `repr(C)` values, paired up into one struct. The layout
//! is read from the cells' types, so it cannot disagree with them, and from there a Rust row takes
//! the same path as a C struct.

use std::any::TypeId;
use std::borrow::Cow;
use std::marker::PhantomData;
use std::mem::{MaybeUninit, offset_of};
use std::time::SystemTime;

use arrow_schema::TimeUnit;

use super::block::{FEWEST_ROWS, STRUCT_BYTES};
use super::{FieldType, Form, Nulls, RawField, RawRows};
use crate::{Error, Result};

/// A struct that can be published. Derive it.
///
/// A field may be `bool`, an integer, a float, text (`String`, `&str`, `Box<str>`, `Arc<str>`,
/// `Cow<str>`), bytes (`Vec<u8>`, `&[u8]`, `[u8; N]`), [`Timestamp`], `SystemTime`, [`Json`], or an
/// `Option` of one of those. `#[row(rename = "name")]` names its column, and `#[row(skip)]` leaves
/// it out.
pub trait Row {
    #[doc(hidden)]
    const NAMES: &'static [&'static str];
    #[doc(hidden)]
    type Cells<'a>: Cells
    where
        Self: 'a;
    #[doc(hidden)]
    fn cells(&self) -> Self::Cells<'_>;
}

/// Nanoseconds since 1970, in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Timestamp(pub i64);

impl From<SystemTime> for Timestamp {
    /// A time outside the years 1677 to 2262 becomes the nearest one inside them.
    fn from(time: SystemTime) -> Self {
        Self(match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => i64::try_from(after.as_nanos()).unwrap_or(i64::MAX),
            Err(before) => i64::try_from(before.duration().as_nanos()).map_or(i64::MIN, |nanos| -nanos),
        })
    }
}

/// Text that holds one JSON value. It is validated at publish, and JSON sinks write it as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

mod sealed {
    pub trait Sealed {}
}
use sealed::Sealed;

/// Cells. Sealed, since staging trusts what they say of themselves.
pub trait Cells: Sealed {
    /// A type that stands for these cells, and does not borrow.
    type Kind: 'static;

    /// Adds a nameless field for each cell, given that the first lies at `offset`.
    fn describe(offset: usize, fields: &mut Vec<RawField>);
}

/// A single cell.
pub trait OneCell: Cells + Default {}

/// A type that a row's field may have.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a column",
    note = "see the documentation of `Row` for the types that can, or add `#[row(skip)]`"
)]
pub trait Column {
    /// Its cell.
    type Cell<'a>: OneCell
    where
        Self: 'a;
    /// Lends the value.
    fn cell(&self) -> Self::Cell<'_>;
}

/// Two runs of cells, side by side.
#[repr(C)]
pub struct Pair<L, R>(pub L, pub R);

impl<L, R> Sealed for Pair<L, R> {}

impl<L: Cells, R: Cells> Cells for Pair<L, R> {
    type Kind = Pair<L::Kind, R::Kind>;

    fn describe(offset: usize, fields: &mut Vec<RawField>) {
        L::describe(offset + offset_of!(Self, 0), fields);
        R::describe(offset + offset_of!(Self, 1), fields);
    }
}

/// The cell of an `Option`.
#[derive(Default)]
#[repr(C)]
pub struct Maybe<C>(C, bool);

impl<C> Sealed for Maybe<C> {}
impl<C: OneCell> OneCell for Maybe<C> {}

impl<C: OneCell> Cells for Maybe<C> {
    type Kind = Maybe<C::Kind>;

    fn describe(offset: usize, fields: &mut Vec<RawField>) {
        C::describe(offset, fields);
        // In an `Option` of an `Option`, the inner flag is false for both kinds of `None`.
        if let Some(field) = fields.last_mut().filter(|field| field.nulls == Nulls::Never) {
            field.nulls = Nulls::ValidFlag(offset + offset_of!(Self, 1));
        }
    }
}

/// The cell of text (0), bytes (1) or JSON (2).
#[repr(C)]
pub struct Span<'a, const KIND: usize>(*const u8, usize, PhantomData<&'a [u8]>);

impl<'a, const KIND: usize> Span<'a, KIND> {
    #[inline(always)]
    fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.as_ptr(), bytes.len(), PhantomData)
    }
}

impl<const KIND: usize> Default for Span<'_, KIND> {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl<const KIND: usize> Sealed for Span<'_, KIND> {}
impl<const KIND: usize> OneCell for Span<'_, KIND> {}

impl<const KIND: usize> Cells for Span<'_, KIND> {
    type Kind = Span<'static, KIND>;

    fn describe(offset: usize, fields: &mut Vec<RawField>) {
        let kind = [FieldType::Text, FieldType::Bytes, FieldType::Json][KIND](Form::Slice);
        fields.push(RawField::new("", kind, offset));
    }
}

macro_rules! column {
    ([$($generics:tt)*] $type:ty => $cell:ty, |$value:ident| $lend:expr) => {
        impl<$($generics)*> Column for $type {
            type Cell<'a> = $cell where Self: 'a;

            #[inline(always)]
            fn cell(&self) -> Self::Cell<'_> {
                let $value = self;
                $lend
            }
        }
    };
}

macro_rules! scalars {
    ($($type:ty => $kind:expr),+) => {$(
        impl Sealed for $type {}
        impl OneCell for $type {}
        impl Cells for $type {
            type Kind = Self;

            fn describe(offset: usize, fields: &mut Vec<RawField>) {
                fields.push(RawField::new("", $kind, offset));
            }
        }
        column!([] $type => $type, |value| *value);
    )+};
}

scalars! {
    bool => FieldType::Bool, f32 => FieldType::F32, f64 => FieldType::F64,
    i8 => FieldType::I8, i16 => FieldType::I16, i32 => FieldType::I32, i64 => FieldType::I64,
    u8 => FieldType::U8, u16 => FieldType::U16, u32 => FieldType::U32, u64 => FieldType::U64,
    Timestamp => FieldType::Timestamp(TimeUnit::Nanosecond)
}
column!([] usize => u64, |value| *value as u64);
column!([] isize => i64, |value| *value as i64);
column!([] SystemTime => Timestamp, |value| (*value).into());
column!([] str => Span<'a, 0>, |value| Span::new(value.as_bytes()));
column!([] String => Span<'a, 0>, |value| value.as_str().cell());
column!([] Box<str> => Span<'a, 0>, |value| (**value).cell());
column!([] std::sync::Arc<str> => Span<'a, 0>, |value| (**value).cell());
column!([] Cow<'_, str> => Span<'a, 0>, |value| (**value).cell());
column!([] [u8] => Span<'a, 1>, |value| Span::new(value));
column!([] Vec<u8> => Span<'a, 1>, |value| Span::new(value));
column!([const N: usize] [u8; N] => Span<'a, 1>, |value| Span::new(value));
column!([T: AsRef<str>] Json<T> => Span<'a, 2>, |value| Span::new(value.0.as_ref().as_bytes()));
column!([T: Column + ?Sized] &T => T::Cell<'a>, |value| (**value).cell());
column!([T: Column] Option<T> => Maybe<T::Cell<'a>>, |value| value.as_ref().map_or_else(Maybe::default, |value| Maybe(value.cell(), true)));

/// The fields and the size of the struct that the cells of a `T` make.
pub(crate) fn describe<'a, T: Row + 'a>() -> Result<(Vec<RawField>, usize)> {
    describe_cells::<T::Cells<'a>>(T::NAMES)
}

/// Equal for two rows exactly if their cells are alike.
#[inline(always)]
pub(crate) fn kind<'a, T: Row + 'a>() -> TypeId {
    TypeId::of::<<T::Cells<'a> as Cells>::Kind>()
}

pub(crate) fn describe_cells<C: Cells>(names: &[&str]) -> Result<(Vec<RawField>, usize)> {
    let mut fields = Vec::new();
    C::describe(0, &mut fields);
    if fields.len() != names.len() {
        return Err(Error::invalid(format!("the row has {} fields and {} names", fields.len(), names.len())));
    }
    fields.iter_mut().zip(names).for_each(|(field, name)| field.name = (*name).into());
    Ok((fields, size_of::<C>()))
}

/// One row, to be published with the layout that was described for `C` and with no other.
#[inline(always)]
pub(crate) fn lend<C: Cells>(cells: &C) -> RawRows<'_> {
    // SAFETY: cells are what they describe, and borrow what they point to.
    unsafe { RawRows::new(std::ptr::from_ref(cells).cast(), 0, 1, &[]) }
}

/// Room for the cells of as many rows as make a block.
pub(crate) struct CellRoom(MaybeUninit<[u64; STRUCT_BYTES / 8]>);

impl CellRoom {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    /// Like [`lend`], for as many rows from the start as fit. None if they are too few for a block.
    #[inline(always)]
    pub(crate) fn lend<'a, T: Row>(&'a mut self, rows: &'a [T]) -> Option<RawRows<'a>> {
        const { assert!(align_of::<T::Cells<'a>>() <= align_of::<Self>()) };
        let (first, size) = (self.0.as_mut_ptr().cast::<T::Cells<'a>>(), size_of::<T::Cells<'a>>());
        let rows = &rows[..rows.len().min(size_of::<Self>() / size)];
        // SAFETY: the room is aligned for cells, and holds that many. The rest is as in `lend`.
        (rows.len() >= FEWEST_ROWS).then(|| unsafe {
            rows.iter().enumerate().for_each(|(index, row)| first.add(index).write(row.cells()));
            RawRows::new(first.cast(), size, rows.len(), &[])
        })
    }
}
