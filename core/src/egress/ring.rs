//! A lane's memory: a single-producer, single-consumer ring of append-only segments.
//!
//! ```text
//!   reader                          writer
//!     ▼                               ▼
//!   [frames … 0] ─► [frames … 0] ─► [frames │ not committed ]
//!     │                                                 ▲
//!     └────────────────► spare segments ────────────────┘
//! ```
//!
//! Only the writer touches the memory past the committed rows, and it never touches a committed row again. So
//! the reader may take the committed part of the open segment with no help from the writer. A zero in place
//! of a frame's length means that the next row is in the next segment.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use crate::column::copy::{ShortCopy, prefetch, prefetch_rest};
use crate::column::{Block, Frame, FrameChunk, LayoutShape, MIXED, RawRows, SLACK, stage_row, stage_rows};
use crate::sync::{AtomicPtr, AtomicU64, Mutex, Ordering, Padded, Shadow};

// Under loom and Miri a segment holds a few rows, so that short runs wrap and recycle.
const SEGMENT_BYTES: usize = if cfg!(loom) {
    32
} else if cfg!(miri) {
    256
} else {
    64 << 10
};
const SPARE_SEGMENTS: usize = if cfg!(any(loom, miri)) { 1 } else { 64 };
/// The most memory that a ring holds beyond its unread frames and the unused ends of their segments.
pub(super) const IDLE_BYTES: usize = (SPARE_SEGMENTS + 2) * SEGMENT_BYTES;
/// The most frames handed over at a time. They must stay in the first-level cache while each column is read.
const CHUNK_FRAMES: usize = 128;
const CHUNK_BYTES: usize = 16 << 10;

struct RingSegment {
    /// `capacity` bytes for frames, and `SLACK` more for an overshoot or the final zero.
    bytes: *mut [MaybeUninit<u8>],
    capacity: usize,
    next: AtomicPtr<RingSegment>,
    shadow: Shadow,
}

impl RingSegment {
    fn allocate(capacity: usize) -> *mut Self {
        let bytes = Box::into_raw(Box::new_uninit_slice(capacity + SLACK));
        Box::into_raw(Box::new(Self {
            bytes,
            capacity,
            next: AtomicPtr::new(null_mut()),
            shadow: Shadow::new(capacity + SLACK),
        }))
    }

    /// # Safety
    /// `segment` came from `allocate`, and nobody will use it again.
    unsafe fn free(segment: *mut Self) {
        // SAFETY: both pointers came from `Box::into_raw`.
        unsafe { drop(Box::from_raw(Box::from_raw(segment).bytes)) };
    }

    fn at(&self, offset: usize) -> *mut u8 {
        self.bytes.cast::<u8>().wrapping_add(offset)
    }
}

/// The rows and bytes that have gone into a ring since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RingTotals {
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Default)]
struct CommittedCounts {
    rows: AtomicU64,
    bytes: AtomicU64,
    /// Rows that were accepted and not written, because the queue was full.
    dropped: AtomicU64,
}

struct RingReader {
    segment: *mut RingSegment,
    offset: usize,
    rows: u64,
    next_spare: usize,
}

// SAFETY: The segment is plain memory, and only the reader accesses its committed part.
unsafe impl Send for RingReader {}

