//! The client of one bucket, with the thread that runs its requests.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use millpond_core::{Error, ErrorKind, Logger, Result, Stopwatch};
use millpond_platform::os;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::{Certificate, ClientConfigKey, ClientOptions, RetryConfig};
use tokio::runtime::{Builder, Runtime};

use super::address::BucketAddress;
use super::failure::{self, RequestFailure};
use super::options::S3Options;
use super::replies::CheckingConnector;
use crate::sink::errors::config;

const MAX_CAUSE_CHARS: usize = 300;
/// How long a reply may take to begin, and how long it may pause between two bytes. This is below the default
/// `drain_stall_seconds`, so that a store that hangs is reported as the cause.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);
/// Ends a request whose reply is kept alive for ever.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3600);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(in crate::sink) struct Bucket {
    client: AmazonS3,
    /// `None` only while the bucket is being dropped.
    runtime: Option<Runtime>,
    name: String,
    /// The endpoint or the region, for messages.
    place: String,
    /// The texts that must not appear in a message.
    secrets: Vec<String>,
    /// Whether requests might reach another bucket. Only the reply to the start of an upload can rule that
    /// out.
    pub is_ambiguous: bool,
    pub log: Logger,
    /// Whether transient errors have been warned about since the last success. It guards no other memory, so
    /// its accesses are relaxed.
    is_failing: AtomicBool,
}

pub(super) fn parse_key(prefix: &str, path: &str) -> Result<Path> {
    let key = format!("{prefix}{path}");
    Path::parse(&key).map_err(|error| Error::fatal(format!("{key:?} is no object's name: {error}")))
}

fn connection() -> Result<ClientOptions> {
    let options = ClientOptions::new().with_timeout(REQUEST_TIMEOUT).with_read_timeout(SILENCE_TIMEOUT);
    let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) else {
        return Ok(options);
    };
    let unusable =
        |error: &dyn Display| config(format!("cannot use AWS_CA_BUNDLE, {}: {error}", path.display()));
    let bundle = std::fs::read(&path).map_err(|error| unusable(&error))?;
    let certificates = Certificate::from_pem_bundle(&bundle).map_err(|error| unusable(&error))?;
    Ok(certificates.into_iter().fold(options, ClientOptions::with_root_certificate))
}

/// Applies the `AWS_` variables of the environment to `builder`, and then `options`, which override them.
fn settings(mut builder: AmazonS3Builder, options: &S3Options) -> AmazonS3Builder {
    for (name, value) in std::env::vars_os() {
        if let (Some(name), Some(value)) = (name.to_str(), value.to_str().filter(|value| !value.is_empty()))
            && name.starts_with("AWS_")
            && let Ok(key) = name.to_ascii_lowercase().parse()
            // A session token from the environment is valid only with the keys from the environment.
            && !(key == Key::Token && options.access_key_id.is_some())
        {
            // AWS_TIMEOUT limits silence, as the default does. It does not end a reply that is kept alive.
            let is_timeout = key == Key::Client(ClientConfigKey::Timeout);
            let key = if is_timeout { Key::Client(ClientConfigKey::ReadTimeout) } else { key };
            builder = builder.with_config(key, value);
        }
    }
    let given = [
        (Key::S3Endpoint, &options.endpoint),
        (Key::Region, &options.region),
        (Key::AccessKeyId, &options.access_key_id),
        (Key::SecretAccessKey, &options.secret_access_key),
        (Key::Token, &options.session_token),
    ];
    let given = given.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    given.fold(builder, |builder, (key, value)| builder.with_config(key, value))
}

