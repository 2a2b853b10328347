//! Importing a host's array.
//!
//! A parent's slice is passed down to its children, so only the rows that count are validated or
//! copied, and no offset is left for a later reader to apply twice or not at all.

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

use super::{ArrowArray, entry, text};

const MAX_ROWS: usize = i32::MAX as usize;
/// Of one array, with its offset. No product with a width overflows below it.
const MAX_ITEMS: u64 = 1 << 32;
/// Of all the buffers of one batch.
const MAX_BYTES: u64 = 64 << 30;

fn wrong(fault: impl Display) -> Error {
    Error::new(ErrorKind::Invalid, fault.to_string())
}

fn past(most: impl Display, what: &str) -> Error {
    Error::new(ErrorKind::Limit, format!("it has more than the limit of {most} {what}"))
}

/// Validates a record batch. Its buffers keep `owner` alive; with none, they are copies.
///
/// # Safety
/// Each pointer under `array` is null, or valid for what the C Data Interface says of it.
pub(super) unsafe fn import(
    array: &ArrowArray,
    schema: SchemaRef,
    owner: Option<&Arc<FFI_ArrowArray>>,
) -> Result<RecordBatch> {
    let mut importer = Importer { owner, bytes: 0 };
    let batch = Node::new(Some(array), &DataType::Struct(schema.fields().clone()), None).and_then(|root| {
        if root.rows.len() > MAX_ROWS {
            return Err(past(MAX_ROWS, "rows"));
        }
        if importer.nulls(&root)?.is_some() {
            return Err(wrong("it has null rows, which a record batch cannot"));
        }
        let fields = schema.fields().iter().map(|field| &**field);
        let columns = importer.children(&root, fields, Some(root.rows.clone()))?.into_iter().map(make_array);
        let options = RecordBatchOptions::new().with_row_count(Some(root.rows.len()));
        RecordBatch::try_new_with_options(schema.clone(), columns.collect(), &options).map_err(wrong)
    });
    batch.map_err(|error| error.at("the Arrow array"))
}

/// An array whose counts agree with its type. Only `import` makes one, so its contract holds.
struct Node<'a> {
    array: &'a ArrowArray,
    /// The wanted items, as positions in its buffers.
    rows: Range<usize>,
}

impl<'a> Node<'a> {
    /// `wanted` is the items that the parent uses, if not all.
    fn new(
        array: Option<&'a ArrowArray>,
        data_type: &DataType,
        wanted: Option<Range<usize>>,
    ) -> Result<Self> {
        let array = array.ok_or_else(|| wrong("it is NULL"))?;
        let ArrowArray { length, offset, null_count, n_buffers, n_children, .. } = *array;
        if array.release.is_none() {
            return Err(wrong("it has been released"));
        }
        if length < 0 || offset < 0 || !(-1..=length).contains(&null_count) {
            return Err(wrong(format_args!(
                "it has length {length}, offset {offset} and null_count {null_count}"
            )));
        }
        if length as u64 + offset as u64 > MAX_ITEMS {
            return Err(past(MAX_ITEMS, "items"));
        }
        let wanted = wanted.unwrap_or(0..length as usize);
        if wanted.end > length as usize {
            return Err(wrong(format_args!("it has {length} items, and its parent needs {}", wanted.end)));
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
            return Err(wrong(format_args!("{fault}, which do not fit its type, {data_type}")));
        }
        Ok(Self { array, rows: offset as usize + wanted.start..offset as usize + wanted.end })
    }

    fn address(&self, buffer: usize) -> Option<NonNull<u8>> {
        assert!((buffer as i64) < self.array.n_buffers);
        // SAFETY: the list has `n_buffers` items.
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

struct Importer<'a> {
    owner: Option<&'a Arc<FFI_ArrowArray>>,
    bytes: u64,
}

impl Importer<'_> {
    /// Items of `width` bytes from one buffer. The result is aligned to `alignment`.
    fn buffer(
        &mut self,
        node: &Node,
        index: usize,
        items: Range<usize>,
        (width, alignment): (usize, usize),
    ) -> Result<Buffer> {
        let length = items.len().saturating_mul(width);
        self.bytes = self.bytes.saturating_add(length as u64);
        if self.bytes > MAX_BYTES || items.start.saturating_mul(width) > isize::MAX as usize / 2 {
            return Err(past(MAX_BYTES, "bytes"));
        }
        if length == 0 {
            return Ok(Buffer::default());
        }
        let address = node.address(index).ok_or_else(|| wrong(format_args!("its buffer {index} is NULL")))?;
        // SAFETY: the array's length and offsets say that the buffer has these bytes, and they last
        // until the owner releases it.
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
        node: &Node,
        index: usize,
        items: Range<usize>,
    ) -> Result<ScalarBuffer<T>> {
        Ok(self.buffer(node, index, items, (size_of::<T>(), align_of::<T>()))?.into())
    }

    fn bits(&mut self, node: &Node, index: usize) -> Result<BooleanBuffer> {
        let Range { start, end } = node.rows;
        if start == end {
            return Ok(BooleanBuffer::new_unset(0));
        }
        Ok(BooleanBuffer::new(
            self.buffer(node, index, start / 8..end.div_ceil(8), (1, 1))?,
            start % 8,
            end - start,
        ))
    }

