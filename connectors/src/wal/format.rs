//! The byte layout of the log's files, which `docs/wal.md` describes. Later releases must still read it.

use millpond_core::{Error, ErrorKind, FlushReason, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::egresses::EgressList;

/// The format version that is written. In version 1 a start frame has no `destinations`, and a layout has an
/// older description, which `millpond_core::wal` still reads.
pub(super) const VERSION: u32 = 2;
pub(super) const SEGMENT_MAGIC: [u8; 8] = *b"MILLPWAL";
pub(super) const CURSOR_MAGIC: [u8; 8] = *b"MILLPCUR";
/// The length of a file's magic number and version.
pub(super) const PREAMBLE: usize = 12;
/// The length of a frame's head: its length, checksum, sequence and egresses. The body follows the head.
pub(super) const HEAD: usize = 24;
/// The length of the field at the start of a frame's body that gives its kind.
pub(super) const KIND: usize = 4;
pub(super) const MAX_FRAME: usize = (1 << 30) + (1 << 20);

/// Refuses a record that no frame can hold.
pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_FRAME {
        let message =
            format!("a record of {bytes} bytes is past the log's limit of 1 GiB; push it in slices");
        return Err(Error::new(ErrorKind::Limit, message));
    }
    Ok(())
}

// The kinds of frame.
pub(super) const START: u32 = 1;
pub(super) const LAYOUT: u32 = 2;
pub(super) const ROW: u32 = 3;
pub(super) const DELIVERY: u32 = 4;
pub(super) const CUT: u32 = 5;

/// A reason is stored as its position in this list, counted from 1. Zero means that there is no reason.
const REASONS: [FlushReason; 6] = [
    FlushReason::Size,
    FlushReason::Bytes,
    FlushReason::Timer,
    FlushReason::Conflict,
    FlushReason::Barrier,
    FlushReason::Close,
];

pub(super) fn reason_number(reason: Option<FlushReason>) -> u32 {
    REASONS.iter().position(|known| Some(*known) == reason).map_or(0, |index| index as u32 + 1)
}

pub(super) fn reason(number: u32) -> Option<FlushReason> {
    REASONS.get((number as usize).checked_sub(1)?).copied()
}

pub(super) fn preamble(magic: [u8; 8]) -> Vec<u8> {
    [&magic[..], &VERSION.to_le_bytes()].concat()
}

/// Returns the bytes after the preamble, or `None` if the magic number is wrong or the version is unknown.
pub(super) fn after_preamble(bytes: &[u8], magic: [u8; 8]) -> Option<&[u8]> {
    let (version, rest) = bytes.strip_prefix(&magic)?.split_first_chunk()?;
    (1..=VERSION).contains(&u32::from_le_bytes(*version)).then_some(rest)
}

pub(super) fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub(super) fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Makes checksums depend on the track's name, so that the text in a record cannot be mistaken for a frame.
#[derive(Clone, Copy)]
pub(super) struct ChecksumSeed(u64);

impl ChecksumSeed {
    pub(super) fn of(track: &str) -> Self {
        Self(xxh3_64(track.as_bytes()))
    }

    #[inline]
    pub(super) fn checksum(self, bytes: &[u8]) -> u32 {
        (xxh3_64(bytes) ^ self.0) as u32
    }
}

/// The payload of a start frame, which is the first frame of each segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SegmentStart {
    #[serde(flatten)]
    pub egress_list: EgressList,
    /// For each egress, the number of records that the track had before this segment.
    pub records: Vec<u64>,
    pub simulation: bool,
}

/// The fields that say what a frame is. [`write_frame`] adds the length and the checksum.
pub(super) struct FrameLabel {
    pub sequence: u64,
    pub egresses: u64,
    pub kind: u32,
}

