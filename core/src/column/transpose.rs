//! Transposing: from frames and blocks to append-only column buffers, one column at a time.

use std::mem::take;
use std::sync::Arc;

use arrow_array::{RecordBatch, make_array};
use arrow_data::ArrayData;

use super::block::Block;
use super::buffers::{ColumnBuffers, PackedItems, array, gather_pair};
use super::field::FieldType;
use super::frame::Frame;
use super::plan::{PartBounds, PlanColumn, PlanNode, StructPlan, ValuePlace, WORD};
use super::shape::LayoutShape;

/// How many frames or items are collected before they are transposed together.
const GROUP: usize = 128;

/// Frames that lie in order in one allocation. No memory between them is being written.
#[derive(Clone, Copy)]
pub(crate) struct FrameChunk<'a> {
    frames: &'a [Frame<'a>],
    /// The layout number of the frames, if all have the same one.
    layout: Option<u32>,
}

impl<'a> FrameChunk<'a> {
    /// # Safety
    /// All memory from the start of the first frame to the end of the last is readable during `'a`. The
    /// frames are in the order of their addresses. If `layout` is given, every frame has that layout.
    pub(crate) unsafe fn new(frames: &'a [Frame<'a>], layout: Option<u32>) -> Self {
        Self { frames, layout }
    }

    pub(crate) fn frames(&self) -> &'a [Frame<'a>] {
        self.frames
    }

    pub(crate) fn layout(&self) -> Option<u32> {
        self.layout
    }
}

/// The column buffers for the structs of one plan.
struct StructBuffers {
    /// The buffers of each column.
    buffers: Vec<ColumnBuffers>,
    /// For each column that has an inner plan, the buffers of that plan.
    inner: Vec<Option<StructBuffers>>,
    rows: usize,
}

/// Whether the column's 8-byte values become 16 bytes in Arrow.
fn is_widened(column: &PlanColumn) -> bool {
    matches!(column.field.kind, FieldType::Decimal64 { .. })
}

/// The offset of a column, if it is a whole word that is never null and is not widened.
fn word(column: &PlanColumn) -> Option<usize> {
    match column.place {
        ValuePlace::Fixed { at, width: WORD, flag: None } if !is_widened(column) => Some(at),
        _ => None,
    }
}

impl StructBuffers {
    fn new(plan: &StructPlan) -> Self {
        Self {
            buffers: plan.columns.iter().map(|_| ColumnBuffers::default()).collect(),
            inner: plan.columns.iter().map(|column| column.inner.as_ref().map(Self::new)).collect(),
            rows: 0,
        }
    }

    /// # Safety
    /// These buffers were made for `plan`. The frames belong to that plan, and meet the requirements of
    /// [`FrameChunk::new`].
    unsafe fn append(&mut self, plan: &StructPlan, frames: &[Frame]) {
        self.rows += frames.len();
        let mut columns = plan.columns.iter().enumerate().peekable();
        while let Some((index, column)) = columns.next() {
            let is_next_word = |at: usize, next: &PlanColumn| word(next) == Some(at + WORD);
            // SAFETY: Each place belongs to the frames' plan, and is read at its own width.
            unsafe {
                if let Some(at) = word(column)
                    && columns.next_if(|(_, next)| is_next_word(at, next)).is_some()
                {
                    let pair = self.buffers[index..].first_chunk_mut().expect("each column has buffers");
                    gather_pair(pair, frames, at);
                    continue;
                }
                let buffers = &mut self.buffers[index];
                if let (Some(nested), Some(inner)) = (&mut self.inner[index], &column.inner) {
                    nested.append_inner(inner, column, frames, buffers);
                    continue;
                }
                let nullable = column.is_nullable();
                match column.place {
                    ValuePlace::Fixed { at, flag, .. } if is_widened(column) => {
                        buffers.fixed(frames, at, flag, |value: i64| i128::from(value))
                    }
                    ValuePlace::Fixed { at, width: 16, flag } => {
                        buffers.fixed(frames, at, flag, |value: u128| value)
                    }
                    ValuePlace::Fixed { at, width: 8, flag } => {
                        buffers.fixed(frames, at, flag, |value: u64| value)
                    }
                    ValuePlace::Fixed { at, width: 4, flag } => {
                        buffers.fixed(frames, at, flag, |value: u32| value)
                    }
                    ValuePlace::Fixed { at, width: 2, flag } => {
                        buffers.fixed(frames, at, flag, |value: u16| value)
                    }
                    ValuePlace::Fixed { at, flag, .. } => buffers.fixed(frames, at, flag, |value: u8| value),
                    ValuePlace::Bool { at, flag } => {
                        buffers.fixed(frames, at, flag, |value: u8| u8::from(value != 0))
                    }
                    // With two arms, neither loop has to test for each row whether its part is the first.
                    ValuePlace::Part(bounds @ PartBounds { start: Some(_), .. }) => {
                        buffers.texts(frames, bounds, nullable)
                    }
                    ValuePlace::Part(bounds) => {
                        buffers.texts(frames, PartBounds { start: None, ..bounds }, nullable)
                    }
                    _ => {}
                }
            }
        }
    }

