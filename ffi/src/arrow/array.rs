//! Importing a host's array.
//!
//! When a parent array is a slice, the slice is passed down to its children. So only the rows that
//! are used are validated or copied, and the result has no offset that a later reader could apply
//! twice or forget.

use std::fmt::Display;
use std::ops::Range;
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use arrow_array::ffi::FFI_ArrowArray;
use arrow_array::{OffsetSizeTrait, RecordBatch, RecordBatchOptions, UnionArray, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow_data::{ArrayData, BufferSpec, layout};
use arrow_schema::{DataType, Field, SchemaRef, UnionMode};
use millpond_core::{Error, ErrorKind, Result};

use super::null_text::with_empty_nulls;
use super::structs::{ArrowArray, entry};

const MAX_ROWS: usize = i32::MAX as usize;
/// The most items that one array may have, including its offset. Below this limit, an item count
/// times an item width cannot overflow.
const MAX_ITEMS: u64 = 1 << 32;
/// The most bytes that all the buffers of one batch may have together.
const MAX_BYTES: u64 = 64 << 30;

fn invalid_array(fault: impl Display) -> Error {
    Error::new(ErrorKind::Invalid, fault.to_string())
}

fn over_limit(most: impl Display, what: &str) -> Error {
    Error::new(ErrorKind::Limit, format!("it has more than the limit of {most} {what}"))
}

/// Validates and imports a record batch. With an `owner`, the batch's buffers point into the host's
/// memory and keep the owner alive. Without one, the buffers are copies.
///
/// # Safety
/// Each pointer reachable from `array` is null, or valid as the C Data Interface specifies.
pub(super) unsafe fn import(
    array: &ArrowArray,
    schema: SchemaRef,
    owner: Option<&Arc<FFI_ArrowArray>>,
) -> Result<RecordBatch> {
    let mut importer = Importer { owner, bytes: 0 };
    let batch =
        CheckedArray::new(Some(array), &DataType::Struct(schema.fields().clone()), None).and_then(|root| {
            if root.rows.len() > MAX_ROWS {
                return Err(over_limit(MAX_ROWS, "rows"));
            }
            if importer.nulls(&root)?.is_some() {
                return Err(invalid_array("it has null rows, which a record batch cannot"));
            }
            let fields = schema.fields().iter().map(|field| &**field);
            let columns =
                importer.children(&root, fields, Some(root.rows.clone()))?.into_iter().map(make_array);
            let options = RecordBatchOptions::new().with_row_count(Some(root.rows.len()));
            RecordBatch::try_new_with_options(schema.clone(), columns.collect(), &options)
                .map_err(invalid_array)
        });
    batch.map_err(|error| error.at("the Arrow array"))
}

/// An array whose numbers of buffers and children fit its type. Only `import` creates these, so the
/// safety condition of `import` holds for `array`.
struct CheckedArray<'a> {
    array: &'a ArrowArray,
    /// The items that are used, as positions in the array's buffers.
    rows: Range<usize>,
}

impl<'a> CheckedArray<'a> {
    /// `wanted` is the range of items that the parent uses, or `None` for all items.
    fn new(
        array: Option<&'a ArrowArray>,
        data_type: &DataType,
        wanted: Option<Range<usize>>,
    ) -> Result<Self> {
        let array = array.ok_or_else(|| invalid_array("it is NULL"))?;
        let ArrowArray { length, offset, null_count, n_buffers, n_children, .. } = *array;
        if array.release.is_none() {
            return Err(invalid_array("it has been released"));
        }
        if length < 0 || offset < 0 || !(-1..=length).contains(&null_count) {
            return Err(invalid_array(format_args!(
                "it has length {length}, offset {offset} and null_count {null_count}"
            )));
        }
        if length as u64 + offset as u64 > MAX_ITEMS {
            return Err(over_limit(MAX_ITEMS, "items"));
        }
        let wanted = wanted.unwrap_or(0..length as usize);
        if wanted.end > length as usize {
            return Err(invalid_array(format_args!(
                "it has {length} items, and its parent needs {}",
                wanted.end
            )));
        }
        let layout = layout(data_type);
        let buffers = (usize::from(layout.can_contain_null_mask) + layout.buffers.len()) as i64;
        let fits = match data_type {
            // Some producers give a null array a validity buffer.
            DataType::Null => (0..=1).contains(&n_buffers),
            _ if layout.variadic => (buffers + 1..=i32::MAX.into()).contains(&n_buffers),
            _ => n_buffers == buffers,
        };
        if !fits || n_children != child_fields(data_type).len() as i64 {
            let fault = format!("it has {n_buffers} buffers and {n_children} children");
            return Err(invalid_array(format_args!("{fault}, which do not fit its type, {data_type}")));
        }
        Ok(Self { array, rows: offset as usize + wanted.start..offset as usize + wanted.end })
    }

