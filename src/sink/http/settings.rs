//! How to reach one HTTP server. No error, `Debug` or `Display` here shows a secret.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::request::FIELD_PREFIX;
use crate::secret::Secret;
use crate::tls::Tls;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub endpoint: Endpoint,
    pub headers: Headers,
    pub login: Option<Login>,
    /// For the server and for `token_url` alike.
    pub tls: Tls,
    /// The environment's proxy is never used, so that the agent file alone says where records and secrets go.
    pub proxy: Option<Proxy>,
    /// For one request, from connecting to the end of the answer.
    pub timeout: Duration,
    /// Statuses that count as delivered, beside 2xx.
    pub delivered_on: Vec<u16>,
}

impl Settings {
    pub const TIMEOUT: Duration = Duration::from_secs(30);

    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            headers: Headers::default(),
            login: None,
            tls: Tls::default(),
            proxy: None,
            timeout: Self::TIMEOUT,
            delivered_on: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Login {
    Basic(Credentials),
    OAuth2(OAuth2),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Credentials {
    pub name: String,
    pub password: Secret,
}

impl Credentials {
    /// The value of an `Authorization` header.
    pub(super) fn basic(&self) -> HeaderValue {
        let encoded = BASE64_STANDARD.encode(format!("{}:{}", self.name, self.password.expose()));
        sensitive(&format!("Basic {encoded}")).expect("Base64 fits in a header")
    }
}

/// The client credentials grant of RFC 6749.
#[derive(Clone, Debug, PartialEq)]
pub struct OAuth2 {
    pub token_url: Endpoint,
    pub client: Credentials,
    pub credentials_in: CredentialsIn,
    pub scope: Option<String>,
}

/// Where a request for a token carries the client's id and secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CredentialsIn {
    Header,
    Body,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UrlError {
    #[error("not a URL ({0}); begin it with http:// or https://")]
    Malformed(#[from] url::ParseError),
    #[error("the URL must begin with http:// or https://")]
    NotHttp,
    #[error("a URL may not hold a user or a password; they have keys of their own")]
    HoldsLogin,
    #[error("no server sees what follows `#` in a URL; remove it, or write `#` as %23")]
    HoldsFragment,
    #[error("the URL is too long, or holds a character that must be percent-encoded")]
    Unsendable,
    #[error("write a proxy as http://HOST:PORT, or http://USER:PASSWORD@HOST:PORT with the password percent-encoded")]
    NotAProxy,
}

/// A URL. It is shown without its path and query, in which webhooks keep their tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    origin: String,
    pub(super) path: Secret,
    pub(super) query: Option<Secret>,
}

impl Endpoint {
    pub fn is_secure(&self) -> bool {
        self.origin.starts_with("https:")
    }
}

impl FromStr for Endpoint {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let url = Url::parse(text)?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(UrlError::NotHttp);
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(UrlError::HoldsLogin);
        }
        if url.fragment().is_some() {
            return Err(UrlError::HoldsFragment);
        }
        hyper::Uri::from_str(url.as_str()).map_err(|_| UrlError::Unsendable)?;
        Ok(Self {
            origin: url[..Position::BeforePath].into(),
            path: Secret::new(url.path()),
            query: url.query().filter(|query| !query.is_empty()).map(Secret::new),
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Proxy {
    pub(super) address: hyper::Uri,
    pub(super) login: Option<Credentials>,
}

impl FromStr for Proxy {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let is_bare = |url: &Url| url.scheme() == "http" && &url[Position::BeforePath..] == "/";
        let url = Url::parse(text).ok().filter(is_bare).ok_or(UrlError::NotAProxy)?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = (!url.username().is_empty() || url.password().is_some()).then(|| Credentials {
            name: decode(url.username()),
            password: Secret::new(decode(url.password().unwrap_or_default())),
        });
        let address = format!("http://{}", &url[Position::BeforeHost..Position::AfterPort]);
        Ok(Self { address: address.parse().map_err(|_| UrlError::NotAProxy)?, login })
    }
}

/// The user's own headers. Every value is a secret.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headers(pub(super) HeaderMap);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum HeaderError {
    #[error("a header's name is made of letters, digits and `-`")]
    BadName,
    #[error("a header's value cannot hold a line break or another control character")]
    BadValue,
    #[error("this header is empty; fill it in, or leave it out")]
    Empty,
    #[error("the agent sets this header itself")]
    Reserved,
    #[error("this header stands twice; letter case does not tell headers apart")]
    Repeated,
    #[error("there may be at most {} headers", Headers::MOST)]
    TooMany,
}

impl Headers {
    const MOST: usize = 64;
    const RESERVED: [&str; 8] = [
        "connection",
        "content-length",
        "content-type",
        "expect",
        "idempotency-key",
        "proxy-authorization",
        "transfer-encoding",
        "upgrade",
    ];

    /// Space around the value is dropped, as a server would drop it.
    pub fn add(&mut self, name: &str, value: &str) -> Result<(), HeaderError> {
        let name = HeaderName::from_str(name).map_err(|_| HeaderError::BadName)?;
        let value = sensitive(value.trim()).ok_or(HeaderError::BadValue)?;
        if Self::RESERVED.contains(&name.as_str()) || name.as_str().starts_with(FIELD_PREFIX) {
            Err(HeaderError::Reserved)
        } else if value.is_empty() {
            Err(HeaderError::Empty)
        } else if self.0.contains_key(&name) {
            Err(HeaderError::Repeated)
        } else if self.0.len() == Self::MOST {
            Err(HeaderError::TooMany)
        } else {
            self.0.insert(name, value);
            Ok(())
        }
    }
}

/// A header's value that `Debug` does not show.
pub(super) fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
