//! Gives each distinct text an id, in the order of first appearance.
//!
//! Most texts that repeat are short, so the first 16 bytes of a text, its *head*, are hashed and compared as
//! two words. A text is passed as a *window*, a slice that starts with the text, and a length. The bytes
//! after the text let its head be read with one load.

use millpond_platform::cache::prefetch_for_reading;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const HEAD_BYTES: usize = 16;
/// A table of up to this many slots fits the cache, and is kept nearly empty.
const SPARSE_SLOTS: usize = 16 << 10;
/// Texts are looked up in chunks of this many.
const CHUNK_TEXTS: usize = 32;

#[derive(Clone, Copy)]
struct InternedText {
    /// The text's first bytes, padded with zeros.
    head: [u64; 2],
    start: u32,
    length: u32,
}

impl InternedText {
    #[inline(always)]
    fn starts_alike(&self, head: [u64; 2], length: usize) -> bool {
        (self.head[0] ^ head[0]) | (self.head[1] ^ head[1]) | (u64::from(self.length) ^ length as u64) == 0
    }
}

/// The head, length and hash by which a short text is looked up.
#[derive(Clone, Copy)]
struct ShortTextKey {
    head: [u64; 2],
    length: u32,
    hash: u32,
}

impl ShortTextKey {
    /// A key that matches no entry, since no text has this length.
    const OF_NO_TEXT: Self = Self { head: [0; 2], length: u32::MAX, hash: 0 };
}

/// A set of texts, which must add up to less than 4 GiB.
pub(super) struct Interner {
    /// A hash table that is at most half full. An empty slot is zero. Any other slot has a hash in its upper
    /// half, and an id plus one in its lower half.
    slots: Vec<u64>,
    entries: Vec<InternedText>,
    /// Each text after its length, which is Parquet's plain encoding.
    bytes: Vec<u8>,
    /// The hash seeds are random, so that no input can be crafted to collide.
    seeds: [u64; 2],
}

impl Default for Interner {
    fn default() -> Self {
        Self {
            slots: vec![0; 16],
            entries: Vec::new(),
            bytes: Vec::new(),
            seeds: [fastrand::u64(..), fastrand::u64(..)],
        }
    }
}

/// Returns the head of a text of `length` bytes, from bytes that start with the text.
#[inline(always)]
fn head(bytes: &[u8; HEAD_BYTES], length: usize) -> [u64; 2] {
    static MASKS: [u128; HEAD_BYTES + 1] = {
        let (mut masks, mut bytes) = ([u128::MAX; HEAD_BYTES + 1], 0);
        while bytes < HEAD_BYTES {
            masks[bytes] = (1 << (8 * bytes)) - 1;
            bytes += 1;
        }
        masks
    };
    let head = u128::from_le_bytes(*bytes) & MASKS[length.min(HEAD_BYTES)];
    [head as u64, (head >> 64) as u64]
}

/// Like [`head`], for a `window` that may be shorter than a head.
#[inline(always)]
fn head_in(window: &[u8], length: usize) -> [u64; 2] {
    match window.first_chunk() {
        Some(bytes) => head(bytes, length),
        None => head(&std::array::from_fn(|index| window.get(index).copied().unwrap_or(0)), length),
    }
}

impl Interner {
    /// Returns the id of the text in the first `length` bytes of `window`. It is fastest if more bytes
    /// follow.
    #[inline(always)]
    pub(super) fn id(&mut self, window: &[u8], length: usize) -> u32 {
        let is_sparse = self.slots.len() <= SPARSE_SLOTS;
        is_sparse
            .then(|| self.first_probe(&self.key(window, length)))
            .flatten()
            .unwrap_or_else(|| self.search(window, length))
    }

    /// Appends to `ids` the id of each text of `bytes` that lies between two neighbouring `offsets`.
    pub(super) fn add_ids(&mut self, offsets: &[i32], bytes: &[u8], ids: &mut Vec<u32>) {
        const UNKNOWN: u32 = u32::MAX;
        let text = |ends: &[i32]| (&bytes[ends[0] as usize..], (ends[1] - ends[0]) as usize);
        // The first probes of a chunk change nothing, so the table's address stays in registers and the
        // processor can overlap them.
        for first in (0..offsets.len() - 1).step_by(CHUNK_TEXTS) {
            let (texts, start) =
                (offsets[first..offsets.len().min(first + CHUNK_TEXTS + 1)].windows(2), ids.len());
            ids.resize(start + texts.len(), UNKNOWN);
            let ids = &mut ids[start..];
            if self.slots.len() > SPARSE_SLOTS {
                self.search_for_each(texts.map(text), ids);
            } else if !self.probe_each(texts.clone().map(text), ids) {
                for (id, (window, length)) in
                    ids.iter_mut().zip(texts.map(text)).filter(|(id, _)| **id == UNKNOWN)
                {
                    *id = self.search(window, length);
                }
            }
        }
    }

    /// Looks texts up in a table that is too large for the cache. All their slots are prefetched first.
    #[inline(never)]
    fn search_for_each<'a>(
        &mut self,
        texts: impl Iterator<Item = (&'a [u8], usize)> + Clone,
        ids: &mut [u32],
    ) {
        for (hash, (window, length)) in ids.iter_mut().zip(texts.clone()) {
            *hash = self.hash(window, length) as u32;
            prefetch_for_reading(
                std::ptr::from_ref(&self.slots[*hash as usize & (self.slots.len() - 1)]).cast(),
            );
        }
        for (hash_then_id, (window, length)) in ids.iter_mut().zip(texts) {
            *hash_then_id = self.search_from(u64::from(*hash_then_id), window, length);
        }
    }

