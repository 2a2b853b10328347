//! Rust structs as rows, with no offsets and no `unsafe` in the user's code.

use std::any::TypeId;
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow_schema::TimeUnit;

use super::block::{FEWEST_ROWS, STRUCT_BYTES};
use super::cells::{
    BYTES, Cells, JSON, OneCell, OptionCell, Pair, Sealed, SliceCell, TEXT, WalkCell, describe_cells,
    named_fields,
};
use super::field::{FieldType, Integer, RawField};
use super::host::{RawRows, Visit, Walker};
use crate::Result;

/// A struct that can be published. Derive it.
///
/// A field may be `bool`, an integer, a float, text (`String`, `&str`, `Box<str>`, `Arc<str>`,
/// `Cow<str>`), bytes (`Vec<u8>`, `&[u8]`, `[u8; N]`), [`Timestamp`], `SystemTime`, [`Json`], or an
/// `Option` of one of those. `#[row(rename = "name")]` names its column, and `#[row(skip)]` leaves
/// it out.
///
/// It may also be a [`Decimal`], [`Decimal128`], [`Uuid`], [`Date`] or `Duration`, or another struct that
/// derives `Row`. An enum whose variants have no fields may derive it too, and its column has their
/// names. An array, a slice or a `Vec` of any of these is a list, and a `HashMap` or a `BTreeMap` with
/// text keys is a map.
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
    /// A field that is itself a `SystemTime` refuses such a time instead.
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

/// A number of up to 18 digits, of which the last `SCALE` follow the point: `Decimal::<2>(1999)` is 19.99.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Decimal<const SCALE: u8>(pub i64);

/// Like [`Decimal`], with up to 38 digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Decimal128<const SCALE: u8>(pub i128);

/// The bytes of a UUID, in the order of its text form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Uuid(pub [u8; 16]);

/// Days since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Date(pub i32);

/// A type that a row's field may have.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a column",
    note = "see the documentation of `Row` for the types that can, or add `#[row(skip)]`"
)]
pub trait Column {
    /// The cell through which a value of this type is lent.
    type Cell<'a>: OneCell
    where
        Self: 'a;
    /// Lends the value.
    fn cell(&self) -> Self::Cell<'_>;
}

/// A type that the items of a list may have: every column type but `u8`, whose slices are binary values.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an item of a list",
    note = "see the documentation of `Row` for the types that can, or add `#[row(skip)]`"
)]
pub trait Item: Column + Sized {
    /// Passes the cells of all the items to `visit`, and stops when `visit` returns false.
    #[inline]
    fn lend_all<'a>(items: &'a [Self], mut visit: impl FnMut(&[Self::Cell<'a>]) -> bool) -> bool {
        items.iter().all(|item| visit(&[item.cell()]))
    }
}

/// An enum that derives `Row`.
pub trait Variants {
    /// The name of each variant, in order.
    const NAMES: &'static [&'static str];
}

/// The cell of an enum: the index of its variant.
#[repr(transparent)]
pub struct Variant<E>(pub u32, pub PhantomData<fn() -> E>);

impl<E> Sealed for Variant<E> {}

impl<E: Variants> OneCell for Variant<E> {
    type Static = Variant<()>;

    fn field() -> RawField {
        let names = (0..).zip(E::NAMES.iter().map(|&name| name.into())).collect();
        RawField::new("", FieldType::Enum { integer: Integer { bytes: 4, signed: false }, names }, 0)
    }
}

