//! The rows of a simulation as they lie in memory, and their layouts.

use std::mem::offset_of;

use super::clock::Clock;
use super::envelope::{Envelope, StreamType};
use crate::column::cells::{Pair, Span};
use crate::column::row::Column;
use crate::context::Context;
use crate::{Form, RawField, RawLayout, Result, Time};

/// A whole row: `sim_ts`, `timestamp`, the key and the value.
type Stamped<'a, V> = Pair<Pair<Pair<f64, i64>, Span<'a, 0>>, V>;

const KEY_AT: usize = offset_of!(Stamped<u8>, 0.1);
/// The same for every value, since none is aligned to more.
const VALUE_AT: usize = offset_of!(Stamped<u128>, 1);

/// The row of a value that is published now.
#[inline(always)]
pub(super) fn stamp<'a, V>(clock: &Clock, key: &'a str, value: V) -> Stamped<'a, V> {
    const { assert!(offset_of!(Stamped<V>, 1) == VALUE_AT) };
    Pair(Pair(Pair(clock.seconds, clock.timestamp()), key.cell()), value)
}

/// Gives a value's field, at offset 0.
pub(super) type Describe = fn() -> Result<RawField>;

/// The layouts that the simulation has used, declared as it first meets each type.
pub(super) struct Layouts {
    pub zone: Option<String>,
    /// For each stream type. A type is known by the address of the function that describes it, since one
    /// that borrows has no `TypeId`. Two types can share that function only if they have one layout.
    pub known: [Vec<(usize, RawLayout)>; 2],
    pub label: Option<RawLayout>,
}

impl Layouts {
    pub(super) fn new(start: Time) -> Self {
        Self { zone: start.zone(), known: Default::default(), label: None }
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
