//! The list of the sinks that `type` can name.

use std::ops::{Deref, DerefMut};

use millpond_connectors::sink::SinkSettings;
use millpond_connectors::{kafka, sink};
use millpond_core::settings::HostRef;
use millpond_core::{Error, ErrorKind, Logger, Result, Sink};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::host::SinkSlot;

/// Makes the enum of all sinks, which dereferences to the [`SinkSettings`] of its variant.
macro_rules! sinks {
    ($($(#[cfg($feature:meta)])? $name:literal $(| $alias:literal)? => $variant:ident($options:ty),)*) => {
        #[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
        #[serde(tag = "type")]
        #[schemars(extend("x-noun" = "sink"))]
        pub(crate) enum SinkConfig {
            $(
                $(#[cfg($feature)])?
                #[serde(rename = $name)]
                $(#[schemars(extend("x-alias" = $alias))])?
                $variant($options),
            )*
            #[serde(untagged)]
            #[schemars(skip)]
            Host(HostSinkOptions),
        }

        impl SinkConfig {
            /// The value of `type`, or the registered name of a host's sink.
            pub fn type_name(&self) -> &str {
                match self {
                    $($(#[cfg($feature)])? Self::$variant(_) => $name,)*
                    Self::Host(options) => options.sink.shown_name(),
                }
            }
        }

        impl Deref for SinkConfig {
            type Target = dyn SinkSettings;

            fn deref(&self) -> &Self::Target {
                match self {
                    $($(#[cfg($feature)])? Self::$variant(options) => options,)*
                    Self::Host(options) => options,
                }
            }
        }

        impl DerefMut for SinkConfig {
            fn deref_mut(&mut self) -> &mut Self::Target {
                match self {
                    $($(#[cfg($feature)])? Self::$variant(options) => options,)*
                    Self::Host(options) => options,
                }
            }
        }
    };
}

sinks! {
    "stdout" | "console" => Stdout(sink::StdoutOptions),
    "drop" => Drop(sink::DropOptions),
    "jsonl" => Jsonl(sink::JsonlOptions),
    #[cfg(feature = "parquet")]
    "parquet" => Parquet(sink::ParquetOptions),
    #[cfg(feature = "delta")]
    "delta" => Delta(sink::DeltaOptions),
    "kafka" => Kafka(kafka::KafkaSinkOptions),
}

/// `type: !host NAME`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HostSinkOptions {
    #[serde(rename = "type")]
    pub sink: HostRef<SinkSlot>,
}

impl SinkSettings for HostSinkOptions {
    fn open(&self, _: &Logger) -> Result<Box<dyn Sink>> {
        let sink = self.sink.target.as_ref().and_then(|slot| slot.lock().take());
        sink.ok_or_else(|| {
            Error::new(
                ErrorKind::Config,
                "a host's sink serves one egress of one pipeline, and this one is taken",
            )
        })
    }
}
