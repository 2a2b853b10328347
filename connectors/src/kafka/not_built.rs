//! Stands in for the sink and the source in a build without the `kafka` feature.

use millpond_core::{Error, Logger, Result, Sink};

use super::options::{KafkaSinkOptions, KafkaSourceOptions, config};
use crate::source::{Framing, Source};

fn no_kafka() -> Error {
    config("this build of Millpond has no Kafka; build it with `--features kafka`")
}

pub(super) fn check_sink(options: &KafkaSinkOptions) -> Result<()> {
    options.check_values()?;
    Err(no_kafka())
}

pub(super) fn check_source(options: &KafkaSourceOptions) -> Result<()> {
    options.check_values()?;
    Err(no_kafka())
}

/// Fails, because this build has no Kafka.
pub fn sink(_: &KafkaSinkOptions, _: &Logger) -> Result<Box<dyn Sink>> {
    Err(no_kafka())
}

/// Fails, because this build has no Kafka.
pub fn source(_: &KafkaSourceOptions, _: Framing, _: &Logger) -> Result<Box<dyn Source>> {
    Err(no_kafka())
}
