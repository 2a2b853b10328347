//! The files of `--report` and `--flush-log`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use millpond_core::{EgressReport, EgressState, Error, Flush, Report, Result};
use millpond_platform::lock::Mutex;
use serde::Serialize;

use super::status::wrong_call;

/// A file of JSON lines. It is created before the run, so that a wrong path costs no work.
pub(super) struct JsonFile {
    path: PathBuf,
    /// The open file, or the error of the first write that failed.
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

    /// Appends a line. After a failure nothing more is written, and `outcome` returns the error.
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
    /// Why the run failed, if the report's figures do not explain that.
    pub error: Option<&'a str>,
}

/// Writes the report of a run that read nothing, since `error` kept it from starting.
pub(super) fn report_failed_start(path: &Path, egresses: Vec<String>, error: &Error) {
    // The arguments are wrong in some way, and may name an input file here by mistake.
    if !holds_nothing_but_a_report(path) {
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

/// Whether writing to `path` would replace no data other than an earlier report.
fn holds_nothing_but_a_report(path: &Path) -> bool {
    const REPORT_START: &[u8] = b"{\"published\":";
    let path = if path == Path::new("-") { Path::new("/dev/stdout") } else { path };
    if !path.is_file() {
        return true;
    }
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(REPORT_START.len() as u64).read_to_end(&mut start));
    read.is_ok() && (start.is_empty() || start == REPORT_START)
}

/// A line of the flush log.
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
