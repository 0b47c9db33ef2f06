//! What the agent file says of an OPC UA source.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use super::Node;
use crate::catalog::TagIndex;
use crate::secret::Secret;
use crate::source::tag;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub server: Server,
    pub mode: Mode,
    /// Values that the server is asked to keep for each node between two publishes.
    pub queue_size: u32,
    pub shared: tag::Shared,
    pub tags: Arc<[Tag]>,
    pub events: Vec<Events>,
}

/// One subscription to events and alarms.
#[derive(Clone, Debug, PartialEq)]
pub struct Events {
    /// The type of its documents.
    pub name: Arc<str>,
    /// The object that notifies of them.
    pub node: Node,
    /// `None` takes every type.
    pub kind: Option<Node>,
    /// Each field of a document, and its browse path with `/` between the steps.
    pub fields: Vec<(Arc<str>, String)>,
    /// How many of them the server is asked to keep for the agent.
    pub queue_size: u32,
}

impl Settings {
    pub fn poll_of(&self, tag: TagIndex) -> Duration {
        self.shared.poll_of(&self.tags[tag].common)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tag {
    pub node: Node,
    pub common: tag::Settings,
}

impl Tag {
    /// Why a tag cannot be written. Writing part of a node would undo what the PLC does to the rest of it.
    pub fn unwritable(common: &tag::Settings) -> Option<String> {
        let conversion = &common.conversion;
        (conversion.index.is_some() || conversion.bit.is_some() || !conversion.is_reversible()).then(|| {
            format!("`{}` is written, so it takes a whole node and no `index`, `bit`, `enum` or scaling", common.name)
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Subscribe,
    Poll,
}

/// How to reach a server and log in.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub url: Url,
    pub security: Security,
    /// False signs without encrypting.
    pub encrypt: bool,
    pub user: User,
    /// In place of the client certificate that the agent makes.
    pub client: Option<KeyFiles>,
    pub allow_clear_password: bool,
    pub check_certificate_dates: bool,
    /// For connecting, and for each request.
    pub timeout: Duration,
    /// How long the server is asked to keep the session and the subscription without a link.
    pub session_timeout: Duration,
}

impl Server {
    /// Anonymous, signed and encrypted.
    pub fn at(url: Url) -> Self {
        Self {
            url,
            security: Security::Strongest,
            encrypt: true,
            user: User::Anonymous,
            client: None,
            allow_clear_password: false,
            check_certificate_dates: true,
            timeout: Duration::from_secs(5),
            session_timeout: Duration::from_secs(300),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Security {
    /// Of the policies that are not deprecated.
    Strongest,
    None,
    /// The last part of the policy's URI.
    Policy(&'static str),
}

impl Security {
    /// What `security` may say.
    pub const WORDS: &[(&str, Self)] = &[
        ("strongest", Self::Strongest),
        ("none", Self::None),
        ("Aes256Sha256RsaPss", Self::Policy("Aes256_Sha256_RsaPss")),
        ("Basic256Sha256", Self::Policy("Basic256Sha256")),
        ("Aes128Sha256RsaOaep", Self::Policy("Aes128_Sha256_RsaOaep")),
        ("Basic256", Self::Policy("Basic256")),
        ("Basic128Rsa15", Self::Policy("Basic128Rsa15")),
    ];
}

#[derive(Clone, Debug, PartialEq)]
pub enum User {
    Anonymous,
    Password { username: String, password: Secret },
    Certificate(KeyFiles),
}

/// A certificate (DER or PEM) and its RSA key (PEM).
#[derive(Clone, Debug, PartialEq)]
pub struct KeyFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// `opc.tcp://host:port/path`. It never holds a password.
#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    text: String,
    address: String,
}

impl Url {
    /// `host:port`, which is dialled whatever the server advertises.
    pub fn address(&self) -> &str {
        &self.address
    }
}

impl FromStr for Url {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "an OPC UA URL has the form opc.tcp://host:4840";
        let url = url::Url::parse(text).ok().filter(|url| url.scheme() == "opc.tcp").ok_or(FORM)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a user does not go in the URL: use `username` and `password`");
        }
        let host = url.host_str().filter(|host| !host.is_empty()).ok_or(FORM)?;
        Ok(Self { text: url.to_string(), address: format!("{host}:{}", url.port().unwrap_or(4840)) })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
