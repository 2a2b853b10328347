//! Appending to a track.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use millpond_core::wal::{Appended, Entry, WalWriter};
use millpond_core::{Ack, Error, ErrorKind, FlushReason, Result, Stopwatch};
use millpond_platform::lock::Mutex;

use super::delivery::{self, StoredDelivery};
use super::format::{self, FrameLabel, HEAD, KIND, SegmentStart, position, write_frame};
use super::mapped::MappedSegment;
use super::options::{LARGEST_SEGMENT, SyncMode};
use super::shared::LogShared;
use super::track::{LogSegment, SegmentState, Track, UnsyncedAck};
use super::{folder, pressure};

/// The size of a track's first segment. Later ones double, so that a quiet publisher takes little space.
const FIRST_SEGMENT: usize = 64 << 10;
/// How long a sync is tried again while a file cannot be opened for it.
const SYNC_RETRY_LIMIT: Duration = Duration::from_secs(1);

/// The writers of the tracks whose publishers have been dropped. New publishers take them over.
pub(super) type IdleWriters = Arc<Mutex<Vec<TrackWriter>>>;

/// The only writer of a track. It outlives its publisher, and the next publisher continues with it.
pub(super) struct TrackWriter {
    pub track: Arc<Track>,
    segment: Option<MappedSegment>,
    /// The number of the last segment, or 0 before the first.
    number: u32,
    next_size: usize,
    sequence: u64,
    /// For each layout, the number of the last segment that contains its description.
    described: Vec<u32>,
}

impl TrackWriter {
    pub(super) fn new(track: Arc<Track>) -> Self {
        Self { track, segment: None, number: 0, next_size: FIRST_SEGMENT, sequence: 0, described: Vec::new() }
    }

    #[inline]
    pub(super) fn append(&mut self, shared: &LogShared, entry: &Entry) -> Result<Appended> {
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
            && let Appended::Full(furthest_behind) = self.prepare(shared, needed, layout)?
        {
            return Ok(Appended::Full(furthest_behind));
        }
        match kind {
            format::ROW => self.track.handover.count(egresses, 1),
            format::DELIVERY => StoredDelivery::read(payload)
                .iter()
                .flat_map(|stored| &stored.parts)
                .for_each(|part| self.track.handover.count(part.egresses, part.rows)),
            _ => {}
        }
        self.write(egresses, kind, [payload, &[]]);
        match kind {
            format::ROW => shared.feeders.wake_sleepers(),
            _ => shared.feeders.wake(),
        }
        Ok(Appended::Done)
    }

    /// Whether the open segment has room for `needed` bytes, and already describes `layout`.
    #[inline(always)]
    fn is_ready(&self, needed: usize, layout: Option<u32>) -> bool {
        self.segment.as_ref().is_some_and(|segment| segment.room() >= needed)
            && layout.is_none_or(|id| self.described.get(id as usize) == Some(&self.number))
    }

