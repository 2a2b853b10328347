//! Signs requests with `ring` in a build that has the Delta kernel.
//!
//! The kernel enables object_store's other provider, aws-lc, which would then be the default. That provider
//! is built without optimisation, and every byte of an upload has to be hashed.

use object_store::client::{
    CryptoProvider, DigestAlgorithm, DigestContext, HmacContext, Signer, SigningAlgorithm,
};
use object_store::{Error, Result};
use ring::{digest, hmac};

#[derive(Debug)]
pub(super) struct RingProvider;

fn unsupported(algorithm: impl std::fmt::Debug) -> Error {
    Error::NotSupported { source: format!("S3 has no use for {algorithm:?}").into() }
}

impl CryptoProvider for RingProvider {
    fn digest(&self, algorithm: DigestAlgorithm) -> Result<Box<dyn DigestContext>> {
        let DigestAlgorithm::Sha256 = algorithm else { return Err(unsupported(algorithm)) };
        Ok(Box::new(RingDigest { context: digest::Context::new(&digest::SHA256), result: None }))
    }

    fn hmac(&self, algorithm: DigestAlgorithm, secret: &[u8]) -> Result<Box<dyn HmacContext>> {
        let DigestAlgorithm::Sha256 = algorithm else { return Err(unsupported(algorithm)) };
        let context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret));
        Ok(Box::new(RingHmac { context, result: None }))
    }

    fn sign(&self, algorithm: SigningAlgorithm, _: &[u8]) -> Result<Box<dyn Signer>> {
        Err(unsupported(algorithm))
    }
}

struct RingDigest {
    context: digest::Context,
    /// Kept here because `finish` returns a reference to it.
    result: Option<digest::Digest>,
}

impl DigestContext for RingDigest {
    fn update(&mut self, data: &[u8]) {
        self.context.update(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        Ok(digest::Digest::as_ref(self.result.insert(self.context.clone().finish())))
    }
}

struct RingHmac {
    context: hmac::Context,
    /// Kept here because `finish` returns a reference to it.
    result: Option<hmac::Tag>,
}

impl HmacContext for RingHmac {
    fn update(&mut self, data: &[u8]) {
        self.context.update(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        Ok(hmac::Tag::as_ref(self.result.insert(self.context.clone().sign())))
    }
}
