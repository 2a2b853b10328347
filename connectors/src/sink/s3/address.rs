//! The URL that the requests for a bucket go to, when the store is not Amazon's.

use millpond_core::Result;
use reqwest::Url;

use crate::sink::errors::config;

pub(super) fn parse_endpoint(endpoint: &str) -> Result<Url> {
    if endpoint.contains('@') {
        return Err(config("the endpoint cannot hold a login; set access_key_id and secret_access_key"));
    }
    let is_plain = endpoint.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/.-_[]%~".contains(&byte));
    let has_scheme = ["http://", "https://"].iter().any(|scheme| endpoint.starts_with(scheme));
    let url = Url::parse(endpoint).ok().filter(|_| is_plain && has_scheme && !endpoint.contains(":///"));
    url.ok_or_else(|| config(format!("the endpoint {endpoint:?} is not a URL such as https://host:9000")))
}

pub(super) struct BucketAddress {
    /// An object's URL is this URL, a `/` and the object's key.
    pub url: String,
    /// Whether the store could read another bucket's name from the URL. It could take one from the endpoint's
    /// own path, or from the key if it does not look for the bucket in the host name.
    pub is_ambiguous: bool,
}

impl BucketAddress {
    pub(super) fn new(endpoint: &str, bucket: &str, is_virtual_hosted: bool) -> Result<Self> {
        let url = parse_endpoint(endpoint)?;
        let (endpoint, path) = (endpoint.trim_end_matches('/'), url.path().trim_end_matches('/'));
        let names_bucket = path.rsplit('/').next() == Some(bucket)
            || url
                .domain()
                .and_then(|host| host.strip_prefix(bucket))
                .is_some_and(|rest| rest.starts_with('.'));
        Ok(if is_virtual_hosted && names_bucket {
            Self { url: endpoint.into(), is_ambiguous: true }
        } else if is_virtual_hosted && url.domain().is_some() {
            Self { url: endpoint.replacen("://", &format!("://{bucket}."), 1), is_ambiguous: true }
        } else {
            // A bucket's name cannot be put in front of an IP address.
            Self { url: format!("{endpoint}/{bucket}"), is_ambiguous: !path.is_empty() }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bucket_is_in_the_url_exactly_once() {
        for (endpoint, is_virtual_hosted, url) in [
            ("https://s3.example.com/", false, "https://s3.example.com/lake"),
            ("https://example.com/storage/s3", false, "https://example.com/storage/s3/lake"),
            ("https://s3.example.com:9000", true, "https://lake.s3.example.com:9000"),
            ("https://lakes.example.com", true, "https://lake.lakes.example.com"),
            ("https://lake.s3.example.com/", true, "https://lake.s3.example.com"),
            ("http://127.0.0.1:9000/lake", true, "http://127.0.0.1:9000/lake"),
            ("http://127.0.0.1:9000", true, "http://127.0.0.1:9000/lake"),
            ("http://[::1]:9000", true, "http://[::1]:9000/lake"),
        ] {
            assert_eq!(BucketAddress::new(endpoint, "lake", is_virtual_hosted).unwrap().url, url);
        }
    }
}
