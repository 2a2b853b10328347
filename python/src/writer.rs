//! Publishing a record as a row of its table's layout. The GIL stays held unless the engine has to wait.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use millpond::{Ack, Config, Delivery, Error, ErrorKind, Publisher, Result, Simulation};
use millpond_connectors::sink::batch_facts;
use millpond_core::{RawLayout, Stopwatch};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::caller::{CurrentRecord, with_current_record};
use crate::columns::{LaidOutFields, StructColumns};
use crate::decimals::with_known_decimals;
use crate::errors::{OrRaise, caused_by};
use crate::lock::{PublisherGuard, PublisherLock};
use crate::row::{RowBuffer, RowError};
use crate::schemas::TableSchemas;
use crate::value::PythonValue;
use crate::wait::interruptibly;

/// The most fields that all learned layouts may have together. The engine keeps every layout, and each has
/// all of its table's columns so far. So records that keep bringing new keys would take quadratic memory.
const MAX_LEARNED_FIELDS: usize = 1 << 19;

/// What a pipeline's settings mean for its calls.
#[derive(Clone, Copy)]
pub struct CallSettings {
    pub has_predicates: bool,
    /// Whether each call waits for the disk, even with room in every queue.
    pub always_waits: bool,
}

/// A publisher or a simulation.
pub trait HasPublisher: Send {
    fn publisher(&mut self) -> &mut Publisher;
}

impl HasPublisher for Publisher {
    #[inline]
    fn publisher(&mut self) -> &mut Publisher {
        self
    }
}

impl HasPublisher for Simulation {
    #[inline]
    fn publisher(&mut self) -> &mut Publisher {
        Simulation::publisher(self)
    }
}

/// Calls the engine through a handle, whose timeout is zero between calls.
pub struct EngineCaller<H> {
    pub handle: H,
    pub call_settings: CallSettings,
    has_waited: bool,
}

impl<H: HasPublisher> EngineCaller<H> {
    /// Tries `work` at once. If it would have to wait, it is run again without the GIL.
    #[inline]
    pub fn run(&mut self, py: Python, mut work: impl FnMut(&mut H) -> Result<()> + Send) -> PyResult<()> {
        if !self.call_settings.always_waits {
            match work(&mut self.handle) {
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                outcome => return outcome.or_raise(py),
            }
        }
        self.wait(py, None, work)
    }

    #[cold]
    pub fn wait(
        &mut self,
        py: Python,
        timeout: Option<Duration>,
        work: impl FnOnce(&mut H) -> Result<()> + Send,
    ) -> PyResult<()> {
        self.has_waited = true;
        self.handle.publisher().set_timeout(timeout);
        let interrupter = self.handle.publisher().interrupter();
        let outcome = interruptibly(py, &interrupter, || work(&mut self.handle));
        self.handle.publisher().set_timeout(Some(Duration::ZERO));
        outcome?.or_raise(py)
    }
}

struct LearnedTable {
    members: StructColumns,
    fields: LaidOutFields,
    /// The engine's layout for `fields`, which were laid out from `members`.
    layout: RawLayout,
}

pub struct RecordWriter<H> {
    pub engine_caller: EngineCaller<H>,
    tables: Vec<LearnedTable>,
    by_name: HashMap<String, usize>,
    /// The name object of the last call, and the index of its table.
    last: Option<(Py<PyString>, usize)>,
    learned_fields: usize,
    schemas: TableSchemas,
    row: RowBuffer,
}

impl<H: HasPublisher> RecordWriter<H> {
    pub fn shared(mut handle: H, call_settings: CallSettings, config: Arc<Config>) -> PublisherLock<Self> {
        handle.publisher().set_timeout(Some(Duration::ZERO));
        PublisherLock::new(Self {
            engine_caller: EngineCaller { handle, call_settings, has_waited: false },
            tables: Vec::new(),
            by_name: HashMap::new(),
            last: None,
            learned_fields: 0,
            schemas: TableSchemas::new(config),
            row: RowBuffer::default(),
        })
    }

