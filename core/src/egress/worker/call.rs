//! The worker's second step: making a call without the lock, usually to the sink.

use std::time::Duration;

use super::{NAMES_REVIEW, Worker, WorkerCall};
use crate::Result;
use crate::egress::cuts::CutRecords;
use crate::egress::{Ticket, unopened};
use crate::sync::{self, NEVER};

impl Worker {
    pub(crate) fn call(&mut self, call: &mut WorkerCall) -> Result<()> {
        let Self { queue, sink, ready, .. } = self;
        sync::callback("the sink", || {
            match call {
                WorkerCall::Assemble(CutRecords { parts, reason, at }) => {
                    let mut flushes =
                        self.assembler.assemble(&queue.context, std::mem::take(parts), *reason, *at)?;
                    // Project first, so that a failure never leaves a flush ready that still has its dropped
                    // fields.
                    if let Some(projector) = &self.projector {
                        flushes.iter_mut().try_for_each(|assembled| projector.apply(&mut assembled.flush))?;
                        queue
                            .context
                            .layouts
                            .names
                            .see_matches(queue.index, |keys| projector.has_matched(keys));
                    }
                    ready.extend(flushes);
                    ready.iter().for_each(|assembled| {
                        queue.context.observe(queue.index, &queue.name, &assembled.flush)
                    });
                }
                WorkerCall::Write { ticket, is_retry } => {
                    sink.write(&ready[0].flush, Ticket::new(queue.clone(), *ticket, *is_retry))?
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
}
