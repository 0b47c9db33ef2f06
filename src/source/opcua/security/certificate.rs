//! Certificates, and the keys that go with the agent's own.

use std::fmt::{self, Display};
use std::path::Path;

use jiff::Timestamp;
use opcua::crypto::{KeySize as _, PrivateKey, X509};
use opcua::types::ByteString;
use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;

use super::der;
use crate::source::opcua::{Error, KeyFiles};

#[derive(Clone, Debug)]
pub struct Certificate {
    der: Vec<u8>,
    x509: Box<X509>,
}

impl Certificate {
    /// The first of a chain, in DER.
    pub(crate) fn parse(chain: &[u8]) -> Option<Self> {
        let der = &chain[..chain.len() - der::split(chain)?.2.len()];
        let x509 = X509::from_der(der).ok().filter(|x509| x509.public_key().is_ok())?;
        Some(Self { der: der.into(), x509: x509.into() })
    }

    /// DER or PEM.
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let bytes = std::fs::read(path).map_err(|cause| unusable(path, cause))?;
        let certificate = Self::parse(&bytes).or_else(|| Self::parse(&CertificateDer::from_pem_slice(&bytes).ok()?));
        certificate.ok_or_else(|| unusable(path, "it is not an RSA certificate in DER or PEM"))
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }

    pub(in crate::source::opcua) fn x509(&self) -> &X509 {
        &self.x509
    }

    pub(super) fn byte_string(&self) -> ByteString {
        ByteString::from(&self.der)
    }

    pub fn application_uri(&self) -> &str {
        der::application_uri(&self.der).unwrap_or_default()
    }

    pub fn fingerprint(&self) -> String {
        self.hash(&SHA256)
    }

    /// What PLC engineering tools show.
    pub fn thumbprint(&self) -> String {
        self.hash(&SHA1_FOR_LEGACY_USE_ONLY)
    }

    fn hash(&self, algorithm: &'static Algorithm) -> String {
        digest(algorithm, &self.der).as_ref().iter().map(|byte| format!("{byte:02X}")).collect()
    }

    /// Whether `written` is the whole of either hash, in any case and with any separators.
    pub fn has_fingerprint(&self, written: &str) -> bool {
        let digits: String = written.to_uppercase().chars().filter(char::is_ascii_alphanumeric).collect();
        digits == self.fingerprint() || digits == self.thumbprint()
    }

    fn dates(&self) -> [Timestamp; 2] {
        [self.x509.not_before(), self.x509.not_after()].map(|date| {
            date.ok().and_then(|date| Timestamp::from_second(date.timestamp()).ok()).unwrap_or(Timestamp::MAX)
        })
    }

    /// Why it is not valid at `now`, to follow the words "the certificate".
    pub fn date_problem(&self, now: Timestamp) -> Option<String> {
        match self.dates() {
            [from, _] if now < from => Some(format!("is not valid until {from}")),
            [_, until] if now > until => Some(format!("expired at {until}")),
            _ => None,
        }
    }
}

/// Indented lines, for a person to compare with what the device shows.
impl Display for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, until] = self.dates();
        writeln!(f, "  subject      {}", self.x509.subject_name().escape_debug())?;
        writeln!(f, "  application  {}", self.application_uri().escape_debug())?;
        writeln!(f, "  valid        {from} to {until}")?;
        writeln!(f, "  SHA-1        {}", self.thumbprint())?;
        write!(f, "  SHA-256      {}", self.fingerprint())
    }
}

/// A certificate and its private key.
pub struct Identity {
    pub certificate: Certificate,
    pub key: PrivateKey,
    pub files: KeyFiles,
}

impl Identity {
    pub fn read(files: &KeyFiles) -> Result<Self, Error> {
        let (certificate, key) = (Certificate::read(&files.certificate)?, read_key(&files.key)?);
        let public = public_key(&key)?;
        if !certificate.der.windows(public.len()).any(|window| window == public) {
            return Err(unusable(&files.key, format_args!("it is not the key of {}", files.certificate.display())));
        }
        Ok(Self { certificate, key, files: files.clone() })
    }
}

pub(super) fn read_key(path: &Path) -> Result<PrivateKey, Error> {
    let bytes = std::fs::read(path).map_err(|cause| unusable(path, cause))?;
    PrivateKey::from_pem(&bytes).map_err(|_| unusable(path, "it is not an unencrypted RSA key in PEM"))
}

/// A new key in PEM. 2,048 bits is the one size that every policy allows.
pub(super) fn new_key() -> Result<String, Error> {
    let document = PrivateKey::new(2048).map_err(unmade)?.to_der().map_err(unmade)?;
    Ok(document.to_pem("PRIVATE KEY", Default::default()).map_err(unmade)?.to_string())
}

/// A self-signed client certificate in DER. Its URI holds a part of the key's hash, so no two agents share one.
pub(super) fn new_certificate(key: &PrivateKey) -> Result<Vec<u8>, Error> {
    let public = public_key(key)?;
    let key_id = digest(&SHA1_FOR_LEGACY_USE_ONLY, &public);
    let mark: String = key_id.as_ref()[..4].iter().map(|byte| format!("{byte:02x}")).collect();
    let mut host = opcua::crypto::hostname().unwrap_or_default();
    host.retain(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'));
    let host = if host.is_empty() { "localhost" } else { &host };
    let (name, uri) = (format!("plantpost {mark} on {host:.40}"), format!("urn:{host}:plantpost:{mark}"));
    let unsigned = der::unsigned(&public, key_id.as_ref(), &name, &uri, host);
    let mut signature = vec![0; key.size()];
    key.sign_sha256(&unsigned, &mut signature).map_err(unmade)?;
    Ok(der::signed(&unsigned, &signature))
}

fn public_key(key: &PrivateKey) -> Result<Vec<u8>, Error> {
    Ok(key.public_key_to_info().map_err(unmade)?.subject_public_key.raw_bytes().into())
}

fn unmade(cause: impl Display) -> Error {
    Error::Refused(format!("cannot make the client certificate: {cause}"))
}

pub(super) fn unusable(path: &Path, cause: impl Display) -> Error {
    Error::Refused(format!("cannot use {}: {cause}", path.display()))
}
