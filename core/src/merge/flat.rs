//! The copy kernels: values of one width, offsets, and text.
//!
//! Each kernel takes the row `at` which the input starts, and first pads its buffer up to that row. `growth`
//! is the expected size of the column as a multiple of this input, so that memory is allocated once.

use arrow_array::cast::AsArray;
use arrow_array::types::{ByteArrayType, GenericBinaryType, GenericStringType};
use arrow_array::{Array, ArrayRef, OffsetSizeTrait, downcast_primitive, make_array};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::bits::Validity;
use super::mismatch::{MergeCheck, Mismatch, arrow_error};
use super::prefetch::{prefetch, prefetch_past};
use super::size::{MAX_OFFSET, null_width, span};
use crate::Result;
use crate::pool::Bytes;

/// The most bytes that a buffer allocates in advance.
const MAX_ESTIMATE: usize = 32 << 20;

/// Pooled bytes whose first allocation is an estimate of their final size.
#[derive(Default)]
struct PresizedBytes {
    bytes: Bytes,
    estimate: usize,
}

impl PresizedBytes {
    /// Returns the buffer, to which `more` bytes are about to be added. The first call reserves the estimate.
    #[inline]
    fn reserve_for(&mut self, more: usize, growth: usize) -> &mut Bytes {
        if self.estimate == 0 {
            self.estimate = more.saturating_mul(growth).min(MAX_ESTIMATE);
            self.bytes.reserve(self.estimate);
        }
        &mut self.bytes
    }

    fn finish(self) -> Buffer {
        // A batch may wait long in a queue, so it must not hold much more memory than is counted for it.
        if self.bytes.len() < self.estimate / 4 {
            Buffer::from(&*self.bytes)
        } else {
            self.bytes.into_buffer()
        }
    }
}

/// The buffers of an array that a kernel reads. One downcast yields them all, whereas each method of `dyn
/// Array` would be a virtual call.
struct ArrayParts<'a, O> {
    len: usize,
    nulls: Option<&'a NullBuffer>,
    offsets: &'a [O],
    data: &'a [u8],
}

/// Downcasts an array. Returns `None` for an array of another type, which can only be `Null`.
type Downcast<O> = fn(&dyn Array) -> Option<ArrayParts<'_, O>>;

impl<'a, O> ArrayParts<'a, O> {
    #[inline]
    fn of(array: &'a impl Array, offsets: &'a [O], data: &'a [u8]) -> Self {
        Self { len: array.len(), nulls: array.nulls(), offsets, data }
    }

    #[inline]
    fn prefetch(&self) {
        self.nulls.inspect(|nulls| prefetch(nulls.validity()));
        prefetch(self.data);
    }
}

/// Values of one width.
pub(super) struct FixedWidthValues {
    width: usize,
    read: Downcast<()>,
    values: PresizedBytes,
}

impl FixedWidthValues {
    pub(super) fn new(data_type: &DataType) -> Option<Self> {
        macro_rules! reader {
            ($t:ty) => {
                |array| array.as_primitive_opt::<$t>().map(|a| ArrayParts::of(a, &[], a.values().inner()))
            };
        }
        let read: Downcast<()> = downcast_primitive! {
            data_type => (reader),
            DataType::FixedSizeBinary(_) => {
                |array| array.as_fixed_size_binary_opt().map(|a| ArrayParts::of(a, &[], a.value_data()))
            }
            _ => return None,
        };
        Some(Self { width: null_width(data_type), read, values: PresizedBytes::default() })
    }

    pub(super) fn value<'a>(&self, array: &'a dyn Array, row: usize) -> Option<&'a [u8]> {
        Some(&(self.read)(array)?.data[row * self.width..][..self.width])
    }

    /// Returns `None` for an array of type `Null`.
    #[inline]
    pub(super) fn check(&self, array: &dyn Array) -> Option<MergeCheck> {
        (self.read)(array)?.prefetch();
        Some(Ok(()))
    }

    #[inline]
    pub(super) fn append(&mut self, at: usize, array: &dyn Array, valid: &mut Validity, growth: usize) {
        let Some(ArrayParts { len, nulls, data, .. }) = (self.read)(array) else { return };
        let bytes = self.values.reserve_for(len * self.width, growth);
        pad(bytes, at * self.width);
        bytes.extend(&data[..len * self.width]);
        prefetch_past(bytes.end());
        valid.append(at, len, nulls, growth);
    }

    /// Appends integers that fit the width.
    pub(super) fn append_keys(&mut self, at: usize, keys: &[usize], growth: usize) {
        let bytes = self.values.reserve_for(keys.len() * self.width, growth);
        pad(bytes, at * self.width);
        match self.width {
            1 => extend_mapped(bytes, keys, |key| key as u8),
            2 => extend_mapped(bytes, keys, |key| key as u16),
            4 => extend_mapped(bytes, keys, |key| key as u32),
            _ => extend_mapped(bytes, keys, |key| key as u64),
        }
    }

    pub(super) fn finish(mut self, len: usize) -> Buffer {
        pad(&mut self.values.bytes, len * self.width);
        self.values.finish()
    }
}

#[inline]
fn pad(bytes: &mut Bytes, len: usize) {
    if bytes.len() < len {
        bytes.fill(0, len - bytes.len());
    }
}

