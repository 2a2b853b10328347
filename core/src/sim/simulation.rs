//! The handle of a simulation. `advance`, `value` and `label` have its other methods.

use std::time::Duration;

use super::clock::Clock;
use super::envelope::{StreamType, VALUE};
use super::layouts::{Layouts, stamp};
use super::settings::SimulationOptions;
use super::task::Task;
use crate::column::RawRows;
use crate::{FieldType, Interrupter, Publisher, RawField, RawLayout, Result, Value};

/// Publishes events and telemetry, each stamped with a clock that the host moves.
///
/// Its ticks follow that clock, so the same calls give the same batches on every run, whatever
/// the speed of the sinks.
pub struct Simulation {
    pub(super) publisher: Publisher,
    pub(super) clock: Clock,
    pub(super) layouts: Layouts,
    pub(super) task: Task,
}

impl Simulation {
    pub(crate) fn new(publisher: Publisher, settings: &SimulationOptions) -> Result<Self> {
        let clock = Clock::new(settings, &publisher);
        let layouts = Layouts::new(settings.logical_start_time);
        let mut simulation = Self { publisher, clock, layouts, task: Task::default() };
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
        // SAFETY: a layout that this publisher takes is an envelope around a pointer to the value's struct.
        let row = unsafe { RawRows::new(std::ptr::from_ref(&row).cast(), 0, 1, value.arena()) };
        self.task.publish(&mut self.publisher, &layout.0, row, self.clock.live)
    }

    /// Gives the events that follow the fields `task` and `instance`, until it is called again. The
    /// instance is an integer of 64 signed bits, text, or [`Value::Null`]. A record lacks the field that is
    /// not given, so `set_task(None, Value::Null)` ends a task. Telemetry never has one.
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
