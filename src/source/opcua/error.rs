//! What goes wrong, divided by what happens next.

use opcua::types::StatusCode;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The connection is gone. The session may live on.
    #[error("{0}")]
    Lost(String),
    /// The server ended the connection, and said why.
    #[error("the server closed the connection with {}{}", status_name(*.0), remark(.1))]
    Dismissed(StatusCode, String),
    /// One request failed. The connection is sound.
    #[error("the server answered {}", status_name(*.0))]
    Fault(StatusCode),
    /// Somebody has to act, and the text says how.
    #[error("{0}")]
    Refused(String),
    /// The subscription is of no more use. A new session starts afresh.
    #[error("{0}")]
    Outdated(String),
}

impl Error {
    pub(super) fn unreadable(cause: impl std::fmt::Display) -> Self {
        Self::Lost(format!("the server sent something that is not valid OPC UA ({cause})"))
    }

    pub(super) fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Dismissed(status, _) | Self::Fault(status) => Some(*status),
            _ => None,
        }
    }
}

impl From<opcua::types::Error> for Error {
    fn from(cause: opcua::types::Error) -> Self {
        Self::unreadable(cause)
    }
}

/// `None` where the server turned the request down, for callers that have another way.
pub(super) fn unless_fault<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Fault(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// `found` is what a server gave for a node, with this status. `None` if it has no such thing to give, and a
/// fault if it may give it another time.
pub(super) fn unless_absent<T>(status: StatusCode, found: T) -> Result<Option<T>, Error> {
    const ABSENT: [&str; 8] = [
        "BadAttributeIdInvalid",
        "BadNodeIdInvalid",
        "BadNodeIdUnknown",
        "BadNotImplemented",
        "BadNotReadable",
        "BadNotSupported",
        "BadServiceUnsupported",
        "BadUserAccessDenied",
    ];
    match status.is_bad() {
        false => Ok(Some(found)),
        true if ABSENT.contains(&status_name(status)) => Ok(None),
        true => Err(Error::Fault(status)),
    }
}

/// The name without the flag bits. A vendor's own code is named by its severity.
pub(super) fn status_name(status: StatusCode) -> &'static str {
    match (status.sub_code().name(), status.bits() >> 30) {
        ("Invalid", 0) => "Good",
        ("Invalid", 1) => "Uncertain",
        ("Invalid", _) => "Bad",
        (name, _) => name,
    }
}

fn remark(reason: &str) -> String {
    if reason.is_empty() { String::new() } else { format!(" ({})", reason.escape_debug()) }
}

/// Runs RSA or file work where it cannot hold up the runtime's one thread.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::unreadable)?
}
