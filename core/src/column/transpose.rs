//! Transposing: from frames and blocks to append-only column buffers, one column at a time.

use std::mem::take;
use std::sync::Arc;

use arrow_array::{RecordBatch, make_array};
use arrow_data::ArrayData;

use super::block::Block;
use super::buffers::{Buffers, array, gather_pair};
use super::field::FieldType;
use super::frame::Frame;
use super::plan::{Bounds, Column, Node, Place, Plan, WORD};
use super::shape::Shape;

/// How many frames are picked out at a time, to be transposed together.
const GROUP: usize = 128;

/// Frames that lie in one allocation, in order, with nothing between them that is being written.
#[derive(Clone, Copy)]
pub(crate) struct Chunk<'a> {
    frames: &'a [Frame<'a>],
    /// The layout of every frame, if they have one.
    layout: Option<u32>,
}

impl<'a> Chunk<'a> {
    /// # Safety
    /// All from the start of the first frame to the end of the last is readable for `'a`, the
    /// frames are in the order of their addresses, and `layout`, if given, is that of each.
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

/// The structs of one plan so far.
struct Level {
    /// One for each column.
    buffers: Vec<Buffers>,
    /// One for each column that has a plan of its own, at that column's index.
    inner: Vec<Option<Level>>,
    rows: usize,
}

/// Whether the column has 16 bytes for each 8 that were staged.
fn is_widened(column: &Column) -> bool {
    matches!(column.field.kind, FieldType::Decimal64 { .. })
}

/// Where a column lies, if it is a whole word that is never null and stays as it is.
fn word(column: &Column) -> Option<usize> {
    match column.place {
        Place::Fixed { at, width: WORD, flag: None } if !is_widened(column) => Some(at),
        _ => None,
    }
}

impl Level {
    fn new(plan: &Plan) -> Self {
        Self {
            buffers: plan.columns.iter().map(|_| Buffers::default()).collect(),
            inner: plan.columns.iter().map(|column| column.inner.as_ref().map(Self::new)).collect(),
            rows: 0,
        }
    }

    /// # Safety
    /// This level was made for `plan`. The frames are of that plan, and lie as [`Chunk::new`] requires.
    unsafe fn append(&mut self, plan: &Plan, frames: &[Frame]) {
        self.rows += frames.len();
        let mut columns = plan.columns.iter().enumerate().peekable();
        while let Some((index, column)) = columns.next() {
            let is_next_word = |at: usize, next: &Column| word(next) == Some(at + WORD);
            // SAFETY: each place is of the frames' plan, and is read at its own width.
            unsafe {
                if let Some(at) = word(column)
                    && columns.next_if(|(_, next)| is_next_word(at, next)).is_some()
                {
                    let pair = self.buffers[index..].first_chunk_mut().expect("each column has buffers");
                    gather_pair(pair, frames, at);
                    continue;
                }
                let buffers = &mut self.buffers[index];
                if let (Some(level), Some(inner)) = (&mut self.inner[index], &column.inner) {
                    level.append_inner(inner, column, frames, buffers);
                    continue;
                }
                let nullable = column.is_nullable();
                match column.place {
                    Place::Fixed { at, flag, .. } if is_widened(column) => {
                        buffers.fixed(frames, at, flag, |value: i64| i128::from(value))
                    }
                    Place::Fixed { at, width: 16, flag } => {
                        buffers.fixed(frames, at, flag, |value: u128| value)
                    }
                    Place::Fixed { at, width: 8, flag } => {
                        buffers.fixed(frames, at, flag, |value: u64| value)
                    }
                    Place::Fixed { at, width: 4, flag } => {
                        buffers.fixed(frames, at, flag, |value: u32| value)
                    }
                    Place::Fixed { at, width: 2, flag } => {
                        buffers.fixed(frames, at, flag, |value: u16| value)
                    }
                    Place::Fixed { at, flag, .. } => buffers.fixed(frames, at, flag, |value: u8| value),
                    Place::Bool { at, flag } => {
                        buffers.fixed(frames, at, flag, |value: u8| u8::from(value != 0))
                    }
                    // Two arms, so that neither loop asks for each row where its text starts.
                    Place::Part(bounds @ Bounds { start: Some(_), .. }) => {
                        buffers.texts(frames, bounds, nullable)
                    }
                    Place::Part(bounds) => buffers.texts(frames, Bounds { start: None, ..bounds }, nullable),
                    _ => {}
                }
            }
        }
    }

