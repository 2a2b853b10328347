//! Pushing Arrow batches with their acks.

use super::Publisher;
use super::outlet::send_rejected;
use crate::egress::{REJECTED_TABLE, rejected_batch};
use crate::{Ack, Delivery, Error, Refused, Rejected, Result};

impl Publisher {
    /// Hands a delivery's rows to each egress that wants them. An egress that wants all the rows gets no
    /// copy.
    ///
    /// Its ack is committed once every row is confirmed at every egress that took it, and aborted
    /// otherwise. A delivery that is refused comes back, with its ack unsettled. It waits as
    /// [`Self::publish`] does.
    pub fn push(&mut self, delivery: Delivery) -> Result<(), Box<Refused>> {
        self.route_and_send(delivery, true)
    }

    /// Like [`Self::push`], but fails with `Full` instead of waiting.
    pub fn try_push(&mut self, delivery: Delivery) -> Result<(), Box<Refused>> {
        self.route_and_send(delivery, false)
    }

    /// Sends input that never became a record to `error_output`. On an error the ack is aborted.
    #[doc(hidden)]
    pub fn reject(&mut self, rows: &[Rejected], ack: Ack) -> Result<()> {
        let batch = if self.shared.context.routed() < self.lanes.len() {
            rejected_batch(rows)
        } else {
            Err(Error::config("the pipeline has no error_output"))
        };
        let batch = match self.shared.context.check_process().and(batch) {
            Ok(batch) => batch,
            Err(error) => {
                ack.abort(&error);
                return Err(error);
            }
        };
        Ok(send_rejected(&self.shared, &mut self.lanes, Delivery::new(REJECTED_TABLE, batch, ack))?)
    }

    fn route_and_send(&mut self, delivery: Delivery, waits: bool) -> Result<(), Box<Refused>> {
        match self.routes.route(&self.shared.context, &delivery) {
            Ok(routed) => self.outlet.send_delivery(&self.shared, &mut self.lanes, delivery, &routed, waits),
            Err(error) => Err(Box::new(Refused { error, delivery })),
        }
    }
}