/// Some rows, in the form in which they were staged.
pub(crate) enum StagedRows<'a> {
    Frames(FrameChunk<'a>),
    Block(Block<'a>),
}

pub(crate) struct Ring {
    committed: Padded<CommittedCounts>,
    first: AtomicPtr<RingSegment>,
    /// Segments for reuse. The reader fills the empty slots in turn, and the writer empties the full ones in
    /// turn.
    spares: [AtomicPtr<RingSegment>; SPARE_SEGMENTS],
    /// Only the egress's thread takes this lock, so it is never contended.
    reader: Mutex<RingReader>,
}

impl Ring {
    /// The committed totals. The bytes may already include a few rows that the row count does not.
    pub(crate) fn committed(&self) -> RingTotals {
        // Pairs with the store in `StagedFrames::commit`.
        let rows = self.committed.0.rows.load(Ordering::Acquire);
        RingTotals { rows, bytes: self.committed.0.bytes.load(Ordering::Relaxed) }
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.committed.0.dropped.load(Ordering::Relaxed)
    }

    /// Hands the next `rows` rows to `take`, in order, and recycles the segments that they leave empty. The
    /// rows must end where a commit ended, so that no block is divided.
    pub(crate) fn read(&self, mut rows: usize, mut take: impl FnMut(StagedRows)) {
        let mut reader = self.reader.lock();
        reader.rows += rows as u64;
        assert!(reader.rows <= self.committed().rows, "only committed rows are read");
        let mut frames = [MaybeUninit::<Frame>::uninit(); CHUNK_FRAMES];
        while rows > 0 {
            if reader.segment.is_null() {
                // The acquiring load of the committed rows orders this load, and every load of `next`.
                reader.segment = self.first.load(Ordering::Relaxed);
            }
            // SAFETY: A committed row lies ahead, so the reader's offset holds either that row's frame or the
            // zero that leads to the next segment. The writer has finished with both.
            unsafe {
                let segment = &*reader.segment;
                let (start, mut wanted) = (segment.at(reader.offset), rows.min(CHUNK_FRAMES));
                if start.cast::<u32>().read_unaligned() != 0
                    && let Some(block) = Block::of(Frame::new(start))
                {
                    let end = reader.offset + Frame::new(start).len();
                    segment.shadow.read(reader.offset..end);
                    take(StagedRows::Block(block));
                    reader.offset = end;
                    rows = rows.checked_sub(block.rows()).expect("a block is read whole");
                    continue;
                }
                let (mut at, mut count) = (start, 0);
                // The OR and the AND of the layout numbers are equal only if all frames have one layout.
                let (mut any_bits, mut all_bits) = (0, u32::MAX);
                while count < wanted && at.cast::<u32>().read_unaligned() != 0 {
                    prefetch(at);
                    let frame = Frame::new(at);
                    if Block::of(frame).is_some() {
                        wanted = count;
                        break;
                    }
                    prefetch_rest(at, frame.len());
                    frames[count].write(frame);
                    (any_bits, all_bits) = (any_bits | frame.layout(), all_bits & frame.layout());
                    (at, count) = (at.add(frame.len()), count + 1);
                    if at.offset_from_unsigned(start) > CHUNK_BYTES && count.is_multiple_of(8) {
                        wanted = count;
                    }
                }
                let end = reader.offset + at.offset_from_unsigned(start);
                segment.shadow.read(reader.offset..end + if count < wanted { 4 } else { 0 });
                if count > 0 {
                    let frames = std::slice::from_raw_parts(frames.as_ptr().cast(), count);
                    take(StagedRows::Frames(FrameChunk::new(
                        frames,
                        (any_bits == all_bits).then_some(all_bits),
                    )));
                }
                (reader.offset, rows) = (end, rows - count);
                if count < wanted {
                    self.recycle(&mut reader);
                }
            }
        }
    }

    /// Moves the reader to the next segment.
    ///
    /// # Safety
    /// The reader has met the zero at the end of its segment.
    unsafe fn recycle(&self, reader: &mut RingReader) {
        let done = reader.segment;
        // SAFETY: The writer has left this segment, so only the reader uses it.
        unsafe {
            (reader.segment, reader.offset) = ((*done).next.load(Ordering::Relaxed), 0);
            let slot = &self.spares[reader.next_spare];
            if (*done).capacity == SEGMENT_BYTES && slot.load(Ordering::Relaxed).is_null() {
                (*done).next.store(null_mut(), Ordering::Relaxed);
                // Pairs with the load in `RingWriter::open_segment`, so that the reads of the segment come
                // before the writer reuses it.
                slot.store(done, Ordering::Release);
                reader.next_spare = (reader.next_spare + 1) % SPARE_SEGMENTS;
            } else {
                RingSegment::free(done);
            }
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        let reading = self.reader.lock().segment;
        let first = if reading.is_null() { self.first.load(Ordering::Relaxed) } else { reading };
        for mut segment in self.spares.iter().map(|spare| spare.load(Ordering::Relaxed)).chain([first]) {
            while !segment.is_null() {
                // SAFETY: the writer is gone too, and each segment is in one chain only.
                unsafe {
                    let next = (*segment).next.load(Ordering::Relaxed);
                    RingSegment::free(std::mem::replace(&mut segment, next));
                }
            }
        }
    }
}

/// Frames that are written past the committed rows. Dropping this value abandons them.
#[must_use]
pub(crate) struct StagedFrames<'a> {
    writer: &'a mut RingWriter,
    pub rows: usize,
    pub bytes: usize,
}

impl StagedFrames<'_> {
    /// The frame, if there is just one row.
    #[inline(always)]
    pub(crate) fn frame(&self) -> Frame<'_> {
        assert!(self.rows == 1);
        // SAFETY: A block has several rows, so a single row is one complete frame at the tail. `self` borrows
        // the writer, so the frame cannot change.
        unsafe { Frame::new(self.writer.tail) }
    }

    /// Makes the frames visible to the reader.
    #[inline(always)]
    pub(crate) fn commit(self) {
        let writer = self.writer;
        writer.tail = writer.tail.wrapping_add(self.bytes);
        writer.rows += self.rows as u64;
        let (totals, committed) = (writer.totals(), &writer.ring.committed.0);
        committed.bytes.store(totals.bytes, Ordering::Relaxed);
        // Pairs with the load in `Ring::committed`.
        committed.rows.store(totals.rows, Ordering::Release);
    }
}

