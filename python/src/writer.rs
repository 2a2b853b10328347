//! The way of a record into a publisher: as a row of its table's layout, and with the GIL held unless the
//! engine must wait.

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

use crate::caller::{Subject, with_subject};
use crate::columns::{Fields, Members};
use crate::decimals::with_known_decimals;
use crate::errors::{OrRaise, caused_by};
use crate::row::{Misfit, Row};
use crate::schemas::Schemas;
use crate::turn::{Turn, Turns};
use crate::value::Value;
use crate::wait::interruptibly;

/// The engine keeps every layout. Each has all of its table's columns so far, so records that keep bringing
/// new keys would take memory by the square of their number.
const MAX_LEARNED_FIELDS: usize = 1 << 19;

/// What a pipeline's settings mean for its calls.
#[derive(Clone, Copy)]
pub struct Manner {
    pub has_predicates: bool,
    /// Whether each call waits for the disk, even with room in every queue.
    pub always_waits: bool,
}

/// A publisher or a simulation.
pub trait Handle: Send {
    fn publisher(&mut self) -> &mut Publisher;
}

impl Handle for Publisher {
    #[inline]
    fn publisher(&mut self) -> &mut Publisher {
        self
    }
}

impl Handle for Simulation {
    #[inline]
    fn publisher(&mut self) -> &mut Publisher {
        Simulation::publisher(self)
    }
}

/// Calls the engine through a handle, whose timeout is zero between calls.
pub struct Calls<H> {
    pub handle: H,
    pub manner: Manner,
    has_waited: bool,
}

