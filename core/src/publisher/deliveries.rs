//! Pushing Arrow batches with their acks.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::{Schema, SchemaRef};
use arrow_select::filter::filter_record_batch;

use super::Publisher;
use crate::ack::Share;
use crate::egress::{REJECTED_TABLE, rejected_batch};
use crate::gate::Count;
use crate::route::Test;
use crate::{Ack, Delivery, Error, Record, Refused, Rejected, Result, union_schema};

/// The predicates, compiled for the last schema that was pushed.
pub(super) struct Routes {
    schema: SchemaRef,
    tests: Vec<Test>,
}

/// The rows of a delivery that each egress takes, and how many none does.
struct Routed(Vec<(usize, RecordBatch)>, usize);

impl Publisher {
    /// Hands a delivery's rows to each egress that wants them, with no copy of those it wants whole.
    ///
    /// Its ack is committed once every row is confirmed at every egress that took it, and aborted
    /// otherwise. A delivery that is refused comes back, with its ack unsettled. It waits as
    /// [`Self::publish`] does.
    pub fn push(&mut self, delivery: Delivery) -> Result<(), Box<Refused>> {
        self.push_or_log(delivery, true)
    }

    /// Like [`Self::push`], but fails with `Full` instead of waiting.
    pub fn try_push(&mut self, delivery: Delivery) -> Result<(), Box<Refused>> {
        self.push_or_log(delivery, false)
    }

    /// Sends input that never became a record to `error_output`. On an error the ack is aborted.
    #[doc(hidden)]
    pub fn reject(&mut self, rows: &[Rejected], ack: Ack) -> Result<()> {
        let lane = self.door.egresses.routed();
        let batch = if lane < self.lanes.len() {
            rejected_batch(rows)
        } else {
            Err(Error::config("the pipeline has no error_output"))
        };
        let batch = match self.door.context.check_process().and(batch) {
            Ok(batch) => batch,
            Err(error) => {
                ack.abort(&error);
                return Err(error);
            }
        };
        let routed = Routed(if rows.is_empty() { Vec::new() } else { vec![(lane, batch.clone())] }, 0);
        Ok(self.accept(Delivery::new(REJECTED_TABLE, batch, ack), Ok(routed), Count::Rejected, true)?)
    }

    fn push_or_log(&mut self, delivery: Delivery, waits: bool) -> Result<(), Box<Refused>> {
        let routed = self.route(&delivery);
        let (Some(logged), Ok(Routed(parts, unrouted))) = (&mut self.logged, &routed) else {
            return self.accept(delivery, routed, Count::Published, waits);
        };
        let appended = logged.append_delivery(&self.door, &delivery, parts, waits).map(|pass| {
            pass.count(Count::Published, delivery.batch.num_rows());
            pass.count(Count::Unrouted, *unrouted);
        });
        if let Err(error) = appended.and_then(|()| logged.writer.settle()) {
            return Err(Box::new(Refused { error, delivery }));
        }
        logged.writer.acknowledge(delivery.ack);
        Ok(())
    }

    fn compile(&self, schema: &SchemaRef) -> Result<Routes> {
        let columns = schema.fields().len() - usize::from(crate::metadata::json_text_index(schema).is_some());
        let most = self.door.context.limits.max_columns;
        if columns > most {
            return Err(Error::limit(format!(
                "the delivery has {columns} columns, past max_columns ({most})"
            ))
            .with_key("limits.max_columns"));
        }
        union_schema(&Schema::empty(), schema)?;
        let layouts = &self.door.context.layouts;
        layouts.names.see_delivery(schema);
        Ok(Routes {
            schema: schema.clone(),
            tests: layouts.filters.iter().map(|filter| filter.for_schema(schema, &layouts.names)).collect(),
        })
    }

    fn route(&mut self, Delivery { table, batch, .. }: &Delivery) -> Result<Routed> {
        self.door.context.check_process()?;
        if table.is_empty() {
            return Err(Error::invalid("a delivery needs the name of its table"));
        }
        let schema = batch.schema_ref();
        let routes = match self
            .routes
            .take()
            .filter(|routes| Arc::ptr_eq(&routes.schema, schema) || routes.schema == *schema)
        {
            Some(routes) => routes,
            None => self.compile(schema)?,
        };
        let rows = batch.num_rows();
        let mut taken = Vec::new();
        // The rows that no egress has taken so far: all of them, or those marked.
        let (mut unrouted, mut left) = (rows, None::<Vec<bool>>);
        for (egress, test) in self.routes.insert(routes).tests.iter().enumerate().filter(|_| rows > 0) {
            if let Test::Known([true, _]) = test {
                taken.push((egress, batch.clone()));
                unrouted = 0;
                continue;
            }
            let wanted: Vec<bool> =
                (0..rows).map(|row| test.accepts(&Record::new(table, batch, row))).collect::<Result<_>>()?;
            let left = left.get_or_insert_with(|| vec![true; rows]);
            left.iter_mut().zip(&wanted).for_each(|(left, wanted)| *left &= !wanted);
            unrouted = unrouted.min(left.iter().filter(|&&left| left).count());
            if wanted.contains(&true) {
                let part = filter_record_batch(batch, &BooleanArray::from(wanted));
                taken.push((
                    egress,
                    part.map_err(|error| {
                        Error::invalid(format!("cannot select the delivery's rows: {error}"))
                    })?,
                ));
            }
        }
        Ok(Routed(taken, unrouted))
    }

    fn accept(
        &mut self,
        delivery: Delivery,
        routed: Result<Routed>,
        count: Count,
        waits: bool,
    ) -> Result<(), Box<Refused>> {
        let Self { lanes, door, .. } = self;
        let admitted = routed.and_then(|routed| {
            let wanted = routed.0.iter().fold(0, |set, (lane, _)| set | 1 << lane);
            let roomy = door.secure(lanes, wanted, &mut door.patience(waits))?;
            Ok((routed, roomy, door.enter(wanted)?))
        });
        let (Routed(taken, unrouted), roomy, pass) = match admitted {
            Ok(admitted) => admitted,
            Err(error) => return Err(Box::new(Refused { error, delivery })),
        };
        // This share keeps the ack open while it is fanned out, and runs no hook until the pass is gone.
        let share = Share::new(delivery.ack);
        let mut ended = None;
        for (lane, batch) in &taken {
            if roomy & 1 << lane == 0 {
                lanes[*lane].count_dropped(batch.num_rows());
            } else {
                ended = ended.or(lanes[*lane].push(&delivery.table, batch, delivery.reason, &share));
            }
        }
        pass.count(count, delivery.batch.num_rows());
        pass.count(Count::Unrouted, unrouted);
        drop(pass);
        if let Some(error) = ended {
            share.abort(&error);
        } else if let Err(error) = share.commit() {
            door.context.log.warn(format_args!(
                "the ack of a delivery to table {:?} failed to commit: {error}",
                delivery.table
            ));
        }
        Ok(())
    }
}