/// The publisher's end of a ring. It keeps addresses and not lengths, so that a commit updates few fields.
pub(crate) struct RingWriter {
    tail: *mut u8,
    rows: u64,
    /// Add this to the address of `tail` to get the total bytes written. It changes at each new segment.
    tail_to_total: u64,
    /// The totals that staging in place may reach.
    allowed: RingTotals,
    /// The address at which the allowed bytes or the open segment end, whichever comes first.
    allowed_end: usize,
    ring: Arc<Ring>,
    segment: *mut RingSegment,
    segment_end: usize,
    next_spare: usize,
}

// SAFETY: The pointers lead to memory past the committed rows, which only the one writer accesses.
unsafe impl Send for RingWriter {}

impl RingWriter {
    /// A new ring, which has no memory until its first row.
    pub(crate) fn new() -> Self {
        let ring = Arc::new(Ring {
            committed: Padded::default(),
            first: AtomicPtr::new(null_mut()),
            spares: std::array::from_fn(|_| AtomicPtr::new(null_mut())),
            reader: Mutex::new(RingReader { segment: null_mut(), offset: 0, rows: 0, next_spare: 0 }),
        });
        Self {
            tail: null_mut(),
            rows: 0,
            tail_to_total: 0,
            allowed: RingTotals::default(),
            allowed_end: 0,
            ring,
            segment: null_mut(),
            segment_end: 0,
            next_spare: 0,
        }
    }

    /// Sets the totals that staging in place may reach.
    pub(crate) fn allow(&mut self, allowed: RingTotals) {
        let bytes = allowed.bytes.saturating_sub(self.totals().bytes).min(self.room() as u64);
        (self.allowed, self.allowed_end) = (allowed, self.tail.addr() + bytes as usize);
    }

    #[inline(always)]
    fn room(&self) -> usize {
        self.segment_end - self.tail.addr()
    }

    pub(crate) fn ring(&self) -> &Arc<Ring> {
        &self.ring
    }

    #[inline(always)]
    pub(crate) fn totals(&self) -> RingTotals {
        RingTotals { rows: self.rows, bytes: self.tail_to_total.wrapping_add(self.tail.addr() as u64) }
    }

    pub(crate) fn count_dropped(&mut self, rows: u64) {
        self.ring.committed.0.dropped.store(self.ring.dropped() + rows, Ordering::Relaxed);
    }

    /// Tells loom of a write at the tail.
    #[inline(always)]
    fn note_write(&self, _bytes: usize) {
        #[cfg(loom)]
        // SAFETY: the open segment lives as long as the ring.
        if let Some(segment) = unsafe { self.segment.as_ref() } {
            let offset = segment.capacity - self.room();
            segment.shadow.write(offset..offset + _bytes);
        }
    }

    /// How many bytes staging in place may add.
    #[inline(always)]
    fn allowed_bytes(&self) -> usize {
        self.allowed_end.saturating_sub(self.tail.addr())
    }

