//! Ed25519 signatures over a payload, carried in user properties.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};

use super::Publish;
use crate::tls::read_pem;

const SIGNATURE_TYPE: &str = "Ed25519";
/// What stands before the 32 bytes of the key in a SubjectPublicKeyInfo (RFC 8410, section 4).
const PUBLIC_KEY_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

#[derive(Clone)]
pub struct Signer(Arc<Ed25519KeyPair>);

impl Signer {
    /// Reads what `openssl genpkey -algorithm ed25519` writes.
    pub fn read(path: &Path) -> Result<Self, String> {
        read_pem("key_file", path, "an unencrypted Ed25519 private key", |pem| {
            let der = PrivatePkcs8KeyDer::from_pem_slice(pem).ok()?;
            Some(Self(Arc::new(Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok()?)))
        })
    }

    pub fn sign(&self, publish: &mut Publish) {
        let signature = BASE64_STANDARD.encode(self.0.sign(&publish.payload));
        publish.properties.extend([("signature".into(), signature), ("signature_type".into(), SIGNATURE_TYPE.into())]);
    }
}

impl PartialEq for Signer {
    fn eq(&self, other: &Self) -> bool {
        self.0.public_key().as_ref() == other.0.public_key().as_ref()
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.public_key().fmt(f)
    }
}

pub struct Verifier(UnparsedPublicKey<Vec<u8>>);

impl Verifier {
    /// Reads what `openssl pkey -pubout` writes.
    pub fn read(path: &Path) -> Result<Self, String> {
        read_pem("--verify", path, "an Ed25519 public key", |pem| {
            let der = SubjectPublicKeyInfoDer::from_pem_slice(pem).ok()?;
            Some(Self(UnparsedPublicKey::new(&ED25519, der.strip_prefix(PUBLIC_KEY_PREFIX)?.to_vec())))
        })
    }

    pub fn verify(&self, publish: &Publish) -> Result<(), &'static str> {
        let signature = publish.property("signature").ok_or("it is not signed")?;
        let signature = BASE64_STANDARD.decode(signature).map_err(|_| "its signature is not Base64")?;
        self.0.verify(&publish.payload, &signature).map_err(|_| "its signature does not match the key")
    }
}
