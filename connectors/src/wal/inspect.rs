//! The text of `millpond wal inspect`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use millpond_core::{Result, one_line};

use super::folder::{LogFolder, wal_error};
use super::scan::{TrackFiles, backlogs};

/// How many times a log that keeps changing is read before the inspection fails.
const MAX_ATTEMPTS: usize = 5;

/// Describes the log in a folder, and says whether it is free of damage and of lost synced data.
/// It changes nothing, and takes no lock.
pub fn inspect(path: &Path) -> Result<(String, bool)> {
    let folder = &LogFolder(path.into());
    // In a log that is in use, a segment that is removed meanwhile looks like damage.
    for _ in 0..MAX_ATTEMPTS {
        let listed = folder.tracks()?;
        let (text, is_sound) = describe(folder, &listed)?;
        if is_sound || folder.tracks()? == listed {
            return Ok((text, is_sound));
        }
    }
    Err(wal_error(format!("the log in {} is changing too quickly to be read; stop its host", path.display())))
}

fn describe(folder: &LogFolder, tracks: &BTreeMap<String, Vec<u32>>) -> Result<(String, bool)> {
    let (mut text, mut scans) = (String::new(), Vec::new());
    for (name, numbers) in tracks {
        let scanned = TrackFiles { folder, name, numbers }.scan()?;
        let bytes: u64 = numbers
            .iter()
            .filter_map(|&number| fs::metadata(folder.segment(name, number)).ok())
            .map(|file| file.len())
            .sum();
        let plural = if numbers.len() == 1 { "" } else { "s" };
        let _ = writeln!(text, "track {name}: {} segment{plural}, {bytes} bytes", numbers.len());
        for ((egress, backlog), confirmed) in scanned.labelled_backlog().zip(&scanned.confirmed) {
            let _ = writeln!(text, "  {}: {confirmed} confirmed, {backlog} to replay", one_line(&egress));
        }
        if let Some(broken) = &scanned.broken {
            let what = if broken.damage {
                "damage, with sound records after it that are not counted,"
            } else if broken.synced_bytes > 0 {
                "a tail that had been synced and is lost,"
            } else {
                "a torn tail"
            };
            let _ = writeln!(
                text,
                "  {what} in {} at offset {}",
                one_line(&broken.path.to_string_lossy()),
                broken.offset
            );
        }
        scans.push(scanned);
    }
    let backlogs: Vec<_> = backlogs(&scans)
        .into_iter()
        .map(|(name, records)| format!("{records} for {}", one_line(&name)))
        .collect();
    let _ = writeln!(
        text,
        "to replay: {}",
        if backlogs.is_empty() { "nothing".into() } else { backlogs.join(", ") }
    );
    let mut breaks = scans.iter().filter_map(|scanned| scanned.broken.as_ref());
    Ok((text, !breaks.any(|broken| broken.damage || broken.synced_bytes > 0)))
}
