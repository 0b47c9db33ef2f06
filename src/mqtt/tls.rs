//! TLS on rustls. The broker's certificate is always verified.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{CertificateError, ClientConfig, RootCertStore};

use super::Tls;
use super::stream::Stream;

/// Reads the files at each connection, so that a renewed certificate needs no restart.
pub async fn connect(stream: Stream, host: &str, tls: &Tls) -> Result<Stream, String> {
    let name = ServerName::try_from(host.to_owned()).map_err(|_| format!("{host} is not a valid host name"))?;
    let connector = tokio_rustls::TlsConnector::from(Arc::new(tls.load()?));
    Ok(Box::new(connector.connect(name, stream).await.map_err(|cause| describe(&cause))?))
}

impl Tls {
    /// Reads the files, and says what is wrong with them.
    pub fn check(&self) -> Result<(), String> {
        self.load().map(drop)
    }

    fn load(&self) -> Result<ClientConfig, String> {
        let mut roots = RootCertStore::empty();
        let (usable, _) = roots.add_parsable_certificates(match &self.ca_file {
            Some(path) => certificates("ca_file", path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if usable == 0 {
            return Err("there is no root certificate to trust: install the system's, or set `ca_file`".into());
        }
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small and cross-compiles simply")]
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(|cause| cause.to_string())?;
        let builder = builder.with_root_certificates(roots);
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let key = read_pem("key_file", key, "an unencrypted private key", |pem| {
                    PrivateKeyDer::from_pem_slice(pem).ok()
                })?;
                let paired = builder.with_client_auth_cert(certificates("cert_file", chain)?, key);
                paired.map_err(|cause| format!("`cert_file` and `key_file` cannot be used together: {cause}"))?
            }
        };
        config.alpn_protocols = self.alpn.iter().map(|name| name.clone().into_bytes()).collect();
        Ok(config)
    }
}

fn certificates(key: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    read_pem(key, path, "a certificate", |pem| {
        CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|found| !found.is_empty())
    })
}

/// The error never quotes the file.
pub fn read_pem<T>(key: &str, path: &Path, what: &str, parse: impl Fn(&[u8]) -> Option<T>) -> Result<T, String> {
    let pem = std::fs::read(path).map_err(|cause| format!("cannot read `{key}` {}: {cause}", path.display()))?;
    let pem = pem.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&pem);
    parse(pem).ok_or_else(|| format!("`{key}` {} does not hold {what} in PEM form", path.display()))
}

/// Names the cause of a failed read, write or handshake. TLS 1.3 refuses a client certificate only
/// after the handshake.
pub fn describe(error: &io::Error) -> String {
    let Some(tls) = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) else {
        return match error.kind() {
            io::ErrorKind::UnexpectedEof => "the broker closed the connection".into(),
            _ => format!("the connection broke: {error}"),
        };
    };
    match tls {
        rustls::Error::InvalidCertificate(cause) => format!("the broker's certificate {}", describe_certificate(cause)),
        rustls::Error::AlertReceived(alert) => {
            format!("the broker refused the TLS connection ({alert:?}); check `cert_file`, `key_file` and `alpn`")
        }
        rustls::Error::InvalidMessage(_) => "the broker does not speak TLS on this port; check `url`".into(),
        other => format!("TLS failed: {other}"),
    }
}

fn describe_certificate(cause: &CertificateError) -> String {
    match cause {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "was issued by an unknown CA; set `ca_file` to that CA's certificate".into()
        }
        CertificateError::ExpiredContext { .. } => {
            format!("has expired ({cause}); renew it, or correct this host's clock")
        }
        CertificateError::NotValidYetContext { .. } => format!("is not valid yet ({cause}); check this host's clock"),
        CertificateError::NotValidForNameContext { .. } => {
            format!("is for another host name ({cause}); the host in `url` must be among its alternative names")
        }
        other => format!("is not valid: {other}"),
    }
}