    /// Whether one more row of `bytes` is allowed, and fits the open segment.
    #[inline(always)]
    pub(crate) fn allows(&self, bytes: usize) -> bool {
        self.rows < self.allowed.rows && bytes <= self.allowed_bytes()
    }

    /// Stages the first of `rows` directly into the open segment, if the row is allowed, is valid and fits.
    /// Unless `TEXTS` is `MIXED`, it must equal the shape's `texts`.
    #[inline(always)]
    pub(crate) fn stage_row<C: ShortCopy, const TEXTS: u8>(
        &mut self,
        copier: C,
        shape: &LayoutShape,
        rows: &RawRows,
        max_row_bytes: usize,
    ) -> Option<StagedFrames<'_>> {
        if self.rows >= self.allowed.rows || rows.count() == 0 || TEXTS != MIXED && TEXTS != shape.texts as u8
        {
            return None;
        }
        let room = self.allowed_bytes().min(max_row_bytes);
        // SAFETY: `room + SLACK` bytes at the tail are writable, and no segment is as large as 2 GiB.
        let bytes = unsafe { stage_row::<C, TEXTS>(copier, shape, rows, self.tail, room) }?;
        self.note_write(bytes);
        Some(StagedFrames { writer: self, rows: 1, bytes })
    }

    /// Stages straight into the open segment as many of `rows` as are allowed, valid and fit.
    #[inline(always)]
    pub(crate) fn stage_rows(
        &mut self,
        copier: impl ShortCopy,
        shape: &LayoutShape,
        rows: &RawRows,
        max_row_bytes: usize,
    ) -> StagedFrames<'_> {
        let most = self.allowed.rows.saturating_sub(self.rows).try_into().unwrap_or(usize::MAX);
        let room = self.allowed_bytes().min(max_row_bytes);
        // SAFETY: `room + SLACK` bytes at the tail are writable, and no segment is as large as 2 GiB.
        let (rows, bytes) = unsafe { stage_rows(copier, shape, rows, most, self.tail, room) };
        self.note_write(bytes);
        StagedFrames { writer: self, rows, bytes }
    }

    /// Copies a frame in. After `reserve` for its length this allocates nothing.
    #[inline]
    pub(crate) fn copy(&mut self, frame: Frame) -> StagedFrames<'_> {
        let bytes = frame.len();
        self.reserve(bytes);
        // SAFETY: `reserve` made room at the tail, and the frame lies in other memory.
        unsafe { self.tail.copy_from_nonoverlapping(frame.start(), bytes) };
        self.note_write(bytes);
        StagedFrames { writer: self, rows: 1, bytes }
    }

    /// Makes sure that the open segment has `bytes` of room.
    #[inline]
    pub(crate) fn reserve(&mut self, bytes: usize) {
        if bytes > self.room() {
            self.open_segment(bytes);
        }
    }

    #[cold]
    fn open_segment(&mut self, bytes: usize) {
        let (slot, written) = (&self.ring.spares[self.next_spare], self.totals().bytes);
        // A row that would leave much of a segment unused gets one of its own size.
        let is_large = bytes > SEGMENT_BYTES / 4 && !cfg!(loom) || bytes > SEGMENT_BYTES;
        // Pairs with the store in `Ring::recycle`.
        let mut fresh = if is_large { null_mut() } else { slot.load(Ordering::Acquire) };
        if fresh.is_null() {
            fresh = RingSegment::allocate(if is_large { bytes } else { SEGMENT_BYTES });
        } else {
            slot.store(null_mut(), Ordering::Relaxed);
            self.next_spare = (self.next_spare + 1) % SPARE_SEGMENTS;
        }
        // SAFETY: The zero fits the slack. The reader reads the zero only on its way to a row that is
        // committed later, so the old segment is still alive. Only the writer uses the fresh segment.
        unsafe {
            if self.segment.is_null() {
                self.ring.first.store(fresh, Ordering::Relaxed);
            } else {
                self.tail.cast::<u32>().write_unaligned(0);
                self.note_write(4);
                (*self.segment).next.store(fresh, Ordering::Relaxed);
            }
            self.segment = fresh;
            self.tail = (*fresh).at(0);
            self.segment_end = (*fresh).at((*fresh).capacity).addr();
        }
        self.tail_to_total = written.wrapping_sub(self.tail.addr() as u64);
        self.allow(self.allowed);
    }
}