impl Bucket {
    pub(super) fn new(options: &S3Options, name: &str, log: &Logger) -> Result<Self> {
        let builder = AmazonS3Builder::new().with_client_options(connection()?);
        let mut builder = settings(builder, options).with_bucket_name(name);
        let setting = |key| builder.get_config_value(&key);
        // These go into headers and URLs, where the client would panic at a line feed.
        for key in [Key::AccessKeyId, Key::Token, Key::Region] {
            if setting(key).is_some_and(|value| !value.bytes().all(|byte| byte.is_ascii_graphic())) {
                return Err(config(format!(
                    "{} has a space, a line end or other odd character",
                    key.as_ref()
                )));
            }
        }
        let secrets = [Key::SecretAccessKey, Key::Token]
            .into_iter()
            .filter_map(setting)
            .filter(|secret| !secret.is_empty())
            .collect();
        let endpoint = setting(Key::S3Endpoint).or_else(|| setting(Key::Endpoint));
        let region = setting(Key::Region).unwrap_or_else(|| "us-east-1".into());
        let is_virtual_hosted = setting(Key::VirtualHostedStyleRequest)
            .is_some_and(|value| ["1", "true", "on", "yes", "y"].contains(&&*value.to_ascii_lowercase()));
        let mut is_ambiguous = false;
        if let Some(endpoint) = &endpoint {
            let address = BucketAddress::new(endpoint, name, is_virtual_hosted)?;
            is_ambiguous = address.is_ambiguous;
            // In the virtual-hosted style the client uses the URL as it is, and does not add the bucket.
            builder = builder
                .with_virtual_hosted_style_request(true)
                .with_config(Key::S3Endpoint, address.url)
                .with_allow_http(endpoint.starts_with("http://"));
        }
        // For the alias of an access point, Amazon replies with the name of the bucket behind it.
        let is_alias = name.ends_with("-s3alias");
        let expected_bucket = (is_ambiguous && !is_alias).then(|| name.into());
        let builder = builder.with_http_connector(CheckingConnector { expected_bucket });
        #[cfg(feature = "delta")]
        let builder = builder.with_crypto_provider(std::sync::Arc::new(super::signing::RingProvider));
        // The engine retries, with its own backoff and its own limit.
        let retry = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        let client =
            builder.with_retry(retry).build().map_err(|error| config(format!("s3://{name}: {error}")))?;
        let mut runtime = Builder::new_multi_thread();
        runtime.worker_threads(1).thread_name("millpond-s3").enable_all();
        let runtime = os::without_signals(|| runtime.build())
            .map_err(|error| config(format!("cannot start the thread for s3://{name}: {error}")))?;
        Ok(Self {
            client,
            runtime: Some(runtime),
            name: name.into(),
            place: endpoint.map_or(format!("in the region {region}"), |endpoint| format!("at {endpoint}")),
            secrets,
            is_ambiguous,
            log: log.clone(),
            is_failing: AtomicBool::new(false),
        })
    }

    /// Starts a request. The calling thread never enters the runtime, so it may be inside a runtime of its
    /// own.
    pub(super) fn start<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        request: impl FnOnce(AmazonS3) -> F,
    ) -> Receiver<T> {
        let (request, (done, outcome)) = (request(self.client.clone()), bounded(1));
        if let Some(runtime) = &self.runtime {
            runtime.spawn(async move { drop(done.send(request.await)) });
        }
        outcome
    }

    /// Makes a request and waits for it, until `timeout` or the client's own timeout, whichever comes first.
    pub(super) fn call<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        timeout: Duration,
        request: impl FnOnce(AmazonS3) -> F,
    ) -> Result<T, RequestFailure> {
        match self.start(request).recv_timeout(timeout) {
            Ok(outcome) => outcome.map_err(|error| failure::of(&error)).inspect(|_| self.succeeded()),
            Err(error) if error.is_timeout() => Err(RequestFailure::silence()),
            Err(_) => Err(RequestFailure::panic()),
        }
    }

    /// Makes a request, and repeats it after each transient failure, for up to `timeout`.
    pub(super) fn call_until<
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    >(
        &self,
        timeout: Duration,
        request: impl Fn(AmazonS3) -> F,
    ) -> Result<T, RequestFailure> {
        let waited = Stopwatch::start();
        loop {
            match self.call(timeout.saturating_sub(waited.elapsed()), &request) {
                Err(failure) if failure.is_transient && waited.elapsed() + 2 * RETRY_PAUSE < timeout => {
                    std::thread::sleep(RETRY_PAUSE);
                }
                outcome => return outcome,
            }
        }
    }

    fn succeeded(&self) {
        self.is_failing.store(false, Ordering::Relaxed);
    }

    /// Returns the error for a failed request about `key`, with the secrets taken out.
    pub(super) fn error(&self, action: &str, key: &str, failure: &RequestFailure) -> Error {
        let cause =
            self.secrets.iter().fold(failure.cause.clone(), |text, secret| text.replace(secret, "<secret>"));
        // The text is shortened after the secrets are replaced. Otherwise the start of a long token could
        // remain.
        let cause: String = cause.chars().take(MAX_CAUSE_CHARS).collect();
        let message = format!("cannot {action} s3://{}/{key} {}: {cause}", self.name, self.place);
        if failure.is_transient { Error::transient(message) } else { Error::fatal(message) }
    }

    /// The client, for a caller that runs its requests itself.
    #[cfg(feature = "delta")]
    pub(in crate::sink) fn client(&self) -> AmazonS3 {
        self.client.clone()
    }

    /// Returns the error for a failed request that was made with [`Self::client`].
    #[cfg(feature = "delta")]
    pub(in crate::sink) fn failure(&self, action: &str, key: &str, error: &object_store::Error) -> Error {
        let error = self.error(action, key, &failure::of(error));
        self.warn_if_transient(&error);
        error
    }

    /// Warns about the first of a series of transient errors.
    pub(super) fn warn_if_transient(&self, error: &Error) {
        if error.kind() == ErrorKind::Transient && !self.is_failing.swap(true, Ordering::Relaxed) {
            self.log.warn(format_args!("{error}; it is tried again"));
        }
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup, and panic inside the host's runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
