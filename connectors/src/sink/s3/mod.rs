//! The store for a prefix in an S3 bucket.
//!
//! The options exist in every build. Without the `s3` feature, checking such a path is an error.

#[cfg(feature = "s3")]
mod address;
#[cfg(feature = "s3")]
mod bucket;
#[cfg(feature = "s3")]
mod failure;
mod options;
#[cfg(feature = "s3")]
mod reader;
#[cfg(feature = "s3")]
mod replies;
#[cfg(feature = "delta")]
mod signing;
#[cfg(feature = "s3")]
mod upload;

use millpond_core::{Logger, Result};

#[cfg(feature = "delta")]
pub(super) use self::bucket::Bucket;
pub use self::options::S3Options;
pub(super) use self::options::is_url;
use super::store::{Store, StoreReader};

/// The most memory that one object takes while it is written: its parts in flight, and the next part.
pub(super) const UPLOAD_BYTES: u64 = 48 << 20;

impl S3Options {
    /// Opens the folder `root`, and checks that an object can be created in it.
    #[cfg(feature = "s3")]
    pub(super) fn open(&self, root: &str, log: &Logger) -> Result<Box<dyn Store>> {
        let (bucket, prefix) = self.locate(root, log)?;
        let mut uploads = upload::Uploads::new(bucket, prefix);
        if let Some(timeout) = self.connect_timeout {
            uploads.probe(timeout).map_err(super::disk::at_open)?;
        }
        Ok(Box::new(uploads))
    }

    /// Returns a reader of the folder `root`. This call makes no request.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    #[cfg(feature = "s3")]
    pub(super) fn contents(&self, root: &str, log: &Logger) -> Result<Box<dyn StoreReader>> {
        let (bucket, prefix) = self.locate(root, log)?;
        let timeout = self.connect_timeout.unwrap_or(options::CONNECT_TIMEOUT);
        Ok(Box::new(reader::BucketReader { bucket, prefix, timeout }))
    }

    /// Returns the client for the bucket of `root`, and the prefix in that bucket, which is empty or ends in
    /// `/`.
    #[cfg(feature = "s3")]
    pub(super) fn locate(&self, root: &str, log: &Logger) -> Result<(bucket::Bucket, String)> {
        let (name, folder) = options::split(root);
        let prefix = folder.split_terminator('/').map(|name| format!("{name}/")).collect();
        Ok((bucket::Bucket::new(self, name, log)?, prefix))
    }

    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    #[cfg(not(feature = "s3"))]
    pub(super) fn contents(&self, _: &str, _: &Logger) -> Result<Box<dyn StoreReader>> {
        Err(options::missing_feature())
    }

    #[cfg(not(feature = "s3"))]
    pub(super) fn open(&self, _: &str, _: &Logger) -> Result<Box<dyn Store>> {
        Err(options::missing_feature())
    }
}
