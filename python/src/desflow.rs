//! The parts of `millpond.desflow` that run for every record. They give just what desflow's own code does.

use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::time::iso_milliseconds;
use crate::value::{Value, for_each_member};

/// A zone's offset changes only at a whole quarter of an hour.
const OFFSET_SECONDS: i64 = 900;

/// Gives the `sim_ts` and the `timestamp` of a simulation time.
#[pyclass(module = "millpond._native")]
pub struct Stamps {
    /// Microseconds since 1970.
    start: i64,
    /// Takes seconds since 1970, and gives the zone's seconds east of UTC then.
    offset_at: Py<PyAny>,
    /// The last quarter of an hour, and its offset.
    offset: Option<(i64, i32)>,
}

/// Python's `round(seconds, 3)`.
fn round_to_milliseconds(seconds: f64) -> f64 {
    let scaled = seconds * 1000.0;
    let nearest = scaled.round();
    if (scaled - nearest).abs() < 0.499 && scaled.abs() < 1e12 {
        return nearest / 1000.0;
    }
    // Near a tie, the product's own rounding could decide. The decimal digits are exact.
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

fn is_plain_scalar(value: &Option<Value>) -> bool {
    match value {
        Some(Value::Null | Value::Bool(_) | Value::Integer(_) | Value::Text(_)) => true,
        Some(Value::Float(number)) => number.is_finite(),
        _ => false,
    }
}

/// Whether desflow would publish `value` as it is: a scalar of JSON's, or a dict of those in which no key
/// starts with two underscores.
#[pyfunction]
pub fn is_plain(value: &Bound<PyAny>) -> bool {
    match Value::of_plain(value.as_borrowed()) {
        Some(Value::Struct(members)) => for_each_member(&members, |key, member| {
            let is_scalar = is_plain_scalar(&Value::of_plain(member));
            let is_ordinary = matches!(Value::of_plain(key), Some(Value::Text(key)) if key.to_str().is_ok_and(|key| !key.starts_with("__")));
            (is_scalar && is_ordinary).then_some(()).ok_or(())
        })
        .is_ok(),
        value => is_plain_scalar(&value),
    }
}
