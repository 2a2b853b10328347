//! A stream between a source and sinks that a test holds both ends of.

use std::io::{PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use millpond::stream::{self, Control, DecodeSettings, StreamSettings};
use millpond_connectors::source::{Chunk, Next, POLL_TIMEOUT, Source, SourceOptions};
use millpond_core::{
    Ack, BatcherSettings, EgressOptions, Error, Flush, FlushReason, Logger, Options, Pipeline, Report,
    Result, Sink, Ticket,
};
use millpond_platform::lock::Mutex;

pub const NEVER: Duration = Duration::from_secs(3600);

pub fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "never came: {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Decodes, and batches by `count` and `timeout`.
pub fn settings(input: SourceOptions, count: usize, timeout: Duration) -> StreamSettings {
    let (decode, batch) = (Some(DecodeSettings::default()), Some(BatcherSettings::new(count, timeout)));
    StreamSettings { decode, batch, thread_num: 2, ..StreamSettings::new(input) }
}

pub fn memory(messages: impl IntoIterator<Item = impl ToString>) -> SourceOptions {
    SourceOptions::Memory { messages: messages.into_iter().map(|message| message.to_string()).collect() }
}

pub fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|n| format!(r#"{{"n":{n}}}"#)).collect()
}

/// A pipe that is read as standard input is.
pub struct Pipe(PipeWriter, std::io::PipeReader);

impl Pipe {
    pub fn new() -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        Self(writer, reader)
    }

    pub fn input(&self) -> SourceOptions {
        SourceOptions::File { paths: vec![format!("/dev/fd/{}", self.1.as_raw_fd())] }
    }

    pub fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).unwrap();
    }
}

/// A source that gives the chunks sent to it, and counts its pauses.
pub struct Chunks(pub Receiver<Chunk>, pub Arc<Mutex<usize>>);

impl Source for Chunks {
    fn next(&mut self) -> Result<Next> {
        Ok(match self.0.recv_timeout(POLL_TIMEOUT) {
            Ok(chunk) => Next::Chunk(chunk),
            Err(RecvTimeoutError::Timeout) => Next::Idle,
            Err(RecvTimeoutError::Disconnected) => Next::End,
        })
    }

    fn pause(&mut self) -> Result<()> {
        *self.1.lock() += 1;
        Ok(())
    }
}

pub fn chunk(first_line: u64, lines: &[impl AsRef<str>], ack: Ack) -> Chunk {
    let mut chunk = Chunk::new("chunks");
    (first_line..).zip(lines).for_each(|(n, line)| chunk.push(Some(line.as_ref().as_bytes()), n, usize::MAX));
    chunk.ack = ack;
    chunk
}

type Check = Box<dyn FnMut(usize) -> Result<()> + Send>;

/// What a sink was given. Like a file, it confirms only when it is told to.
#[derive(Clone, Default)]
pub struct Written(Arc<Mutex<(Vec<Flush>, usize)>>);

struct Holding {
    written: Written,
    tickets: Vec<Ticket>,
    /// Gets each write's number, from 1, and may fail or block.
    check: Check,
}

impl Sink for Holding {
    fn write(&mut self, flush: &Flush, ticket: Ticket) -> Result<()> {
        (self.check)(self.written.sizes().len() + 1)?;
        self.written.0.lock().0.push(flush.clone());
        self.tickets.push(ticket);
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.written.0.lock().1 += usize::from(!self.tickets.is_empty());
        self.tickets.drain(..).for_each(Ticket::confirm);
        Ok(())
    }
}

impl Written {
    fn egress(&self, name: &str, check: Check) -> EgressOptions {
        let mut egress =
            EgressOptions::new(name, Holding { written: self.clone(), tickets: Vec::new(), check });
        (egress.batching.pass_through, egress.batching.max_queued_batches) = (true, 2);
        egress
    }

    pub fn batches(&self) -> Vec<RecordBatch> {
        self.0.lock().0.iter().map(|flush| flush.tables()[0].batch.clone()).collect()
    }

    pub fn json(&self) -> String {
        let lines = |flush: &Flush| String::from_utf8(millpond::json_lines(flush).unwrap()).unwrap();
        self.0.lock().0.iter().map(lines).collect()
    }

    pub fn sizes(&self) -> Vec<(usize, FlushReason)> {
        self.0.lock().0.iter().map(|flush| (flush.rows(), flush.reason())).collect()
    }

    pub fn rows(&self) -> usize {
        self.sizes().iter().map(|(rows, _)| rows).sum()
    }

    /// How often it had to confirm what it held.
    pub fn syncs(&self) -> usize {
        self.0.lock().1
    }
}

pub struct Rig {
    pub pipeline: Arc<Pipeline>,
    pub control: Control,
    pub output: Written,
    pub errors: Written,
    pub warnings: Arc<Mutex<Vec<String>>>,
}

impl Rig {
    pub fn new(error_output: bool) -> Self {
        Self::checking(error_output, |_| Ok(()))
    }

    pub fn checking(error_output: bool, check: impl FnMut(usize) -> Result<()> + Send + 'static) -> Self {
        let (output, errors, warnings) =
            (Written::default(), Written::default(), Arc::new(Mutex::new(Vec::new())));
        let (mut options, heard) = (Options::default(), warnings.clone());
        options.egress.push(output.egress("output", Box::new(check)));
        options.error_output = error_output.then(|| errors.egress("errors", Box::new(|_| Ok(()))));
        options.log = Logger::new(move |_, message| heard.lock().push(message.to_string()));
        Self {
            pipeline: Arc::new(Pipeline::open(options).unwrap()),
            control: Control::new(),
            output,
            errors,
            warnings,
        }
    }

    /// Runs a stream to its end, and closes the pipeline.
    pub fn run(&self, settings: StreamSettings) -> (Result<()>, Report) {
        self.finish(self.start(settings))
    }

    pub fn start(&self, settings: StreamSettings) -> JoinHandle<Result<()>> {
        let (pipeline, control) = (self.pipeline.clone(), self.control.clone());
        thread::spawn(move || stream::run(&settings, &pipeline, &control))
    }

    /// Starts a stream of the chunks that will be sent. Also gives the count of its source's pauses.
    pub fn start_chunks(
        &self,
        settings: StreamSettings,
    ) -> (Sender<Chunk>, Arc<Mutex<usize>>, JoinHandle<Result<()>>) {
        let (pipeline, control) = (self.pipeline.clone(), self.control.clone());
        let ((sender, chunks), pauses) = (unbounded(), Arc::new(Mutex::new(0)));
        let source = Box::new(Chunks(chunks, pauses.clone()));
        (sender, pauses, thread::spawn(move || stream::run_source(source, &settings, &pipeline, &control)))
    }

    pub fn finish(&self, stream: JoinHandle<Result<()>>) -> (Result<()>, Report) {
        wait_until("the stream's end", || stream.is_finished());
        (stream.join().unwrap(), self.pipeline.close().or_else(Error::into_report).unwrap())
    }

    /// Each rejected line's number, error and bytes.
    pub fn rejected(&self) -> Vec<(u64, String, String)> {
        let rows = |batch: &RecordBatch| {
            let text = |name: &str, row| batch[name].as_string::<i32>().value(row).to_string();
            let lines = batch["line"].as_primitive::<UInt64Type>().values().iter().enumerate();
            Vec::from_iter(lines.map(|(row, line)| (*line, text("error", row), text("raw", row))))
        };
        self.errors.batches().iter().flat_map(rows).collect()
    }

    pub fn rejected_lines(&self) -> Vec<u64> {
        self.rejected().iter().map(|(line, ..)| *line).collect()
    }
}
