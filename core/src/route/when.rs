//! An egress's `when`, from setting to test.

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use arrow_schema::Schema;

use super::columnar::Columnar;
use super::compiled::Compiled;
use super::expression::Bound;
use super::{Expression, Names, Record};
use crate::column::{Frame, LayoutShape};
use crate::{Error, Result, Time, catch_panic};

/// The table of a simulation's labels.
pub(crate) const LABELS_TABLE: &str = "labels";

/// A host's own test of a record. It runs on the publisher's thread.
pub type HostPredicate = Arc<dyn Fn(&Record<'_>) -> bool + Send + Sync>;

/// A host's own choice of a record's path, or none to drop it. It runs on the egress's thread.
pub type Router = Arc<dyn Fn(&Record<'_>) -> Option<String> + Send + Sync>;

/// Which records an egress takes.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum When {
    /// All of them.
    #[default]
    Always,
    /// Those whose `timestamp` is before the simulation's `go_live_at`.
    History,
    /// Those whose `timestamp` is at or after it.
    Live,
    /// A simulation's labels, which no other egress gets.
    Labels,
    /// Those for which the expression is true.
    Expression(Expression),
    /// Those for which the host's function is true.
    Host(HostPredicate),
}

impl PartialEq for When {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Expression(a), Self::Expression(b)) => a == b,
            (Self::Host(a), Self::Host(b)) => Arc::ptr_eq(a, b),
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
        }
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Always => f.write_str("always"),
            Self::History => f.write_str("history"),
            Self::Live => f.write_str("live"),
            Self::Labels => f.write_str("labels"),
            Self::Expression(expression) => expression.fmt(f),
            Self::Host(_) => f.write_str("a host function"),
        }
    }
}

impl fmt::Debug for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A `when` that has been checked against the pipeline's settings.
pub(crate) enum Filter {
    Always,
    Labels,
    /// `history` or `live`: whether it is `live`, and the same thing said of a `timestamp` field.
    Phase(bool, Expression),
    Expression(Expression),
    Host(HostPredicate),
}

/// A filter compiled for one layout or schema.
pub(crate) enum Test {
    /// The answer before a simulation goes live, and after.
    Known([bool; 2]),
    Expression(Bound),
    /// An expression for the frames of one layout, and the same for any other record.
    Compiled(Compiled, Bound),
    /// An expression for the batches of one schema, and the same for a single record.
    Columnar(Columnar, Bound),
    Host(HostPredicate),
}

impl Filter {
    pub(crate) fn new(when: When, go_live_at: Option<Time>) -> Result<Self> {
        let phase = |live: bool, sign: &str| {
            let at = go_live_at
                .ok_or_else(|| Error::config(format!("`when: {when}` needs the simulation's go_live_at")))?;
            Ok(Self::Phase(live, Expression::parse(&format!("timestamp {sign} {at}"))?))
        };
        match &when {
            When::Always => Ok(Self::Always),
            When::Labels => Ok(Self::Labels),
            When::History => phase(false, "<"),
            When::Live => phase(true, ">="),
            When::Expression(expression) => Ok(Self::Expression(expression.clone())),
            When::Host(predicate) => Ok(Self::Host(predicate.clone())),
        }
    }

    pub(crate) fn for_schema(&self, schema: &Schema, names: &Arc<Names>) -> Test {
        match self.bind(schema, names) {
            Test::Expression(bound) => match Columnar::new(&bound, schema) {
                Some(columnar) => Test::Columnar(columnar, bound),
                None => Test::Expression(bound),
            },
            test => test,
        }
    }

    fn bind(&self, schema: &Schema, names: &Arc<Names>) -> Test {
        match self {
            Self::Always => Test::Known([true; 2]),
            Self::Labels => Test::Known([false; 2]),
            Self::Phase(_, expression) | Self::Expression(expression) => {
                Test::Expression(expression.bind(schema, names))
            }
            Self::Host(predicate) => Test::Host(predicate.clone()),
        }
    }

    /// Settles at declaration whatever does not depend on a row's fields.
    pub(crate) fn for_shape(&self, shape: &LayoutShape, names: &Arc<Names>) -> Test {
        if shape.clock().is_some() && *shape.table == *LABELS_TABLE {
            return Test::Known([matches!(self, Self::Labels); 2]);
        }
        match (self, self.bind(&shape.schema, names)) {
            (Self::Phase(live, _), _) if shape.clock().is_some() => Test::Known([!live, *live]),
            (_, Test::Expression(bound)) => match (bound.constant(shape), Compiled::new(&bound, shape)) {
                (Some(answer), _) => Test::Known([answer; 2]),
                (None, Some(compiled)) => Test::Compiled(compiled, bound),
                (None, None) => Test::Expression(bound),
            },
            (_, test) => test,
        }
    }
}

impl Test {
    /// [`Self::accepts`] for a frame of the shape that this was made for.
    #[inline(always)]
    pub(crate) fn accepts_staged(&self, shape: &LayoutShape, frame: Frame) -> Result<bool> {
        match self {
            Self::Compiled(compiled, _) => Ok(compiled.accepts(frame)),
            _ => self.accepts(&Record::staged(shape, frame)),
        }
    }

    /// [`Self::accepts`] for each row of a batch of the schema that this was made for.
    pub(crate) fn accepts_each(&self, table: &str, batch: &RecordBatch) -> Result<BooleanBuffer> {
        match self {
            Self::Columnar(columnar, _) => Ok(columnar.accepted(batch)),
            _ => (0..batch.num_rows()).map(|row| self.accepts(&Record::new(table, batch, row))).collect(),
        }
    }

    /// Fails if the host's function panics.
    fn accepts(&self, record: &Record) -> Result<bool> {
        match self {
            Self::Known([answer, _]) => Ok(*answer),
            Self::Expression(bound) | Self::Compiled(_, bound) | Self::Columnar(_, bound) => {
                Ok(bound.accepts(record))
            }
            Self::Host(predicate) => catch_panic("a predicate", || Ok(predicate(record))),
        }
    }
}
