//! The values that a simulation publishes, and the layouts that put an envelope around them.

use std::mem::offset_of;

use super::Simulation;
use super::clock::Clock;
use super::envelope::{Envelope, StreamType, VALUE};
use crate::column::cells::{Cells, Pair, Span, describe_cells, lend};
use crate::column::row::{Column, describe};
use crate::context::Context;
use crate::{Error, FieldType, Form, Json, RawField, RawLayout, Result, Row, Time};

/// A whole row: `sim_ts`, `timestamp`, the key and the value.
type Stamped<'a, V> = Pair<Pair<Pair<f64, i64>, Span<'a, 0>>, V>;

const KEY_AT: usize = offset_of!(Stamped<u8>, 0.1);
/// The same for every value, since none is aligned to more.
const VALUE_AT: usize = offset_of!(Stamped<u128>, 1);

impl Clock {
    #[inline(always)]
    pub(super) fn stamp<'a, V>(&self, key: &'a str, value: V) -> Stamped<'a, V> {
        const { assert!(offset_of!(Stamped<V>, 1) == VALUE_AT) };
        Pair(Pair(Pair(self.seconds, self.timestamp()), key.cell()), value)
    }
}

/// Gives a value's field, at offset 0.
type Describe = fn() -> Result<RawField>;

/// The layouts that the simulation has used, declared as it first meets each type.
pub(super) struct Layouts {
    zone: Option<String>,
    /// For each stream type. A type is known by the address of the function that describes it, since one
    /// that borrows has no `TypeId`. Two types can share that function only if they have one layout.
    known: [Vec<(usize, RawLayout)>; 2],
}

impl Layouts {
    pub(super) fn new(start: Time) -> Self {
        Self { zone: start.zone(), known: Default::default() }
    }

    /// Declares the [`Stamped`] rows of a value whose field is `value`, at offset 0.
    pub(super) fn declare(
        &self,
        context: &Context,
        stream: StreamType,
        value: RawField,
    ) -> Result<RawLayout> {
        context.check_process()?;
        let size = VALUE_AT + value.kind.width();
        let envelope =
            Envelope { stream, zone: self.zone.as_deref(), clock_at: 0, key: (Form::Slice, KEY_AT) };
        let layout = context.declare(stream.table(), &envelope.around(value.moved(VALUE_AT)), size)?;
        // A simulation has both keys, even if it fills only one of its two tables.
        context.layouts.names.see_names(&StreamType::ALL.map(StreamType::key_name));
        Ok(layout)
    }
}

impl Simulation {
    /// `describe` must be that of `C`.
    #[inline(always)]
    fn publish_cells<C: Cells>(
        &mut self,
        stream: StreamType,
        key: &str,
        cells: C,
        describe: Describe,
    ) -> Result<()> {
        let row = self.clock.stamp(key, cells);
        let index = match self.layouts.known[stream as usize]
            .iter()
            .position(|(known, _)| *known == describe as usize)
        {
            Some(index) => index,
            None => self.learn(stream, describe)?,
        };
        let (_, layout) = &self.layouts.known[stream as usize][index];
        self.publisher.publish_simulated(&layout.0, lend(&row), self.clock.live)
    }

    #[cold]
    fn learn(&mut self, stream: StreamType, describe: Describe) -> Result<usize> {
        let layout = self.layouts.declare(&self.publisher.door.context, stream, describe()?)?;
        let known = &mut self.layouts.known[stream as usize];
        known.push((describe as usize, layout));
        Ok(known.len() - 1)
    }
}

fn describe_row<T: Row>() -> Result<RawField> {
    describe::<T>().map(|(fields, size)| RawField::new(VALUE, FieldType::Struct { fields, size }, 0))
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
        simulation.publish_cells(stream, key, self.cells(), describe_row::<T>)
    }
}

macro_rules! kinds {
    ($([$($generics:tt)*] $type:ty as $stored:ty, $column:literal, |$value:ident| $convert:expr;)+) => {$(
        impl<$($generics)*> SimValue for $type {
            #[inline(always)]
            fn publish(self, simulation: &mut Simulation, stream: StreamType, key: &str) -> Result<()> {
                let $value = self;
                let stored: $stored = $convert;
                let describe = || Ok(describe_cells::<<$stored as Column>::Cell<'_>>(&[$column])?.0.remove(0));
                simulation.publish_cells(stream, key, stored.cell(), describe)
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
