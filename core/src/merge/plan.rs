//! A merger's cache of what it has worked out for each input schema.

use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::mismatch::MergeCheck;
use super::schema::{check_names, child_types};

/// The most plans that are cached. Any other schema is planned again, at the cost of a look-up per column.
pub(super) const MAX_PLANS: usize = 64;

pub(super) struct InputPlan {
    /// The input schema, which has been checked for doubled names.
    schema: SchemaRef,
    fingerprint: u64,
    /// Whether some column has children.
    pub(super) nested: bool,
    /// The number of the merged batch whose schema already covers this schema.
    pub(super) batch: Option<u64>,
    /// For each column, the index of its slot in that batch.
    pub(super) targets: Vec<usize>,
}

#[derive(Default)]
pub(super) struct PlanCache {
    plans: Vec<InputPlan>,
}

impl PlanCache {
    #[inline]
    pub(super) fn get(&mut self, schema: &SchemaRef) -> MergeCheck<&mut InputPlan> {
        let index = match self.plans.iter().position(|plan| Arc::ptr_eq(&plan.schema, schema)) {
            Some(index) => index,
            None => self.find_equal_or_add(schema)?,
        };
        Ok(&mut self.plans[index])
    }

    fn find_equal_or_add(&mut self, schema: &SchemaRef) -> MergeCheck<usize> {
        let fingerprint = fingerprint(schema);
        let equal = |plan: &InputPlan| plan.fingerprint == fingerprint && plan.schema == *schema;
        if let Some(index) = self.plans.iter().position(equal) {
            // The next input is more likely to share this one's allocation than an older one's.
            self.plans[index].schema = schema.clone();
            return Ok(index);
        }
        check_names(schema.fields())?;
        if self.plans.len() == MAX_PLANS {
            // Evict at random. If the oldest were evicted, a cycle of one schema too many would never hit.
            self.plans.swap_remove(fastrand::usize(..MAX_PLANS));
        }
        let nested = schema.fields().iter().any(|field| !child_types(field.data_type()).is_empty());
        self.plans.push(InputPlan {
            schema: schema.clone(),
            fingerprint,
            nested,
            batch: None,
            targets: Vec::new(),
        });
        Ok(self.plans.len() - 1)
    }
}

/// A quick hash of the column names, which spares most comparisons of whole schemas.
fn fingerprint(schema: &SchemaRef) -> u64 {
    let names = schema.fields().iter().map(|field| field.name().as_bytes());
    names.fold(0, |hash, name| {
        let name = name.iter().fold(0u64, |hash, &byte| hash.rotate_left(7) ^ u64::from(byte));
        (hash.rotate_left(5) ^ name).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}
