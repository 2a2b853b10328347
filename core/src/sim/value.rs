//! The values that a simulation publishes from Rust.

use super::envelope::{StreamType, VALUE};
use super::layouts::{DescribeValue, stamp};
use super::simulation::Simulation;
use crate::column::cells::{Cells, describe_cells, lend};
use crate::column::row::{Column, describe};
use crate::{Error, FieldType, Json, RawField, Result, Row};

impl Simulation {
    /// Publishes an event to the table `events`, at the current simulation time.
    #[inline]
    pub fn publish_event(&mut self, key: &str, value: impl SimValue) -> Result<()> {
        value.publish(self, StreamType::Event, key)
    }

    /// Publishes a measurement to the table `telemetry`, at the current simulation time.
    #[inline]
    pub fn publish_telemetry(&mut self, path_id: &str, value: impl SimValue) -> Result<()> {
        value.publish(self, StreamType::Telemetry, path_id)
    }

    /// Publishes a value's cells. `describe` must return the field of `C`.
    #[inline(always)]
    fn publish_cells<C: Cells>(
        &mut self,
        stream: StreamType,
        key: &str,
        cells: C,
        describe: DescribeValue,
    ) -> Result<()> {
        let row = stamp(&self.clock, key, cells);
        let known = self.layouts.known[stream as usize].iter().find(|(known, _)| *known == describe as usize);
        let layout = match known {
            Some((_, layout)) => layout,
            None => self.layouts.learn(&self.publisher.shared.context, stream, describe)?,
        };
        self.task.publish(&mut self.publisher, &layout.0, lend(&row), self.clock.live)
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
                let describe = || {
                    let (mut fields, _) = describe_cells::<<$stored as Column>::Cell<'_>>(&[$column])?;
                    Ok(fields.remove(0))
                };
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
