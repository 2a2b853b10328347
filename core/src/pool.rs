//! Recycled memory for columns.
//!
//! An allocator gives large blocks back to the kernel, and faulting them in again costs several
//! times as much as filling them. So blocks come back here when their last Arrow buffer goes.

use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};

use arrow_buffer::{ArrowNativeType, Buffer};

const ALIGN: usize = 64;
/// The smallest block that the pool keeps. For smaller blocks the allocator is as quick as the pool.
const SMALLEST_KEPT: usize = 4 << 10;
/// The most bytes that idle blocks hold, over the whole process.
pub const MAX_IDLE_BYTES: usize = 64 << 20;
/// The most bytes that are allocated in advance for the next batch, since one huge batch says little about
/// the next.
const MOST_AHEAD: usize = 8 << 20;

struct IdleBlocks {
    by_size: [Vec<PoolBlock>; usize::BITS as usize],
    bytes: usize,
}

static IDLE: Mutex<IdleBlocks> =
    Mutex::new(IdleBlocks { by_size: [const { Vec::new() }; usize::BITS as usize], bytes: 0 });

/// Tries to take the pool's lock for a moment only, since after a fork it may be held for good. A single try
/// would allocate a new block beside an idle one at each collision, until the pool was full.
fn lock() -> Option<MutexGuard<'static, IdleBlocks>> {
    (0..100).find_map(|_| IDLE.try_lock().inspect_err(|_| std::thread::yield_now()).ok())
}

/// An allocation whose size is a power of two.
struct PoolBlock {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: a block is the only owner of its memory.
unsafe impl Send for PoolBlock {}
// SAFETY: A shared reference to a block gives no access to its memory.
unsafe impl Sync for PoolBlock {}

impl PoolBlock {
    fn layout(size: usize) -> Layout {
        Layout::from_size_align(size, ALIGN).expect("a buffer fits the address space")
    }
}

impl Drop for PoolBlock {
    fn drop(&mut self) {
        // SAFETY: `BlockLease::new` allocated the memory with this layout.
        unsafe { dealloc(self.start.as_ptr(), Self::layout(self.size)) };
    }
}

/// A block on loan from the pool.
struct BlockLease(Option<PoolBlock>);

impl BlockLease {
    fn new(bytes: usize) -> Self {
        let size = bytes.max(ALIGN).checked_next_power_of_two().expect("a buffer fits the address space");
        if size >= SMALLEST_KEPT
            && let Some(mut idle) = lock()
            && let Some(block) = idle.by_size[size.ilog2() as usize].pop()
        {
            idle.bytes -= size;
            return Self(Some(block));
        }
        let layout = PoolBlock::layout(size);
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
        Self(Some(PoolBlock { start, size }))
    }
}

impl Drop for BlockLease {
    fn drop(&mut self) {
        if let Some(block) = self.0.take()
            && block.size >= SMALLEST_KEPT
            && let Some(mut idle) = lock()
            && idle.bytes + block.size <= MAX_IDLE_BYTES
        {
            idle.bytes += block.size;
            idle.by_size[block.size.ilog2() as usize].push(block);
        }
    }
}

/// A growing run of bytes, aligned to 64, that becomes an Arrow buffer with no copy.
pub struct Bytes {
    start: NonNull<u8>,
    len: usize,
    capacity: usize,
    lease: BlockLease,
}

// SAFETY: `start` points into the lease, which this value alone owns.
unsafe impl Send for Bytes {}
// SAFETY: shared access only reads.
unsafe impl Sync for Bytes {}

impl Default for Bytes {
    fn default() -> Self {
        #[repr(align(64))]
        struct Aligned;
        Self { start: NonNull::<Aligned>::dangling().cast(), len: 0, capacity: 0, lease: BlockLease(None) }
    }
}

impl Bytes {
    /// An empty buffer with room for `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        let mut this = Self::default();
        this.reserve(bytes);
        this
    }

    /// Makes room for `more` bytes past the end.
    #[inline]
    pub fn reserve(&mut self, more: usize) {
        if more > self.capacity - self.len {
            self.grow(more);
        }
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        let lease = BlockLease::new(self.len.saturating_add(more));
        let block = lease.0.as_ref().expect("a new lease has a block");
        // SAFETY: the new block is another allocation, and larger than `len`.
        unsafe { block.start.copy_from_nonoverlapping(self.start, self.len) };
        (self.start, self.capacity) = (block.start, block.size);
        self.lease = lease;
    }

    /// Appends values in their native form.
    #[inline]
    pub fn extend<T: ArrowNativeType>(&mut self, values: &[T]) {
        let bytes = size_of_val(values);
        self.reserve(bytes);
        // SAFETY: The room was reserved above, native types have no padding, and `values` cannot borrow from
        // `self`.
        unsafe { self.end().copy_from_nonoverlapping(values.as_ptr().cast(), bytes) };
        self.len += bytes;
    }

    /// Appends one value in its native form.
    #[inline]
    pub fn push<T: ArrowNativeType>(&mut self, value: T) {
        self.extend(&[value]);
    }

    /// Appends `count` copies of `byte`.
    #[inline]
    pub fn fill(&mut self, byte: u8, count: usize) {
        self.reserve(count);
        // SAFETY: Room for `count` bytes was reserved above.
        unsafe { self.end().write_bytes(byte, count) };
        self.len += count;
    }

    /// Keeps the first `len` bytes.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// The address of the next byte. Reserved bytes may be written through this pointer.
    #[inline]
    pub fn end(&mut self) -> *mut u8 {
        self.start.as_ptr().wrapping_add(self.len)
    }

    /// Adds `bytes` to the length, after they were written through [`Self::end`].
    ///
    /// # Safety
    /// That many bytes must have been reserved and initialised.
    #[inline]
    pub unsafe fn advance(&mut self, bytes: usize) {
        debug_assert!(bytes <= self.capacity - self.len);
        self.len += bytes;
    }

    /// Takes the bytes as a buffer, and leaves `self` empty and with room for as many bytes again.
    ///
    /// A queue counts a buffer by its length. So bytes that fill little of their block are copied out of it,
    /// and the block stays here unless it is huge.
    pub fn take_buffer(&mut self) -> Buffer {
        if self.len > self.capacity / 4 {
            let next = Self::with_capacity(self.len.min(MOST_AHEAD));
            return std::mem::replace(self, next).into_buffer();
        }
        let mut fitted = Self::default();
        fitted.extend(self);
        self.len = 0;
        if self.capacity > MOST_AHEAD {
            *self = Self::default();
        }
        fitted.into_buffer()
    }

    /// The bytes as a buffer, whose memory returns to the pool when it is dropped.
    pub fn into_buffer(self) -> Buffer {
        // SAFETY: the lease keeps the `len` initialised bytes alive, and nothing writes them again.
        unsafe { Buffer::from_custom_allocation(self.start, self.len, Arc::new(self.lease)) }
    }
}

impl std::ops::Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes are initialised.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl std::ops::DerefMut for Bytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: The first `len` bytes are initialised, and `&mut self` makes the access exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}
