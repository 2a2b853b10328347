//! Stores files as objects. A small file is put whole, and a larger one is sent in parts while it is written.
//!
//! Every object has a unique name. A request that is repeated because its reply was lost can therefore
//! replace only its own bytes, and an object of the right size under that name must be the file.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use millpond_core::{Error, ErrorKind, Result, SinkContext};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{MultipartId, ObjectStoreExt, PutPayload};

use super::bucket::{Bucket, parse_key};
use super::failure::{self, RequestFailure};
use super::replies::WAITING_EGRESS;
use crate::sink::name;
use crate::sink::store::{Store, StoreFile};

/// Every part but the last has this size, as some stores demand.
const PART_BYTES: usize = 8 << 20;
/// The most parts that are being sent at once, over all the objects of a sink.
const PARTS_IN_FLIGHT: usize = 4;
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);
/// The timeout of a probe, and of the check whether an object exists. It is short, so that the failure which
/// led to the check is reported within the stall limit.
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
/// With this timeout, only the client's own timeout ends the wait.
const NO_TIMEOUT: Duration = Duration::MAX;

pub(super) struct Uploads {
    bucket: Arc<Bucket>,
    /// The prefix is empty or ends in `/`.
    prefix: String,
    part_limit: PartLimit,
    /// Whether a probe must pass before the first object is written.
    needs_probe: bool,
}

impl Uploads {
    pub(super) fn new(bucket: Bucket, prefix: String) -> Self {
        let needs_probe = bucket.is_ambiguous;
        Self { bucket: Arc::new(bucket), prefix, part_limit: PartLimit::new(), needs_probe }
    }

    fn upload(&self, path: &str) -> Result<Upload> {
        Ok(Upload {
            bucket: self.bucket.clone(),
            part_limit: self.part_limit.clone(),
            key: parse_key(&self.prefix, path)?,
            egress: SinkContext::current(),
            id: None,
            may_be_complete: false,
            tail: Vec::new(),
            length: 0,
            stored: Vec::new(),
            pending: VecDeque::new(),
        })
    }

    /// Starts an upload and aborts it. That checks the address, the keys and the bucket, and leaves nothing
    /// behind.
    pub(super) fn probe(&mut self, timeout: Duration) -> Result<()> {
        let mut upload = self.upload(&format!(".{}.tmp", name::unique()))?;
        let id = self.bucket.call_until(timeout, |s3| {
            let key = upload.key.clone();
            async move { s3.create_multipart(&key).await }
        });
        upload.id = Some(id.map_err(|failure| self.bucket.error("write to", &self.prefix, &failure))?);
        self.needs_probe = false;
        Ok(())
    }
}

impl Store for Uploads {
    fn create(&mut self, path: &str) -> Result<Box<dyn StoreFile>> {
        if self.needs_probe {
            self.probe(CHECK_TIMEOUT).inspect_err(|error| self.bucket.warn_if_transient(error))?;
        }
        Ok(Box::new(self.upload(path)?))
    }
}

enum UploadPart {
    Unsent(PutPayload),
    /// A request that fails gives its bytes back, so that they can be sent again.
    Sent(Receiver<Result<PartId, (RequestFailure, PutPayload)>>),
}

/// A semaphore for the parts in flight: a bounded channel that holds one item for each.
#[derive(Clone)]
struct PartLimit {
    sender: Sender<()>,
    receiver: Receiver<()>,
}

impl PartLimit {
    fn new() -> Self {
        let (sender, receiver) = bounded(PARTS_IN_FLIGHT);
        Self { sender, receiver }
    }

    /// Waits until another part may be sent.
    fn acquire(&self) -> PartPermit {
        let _ = self.sender.send(());
        PartPermit(self.receiver.clone())
    }
}

/// The right to send one part. It is given back when the request ends, however it ends.
struct PartPermit(Receiver<()>);

impl Drop for PartPermit {
    fn drop(&mut self) {
        let _ = self.0.try_recv();
    }
}

struct Upload {
    bucket: Arc<Bucket>,
    part_limit: PartLimit,
    key: Path,
    /// The egress is kept here, since another thread may finish the upload.
    egress: Option<SinkContext>,
    /// Set while the store has an unfinished upload.
    id: Option<MultipartId>,
    /// Whether a request that creates the object has ended with no clear reply.
    may_be_complete: bool,
    /// The bytes that do not fill a part yet.
    tail: Vec<u8>,
    length: u64,
    stored: Vec<PartId>,
    /// The parts after those that are stored.
    pending: VecDeque<UploadPart>,
}

impl Upload {
    fn begin(&mut self) -> Result<MultipartId, RequestFailure> {
        if let Some(id) = &self.id {
            return Ok(id.clone());
        }
        let key = self.key.clone();
        let id = self.bucket.call(NO_TIMEOUT, |s3| async move { s3.create_multipart(&key).await })?;
        Ok(self.id.insert(id).clone())
    }

    /// Moves the parts that have arrived to `stored`, in order. With `wait`, it waits for all that were sent.
    fn collect(&mut self, wait: bool) -> Result<(), RequestFailure> {
        while let Some(UploadPart::Sent(outcome)) = self.pending.front()
            && (wait || !outcome.is_empty())
        {
            match outcome.recv().map_err(|_| RequestFailure::panic())? {
                Ok(part) => {
                    self.stored.push(part);
                    self.pending.pop_front();
                }
                Err((failure, bytes)) => {
                    self.pending[0] = UploadPart::Unsent(bytes);
                    return Err(failure);
                }
            }
        }
        Ok(())
    }

