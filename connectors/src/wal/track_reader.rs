//! Reads one track for one egress, and passes its records to that egress's feed.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use millpond_core::position::{SourceId, SourceKind, TrackRecords};
use millpond_core::wal::{FedLayout, Feed, Feeder, Receipts};
use millpond_core::{Ack, Cursor, FlushReason, Result};

use super::delivery::StoredDelivery;
use super::folder::{SHORTAGE_PAUSE, cannot, is_shortage, wal_error};
use super::format::{self, LogFrame, segment_and_offset, u32_at, u64_at};
use super::shared::LogShared;
use super::track::{SegmentState, Track};

/// The number of bytes that one step reads, unless a frame is larger. The next track then has its turn.
const READ_BYTES: usize = 128 << 10;

/// Returns the receipts that move an egress's cursor in a track as the sink confirms. The cursor never
/// passes a record that is unconfirmed.
fn receipts(shared: &Arc<LogShared>, track: &Arc<Track>, egress: usize) -> Receipts {
    let (shared, track, cursor) = (shared.clone(), track.clone(), Cursor::new());
    let mut fed = track.confirmed(egress);
    let source = SourceId::new(SourceKind::Track, &[track.name.as_bytes()], egress as u32);
    Box::new(move |rows| {
        let records = TrackRecords { source, first: fed + 1, rows };
        fed += rows as u64;
        let (shared, track, cursor, ack) = (shared.clone(), track.clone(), cursor.clone(), cursor.track(fed));
        let receipt = Ack::on_settled(move |outcome| {
            if outcome.is_ok() && ack.commit().is_ok() {
                let position = cursor.position().unwrap_or(0);
                track.handover.confirm(egress, position, || shared.on_confirmed(&track));
            }
        });
        (receipt, records)
    })
}

pub(super) struct TrackReader {
    pub track: Arc<Track>,
    /// The egress's index in the run that wrote the track.
    egress: usize,
    pub feed: Feed,
    /// Whether the reader has passed a barrier for which the sink has not yet been asked to confirm.
    pub passed_barrier: bool,
    /// The number of the segment that has the next frame.
    pub segment: u32,
    /// The offset of the next frame in that segment.
    offset: usize,
    /// The position up to which the feed knows the age of the records.
    age_known_until: u64,
    /// How many of the egress's records lie before the next frame.
    pub passed: u64,
    /// How many records the egress had confirmed when the reader was made. These are not fed again.
    skipped: u64,
    /// The layouts, by the numbers that they had in the run that wrote the track.
    layouts: HashMap<u32, FedLayout>,
    /// The layout of the last row. It saves a look-up, since the next row usually has the same layout.
    last_layout: Option<(u32, FedLayout)>,
}

impl TrackReader {
    pub(super) fn new(shared: &Arc<LogShared>, feeder: &Feeder, track: Arc<Track>, egress: usize) -> Self {
        let feed = feeder.feed(track.simulation, receipts(shared, &track, egress));
        Self {
            skipped: track.confirmed(egress),
            track,
            egress,
            passed_barrier: false,
            feed,
            segment: 0,
            offset: 0,
            age_known_until: 0,
            passed: 0,
            layouts: HashMap::new(),
            last_layout: None,
        }
    }

    /// Moves to the first segment that has unread frames, and returns the offset at which they end.
    pub(super) fn seek(&mut self) -> Option<usize> {
        let (last, end) = segment_and_offset(self.track.committed());
        if (self.segment, self.offset) >= (last, end) {
            return None;
        }
        let segments = self.track.segments.lock();
        // A segment that has been removed held no more records for this egress.
        for segment in segments
            .range(segments.partition_point(|segment| segment.number < self.segment)..)
            .take_while(|segment| segment.number <= last)
        {
            if segment.number > self.segment {
                (self.segment, self.offset) = (segment.number, format::PREAMBLE);
            }
            match &segment.state {
                SegmentState::Sealed { len, records } => {
                    let was_confirmed = self.skipped > 0 && records[self.egress] <= self.skipped;
                    if self.offset < *len && !was_confirmed {
                        return Some(*len);
                    }
                    self.offset = *len;
                }
                SegmentState::Open(_) => return Some(end).filter(|&end| end > self.offset),
            }
        }
        None
    }

