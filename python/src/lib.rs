//! The extension module `millpond._native`. Users import the package in `python/millpond`, which wraps it.
//!
//! Each file uses only those above it:
//!
//! | file | job |
//! |---|---|
//! | `call` | Calling Python's code on a thread that may outlive the interpreter |
//! | `errors` | The engine's errors as exceptions, and exceptions as the engine's errors |
//! | `value`, `time` | Reading a Python object as a value, and formatting times |
//! | `columns`, `row` | The columns that a table has learned, and a record written as a row of them |
//! | `schemas`, `decimals` | Keeping one schema for a table's frames, records and files |
//! | `json` | A simulation's value as JSON text |
//! | `objects`, `frames` | Arrow as Python objects, and Arrow through capsules |
//! | `caller`, `wait`, `lock` | Sharing a publisher between threads, and waiting without the GIL |
//! | `callbacks` | Python's predicates, routers, sinks and logging, as the engine calls them |
//! | `writer` | Publishing a record or a frame |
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
mod lock;
mod objects;
mod pipeline;
mod row;
mod schemas;
mod simulation;
mod time;
mod value;
mod wait;
mod writer;

use pyo3::prelude::*;

#[pymodule(name = "_native", gil_used = true)]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<builder::PyBuilder>()?;
    module.add_class::<desflow::Stamps>()?;
    module.add_class::<errors::PyReport>()?;
    module.add_class::<frames::PyBatch>()?;
    module.add_class::<frames::PyFlush>()?;
    module.add_class::<pipeline::PyPipeline>()?;
    module.add_class::<simulation::PySimulation>()?;
    module.add_class::<value::PyJson>()?;
    module.add_class::<value::Nanoseconds>()?;
    module.add_function(wrap_pyfunction!(desflow::is_plain, module)?)
}
