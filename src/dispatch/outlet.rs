//! One destination: its session, and what dispatch remembers about it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use tracing::{info, warn};

use super::Destination;
use super::hang_ups::HangUps;
use super::poison::Poison;
use super::rate::Rate;
use super::retained::Claims;
use crate::change::Ticket;
use crate::message::Qos;
use crate::mqtt::{self, Exchange, Greeting, PacketId, Publish, Session};
use crate::queue::{Age, Change, Key, LaneId, Position, SavedExchange, SavedSession};

/// The messages of one exchange. They, and their bytes, are fixed with its packet id.
#[derive(Clone, Debug, Default)]
pub struct Cargo {
    pub lane: LaneId,
    /// In queue order, and never empty.
    pub members: Arc<[Position]>,
    pub eoio: bool,
    /// It counts towards `max_dispatch_threads`, which EOIO messages and those at QoS 0 do not.
    pub takes_thread: bool,
    pub bundled: bool,
    /// With receipts, the `settled` that it is stamped with.
    pub settled: Option<u64>,
    /// For retained messages, their topic and the `born` of the newest.
    pub retained: Option<(Arc<str>, Position)>,
    /// The broker has refused it, so by the specification it holds no copy.
    pub refused: bool,
    /// Times that a resend found the broker's window still full of other exchanges.
    pub deferrals: u32,
    /// Connections that closed while it was unanswered, and how many of those it had to itself.
    pub strikes: u32,
    pub strikes_alone: u32,
    /// Connections on which the broker got it, and gave no answer.
    pub times_ignored: u32,
    pub size: usize,
}

impl Cargo {
    pub fn first(&self) -> Key {
        Key { lane: self.lane, position: self.members[0] }
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.members.iter().map(|&position| Key { lane: self.lane, position })
    }
}

pub struct Outlet {
    pub destination: Destination,
    pub session: Session<Cargo>,
    /// The broker, protocol and client id that the session was made with, and those of the agent file.
    identity: String,
    wanted_identity: String,
    /// Exchanges on the wire that take a thread.
    pub running: usize,
    /// When non-EOIO messages last had the broker's window.
    pub turn: u64,
    /// Resting messages before this position wait no longer.
    pub woken: Position,
    /// The largest bundle worth trying, where the broker has a limit that it does not state.
    pub bundle_limit: usize,
    /// While a suspect is being tried, only one PUBLISH is unanswered at a time.
    pub on_trial: Option<PacketId>,
    pub poisons: VecDeque<Poison>,
    /// The commit that records the loss of the last session.
    pub loss: Ticket,
    /// Where the queue ended when the agent started, until the first connection is up.
    pub start: Option<Position>,
    /// See [`SavedSession::repeats_before`].
    pub repeats_before: Position,
    pub retained: Claims,
    /// The commit that records the last refusal of a retained message.
    pub retained_refusal: Ticket,
    pub hang_ups: HangUps,
    pub rate: Rate,
    pub next_attempt_count: Age,
    /// `None` while the resource monitor runs.
    pub next_monitor: Option<Age>,
    pub announced: &'static str,
    pub delivered: u64,
    /// Of those, the ones for which the broker had no subscriber, and the topic of the last.
    pub unheard: u64,
    pub unheard_topic: Option<Arc<str>>,
    pub failed_attempts: u64,
    pub last_refusal: Option<Arc<str>>,
    pub dropping: bool,
    logged_problem: Option<String>,
}