/// The cell of a struct inside a row.
#[repr(transparent)]
pub struct StructCell<'a, T: Row + 'a>(pub T::Cells<'a>);

impl<'a, T: Row + 'a> Sealed for StructCell<'a, T> {}

impl<'a, T: Row + 'a> OneCell for StructCell<'a, T> {
    type Static = (<T::Cells<'a> as Cells>::Static,);

    fn field() -> RawField {
        let fields = named_fields::<T::Cells<'a>>(T::NAMES);
        RawField::new("", FieldType::Struct { fields, size: size_of::<Self>() }, 0)
    }
}

/// The cell of a time or a duration in nanoseconds. A value that does not fit is saturated.
#[repr(transparent)]
pub struct Nanos<const IS_DURATION: bool>(i64);

impl<const IS_DURATION: bool> Sealed for Nanos<IS_DURATION> {}

impl<const IS_DURATION: bool> OneCell for Nanos<IS_DURATION> {
    type Static = Self;

    fn field() -> RawField {
        let kind = if IS_DURATION { FieldType::Duration } else { FieldType::Timestamp };
        let mut field = RawField::new("", kind(TimeUnit::Nanosecond), 0);
        field.notes.saturates = true;
        field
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

/// Implements `Column` and `Item` for a type.
macro_rules! item {
    ([$($generics:tt)*] $type:ty => $($rest:tt)+) => {
        column!([$($generics)*] $type => $($rest)+);
        impl<$($generics)*> Item for $type {}
    };
}

/// Implements `Column` for a type that is its own cell.
macro_rules! scalar {
    ([$($generics:tt)*] $type:ty => $kind:expr) => {
        impl<$($generics)*> Sealed for $type {}
        impl<$($generics)*> OneCell for $type {
            type Static = Self;

            fn field() -> RawField {
                RawField::new("", $kind, 0)
            }
        }
        column!([$($generics)*] $type => $type, |value| *value);
    };
}

/// Implements `Column` and `Item` for types that are their own cells, so that a slice is lent whole.
macro_rules! scalars {
    ($([$($generics:tt)*] $type:ty => $kind:expr,)+) => {$(
        scalar!([$($generics)*] $type => $kind);
        impl<$($generics)*> Item for $type {
            #[inline]
            fn lend_all<'a>(items: &'a [Self], mut visit: impl FnMut(&[Self::Cell<'a>]) -> bool) -> bool {
                visit(items)
            }
        }
    )+};
}

scalar!([] u8 => FieldType::U8);
scalars! {
    [] bool => FieldType::Bool, [] f32 => FieldType::F32, [] f64 => FieldType::F64,
    [] i8 => FieldType::I8, [] i16 => FieldType::I16, [] i32 => FieldType::I32, [] i64 => FieldType::I64,
    [] u16 => FieldType::U16, [] u32 => FieldType::U32, [] u64 => FieldType::U64,
    [] Timestamp => FieldType::Timestamp(TimeUnit::Nanosecond),
    [] Uuid => FieldType::Uuid, [] Date => FieldType::Date,
    [const SCALE: u8] Decimal<SCALE> => FieldType::Decimal64 { precision: 18, scale: SCALE },
    [const SCALE: u8] Decimal128<SCALE> => FieldType::Decimal128 { precision: 38, scale: SCALE },
}
item!([] usize => u64, |value| *value as u64);
item!([] isize => i64, |value| *value as i64);
item!([] SystemTime => Nanos<false>, |value| Nanos(Timestamp::from(*value).0));
item!([] Duration => Nanos<true>, |value| Nanos(value.as_nanos().try_into().unwrap_or(i64::MAX)));
column!([] str => SliceCell<'a, TEXT>, |value| SliceCell::new(value.as_bytes()));
item!([] String => SliceCell<'a, TEXT>, |value| value.as_str().cell());
item!([] Cow<'_, str> => SliceCell<'a, TEXT>, |value| (**value).cell());
column!([] [u8] => SliceCell<'a, BYTES>, |value| SliceCell::new(value));
item!([] Vec<u8> => SliceCell<'a, BYTES>, |value| SliceCell::new(value));
item!([const N: usize] [u8; N] => SliceCell<'a, BYTES>, |value| SliceCell::new(value));
item!([T: AsRef<str>] Json<T> => SliceCell<'a, JSON>, |value| SliceCell::new(value.0.as_ref().as_bytes()));
item!([T: Column + ?Sized] &T => T::Cell<'a>, |value| (**value).cell());
item!([T: Column + ?Sized] Box<T> => T::Cell<'a>, |value| (**value).cell());
item!([T: Column + ?Sized] Arc<T> => T::Cell<'a>, |value| (**value).cell());
item!([T: Column] Option<T> => OptionCell<T::Cell<'a>>, |value| OptionCell::new(value.as_ref().map(T::cell)));
item!([T: Item, const N: usize] [T; N] => [T::Cell<'a>; N], |value| std::array::from_fn(|at| value[at].cell()));
column!([T: Item] [T] => WalkCell<'a, T::Cell<'a>, false>, |value| lend_list(value));
item!([T: Item] Vec<T> => WalkCell<'a, T::Cell<'a>, false>, |value| lend_list(value));
item!([K: AsRef<str>, V: Column, S] HashMap<K, V, S> => WalkCell<'a, V::Cell<'a>, true>, |value| lend_map(value));
item!([K: AsRef<str>, V: Column] BTreeMap<K, V> => WalkCell<'a, V::Cell<'a>, true>, |value| lend_map(value));

#[inline(always)]
fn lend_list<'a, T: Item>(items: &'a [T]) -> WalkCell<'a, T::Cell<'a>, false> {
    unsafe extern "C-unwind" fn walk<T: Item>(
        data: *const c_void,
        length: usize,
        visit: Visit,
        state: *mut c_void,
    ) {
        // SAFETY: `data` and `length` describe the slice that the cell borrows, and `visit` expects cells of
        // `T`.
        unsafe {
            let items = std::slice::from_raw_parts(data.cast::<T>(), length);
            T::lend_all(items, |cells| visit(state, cells.as_ptr().cast(), cells.len()));
        }
    }
    // SAFETY: the walk gives the cells of `T`, and the slice is borrowed for as long as the cell lives.
    unsafe { WalkCell::new(Walker { data: items.as_ptr().cast(), length: items.len(), walk: walk::<T> }) }
}

#[inline(always)]
fn lend_map<'a, M, K: AsRef<str> + 'a, V: Column + 'a>(map: &'a M) -> WalkCell<'a, V::Cell<'a>, true>
where
    &'a M: IntoIterator<Item = (&'a K, &'a V)>,
{
    unsafe extern "C-unwind" fn walk<'a, M: 'a, K: AsRef<str> + 'a, V: Column + 'a>(
        data: *const c_void,
        _: usize,
        visit: Visit,
        state: *mut c_void,
    ) where
        &'a M: IntoIterator<Item = (&'a K, &'a V)>,
    {
        // SAFETY: `data` points to the map that the cell borrows, and `visit` expects entries with cells of
        // `V`.
        unsafe {
            (&*data.cast::<M>()).into_iter().all(|(key, value)| {
                let entry = Pair(key.as_ref().cell(), value.cell());
                visit(state, std::ptr::from_ref(&entry).cast(), 1)
            });
        }
    }
    // SAFETY: the walk gives entries with the cells of `V`, and the map is borrowed for as long as the cell
    // lives.
    unsafe {
        WalkCell::new(Walker { data: std::ptr::from_ref(map).cast(), length: 0, walk: walk::<M, K, V> })
    }
}

/// Returns the fields and the size of the struct that the cells of a `T` form.
pub(crate) fn describe<'a, T: Row + 'a>() -> Result<(Vec<RawField>, usize)> {
    describe_cells::<T::Cells<'a>>(T::NAMES)
}

/// An identifier that is equal for two row types only if their cells have the same layout.
#[inline(always)]
pub(crate) fn kind<'a, T: Row + 'a>() -> TypeId {
    TypeId::of::<<T::Cells<'a> as Cells>::Static>()
}

/// Stack memory for the cells of as many rows as go into one block.
pub(crate) struct CellBuffer(MaybeUninit<[u128; STRUCT_BYTES / 16]>);

impl CellBuffer {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    /// Writes the cells of as many leading rows as fit. Returns `None` if they are too few for a block.
    #[inline(always)]
    pub(crate) fn lend<'a, T: Row>(&'a mut self, rows: &'a [T]) -> Option<RawRows<'a>> {
        const { assert!(align_of::<T::Cells<'a>>() <= align_of::<Self>()) };
        let (first, size) = (self.0.as_mut_ptr().cast::<T::Cells<'a>>(), size_of::<T::Cells<'a>>());
        let rows = &rows[..rows.len().min(size_of::<Self>() / size.max(1))];
        // SAFETY: The memory is aligned for cells, and is large enough for these rows. The cells match their
        // own description, and they borrow the memory that they point to.
        (rows.len() >= FEWEST_ROWS).then(|| unsafe {
            rows.iter().enumerate().for_each(|(index, row)| first.add(index).write(row.cells()));
            RawRows::new(first.cast(), size, rows.len(), &[])
        })
    }
}
