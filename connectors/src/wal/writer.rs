//! Appending to a track.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use millpond_core::wal::{Appended, Entry, WalWriter};
use millpond_core::{Ack, Error, ErrorKind, FlushReason, Result, Stopwatch};
use millpond_platform::lock::Mutex;

use super::delivery::{self, Stored};
use super::format::{self, HEAD, KIND, Start, position, write_frame};
use super::mapped::Mapped;
use super::track::{Segment, Tail, Track};
use super::{Shared, SyncMode, folder, pressure};

/// Segments double from this size, so that a quiet publisher takes little.
const FIRST_SEGMENT: usize = 64 << 10;
/// No segment is larger, unless it holds one record that is.
pub const LARGEST_SEGMENT: usize = 8 << 20;

/// The one writer of a track. It outlives its publisher, and the next one goes on with it.
pub(super) struct TrackWriter {
    pub track: Arc<Track>,
    segment: Option<Mapped>,
    number: u32,
    next_size: usize,
    sequence: u64,
    /// For each layout, the last segment that has its description.
    described: Vec<u32>,
}

impl TrackWriter {
    pub(super) fn new(track: Arc<Track>) -> Self {
        Self { track, segment: None, number: 0, next_size: FIRST_SEGMENT, sequence: 0, described: Vec::new() }
    }

    #[inline]
    pub(super) fn append(&mut self, shared: &Shared, entry: &Entry) -> Result<Appended> {
        shared.check()?;
        let mut cut = [0; 12];
        let (egresses, kind, payload, layout) = match *entry {
            Entry::Row { egresses, layout, frame } => (egresses, format::ROW, &frame[KIND..], Some(layout)),
            Entry::Delivery(bytes) => (0, format::DELIVERY, bytes, None),
            // With nothing logged there is nothing to cut, and no segment is made for it.
            Entry::Cut { .. } if self.number == 0 => return Ok(Appended::Done),
            Entry::Cut { egresses, reason, at } => {
                cut[..4].copy_from_slice(&format::reason_number(Some(reason)).to_le_bytes());
                cut[4..].copy_from_slice(&at.to_le_bytes());
                (egresses, format::CUT, &cut[..], None)
            }
        };
        let needed = HEAD + KIND + payload.len();
        if !self.is_ready(needed, layout.map(|(id, _)| id))
            && let Appended::Full(laggard) = self.prepare(shared, needed, layout)?
        {
            return Ok(Appended::Full(laggard));
        }
        match kind {
            format::ROW => self.track.handover.count(egresses, 1),
            format::DELIVERY => Stored::read(payload)
                .iter()
                .flat_map(|stored| &stored.parts)
                .for_each(|part| self.track.handover.count(part.egresses, part.rows)),
            _ => {}
        }
        self.write(egresses, kind, [payload, &[]]);
        match kind {
            format::ROW => shared.feeders.ring_for_sleepers(),
            _ => shared.feeders.ring(),
        }
        Ok(Appended::Done)
    }

    #[inline(always)]
    fn is_ready(&self, needed: usize, layout: Option<u32>) -> bool {
        self.segment.as_ref().is_some_and(|segment| segment.room() >= needed)
            && layout.is_none_or(|id| self.described.get(id as usize) == Some(&self.number))
    }

    /// Makes room for a frame, after the description of its layout: the two must share a segment.
    #[cold]
    fn prepare(&mut self, shared: &Shared, needed: usize, layout: Option<(u32, &str)>) -> Result<Appended> {
        let needed = needed + layout.map_or(0, |(_, description)| HEAD + KIND + 4 + description.len());
        if !self.is_ready(needed, None)
            && let Appended::Full(laggard) = self.roll(shared, needed)?
        {
            return Ok(Appended::Full(laggard));
        }
        if let Some((id, description)) = layout {
            self.described.resize(self.described.len().max(id as usize + 1), 0);
            self.described[id as usize] = self.number;
            self.write(0, format::LAYOUT, [&id.to_le_bytes(), description.as_bytes()]);
        }
        Ok(Appended::Done)
    }

    #[inline(always)]
    fn write(&mut self, egresses: u64, kind: u32, parts: [&[u8]; 2]) {
        let segment = self.segment.as_mut().expect("there is room");
        let frame = segment.take(HEAD + KIND + parts[0].len() + parts[1].len());
        write_frame(frame, self.track.seed, (self.sequence, egresses, kind), parts);
        self.sequence += 1;
        self.track.handover.commit(position(self.number, segment.used()));
    }

