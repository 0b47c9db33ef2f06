//! The delivery keys of the agent file.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::mqtt;
use crate::queue::Saved;
use crate::secret::Secret;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The agent's name, for the envelope.
    pub agent: Arc<str>,
    pub max_dispatch_threads: usize,
    pub max_queue_size: u64,
    /// How long copies of delivered messages are kept.
    pub journal: Option<Duration>,
    /// Every destination in the file, in use or not: one may still have queued messages.
    pub destinations: Vec<Destination>,
    /// By notification. A queued message follows today's policy, or the default if there is none.
    pub policies: BTreeMap<Arc<str>, Policy>,
}

impl Settings {
    pub fn new(agent: Arc<str>) -> Self {
        Self {
            agent,
            max_dispatch_threads: 16,
            max_queue_size: 4 << 30,
            journal: None,
            destinations: Vec::new(),
            policies: BTreeMap::new(),
        }
    }

    /// Enough to look at and act on a stopped agent's queue, when its file cannot be loaded.
    pub fn standing_in(agent: Arc<str>, saved: &Saved) -> Self {
        let streams = saved.ledger.streams.iter().map(|stream| &stream.destination);
        let lanes = saved.lanes.iter().filter_map(|(_, lane)| lane.kind.destination());
        let names: BTreeSet<_> = saved.sessions.keys().chain(streams).chain(lanes).collect();
        let nowhere =
            mqtt::Endpoint { scheme: mqtt::Scheme::Mqtt, host: "unknown".into(), port: 0, resource: Secret::new("") };
        let destination = |name: &Arc<str>| Destination::new(name.clone(), mqtt::Settings::new(nowhere.clone()));
        Self { destinations: names.into_iter().map(destination).collect(), ..Self::new(agent) }
    }

    pub fn policy(&self, notification: &str) -> &Policy {
        static DEFAULT: Policy = Policy::DEFAULT;
        self.policies.get(notification).unwrap_or(&DEFAULT)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Destination {
    pub name: Arc<str>,
    /// An enabled notification sends here.
    pub in_use: bool,
    pub mqtt: mqtt::Settings,
    pub status_topic: Option<String>,
    pub in_doubt: InDoubt,
    pub max_queue_size: Option<u64>,
    /// PUBLISH packets a second.
    pub max_rate: Option<NonZeroU32>,
    pub resource_monitor: Option<ResourceMonitor>,
    pub receipts: Option<Receipts>,
    pub signer: Option<mqtt::Signer>,
}

impl Destination {
    pub fn new(name: Arc<str>, mqtt: mqtt::Settings) -> Self {
        Self {
            name,
            in_use: true,
            mqtt,
            status_topic: None,
            in_doubt: InDoubt::Resend,
            max_queue_size: None,
            max_rate: None,
            resource_monitor: None,
            receipts: None,
            signer: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InDoubt {
    Resend,
    Hold,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceMonitor {
    /// A program and its arguments, run with no shell.
    pub command: Vec<String>,
    /// The folder of the file that names the command.
    pub directory: PathBuf,
    pub every: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Receipts {
    pub topic: String,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub max_retries: Option<u32>,
    pub retry_interval: Duration,
    /// `None` is `Stop` for an EOIO message and `Fail` for any other.
    pub on_retry_failure: Option<OnRetryFailure>,
    pub suspend_on_error: bool,
    pub resend_failed: Option<Duration>,
    pub lifetime: Option<Duration>,
    pub keep_failed: Option<Duration>,
    pub keep_expired: Option<Duration>,
    pub errors_to: Option<String>,
    pub bundle: Option<Bundle>,
}

impl Policy {
    pub const DEFAULT: Self = Self {
        max_retries: None,
        retry_interval: Duration::from_secs(10),
        on_retry_failure: None,
        suspend_on_error: false,
        resend_failed: Some(Duration::from_secs(300)),
        lifetime: None,
        keep_failed: None,
        keep_expired: None,
        errors_to: None,
        bundle: None,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnRetryFailure {
    Stop,
    Suspend,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bundle {
    pub max_messages: usize,
    pub max_wait: Duration,
}