/// Fills `frame`, whose length must be that of a head, a kind and `parts` together.
#[inline]
pub(super) fn write_frame(frame: &mut [u8], seed: ChecksumSeed, label: FrameLabel, parts: [&[u8]; 2]) {
    let FrameLabel { sequence, egresses, kind } = label;
    let len = frame.len() as u32;
    frame[8..16].copy_from_slice(&sequence.to_le_bytes());
    frame[16..HEAD].copy_from_slice(&egresses.to_le_bytes());
    frame[HEAD..HEAD + KIND].copy_from_slice(&kind.to_le_bytes());
    let (first, second) = frame[HEAD + KIND..].split_at_mut(parts[0].len());
    first.copy_from_slice(parts[0]);
    if !second.is_empty() {
        second.copy_from_slice(parts[1]);
    }
    let checksum = seed.checksum(&frame[8..]);
    frame[..8].copy_from_slice(&(u64::from(len) | u64::from(checksum) << 32).to_le_bytes());
}

/// A frame whose checksum is right.
#[derive(Clone, Copy)]
pub(super) struct LogFrame<'a> {
    pub sequence: u64,
    /// The egresses that the frame is for, with one bit for each.
    pub egresses: u64,
    pub kind: u32,
    /// The kind, followed by the payload.
    pub body: &'a [u8],
}

impl<'a> LogFrame<'a> {
    /// Returns the frame at the start of `bytes`, or `None` if it is cut off or its checksum is wrong.
    #[inline]
    pub(super) fn read(bytes: &'a [u8], seed: ChecksumSeed) -> Option<Self> {
        let frame = bytes.get(..u32_at(bytes, 0)? as usize)?;
        let kind = u32_at(frame, HEAD)?;
        (u32_at(frame, 4)? == seed.checksum(&frame[8..])).then_some(Self {
            sequence: u64_at(frame, 8)?,
            egresses: u64_at(frame, 16)?,
            kind,
            body: &frame[HEAD..],
        })
    }

    pub(super) fn len(&self) -> usize {
        HEAD + self.body.len()
    }

    pub(super) fn payload(&self) -> &'a [u8] {
        &self.body[KIND..]
    }

    /// Parses the payload, if this is a valid start frame.
    pub(super) fn start(&self) -> Option<SegmentStart> {
        let start: SegmentStart =
            serde_json::from_slice(self.payload()).ok().filter(|_| self.kind == START)?;
        (start.egress_list.has_len(start.records.len()) && start.records.len() < 64).then_some(start)
    }
}

/// The contents of a track's cursor file.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Cursors {
    /// All frames before this position had been synced when the file was written.
    pub synced: u64,
    /// How many of the track's records each egress has confirmed.
    pub confirmed: Vec<u64>,
}

impl Cursors {
    pub(super) fn write(&self, seed: ChecksumSeed) -> Vec<u8> {
        let numbers: Vec<u8> =
            [self.synced].iter().chain(&self.confirmed).flat_map(|number| number.to_le_bytes()).collect();
        [&preamble(CURSOR_MAGIC)[..], &seed.checksum(&numbers).to_le_bytes(), &numbers].concat()
    }

    pub(super) fn read(bytes: &[u8], seed: ChecksumSeed) -> Option<Self> {
        let (checksum, numbers) = after_preamble(bytes, CURSOR_MAGIC)?.split_first_chunk()?;
        if u32::from_le_bytes(*checksum) != seed.checksum(numbers) {
            return None;
        }
        let mut numbers = numbers.as_chunks().0.iter().map(|number| u64::from_le_bytes(*number));
        Some(Self { synced: numbers.next()?, confirmed: numbers.collect() })
    }
}

/// Packs a segment's number and an offset into a *position*. Positions rise along a track.
pub(super) fn position(segment: u32, offset: usize) -> u64 {
    u64::from(segment) << 32 | offset as u64
}

pub(super) fn segment_and_offset(position: u64) -> (u32, usize) {
    ((position >> 32) as u32, position as u32 as usize)
}