    /// Seals the open segment, and opens one with room for `needed` if the limit allows.
    #[cold]
    fn roll(&mut self, shared: &Shared, needed: usize) -> Result<Appended> {
        format::check_size(needed)?;
        let track = self.track.clone();
        if self.segment.take().is_some() {
            shared.seal(&track);
            shared.wake_keeper();
        }
        let start =
            Start { roster: track.roster.clone(), records: track.records(), simulation: track.simulation };
        let start = serde_json::to_vec(&start).expect("it is plain data");
        let needed = format::PREAMBLE + HEAD + KIND + start.len() + needed;
        let largest = (shared.room.measure() / 16).min(LARGEST_SEGMENT as u64) as usize;
        let (number, path) = (self.number + 1, track.folder.segment(&track.name, self.number + 1));

        self.next_size = self.next_size.min(largest);
        let size = self.next_size.max(needed);
        // The room is for this segment, and for the spare after it.
        let wanted = (size + (2 * self.next_size).min(largest)) as u64;
        if !shared.room.grant(wanted) {
            shared.want_room(wanted);
            return Ok(Appended::Full(pressure::laggard(shared)));
        }
        let mut spare = track.spare.lock();
        spare.wanted = None;
        if spare.made.take_if(|made| made.len() < needed).is_some() {
            folder::remove(&path)?;
        }
        let mut segment = match spare.made.take() {
            Some(made) => made,
            None => {
                // The cursor file comes first, so that confirming never needs more disk.
                let cursors = if self.number == 0 { track.save_cursors() } else { Ok(()) };
                cursors.and_then(|()| Mapped::create(&path, size)).inspect_err(|_| {
                    // The disk may never again have room for so large a segment.
                    self.next_size = FIRST_SEGMENT;
                    shared.want_room(u64::MAX);
                })?
            }
        };
        if shared.is_draining() {
            // The disk took so long that close has gone on. The keeper removes the spare.
            spare.made = Some(segment);
            return Err(Error::new(ErrorKind::Closed, "the pipeline is closed"));
        }
        self.next_size = (2 * self.next_size).min(largest);
        spare.wanted = (number > 1).then_some((number + 1, self.next_size));
        drop(spare);

        segment.take(format::PREAMBLE).copy_from_slice(&format::preamble(format::SEGMENT_MAGIC));
        track.segments.lock().push_back(Segment {
            number,
            size: segment.len() as u64,
            tail: Tail::Open(segment.map()),
        });
        (self.segment, self.number) = (Some(segment), number);
        self.write(0, format::START, [&start, &[]]);
        shared.wake_keeper();
        Ok(Appended::Done)
    }
}

enum Hold {
    /// None once it has been handed back.
    Own(Option<TrackWriter>),
    /// Publishers that wait for each sync share a track, so that they can share the sync.
    Common(Arc<Mutex<TrackWriter>>),
}

/// One publisher's writer.
pub(super) struct Writer {
    shared: Arc<Shared>,
    track: Arc<Track>,
    hold: Hold,
}

impl Writer {
    pub(super) fn own(shared: Arc<Shared>, writer: TrackWriter) -> Self {
        Self { shared, track: writer.track.clone(), hold: Hold::Own(Some(writer)) }
    }

    pub(super) fn common(shared: Arc<Shared>, writer: Arc<Mutex<TrackWriter>>) -> Self {
        let track = writer.lock().track.clone();
        Self { shared, track, hold: Hold::Common(writer) }
    }

    /// The record is in the log by now, so an error that left the log open would have the host
    /// publish it twice. A file that cannot be opened gets a second, and then stops the log.
    fn sync_or_fail(&self, shared: bool) -> Result<()> {
        let (wanted, mut failing) = (self.track.committed(), None);
        loop {
            match self.shared.sync(&self.track, wanted, shared) {
                Err(_)
                    if !self.track.has_failed()
                        && failing.get_or_insert_with(Stopwatch::start).elapsed()
                            < Duration::from_secs(1) =>
                {
                    std::thread::sleep(folder::SHORTAGE_PAUSE)
                }
                outcome => return outcome.inspect_err(|error| self.shared.fail(error)),
            }
        }
    }
}

impl WalWriter for Writer {
    fn append(&mut self, entry: &Entry) -> Result<Appended> {
        match &mut self.hold {
            Hold::Own(writer) => writer.as_mut().expect("it is handed back last").append(&self.shared, entry),
            Hold::Common(writer) => writer.lock().append(&self.shared, entry),
        }
    }

    fn encode(
        &self,
        table: &str,
        rows: usize,
        parts: &[(usize, RecordBatch)],
        reason: Option<FlushReason>,
    ) -> Result<Vec<u8>> {
        delivery::encode(table, rows, parts, reason)
    }

    #[inline]
    fn settle(&mut self) -> Result<()> {
        match self.shared.options.sync {
            SyncMode::Periodic => Ok(()),
            mode => self.sync_or_fail(mode == SyncMode::GroupCommit),
        }
    }

    fn acknowledge(&mut self, ack: Ack) {
        // On a shared track, what others have appended since is not this delivery's to wait for.
        let end = match self.shared.options.sync {
            SyncMode::Periodic => self.track.committed(),
            _ => self.track.synced(),
        };
        self.track.acks.lock().push_back((end, ack));
        // The keeper may have had its last look.
        self.shared.settle_acks(&self.track);
    }

    fn settle_acks(&mut self) -> Result<()> {
        let Some(end) = self.track.acks.lock().back().map(|(end, _)| *end) else { return Ok(()) };
        let synced = self.shared.sync(&self.track, end, true);
        self.shared.settle_acks(&self.track);
        synced
    }

    fn progress(&self, egress: usize) -> (u64, u64) {
        (self.track.logged(egress), self.track.handover.saved(egress))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Hold::Own(writer) = &mut self.hold
            && !self.track.simulation
        {
            self.shared.idle.lock().extend(writer.take());
        }
    }
}