    /// Appends the structs of `column` in each frame. `own` are that column's buffers for offsets and
    /// validity.
    ///
    /// # Safety
    /// These buffers were made for `plan`, which is the column's inner plan. The column belongs to the
    /// frames' plan, and the frames meet the requirements of [`FrameChunk::new`].
    #[inline(never)]
    unsafe fn append_inner(
        &mut self,
        plan: &StructPlan,
        column: &PlanColumn,
        frames: &[Frame],
        own: &mut ColumnBuffers,
    ) {
        let Some(&first) = frames.first() else { return };
        let (mut group, mut count) = ([first; GROUP], 0);
        let is_list = column.field.kind.members().is_none();
        let is_number = |column: &PlanColumn| matches!(column.place, ValuePlace::Fixed { flag: None, .. });
        if is_list {
            own.begin_offsets();
        }
        // SAFETY: the structs lie inside the frames, so they too are in the order of their addresses.
        unsafe {
            if column.is_nullable() {
                own.validity.gather(frames, |frame| u8::from(frame.inner(column.place, plan).1));
            }
            if plan.is_packed && plan.columns.iter().all(is_number) {
                return frames
                    .chunks(GROUP)
                    .for_each(|frames| self.append_numbers(plan, column, frames, own));
            }
            for frame in frames {
                let (structs, _) = frame.inner(column.place, plan);
                for item in structs {
                    group[count % GROUP] = item;
                    count += 1;
                    if count == GROUP {
                        self.append(plan, &group[..take(&mut count)]);
                    }
                }
                if is_list {
                    own.offsets.bytes.push((self.rows + count) as i32);
                }
            }
            self.append(plan, &group[..count]);
        }
    }

    /// [`Self::append_inner`] for at most [`GROUP`] lists whose items hold only numbers that are never null.
    ///
    /// # Safety
    /// The conditions of [`Self::append_inner`] hold, and the plan is packed.
    unsafe fn append_numbers(
        &mut self,
        plan: &StructPlan,
        column: &PlanColumn,
        frames: &[Frame],
        own: &mut ColumnBuffers,
    ) {
        let (mut runs, before) = ([(std::ptr::null(), 0); GROUP], self.rows);
        // SAFETY: Each run holds the items of one list, and each column is read at its own width.
        unsafe {
            for (run, frame) in runs.iter_mut().zip(frames) {
                *run = frame.inner(column.place, plan).0.bytes();
                self.rows += (run.1 as u32 / plan.size as u32) as usize;
                own.offsets.bytes.push(self.rows as i32);
            }
            let runs = &runs[..frames.len()];
            let items = PackedItems { count: self.rows - before, stride: plan.size };
            for (ColumnBuffers { values, .. }, column) in self.buffers.iter_mut().zip(&plan.columns) {
                let at = column.field.offset;
                match column.field.kind.width() {
                    _ if is_widened(column) => {
                        values.gather_items(runs, items, at, |value: i64| i128::from(value))
                    }
                    width if width == plan.size => {
                        runs.iter()
                            .for_each(|&(start, len)| values.extend(std::slice::from_raw_parts(start, len)));
                    }
                    16 => values.gather_items(runs, items, at, |value: u128| value),
                    8 => values.gather_items(runs, items, at, |value: u64| value),
                    4 => values.gather_items(runs, items, at, |value: u32| value),
                    2 => values.gather_items(runs, items, at, |value: u16| value),
                    _ => values.gather_items(runs, items, at, |value: u8| value),
                }
            }
        }
    }

