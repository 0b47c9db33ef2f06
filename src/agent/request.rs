//! What commands ask of an agent, running or stopped, and what it answers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::dispatch::{self, Act, Author, Selection, Step};
use crate::queue::{Entry, Room};
use crate::source::Health;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    /// One step of a listing, or of an act.
    Select(Box<Selection>, Option<Act>),
    History,
    Pause {
        notification: Option<String>,
        author: Author,
    },
    Resume {
        notification: Option<String>,
        new_stream: bool,
        author: Author,
    },
    /// Answered with a stream of [`super::Tapped`] lines.
    Tap,
}

impl Request {
    pub fn changes_nothing(&self) -> bool {
        matches!(self, Self::Status | Self::Select(_, None) | Self::History | Self::Tap)
    }
}

/// The reply to a request that changes the queue comes after its commit.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Status(Box<Status>),
    Step(Step),
    History(Vec<Entry>),
    Done,
    Refused(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Paused,
    Stopped,
    Faulty,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub agent: Arc<str>,
    pub state: State,
    pub pid: Option<u32>,
    /// Why the state is `faulty`.
    pub fault: Option<String>,
    pub room: Room,
    /// Firings that were withheld for want of room, since the agent started.
    pub missed: u64,
    #[serde(flatten)]
    pub delivery: dispatch::Status,
    pub sources: Vec<SourceStatus>,
    /// Notifications that cannot fire or acknowledge, each with the reason.
    pub notifications: Vec<(Arc<str>, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceStatus {
    pub name: Arc<str>,
    #[serde(flatten)]
    pub health: Health,
}