    /// Counts the nulls itself, so a wrong or unknown `null_count` does no harm.
    fn nulls(&mut self, node: &Node) -> Result<Option<NullBuffer>> {
        if node.array.null_count == 0 || (node.array.null_count < 0 && node.address(0).is_none()) {
            return Ok(None);
        }
        Ok(Some(NullBuffer::new(self.bits(node, 0)?)).filter(|nulls| nulls.null_count() > 0))
    }

    /// The offsets of the wanted rows, from 0, and the values that they span.
    fn offsets<T: OffsetSizeTrait>(&mut self, node: &Node) -> Result<(Buffer, Range<usize>)> {
        if node.rows.is_empty() {
            return Ok((Buffer::from_slice_ref([T::default()]), 0..0));
        }
        let offsets = self.typed::<T>(node, 1, node.rows.start..node.rows.end + 1)?;
        // The array's very last offset is all that says how much data there is.
        let end = (node.array.offset + node.array.length) as usize;
        let (first, last, size) =
            (offsets[0], offsets[node.rows.len()], self.typed::<T>(node, 1, end..end + 1)?[0]);
        if first < T::default() || last > size || !offsets.is_sorted() {
            return Err(wrong("its offsets go backwards, or point outside its data"));
        }
        let span = first.as_usize()..last.as_usize();
        if span.start == 0 {
            return Ok((offsets.into_inner(), span));
        }
        Ok((Buffer::from_vec(offsets.iter().map(|&offset| offset - first).collect()), span))
    }

    fn children<'f>(
        &mut self,
        node: &Node,
        fields: impl IntoIterator<Item = &'f Field>,
        wanted: Option<Range<usize>>,
    ) -> Result<Vec<ArrayData>> {
        let child = |(index, field): (usize, &Field)| {
            // SAFETY: `Node::new` found as many children as there are fields.
            let array = unsafe { entry(node.array.children, index).and_then(|child| child.as_ref()) };
            let data = self.array(array, field.data_type(), wanted.clone());
            data.map_err(|error| error.at(format_args!("column {:?}", field.name())))
        };
        fields.into_iter().enumerate().map(child).collect()
    }

    /// The buffers after the validity, and the items of the children that the rows use, if not all.
    fn buffers(&mut self, node: &Node, data_type: &DataType) -> Result<(Vec<Buffer>, Option<Range<usize>>)> {
        use DataType::*;
        let rows = node.rows.clone();
        if let Utf8 | Binary | List(_) | Map(..) | LargeUtf8 | LargeBinary | LargeList(_) = data_type {
            let large = matches!(data_type, LargeUtf8 | LargeBinary | LargeList(_));
            let (offsets, span) = if large { self.offsets::<i64>(node) } else { self.offsets::<i32>(node) }?;
            if data_type.is_nested() {
                return Ok((vec![offsets], Some(span)));
            }
            return Ok((vec![offsets, self.buffer(node, 2, span, (1, 1))?], None));
        }
        let layout = layout(data_type);
        let mut buffers = Vec::new();
        for (index, spec) in (usize::from(layout.can_contain_null_mask)..).zip(layout.buffers) {
            buffers.push(match spec {
                BufferSpec::FixedWidth { byte_width, alignment } => {
                    self.buffer(node, index, rows.clone(), (byte_width, alignment))?
                }
                _ => self.bits(node, index)?.sliced(),
            });
        }
        if layout.variadic {
            let last = node.array.n_buffers as usize - 1;
            for (index, &size) in (2..).zip(&self.typed::<i64>(node, last, 0..last - 2)?) {
                let size = size
                    .try_into()
                    .map_err(|_| wrong(format_args!("its buffer {index} has {size} bytes")))?;
                buffers.push(self.buffer(node, index, 0..size, (1, 1))?);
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
        let node = Node::new(array, data_type, wanted)?;
        let nulls = if layout(data_type).can_contain_null_mask { self.nulls(&node)? } else { None };
        let (buffers, wanted) = self.buffers(&node, data_type)?;
        let mut children = self.children(&node, child_fields(data_type), wanted)?;
        let mut offset = 0;
        match data_type {
            DataType::Dictionary(_, values) => {
                // SAFETY: the contract of `import`.
                let values = self.array(unsafe { node.array.dictionary.as_ref() }, values, None);
                children.push(values.map_err(|error| error.at("its dictionary"))?);
            }
            // `ArrayData` does not check a union's type ids and offsets.
            DataType::Union(fields, _) => {
                let (ids, offsets) = (buffers[0].clone().into(), buffers.get(1).cloned().map(Into::into));
                let arrays = children.iter().cloned().map(make_array).collect();
                UnionArray::try_new(fields.clone(), ids, offsets, arrays).map_err(wrong)?;
            }
            DataType::RunEndEncoded(..) if !node.rows.is_empty() => offset = node.rows.start,
            _ => {}
        }
        let build = |buffers, children| {
            let builder = ArrayData::builder(data_type.clone()).len(node.rows.len()).offset(offset);
            builder.nulls(nulls.clone()).buffers(buffers).child_data(children).align_buffers(true).build()
        };
        let built = build(buffers.clone(), children).or_else(|error| {
            let cleared =
                nulls.as_ref().and_then(|nulls| text::without_leftovers(data_type, &buffers, nulls));
            build(cleared.ok_or(error)?, Vec::new())
        });
        built.map_err(wrong)
    }
}
