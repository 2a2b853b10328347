//! Serves `/metrics` and `/healthz` from one thread. Each request takes a report, as `stats` does.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use millpond_core::{EgressState, Error, ErrorKind, Logger, Report, Result, one_line};
use millpond_platform::os::{self, Process};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::text::prometheus_text;

/// A further connection ends the oldest one, so silent clients can neither keep others out nor use up
/// the descriptors that the sinks need.
const MAX_CONNECTIONS: usize = 32;
/// A connection serves one request, and has this long for it.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// The wait after `accept` has failed, as it does while the process has no descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The function that takes a report. It is not yet set while the sinks are being opened.
type StatsSource = Arc<OnceLock<Box<dyn Fn() -> Report + Send + Sync>>>;

/// The HTTP server. Dropping it closes the port and every connection, and waits for no client.
pub(crate) struct MetricsServer {
    stats: StatsSource,
    /// The thread runs until the sender is dropped.
    running: Option<(oneshot::Sender<()>, std::thread::JoinHandle<io::Result<()>>)>,
    process: Process,
}

impl MetricsServer {
    /// Listens at `address`, and answers that the pipeline is starting until [`Self::serve`].
    pub(crate) fn bind(address: &str, log: &Logger) -> Result<Self> {
        let (server, bound) = Self::start(address).map_err(|error| {
            let message = format!("cannot serve the metrics at {address}: {error}");
            Error::new(ErrorKind::Config, message).with_key("metrics.listen").with_source(error)
        })?;
        log.info(format_args!("serving http://{bound}/metrics and /healthz"));
        Ok(server)
    }

    fn start(address: &str) -> io::Result<(Self, std::net::SocketAddr)> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let (bound, stats) = (listener.local_addr()?, StatsSource::default());
        let shared = stats.clone();
        let (stop, stopped) = oneshot::channel();
        let (started, outcome) = crossbeam_channel::bounded(1);
        // The runtime is made and dropped on its own thread, since the caller may be inside a runtime of the host's.
        let run = move || -> io::Result<()> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
            let _entered = runtime.enter();
            runtime.spawn(accept(TcpListener::from_std(listener)?, shared));
            let _ = started.send(());
            let _ = runtime.block_on(stopped);
            Ok(())
        };
        let thread = os::without_signals(|| os::thread("millpond-metrics").spawn(run))?;
        if outcome.recv().is_err() {
            return Err(thread.join().ok().and_then(io::Result::err).unwrap_or(io::ErrorKind::Other.into()));
        }
        Ok((Self { stats, running: Some((stop, thread)), process: Process::current() }, bound))
    }

    /// From now on, answers each request with the report that `stats` returns.
    pub(crate) fn serve(&self, stats: impl Fn() -> Report + Send + Sync + 'static) {
        let _ = self.stats.set(Box::new(stats));
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.running.take() else { return };
        if !self.process.is_current() {
            // The child of a fork does not have the thread, and must not wake its parent's.
            return std::mem::forget((stop, thread));
        }
        drop(stop);
        let _ = thread.join();
    }
}

async fn accept(listener: TcpListener, stats: StatsSource) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        connections.push_back(tokio::spawn(serve_connection(stream, stats.clone())));
        // This lets the open connections answer their requests, and lets an aborted connection close.
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(stream: TcpStream, stats: StatsSource) {
    let service = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(answer(request.method(), request.uri().path(), &stats)))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // A client's error or silence only ends that client's connection.
    let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
}

fn answer(method: &Method, path: &str, stats: &StatsSource) -> Response<String> {
    let (status, body) = match (path, stats.get()) {
        _ if ![Method::GET, Method::HEAD].contains(method) => (StatusCode::METHOD_NOT_ALLOWED, String::new()),
        ("/metrics", Some(stats)) => (StatusCode::OK, prometheus_text(&stats())),
        ("/healthz", Some(stats)) => health(&stats()),
        ("/metrics" | "/healthz", None) => (StatusCode::SERVICE_UNAVAILABLE, "starting\n".into()),
        _ => (StatusCode::NOT_FOUND, "there are /metrics and /healthz\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}

/// A line for each egress, with no error messages. Only the required egresses decide the status.
fn health(report: &Report) -> (StatusCode, String) {
    let is_well = report.egress.iter().all(|line| line.best_effort || line.state == EgressState::Healthy);
    let lines = report.egress.iter().map(|line| {
        let note = if line.best_effort { " (not required)" } else { "" };
        format!("{}: {}{note}\n", one_line(&line.name), line.state)
    });
    (if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, lines.collect())
}
