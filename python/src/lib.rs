//! The module `millpond._native`. The package in `python/millpond` is its public face.
//!
//! Each file uses only those above it:
//!
//! | file | job |
//! |---|---|
//! | `call` | Calling Python's code on a thread that may outlive the interpreter |
//! | `errors` | The engine's errors as exceptions, and exceptions as the engine's errors |
//! | `value`, `time` | What a Python object is as a value, and times as text |
//! | `columns`, `row` | The columns that a table has learned, and a record written as a row of them |
//! | `schemas`, `decimals` | Keeping a table's frames, records and files in agreement |
//! | `json` | A simulation's value as JSON text |
//! | `objects`, `frames` | Arrow as Python objects, and Arrow through capsules |
//! | `caller`, `turn`, `wait` | Sharing a publisher between threads, and waiting without the GIL |
//! | `callbacks` | Python's predicates, routers, sinks and logging, as the engine calls them |
//! | `writer` | The way of a record into a publisher |
//! | `builder`, `pipeline`, `simulation`, `desflow` | The classes and functions that Python sees |

mod builder;
mod call;
mod callbacks;
mod caller;
mod columns;
mod decimals;
mod desflow;
mod errors;
mod frames;
mod json;
mod objects;
mod pipeline;
mod row;
mod schemas;
mod simulation;
mod time;
mod turn;
mod value;
mod wait;
mod writer;

use pyo3::prelude::*;

#[pymodule(name = "_native", gil_used = true)]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<builder::Builder>()?;
    module.add_class::<desflow::Stamps>()?;
    module.add_class::<errors::Report>()?;
    module.add_class::<frames::Batch>()?;
    module.add_class::<frames::Flush>()?;
    module.add_class::<pipeline::Pipeline>()?;
    module.add_class::<simulation::Simulation>()?;
    module.add_class::<value::Json>()?;
    module.add_class::<value::Nanoseconds>()?;
    module.add_function(wrap_pyfunction!(desflow::is_plain, module)?)
}
