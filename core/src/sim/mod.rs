//! A publisher with a clock of its own.

mod advance;
mod clock;
pub(crate) mod envelope;
mod label;
mod layouts;
mod settings;
mod simulation;
mod task;
mod value;

pub use envelope::StreamType;
pub use settings::SimulationOptions;
pub use simulation::Simulation;
pub use value::SimValue;
