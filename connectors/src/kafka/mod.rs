//! The Kafka sink and source.
//!
//! Their options exist in every build, so that a configuration is parsed alike everywhere. Without the
//! `kafka` feature, checking or opening them is an error.

#[cfg(feature = "kafka")]
mod client;
#[cfg(feature = "kafka")]
mod copied;
#[cfg(feature = "kafka")]
mod headers;
#[cfg(not(feature = "kafka"))]
mod not_built;
mod options;
#[cfg(feature = "kafka")]
mod sink;
#[cfg(feature = "kafka")]
mod source;

use millpond_core::{Logger, Result, Sink, Template};
#[cfg(not(feature = "kafka"))]
use not_built::{check_sink, check_source};
#[cfg(not(feature = "kafka"))]
pub use not_built::{sink, source};
pub use options::{
    Cluster, KafkaSinkOptions, KafkaSourceOptions, MessageFormat, MetadataColumn, Properties, StartOffset,
};
/// Exported for tests and benchmarks, because a dev-dependency cannot be made to depend on a feature.
#[cfg(feature = "kafka")]
#[doc(hidden)]
pub use rdkafka;
#[cfg(feature = "kafka")]
use {sink::check as check_sink, source::check as check_source};
#[cfg(feature = "kafka")]
pub use {sink::sink, source::source};

use crate::sink::{InheritedSettings, SinkSettings};

impl KafkaSinkOptions {
    /// Refuses options that cannot work, without opening a connection.
    pub fn check(&self) -> Result<()> {
        check_sink(self)
    }
}

impl KafkaSourceOptions {
    /// Refuses options that cannot work, without opening a connection.
    pub fn check(&self) -> Result<()> {
        check_source(self)
    }
}

impl SinkSettings for KafkaSinkOptions {
    fn open(&self, log: &Logger) -> Result<Box<dyn Sink>> {
        sink(self, log)
    }

    fn check(&self) -> Result<()> {
        KafkaSinkOptions::check(self)
    }

    fn inherit(&mut self, inherited: &InheritedSettings) {
        self.max_age = inherited.max_age;
    }

    /// The client's queue holds the messages that are on their way to the brokers.
    fn memory_bound(&self) -> Option<u64> {
        let given = self.cluster.properties.0.get("queue.buffering.max.kbytes");
        let kbytes =
            given.and_then(|kbytes| kbytes.parse::<u32>().ok()).map_or(options::QUEUE_KBYTES, u64::from);
        Some(kbytes << 10)
    }

    fn templates(&self) -> Vec<Template> {
        KafkaSinkOptions::templates(self).cloned().collect()
    }
}
