//! The stats for Prometheus: as text, and over HTTP.

#[cfg(feature = "metrics")]
mod server;
mod text;

#[cfg(feature = "metrics")]
pub(crate) use server::MetricsServer;
pub use text::prometheus_text;
#[cfg(not(feature = "metrics"))]
pub(crate) use unbuilt::MetricsServer;

#[cfg(not(feature = "metrics"))]
mod unbuilt {
    use millpond_core::{Error, ErrorKind, Logger, Report, Result};

    /// This build cannot make one.
    pub(crate) enum MetricsServer {}

    impl MetricsServer {
        pub(crate) fn bind(_: &str, _: &Logger) -> Result<Self> {
            let message = "this build of Millpond cannot serve `metrics`; build it with `--features metrics`";
            Err(Error::new(ErrorKind::Config, message))
        }

        pub(crate) fn serve(&self, _: impl Fn() -> Report) {}
    }
}
