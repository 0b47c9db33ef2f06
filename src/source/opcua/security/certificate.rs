//! Certificates, and the keys that go with the agent's own.

use std::fmt::{self, Display};
use std::path::Path;

use jiff::Timestamp;
use opcua::crypto::{KeySize as _, PrivateKey, X509};
use opcua::types::ByteString;
use ring::digest::{Digest, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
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
        let der = der::elements(chain).next()?;
        let x509 = X509::from_der(der).ok().filter(|x509| x509.public_key().is_ok())?;
        Some(Self { der: der.into(), x509: x509.into() })
    }

    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        Ok(Self::read_chain(path)?.0)
    }

    /// The first certificate of a file in DER or PEM, and those that follow it.
    fn read_chain(path: &Path) -> Result<(Self, Vec<Vec<u8>>), Error> {
        let bytes = std::fs::read(path).map_err(|cause| unusable(path, cause))?;
        let chain = |all: Vec<Vec<u8>>| Some((Self::parse(all.first()?)?, all[1..].to_vec()));
        let pem = || CertificateDer::pem_slice_iter(&bytes).map(|der| Some(der.ok()?.to_vec())).collect::<Option<_>>();
        let found = chain(der::elements(&bytes).map(Vec::from).collect()).or_else(|| chain(pem()?));
        found.ok_or_else(|| unusable(path, "it is not an RSA certificate in DER or PEM"))
    }

    /// The bytes as they were read or received. Only these may be hashed, signed or sent: some devices' certificates
    /// are not in strict DER, so the parsed form encodes to other bytes.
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
        hexadecimal(digest(&SHA256, &self.der))
    }

    /// What PLC engineering tools show.
    pub fn thumbprint(&self) -> String {
        hexadecimal(self.sha1())
    }

    pub(in crate::source::opcua) fn sha1(&self) -> Digest {
        digest(&SHA1_FOR_LEGACY_USE_ONLY, &self.der)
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

fn hexadecimal(hash: Digest) -> String {
    hash.as_ref().iter().map(|byte| format!("{byte:02X}")).collect()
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
    /// The certificates that follow it in its file, in DER.
    issuers: Vec<Vec<u8>>,
    pub key: PrivateKey,
    pub files: KeyFiles,
}

impl Identity {
    pub fn read(files: &KeyFiles) -> Result<Self, Error> {
        let ((certificate, issuers), key) = (Certificate::read_chain(&files.certificate)?, read_key(&files.key)?);
        let public = public_key(&key)?;
        if !certificate.der.windows(public.len()).any(|window| window == public) {
            return Err(unusable(&files.key, format_args!("it is not the key of {}", files.certificate.display())));
        }
        Ok(Self { certificate, issuers, key, files: files.clone() })
    }

    /// The certificate, and as many of its issuers as fit in `size` bytes (OPC 10000-6, 6.7.2.3).
    pub fn chain_within(&self, size: usize) -> ByteString {
        let mut chain = self.certificate.der.clone();
        for issuer in &self.issuers {
            if chain.len() + issuer.len() > size {
                break;
            }
            chain.extend(issuer);
        }
        chain.into()
    }

    /// For a server that takes no chain. `None` if there are no issuers.
    pub(super) fn without_issuers(&self) -> Option<Self> {
        let (certificate, key, files) = (self.certificate.clone(), self.key.clone(), self.files.clone());
        (!self.issuers.is_empty()).then_some(Self { certificate, issuers: Vec::new(), key, files })
    }

    /// One that is in no file, with copies of its own certificate as its issuers.
    #[cfg(test)]
    pub fn made(bits: u32, issuers: usize) -> Self {
        let key = PrivateKey::new(bits).unwrap();
        let certificate = Certificate::parse(&new_certificate(&key).unwrap()).unwrap();
        let files = KeyFiles { certificate: "made.der".into(), key: "made.key".into() };
        Self { issuers: vec![certificate.der.clone(); issuers], certificate, key, files }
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
