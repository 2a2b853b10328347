//! The parts of `millpond.desflow` that run for every record. Their results equal those of desflow's own
//! code.

use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::time::iso_milliseconds;
use crate::value::{PythonValue, for_each_member};

/// A zone's offset changes only at a whole quarter of an hour.
const OFFSET_SECONDS: i64 = 900;

/// Gives the `sim_ts` and the `timestamp` of a simulation time.
#[pyclass(module = "millpond._native")]
pub struct Stamps {
    /// The simulation's start, in microseconds since 1970.
    start: i64,
    /// A function from seconds since 1970 to the zone's offset at that time, in seconds east of UTC.
    offset_at: Py<PyAny>,
    /// The number of the quarter of an hour that was last looked up, and its offset.
    offset: Option<(i64, i32)>,
}

/// Python's `round(seconds, 3)`.
fn round_to_milliseconds(seconds: f64) -> f64 {
    let scaled = seconds * 1000.0;
    let nearest = scaled.round();
    if (scaled - nearest).abs() < 0.499 && scaled.abs() < 1e12 {
        return nearest / 1000.0;
    }
    // Near a tie, the rounding of the multiplication could change the result. Formatting rounds exactly.
    format!("{seconds:.3}").parse().unwrap_or(seconds)
}

#[pymethods]
impl Stamps {
    #[new]
    fn new(start: i64, offset_at: Py<PyAny>) -> Self {
        Self { start, offset_at, offset: None }
    }

    fn at<'py>(&mut self, py: Python<'py>, seconds: f64) -> PyResult<Bound<'py, PyTuple>> {
        let out_of_range = || PyOverflowError::new_err(format!("simulation time {seconds} has no timestamp"));
        let fraction = (seconds.fract() * 1e6).round_ties_even() as i64;
        let time = (seconds as i64)
            .checked_mul(1_000_000)
            .and_then(|whole| whole.checked_add(self.start + fraction));
        let time = time.ok_or_else(out_of_range)?;
        let quarter = time.div_euclid(OFFSET_SECONDS * 1_000_000);
        let offset = match self.offset {
            Some((known, offset)) if known == quarter => offset,
            _ => self.offset_at.bind(py).call1((quarter * OFFSET_SECONDS,))?.extract()?,
        };
        self.offset = Some((quarter, offset));
        (round_to_milliseconds(seconds), iso_milliseconds(time, Some(offset)).ok_or_else(out_of_range)?)
            .into_pyobject(py)
    }
}

fn is_plain_scalar(value: &Option<PythonValue>) -> bool {
    match value {
        Some(PythonValue::Null | PythonValue::Bool(_) | PythonValue::Integer(_) | PythonValue::Text(_)) => {
            true
        }
        Some(PythonValue::Float(number)) => number.is_finite(),
        _ => false,
    }
}

/// Whether desflow would publish `value` unchanged. That holds for a JSON scalar, and for a dict of JSON
/// scalars in which no key starts with two underscores.
#[pyfunction]
pub fn is_plain(value: &Bound<PyAny>) -> bool {
    match PythonValue::of_plain(value.as_borrowed()) {
        Some(PythonValue::Struct(members)) => for_each_member(&members, |key, member| {
            let is_scalar = is_plain_scalar(&PythonValue::of_plain(member));
            let is_ordinary = match PythonValue::of_plain(key) {
                Some(PythonValue::Text(key)) => key.to_str().is_ok_and(|key| !key.starts_with("__")),
                _ => false,
            };
            if is_scalar && is_ordinary { Ok(()) } else { Err(()) }
        })
        .is_ok(),
        value => is_plain_scalar(&value),
    }
}
