//! Layouts: the row types that a pipeline knows, each with its routes worked out.

use std::any::TypeId;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_schema::Schema;

use crate::column::row::kind;
use crate::column::{Envelope, Shape};
use crate::route::{Filter, Names, Test};
use crate::sync::Mutex;
use crate::{Error, Limits, RawField, Result, Row, union_schema};

/// A row type that was declared to a pipeline by its fields' offsets.
#[derive(Clone)]
pub struct RawLayout(pub(crate) Arc<Declared>);

impl RawLayout {
    /// The size of its struct.
    pub fn size(&self) -> usize {
        self.0.shape.size
    }
}

/// The struct `T` as a table of one pipeline. Any of its publishers may use it.
pub struct Layout<T> {
    raw: RawLayout,
    kind: TypeId,
    /// Covariant, so that one layout serves rows that borrow for different lifetimes.
    row: PhantomData<fn() -> T>,
}

impl<T: Row> Layout<T> {
    /// `raw` must have been described for `T`.
    pub(crate) fn new(raw: RawLayout) -> Self {
        Self { raw, kind: kind::<T>(), row: PhantomData }
    }

    /// A subtype may implement `Row` in another way, so the type alone does not vouch for the layout.
    #[inline(always)]
    pub(crate) fn raw(&self) -> &RawLayout {
        assert!(self.kind == kind::<T>(), "the layout was declared for a row with other fields");
        &self.raw
    }
}

impl<T> Clone for Layout<T> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), kind: self.kind, row: PhantomData }
    }
}

impl<T> std::fmt::Debug for Layout<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Layout").field(&self.raw.0.shape.table).finish()
    }
}

/// Which publishers may use a layout: those of one pipeline, or its simulation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Owner(u64);

pub(crate) struct Declared {
    pub owner: Owner,
    /// The one egress that takes every row, if nothing else can, before going live and after.
    pub direct: [usize; 2],
    /// Whether it has such an egress, and its rows may be of the kind that is staged most quickly.
    pub is_quick: bool,
    pub shape: Shape,
    /// The egresses that take every row, before going live and after.
    pub known: [u64; 2],
    /// The egresses that must look at each row.
    pub tests: Vec<(usize, Test)>,
    /// Its description for a log, if there is one.
    pub stored: String,
    fields: Vec<RawField>,
}

impl Declared {
    #[inline(always)]
    pub(crate) fn is_direct(&self, live: bool) -> bool {
        self.direct[usize::from(live)] != usize::MAX
    }
}

#[derive(Default)]
struct Known {
    layouts: Vec<RawLayout>,
    /// The union of each table's layouts.
    tables: HashMap<String, Schema>,
    /// How many of the layouts came from a log.
    stored: usize,
}

impl Known {
    fn find(
        &self,
        table: &str,
        fields: &[RawField],
        size: usize,
        envelope: &Option<Envelope>,
    ) -> Option<&RawLayout> {
        self.layouts.iter().find(|layout| {
            let Declared { shape, fields: others, .. } = &*layout.0;
            *shape.table == *table && shape.size == size && shape.envelope == *envelope && others == fields
        })
    }
}

pub(crate) struct Layouts {
    pipeline: u64,
    pub filters: Vec<Filter>,
    /// The fields that the filters and the sinks' templates name, and that have not come so far.
    pub names: Arc<Names>,
    /// Whether records go to a log.
    pub logged: bool,
    known: Mutex<Known>,
}

impl Layouts {
    pub(crate) fn new(filters: Vec<Filter>, names: Names, logged: bool) -> Self {
        static PIPELINES: AtomicU64 = AtomicU64::new(0);
        let pipeline = PIPELINES.fetch_add(1, Ordering::Relaxed);
        Self { pipeline, filters, names: Arc::new(names), logged, known: Mutex::default() }
    }

    pub(crate) fn owner(&self, simulation: bool) -> Owner {
        Owner(2 * self.pipeline + u64::from(simulation))
    }