    /// Takes the rows so far, as an array for each field of `plan`.
    fn finish(&mut self, plan: &StructPlan) -> Vec<ArrayData> {
        let arrays = self.finish_nodes(plan, &plan.nodes);
        self.rows = 0;
        arrays
    }

    fn finish_nodes(&mut self, plan: &StructPlan, nodes: &[PlanNode]) -> Vec<ArrayData> {
        let finish = |node: &PlanNode| match node {
            PlanNode::Group { data_type, members, .. } => {
                array(data_type, self.rows, Vec::new(), None, self.finish_nodes(plan, members))
            }
            &PlanNode::Column(index) => {
                let column = &plan.columns[index];
                let inner = self.inner[index].as_mut().zip(column.inner.as_ref());
                let children = inner.map(|(nested, inner)| nested.finish(inner)).unwrap_or_default();
                self.buffers[index].finish(column, self.rows, children)
            }
        };
        nodes.iter().map(finish).collect()
    }
}

/// Collects the rows of one layout into columns, until they are taken as a batch.
pub(crate) struct Transposer {
    shape: Arc<LayoutShape>,
    root: StructBuffers,
}

impl Transposer {
    pub(crate) fn new(shape: Arc<LayoutShape>) -> Self {
        Self { root: StructBuffers::new(&shape.plan), shape }
    }

    pub(crate) fn shape(&self) -> &LayoutShape {
        &self.shape
    }

    /// Appends the frames of `chunk` that are of this layout.
    pub(crate) fn append(&mut self, chunk: FrameChunk) {
        let LayoutShape { id, ref plan, .. } = *self.shape;
        if chunk.layout == Some(id) {
            // SAFETY: every frame is of this shape.
            return unsafe { self.root.append(plan, chunk.frames) };
        }
        for frames in chunk.frames.chunks(GROUP) {
            let (mut own, mut count) = ([frames[0]; GROUP], 0);
            for &frame in frames {
                // Without a branch: a frame of another layout is overwritten by the next frame.
                own[count % GROUP] = frame;
                count += usize::from(frame.layout() == id);
            }
            // SAFETY: These are the chunk's frames of this shape, in the chunk's order.
            unsafe { self.root.append(plan, &own[..count]) };
        }
    }

    /// Appends a block of this layout.
    pub(crate) fn append_block(&mut self, block: Block) {
        assert_eq!(block.layout(), self.shape.id);
        let (rows, mut rest) = (block.rows(), block.columns());
        let mut next = |bytes: usize| rest.split_off(..bytes).expect("a block has each of its columns");
        self.root.rows += rows;
        for (buffers, column) in self.root.buffers.iter_mut().zip(&self.shape.plan.columns) {
            if column.is_nullable() {
                buffers.validity.extend(next(rows));
            }
            if let ValuePlace::Part(_) = column.place {
                let (ends, start) = (next(4 * rows).as_chunks().0, buffers.values.bytes.len() as u32);
                buffers.begin_offsets();
                buffers.offsets.gather(ends, |end| u32::from_ne_bytes(end).wrapping_add(start));
                buffers.values.extend(next(u32::from_ne_bytes(ends[rows - 1]) as usize));
            } else if is_widened(column) {
                buffers
                    .values
                    .gather(next(8 * rows).as_chunks().0, |value| i128::from(i64::from_ne_bytes(value)));
            } else {
                buffers.values.extend(next(column.field.kind.width() * rows));
            }
        }
    }

    /// Takes the rows appended so far as a batch. There must be at least one row.
    pub(crate) fn finish(&mut self) -> RecordBatch {
        let arrays = self.root.finish(&self.shape.plan).into_iter().map(make_array);
        RecordBatch::try_new(self.shape.schema.clone(), arrays.collect())
            .expect("the columns were made from the schema")
    }
}
