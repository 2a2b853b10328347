//! Rust structs as rows, with no offsets and no `unsafe` in the user's code.

use std::any::TypeId;
use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::SystemTime;

use arrow_schema::TimeUnit;

use super::block::{FEWEST_ROWS, STRUCT_BYTES};
use super::cells::{Cells, Maybe, OneCell, Sealed, Span, describe_cells};
use super::field::{FieldType, RawField};
use super::host::RawRows;
use crate::Result;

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

/// A column that may be an item of a list too.
macro_rules! item {
    ([$($generics:tt)*] $type:ty => $($rest:tt)+) => {
        column!([$($generics)*] $type => $($rest)+);
    };
}

/// A type that is its own cell.
macro_rules! scalar {
    ([$($generics:tt)*] $type:ty => $kind:expr) => {
        impl<$($generics)*> Sealed for $type {}
        impl<$($generics)*> OneCell for $type {
            type Kind = Self;

            fn field() -> RawField {
                RawField::new("", $kind, 0)
            }
        }
        column!([$($generics)*] $type => $type, |value| *value);
    };
}

/// Scalars whose lists are lent as they lie.
macro_rules! scalars {
    ($([$($generics:tt)*] $type:ty => $kind:expr,)+) => {$(
        scalar!([$($generics)*] $type => $kind);
    )+};
}

scalar!([] u8 => FieldType::U8);
scalars! {
    [] bool => FieldType::Bool, [] f32 => FieldType::F32, [] f64 => FieldType::F64,
    [] i8 => FieldType::I8, [] i16 => FieldType::I16, [] i32 => FieldType::I32, [] i64 => FieldType::I64,
    [] u16 => FieldType::U16, [] u32 => FieldType::U32, [] u64 => FieldType::U64,
    [] Timestamp => FieldType::Timestamp(TimeUnit::Nanosecond),
}
item!([] usize => u64, |value| *value as u64);
item!([] isize => i64, |value| *value as i64);
item!([] SystemTime => Timestamp, |value| (*value).into());
column!([] str => Span<'a, 0>, |value| Span::new(value.as_bytes()));
item!([] String => Span<'a, 0>, |value| value.as_str().cell());
item!([] Cow<'_, str> => Span<'a, 0>, |value| (**value).cell());
column!([] [u8] => Span<'a, 1>, |value| Span::new(value));
item!([] Vec<u8> => Span<'a, 1>, |value| Span::new(value));
item!([const N: usize] [u8; N] => Span<'a, 1>, |value| Span::new(value));
item!([T: AsRef<str>] Json<T> => Span<'a, 2>, |value| Span::new(value.0.as_ref().as_bytes()));
item!([T: Column + ?Sized] &T => T::Cell<'a>, |value| (**value).cell());
item!([T: Column + ?Sized] Box<T> => T::Cell<'a>, |value| (**value).cell());
item!([T: Column + ?Sized] Arc<T> => T::Cell<'a>, |value| (**value).cell());
item!([T: Column] Option<T> => Maybe<T::Cell<'a>>, |value| Maybe::new(value.as_ref().map(T::cell)));

/// The fields and the size of the struct that the cells of a `T` make.
pub(crate) fn describe<'a, T: Row + 'a>() -> Result<(Vec<RawField>, usize)> {
    describe_cells::<T::Cells<'a>>(T::NAMES)
}

/// Equal for two rows only if their cells lie alike.
#[inline(always)]
pub(crate) fn kind<'a, T: Row + 'a>() -> TypeId {
    TypeId::of::<<T::Cells<'a> as Cells>::Kind>()
}

/// Room for the cells of as many rows as make a block.
pub(crate) struct CellRoom(MaybeUninit<[u128; STRUCT_BYTES / 16]>);

impl CellRoom {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    /// Lends as many rows from the start as fit. None if they are too few for a block.
    #[inline(always)]
    pub(crate) fn lend<'a, T: Row>(&'a mut self, rows: &'a [T]) -> Option<RawRows<'a>> {
        const { assert!(align_of::<T::Cells<'a>>() <= align_of::<Self>()) };
        let (first, size) = (self.0.as_mut_ptr().cast::<T::Cells<'a>>(), size_of::<T::Cells<'a>>());
        let rows = &rows[..rows.len().min(size_of::<Self>() / size.max(1))];
        // SAFETY: the room is aligned for cells, and holds that many. Cells are what they describe, and
        // borrow what they point to.
        (rows.len() >= FEWEST_ROWS).then(|| unsafe {
            rows.iter().enumerate().for_each(|(index, row)| first.add(index).write(row.cells()));
            RawRows::new(first.cast(), size, rows.len(), &[])
        })
    }
}