    /// Sends the first unsent part, as soon as the limit allows. Returns false if there is none.
    fn send_next(&mut self) -> Result<bool, RequestFailure> {
        let unsent = self.pending.iter().enumerate().find_map(|(index, part)| match part {
            UploadPart::Unsent(bytes) => Some((index, bytes.clone())),
            UploadPart::Sent(_) => None,
        });
        let Some((index, bytes)) = unsent else { return Ok(false) };
        let (id, key, number) = (self.begin()?, self.key.clone(), self.stored.len() + index);
        let permit = self.part_limit.acquire();
        self.pending[index] = UploadPart::Sent(self.bucket.start(|s3| async move {
            let _permit = permit;
            s3.put_part(&key, &id, number, bytes.clone()).await.map_err(|error| (failure::of(&error), bytes))
        }));
        Ok(true)
    }

    fn send_all(&mut self) -> Result<(), RequestFailure> {
        while self.send_next()? {
            self.collect(false)?;
        }
        Ok(())
    }

    /// Sends the failed parts again and waits for them, so that no more bytes are accepted during an outage.
    fn catch_up(&mut self) -> Result<(), RequestFailure> {
        self.collect(false)?;
        while self.pending.iter().any(|part| matches!(part, UploadPart::Unsent(_))) {
            self.send_next()?;
            self.collect(true)?;
        }
        Ok(())
    }

    fn end_part(&mut self) {
        self.pending.push_back(UploadPart::Unsent(std::mem::take(&mut self.tail).into()));
    }

    fn complete(&mut self) -> Result<(), RequestFailure> {
        let key = self.key.clone();
        let outcome = if self.length < PART_BYTES as u64 {
            let bytes = self.tail.clone().into();
            self.bucket.call(NO_TIMEOUT, |s3| async move { s3.put(&key, bytes).await })
        } else {
            if !self.tail.is_empty() {
                self.end_part();
            }
            self.collect(false)?;
            self.send_all()?;
            self.collect(true)?;
            let (id, parts) = (self.begin()?, self.stored.clone());
            self.bucket.call(NO_TIMEOUT, |s3| {
                WAITING_EGRESS
                    .scope(self.egress.clone(), async move { s3.complete_multipart(&key, &id, parts).await })
            })
        };
        outcome.map(drop).or_else(|failure| self.look_for_object(failure))?;
        self.id = None;
        Ok(())
    }

    /// Succeeds if the object exists in spite of `failure`. This try or an earlier one may have created it.
    fn look_for_object(&mut self, mut failure: RequestFailure) -> Result<(), RequestFailure> {
        self.may_be_complete |= failure.is_transient;
        let is_gone = failure.status == Some(404) && self.id.is_some();
        if !self.may_be_complete && !is_gone {
            return Err(failure);
        }
        let key = self.key.clone();
        match self.bucket.call(CHECK_TIMEOUT, |s3| async move { s3.head(&key).await }) {
            Ok(object) if object.size == self.length => return Ok(()),
            Err(unanswered) if unanswered.is_transient => failure.is_transient = true,
            Err(denied) if is_gone && denied.status == Some(403) => {
                failure.cause.insert_str(0, "the object may be complete, but to ask takes s3:GetObject: ");
            }
            // The store may still be joining the parts for an earlier try.
            _ => failure.is_transient |= is_gone && self.may_be_complete,
        }
        Err(failure)
    }

    fn error(&self, failure: &RequestFailure) -> Error {
        let error = self.bucket.error("write", self.key.as_ref(), failure);
        self.bucket.warn_if_transient(&error);
        error
    }
}

impl StoreFile for Upload {
    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.catch_up().map_err(|failure| self.error(&failure))?;
        self.length += bytes.len() as u64;
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(PART_BYTES - self.tail.len()));
            if self.tail.capacity() < self.tail.len() + now.len() {
                let capacity = (2 * (self.tail.len() + now.len())).min(PART_BYTES);
                self.tail.reserve_exact(capacity - self.tail.len());
            }
            self.tail.extend_from_slice(now);
            if self.tail.len() == PART_BYTES {
                self.end_part();
            }
            bytes = later;
        }
        // The bytes have been accepted, so a transient error is left for the next call to report.
        match self.send_all().map_err(|failure| self.error(&failure)) {
            Err(error) if error.kind() != ErrorKind::Transient => Err(error),
            _ => Ok(()),
        }
    }

    fn finish(&mut self) -> Result<()> {
        self.complete().map_err(|failure| self.error(&failure))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(id) = self.id.take() else { return };
        // A part that arrives after the abort would be kept, and charged for.
        let deadline = Instant::now() + ABORT_TIMEOUT;
        for part in &self.pending {
            if let UploadPart::Sent(outcome) = part {
                let _ = outcome.recv_deadline(deadline);
            }
        }
        let key = self.key.clone();
        match self.bucket.call(ABORT_TIMEOUT, |s3| async move { s3.abort_multipart(&key, &id).await }) {
            Err(failure) if failure.status != Some(404) => {
                let error = self.bucket.error("abort the upload of", self.key.as_ref(), &failure);
                self.bucket.log.warn(format_args!("{error}; a lifecycle rule can remove what is left of it"));
            }
            _ => {}
        }
    }
}