impl Outlet {
    pub fn new(destination: Destination, queue_id: u64, saved: Option<&SavedSession>, seed: u64, now: Instant) -> Self {
        let mqtt::Settings { endpoint, protocol, client_id, .. } = &destination.mqtt;
        let client_id = client_id.clone().unwrap_or_else(|| mqtt::client_id(&destination.name, queue_id));
        let path = endpoint.resource.expose().split('?').next().unwrap_or_default();
        let identity = format!("{endpoint}{} {} {client_id}", path.trim_end_matches('/'), *protocol as u8);
        let greeting = Greeting {
            client_id,
            will: destination.status_topic.as_ref().map(|topic| announcement(topic, "offline")),
            // A receipt that is lost is covered by the next, or by a resend.
            subscriptions: destination.receipts.iter().map(|it| (it.topic.clone(), Qos::AtMostOnce)).collect(),
            receive_maximum: None,
        };
        let established = saved.is_some_and(|saved| saved.established);
        let mut session = Session::new(destination.mqtt.clone(), greeting, established, now);
        session.restore_markers(saved.map(|saved| saved.markers.clone()).unwrap_or_default(), seed);
        session.enable(false);
        Self {
            destination,
            session,
            identity: saved.map_or(&identity, |saved| &saved.identity).clone(),
            wanted_identity: identity,
            running: 0,
            turn: 0,
            woken: 0,
            bundle_limit: usize::MAX,
            on_trial: None,
            poisons: VecDeque::new(),
            loss: Ticket::default(),
            start: None,
            repeats_before: saved.map_or(0, |saved| saved.repeats_before),
            retained: Claims::default(),
            retained_refusal: Ticket::default(),
            hang_ups: HangUps::default(),
            rate: Rate::default(),
            next_attempt_count: 0,
            next_monitor: Some(0),
            announced: "",
            delivered: 0,
            unheard: 0,
            unheard_topic: None,
            failed_attempts: 0,
            last_refusal: None,
            dropping: false,
            logged_problem: None,
        }
    }

    /// Returns whether the identity has changed, so that the session must be abandoned.
    pub fn adopt_identity(&mut self) -> bool {
        std::mem::replace(&mut self.identity, self.wanted_identity.clone()) != self.identity
    }

    pub fn is_online(&self) -> bool {
        self.session.window() > 0
    }

    /// The highest QoS that the broker takes, as far as is known.
    pub fn highest_qos(&self) -> Qos {
        self.session.connection().limits().map_or(Qos::ExactlyOnce, |limits| limits.qos)
    }

    pub fn exchange(&self, id: PacketId) -> Option<(&Exchange<Cargo>, &Cargo)> {
        let exchange = self.session.exchanges().get(&id)?;
        Some((exchange, exchange.cargo.as_ref()?))
    }

    /// Whether the connection would be the same with these settings.
    pub fn connects_like(&self, other: &Destination) -> bool {
        let facts =
            |to: &Destination| (to.mqtt.clone(), to.status_topic.clone(), to.receipts.clone().map(|it| it.topic));
        facts(&self.destination) == facts(other)
    }

    pub fn save(&self) -> SavedSession {
        SavedSession {
            identity: self.identity.clone(),
            established: self.session.is_established(),
            exchanges: self.session.exchanges().iter().map(|(&id, exchange)| save(id, exchange)).collect(),
            markers: self.session.markers(),
            repeats_before: self.repeats_before,
        }
    }

    pub fn begin_commit(&mut self) -> Option<Change> {
        self.session.begin_commit().then(|| Change::Session(self.destination.name.clone(), Some(self.save())))
    }

    /// Logs the connection's trouble when it changes.
    pub fn log_problem(&mut self) {
        let problem = self.session.problem();
        if problem == self.logged_problem.as_deref() {
            return;
        }
        let destination = &*self.destination.name;
        match problem {
            Some(problem) => warn!(destination, "{problem}"),
            None if self.is_online() => info!(destination, "the connection works again"),
            None => {}
        }
        self.logged_problem = problem.map(Into::into);
    }
}

pub fn announcement(topic: &str, state: &'static str) -> Publish {
    Publish { retain: true, ..Publish::new(topic, state, Qos::AtMostOnce) }
}

fn save(id: PacketId, exchange: &Exchange<Cargo>) -> SavedExchange {
    let facts = |cargo: &Cargo| (cargo.lane, cargo.members.clone(), cargo.bundled, cargo.settled);
    let (lane, members, bundled, settled) = exchange.cargo.as_ref().map(facts).unwrap_or_default();
    SavedExchange { id, qos: exchange.qos, accepted: exchange.is_past_publish(), lane, members, bundled, settled }
}
