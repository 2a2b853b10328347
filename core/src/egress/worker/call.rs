//! The worker's second step: making a call without the lock, usually to the sink.

use std::time::Duration;

use super::{NAMES_REVIEW, Worker, WorkerCall};
use crate::egress::assemble::AssembledFlush;
use crate::egress::cuts::CutRecords;
use crate::egress::{Ticket, unopened};
use crate::sync::{self, NEVER};
use crate::{Error, Result};

impl Worker {
    pub(crate) fn call(&mut self, call: &mut WorkerCall) -> Result<()> {
        sync::callback("the sink", || {
            let Self { queue, sink, ready, .. } = self;
            match call {
                WorkerCall::Assemble(cut) => self.assemble(cut)?,
                WorkerCall::Write { ticket, is_retry } => {
                    let AssembledFlush { flush, rejected, .. } = &ready[0];
                    let mut ticket = Ticket::new(queue.clone(), *ticket, *is_retry);
                    if ticket.has_error_output() {
                        rejected.iter().for_each(|record| ticket.reject(&*record.error, &*record.raw));
                    } else {
                        ticket.discard(rejected.len());
                    }
                    if flush.rows() == 0 { ticket.confirm() } else { sink.write(flush, ticket)? }
                }
                WorkerCall::Discard { ticket, work } => {
                    work.discard();
                    ready.pop_front();
                    queue.settle(queue.lock(), *ticket);
                }
                WorkerCall::Open => {
                    if let Some(open) = &mut self.opener {
                        // Drop the failed sink first, since it may hold a lock or a file that the next sink
                        // needs.
                        *sink = Box::new(unopened());
                        *sink = open()?;
                        self.confirms_on_schedule = sink.confirms_on_schedule();
                    }
                }
                WorkerCall::Poll => {
                    self.poll_at = sink.poll()?.map_or(NEVER, |after| {
                        sync::now().saturating_add(after.max(Duration::from_micros(100)))
                    })
                }
                WorkerCall::Sync => sink.sync()?,
                WorkerCall::Close => sink.close()?,
                WorkerCall::ReviewNames => {
                    self.review_at =
                        if queue.context.review_names() { sync::now() + NAMES_REVIEW } else { NEVER }
                }
            }
            Ok(())
        })
    }

    /// Turns a cut into flushes that are ready for the sink.
    fn assemble(&mut self, cut: &mut CutRecords) -> Result<()> {
        let (queue, context) = (&self.queue, &self.queue.context);
        let mut flushes =
            self.assembler.assemble(context, std::mem::take(&mut cut.parts), cut.reason, cut.at)?;
        // Project first, so that a failure never leaves a flush ready that still has its dropped fields.
        if let Some(projector) = &self.projector {
            for assembled in &mut flushes {
                assembled.rejected = projector.apply(&mut assembled.flush, &queue.name)?;
                if let Some(first) = assembled.rejected.first()
                    && queue.errors.is_none()
                    && queue.batching.required
                {
                    self.report_dropped(&first.error);
                }
            }
            context.layouts.names.see_matches(queue.index, |keys| projector.has_matched(keys));
        }
        self.ready.extend(flushes);
        for assembled in self.ready.iter().filter(|assembled| assembled.flush.rows() > 0) {
            context.observe(queue.index, &queue.name, &assembled.flush);
        }
        Ok(())
    }

    /// Warns that `columns` has cost a record that no `error_output` takes, and makes close fail for it.
    fn report_dropped(&self, cause: &str) {
        let queue = &self.queue;
        let message = format!(
            "egress {:?} drops each record in which {cause}, or add an error_output to keep such records",
            queue.name
        );
        let is_warning_due = queue.lock().health_mut().take_warning(sync::now());
        if is_warning_due {
            queue.context.log.warn(&message);
        }
        queue
            .context
            .layouts
            .names
            .fail_at_close(queue.index, Error::config(message).with_egress(&queue.name));
    }
}