    /// Feeds the next frames of the track. Returns false if there were none to read.
    pub(super) fn step(&mut self, shared: &LogShared, feeder: &Feeder, buffer: &mut Vec<u8>) -> Result<bool> {
        let Some(end) = self.seek() else { return Ok(false) };
        let path = self.track.folder.segment(&self.track.name, self.segment);
        let file = match File::open(&path) {
            Err(_) if !self.track.has_segment(self.segment) => return Ok(true),
            Err(error) if is_shortage(&error) => {
                shared.warn_of_retry(&cannot("open", &path)(error));
                std::thread::sleep(SHORTAGE_PAUSE);
                return Ok(true);
            }
            file => file.map_err(cannot("open", &path))?,
        };
        let (start, unread) = (self.offset, end - self.offset);
        let read = |buffer: &mut Vec<u8>, len: usize| {
            buffer.resize(len, 0);
            file.read_exact_at(buffer, start as u64).map_err(cannot("read", &path))
        };
        buffer.shrink_to(READ_BYTES);
        read(buffer, unread.min(READ_BYTES))?;
        let first_frame_len = u32_at(buffer, 0).unwrap_or(0) as usize;
        if (READ_BYTES..=unread).contains(&first_frame_len) {
            read(buffer, first_frame_len)?;
        }
        self.age_known_until = 0;
        while let Some(frame) = LogFrame::read(&buffer[self.offset - start..], self.track.seed) {
            if format::position(self.segment, self.offset) >= self.age_known_until {
                self.note_age(shared, &file);
            }
            self.feed_frame(feeder, &frame)
                .map_err(|error| error.at(format_args!("{} at offset {}", path.display(), self.offset)))?;
            self.offset += frame.len();
        }
        if self.offset == start {
            return Err(wal_error(format!("{} is damaged at offset {start}", path.display())));
        }
        if feeder.is_best_effort() {
            self.track.handover.confirm(self.egress, self.passed, || shared.on_confirmed(&self.track));
        }
        Ok(true)
    }

    /// Tells the feed how long the next frames have waited. The frames of an earlier run are at least as
    /// old as their `file`.
    fn note_age(&mut self, shared: &LogShared, file: &File) {
        let (mut age, until) = self.track.ages.lock().at(format::position(self.segment, self.offset));
        if shared.replayed.iter().any(|track| Arc::ptr_eq(track, &self.track)) {
            let modified = file.metadata().and_then(|file| file.modified());
            age = modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
        }
        self.feed.note_age(age);
        self.age_known_until = until;
    }

    #[inline]
    fn feed_frame(&mut self, feeder: &Feeder, frame: &LogFrame) -> Result<()> {
        let (payload, bit) = (frame.payload(), 1 << self.egress);
        let malformed = || wal_error("the frame is malformed");
        match frame.kind {
            format::ROW if frame.egresses & bit != 0 => {
                self.passed += 1;
                if self.passed > self.skipped {
                    let id = u32_at(payload, 0).ok_or_else(malformed)?;
                    let layout = match &mut self.last_layout {
                        Some((last, layout)) if *last == id => layout,
                        last => &last.insert((id, self.layouts.get(&id).ok_or_else(malformed)?.clone())).1,
                    };
                    self.feed.row(layout, frame.body)?;
                }
            }
            format::DELIVERY => {
                let stored = StoredDelivery::read(payload).ok_or_else(malformed)?;
                for part in stored.parts.iter().filter(|part| part.egresses & bit != 0) {
                    let confirmed = self.skipped.saturating_sub(self.passed);
                    self.passed = self.passed.saturating_add(part.rows);
                    if confirmed < part.rows {
                        let rest = part.batch()?.slice(confirmed as usize, (part.rows - confirmed) as usize);
                        self.feed.delivery(stored.table, &rest, stored.reason)?;
                    }
                }
            }
            format::CUT if frame.egresses & bit != 0 => {
                let (reason, at) = u32_at(payload, 0)
                    .and_then(format::reason)
                    .zip(u64_at(payload, 4))
                    .ok_or_else(malformed)?;
                self.feed.cut(reason, f64::from_bits(at));
                self.passed_barrier |= reason == FlushReason::Barrier;
            }
            format::LAYOUT => {
                let id = u32_at(payload, 0).ok_or_else(malformed)?;
                if let Entry::Vacant(unknown) = self.layouts.entry(id) {
                    unknown.insert(feeder.layout(&payload[4..])?);
                }
            }
            format::START => {
                self.passed = frame
                    .start()
                    .and_then(|start| start.records.get(self.egress).copied())
                    .ok_or_else(malformed)?
            }
            _ => {}
        }
        Ok(())
    }
}