    /// Makes room for a frame, and writes the description of its layout. The two must be in the same segment.
    #[cold]
    fn prepare(
        &mut self,
        shared: &LogShared,
        needed: usize,
        layout: Option<(u32, &str)>,
    ) -> Result<Appended> {
        let needed = needed + layout.map_or(0, |(_, description)| HEAD + KIND + 4 + description.len());
        if !self.is_ready(needed, None)
            && let Appended::Full(furthest_behind) = self.roll(shared, needed)?
        {
            return Ok(Appended::Full(furthest_behind));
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
        write_frame(frame, self.track.seed, FrameLabel { sequence: self.sequence, egresses, kind }, parts);
        self.sequence += 1;
        self.track.handover.commit(position(self.number, segment.used()));
    }

    /// Seals the open segment, and opens one with room for `needed` bytes if the log's limit allows.
    #[cold]
    fn roll(&mut self, shared: &LogShared, needed: usize) -> Result<Appended> {
        format::check_size(needed)?;
        let track = self.track.clone();
        if self.segment.take().is_some() {
            shared.seal(&track);
            shared.wake_maintenance();
        }
        let start = SegmentStart {
            egress_list: track.egress_list.clone(),
            records: track.records(),
            simulation: track.simulation,
        };
        let start = serde_json::to_vec(&start).expect("it is plain data");
        let needed = format::PREAMBLE + HEAD + KIND + start.len() + needed;
        let largest = (shared.budget.measure() / 16).min(LARGEST_SEGMENT as u64) as usize;
        let (number, path) = (self.number + 1, track.folder.segment(&track.name, self.number + 1));

        self.next_size = self.next_size.min(largest);
        let size = self.next_size.max(needed);
        // The log needs room for this segment and for the spare segment after it.
        let wanted = (size + (2 * self.next_size).min(largest)) as u64;
        if !shared.budget.grant(wanted) {
            shared.want_room(wanted);
            return Ok(Appended::Full(pressure::furthest_behind(shared)));
        }
        let mut spare = track.spare.lock();
        spare.wanted = None;
        if spare.made.take_if(|made| made.len() < needed).is_some() {
            folder::remove(&path)?;
        }
        let mut segment = match spare.made.take() {
            Some(made) => made,
            None => {
                // The cursor file is created first, so that a confirmation never needs more disk space.
                let cursors = if self.number == 0 { track.save_cursors() } else { Ok(()) };
                cursors.and_then(|()| MappedSegment::create(&path, size)).inspect_err(|_| {
                    // The disk may never again have room for so large a segment.
                    self.next_size = FIRST_SEGMENT;
                    shared.want_room(u64::MAX);
                })?
            }
        };
        if shared.is_draining() {
            // The disk was so slow that close has gone ahead. The maintenance thread removes the spare.
            spare.made = Some(segment);
            return Err(Error::new(ErrorKind::Closed, "the pipeline is closed"));
        }
        self.next_size = (2 * self.next_size).min(largest);
        spare.wanted = (number > 1).then_some((number + 1, self.next_size));
        drop(spare);

        segment.take(format::PREAMBLE).copy_from_slice(&format::preamble(format::SEGMENT_MAGIC));
        track.segments.lock().push_back(LogSegment {
            number,
            size: segment.len() as u64,
            state: SegmentState::Open(segment.map()),
        });
        (self.segment, self.number) = (Some(segment), number);
        self.write(0, format::START, [&start, &[]]);
        shared.wake_maintenance();
        Ok(Appended::Done)
    }
}

enum TrackAccess {
    /// The publisher has the track to itself. `writer` moves to `idle` when the publisher is dropped.
    Exclusive { writer: Option<TrackWriter>, idle: IdleWriters },
    /// Publishers that wait for each sync share a track, so that they can share the sync.
    Common(Arc<Mutex<TrackWriter>>),
}

/// One publisher's writer.
pub(super) struct PublisherLogWriter {
    shared: Arc<LogShared>,
    track: Arc<Track>,
    access: TrackAccess,
}

impl PublisherLogWriter {
    pub(super) fn exclusive(shared: Arc<LogShared>, writer: TrackWriter, idle: IdleWriters) -> Self {
        Self {
            shared,
            track: writer.track.clone(),
            access: TrackAccess::Exclusive { writer: Some(writer), idle },
        }
    }

    pub(super) fn common(shared: Arc<LogShared>, writer: Arc<Mutex<TrackWriter>>) -> Self {
        let track = writer.lock().track.clone();
        Self { shared, track, access: TrackAccess::Common(writer) }
    }

    /// Syncs the track, and fails the whole log if that does not work. The record is already in the log,
    /// so an error that left the log open would lead the host to publish the record twice.
    fn sync_or_fail(&self, may_share: bool) -> Result<()> {
        let wanted = self.track.committed();
        let mut since_first_error = None;
        loop {
            let Err(error) = self.shared.sync(&self.track, wanted, may_share, || {}) else { return Ok(()) };
            // If the track has not failed, the error came from opening a file, and may pass.
            let failing_for = since_first_error.get_or_insert_with(Stopwatch::start).elapsed();
            if self.track.has_failed() || failing_for >= SYNC_RETRY_LIMIT {
                self.shared.fail(&error);
                return Err(error);
            }
            std::thread::sleep(folder::SHORTAGE_PAUSE);
        }
    }
}

impl WalWriter for PublisherLogWriter {
    fn append(&mut self, entry: &Entry) -> Result<Appended> {
        match &mut self.access {
            TrackAccess::Exclusive { writer, .. } => {
                writer.as_mut().expect("only drop takes the writer").append(&self.shared, entry)
            }
            TrackAccess::Common(writer) => writer.lock().append(&self.shared, entry),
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
        // On a shared track, this delivery need not wait for what other publishers have appended since.
        let end = match self.shared.options.sync {
            SyncMode::Periodic => self.track.committed(),
            _ => self.track.synced(),
        };
        self.track.acks.lock().push_back(UnsyncedAck { end, ack });
        // The maintenance thread may already have run its last round.
        self.shared.settle_acks(&self.track);
    }

    fn settle_acks(&mut self) -> Result<()> {
        let Some(end) = self.track.acks.lock().back().map(|last| last.end) else { return Ok(()) };
        let synced = self.shared.sync(&self.track, end, true, || {});
        self.shared.settle_acks(&self.track);
        synced
    }

    fn progress(&self, egress: usize) -> (u64, u64) {
        (self.track.logged(egress), self.track.handover.saved(egress))
    }
}

impl Drop for PublisherLogWriter {
    fn drop(&mut self) {
        if let TrackAccess::Exclusive { writer, idle } = &mut self.access
            && !self.track.simulation
        {
            idle.lock().extend(writer.take());
        }
    }
}
