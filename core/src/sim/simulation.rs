//! The handle of a simulation. Its other methods are in `advance.rs`, `value.rs` and `label.rs`.

use std::time::Duration;

use super::clock::SimulationClock;
use super::envelope::{StreamType, VALUE};
use super::layouts::{SimulationLayouts, stamp};
use super::settings::SimulationOptions;
use super::task::CurrentTask;
use crate::column::RawRows;
use crate::{FieldType, Interrupter, Publisher, RawField, RawLayout, Result, Value};

/// Publishes events and telemetry, each stamped with a clock that the host moves.
///
/// Its ticks follow that clock, so the same calls give the same batches on every run, whatever
/// the speed of the sinks.
pub struct Simulation {
    pub(super) publisher: Publisher,
    pub(super) clock: SimulationClock,
    pub(super) layouts: SimulationLayouts,
    pub(super) task: CurrentTask,
}

impl Simulation {
    pub(crate) fn new(publisher: Publisher, settings: &SimulationOptions) -> Result<Self> {
        let clock = SimulationClock::new(settings, &publisher);
        let layouts = SimulationLayouts::new(settings.logical_start_time);
        let mut simulation = Self { publisher, clock, layouts, task: CurrentTask::default() };
        simulation.advance_to(0.0).map(|()| simulation)
    }

    /// Declares a struct of `size` bytes as a value of events or of telemetry.
    #[doc(hidden)]
    pub fn raw_layout(&self, stream: StreamType, fields: &[RawField], size: usize) -> Result<RawLayout> {
        let value = RawField::new(VALUE, FieldType::StructPointer { fields: fields.into(), size }, 0);
        Ok(self.layouts.declare(&self.publisher.shared.context, stream, value)?.for_struct_of(size))
    }

    /// Publishes one struct in a host's memory, as a value of the layout's stream type.
    #[doc(hidden)]
    #[inline(always)]
    pub fn publish_raw(&mut self, layout: &RawLayout, key: &str, value: RawRows) -> Result<()> {
        assert!(value.count() > 0, "there is a value");
        let row = stamp(&self.clock, key, value.row(0));
        // SAFETY: The publisher accepts only this simulation's layouts, and each raw one describes an
        // envelope around a pointer to the value's struct.
        let row = unsafe { RawRows::new(std::ptr::from_ref(&row).cast(), 0, 1, value.arena()) };
        self.task.publish(&mut self.publisher, &layout.0, row, self.clock.live)
    }

    /// Adds the fields `task` and `instance` to every later event, until this method is called again. The
    /// instance is a signed 64-bit integer, text, or [`Value::Null`]. A field that is not given is left out,
    /// so `set_task(None, Value::Null)` ends a task. Telemetry never has these fields.
    pub fn set_task(&mut self, task: Option<&str>, instance: Value) -> Result<()> {
        self.task.set(task, instance)
    }

    /// The publisher whose ticks follow this clock, for a binding that shapes a simulator's records itself.
    #[doc(hidden)]
    pub fn publisher(&mut self) -> &mut Publisher {
        &mut self.publisher
    }

    /// Like [`Publisher::flush`].
    pub fn flush(&mut self) -> Result<()> {
        self.publisher.flush()
    }

    /// Like [`Publisher::set_timeout`]. It also limits the sleep of [`Self::advance_to`].
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.publisher.set_timeout(timeout);
    }

    /// Like [`Publisher::interrupter`]. It also ends the sleep of [`Self::advance_to`].
    pub fn interrupter(&self) -> Interrupter {
        self.publisher.interrupter()
    }
}

impl std::fmt::Debug for Simulation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Simulation").field("now", &self.now()).finish_non_exhaustive()
    }
}