    #[inline]
    pub(crate) fn has(&self, layout: &RawLayout) -> bool {
        layout.0.owner.0 / 2 == self.pipeline
    }

    pub(crate) fn shape(&self, id: u32) -> Shape {
        self.known.lock().layouts[id as usize].0.shape.clone()
    }

    /// Declaring a layout again gives the same one.
    pub(crate) fn declare(
        &self,
        table: &str,
        fields: &[RawField],
        size: usize,
        envelope: Option<Envelope>,
        limits: &Limits,
    ) -> Result<RawLayout> {
        let too_many = |count: usize| {
            Error::limit(format!(
                "table {table:?} would have {count} columns, past max_columns ({})",
                limits.max_columns
            ))
        };
        if table.is_empty() {
            return Err(Error::invalid("a layout needs the name of its table"));
        }
        if fields.len() > limits.max_columns {
            return Err(too_many(fields.len()));
        }
        let mut known = self.known.lock();
        if let Some(layout) = known.find(table, fields, size, &envelope) {
            return Ok(layout.clone());
        }
        if known.layouts.len() - known.stored >= limits.max_layouts {
            return Err(Error::limit(format!(
                "a layout of table {table:?} would be past max_layouts ({})",
                limits.max_layouts
            )));
        }
        let shape = Shape::compile(known.layouts.len() as u32, table, fields, size, envelope)?;
        let union = union_schema(known.tables.get(table).unwrap_or(&shape.schema), &shape.schema).map_err(
            |error| error.at(format_args!("this layout cannot share table {table:?} with those before it")),
        )?;
        if union.fields().len() > limits.max_columns {
            return Err(too_many(union.fields().len()));
        }
        self.names.see_layout(&shape);
        let layout = RawLayout(Arc::new(self.route(shape, fields, limits)));
        known.tables.insert(table.into(), union);
        known.layouts.push(layout.clone());
        Ok(layout)
    }

    /// The layout of a log's rows. They were accepted once, so nothing is refused for a limit or a
    /// conflict: an egress splits its batch where they do not merge.
    pub(crate) fn declare_stored(
        &self,
        table: &str,
        fields: &[RawField],
        size: usize,
        envelope: Option<Envelope>,
    ) -> Result<RawLayout> {
        let mut known = self.known.lock();
        if let Some(layout) = known.find(table, fields, size, &envelope) {
            return Ok(layout.clone());
        }
        let shape = Shape::compile(known.layouts.len() as u32, table, fields, size, envelope)?;
        let layout = RawLayout(Arc::new(self.route(shape, fields, &Limits::default())));
        known.layouts.push(layout.clone());
        known.stored += 1;
        Ok(layout)
    }

    fn route(&self, mut shape: Shape, fields: &[RawField], limits: &Limits) -> Declared {
        if shape.quick.longest > limits.max_row_bytes {
            shape.quick.longest = usize::MAX;
        }
        let (mut known, mut tests) = ([0u64; 2], Vec::new());
        for (egress, filter) in self.filters.iter().enumerate() {
            match filter.for_shape(&shape, &self.names) {
                Test::Known(answers) => {
                    known.iter_mut().zip(answers).for_each(|(set, takes)| *set |= u64::from(takes) << egress)
                }
                test => tests.push((egress, test)),
            }
        }
        let direct = known.map(|set| {
            if set.is_power_of_two() && tests.is_empty() && !self.logged {
                set.ilog2() as usize
            } else {
                usize::MAX
            }
        });
        Declared {
            stored: if self.logged { crate::wal::store(&shape, fields) } else { String::new() },
            owner: self.owner(shape.envelope.is_some()),
            direct,
            is_quick: direct[0] != usize::MAX && shape.quick.longest != usize::MAX,
            shape,
            known,
            tests,
            fields: fields.into(),
        }
    }
}
