//! Arrow through Python's capsules: the frames that are pushed, and the flushes that a sink gets.

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{Array, RecordBatch, RecordBatchIterator, StructArray};
use millpond::{Error, ErrorKind};
use millpond_ffi::{StreamReader, copy_batch};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyDict};

use crate::call::{call0, call1};
use crate::errors::OrRaise;
use crate::objects::record;
use crate::value::classes;

/// Calls `each` with a copy of each batch of `frame`. The copy is needed since a NumPy or pandas frame may
/// be changed in place while its rows are still on their way.
pub fn for_each_batch(
    frame: &Bound<PyAny>,
    mut each: impl FnMut(RecordBatch) -> PyResult<()>,
) -> PyResult<()> {
    let py = frame.py();
    let frame = call1(classes(py)?.without_row_numbers.bind(py), frame)?;
    if let Some(export) = frame.getattr_opt("__arrow_c_stream__")? {
        let capsule = call0(&export)?.cast_into::<PyCapsule>()?;
        let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?.as_ptr().expose_provenance();
        // SAFETY: a capsule of this name holds a stream, and releases it only when the capsule is dropped,
        // which is after the reader's last use.
        let reader =
            py.detach(|| unsafe { StreamReader::new(std::ptr::with_exposed_provenance_mut(stream), true) });
        let mut reader = reader.or_raise(py)?;
        while let Some(batch) = py.detach(|| reader.read()).or_raise(py)? {
            each(batch)?;
            py.check_signals()?;
        }
        return Ok(());
    }
    let Some(export) = frame.getattr_opt("__arrow_c_array__")? else {
        let message = format!(
            "push takes a frame with Arrow's PyCapsule interface, and a {} has none; publish_many takes records",
            frame.get_type().name()?
        );
        return Err(Error::new(ErrorKind::Invalid, message)).or_raise(py);
    };
    let (schema, array): (Bound<PyCapsule>, Bound<PyCapsule>) = call0(&export)?.extract()?;
    let array_struct = array.pointer_checked(Some(c"arrow_array"))?;
    let schema_struct = schema.pointer_checked(Some(c"arrow_schema"))?;
    // SAFETY: capsules of these names hold an `ArrowArray` and an `ArrowSchema`, and they outlive the call.
    each(unsafe { copy_batch(array_struct.cast().as_ref(), schema_struct.cast().as_ref()) }.or_raise(py)?)
}

/// One table's rows in a flush, as Arrow. `pyarrow.record_batch`, `polars.DataFrame` and others read it
/// without a copy. A sink may keep it after its write.
#[pyclass(name = "Batch", frozen, module = "millpond")]
pub struct PyBatch(RecordBatch);

/// `requested_schema` is ignored, as the PyCapsule interface allows. The consumer then converts the batch.
#[pymethods]
impl PyBatch {
    fn __len__(&self) -> usize {
        self.0.num_rows()
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(&**self.0.schema_ref());
        let schema = schema.map_err(|error| PyValueError::new_err(error.to_string()))?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        drop(requested_schema);
        let array = FFI_ArrowArray::new(&StructArray::from(self.0.clone()).into_data());
        Ok((self.__arrow_c_schema__(py)?, PyCapsule::new_with_value(py, array, c"arrow_array")?))
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let batches = RecordBatchIterator::new([Ok(self.0.clone())], self.0.schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), c"arrow_array_stream")
    }
}

/// What a sink gets in one write. A flush is never empty, and a sink may keep it after the write.
#[pyclass(name = "Flush", frozen, module = "millpond")]
pub struct PyFlush(pub millpond::Flush);

#[pymethods]
impl PyFlush {
    /// The batch of each table, by the table's name.
    #[getter]
    fn tables<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let tables = PyDict::new(py);
        self.0
            .tables()
            .iter()
            .try_for_each(|table| tables.set_item(&*table.table, PyBatch(table.batch.clone())))?;
        Ok(tables)
    }

    /// Why the batch ended: size, bytes, timer, conflict, barrier or close.
    #[getter]
    fn reason(&self) -> String {
        self.0.reason().to_string()
    }

    /// When the batch ended: in simulation seconds, or else in seconds since the pipeline opened.
    #[getter]
    fn at(&self) -> f64 {
        self.0.at()
    }

    fn __len__(&self) -> usize {
        self.0.rows()
    }

    /// Every row as a dict, in the order in which they were published.
    fn records<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let runs = self.0.runs().iter();
        let rows = runs.flat_map(|run| (run.start..run.start + run.rows).map(|row| (run.table, row)));
        rows.map(|(table, row)| record(py, &self.0.tables()[table].batch, row)).collect()
    }

    /// Every row as a line of JSON, as the `jsonl` sink writes them.
    fn json_lines<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &millpond::json_lines(&self.0).or_raise(py)?))
    }
}
