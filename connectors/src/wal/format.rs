//! The bytes of the log's files. `docs/wal.md` describes them, and every later version reads them.

use millpond_core::wal::each;
use millpond_core::{Error, ErrorKind, FlushReason, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::roster::Roster;

/// The version that is written. Version 1 differs only in that a start has no `destinations`.
pub(super) const VERSION: u32 = 2;
pub(super) const SEGMENT_MAGIC: [u8; 8] = *b"MILLPWAL";
pub(super) const CURSOR_MAGIC: [u8; 8] = *b"MILLPCUR";
/// The magic number and the version.
pub(super) const PREAMBLE: usize = 12;
/// The length, checksum, sequence and egresses. The body follows, and starts with its kind.
pub(super) const HEAD: usize = 24;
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

pub(super) const START: u32 = 1;
pub(super) const LAYOUT: u32 = 2;
pub(super) const ROW: u32 = 3;
pub(super) const DELIVERY: u32 = 4;
pub(super) const CUT: u32 = 5;

/// A reason's number is its place here, from 1. Zero is none.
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

/// What follows the preamble of any version so far.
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

/// Checksums depend on the track's name, so that no record's text can pass for a frame.
#[derive(Clone, Copy)]
pub(super) struct Seed(u64);

impl Seed {
    pub(super) fn of(track: &str) -> Self {
        Self(xxh3_64(track.as_bytes()))
    }

    #[inline]
    pub(super) fn checksum(self, bytes: &[u8]) -> u32 {
        (xxh3_64(bytes) ^ self.0) as u32
    }
}

/// The first frame of each segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Start {
    #[serde(flatten)]
    pub roster: Roster,
    /// How many records the track had for each before this segment.
    pub records: Vec<u64>,
    pub simulation: bool,
}

/// Fills `frame`, which has the length of a head, a kind and `parts` together.
#[inline]
pub(super) fn write_frame(
    frame: &mut [u8],
    seed: Seed,
    (sequence, egresses, kind): (u64, u64, u32),
    parts: [&[u8]; 2],
) {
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
pub(super) struct Frame<'a> {
    pub sequence: u64,
    pub egresses: u64,
    pub kind: u32,
    /// With its kind.
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `bytes`.
    #[inline]
    pub(super) fn read(bytes: &'a [u8], seed: Seed) -> Option<Self> {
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

    pub(super) fn start(&self) -> Option<Start> {
        let start: Start = serde_json::from_slice(self.payload()).ok().filter(|_| self.kind == START)?;
        (start.roster.has_len(start.records.len()) && start.records.len() < 64).then_some(start)
    }

    /// Adds its records to each egress's count. None if it names an egress or a kind that there is not.
    pub(super) fn count(&self, records: &mut [u64]) -> Option<()> {
        let mut add = |egresses: u64, rows: u64| {
            each(egresses).try_for_each(|egress| {
                records.get_mut(egress).map(|count| *count = count.saturating_add(rows))
            })
        };
        match self.kind {
            ROW => add(self.egresses, 1),
            DELIVERY => super::delivery::Stored::read(self.payload())?
                .parts
                .iter()
                .try_for_each(|part| add(part.egresses, part.rows)),
            START | LAYOUT | CUT => Some(()),
            _ => None,
        }
    }
}

/// What a track's cursor file says.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Cursors {
    /// All before this position had been synced.
    pub synced: u64,
    /// How many of the track's records each egress has confirmed.
    pub confirmed: Vec<u64>,
}

impl Cursors {
    pub(super) fn write(&self, seed: Seed) -> Vec<u8> {
        let numbers: Vec<u8> =
            [self.synced].iter().chain(&self.confirmed).flat_map(|number| number.to_le_bytes()).collect();
        [&preamble(CURSOR_MAGIC)[..], &seed.checksum(&numbers).to_le_bytes(), &numbers].concat()
    }

    pub(super) fn read(bytes: &[u8], seed: Seed) -> Option<Self> {
        let (checksum, numbers) = after_preamble(bytes, CURSOR_MAGIC)?.split_first_chunk()?;
        let mut each = numbers.as_chunks().0.iter().map(|number| u64::from_le_bytes(*number));
        let synced = each.next().filter(|_| u32::from_le_bytes(*checksum) == seed.checksum(numbers))?;
        Some(Self { synced, confirmed: each.collect() })
    }
}

/// A place in a track, as one number that grows: the segment's number, then the offset in it.
pub(super) fn position(segment: u32, offset: usize) -> u64 {
    u64::from(segment) << 32 | offset as u64
}

pub(super) fn segment_and_offset(position: u64) -> (u32, usize) {
    ((position >> 32) as u32, position as u32 as usize)
}
