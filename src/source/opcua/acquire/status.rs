//! Keeps a source's [`Health`], and logs each problem when it starts.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::{Timestamp, Unit};
use tokio::sync::watch;
use tracing::{info, warn};

use crate::source::Health;
use crate::source::opcua::Node;
use crate::source::opcua::session::Session;
use crate::system::lock;
use crate::value::Quality;

/// How long a gap stays among the problems. The count of gaps stays for good.
const GAP_SHOWN: Duration = Duration::from_secs(3600);

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Connection,
    Gap,
    Heartbeat,
    Backlog,
    Terms,
    Revised,
    Tags,
    Events,
}

/// The problems of one topic. Until they have all cleared, none is logged twice.
#[derive(Default)]
struct Spell {
    lines: Vec<String>,
    since: Option<Instant>,
    logged: HashSet<String>,
}

impl Spell {
    const MOST_REMEMBERED: usize = 100;

    /// Returns the lines that are news.
    fn replace(&mut self, lines: Vec<String>) -> impl Iterator<Item = &String> {
        if lines.is_empty() || self.logged.len() > Self::MOST_REMEMBERED {
            self.logged.clear();
        }
        (self.lines, self.since) = (lines, Some(Instant::now()));
        self.lines.iter().filter(|line| self.logged.insert((*line).clone()))
    }
}

pub struct Status<'a> {
    name: &'a str,
    health: &'a watch::Sender<Health>,
    problems: Mutex<BTreeMap<Topic, Spell>>,
}

impl<'a> Status<'a> {
    pub fn new(name: &'a str, health: &'a watch::Sender<Health>) -> Self {
        Self { name, health, problems: Mutex::default() }
    }

    pub fn update(&self, change: impl FnOnce(&mut Health)) {
        self.health.send_modify(change);
    }

    /// Replaces the problems of one topic.
    pub fn set(&self, topic: Topic, lines: Vec<String>) {
        let mut problems = lock(&self.problems);
        let old_gap = problems.get_mut(&Topic::Gap).filter(|gap| gap.since.is_some_and(|at| at.elapsed() > GAP_SHOWN));
        let expired = old_gap.map(std::mem::take).is_some();
        let spell = problems.entry(topic).or_default();
        if spell.lines != lines || expired {
            spell.replace(lines).for_each(|line| warn!(source = self.name, "{line}"));
            self.update(|health| health.problems = problems.values().flat_map(|spell| &spell.lines).cloned().collect());
        }
    }

    pub fn connected(&self, session: &Session) {
        if !self.health.borrow().connected {
            info!(source = self.name, security = session.route.security(), "connected to {}", session.route.server.url);
            self.set(Topic::Connection, Vec::new());
            self.update(|health| health.connected = true);
        }
    }

    pub fn disconnected(&self, why: String) {
        self.set(Topic::Connection, vec![why]);
        self.update(|health| health.connected = false);
    }

    /// The time is given to the minute, so that a run of overflows is logged only that often.
    pub fn gap(&self, why: &str) {
        let now = Timestamp::now();
        let minute = now.round(jiff::TimestampRound::new().smallest(Unit::Minute).mode(jiff::RoundMode::Floor));
        let when = minute.unwrap_or(now).strftime("%F %H:%M UTC");
        self.set(Topic::Gap, vec![format!("changes may have been missed at {when}: {why}")]);
        self.update(|health| health.gaps += 1);
    }
}

/// What a bad quality of `node` means, and what to do about it.
pub fn explain_quality(quality: Quality, node: &Node, namespaces: &[Arc<str>]) -> String {
    let (Quality::Bad(name) | Quality::Uncertain(name)) = quality else { return "Good".into() };
    let advice = match name {
        "BadNodeIdUnknown" | "BadNodeIdInvalid" => {
            format!("the server has no node {node}. Check spelling and letter case against `plantpost browse`")
        }
        "BadNamespaceUnknown" => {
            let known: Vec<String> = namespaces.iter().skip(1).map(|uri| uri.escape_debug().to_string()).collect();
            format!("the server lacks the namespace of {node}. It has {}", known.join(", "))
        }
        "BadAttributeIdInvalid" => format!("{node} is not a variable. `plantpost browse` lists the variables below it"),
        "BadNotReadable" | "BadUserAccessDenied" => format!("this user may not read {node}"),
        "BadTooManyMonitoredItems" => {
            "the server monitors no more nodes. Divide the tags among sources, or set mode = \"poll\"".into()
        }
        "BadDecodingError" => format!("the value of {node} does not fit the server's definition of its structure"),
        "BadDataTypeIdUnknown" => format!("the server has not given the present definition of the structure in {node}"),
        "BadTypeMismatch" => format!("the value of {node} does not suit the tag's `index`, `bit`, `enum` or scaling"),
        "BadIndexRangeNoData" => format!("the array {node} is too short for `index`, which counts from 0"),
        _ => return name.into(),
    };
    format!("{name}: {advice}")
}
