//! Signs requests with `ring` in a build that has the Delta kernel.
//!
//! The kernel turns on object_store's other provider, aws-lc, which would then be the default. It is built
//! without optimisation, and every byte of an upload is hashed.

use object_store::client::{
    CryptoProvider, DigestAlgorithm, DigestContext, HmacContext, Signer, SigningAlgorithm,
};
use object_store::{Error, Result};
use ring::{digest, hmac};

#[derive(Debug)]
pub(super) struct Ring;

fn unsupported(algorithm: impl std::fmt::Debug) -> Error {
    Error::NotSupported { source: format!("S3 has no use for {algorithm:?}").into() }
}

impl CryptoProvider for Ring {
    fn digest(&self, algorithm: DigestAlgorithm) -> Result<Box<dyn DigestContext>> {
        let DigestAlgorithm::Sha256 = algorithm else { return Err(unsupported(algorithm)) };
        Ok(Box::new(Digest(digest::Context::new(&digest::SHA256), None)))
    }

    fn hmac(&self, algorithm: DigestAlgorithm, secret: &[u8]) -> Result<Box<dyn HmacContext>> {
        let DigestAlgorithm::Sha256 = algorithm else { return Err(unsupported(algorithm)) };
        Ok(Box::new(Hmac(hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret)), None)))
    }

    fn sign(&self, algorithm: SigningAlgorithm, _: &[u8]) -> Result<Box<dyn Signer>> {
        Err(unsupported(algorithm))
    }
}

/// The bytes so far, and a place for the result.
struct Digest(digest::Context, Option<digest::Digest>);

impl DigestContext for Digest {
    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        Ok(digest::Digest::as_ref(self.1.insert(self.0.clone().finish())))
    }
}

struct Hmac(hmac::Context, Option<hmac::Tag>);

impl HmacContext for Hmac {
    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn finish(&mut self) -> Result<&[u8]> {
        Ok(hmac::Tag::as_ref(self.1.insert(self.0.clone().sign())))
    }
}