    fn address(&self, buffer: usize) -> Option<NonNull<u8>> {
        assert!((buffer as i64) < self.array.n_buffers);
        // SAFETY: `buffers` is null or has `n_buffers` entries, and the index is below that.
        NonNull::new(unsafe { entry(self.array.buffers, buffer) }?.cast_mut().cast())
    }
}

fn child_fields(data_type: &DataType) -> Vec<&Field> {
    match data_type {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => vec![item],
        DataType::Struct(fields) => fields.iter().map(|field| &**field).collect(),
        DataType::Union(fields, _) => fields.iter().map(|(_, field)| &**field).collect(),
        DataType::RunEndEncoded(ends, values) => vec![ends, values],
        _ => Vec::new(),
    }
}

/// The size and the alignment of one item of a buffer, in bytes.
struct ItemLayout {
    width: usize,
    alignment: usize,
}

impl ItemLayout {
    const BYTE: Self = Self { width: 1, alignment: 1 };
}

struct Importer<'a> {
    owner: Option<&'a Arc<FFI_ArrowArray>>,
    bytes: u64,
}

impl Importer<'_> {
    /// Imports a range of items from the buffer at `index`. It copies them if they are misaligned.
    fn buffer(
        &mut self,
        node: &CheckedArray,
        index: usize,
        items: Range<usize>,
        ItemLayout { width, alignment }: ItemLayout,
    ) -> Result<Buffer> {
        let length = items.len().saturating_mul(width);
        self.bytes = self.bytes.saturating_add(length as u64);
        if self.bytes > MAX_BYTES || items.start.saturating_mul(width) > isize::MAX as usize / 2 {
            return Err(over_limit(MAX_BYTES, "bytes"));
        }
        if length == 0 {
            return Ok(Buffer::default());
        }
        let address =
            node.address(index).ok_or_else(|| invalid_array(format_args!("its buffer {index} is NULL")))?;
        // SAFETY: the array's length and offsets say that the buffer has these bytes, and the bytes
        // stay valid until the owner releases the array.
        unsafe {
            let first = address.add(items.start * width);
            Ok(match self.owner {
                Some(owner) if first.addr().get() % alignment == 0 => {
                    Buffer::from_custom_allocation(first, length, owner.clone())
                }
                _ => Buffer::from_slice_ref(slice::from_raw_parts(first.as_ptr(), length)),
            })
        }
    }

    fn typed<T: OffsetSizeTrait>(
        &mut self,
        node: &CheckedArray,
        index: usize,
        items: Range<usize>,
    ) -> Result<ScalarBuffer<T>> {
        Ok(self
            .buffer(node, index, items, ItemLayout { width: size_of::<T>(), alignment: align_of::<T>() })?
            .into())
    }

    fn bits(&mut self, node: &CheckedArray, index: usize) -> Result<BooleanBuffer> {
        let Range { start, end } = node.rows;
        if start == end {
            return Ok(BooleanBuffer::new_unset(0));
        }
        Ok(BooleanBuffer::new(
            self.buffer(node, index, start / 8..end.div_ceil(8), ItemLayout::BYTE)?,
            start % 8,
            end - start,
        ))
    }

    /// Imports the validity bitmap. The nulls are counted again, so a wrong or unknown `null_count`
    /// does no harm.
    fn nulls(&mut self, node: &CheckedArray) -> Result<Option<NullBuffer>> {
        if node.array.null_count == 0 || (node.array.null_count < 0 && node.address(0).is_none()) {
            return Ok(None);
        }
        Ok(Some(NullBuffer::new(self.bits(node, 0)?)).filter(|nulls| nulls.null_count() > 0))
    }

    /// Returns the offsets of the used rows, shifted to start at 0, and the range of values that
    /// they cover.
    fn offsets<T: OffsetSizeTrait>(&mut self, node: &CheckedArray) -> Result<(Buffer, Range<usize>)> {
        if node.rows.is_empty() {
            return Ok((Buffer::from_slice_ref([T::default()]), 0..0));
        }
        let offsets = self.typed::<T>(node, 1, node.rows.start..node.rows.end + 1)?;
        // Only the last offset of the whole array says how much data there is.
        let end = (node.array.offset + node.array.length) as usize;
        let size = self.typed::<T>(node, 1, end..end + 1)?[0];
        let (first, last) = (offsets[0], offsets[node.rows.len()]);
        if first < T::default() || last > size || !offsets.is_sorted() {
            return Err(invalid_array("its offsets go backwards, or point outside its data"));
        }
        let span = first.as_usize()..last.as_usize();
        if span.start == 0 {
            return Ok((offsets.into_inner(), span));
        }
        Ok((Buffer::from_vec(offsets.iter().map(|&offset| offset - first).collect()), span))
    }

    fn children<'f>(
        &mut self,
        node: &CheckedArray,
        fields: impl IntoIterator<Item = &'f Field>,
        wanted: Option<Range<usize>>,
    ) -> Result<Vec<ArrayData>> {
        let child = |(index, field): (usize, &Field)| {
            // SAFETY: `CheckedArray::new` found as many children as there are fields.
            let array = unsafe { entry(node.array.children, index).and_then(|child| child.as_ref()) };
            let data = self.array(array, field.data_type(), wanted.clone());
            data.map_err(|error| error.at(format_args!("column {:?}", field.name())))
        };
        fields.into_iter().enumerate().map(child).collect()
    }

    /// Returns the buffers that follow the validity bitmap, and the range of the children's items
    /// that the rows use, which is `None` for all items.
    fn buffers(
        &mut self,
        node: &CheckedArray,
        data_type: &DataType,
    ) -> Result<(Vec<Buffer>, Option<Range<usize>>)> {
        use DataType::*;
        let rows = node.rows.clone();
        if let Utf8 | Binary | List(_) | Map(..) | LargeUtf8 | LargeBinary | LargeList(_) = data_type {
            let large = matches!(data_type, LargeUtf8 | LargeBinary | LargeList(_));
            let (offsets, span) = if large { self.offsets::<i64>(node) } else { self.offsets::<i32>(node) }?;
            if data_type.is_nested() {
                return Ok((vec![offsets], Some(span)));
            }
            return Ok((vec![offsets, self.buffer(node, 2, span, ItemLayout::BYTE)?], None));
        }
        let layout = layout(data_type);
        let mut buffers = Vec::new();
        for (index, spec) in (usize::from(layout.can_contain_null_mask)..).zip(layout.buffers) {
            buffers.push(match spec {
                BufferSpec::FixedWidth { byte_width, alignment } => {
                    self.buffer(node, index, rows.clone(), ItemLayout { width: byte_width, alignment })?
                }
                _ => self.bits(node, index)?.sliced(),
            });
        }
        if layout.variadic {
            let last = node.array.n_buffers as usize - 1;
            for (index, &size) in (2..).zip(&self.typed::<i64>(node, last, 0..last - 2)?) {
                let size = size
                    .try_into()
                    .map_err(|_| invalid_array(format_args!("its buffer {index} has {size} bytes")))?;
                buffers.push(self.buffer(node, index, 0..size, ItemLayout::BYTE)?);
            }
        }
        let wanted = match *data_type {
            Struct(_) | Union(_, UnionMode::Sparse) => Some(rows),
            FixedSizeList(_, size) => Some(rows.start * size as usize..rows.end * size as usize),
            _ => None,
        };
        Ok((buffers, wanted))
    }

    fn array(
        &mut self,
        array: Option<&ArrowArray>,
        data_type: &DataType,
        wanted: Option<Range<usize>>,
    ) -> Result<ArrayData> {
        let node = CheckedArray::new(array, data_type, wanted)?;
        let nulls = if layout(data_type).can_contain_null_mask { self.nulls(&node)? } else { None };
        let (buffers, wanted) = self.buffers(&node, data_type)?;
        let mut children = self.children(&node, child_fields(data_type), wanted)?;
        let mut offset = 0;
        match data_type {
            DataType::Dictionary(_, values) => {
                // SAFETY: `import` requires the `dictionary` pointer to be null or valid.
                let values = self.array(unsafe { node.array.dictionary.as_ref() }, values, None);
                children.push(values.map_err(|error| error.at("its dictionary"))?);
            }
            // `ArrayData` does not check a union's type ids and offsets.
            DataType::Union(fields, _) => {
                let (ids, offsets) = (buffers[0].clone().into(), buffers.get(1).cloned().map(Into::into));
                let arrays = children.iter().cloned().map(make_array).collect();
                UnionArray::try_new(fields.clone(), ids, offsets, arrays).map_err(invalid_array)?;
            }
            DataType::RunEndEncoded(..) if !node.rows.is_empty() => offset = node.rows.start,
            _ => {}
        }
        let build = |buffers, children| {
            let builder = ArrayData::builder(data_type.clone()).len(node.rows.len()).offset(offset);
            builder.nulls(nulls.clone()).buffers(buffers).child_data(children).align_buffers(true).build()
        };
        // Text may fail validation only because of bytes under its nulls, so it gets a second try without them.
        let built = build(buffers.clone(), children).or_else(|error| {
            let cleared = nulls.as_ref().and_then(|nulls| with_empty_nulls(data_type, &buffers, nulls));
            build(cleared.ok_or(error)?, Vec::new())
        });
        built.map_err(invalid_array)
    }
}
