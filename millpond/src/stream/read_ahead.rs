//! The threads that read and decode ahead.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Scope;

use crossbeam_channel::{Receiver, SendTimeoutError, Sender, bounded};
use millpond_connectors::json::decode::{Audit, DecodeOptions, DecodedPart, Decoder, Types};
use millpond_connectors::source::{Chunk, Next, POLL_TIMEOUT, Source};
use millpond_core::{Logger, Pipeline, Result};
use millpond_platform::lock::Mutex;
use millpond_platform::{catch_panic, os};

use super::bookmark::SourceState;
use super::{Control, StreamSettings};

/// A chunk with a worker's attempt to decode it, or the source's failure.
pub(super) type Arrival = Result<(Chunk, Option<DecodedAhead>)>;

/// A worker's decoding of a chunk's first part.
pub(super) struct DecodedAhead {
    pub(super) part: DecodedPart,
    /// The column types before and after the decoding, unless messages are opaque.
    pub(super) types: Option<(Types, Types)>,
}

/// The state that the threads of one stream share.
pub(super) struct ReadAhead {
    options: Option<DecodeOptions>,
    keeps_text: bool,
    workers: usize,
    /// The stream's index.
    stream: usize,
    control: Control,
    log: Logger,
    /// The types after the last chunk in order. `None` if that chunk changed them: the next chunk
    /// probably will too, and decoding ahead would be wasted.
    settled: Mutex<Option<Types>>,
    /// Tells the threads to return. It guards no other memory, so its accesses are relaxed.
    ended: AtomicBool,
    /// The reading thread sets this as it returns.
    source_state: Mutex<SourceState>,
}

impl ReadAhead {
    pub(super) fn new(settings: &StreamSettings, pipeline: &Pipeline, control: &Control) -> Self {
        Self {
            options: settings.decode_options(pipeline.has_error_output()),
            keeps_text: settings.keeps_text,
            // With one thread, the thread that keeps the order also decodes.
            workers: if settings.thread_num == 1 { 0 } else { settings.thread_num },
            stream: settings.index,
            control: control.clone(),
            log: pipeline.log().clone(),
            settled: Mutex::new(None),
            ended: AtomicBool::new(false),
            source_state: Mutex::default(),
        }
    }

    pub(super) fn decoder(&self) -> Option<Decoder> {
        self.options.as_ref().map(Decoder::new)
    }

    pub(super) fn audit(&self) -> Option<Audit> {
        self.options.as_ref().map(|options| Audit::new(options, &self.log))
    }

    /// Decodes the part of `chunk` that starts at message `first`.
    pub(super) fn decode(&self, chunk: &Chunk, first: usize, decoder: &mut Decoder) -> Result<DecodedPart> {
        let mut part = chunk.part(first, Some(decoder))?;
        if self.keeps_text {
            chunk.add_json_text(first, &mut part)?;
        }
        Ok(part)
    }

    pub(super) fn settle(&self, types: Option<Types>) {
        *self.settled.lock() = types;
    }

    /// Makes the threads return.
    pub(super) fn end(&self) {
        self.ended.store(true, Ordering::Relaxed);
    }

    /// How the source was left, once the threads have returned.
    pub(super) fn source_state(&self) -> SourceState {
        std::mem::take(&mut self.source_state.lock())
    }

    /// Starts the threads. The result gives, in the source's order, the channel on which each chunk will arrive.
    pub(super) fn start<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        mut source: Box<dyn Source>,
    ) -> io::Result<Receiver<Receiver<Arrival>>> {
        let (order, in_order) = bounded(self.workers.max(1));
        // Each job has a place in `order` or is the one being waited for, so this channel never fills.
        let (jobs, for_workers) = bounded::<(Chunk, Sender<Arrival>)>(self.workers + 1);
        os::without_signals(|| {
            for _ in 0..self.workers {
                let jobs = for_workers.clone();
                os::thread("millpond-decode").spawn_scoped(scope, move || {
                    let mut decoder = self.decoder();
                    for (chunk, done) in jobs {
                        let attempt = catch_panic("the decoder", || self.attempt(&chunk, decoder.as_mut()));
                        // If the stream has ended, dropping the chunk aborts it.
                        let _ = done.send(attempt.map(|attempt| (chunk, attempt)));
                    }
                })?;
            }
            os::thread("millpond-read").spawn_scoped(scope, move || {
                let read = catch_panic("the source", || self.read(source.as_mut(), &order, &jobs));
                self.control.note_partitions(self.stream, Vec::new());
                *self.source_state.lock() = SourceState {
                    rest: source.rest(),
                    has_ended: read == Ok(true),
                    has_failed: read.is_err(),
                };
                if let Err(error) = read {
                    let (done, arrival) = bounded(1);
                    let _ = (done.send(Err(error)), order.send(arrival));
                }
            })?;
            Ok(in_order)
        })
    }

    /// Reads chunks, and sends them on. Returns whether the source came to its end.
    fn read(
        &self,
        source: &mut dyn Source,
        order: &Sender<Receiver<Arrival>>,
        jobs: &Sender<(Chunk, Sender<Arrival>)>,
    ) -> Result<bool> {
        while !self.ended.load(Ordering::Relaxed) {
            if self.control.is_stopped() {
                source.stop(&self.log);
                break;
            }
            let next = source.next();
            self.control.count_expired(source.take_expired());
            self.note_lag(source);
            let chunk = match next? {
                Next::Chunk(chunk) => chunk,
                Next::Idle => continue,
                Next::End => return Ok(true),
            };
            self.control.count_read(chunk.bytes_read);
            let (done, mut arrival) = bounded(1);
            while let Err(SendTimeoutError::Timeout(again)) = order.send_timeout(arrival, POLL_TIMEOUT) {
                arrival = again;
                source.pause()?;
                self.note_lag(source);
            }
            // Either send fails only once the stream has ended.
            if self.workers == 0 {
                let _ = done.send(Ok((chunk, None)));
            } else {
                let _ = jobs.send((chunk, done));
            }
        }
        Ok(false)
    }

    fn note_lag(&self, source: &mut dyn Source) {
        if let Some(partitions) = source.lag() {
            self.control.note_partitions(self.stream, partitions);
        }
    }

    fn attempt(&self, chunk: &Chunk, decoder: Option<&mut Decoder>) -> Result<Option<DecodedAhead>> {
        let Some(decoder) = decoder else {
            return Ok(Some(DecodedAhead { part: chunk.part(0, None)?, types: None }));
        };
        let Some(before) = self.settled.lock().clone() else { return Ok(None) };
        decoder.adopt(&before);
        // A failure is ignored here. It counts only if it comes again when the chunk is decoded in order.
        let part = self.decode(chunk, 0, decoder).ok();
        Ok(part.map(|part| DecodedAhead { part, types: Some((before, decoder.types().clone())) }))
    }
}
