//! One egress's thread that reads the log, at the egress's own pace.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use millpond_core::position::{SourceId, SourceKind, TrackRecords};
use millpond_core::wal::{FedLayout, Feed, Feeder, Receipts};
use millpond_core::{Ack, Cursor, FlushReason, Result};

use super::Shared;
use super::delivery::Stored;
use super::folder::{SHORTAGE_PAUSE, cannot, is_shortage, wal_error};
use super::format::{self, Frame, segment_and_offset, u32_at, u64_at};
use super::pressure::{self, Request};
use super::track::{Tail, Track};

/// What is read at a time, unless a frame is larger. Then the next track has its turn.
const READ_BYTES: usize = 128 << 10;
/// Publishers do not announce rows, so a feeder that has just had some looks again this soon.
const NAP: Duration = Duration::from_millis(1);
/// After so many naps for nothing it sleeps, and the next publisher wakes it.
const NAPS: u32 = 100;
/// Bounds the delay if a publisher misses that the feeder has gone to sleep.
const SLEEP: Duration = Duration::from_millis(250);
/// A barrier waits for the other tracks to be read, so that their barriers can share its sync, but
/// for no more than this many turns of each.
const BARRIER_TURNS: u32 = 8;

/// Moves a track's cursor for one egress as the sink confirms, and only over an unbroken prefix.
fn receipts(shared: &Arc<Shared>, track: &Arc<Track>, egress: usize) -> Receipts {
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
                track.handover.confirm(egress, position, || shared.confirmed(&track));
            }
        });
        (receipt, records)
    })
}

/// One egress's place in one track.
struct Reader {
    track: Arc<Track>,
    /// The egress's number in the run that wrote the track.
    egress: usize,
    feed: Feed,
    /// Whether it has passed a barrier, for which the sink has yet to be asked to confirm.
    passed_barrier: bool,
    /// The segment and the offset of the next frame.
    at: (u32, usize),
    /// The position up to which the feed knows the age of the records.
    age_known_until: u64,
    /// How many of the egress's records lie before that, and how many it had confirmed at the start.
    passed: u64,
    skipped: u64,
    /// By the numbers that they had in that run. There are few, and rows mostly repeat the last.
    layouts: HashMap<u32, FedLayout>,
    last_layout: Option<(u32, FedLayout)>,
}

impl Reader {
    fn new(shared: &Arc<Shared>, feeder: &Feeder, track: Arc<Track>, egress: usize) -> Self {
        let feed = feeder.feed(track.simulation, receipts(shared, &track, egress));
        Self {
            skipped: track.confirmed(egress),
            track,
            egress,
            passed_barrier: false,
            feed,
            at: (0, 0),
            age_known_until: 0,
            passed: 0,
            layouts: HashMap::new(),
            last_layout: None,
        }
    }

    /// Moves to the next segment that has something unread, if need be, and returns where that ends.
    fn seek(&mut self) -> Option<usize> {
        let (last, end) = segment_and_offset(self.track.committed());
        if self.at >= (last, end) {
            return None;
        }
        let segments = self.track.segments.lock();
        // A segment that is gone held nothing more for this egress.
        for segment in segments
            .range(segments.partition_point(|segment| segment.number < self.at.0)..)
            .take_while(|segment| segment.number <= last)
        {
            if segment.number > self.at.0 {
                self.at = (segment.number, format::PREAMBLE);
            }
            match &segment.tail {
                Tail::Sealed(len, records)
                    if self.at.1 >= *len || records[self.egress] <= self.skipped && self.skipped > 0 =>
                {
                    self.at.1 = *len
                }
                Tail::Sealed(len, _) => return Some(*len),
                Tail::Open(_) => return Some(end).filter(|&end| end > self.at.1),
            }
        }
        None
    }

    /// Feeds the next stretch of the track, and says whether there was any.
    fn step(&mut self, shared: &Shared, feeder: &Feeder, buffer: &mut Vec<u8>) -> Result<bool> {
        let Some(end) = self.seek() else { return Ok(false) };
        let path = self.track.folder.segment(&self.track.name, self.at.0);
        let file = match File::open(&path) {
            Err(_) if !self.track.has_segment(self.at.0) => return Ok(true),
            Err(error) if is_shortage(&error) => {
                shared.note_setback(&cannot("open", &path)(error));
                std::thread::sleep(SHORTAGE_PAUSE);
                return Ok(true);
            }
            file => file.map_err(cannot("open", &path))?,
        };
        let (start, unread) = (self.at.1, end - self.at.1);
        let read = |buffer: &mut Vec<u8>, len: usize| {
            buffer.resize(len, 0);
            file.read_exact_at(buffer, start as u64).map_err(cannot("read", &path))
        };
        buffer.shrink_to(READ_BYTES);
        read(buffer, unread.min(READ_BYTES))?;
        if let Some(len) =
            u32_at(buffer, 0).map(|len| len as usize).filter(|len| (READ_BYTES..=unread).contains(len))
        {
            read(buffer, len)?;
        }
        self.age_known_until = 0;
        while let Some(frame) = Frame::read(&buffer[self.at.1 - start..], self.track.seed) {
            if format::position(self.at.0, self.at.1) >= self.age_known_until {
                self.note_age(shared, &file);
            }
            self.take(feeder, &frame)
                .map_err(|error| error.at(format_args!("{} at offset {}", path.display(), self.at.1)))?;
            self.at.1 += frame.len();
        }
        if self.at.1 == start {
            return Err(wal_error(format!("{} is damaged at offset {start}", path.display())));
        }
        if feeder.is_best_effort() {
            self.track.handover.confirm(self.egress, self.passed, || shared.confirmed(&self.track));
        }
        Ok(true)
    }