    /// Appends the structs that `column` holds in each frame. `own` are the buffers of that column.
    ///
    /// # Safety
    /// This level was made for `plan`, which is the column's own. The column is of the frames' plan, and
    /// they lie as [`Chunk::new`] requires.
    #[inline(never)]
    unsafe fn append_inner(&mut self, plan: &Plan, column: &Column, frames: &[Frame], own: &mut Buffers) {
        let Some(&first) = frames.first() else { return };
        let (mut group, mut count) = ([first; GROUP], 0);
        let is_list = column.field.kind.members().is_none();
        let is_number = |column: &Column| matches!(column.place, Place::Fixed { flag: None, .. });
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
    /// The same, and the plan is packed.
    unsafe fn append_numbers(&mut self, plan: &Plan, column: &Column, frames: &[Frame], own: &mut Buffers) {
        let (mut runs, before) = ([(std::ptr::null(), 0); GROUP], self.rows);
        // SAFETY: each run is the items of one list, and each column is read at its own width.
        unsafe {
            for (run, frame) in runs.iter_mut().zip(frames) {
                *run = frame.inner(column.place, plan).0.bytes();
                self.rows += (run.1 as u32 / plan.size as u32) as usize;
                own.offsets.bytes.push(self.rows as i32);
            }
            let (runs, items) = (&runs[..frames.len()], (self.rows - before, plan.size));
            for (Buffers { values, .. }, column) in self.buffers.iter_mut().zip(&plan.columns) {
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
    fn finish(&mut self, plan: &Plan) -> Vec<ArrayData> {
        let arrays = self.finish_nodes(plan, &plan.nodes);
        self.rows = 0;
        arrays
    }

    fn finish_nodes(&mut self, plan: &Plan, nodes: &[Node]) -> Vec<ArrayData> {
        let finish = |node: &Node| match node {
            Node::Group(_, data_type, members) => {
                array(data_type, self.rows, Vec::new(), None, self.finish_nodes(plan, members))
            }
            &Node::Column(index) => {
                let column = &plan.columns[index];
                let inner = self.inner[index].as_mut().zip(column.inner.as_ref());
                let children = inner.map(|(level, inner)| level.finish(inner)).unwrap_or_default();
                self.buffers[index].finish(column, self.rows, children)
            }
        };
        nodes.iter().map(finish).collect()
    }
}

/// The rows of one layout so far.
pub(crate) struct Columns {
    shape: Arc<Shape>,
    level: Level,
}

impl Columns {
    pub(crate) fn new(shape: Arc<Shape>) -> Self {
        Self { level: Level::new(&shape.plan), shape }
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Appends the frames of `chunk` that are of this layout.
    pub(crate) fn append(&mut self, chunk: Chunk) {
        let Shape { id, ref plan, .. } = *self.shape;
        if chunk.layout == Some(id) {
            // SAFETY: every frame is of this shape.
            return unsafe { self.level.append(plan, chunk.frames) };
        }
        for frames in chunk.frames.chunks(GROUP) {
            let (mut own, mut count) = ([frames[0]; GROUP], 0);
            for &frame in frames {
                own[count % GROUP] = frame;
                count += usize::from(frame.layout() == id);
            }
            // SAFETY: these are the chunk's frames of this shape, in its order.
            unsafe { self.level.append(plan, &own[..count]) };
        }
    }

    /// Appends a block of this layout.
    pub(crate) fn append_block(&mut self, block: Block) {
        assert_eq!(block.layout(), self.shape.id);
        let (rows, mut rest) = (block.rows(), block.columns());
        let mut next = |bytes: usize| rest.split_off(..bytes).expect("a block has each of its columns");
        self.level.rows += rows;
        for (buffers, column) in self.level.buffers.iter_mut().zip(&self.shape.plan.columns) {
            if column.is_nullable() {
                buffers.validity.extend(next(rows));
            }
            if let Place::Part(_) = column.place {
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

    /// Takes the rows so far, of which there must be some.
    pub(crate) fn finish(&mut self) -> RecordBatch {
        let arrays = self.level.finish(&self.shape.plan).into_iter().map(make_array);
        RecordBatch::try_new(self.shape.schema.clone(), arrays.collect())
            .expect("the columns were made from the schema")
    }
}
