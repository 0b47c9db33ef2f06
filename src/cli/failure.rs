//! How a command ends badly. The statuses are those of sysexits.h.

use std::fmt::Display;
use std::process::ExitCode;

pub type Outcome = Result<(), Failure>;

#[derive(Debug)]
pub struct Failure {
    status: u8,
    text: String,
}

impl Failure {
    const GENERAL: u8 = 1;
    /// Delivery gave up. systemd does not restart the agent.
    pub const UNAVAILABLE: u8 = 69;
    /// The queue was deleted, and the agent has put it back. systemd restarts it.
    pub const IO: u8 = 74;
    /// The agent file is wrong. systemd does not restart the agent.
    pub const CONFIG: u8 = 78;

    pub fn new(status: u8, text: impl Display) -> Self {
        Self { status, text: text.to_string() }
    }

    pub fn general(text: impl Display) -> Self {
        Self::new(Self::GENERAL, text)
    }

    pub fn report(self) -> ExitCode {
        if !self.text.is_empty() {
            super::logging::say(&format!("{}\n", self.text));
        }
        ExitCode::from(self.status)
    }
}

/// A reader that has gone, as in `| head`, is no failure.
impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::BrokenPipe => Self::new(0, ""),
            _ => Self::general(error),
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}
