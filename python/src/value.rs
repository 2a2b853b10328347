//! Reading a Python object as a value that a column can hold.
//!
//! The common types are recognised here by their exact class. For every other class, `millpond._values` has
//! a converter that returns one of the common types.

use arrow_schema::TimeUnit;
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};

use crate::call::{call, call1};

/// A converter may return a value that needs another converter, as those of enums and arrays do.
const MAX_CONVERSIONS: usize = 4;
const DAY_MICROSECONDS: i128 = 86_400_000_000;

/// JSON text, for a field whose type varies or whose keys are data.
#[pyclass(name = "Json", frozen, module = "millpond")]
pub struct PyJson {
    /// The text.
    #[pyo3(get)]
    text: Py<PyString>,
}

#[pymethods]
impl PyJson {
    #[new]
    fn new(text: Py<PyString>) -> Self {
        Self { text }
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(format!("Json({})", self.text.bind(py).repr()?))
    }
}

/// A time since 1970 that is finer than a `datetime` can hold.
#[pyclass(frozen, module = "millpond._native")]
pub struct Nanoseconds(EpochTime);

#[pymethods]
impl Nanoseconds {
    #[new]
    fn new(count: i64, has_zone: bool) -> Self {
        Self(EpochTime { count, unit: TimeUnit::Nanosecond, has_zone })
    }
}

/// A count of microseconds or nanoseconds since 1970, which is in UTC if it has a zone.
#[derive(Clone, Copy)]
pub struct EpochTime {
    pub count: i64,
    pub unit: TimeUnit,
    pub has_zone: bool,
}

