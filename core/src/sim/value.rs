//! The values that a simulation publishes, and the layouts that put an envelope around them.
//!
//! Values of one table differ in shape from record to record, and a column has one type. So each
//! kind of value has a column of its own, of which a record fills one. JSON sinks write whichever
//! that is as `value`.

use std::sync::Arc;

use super::Simulation;
use crate::column::Envelope;
use crate::column::row::{Cells, Column, describe, describe_cells, lend};
use crate::context::Context;
use crate::{Error, Json, RawField, RawLayout, Result, Row, Time};

/// Which of a simulation's two tables a record belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamType {
    /// The table `events`, whose records have a `key`.
    Event,
    /// The table `telemetry`, whose records have a `path_id`.
    Telemetry,
}

impl StreamType {
    pub(crate) fn envelope(self, zone: Option<Arc<str>>, nested: bool) -> Envelope {
        let (stream_type, key_name) = match self {
            Self::Event => ("event", "key"),
            Self::Telemetry => ("telemetry", "path_id"),
        };
        Envelope { stream_type, key_name, zone, nested }
    }
}

type Describe = fn() -> Result<(Vec<RawField>, usize)>;

/// The layouts that the simulation has used, declared as it first meets each type.
pub(super) struct Layouts {
    zone: Option<Arc<str>>,
    /// For each stream type. A type is known by the function that describes it, since one that
    /// borrows has no `TypeId`. Two types can share that function only if they have one layout.
    known: [Vec<((usize, bool), RawLayout)>; 2],
}

impl Layouts {
    pub(super) fn new(start: Time) -> Self {
        Self { zone: start.zone().map(Arc::from), known: Default::default() }
    }

    pub(super) fn declare(
        &self,
        context: &Context,
        stream: StreamType,
        (fields, size): (&[RawField], usize),
        nested: bool,
    ) -> Result<RawLayout> {
        context.check_process()?;
        let table = if stream == StreamType::Event { "events" } else { "telemetry" };
        let envelope = stream.envelope(self.zone.clone(), nested);
        context.declare(table, fields, size, Some(envelope))
    }
}

impl Simulation {
    /// `describe` must be that of `C`.
    #[inline(always)]
    fn publish_cells<C: Cells>(
        &mut self,
        stream: StreamType,
        key: &str,
        cells: &C,
        describe: Describe,
        nested: bool,
    ) -> Result<()> {
        let index = match self.layouts.known[stream as usize]
            .iter()
            .position(|(known, _)| *known == (describe as usize, nested))
        {
            Some(index) => index,
            None => self.learn(stream, describe, nested)?,
        };
        self.clock.publish(
            &mut self.publisher,
            &self.layouts.known[stream as usize][index].1,
            key,
            lend(cells),
        )
    }

    #[cold]
    fn learn(&mut self, stream: StreamType, describe: Describe, nested: bool) -> Result<usize> {
        let (fields, size) = describe()?;
        let layout = self.layouts.declare(&self.publisher.door.context, stream, (&fields, size), nested)?;
        let known = &mut self.layouts.known[stream as usize];
        known.push(((describe as usize, nested), layout));
        Ok(known.len() - 1)
    }
}

/// The `value` of an event or a measurement: a number, a `bool`, text, [`Json`] text, or a
/// reference to a [`Row`].
pub trait SimValue {
    #[doc(hidden)]
    fn publish(self, simulation: &mut Simulation, stream: StreamType, key: &str) -> Result<()>;
}

impl<T: Row> SimValue for &T {
    #[inline(always)]
    fn publish(self, simulation: &mut Simulation, stream: StreamType, key: &str) -> Result<()> {
        simulation.publish_cells(stream, key, &self.cells(), describe::<T>, true)
    }
}

macro_rules! kinds {
    ($([$($generics:tt)*] $type:ty as $stored:ty, $column:literal, |$value:ident| $convert:expr;)+) => {$(
        impl<$($generics)*> SimValue for $type {
            #[inline(always)]
            fn publish(self, simulation: &mut Simulation, stream: StreamType, key: &str) -> Result<()> {
                let $value = self;
                let stored: $stored = $convert;
                let describe = || describe_cells::<<$stored as Column>::Cell<'_>>(&[$column]);
                simulation.publish_cells(stream, key, &stored.cell(), describe, false)
            }
        }
    )+};
}

fn signed(value: u64) -> Result<i64> {
    value.try_into().map_err(|_| {
        Error::invalid(format!("the value {value} does not fit 64 signed bits; publish it as JSON"))
    })
}

kinds! {
    [] f64 as f64, "value_number", |value| value;
    [] f32 as f64, "value_number", |value| value.into();
    [] i8 as i64, "value_integer", |value| value.into();
    [] i16 as i64, "value_integer", |value| value.into();
    [] u8 as i64, "value_integer", |value| value.into();
    [] u16 as i64, "value_integer", |value| value.into();
    [] i64 as i64, "value_integer", |value| value;
    [] i32 as i64, "value_integer", |value| value.into();
    [] u32 as i64, "value_integer", |value| value.into();
    [] u64 as i64, "value_integer", |value| signed(value)?;
    [] usize as i64, "value_integer", |value| signed(value as u64)?;
    [] bool as bool, "value_bool", |value| value;
    [] &str as &str, "value_text", |value| value;
    [] &String as &str, "value_text", |value| value;
    [T: AsRef<str>] Json<T> as Json<&str>, "value_json", |value| Json(value.0.as_ref());
}
