//! Which egress takes which rows of a delivery.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{Schema, SchemaRef};
use arrow_select::filter::filter_record_batch;

use crate::context::Context;
use crate::route::RecordTest;
use crate::{Delivery, Error, Result, metadata, position, union_schema};

/// The rows of a delivery that each egress takes, and how many none does.
pub(super) struct Routed {
    pub parts: Vec<(usize, RecordBatch)>,
    pub unrouted: usize,
}

impl Routed {
    /// The set of the egresses that take any rows.
    pub(super) fn egresses(&self) -> u64 {
        self.parts.iter().fold(0, |set, (egress, _)| set | 1 << egress)
    }
}

/// Each egress's predicate, compiled for a schema.
struct SchemaPredicates {
    schema: SchemaRef,
    tests: Vec<RecordTest>,
}

impl SchemaPredicates {
    fn new(context: &Context, schema: &SchemaRef) -> Result<Self> {
        let hidden = [
            metadata::json_text_index(schema),
            metadata::kafka_message_index(schema),
            position::column_index(schema),
        ];
        let columns = schema.fields().len() - hidden.iter().flatten().count();
        let most = context.limits.max_columns;
        if columns > most {
            return Err(Error::limit(format!(
                "the delivery has {columns} columns, past max_columns ({most})"
            ))
            .with_key("limits.max_columns"));
        }
        // This refuses a schema that has a name twice.
        union_schema(&Schema::empty(), schema)?;
        let layouts = &context.layouts;
        layouts.names.see_delivery(schema);
        Ok(Self {
            schema: schema.clone(),
            tests: layouts.filters.iter().map(|filter| filter.for_schema(schema, &layouts.names)).collect(),
        })
    }
}

/// Routes a publisher's deliveries. It caches the predicates that were compiled for the last schema.
#[derive(Default)]
pub(super) struct Routes(Option<SchemaPredicates>);

impl Routes {
    pub(super) fn route(
        &mut self,
        context: &Context,
        Delivery { table, batch, .. }: &Delivery,
    ) -> Result<Routed> {
        context.check_process()?;
        if table.is_empty() {
            return Err(Error::invalid("a delivery needs the name of its table"));
        }
        let schema = batch.schema_ref();
        let routes = match self.0.take() {
            Some(cached) if Arc::ptr_eq(&cached.schema, schema) || cached.schema == *schema => cached,
            _ => SchemaPredicates::new(context, schema)?,
        };
        let rows = batch.num_rows();
        let mut taken = Vec::new();
        // The rows that no egress has taken so far. `None` stands for all the rows.
        let (mut unrouted, mut left) = (rows, None::<BooleanBuffer>);
        for (egress, test) in self.0.insert(routes).tests.iter().enumerate().filter(|_| rows > 0) {
            if let RecordTest::Known([true, _]) = test {
                taken.push((egress, batch.clone()));
                unrouted = 0;
                continue;
            }
            let wanted = test.accepts_each(table, batch)?;
            let left = left.get_or_insert_with(|| BooleanBuffer::new_set(rows));
            *left = &*left & &!&wanted;
            unrouted = unrouted.min(left.count_set_bits());
            if wanted.count_set_bits() > 0 {
                let part = filter_record_batch(batch, &BooleanArray::new(wanted, None));
                let part = part
                    .map_err(|error| Error::invalid(format!("cannot select the delivery's rows: {error}")))?;
                taken.push((egress, part));
            }
        }
        Ok(Routed { parts: taken, unrouted })
    }
}
