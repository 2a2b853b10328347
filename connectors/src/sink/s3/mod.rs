//! A prefix in an S3 bucket, as a place for rolled files.
//!
//! The options exist in every build. Without the `s3` feature, checking such a path is an error.

#[cfg(feature = "s3")]
mod address;
#[cfg(feature = "s3")]
mod bucket;
#[cfg(feature = "s3")]
mod failure;
#[cfg(feature = "s3")]
mod reader;
#[cfg(feature = "s3")]
mod replies;
#[cfg(feature = "delta")]
mod signing;
#[cfg(feature = "s3")]
mod upload;

use std::fmt;
use std::time::Duration;

use millpond_core::settings::{Notation, Optional, SecondsOrOff, Secret};
use millpond_core::{Error, ErrorKind, Logger, Result, Template};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[cfg(feature = "delta")]
pub(super) use self::bucket::Bucket;
use super::rolling::Rolling;
use super::store::{Contents, Store};

const SCHEME: &str = "s3://";
/// The most memory that one object takes while it is written: its parts on their way, and the next.
pub(super) const UPLOAD_BYTES: u64 = 48 << 20;
/// An object has at most 10,000 parts.
const MAX_OBJECT_BYTES: u64 = 64 << 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How to reach the store of a path that starts with `s3://`. What is not set here comes from the
/// usual `AWS_` variables.
#[derive(Clone, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct S3Options {
    /// For s3://: the URL of a store other than Amazon's, in place of AWS_ENDPOINT_URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// For s3://: the bucket's region, in place of AWS_REGION.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// For s3://: in place of AWS_ACCESS_KEY_ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_key_id: Option<String>,
    /// For s3://: in place of AWS_SECRET_ACCESS_KEY.
    #[serde(with = "Optional::<Secret>", skip_serializing_if = "Option::is_none")]
    pub secret_access_key: Option<String>,
    /// For s3://: in place of AWS_SESSION_TOKEN.
    #[serde(with = "Optional::<Secret>", skip_serializing_if = "Option::is_none")]
    pub session_token: Option<String>,
    /// For s3://: how long opening waits for the store to accept an upload, or off to open without the store.
    #[serde(with = "SecondsOrOff")]
    pub connect_timeout: Option<Duration>,
}

impl Default for S3Options {
    fn default() -> Self {
        Self {
            endpoint: None,
            region: None,
            access_key_id: None,
            secret_access_key: None,
            session_token: None,
            connect_timeout: Some(CONNECT_TIMEOUT),
        }
    }
}

/// Leaves out the keys.
impl fmt::Debug for S3Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("S3Options");
        shown.field("endpoint", &self.endpoint).field("region", &self.region).finish_non_exhaustive()
    }
}

fn config(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

#[cfg(not(feature = "s3"))]
fn unbuilt() -> Error {
    config("this build of Millpond has no S3; build it with `--features s3`")
}

pub(super) fn is_url(path: &str) -> bool {
    path.starts_with(SCHEME)
}

/// The bucket of an `s3://` path, and what follows it.
fn split(url: &str) -> (&str, &str) {
    let rest = &url[SCHEME.len()..];
    rest.split_once('/').unwrap_or((rest, ""))
}

impl S3Options {
    /// Whether no option is set. Printed settings then leave them all out.
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Refuses what cannot work with `path`, without opening a connection.
    pub(super) fn check(&self, path: &Template, is_folder: bool, rolling: &Rolling) -> Result<()> {
        let fixed = path.prefix();
        if !is_url(fixed) {
            return self
                .is_default()
                .then_some(())
                .ok_or_else(|| config("the S3 options need a path that starts with s3://"));
        }
        let (bucket, prefix) = split(fixed);
        let folders = prefix.rsplit_once('/').map(|(folders, _)| folders);
        let is_name = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        let problem = if bucket.contains('@') {
            return Err(config("an s3:// path has no login; set access_key_id and secret_access_key"));
        } else if !path.is_literal() && !fixed[SCHEME.len()..].contains('/') {
            "must name one bucket for all records"
        } else if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) || !bucket.chars().all(is_name) {
            "does not start with a bucket's name, as in s3://bucket/prefix/"
        } else if !is_folder {
            "must end in /, since an object cannot be appended to and rolled ones get names of their own"
        } else if folders
            .is_some_and(|folders| folders.split('/').any(|name| matches!(name, "" | "." | "..")))
        {
            "has a part that is empty, `.` or `..`"
        } else if rolling.max_file_bytes > MAX_OBJECT_BYTES {
            "takes no max_file_bytes above 64GiB"
        } else if self.access_key_id.is_some() != self.secret_access_key.is_some() {
            "needs both access_key_id and secret_access_key, or neither"
        } else {
            #[cfg(feature = "s3")]
            return self.endpoint.as_deref().map_or(Ok(()), |url| address::parse_endpoint(url).map(drop));
            #[cfg(not(feature = "s3"))]
            return Err(unbuilt());
        };
        Err(config(format!("the path {path:?} {problem}")))
    }

    /// Opens the folder `root`, and proves that an object can be made in it.
    #[cfg(feature = "s3")]
    pub(super) fn open(&self, root: &str, log: &Logger) -> Result<Box<dyn Store>> {
        let (bucket, prefix) = self.locate(root, log)?;
        let mut uploads = upload::Uploads::new(bucket, prefix);
        if let Some(timeout) = self.connect_timeout {
            uploads.probe(timeout).map_err(super::disk::at_open)?;
        }
        Ok(Box::new(uploads))
    }

    /// Reads what the folder `root` holds. This call makes no request.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    #[cfg(feature = "s3")]
    pub(super) fn contents(&self, root: &str, log: &Logger) -> Result<Box<dyn Contents>> {
        let (bucket, prefix) = self.locate(root, log)?;
        let timeout = self.connect_timeout.unwrap_or(CONNECT_TIMEOUT);
        Ok(Box::new(reader::Reader { bucket, prefix, timeout }))
    }

    /// The client of the bucket of `root`, and the folder in it, which is empty or ends in `/`.
    #[cfg(feature = "s3")]
    pub(super) fn locate(&self, root: &str, log: &Logger) -> Result<(bucket::Bucket, String)> {
        let (name, folder) = split(root);
        let prefix = folder.split_terminator('/').map(|name| format!("{name}/")).collect();
        Ok((bucket::Bucket::new(self, name, log)?, prefix))
    }

    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    #[cfg(not(feature = "s3"))]
    pub(super) fn contents(&self, _: &str, _: &Logger) -> Result<Box<dyn Contents>> {
        Err(unbuilt())
    }

    #[cfg(not(feature = "s3"))]
    pub(super) fn open(&self, _: &str, _: &Logger) -> Result<Box<dyn Store>> {
        Err(unbuilt())
    }
}