    /// Sets the id of each text that the first probe finds, and returns whether it found them all. The hashes
    /// have a loop of their own, since the processor overlaps short steps better than long ones.
    #[inline(never)]
    fn probe_each<'a>(&self, texts: impl Iterator<Item = (&'a [u8], usize)>, ids: &mut [u32]) -> bool {
        let mut keys = [ShortTextKey::OF_NO_TEXT; CHUNK_TEXTS];
        keys.iter_mut().zip(texts).for_each(|(key, (window, length))| *key = self.key(window, length));
        let mut has_all = true;
        for (id, key) in ids.iter_mut().zip(&keys) {
            match self.first_probe(key) {
                Some(known) => *id = known,
                None => has_all = false,
            }
        }
        has_all
    }

    #[inline(always)]
    fn key(&self, window: &[u8], length: usize) -> ShortTextKey {
        let Some(bytes) = window.first_chunk().filter(|_| length <= HEAD_BYTES) else {
            return ShortTextKey::OF_NO_TEXT;
        };
        let head = head(bytes, length);
        ShortTextKey { head, length: length as u32, hash: self.short_hash(head, length) as u32 }
    }

    /// Checks the first slot that `key` may have. In a small table, a known short text is nearly always
    /// there.
    #[inline(always)]
    fn first_probe(&self, key: &ShortTextKey) -> Option<u32> {
        let id = (self.slots[key.hash as usize & (self.slots.len() - 1)] as u32).wrapping_sub(1);
        self.entries.get(id as usize)?.starts_alike(key.head, key.length as usize).then_some(id)
    }

    #[inline(always)]
    fn short_hash(&self, head: [u64; 2], length: usize) -> u64 {
        let product =
            u128::from(head[0] ^ self.seeds[0]) * u128::from(head[1] ^ self.seeds[1] ^ length as u64);
        (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32
    }

    /// Returns a hash of 32 bits.
    #[inline(always)]
    fn hash(&self, window: &[u8], length: usize) -> u64 {
        match length {
            ..=HEAD_BYTES => self.short_hash(head_in(window, length), length),
            _ => xxh3_64_with_seed(&window[..length], self.seeds[0]) >> 32,
        }
    }

    #[inline(never)]
    fn search(&mut self, window: &[u8], length: usize) -> u32 {
        self.search_from(self.hash(window, length), window, length)
    }

    #[inline(always)]
    fn search_from(&mut self, hash: u64, window: &[u8], length: usize) -> u32 {
        let head = head_in(window, length);
        let mut at = hash as usize;
        loop {
            at &= self.slots.len() - 1;
            let slot = self.slots[at];
            if slot == 0 {
                return self.insert(at, hash, &window[..length], head);
            } else if slot >> 32 == hash {
                let (id, entry) = (slot as u32 - 1, &self.entries[slot as u32 as usize - 1]);
                if entry.starts_alike(head, length)
                    && (length <= HEAD_BYTES || *self.text(id) == window[..length])
                {
                    return id;
                }
            }
            at += 1;
        }
    }

    fn insert(&mut self, at: usize, hash: u64, text: &[u8], head: [u64; 2]) -> u32 {
        let id = self.push(text, head);
        self.slots[at] = hash << 32 | u64::from(id + 1);
        // A second probe costs a mispredicted branch, so a table that fits the cache is kept nearly empty.
        let slots_per_entry = if self.slots.len() < SPARSE_SLOTS { 16 } else { 2 };
        if slots_per_entry * self.entries.len() > self.slots.len() {
            let mut slots = vec![0; slots_per_entry.min(4) * self.slots.len()];
            let last = slots.len() - 1;
            for &slot in self.slots.iter().filter(|&&slot| slot != 0) {
                let mut at = (slot >> 32) as usize & last;
                while slots[at] != 0 {
                    at = (at + 1) & last;
                }
                slots[at] = slot;
            }
            self.slots = slots;
        }
        id
    }

    fn push(&mut self, text: &[u8], head: [u64; 2]) -> u32 {
        let length = text.len() as u32;
        self.bytes.extend_from_slice(&length.to_le_bytes());
        self.entries.push(InternedText { head, start: self.bytes.len() as u32, length });
        self.bytes.extend_from_slice(text);
        self.entries.len() as u32 - 1
    }

    pub(super) fn text(&self, id: u32) -> &[u8] {
        let InternedText { start, length, .. } = self.entries[id as usize];
        &self.bytes[start as usize..][..length as usize]
    }

    pub(super) fn memory(&self) -> usize {
        size_of_val(&*self.slots) + size_of_val(&*self.entries) + self.bytes.len()
    }
}

#[cfg(feature = "parquet")]
impl Interner {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Gives a text a new id without looking it up. [`Self::id`] must not be called afterwards.
    #[inline(always)]
    pub(super) fn new_id(&mut self, window: &[u8], length: usize) -> u32 {
        self.push(&window[..length], head_in(window, length))
    }

    /// Orders two texts by their bytes.
    #[inline(always)]
    pub(super) fn compare(&self, a: u32, b: u32) -> std::cmp::Ordering {
        let head = |id: u32| self.entries[id as usize].head.map(u64::swap_bytes);
        head(a).cmp(&head(b)).then_with(|| self.text(a).cmp(self.text(b)))
    }

    pub(super) fn plain_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Every text, in Parquet's plain encoding.
    pub(super) fn into_plain(self) -> Vec<u8> {
        self.bytes
    }
}