#[inline]
fn extend_mapped<T: Copy, U: ArrowNativeType>(bytes: &mut Bytes, from: &[T], map: impl Fn(T) -> U) {
    bytes.reserve(from.len() * size_of::<U>());
    let to = bytes.end().cast::<U>();
    // SAFETY: room for one `U` per value was reserved, and each is written before the advance.
    unsafe {
        from.iter().enumerate().for_each(|(index, &value)| to.add(index).write_unaligned(map(value)));
        bytes.advance(from.len() * size_of::<U>());
    }
}

/// The start offset of each row of a list or a text column. All calls on one value use the same `O`.
#[derive(Default)]
pub(super) struct OffsetBuilder {
    starts: PresizedBytes,
    end: usize,
}

impl OffsetBuilder {
    pub(super) fn end(&self) -> usize {
        self.end
    }

    /// Refuses rows that would overflow the offsets. `what` names the unit of the offsets for the error.
    #[inline]
    pub(super) fn check<O: OffsetSizeTrait>(&self, offsets: &[O], what: &str) -> MergeCheck {
        let most = if O::IS_LARGE { isize::MAX as usize } else { MAX_OFFSET };
        if span(offsets) > most - self.end { Err(Mismatch::overflow(most, what)) } else { Ok(()) }
    }

    #[inline]
    fn pad<O: OffsetSizeTrait>(&mut self, entries: usize) {
        let (bytes, end) = (&mut self.starts.bytes, O::usize_as(self.end));
        let missing = entries - bytes.len() / size_of::<O>();
        // A vector of `()` allocates nothing, and only sets the number of entries.
        extend_mapped(bytes, &vec![(); missing], |()| end);
    }

    #[inline]
    pub(super) fn append<O: OffsetSizeTrait>(&mut self, at: usize, offsets: &[O], growth: usize) {
        self.starts.reserve_for(size_of_val(offsets), growth);
        self.pad::<O>(at);
        let shift = O::usize_as(self.end) - offsets[0];
        extend_mapped(&mut self.starts.bytes, &offsets[..offsets.len() - 1], |start| start + shift);
        prefetch_past(self.starts.bytes.end());
        self.end += span(offsets);
    }

    pub(super) fn finish<O: OffsetSizeTrait>(mut self, len: usize) -> Buffer {
        self.pad::<O>(len + 1);
        self.starts.finish()
    }
}

/// Text or bytes.
pub(super) struct TextValues<O> {
    offsets: OffsetBuilder,
    data: PresizedBytes,
    read: Downcast<O>,
}

impl<O: OffsetSizeTrait> TextValues<O> {
    pub(super) fn new(data_type: &DataType) -> Option<Self> {
        Self::of::<GenericStringType<O>>(data_type).or_else(|| Self::of::<GenericBinaryType<O>>(data_type))
    }

    fn of<T: ByteArrayType<Offset = O>>(data_type: &DataType) -> Option<Self> {
        let read: Downcast<O> =
            |array| array.as_bytes_opt::<T>().map(|a| ArrayParts::of(a, a.value_offsets(), a.value_data()));
        (*data_type == T::DATA_TYPE).then(|| Self {
            offsets: OffsetBuilder::default(),
            data: PresizedBytes::default(),
            read,
        })
    }

    pub(super) fn value<'a>(&self, array: &'a dyn Array, row: usize) -> Option<&'a [u8]> {
        let ArrayParts { offsets, data, .. } = (self.read)(array)?;
        Some(&data[offsets[row].as_usize()..offsets[row + 1].as_usize()])
    }

    /// Returns `None` for an array of type `Null`.
    #[inline]
    pub(super) fn check(&self, array: &dyn Array) -> Option<MergeCheck> {
        let parts = (self.read)(array)?;
        parts.prefetch();
        prefetch(parts.offsets);
        // The whole buffer usually fits, and then the offsets need not be loaded from memory yet.
        let fits = self.offsets.end + parts.data.len() <= MAX_OFFSET;
        Some(if fits { Ok(()) } else { self.offsets.check(parts.offsets, "bytes") })
    }

    #[inline]
    pub(super) fn append(&mut self, at: usize, array: &dyn Array, valid: &mut Validity, growth: usize) {
        let Some(ArrayParts { len, nulls, offsets, data }) = (self.read)(array) else { return };
        self.offsets.append(at, offsets, growth);
        let bytes = self.data.reserve_for(span(offsets), growth);
        bytes.extend(&data[offsets[0].as_usize()..][..span(offsets)]);
        prefetch_past(bytes.end());
        valid.append(at, len, nulls, growth);
    }

    pub(super) fn finish(self, len: usize) -> Vec<Buffer> {
        vec![self.offsets.finish::<O>(len), self.data.finish()]
    }
}

/// Builds an array from the buffers that the kernels wrote. Only debug builds validate it.
///
/// # Safety
/// The buffers and the child come from a column that took only arrays which `data_type` covers, and whose
/// offsets and keys were checked to fit.
pub(super) unsafe fn assemble(
    data_type: &DataType,
    len: usize,
    nulls: Option<NullBuffer>,
    buffers: Vec<Buffer>,
    child: Option<ArrayRef>,
) -> Result<ArrayRef> {
    let children = child.iter().map(|child| child.to_data()).collect();
    let builder = ArrayData::builder(data_type.clone()).len(len).nulls(nulls).buffers(buffers);
    // SAFETY: whole values were copied from valid arrays of this type, and gaps are empty or zero.
    let builder = unsafe { builder.child_data(children).skip_validation(!cfg!(debug_assertions)) };
    builder.build().map(make_array).map_err(arrow_error)
}
