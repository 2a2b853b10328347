//! The files in which the command accounts for a run: the report and the flush log.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use millpond_core::{EgressReport, EgressState, Error, Flush, Report, Result};
use millpond_platform::lock::Mutex;
use serde::Serialize;

use super::wrong_call;

/// A file of JSON lines. It is created before the run, so that a wrong path costs no work.
pub(super) struct JsonFile {
    path: PathBuf,
    file: Mutex<io::Result<File>>,
}

impl JsonFile {
    pub fn create(path: &Path) -> Result<Self> {
        // Opening a standard stream anew would cut off the file that it is redirected to.
        let file = match path.to_str() {
            Some("-" | "/dev/stdout") => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            Some("/dev/stderr") => io::stderr().as_fd().try_clone_to_owned().map(File::from),
            _ => File::create(path),
        };
        let file = file.map_err(|error| wrong_call(format!("cannot create {}: {error}", path.display())))?;
        Ok(Self { path: path.into(), file: Mutex::new(Ok(file)) })
    }

    /// After a failure nothing more is written, and `outcome` tells.
    pub fn write(&self, value: &impl Serialize) {
        let mut state = self.file.lock();
        let Ok(file) = &mut *state else { return };
        let written = serde_json::to_string(value)
            .map_err(io::Error::from)
            .and_then(|line| file.write_all((line + "\n").as_bytes()));
        if let Err(error) = written {
            *state = Err(error);
        }
    }

    pub fn outcome(&self) -> Result<()> {
        match &*self.file.lock() {
            Ok(_) => Ok(()),
            Err(error) => Err(Error::fatal(format!("cannot write {}: {error}", self.path.display()))),
        }
    }
}

/// What `--report` writes.
#[derive(Serialize)]
pub(super) struct FinalReport<'a> {
    #[serde(flatten)]
    pub report: &'a Report,
    /// Why the run failed, if the figures do not say it all.
    pub error: Option<&'a str>,
}

/// Writes the report of a run that read nothing, since `error` kept it from starting.
pub(super) fn report_failed_start(path: &Path, egresses: Vec<String>, error: &Error) {
    // The call may be wrong in naming an input here, so only an earlier report is replaced.
    const START: &[u8] = b"{\"published\":";
    let (mut start, file) =
        (Vec::new(), if path == Path::new("-") { Path::new("/dev/stdout") } else { path });
    let read = |file: File| file.take(START.len() as u64).read_to_end(&mut start);
    if file.is_file() && (File::open(file).and_then(read).is_err() || !start.is_empty() && start != START) {
        return;
    }
    let mut report = Report::default();
    for name in egresses {
        let mut egress = EgressReport::default();
        egress.error = (error.egress() == Some(&name)).then(|| error.clone());
        egress.state = if egress.error.is_some() { EgressState::Failed } else { EgressState::Healthy };
        egress.name = name;
        report.egress.push(egress);
    }
    if let Ok(file) = JsonFile::create(path) {
        file.write(&FinalReport { report: &report, error: Some(error.message()) });
    }
}

#[derive(Serialize)]
pub(super) struct FlushLine<'a> {
    egress: &'a str,
    rows: usize,
    reason: String,
    at: f64,
}

impl<'a> FlushLine<'a> {
    pub fn new(egress: &'a str, flush: &Flush) -> Self {
        Self { egress, rows: flush.rows(), reason: flush.reason().to_string(), at: flush.at() }
    }
}