    /// Runs `call` with the writer locked.
    #[inline]
    pub fn with_lock<T>(
        lock: &PublisherLock<Self>,
        py: Python,
        pipeline: &millpond::Pipeline,
        call: impl FnOnce(&mut Self) -> PyResult<T>,
    ) -> PyResult<T> {
        Self::with_guard(lock.lock(py, pipeline, None)?, call)
    }

    #[inline]
    fn with_guard<T>(
        mut guard: PublisherGuard<Self>,
        call: impl FnOnce(&mut Self) -> PyResult<T>,
    ) -> PyResult<T> {
        let outcome = call(&mut guard);
        guard.passes_on = std::mem::take(&mut guard.engine_caller.has_waited);
        outcome
    }

    /// Waits until every record that this writer has published is confirmed. Other threads can publish
    /// meanwhile, unless the pipeline has a write-ahead log.
    pub fn flush(
        lock: &PublisherLock<Self>,
        py: Python,
        pipeline: &millpond::Pipeline,
        timeout: Option<Duration>,
    ) -> PyResult<()> {
        let clock = Stopwatch::start();
        let left = || timeout.map(|timeout| timeout.saturating_sub(clock.elapsed()));
        let cuts = Self::with_guard(lock.lock(py, pipeline, timeout)?, |Self { engine_caller, .. }| {
            let cuts = engine_caller.handle.publisher().begin_flush().or_raise(py)?;
            if cuts.is_none() {
                engine_caller.wait(py, left(), |handle| handle.publisher().flush())?;
            }
            Ok(cuts)
        })?;
        let Some(cuts) = cuts else { return Ok(()) };
        let mut waiter = pipeline.publisher().or_raise(py)?;
        waiter.set_timeout(left());
        interruptibly(py, &waiter.interrupter(), || waiter.finish_flush(&cuts))?.or_raise(py)
    }

    /// Pushes one batch of a frame, and adds its rows to `accepted` if the engine accepts it.
    pub fn push(
        &mut self,
        py: Python,
        table: &str,
        batch: &RecordBatch,
        accepted: &mut usize,
    ) -> PyResult<()> {
        let (known, before) = (self.schemas.get(py, table), *accepted);
        let batch = with_known_decimals(batch, &known.columns);
        let joined = known.join(table, batch.schema_ref(), batch_facts(&batch)).or_raise(py)?;
        let outcome = self.engine_caller.run(py, |handle| {
            handle.publisher().push(Delivery::new(table, batch.clone(), Ack::none()))?;
            *accepted += batch.num_rows();
            Ok(())
        });
        if *accepted > before {
            self.schemas.keep(table, joined);
        }
        outcome
    }

    #[inline]
    pub fn publish(&mut self, table: &Bound<PyString>, record: &Bound<PyAny>) -> PyResult<()> {
        let converted;
        let record = match record.cast_exact::<PyDict>() {
            Ok(dict) => dict,
            Err(_) => {
                converted = as_dict(table.to_str()?, record)?;
                &converted
            }
        };
        let outcome = if self.engine_caller.call_settings.has_predicates {
            with_current_record(Some(CurrentRecord::new(record, false)), || self.publish_dict(table, record))
        } else {
            self.publish_dict(table, record)
        };
        self.row.release(record.py());
        outcome
    }

    #[inline]
    fn publish_dict(&mut self, name: &Bound<PyString>, record: &Bound<PyDict>) -> PyResult<()> {
        let index = match &self.last {
            Some((last, index)) if last.is(name) => Some(*index),
            _ => self.look_up(name)?,
        };
        if let Some(table) = index.map(|index| &self.tables[index]) {
            match self.row.write(&table.members, table.fields.size, record) {
                Ok(()) => return send(record.py(), &mut self.engine_caller, table, &self.row, &mut false),
                // Any other exception is raised again while the record is learned, which can name the
                // field.
                Err(RowError::Raised(exception)) if !exception.is_instance_of::<PyException>(record.py()) => {
                    return Err(*exception);
                }
                Err(_) => {}
            }
        }
        self.learn_and_publish(name.to_str()?, index, record)
    }

    fn look_up(&mut self, name: &Bound<PyString>) -> PyResult<Option<usize>> {
        let index = self.by_name.get(name.to_str()?).copied();
        self.last = index.map(|index| (name.clone().unbind(), index));
        Ok(index)
    }

