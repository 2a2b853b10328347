//! The options for a path that starts with `s3://`, and the checks of such a path.

use std::fmt;
use std::time::Duration;

use millpond_core::settings::{Notation, Optional, SecondsOrOff, Secret};
use millpond_core::{Result, Template};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sink::errors::config;
use crate::sink::rolling::Rolling;

const SCHEME: &str = "s3://";
/// The largest file that may be asked for. It stays below the limit of 10,000 parts for an object.
const MAX_OBJECT_BYTES: u64 = 64 << 30;
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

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

/// The debug form leaves out the keys, which are secret.
impl fmt::Debug for S3Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("S3Options");
        shown.field("endpoint", &self.endpoint).field("region", &self.region).finish_non_exhaustive()
    }
}

#[cfg(not(feature = "s3"))]
pub(super) fn missing_feature() -> millpond_core::Error {
    config("this build of Millpond has no S3; build it with `--features s3`")
}

pub(in crate::sink) fn is_url(path: &str) -> bool {
    path.starts_with(SCHEME)
}

/// Splits an `s3://` path into its bucket and the rest.
pub(super) fn split(url: &str) -> (&str, &str) {
    let rest = &url[SCHEME.len()..];
    rest.split_once('/').unwrap_or((rest, ""))
}

impl S3Options {
    /// Whether no option is set. Printed settings then leave them all out.
    pub(in crate::sink) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Refuses options that cannot work with `path`, without opening a connection.
    pub(in crate::sink) fn check(&self, path: &Template, is_folder: bool, rolling: &Rolling) -> Result<()> {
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
            return Err(config("an s3:// path cannot hold a login; set access_key_id and secret_access_key"));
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
            return self
                .endpoint
                .as_deref()
                .map_or(Ok(()), |url| super::address::parse_endpoint(url).map(drop));
            #[cfg(not(feature = "s3"))]
            return Err(missing_feature());
        };
        Err(config(format!("the path {path:?} {problem}")))
    }
}
