//! The rows of a simulation as they lie in memory, and their layouts.

use std::mem::offset_of;

use super::clock::SimulationClock;
use super::envelope::{Envelope, StreamType};
use crate::column::cells::{Pair, SliceCell, TEXT};
use crate::column::row::Column;
use crate::context::Context;
use crate::{Form, RawField, RawLayout, Result, Time};

/// A whole row: `sim_ts`, `timestamp`, the key and the value.
type Stamped<'a, V> = Pair<Pair<Pair<f64, i64>, SliceCell<'a, TEXT>>, V>;

const KEY_AT: usize = offset_of!(Stamped<u8>, 0.1);
/// The offset of the value. It is the same for every type of value, since none is more aligned than `u128`.
const VALUE_AT: usize = offset_of!(Stamped<u128>, 1);

/// Builds the row for a value that is published at the clock's current time.
#[inline(always)]
pub(super) fn stamp<'a, V>(clock: &SimulationClock, key: &'a str, value: V) -> Stamped<'a, V> {
    const { assert!(offset_of!(Stamped<V>, 1) == VALUE_AT) };
    Pair(Pair(Pair(clock.seconds, clock.timestamp()), key.cell()), value)
}

/// A function that returns the field of one type of value, at offset 0.
pub(super) type DescribeValue = fn() -> Result<RawField>;

/// The layouts that the simulation has used. Each is declared when its type of value is first published.
pub(super) struct SimulationLayouts {
    pub zone: Option<String>,
    /// The layouts of each stream type, by the address of the function that describes the value's type. A
    /// type that borrows has no `TypeId`. Two types can share that function only if they have the same
    /// layout.
    pub known: [Vec<(usize, RawLayout)>; 2],
    pub label: Option<RawLayout>,
}

impl SimulationLayouts {
    pub(super) fn new(start: Time) -> Self {
        Self { zone: start.zone(), known: Default::default(), label: None }
    }

    /// Declares the layout of a type of value that the stream has not had before, and remembers it.
    #[cold]
    pub(super) fn learn(
        &mut self,
        context: &Context,
        stream: StreamType,
        describe: DescribeValue,
    ) -> Result<&RawLayout> {
        let layout = self.declare(context, stream, describe()?)?;
        let known = &mut self.known[stream as usize];
        known.push((describe as usize, layout));
        Ok(&known[known.len() - 1].1)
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
        let envelope = Envelope {
            stream,
            zone: self.zone.as_deref(),
            clock_at: 0,
            key_form: Form::Slice,
            key_at: KEY_AT,
        };
        let layout = context.declare(stream.table(), &envelope.around(value.moved(VALUE_AT)), size)?;
        // Predicates may name the key of either table, even if the simulation fills only one of them.
        context.layouts.names.see_names(&StreamType::ALL.map(StreamType::key_name));
        Ok(layout)
    }
}
