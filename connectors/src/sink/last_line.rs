//! Repairs the last line of an appended file, which a killed writer may have left unfinished.
//!
//! Each sink holds a shared lock on its file. A sink that gets the exclusive lock therefore knows that no
//! other sink is in the middle of writing that line.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use millpond_core::{Logger, Result};
use serde::de::IgnoredAny;

use super::disk::{self, cannot};

/// How many times, a millisecond apart, a sink tries for the shared lock while another sink repairs the line.
const LOCK_TRIES: usize = 1000;

/// Prepares `file` to be appended to, and returns whether its last line still needs a newline.
///
/// A last line with no newline that is not valid JSON is moved to the file `path` + `.torn`.
pub(super) fn prepare(file: &File, path: &Path, log: &Logger) -> Result<bool> {
    let is_unended = || is_unended(file).map_err(cannot("read", path));
    if is_unended()? && file.try_lock().is_ok() {
        set_aside_if_torn(file, path, log)?;
    }
    // The wait is bounded, because a script may hold the exclusive lock for the whole run.
    for _ in 0..LOCK_TRIES {
        if !matches!(file.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock)) || !is_unended()? {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    is_unended()
}

/// Prepares standard output for JSON lines, if the shell has opened a file for it with `>>`.
pub fn prepare_stdout(log: &Logger) -> Result<()> {
    let Ok(mut stdout) = io::stdout().as_fd().try_clone_to_owned().map(File::from) else { return Ok(()) };
    // Such a descriptor is at offset 0 until its first write. It cannot be read, so the file is opened again.
    if stdout.metadata().is_ok_and(|found| found.is_file() && found.len() > 0)
        && stdout.stream_position().is_ok_and(|position| position == 0)
        && let Ok(path) = Path::new("/dev/stdout").canonicalize()
        && let Ok(mut file) = File::options().read(true).append(true).open(&path)
        && prepare(&file, &path, log).map_err(disk::at_open)?
    {
        file.write_all(b"\n").map_err(cannot("write", &path)).map_err(disk::at_open)?;
    }
    Ok(())
}

fn is_unended(file: &File) -> io::Result<bool> {
    let mut last = [b'\n'];
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_at(&mut last, end)?;
    }
    Ok(last != [b'\n'])
}

fn set_aside_if_torn(mut file: &File, path: &Path, log: &Logger) -> Result<()> {
    let Some(start) = torn_line_start(file).map_err(cannot("read", path))? else { return Ok(()) };
    let mut aside_path = path.as_os_str().to_owned();
    aside_path.push(".torn");
    let aside_path = Path::new(&aside_path);
    let open =
        || File::options().append(true).create(true).open(aside_path).map_err(cannot("open", aside_path));
    let mut aside = disk::change_folder(disk::folder_of(path), open)?;
    file.seek(SeekFrom::Start(start)).map_err(cannot("read", path))?;
    let bytes = io::copy(&mut file, &mut aside).map_err(cannot("write", aside_path))?;
    aside.write_all(b"\n").map_err(cannot("write", aside_path))?;
    // The copy must be on the disk before the line is cut off.
    disk::sync(&aside, aside_path)?;
    file.set_len(start).map_err(cannot("cut the last line off", path))?;
    log.warn(format_args!(
        "{} ended inside a line that is not valid JSON, as a killed writer leaves it; those {bytes} bytes \
         were moved to {}",
        path.display(),
        aside_path.display()
    ));
    Ok(())
}

/// Returns the offset of the text after the last newline, if there is such text and it is not valid JSON.
fn torn_line_start(mut file: &File) -> io::Result<Option<u64>> {
    let length = file.metadata()?.len();
    let (mut start, mut block) = (length, vec![0; 64 << 10]);
    while start > 0 {
        let size = start.min(block.len() as u64);
        start -= size;
        file.read_exact_at(&mut block[..size as usize], start)?;
        if let Some(newline) = memchr::memrchr(b'\n', &block[..size as usize]) {
            start += newline as u64 + 1;
            break;
        }
    }
    file.seek(SeekFrom::Start(start))?;
    // A line of several values, as in a file with only carriage returns, is whole too.
    let mut values = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter::<IgnoredAny>();
    match values.find_map(Result::err) {
        Some(error) if error.is_io() => Err(error.into()),
        invalid => Ok(invalid.map(|_| start)),
    }
}
