//! How to reach one broker.

use std::fmt;
use std::time::Duration;

use crate::secret::Secret;
use crate::tls::Tls;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub endpoint: Endpoint,
    pub protocol: Protocol,
    /// `None` makes one from the queue's id and the destination's name.
    pub client_id: Option<String>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub tls: Tls,
    /// Whole seconds, from 1 to 65,535.
    pub keep_alive: Duration,
    /// The most exchanges that may be open at once, where that is less than the broker says.
    pub max_inflight: Option<u16>,
    /// Whether [markers](super::marker) may be used.
    pub markers: bool,
    /// How long the broker is to keep the session after a connection. `None` is for ever, as always in MQTT 3.1.1.
    pub session_expiry: Option<Duration>,
}

impl Settings {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            protocol: Protocol::V5,
            client_id: None,
            username: None,
            password: None,
            tls: Tls::default(),
            keep_alive: Duration::from_secs(15),
            max_inflight: None,
            markers: true,
            session_expiry: None,
        }
    }
}

/// A client id in the 23 letters and digits that every broker must accept, different for each `name`
/// and `owner`.
pub fn client_id(name: &str, owner: u64) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, &[&owner.to_be_bytes(), name.as_bytes()].concat());
    let letters = name.chars().filter(char::is_ascii_alphanumeric).take(7);
    letters.map(String::from).chain(digest.as_ref()[..8].iter().map(|byte| format!("{byte:02x}"))).collect()
}

/// The values are the protocol levels in CONNECT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    V311 = 4,
    V5 = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Mqtt,
    Mqtts,
    Ws,
    Wss,
}

impl Scheme {
    const ALL: [(Self, &str, u16); 4] =
        [(Self::Mqtt, "mqtt", 1883), (Self::Mqtts, "mqtts", 8883), (Self::Ws, "ws", 80), (Self::Wss, "wss", 443)];

    pub fn is_secure(self) -> bool {
        matches!(self, Self::Mqtts | Self::Wss)
    }

    pub fn is_websocket(self) -> bool {
        matches!(self, Self::Ws | Self::Wss)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub scheme: Scheme,
    /// An IPv6 address keeps its brackets.
    pub host: String,
    pub port: u16,
    /// A WebSocket's path and query. The query may hold a token.
    pub resource: Secret,
}

const FORM: &str = "write mqtt://HOST:PORT, or mqtts://, ws:// or wss://";

/// These never repeat the URL, which may hold a password.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadUrl {
    #[error("not a URL ({0}); {FORM}")]
    Malformed(#[from] url::ParseError),
    #[error("not a broker's URL; {FORM}")]
    NoBroker,
    #[error("a URL may not hold a user or a password; set `username` and `password`")]
    HoldsLogin,
    #[error("only a ws:// or wss:// URL has a path; topics are set apart from it")]
    HoldsPath,
}

impl std::str::FromStr for Endpoint {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let url = url::Url::parse(text)?;
        let known = Scheme::ALL.iter().find(|(_, name, _)| *name == url.scheme());
        let (Some(&(scheme, _, port)), Some(host)) = (known, url.host_str()) else {
            return Err(BadUrl::NoBroker);
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err(BadUrl::HoldsLogin);
        }
        let resource = &url[url::Position::BeforePath..url::Position::AfterQuery];
        if !scheme.is_websocket() && resource.len() > 1 {
            return Err(BadUrl::HoldsPath);
        }
        Ok(Self { scheme, host: host.into(), port: url.port().unwrap_or(port), resource: Secret::new(resource) })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, scheme, _) = Scheme::ALL[self.scheme as usize];
        write!(f, "{scheme}://{}:{}", self.host, self.port)
    }
}
