//! Cells are small `repr(C)` values through which a Rust row lends its fields to staging.
//!
//! The layout is derived from the types of the cells, so it cannot disagree with them. From there on, a Rust
//! row takes the same path as a C struct.

use std::marker::PhantomData;
use std::mem::{MaybeUninit, offset_of};

use super::field::{FieldType, Form, Items, Nulls, RawField};
use super::host::{RawRows, Walker};
use crate::{Error, Result};

/// Only this module and `row` implement this trait, since staging trusts how cells describe themselves.
pub trait Sealed {}

/// One or more cells that lie side by side.
pub trait Cells: Sealed {
    /// A `'static` type that identifies the layout of these cells.
    type Static: 'static;

    /// Adds a nameless field for each cell. The first cell lies at `offset`.
    fn describe(offset: usize, fields: &mut Vec<RawField>);
}

/// A single cell.
pub trait OneCell: Sealed {
    /// A `'static` type that identifies the layout of this cell.
    type Static: 'static;

    /// The cell's field, with no name and at offset 0.
    fn field() -> RawField;
}

impl<C: OneCell> Cells for C {
    type Static = <C as OneCell>::Static;

    fn describe(offset: usize, fields: &mut Vec<RawField>) {
        fields.push(C::field().moved(offset));
    }
}

/// Two groups of cells, side by side.
#[repr(C)]
pub struct Pair<L, R>(pub L, pub R);

impl<L, R> Sealed for Pair<L, R> {}

impl<L: Cells, R: Cells> Cells for Pair<L, R> {
    type Static = Pair<L::Static, R::Static>;

    fn describe(offset: usize, fields: &mut Vec<RawField>) {
        L::describe(offset + offset_of!(Self, 0), fields);
        R::describe(offset + offset_of!(Self, 1), fields);
    }
}

/// The cell of an `Option`.
#[repr(C)]
pub struct OptionCell<C>(MaybeUninit<C>, bool);

impl<C> OptionCell<C> {
    #[inline(always)]
    pub(super) fn new(cell: Option<C>) -> Self {
        cell.map_or_else(|| Self(MaybeUninit::zeroed(), false), |cell| Self(MaybeUninit::new(cell), true))
    }
}

impl<C> Sealed for OptionCell<C> {}

impl<C: OneCell> OneCell for OptionCell<C> {
    type Static = OptionCell<<C as OneCell>::Static>;

    fn field() -> RawField {
        match C::field() {
            field @ RawField { nulls: Nulls::Never, .. } => {
                field.with_nulls(Nulls::ValidFlag(offset_of!(Self, 1)))
            }
            // In an `Option` of an `Option`, the inner flag is zero for both kinds of `None`, so it is
            // enough.
            field => field,
        }
    }
}

pub(crate) const TEXT: usize = 0;
pub(crate) const BYTES: usize = 1;
pub(crate) const JSON: usize = 2;

/// The cell of a string or a byte slice. `KIND` is `TEXT`, `BYTES` or `JSON`.
#[repr(C)]
pub struct SliceCell<'a, const KIND: usize>(*const u8, usize, PhantomData<&'a [u8]>);

impl<'a, const KIND: usize> SliceCell<'a, KIND> {
    #[inline(always)]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.as_ptr(), bytes.len(), PhantomData)
    }
}

impl<const KIND: usize> Sealed for SliceCell<'_, KIND> {}

impl<const KIND: usize> OneCell for SliceCell<'_, KIND> {
    type Static = SliceCell<'static, KIND>;

    fn field() -> RawField {
        let kind = match KIND {
            TEXT => FieldType::Text(Form::Slice),
            BYTES => FieldType::Bytes(Form::Slice),
            _ => FieldType::Json(Form::Slice),
        };
        RawField::new("", kind, 0)
    }
}

impl<C, const N: usize> Sealed for [C; N] {}

impl<C: OneCell, const N: usize> OneCell for [C; N] {
    type Static = [<C as OneCell>::Static; N];

    fn field() -> RawField {
        let (items, stride) = (Items::Array(N), size_of::<C>());
        RawField::new("", FieldType::List { items, stride, item: C::field().into() }, 0)
    }
}

/// The cell of a list whose walker yields cells `C`, or of a map whose walker yields an [`MapEntryCell`] of
/// `C`.
#[repr(C)]
pub struct WalkCell<'a, C, const IS_MAP: bool>(Walker, PhantomData<&'a ()>, PhantomData<fn() -> C>);

/// The cells of a map's key and value.
pub(super) type MapEntryCell<'a, C> = Pair<SliceCell<'a, TEXT>, C>;

impl<C, const IS_MAP: bool> WalkCell<'_, C, IS_MAP> {
    /// # Safety
    /// The walker may be called for the lifetime of the cell, and yields the cells that the cell's type
    /// names.
    #[inline(always)]
    pub(super) unsafe fn new(walker: Walker) -> Self {
        Self(walker, PhantomData, PhantomData)
    }
}

impl<C, const IS_MAP: bool> Sealed for WalkCell<'_, C, IS_MAP> {}

impl<C: OneCell, const IS_MAP: bool> OneCell for WalkCell<'_, C, IS_MAP> {
    type Static = WalkCell<'static, <C as OneCell>::Static, IS_MAP>;

    fn field() -> RawField {
        let kind = if IS_MAP {
            let (key, value) = (SliceCell::<TEXT>::field(), C::field().moved(offset_of!(MapEntryCell<C>, 1)));
            let stride = size_of::<MapEntryCell<C>>();
            FieldType::Map { items: Items::Walk, stride, key: key.into(), value: value.into() }
        } else {
            FieldType::List { items: Items::Walk, stride: size_of::<C>(), item: C::field().into() }
        };
        RawField::new("", kind, 0)
    }
}

/// Returns a field for each cell, named in order from `names`. Any further fields stay nameless.
pub(super) fn named_fields<C: Cells>(names: &[&str]) -> Vec<RawField> {
    let mut fields = Vec::new();
    C::describe(0, &mut fields);
    fields.iter_mut().zip(names).for_each(|(field, name)| field.name = (*name).into());
    fields
}

/// Returns the fields and the size of the struct that the cells form.
pub(crate) fn describe_cells<C: Cells>(names: &[&str]) -> Result<(Vec<RawField>, usize)> {
    let fields = named_fields::<C>(names);
    if fields.len() != names.len() {
        return Err(Error::invalid(format!("the row has {} fields and {} names", fields.len(), names.len())));
    }
    Ok((fields, size_of::<C>()))
}

/// Presents `cells` as one row. It must be published with the layout that was described for `C`.
#[inline(always)]
pub(crate) fn lend<C: Cells>(cells: &C) -> RawRows<'_> {
    // SAFETY: The cells match their own description, and they borrow the memory that they point to.
    unsafe { RawRows::new(std::ptr::from_ref(cells).cast(), 0, 1, &[]) }
}
