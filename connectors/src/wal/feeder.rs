//! The feeder: a thread for each egress, which reads the log at that egress's own pace.

use std::sync::Arc;
use std::time::Duration;

use millpond_core::Result;
use millpond_core::wal::Feeder;

use super::folder::SHORTAGE_PAUSE;
use super::pressure::{self, ConfirmRequest};
use super::shared::LogShared;
use super::track_reader::TrackReader;

/// Publishers do not wake a feeder for each row, so a feeder that has recently found rows polls at this
/// interval.
const POLL: Duration = Duration::from_millis(1);
/// After this many polls that find nothing, the feeder sleeps until a publisher wakes it.
const MAX_EMPTY_POLLS: u32 = 100;
/// The longest sleep. It bounds the delay if a publisher misses that the feeder has gone to sleep.
const SLEEP: Duration = Duration::from_millis(250);
/// A barrier waits for the other tracks to be read, so that their barriers can share its sync. It waits
/// for at most this many turns of each track.
const BARRIER_TURNS: u32 = 8;

/// Feeds the records that earlier runs left. It reads one track at a time, so a backlog of any size needs
/// only one open file. Barriers in the backlog ask for no sync, since no publisher waits for them.
///
/// On a disk with little room, the replay goes in steps and the sink confirms each step. The segments that
/// one step frees make room for what the sink writes in the next.
fn replay(shared: &Arc<LogShared>, feeder: &Feeder, egress: usize, buffer: &mut Vec<u8>) -> Result<()> {
    let mut step_bytes = 0;
    for (index, track) in shared.replayed.iter().enumerate() {
        let Some(logged_as) = track.logged_as[egress].filter(|&logged_as| track.backlog(logged_as) > 0)
        else {
            continue;
        };
        let mut reader = TrackReader::new(shared, feeder, track.clone(), logged_as);
        let mut current_segment = 0;
        while !feeder.has_ended()
            && let Some(end) = reader.seek()
        {
            if reader.segment != current_segment {
                current_segment = reader.segment;
                if step_bytes > 0 && !shared.budget.leaves_room_for_output(step_bytes + end as u64) {
                    reader.feed.end_batch();
                    let mut request = ConfirmRequest::for_all_of(&shared.replayed[..index], egress);
                    request.add(track, logged_as, reader.passed);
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

/// Feeds one egress. Returns when the pipeline has closed and every record has been fed, or when the egress
/// has ended.
pub(super) fn feed(shared: &Arc<LogShared>, feeder: &Feeder, egress: usize) -> Result<()> {
    let mut buffer = Vec::new();
    replay(shared, feeder, egress, &mut buffer)?;
    let mut readers = Vec::new();
    let mut request = ConfirmRequest::default();
    let (mut empty_polls, mut barrier_turns) = (0, 0);
    while !feeder.has_ended() {
        let seen = shared.feeders.wake_count();
        let must_confirm = empty_polls > 0 && request.is_answered() && pressure::must_confirm(shared, egress);
        let new = shared.tracks.lock()[readers.len()..].to_vec();
        readers.extend(new.into_iter().map(|track| TrackReader::new(shared, feeder, track, egress)));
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
        empty_polls = if fed { 0 } else { empty_polls + 1 };
        if !fed && seen.is_last {
            break;
        }
        if !fed {
            // A sink that holds its rows until it is asked would keep a full log full.
            if must_confirm {
                request = ConfirmRequest::for_all_of(&shared.replayed, egress);
                for reader in &mut readers {
                    reader.feed.end_batch();
                    request.add(&reader.track, egress, reader.passed);
                }
                feeder.request_sync();
            }
            let sleeps = empty_polls > MAX_EMPTY_POLLS;
            shared.feeders.wait(seen, if sleeps { SLEEP } else { POLL }, sleeps);
            empty_polls = empty_polls.min(MAX_EMPTY_POLLS);
        }
    }
    Ok(())
}
