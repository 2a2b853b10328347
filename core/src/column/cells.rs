//! Cells: small `repr(C)` values in which a Rust row lends its fields.
//!
//! The layout is read from the cells' types, so it cannot disagree with them, and from there a Rust
//! row takes the same path as a C struct.

use std::marker::PhantomData;
use std::mem::{MaybeUninit, offset_of};

use super::field::Items;
use super::field::{FieldType, Form, Nulls, RawField};
use super::host::RawRows;
use super::host::Walker;
use crate::{Error, Result};

/// Only this module and `row` implement it, since staging trusts what cells say of themselves.
pub trait Sealed {}

/// Cells that lie side by side.
pub trait Cells: Sealed {
    /// A type that stands for these cells, and does not borrow.
    type Kind: 'static;

    /// Adds a nameless field for each cell, given that the first lies at `offset`.
    fn describe(offset: usize, fields: &mut Vec<RawField>);
}

/// A single cell.
pub trait OneCell: Sealed {
    /// A type that stands for this cell, and does not borrow.
    type Kind: 'static;

    /// Its nameless field, at offset 0.
    fn field() -> RawField;
}

impl<C: OneCell> Cells for C {
    type Kind = <C as OneCell>::Kind;

    fn describe(offset: usize, fields: &mut Vec<RawField>) {
        fields.push(C::field().moved(offset));
    }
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
#[repr(C)]
pub struct Maybe<C>(MaybeUninit<C>, bool);

impl<C> Maybe<C> {
    #[inline(always)]
    pub(super) fn new(cell: Option<C>) -> Self {
        cell.map_or_else(|| Self(MaybeUninit::zeroed(), false), |cell| Self(MaybeUninit::new(cell), true))
    }
}

impl<C> Sealed for Maybe<C> {}

impl<C: OneCell> OneCell for Maybe<C> {
    type Kind = Maybe<<C as OneCell>::Kind>;

    fn field() -> RawField {
        match C::field() {
            field @ RawField { nulls: Nulls::Never, .. } => {
                field.with_nulls(Nulls::ValidFlag(offset_of!(Self, 1)))
            }
            // In an `Option` of an `Option`, the inner flag is zero for both kinds of `None`.
            field => field,
        }
    }
}

/// The cell of text (0), bytes (1) or JSON (2).
#[repr(C)]
pub struct Span<'a, const KIND: usize>(*const u8, usize, PhantomData<&'a [u8]>);

impl<'a, const KIND: usize> Span<'a, KIND> {
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.as_ptr(), bytes.len(), PhantomData)
    }
}

impl<const KIND: usize> Sealed for Span<'_, KIND> {}

impl<const KIND: usize> OneCell for Span<'_, KIND> {
    type Kind = Span<'static, KIND>;

    fn field() -> RawField {
        RawField::new("", [FieldType::Text, FieldType::Bytes, FieldType::Json][KIND](Form::Slice), 0)
    }
}

impl<C, const N: usize> Sealed for [C; N] {}

impl<C: OneCell, const N: usize> OneCell for [C; N] {
    type Kind = [<C as OneCell>::Kind; N];

    fn field() -> RawField {
        let (items, stride) = (Items::Array(N), size_of::<C>());
        RawField::new("", FieldType::List { items, stride, item: C::field().into() }, 0)
    }
}

/// The cell of a list whose walk gives cells `C`, or of a map whose walk gives [`Entry`]s with them.
#[repr(C)]
pub struct Walk<'a, C, const IS_MAP: bool>(Walker, PhantomData<&'a ()>, PhantomData<fn() -> C>);

/// A map's key and value.
pub(super) type Entry<'a, C> = Pair<Span<'a, 0>, C>;

impl<C, const IS_MAP: bool> Walk<'_, C, IS_MAP> {
    /// # Safety
    /// For the cell's lifetime the walker may be walked, and gives what the cell's type says.
    #[inline(always)]
    pub(super) unsafe fn new(walker: Walker) -> Self {
        Self(walker, PhantomData, PhantomData)
    }
}

impl<C, const IS_MAP: bool> Sealed for Walk<'_, C, IS_MAP> {}

impl<C: OneCell, const IS_MAP: bool> OneCell for Walk<'_, C, IS_MAP> {
    type Kind = Walk<'static, <C as OneCell>::Kind, IS_MAP>;

    fn field() -> RawField {
        let kind = if IS_MAP {
            let (key, value) = (Span::<0>::field(), C::field().moved(offset_of!(Entry<C>, 1)));
            let stride = size_of::<Entry<C>>();
            FieldType::Map { items: Items::Walk, stride, key: key.into(), value: value.into() }
        } else {
            FieldType::List { items: Items::Walk, stride: size_of::<C>(), item: C::field().into() }
        };
        RawField::new("", kind, 0)
    }
}

/// A field for each cell, with `names` for as long as they last.
pub(super) fn named_fields<C: Cells>(names: &[&str]) -> Vec<RawField> {
    let mut fields = Vec::new();
    C::describe(0, &mut fields);
    fields.iter_mut().zip(names).for_each(|(field, name)| field.name = (*name).into());
    fields
}

/// The fields and the size of the struct that the cells make.
pub(crate) fn describe_cells<C: Cells>(names: &[&str]) -> Result<(Vec<RawField>, usize)> {
    let fields = named_fields::<C>(names);
    if fields.len() != names.len() {
        return Err(Error::invalid(format!("the row has {} fields and {} names", fields.len(), names.len())));
    }
    Ok((fields, size_of::<C>()))
}

/// One row, to be published with the layout that was described for `C` and with no other.
#[inline(always)]
pub(crate) fn lend<C: Cells>(cells: &C) -> RawRows<'_> {
    // SAFETY: cells are what they describe, and borrow what they point to.
    unsafe { RawRows::new(std::ptr::from_ref(cells).cast(), 0, 1, &[]) }
}
