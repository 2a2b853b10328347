//! The Kafka sink and source.
//!
//! Their options exist in every build, so that one configuration reads alike everywhere. Without
//! the `kafka` feature, checking them is an error.

#[cfg(feature = "kafka")]
mod client;
#[cfg(feature = "kafka")]
mod copied;
#[cfg(feature = "kafka")]
mod headers;
mod options;
#[cfg(feature = "kafka")]
mod sink;
#[cfg(feature = "kafka")]
mod source;

use millpond_core::{Logger, Result, Sink, Template};
pub use options::{Cluster, Column, Format, Properties, SinkOptions, SourceOptions, Start};
/// For tests and benchmarks, which cannot make a dependency of their own depend on the feature.
#[cfg(feature = "kafka")]
#[doc(hidden)]
pub use rdkafka;
#[cfg(feature = "kafka")]
pub use {sink::sink, source::source};
#[cfg(not(feature = "kafka"))]
pub use {unbuilt::sink, unbuilt::source};

use crate::sink::{InheritedSettings, SinkSettings};

impl SinkSettings for SinkOptions {
    fn open(&self, log: &Logger) -> Result<Box<dyn Sink>> {
        sink(self, log)
    }

    fn check(&self) -> Result<()> {
        SinkOptions::check(self)
    }

    fn inherit(&mut self, inherited: &InheritedSettings) {
        self.max_age = inherited.max_age;
    }

    /// The client's queue holds the messages that are on their way to the brokers.
    fn memory_bound(&self) -> Option<u64> {
        let kbytes = self.cluster.properties.0.get("queue.buffering.max.kbytes");
        Some(
            kbytes
                .and_then(|kbytes| kbytes.parse::<u32>().ok())
                .map_or(64 << 20, |kbytes| u64::from(kbytes) << 10),
        )
    }

    fn templates(&self) -> Vec<Template> {
        SinkOptions::templates(self).cloned().collect()
    }
}

#[cfg(not(feature = "kafka"))]
mod unbuilt {
    use millpond_core::{Error, ErrorKind, Logger, Result, Sink};

    use super::{SinkOptions, SourceOptions};
    use crate::source::{Framing, Source};

    pub(super) fn error() -> Error {
        Error::new(ErrorKind::Config, "this build of Millpond has no Kafka; build it with `--features kafka`")
    }

    /// Fails: this build has no Kafka.
    pub fn sink(_: &SinkOptions, _: &Logger) -> Result<Box<dyn Sink>> {
        Err(error())
    }

    /// Fails: this build has no Kafka.
    pub fn source(_: &SourceOptions, _: Framing, _: &Logger) -> Result<Box<dyn Source>> {
        Err(error())
    }
}
