//! What commands ask of an agent, running or stopped, and what it answers.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Tapped;
use super::names::Names;
use crate::delivery::{self, Act, Author, Census, CensusStep, Selection, Step};
use crate::queue::{Entry, SpaceLevel};
use crate::source::Health;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    /// The newest reading of every tag.
    Values,
    /// One step of a listing, or of an act.
    Select(Box<Selection>, Option<Act>),
    /// Like `Select`, to resubmit with a corrected copy, which is in Base64.
    Correct(Box<Selection>, Act, String),
    /// One step of a census. For a reroute it names the checksum of the agent file, which the agent must have loaded.
    Count {
        census: Box<Census>,
        reroute: Option<u32>,
    },
    History,
    /// The names in the agent file, if that could be loaded.
    Names,
    /// Adds a line to the history, with a number of messages.
    Record(Author, u64),
    Pause {
        notification: Option<String>,
        author: Author,
    },
    Resume {
        notification: Option<String>,
        new_stream: bool,
        author: Author,
    },
    /// Answered with a stream of [`Tapped`] lines.
    Tap,
}

impl Request {
    pub fn changes_nothing(&self) -> bool {
        matches!(
            self,
            Self::Status
                | Self::Values
                | Self::Select(_, None)
                | Self::Count { .. }
                | Self::History
                | Self::Names
                | Self::Tap
        )
    }
}

/// The reply to a request that changes the queue comes after its commit.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Status(Box<Status>),
    Values(Vec<Tapped>),
    Step(Step),
    /// For a reroute, with the checksum of the routes that it tells of.
    Counted {
        step: CensusStep,
        routing: Option<u32>,
    },
    History(Vec<Entry>),
    Names(Option<Names>),
    Resumed {
        new_streams: u64,
    },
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
    /// What was wrong with the agent file at the last reload.
    pub refused_reload: Option<String>,
    pub commits: CommitTimes,
    pub room: SpaceLevel,
    /// Firings that were withheld for want of room, since the agent started.
    pub missed: u64,
    #[serde(flatten)]
    pub delivery: delivery::Status,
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

/// How long commits have taken since the agent started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CommitTimes {
    pub count: u64,
    pub seconds: f64,
    /// How many took no longer than each of [`Self::BOUNDS`], and longer than the one before.
    pub buckets: [u64; 8],
}

impl CommitTimes {
    pub const BOUNDS: [f64; 8] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0];

    pub fn add(&mut self, took: Duration) {
        self.count += 1;
        self.seconds += took.as_secs_f64();
        if let Some(bucket) = Self::BOUNDS.iter().position(|&bound| took.as_secs_f64() <= bound) {
            self.buckets[bucket] += 1;
        }
    }
}