impl<H: Handle> Calls<H> {
    /// Tries `work` at once. If it would have to wait, it is run again without the GIL.
    #[inline]
    pub fn run(&mut self, py: Python, mut work: impl FnMut(&mut H) -> Result<()> + Send) -> PyResult<()> {
        if !self.manner.always_waits {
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

struct Table {
    members: Members,
    fields: Fields,
    /// Declared for `fields`, which are those of `members`.
    layout: RawLayout,
}

pub struct Writer<H> {
    pub calls: Calls<H>,
    tables: Vec<Table>,
    by_name: HashMap<String, usize>,
    /// The name object of the last call, and the index of its table.
    last: Option<(Py<PyString>, usize)>,
    learned_fields: usize,
    schemas: Schemas,
    row: Row,
}

impl<H: Handle> Writer<H> {
    pub fn shared(mut handle: H, manner: Manner, config: Arc<Config>) -> Turns<Self> {
        handle.publisher().set_timeout(Some(Duration::ZERO));
        Turns::new(Self {
            calls: Calls { handle, manner, has_waited: false },
            tables: Vec::new(),
            by_name: HashMap::new(),
            last: None,
            learned_fields: 0,
            schemas: Schemas::new(config),
            row: Row::default(),
        })
    }

    /// Runs `call` in this thread's turn with the writer.
    #[inline]
    pub fn in_turn<T>(
        turns: &Turns<Self>,
        py: Python,
        pipeline: &millpond::Pipeline,
        call: impl FnOnce(&mut Self) -> PyResult<T>,
    ) -> PyResult<T> {
        Self::with_turn(turns.take(py, pipeline, None)?, call)
    }

    #[inline]
    fn with_turn<T>(mut turn: Turn<Self>, call: impl FnOnce(&mut Self) -> PyResult<T>) -> PyResult<T> {
        let outcome = call(&mut turn);
        turn.passes_on = std::mem::take(&mut turn.calls.has_waited);
        outcome
    }

    /// Returns when all that has been published through `turns` is confirmed. Other threads go on
    /// publishing meanwhile, unless the pipeline has a log.
    pub fn flush(
        turns: &Turns<Self>,
        py: Python,
        pipeline: &millpond::Pipeline,
        timeout: Option<Duration>,
    ) -> PyResult<()> {
        let clock = Stopwatch::start();
        let left = || timeout.map(|timeout| timeout.saturating_sub(clock.elapsed()));
        let cuts = Self::with_turn(turns.take(py, pipeline, timeout)?, |Self { calls, .. }| {
            let cuts = calls.handle.publisher().begin_flush().or_raise(py)?;
            if cuts.is_none() {
                calls.wait(py, left(), |handle| handle.publisher().flush())?;
            }
            Ok(cuts)
        })?;
        let Some(cuts) = cuts else { return Ok(()) };
        let mut waiter = pipeline.publisher().or_raise(py)?;
        waiter.set_timeout(left());
        interruptibly(py, &waiter.interrupter(), || waiter.finish_flush(&cuts))?.or_raise(py)
    }

    /// Pushes one batch of a frame, and adds its rows to `accepted` if it gets in.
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
        let outcome = self.calls.run(py, |handle| {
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
        let outcome = if self.calls.manner.has_predicates {
            with_subject(Some(Subject::new(record, false)), || self.publish_dict(table, record))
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
                Ok(()) => return send(record.py(), &mut self.calls, table, &self.row, &mut false),
                // Learning meets any other exception again, and can then say in which field.
                Err(Misfit::Raised(exception)) if !exception.is_instance_of::<PyException>(record.py()) => {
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
        // A value with a fact that is new to its column never fits the table as it was, so it comes this way.
        let joined = self
            .schemas
            .get(py, name)
            .join(name, table.layout.schema(), table.members.facts())
            .or_raise(py)?;
        if let Err(misfit) = self.row.write(&table.members, table.fields.size, record) {
            let (kind, cause) = match misfit {
                Misfit::Raised(exception) => return Err(*exception),
                Misfit::TooLarge => (ErrorKind::Limit, "takes more than 1 GiB"),
                Misfit::Columns => (ErrorKind::Invalid, "changed while it was being read"),
            };
            return Err(Error::new(kind, format!("a record of table {name:?} {cause}"))).or_raise(py);
        }
        let mut is_accepted = false;
        let outcome = send(py, &mut self.calls, &table, &self.row, &mut is_accepted);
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

    /// The table as it will be if `record` is accepted.
    fn learn(&mut self, name: &str, index: Option<usize>, record: &Bound<PyDict>) -> Result<Table> {
        let known = index.map(|index| &self.tables[index]);
        let mut members = known.map(|table| table.members.clone()).unwrap_or_default();
        members.learn(name, record)?;
        let fields = members.lay_out();
        if let Some(known) = known.filter(|known| known.fields == fields) {
            return Ok(Table { members, fields, layout: known.layout.clone() });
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
        // A sink may ask a server about the table's name.
        let publisher = self.calls.handle.publisher();
        let (list, size) = (&fields.list, fields.size);
        let layout = record.py().detach(move || publisher.learned_layout(name, list, size))?;
        self.learned_fields += fields.count;
        Ok(Table { members, fields, layout })
    }
}

/// Publishes `row`, which has just been written for `table`. A row may be accepted just as Ctrl-C comes.
#[inline]
fn send<H: Handle>(
    py: Python,
    calls: &mut Calls<H>,
    table: &Table,
    row: &Row,
    is_accepted: &mut bool,
) -> PyResult<()> {
    calls.run(py, |handle| {
        // SAFETY: the row was written for this table's members, and nothing can release it during the call.
        let (publisher, row) = (handle.publisher(), unsafe { row.lend() });
        if !publisher.publish_in_place(&table.layout, row) {
            publisher.publish_raw(&table.layout, row, true).map_err(|partial| partial.error)?;
        }
        *is_accepted = true;
        Ok(())
    })
}

/// The fields of a record that is not a plain dict.
fn as_dict<'py>(table: &str, record: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
    let error = match Value::of(record.as_borrowed()) {
        Ok(Value::Struct(dict)) => return Ok(dict),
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