pub enum PythonValue<'py> {
    Null,
    Bool(bool),
    Integer(i64),
    /// An integer that does not fit 64 signed bits.
    LargeInteger(Bound<'py, PyAny>),
    Float(f64),
    Text(Bound<'py, PyString>),
    Json(Bound<'py, PyString>),
    Bytes(Bound<'py, PyBytes>),
    Time(EpochTime),
    /// Days since 1970.
    Date(i32),
    /// Microseconds.
    Duration(i64),
    /// The decimal's text, as `str` gives it.
    Decimal(Bound<'py, PyString>),
    Uuid([u8; 16]),
    Struct(Bound<'py, PyDict>),
    List(Bound<'py, PyList>),
}

/// The objects that this module uses from `millpond._values`.
#[derive(FromPyObject)]
pub struct PythonClasses {
    pub datetime: Py<PyType>,
    pub date: Py<PyType>,
    pub timedelta: Py<PyType>,
    #[pyo3(attribute("Decimal"))]
    pub decimal: Py<PyType>,
    #[pyo3(attribute("UUID"))]
    pub uuid: Py<PyType>,
    #[pyo3(attribute("EPOCH"))]
    pub epoch: Py<PyAny>,
    #[pyo3(attribute("UTC_EPOCH"))]
    pub utc_epoch: Py<PyAny>,
    pub without_row_numbers: Py<PyAny>,
    converter_of: Py<PyAny>,
    sub: Py<PyAny>,
}

/// The ordinal of 1970-01-01.
pub const EPOCH_DAY: i32 = 719_163;

pub fn classes(py: Python<'_>) -> PyResult<&'static PythonClasses> {
    static CLASSES: PyOnceLock<PythonClasses> = PyOnceLock::new();
    CLASSES.get_or_try_init(py, || py.import("millpond._values")?.extract())
}

impl<'py> PythonValue<'py> {
    /// Reads `object`, if its class is one of JSON's types. This runs no Python code.
    #[inline(always)]
    pub fn of_plain(object: Borrowed<'_, 'py, PyAny>) -> Option<Self> {
        Some(if let Ok(text) = object.cast_exact::<PyString>() {
            Self::Text(text.to_owned())
        } else if object.is_exact_instance_of::<PyInt>() {
            plain_integer(object).map_or_else(|| Self::LargeInteger(object.to_owned()), Self::Integer)
        } else if let Ok(number) = object.cast_exact::<PyFloat>() {
            Self::Float(number.value())
        } else if let Ok(truth) = object.cast_exact::<PyBool>() {
            Self::Bool(truth.is_true())
        } else if let Ok(members) = object.cast_exact::<PyDict>() {
            Self::Struct(members.to_owned())
        } else if let Ok(items) = object.cast_exact::<PyList>() {
            Self::List(items.to_owned())
        } else if object.is_none() {
            Self::Null
        } else {
            return None;
        })
    }

    /// Reads an object of any class.
    #[inline(always)]
    pub fn of(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match Self::of_plain(object) {
            Some(value) => Ok(value),
            None => Self::of_other(object.to_owned()),
        }
    }

    #[inline(never)]
    fn of_other(mut object: Bound<'py, PyAny>) -> PyResult<Self> {
        let py = object.py();
        let classes = classes(py)?;
        for _ in 0..MAX_CONVERSIONS {
            let class = object.get_type();
            return Ok(if class.is(&classes.datetime) {
                Self::Time(time(&object, classes)?)
            } else if class.is(&classes.date) {
                Self::Date(object.call_method0(intern!(py, "toordinal"))?.extract::<i32>()? - EPOCH_DAY)
            } else if class.is(&classes.timedelta) {
                Self::Duration(microseconds(&object)?)
            } else if class.is(&classes.decimal) {
                let is_nan = object.call_method0(intern!(py, "is_nan"))?.is_truthy()?;
                if is_nan { Self::Null } else { Self::Decimal(object.str()?) }
            } else if class.is(&classes.uuid) {
                Self::Uuid(object.getattr(intern!(py, "int"))?.extract::<u128>()?.to_be_bytes())
            } else if let Ok(bytes) = object.cast_exact::<PyBytes>() {
                Self::Bytes(bytes.clone())
            } else if let Ok(json) = object.cast_exact::<PyJson>() {
                Self::Json(json.get().text.bind(py).clone())
            } else if let Ok(time) = object.cast_exact::<Nanoseconds>() {
                Self::Time(time.get().0)
            } else {
                object = call1(&call1(classes.converter_of.bind(py), &class)?, &object)?;
                match Self::of_plain(object.as_borrowed()) {
                    Some(value) => value,
                    None => continue,
                }
            });
        }
        Err(PyTypeError::new_err(format!("a {} does not convert to a value", object.get_type().name()?)))
    }
}

/// The value of `object`, if its class is exactly `int` and it fits 64 signed bits.
#[inline(always)]
pub fn plain_integer(object: Borrowed<PyAny>) -> Option<i64> {
    if !object.is_exact_instance_of::<PyInt>() {
        return None;
    }
    let mut overflow = 0;
    // SAFETY: the object is a live `int`, for which the call can fail only by overflow.
    let number = unsafe { pyo3::ffi::PyLong_AsLongLongAndOverflow(object.as_ptr(), &mut overflow) };
    (overflow == 0).then_some(number)
}

/// The length of a `timedelta`. It is read from the attributes, since Python's stable ABI has no faster
/// way.
fn microseconds(delta: &Bound<PyAny>) -> PyResult<i64> {
    let py = delta.py();
    let part = |name| PyResult::Ok(i128::from(delta.getattr(name)?.extract::<i64>()?));
    let total = part(intern!(py, "days"))? * DAY_MICROSECONDS
        + part(intern!(py, "seconds"))? * 1_000_000
        + part(intern!(py, "microseconds"))?;
    total
        .try_into()
        .map_err(|_| PyOverflowError::new_err("the duration does not fit 64 bits of microseconds"))
}

fn time(moment: &Bound<PyAny>, classes: &PythonClasses) -> PyResult<EpochTime> {
    let py = moment.py();
    let has_zone = !moment.getattr(intern!(py, "tzinfo"))?.is_none();
    let since_epoch = if has_zone {
        // The zone may be written in Python, so the subtraction goes through `call`.
        call(classes.sub.bind(py), &PyTuple::new(py, [moment, classes.utc_epoch.bind(py)])?)?
    } else {
        moment.sub(&classes.epoch)?
    };
    let count = microseconds(&since_epoch)?;
    Ok(EpochTime { count, unit: TimeUnit::Microsecond, has_zone })
}

/// Calls `each` with the keys and values of `dict`, until it fails. They are borrowed, so `each` must take
/// a reference of its own before it runs any Python code.
#[inline(always)]
pub fn for_each_member<'py, E>(
    dict: &Bound<'py, PyDict>,
    mut each: impl FnMut(Borrowed<'_, 'py, PyAny>, Borrowed<'_, 'py, PyAny>) -> Result<(), E>,
) -> Result<(), E> {
    let (mut position, mut key, mut value) = (0, std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: the thread holds the GIL. The call checks the position against the dict as it is now, and
    // gives two objects that the dict keeps alive until Python code runs.
    unsafe {
        while pyo3::ffi::PyDict_Next(dict.as_ptr(), &mut position, &mut key, &mut value) != 0 {
            each(Borrowed::from_ptr(dict.py(), key), Borrowed::from_ptr(dict.py(), value))?;
        }
    }
    Ok(())
}