    /// Tells the feed how long the next frames have waited. Those of an earlier run are at least as old as their `file`.
    fn note_age(&mut self, shared: &Shared, file: &File) {
        let (mut age, until) = self.track.ages.lock().at(format::position(self.at.0, self.at.1));
        if shared.replayed.iter().any(|track| Arc::ptr_eq(track, &self.track)) {
            let modified = file.metadata().and_then(|file| file.modified());
            age = modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
        }
        self.feed.note_age(age);
        self.age_known_until = until;
    }

    #[inline]
    fn take(&mut self, feeder: &Feeder, frame: &Frame) -> Result<()> {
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
                let stored = Stored::read(payload).ok_or_else(malformed)?;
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

/// Feeds what earlier runs left, one track at a time so that a backlog of any size takes one open file.
/// Nobody waits for the barriers in it.
///
/// On a disk with little room it goes in steps, and has the sink confirm each. The segments that one
/// step frees make room for what the sink writes in the next.
fn replay(shared: &Arc<Shared>, feeder: &Feeder, egress: usize, buffer: &mut Vec<u8>) -> Result<()> {
    let mut step_bytes = 0;
    for (index, track) in shared.replayed.iter().enumerate() {
        let Some(own) = track.places[egress].filter(|&own| track.backlog(own) > 0) else { continue };
        let (mut reader, mut segment) = (Reader::new(shared, feeder, track.clone(), own), 0);
        while !feeder.has_ended()
            && let Some(end) = reader.seek()
        {
            if std::mem::replace(&mut segment, reader.at.0) != reader.at.0 {
                if step_bytes > 0 && !shared.room.leaves_room_for_output(step_bytes + end as u64) {
                    reader.feed.end_batch();
                    let mut request = Request::for_all_of(&shared.replayed[..index], egress);
                    request.add(track, own, reader.passed);
                    feeder.request_sync();
                    while !request.is_answered() && !feeder.has_ended() {
                        std::thread::sleep(SHORTAGE_PAUSE);
                    }
                    step_bytes = 0;
                }
                step_bytes += end as u64;
            }
            reader.step(shared, feeder, buffer)?;
        }
    }
    Ok(())
}

/// Returns when all has been fed after the pipeline closed, or when the egress has ended.
pub(super) fn feed(shared: &Arc<Shared>, feeder: &Feeder, egress: usize) -> Result<()> {
    let mut buffer = Vec::new();
    replay(shared, feeder, egress, &mut buffer)?;
    let (mut readers, mut naps, mut request) = (Vec::new(), 0, Request::default());
    let mut barrier_turns = 0;
    while !feeder.has_ended() {
        let heard = shared.feeders.rings();
        let must_confirm = naps > 0 && request.is_answered() && pressure::must_confirm(shared, egress);
        let new = shared.tracks.lock()[readers.len()..].to_vec();
        readers.extend(new.into_iter().map(|track| Reader::new(shared, feeder, track, egress)));
        let mut fed = false;
        for reader in &mut readers {
            fed |= reader.step(shared, feeder, &mut buffer)?;
        }
        barrier_turns += u32::from(readers.iter().any(|reader| reader.passed_barrier));
        if !fed || barrier_turns >= BARRIER_TURNS {
            barrier_turns = 0;
            for reader in readers.iter_mut().filter(|reader| reader.passed_barrier) {
                reader.passed_barrier = false;
                reader.feed.request_sync();
            }
        }
        naps = if fed { 0 } else { naps + 1 };
        if !fed && heard.is_last {
            break;
        }
        if !fed {
            // A sink that holds its rows until it is asked would keep a full log full.
            if must_confirm {
                request = Request::for_all_of(&shared.replayed, egress);
                for reader in &mut readers {
                    reader.feed.end_batch();
                    request.add(&reader.track, egress, reader.passed);
                }
                feeder.request_sync();
            }
            shared.feeders.wait(heard, if naps > NAPS { SLEEP } else { NAP }, naps > NAPS);
            naps = naps.min(NAPS);
        }
    }
    Ok(())
}