    #[cold]
    fn learn_and_publish(
        &mut self,
        name: &str,
        index: Option<usize>,
        record: &Bound<PyDict>,
    ) -> PyResult<()> {
        let py = record.py();
        let table = self.learn(name, index, record).or_raise(py)?;
        // A value with a fact that is new to its column never fits the old table, so every new fact gets
        // here.
        let joined = self
            .schemas
            .get(py, name)
            .join(name, table.layout.schema(), table.members.facts())
            .or_raise(py)?;
        if let Err(row_error) = self.row.write(&table.members, table.fields.size, record) {
            let (kind, cause) = match row_error {
                RowError::Raised(exception) => return Err(*exception),
                RowError::TooLarge => (ErrorKind::Limit, "takes more than 1 GiB"),
                RowError::Columns => (ErrorKind::Invalid, "changed while it was being read"),
            };
            return Err(Error::new(kind, format!("a record of table {name:?} {cause}"))).or_raise(py);
        }
        let mut is_accepted = false;
        let outcome = send(py, &mut self.engine_caller, &table, &self.row, &mut is_accepted);
        if !is_accepted {
            return outcome;
        }
        self.schemas.keep(name, joined);
        match index {
            Some(index) => self.tables[index] = table,
            None => {
                self.by_name.insert(name.into(), self.tables.len());
                self.tables.push(table);
            }
        }
        outcome
    }

    /// Returns the table as it will be if `record` is accepted.
    fn learn(&mut self, name: &str, index: Option<usize>, record: &Bound<PyDict>) -> Result<LearnedTable> {
        let known = index.map(|index| &self.tables[index]);
        let mut members = known.map(|table| table.members.clone()).unwrap_or_default();
        members.learn(name, record)?;
        let fields = members.lay_out();
        if let Some(known) = known.filter(|known| known.fields == fields) {
            return Ok(LearnedTable { members, fields, layout: known.layout.clone() });
        }
        if known.is_some() && self.learned_fields + fields.count > MAX_LEARNED_FIELDS {
            let message = format!(
                "table {name:?} keeps gaining columns, and would now have {}. That is past the limit of \
                 {MAX_LEARNED_FIELDS} over all of its changes; if the keys of a dict are data, publish it as \
                 a millpond.Json",
                fields.count
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        // The GIL is released, since a sink may ask a server about the table's name.
        let publisher = self.engine_caller.handle.publisher();
        let (list, size) = (&fields.list, fields.size);
        let layout = record.py().detach(move || publisher.learned_layout(name, list, size))?;
        self.learned_fields += fields.count;
        Ok(LearnedTable { members, fields, layout })
    }
}

/// Publishes `row`, which has just been written for `table`. `is_accepted` is separate from the result,
/// since Ctrl-C may raise an exception just after the row was accepted.
#[inline]
fn send<H: HasPublisher>(
    py: Python,
    engine_caller: &mut EngineCaller<H>,
    table: &LearnedTable,
    row: &RowBuffer,
    is_accepted: &mut bool,
) -> PyResult<()> {
    engine_caller.run(py, |handle| {
        // SAFETY: the row was written for this table's members, and nothing can release it during the call.
        let (publisher, row) = (handle.publisher(), unsafe { row.raw_rows() });
        if !publisher.publish_in_place(&table.layout, row) {
            publisher.publish_raw(&table.layout, row, true).map_err(|partial| partial.error)?;
        }
        *is_accepted = true;
        Ok(())
    })
}

/// The fields of a record that is not a plain dict.
fn as_dict<'py>(table: &str, record: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
    let error = match PythonValue::of(record.as_borrowed()) {
        Ok(PythonValue::Struct(dict)) => return Ok(dict),
        Ok(_) => {
            let found = record.get_type().name()?;
            let message = format!(
                "a record of table {table:?} must be a dict, a dataclass or a named tuple, not {found}"
            );
            Error::new(ErrorKind::Invalid, message)
        }
        Err(cause) => {
            caused_by(ErrorKind::Invalid, format_args!("a record of table {table:?} cannot be read:"), cause)
        }
    };
    Err(error).or_raise(record.py())
}
