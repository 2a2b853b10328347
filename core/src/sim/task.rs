//! The fields `task` and `instance` of an event.
//!
//! An event with these fields has a separate layout, which is derived from the usual layout when it is first
//! needed. Its row is a copy of the usual row, followed by the task's cells. Other records therefore stay
//! unchanged, and pay only for one branch.

use std::collections::HashMap;
use std::mem::{MaybeUninit, offset_of};

use super::envelope::{StreamType, metadata};
use crate::column::{FieldNotes, RawRows};
use crate::layout::Declared;
use crate::metadata::JSON_KEY;
use crate::{Error, FieldType, Form, Publisher, RawField, RawLayout, Result, Value};

/// Which of the task's fields an event gets.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct TaskFields {
    task: bool,
    number: bool,
    text: bool,
}

/// The cells that follow the usual row.
#[repr(C)]
struct TaskCells {
    task: *const u8,
    task_length: usize,
    text: *const u8,
    text_length: usize,
    number: i64,
}

/// The task that a simulation's events belong to now.
#[derive(Default)]
pub(super) struct CurrentTask {
    is_set: bool,
    given: TaskFields,
    name: String,
    /// The instance is `number` or `text`, or is absent, as `given` says.
    number: i64,
    text: String,
    /// The layouts with task fields, by the number of the usual layout and the fields added.
    layouts: HashMap<(u32, TaskFields), RawLayout>,
    row: Vec<MaybeUninit<u8>>,
}

impl CurrentTask {
    pub(super) fn set(&mut self, task: Option<&str>, instance: Value) -> Result<()> {
        let wrong = || Error::invalid("an event's instance must be text, or an integer of 64 signed bits");
        let (number, text) = match &instance {
            Value::Null => (None, None),
            Value::Integer(number) => (Some(i64::try_from(*number).map_err(|_| wrong())?), None),
            Value::Text(text) => (None, Some(&**text)),
            _ => return Err(wrong()),
        };
        self.given = TaskFields { task: task.is_some(), number: number.is_some(), text: text.is_some() };
        self.is_set = self.given != TaskFields::default();
        self.number = number.unwrap_or_default();
        task.unwrap_or_default().clone_into(&mut self.name);
        text.unwrap_or_default().clone_into(&mut self.text);
        Ok(())
    }

    /// Publishes the first of `row`, with the task's fields if it is an event.
    #[inline(always)]
    pub(super) fn publish(
        &mut self,
        publisher: &mut Publisher,
        layout: &Declared,
        row: RawRows,
        live: bool,
    ) -> Result<()> {
        if self.is_set {
            return self.publish_with_fields(publisher, layout, &{ row }, live);
        }
        publisher.publish_simulated(layout, row, live)
    }

    #[cold]
    #[inline(never)]
    fn publish_with_fields(
        &mut self,
        publisher: &mut Publisher,
        usual: &Declared,
        row: &RawRows,
        live: bool,
    ) -> Result<()> {
        let context = &publisher.shared.context;
        context.check_process()?;
        // The publisher refuses a layout that is not this simulation's, without reading the row.
        if usual.owner != context.layouts.owner(true) || *usual.shape.table != *StreamType::Event.table() {
            return publisher.publish_simulated(usual, *row, live);
        }
        let (size, key) = (usual.shape.plan.size, (usual.shape.id, self.given));
        if !self.layouts.contains_key(&key) {
            let (value, envelope) = usual.fields.split_last().expect("an event has a value");
            let fields = [envelope, &self.fields(size), std::slice::from_ref(value)].concat();
            self.layouts
                .insert(key, context.declare(&usual.shape.table, &fields, size + size_of::<TaskCells>())?);
        }
        let cells = TaskCells {
            task: self.name.as_ptr(),
            task_length: self.name.len(),
            text: self.text.as_ptr(),
            text_length: self.text.len(),
            number: self.number,
        };
        self.row.resize(size + size_of::<TaskCells>(), MaybeUninit::uninit());
        let start = self.row.as_mut_ptr().cast::<u8>();
        // SAFETY: `row` is readable for the size of its layout, and the vector has room for the row and the
        // cells. The copy then matches the longer layout, and its texts outlive the call.
        let row = unsafe {
            start.copy_from_nonoverlapping(row.row(0), size);
            start.add(size).cast::<TaskCells>().write_unaligned(cells);
            RawRows::new(start, 0, 1, row.arena())
        };
        publisher.publish_simulated(&self.layouts[&key].0, row, live)
    }

    /// The fields that are set, for cells that start at offset `at`.
    fn fields(&self, at: usize) -> Vec<RawField> {
        let field = |name, kind, offset, marks| RawField {
            notes: FieldNotes { nullable: true, ..metadata(marks) },
            ..RawField::new(name, kind, at + offset)
        };
        let (TaskFields { task, number, text }, slice) = (self.given, FieldType::Text(Form::Slice));
        let fields = [
            task.then(|| field("task", slice.clone(), offset_of!(TaskCells, task), &[])),
            number.then(|| field("instance", FieldType::I64, offset_of!(TaskCells, number), &[])),
            text.then(|| {
                field("instance_text", slice, offset_of!(TaskCells, text), &[(JSON_KEY, "instance")])
            }),
        ];
        fields.into_iter().flatten().collect()
    }
}
