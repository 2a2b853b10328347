//! An egress's `when`, from the setting to the test that runs on each record.

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use arrow_schema::Schema;

use super::columnar::BatchPredicate;
use super::compiled::FramePredicate;
use super::expression::BoundExpression;
use super::{Expression, Names, Record};
use crate::column::{Frame, LayoutShape};
use crate::{Error, Result, Time, catch_panic};

/// The table of a simulation's labels.
pub(crate) const LABELS_TABLE: &str = "labels";

/// A host's own test of a record. It runs on the publisher's thread.
pub type HostPredicate = Arc<dyn Fn(&Record<'_>) -> bool + Send + Sync>;

/// A host's own choice of a record's path. `None` drops the record. It runs on the egress's thread.
pub type Router = Arc<dyn Fn(&Record<'_>) -> Option<String> + Send + Sync>;

/// Which records an egress takes.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum When {
    /// All records.
    #[default]
    Always,
    /// The records whose `timestamp` is before the simulation's `go_live_at`.
    History,
    /// The records whose `timestamp` is at or after `go_live_at`.
    Live,
    /// A simulation's labels, which no other egress gets.
    Labels,
    /// The records for which the expression is true.
    Expression(Expression),
    /// The records for which the host's function returns true.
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
    /// `history` (false) or `live` (true), with the equivalent expression on a `timestamp` field.
    Phase(bool, Expression),
    Expression(Expression),
    Host(HostPredicate),
}

/// A filter compiled for one layout or schema.
pub(crate) enum RecordTest {
    /// The answer for every record before a simulation goes live, and the answer after.
    Known([bool; 2]),
    Expression(BoundExpression),
    /// An expression compiled for the frames of one layout, and its general form for any other record.
    Compiled(FramePredicate, BoundExpression),
    /// An expression compiled for the batches of one schema, and its general form for a single record.
    Columnar(BatchPredicate, BoundExpression),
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

    pub(crate) fn for_schema(&self, schema: &Schema, names: &Arc<Names>) -> RecordTest {
        match self.bind(schema, names) {
            RecordTest::Expression(bound) => match BatchPredicate::new(&bound, schema) {
                Some(columnar) => RecordTest::Columnar(columnar, bound),
                None => RecordTest::Expression(bound),
            },
            test => test,
        }
    }

    fn bind(&self, schema: &Schema, names: &Arc<Names>) -> RecordTest {
        match self {
            Self::Always => RecordTest::Known([true; 2]),
            Self::Labels => RecordTest::Known([false; 2]),
            Self::Phase(_, expression) | Self::Expression(expression) => {
                RecordTest::Expression(expression.bind(schema, names))
            }
            Self::Host(predicate) => RecordTest::Host(predicate.clone()),
        }
    }

    /// Compiles the filter for a layout. If the answer does not depend on a row's fields, it is decided here.
    pub(crate) fn for_shape(&self, shape: &LayoutShape, names: &Arc<Names>) -> RecordTest {
        if shape.clock().is_some() && *shape.table == *LABELS_TABLE {
            return RecordTest::Known([matches!(self, Self::Labels); 2]);
        }
        match (self, self.bind(&shape.schema, names)) {
            (Self::Phase(live, _), _) if shape.clock().is_some() => RecordTest::Known([!live, *live]),
            (_, RecordTest::Expression(bound)) => {
                match (bound.constant(shape), FramePredicate::new(&bound, shape)) {
                    (Some(answer), _) => RecordTest::Known([answer; 2]),
                    (None, Some(compiled)) => RecordTest::Compiled(compiled, bound),
                    (None, None) => RecordTest::Expression(bound),
                }
            }
            (_, test) => test,
        }
    }
}

impl RecordTest {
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
