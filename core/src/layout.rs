//! Layouts: the row types that a pipeline knows, each with its routes worked out.

use std::any::TypeId;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_schema::Schema;

use crate::column::row::kind;
use crate::column::{LayoutShape, TextForms};
use crate::route::{Filter, Names, RecordTest};
use crate::sync::Mutex;
use crate::{Error, Limits, RawField, Result, Row, union_schema};

/// A row type that was declared to a pipeline by its fields' offsets.
#[derive(Clone)]
pub struct RawLayout(pub(crate) Arc<Declared>, usize);

impl RawLayout {
    /// The size of its struct.
    pub fn size(&self) -> usize {
        self.1
    }

    /// Its columns.
    pub fn schema(&self) -> &Schema {
        &self.0.shape.schema
    }

    /// The same layout, for a host that passes a struct of `size` bytes around which the whole row is built.
    pub(crate) fn for_struct_of(self, size: usize) -> Self {
        Self(self.0, size)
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

    /// Checks the layout at run time, since a subtype of `T` may implement `Row` differently.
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
///
/// The number is twice the pipeline's number, plus one for its simulation.
pub(crate) struct Owner(u64);

/// Where the rows of a layout are staged. It is chosen when the layout is declared.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    /// In the lane of this egress, which takes every row and is the only egress that takes any.
    One(usize, TextForms),
    /// In the lane of this egress, from where each row is copied to the other lanes that want it.
    Several(usize),
    /// In scratch memory, since a log or a host's predicate must see the rows first.
    Scratch,
}

pub(crate) struct Declared {
    pub owner: Owner,
    /// The route before a simulation goes live, and the route after.
    pub routes: [Route; 2],
    pub shape: Arc<LayoutShape>,
    /// The set of egresses that take every row, before going live and after.
    pub known: [u64; 2],
    /// The egresses that must test each row, with their tests.
    pub tests: Vec<(usize, RecordTest)>,
    /// The layout's description for the log. It is empty if there is no log.
    pub stored: String,
    pub fields: Vec<RawField>,
}

/// Where the fields of a layout come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// The host declares them, and they must agree with the other layouts of their table.
    Declared,
    /// A binding has learned the fields from records, for the publishers of this owner. The binding has
    /// checked them against the earlier records. A column may have widened since then, and an egress splits
    /// its batch at that point.
    Learned(Owner),
}

#[derive(Default)]
struct LayoutRegistry {
    layouts: Vec<RawLayout>,
    /// The union of each table's layouts.
    tables: HashMap<String, Schema>,
    /// How many of the layouts came from a log.
    stored: usize,
}

impl LayoutRegistry {
    fn find(&self, table: &str, fields: &[RawField], size: usize, origin: Origin) -> Option<&RawLayout> {
        self.layouts.iter().find(|layout| {
            let Declared { shape, fields: others, owner, .. } = &*layout.0;
            let is_owned = origin == Origin::Declared || origin == Origin::Learned(*owner);
            is_owned && *shape.table == *table && shape.plan.size == size && others == fields
        })
    }
}

pub(crate) struct Layouts {
    pipeline: u64,
    pub filters: Vec<Filter>,
    /// The fields that the settings name, and that no record has had so far.
    pub names: Arc<Names>,
    /// Whether records go to a log.
    pub logged: bool,
    known: Mutex<LayoutRegistry>,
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

    pub(crate) fn shape(&self, id: u32) -> Arc<LayoutShape> {
        self.known.lock().layouts[id as usize].0.shape.clone()
    }

    /// Declares a layout. Declaring the same layout again returns the first one.
    pub(crate) fn declare(
        &self,
        table: &str,
        fields: &[RawField],
        size: usize,
        limits: &Limits,
        origin: Origin,
    ) -> Result<RawLayout> {
        let too_many = |count: usize| {
            Error::limit(format!(
                "table {table:?} would have {count} columns, past max_columns ({})",
                limits.max_columns
            ))
            .with_key("limits.max_columns")
        };
        if table.is_empty() {
            return Err(Error::invalid("a layout needs the name of its table"));
        }
        if fields.len() > limits.max_columns {
            return Err(too_many(fields.len()));
        }
        let mut known = self.known.lock();
        if let Some(layout) = known.find(table, fields, size, origin) {
            return Ok(layout.clone());
        }
        if known.layouts.len() - known.stored >= limits.max_layouts {
            return Err(Error::limit(format!(
                "a layout of table {table:?} would be past max_layouts ({})",
                limits.max_layouts
            ))
            .with_key("limits.max_layouts"));
        }
        let shape =
            LayoutShape::compile(known.layouts.len() as u32, table, fields, size, limits.max_columns)?;
        if origin == Origin::Declared {
            let before = known.tables.get(table).unwrap_or(&shape.schema);
            let union = union_schema(before, &shape.schema).map_err(|error| {
                error.at(format_args!("this layout cannot share table {table:?} with those before it"))
            })?;
            if union.fields().len() > limits.max_columns {
                return Err(too_many(union.fields().len()));
            }
            known.tables.insert(table.into(), union);
        }
        self.names.see_layout(&shape);
        let layout = RawLayout(Arc::new(self.route(shape, fields, origin)), size);
        known.layouts.push(layout.clone());
        Ok(layout)
    }

    /// Declares the layout of a log's rows. Those rows were accepted once, so the layout is not refused for a
    /// limit or a conflict. An egress splits its batch where the rows do not merge.
    pub(crate) fn declare_stored(&self, table: &str, fields: &[RawField], size: usize) -> Result<RawLayout> {
        let mut known = self.known.lock();
        if let Some(layout) = known.find(table, fields, size, Origin::Declared) {
            return Ok(layout.clone());
        }
        let shape = LayoutShape::compile(known.layouts.len() as u32, table, fields, size, usize::MAX)?;
        let layout = RawLayout(Arc::new(self.route(shape, fields, Origin::Declared)), size);
        known.layouts.push(layout.clone());
        known.stored += 1;
        Ok(layout)
    }

    fn route(&self, shape: LayoutShape, fields: &[RawField], origin: Origin) -> Declared {
        let (mut known, mut tests) = ([0u64; 2], Vec::new());
        for (egress, filter) in self.filters.iter().enumerate() {
            match filter.for_shape(&shape, &self.names) {
                RecordTest::Known(answers) => {
                    for (set, takes) in known.iter_mut().zip(answers) {
                        *set |= u64::from(takes) << egress;
                    }
                }
                test => tests.push((egress, test)),
            }
        }
        let asks_host = tests.iter().any(|(_, test)| matches!(test, RecordTest::Host(_)));
        let routes = known.map(|set| match (set, tests.first()) {
            _ if self.logged || asks_host => Route::Scratch,
            (0, None) => Route::Scratch,
            (0, Some(&(egress, _))) => Route::Several(egress),
            (_, None) if set.is_power_of_two() => Route::One(set.ilog2() as usize, shape.texts),
            _ => Route::Several(set.ilog2() as usize),
        });
        Declared {
            stored: if self.logged { crate::wal::store(&shape) } else { String::new() },
            owner: match origin {
                Origin::Declared => self.owner(shape.clock().is_some()),
                Origin::Learned(owner) => owner,
            },
            routes,
            shape: Arc::new(shape),
            known,
            tests,
            fields: fields.into(),
        }
    }
}
