//! What is queued, what blocks and why: for `status`, and for each destination's `status_topic`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::lane::{Entry, Lane, State};
use super::outlet::{Outlet, announcement};
use super::{Dispatch, Settings, receipt};
use crate::mqtt::Refusal;
use crate::queue::{Age, Hold, LaneKind, QueueName, Room};
use crate::words;

const ANNOUNCE_EVERY: Age = 500;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub queues: BTreeMap<QueueName, u64>,
    pub queue_bytes: u64,
    pub max_queue_size: u64,
    /// How long the oldest message has been in the main queue.
    pub oldest_seconds: Option<u64>,
    pub paused: bool,
    /// By notification, why its delivery is held.
    pub held: BTreeMap<Arc<str>, String>,
    pub blocked: Vec<Blocked>,
    pub destinations: Vec<DestinationStatus>,
}

impl Status {
    pub fn count(&self, queue: QueueName) -> u64 {
        self.queues.get(&queue).copied().unwrap_or(0)
    }

    /// To all destinations, since the agent started.
    pub fn delivered(&self) -> u64 {
        self.destinations.iter().map(|destination| destination.delivered).sum()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blocked {
    pub uuid: Uuid,
    pub notification: Arc<str>,
    pub destination: Arc<str>,
    pub topic: Arc<str>,
    pub eoio: bool,
    pub reason: String,
    pub attempts: u32,
    /// How many messages wait behind it.
    pub behind: u64,
    /// What to do, with AGENT for the agent.
    pub advice: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DestinationStatus {
    pub name: Arc<str>,
    pub url: String,
    pub connected: bool,
    pub problem: Option<String>,
    pub queued: u64,
    /// Since the agent started.
    pub delivered: u64,
    pub failed_attempts: u64,
    pub dropped: u64,
    /// Of those delivered, the ones for which the broker said that it had no subscriber, and the topic of the last.
    #[serde(default)]
    pub no_subscribers: u64,
    pub no_subscribers_topic: Option<Arc<str>>,
}

impl DestinationStatus {
    pub fn lack_of_subscribers(&self) -> Option<String> {
        let (count, topic) = (words::count(self.no_subscribers, "message"), self.no_subscribers_topic.as_ref()?);
        Some(format!("the broker had no subscriber for {count}, the last on {topic}"))
    }
}

impl Dispatch {
    pub fn status(&self) -> Status {
        let mut queues: BTreeMap<QueueName, u64> = QueueName::ALL.map(|name| (name, 0)).into();
        for lane in self.backlog.lanes().values() {
            *queues.entry(lane.kind().queue()).or_default() += lane.totals.count;
        }
        let oldest =
            self.backlog.main().filter_map(|(_, lane)| Some(lane.head().values().next()?.record.created)).min();
        let (ledger, queued) = (self.backlog.ledger(), self.queued_by_destination());
        Status {
            queues,
            queue_bytes: self.backlog.stored(),
            max_queue_size: self.settings.max_queue_size,
            oldest_seconds: oldest.map(|created| self.backlog.age().saturating_sub(created) / 1000),
            paused: ledger.paused,
            held: ledger.holds.iter().map(|(name, hold)| (name.clone(), describe(hold))).collect(),
            blocked: self.blocked().collect(),
            destinations: self.outlets.iter().map(|outlet| self.destination_status(outlet, &queued)).collect(),
        }
    }

    fn destination_status(&self, outlet: &Outlet, queued: &BTreeMap<Arc<str>, u64>) -> DestinationStatus {
        let name = &outlet.destination.name;
        DestinationStatus {
            name: name.clone(),
            url: outlet.destination.mqtt.endpoint.to_string(),
            connected: outlet.is_online(),
            problem: outlet.session.problem().map(Into::into),
            queued: queued.get(name).copied().unwrap_or(0),
            delivered: outlet.delivered,
            failed_attempts: outlet.failed_attempts,
            no_subscribers: outlet.unheard,
            no_subscribers_topic: outlet.unheard_topic.clone(),
            dropped: self.backlog.ledger().dropped.get(name).copied().unwrap_or(0),
        }
    }

    /// The destinations that have messages in the main queue.
    pub(super) fn queued_by_destination(&self) -> BTreeMap<Arc<str>, u64> {
        let in_order = self.backlog.ledger().streams.iter().map(|stream| (&stream.destination, stream.queued));
        let parallel =
            self.backlog.main().filter_map(|(_, lane)| Some((lane.kind().destination()?, lane.totals.count)));
        let mut queued = BTreeMap::new();
        for (name, count) in in_order.chain(parallel).filter(|(_, count)| *count > 0) {
            *queued.entry(name.clone()).or_default() += count;
        }
        queued
    }

    /// Refuses settings that lack a destination for which messages are queued.
    pub fn check_destinations(&self, settings: &Settings) -> Result<(), String> {
        let is_kept = |name: &Arc<str>| settings.destinations.iter().any(|destination| destination.name == *name);
        self.queued_by_destination().into_iter().find(|(name, _)| !is_kept(name)).map_or(Ok(()), |(name, count)| {
            Err(format!(
                "the queue holds {} for the destination {name}, which the agent file no longer has. \
                 Put it back until all is delivered, or run `plantpost queue reroute` or `plantpost queue delete` \
                 with `--destination {name}`",
                words::count(count, "message")
            ))
        })
    }

    fn blocked(&self) -> impl Iterator<Item = Blocked> {
        const WAIT: &str = "check the broker, the network and the disk; delivery resumes by itself";
        self.backlog.main().filter_map(|(id, lane)| {
            let firsts = [
                lane.head().keys().next().copied(),
                lane.unsent.first().copied(),
                lane.ready().next().map(|(at, _)| at),
            ];
            let troubles =
                firsts.into_iter().flatten().filter_map(|at| Some((at, self.trouble(lane, lane.head().get(&at)?)?)));
            let (position, (reason, advice)) =
                troubles.min().or_else(|| self.standstill(id, lane).map(|(at, reason)| (at, (reason, WAIT))))?;
            let (record, ahead) = (&lane.head()[&position].record, lane.head().range(..position).count());
            let (message, route) = (&record.message, &record.message.route);
            Some(Blocked {
                uuid: message.uuid,
                notification: message.notification.clone(),
                destination: route.destination.clone(),
                topic: route.topic.clone(),
                eoio: lane.is_eoio(),
                reason,
                attempts: record.attempts,
                behind: lane.totals.count - ahead as u64 - 1,
                advice: advice.replace("UUID", &message.uuid.to_string()),
            })
        })
    }

    /// Why a message holds up those behind it, and what to do about that.
    fn trouble(&self, lane: &Lane, entry: &Entry) -> Option<(String, &'static str)> {
        const RESUME: &str = "run `plantpost resume AGENT` when it may go on";
        const REROUTE: &str = "correct the agent file, then run `plantpost queue reroute AGENT --all`";
        const CONSUME: &str = "subscribe the consumer to this topic, or start the consumer; delivery resumes by itself";
        const DECIDE: &str = "if the consumer lacks it, run `plantpost queue retry AGENT UUID`; \
                              if it has it, `plantpost queue skip AGENT UUID`";
        const FIX: &str = "remove the cause and run `plantpost queue retry AGENT`, \
                           or set the message aside with `plantpost queue skip AGENT UUID`";
        let (record, route) = (&entry.record, &entry.record.message.route);
        let Some(outlet) = self.outlet_of(&record.message).map(|outlet| &self.outlets[outlet]) else {
            return Some((format!("the agent file has no destination {}", route.destination), REROUTE));
        };
        if let Some(hold) = self.backlog.ledger().holds.get(&record.message.notification) {
            return (lane.is_eoio() || *hold != Hold::Paused).then(|| (describe(hold), RESUME));
        }
        if record.message.is_lost() {
            return Some((record.last_error.as_deref()?.into(), "run `plantpost queue skip AGENT UUID` to go on"));
        }
        if route.qos > outlet.highest_qos() {
            return Some((Refusal::no_such_qos(outlet.highest_qos() as u8).text, REROUTE));
        }
        if !matches!(lane.kind(), LaneKind::Eoio { .. }) {
            return None;
        }
        if let Some((stream, Some(seq))) = self.backlog.stream(route).map(|stream| (stream, stream.halted_by)) {
            return Some((receipt::halted(seq, stream.highest_sent), "run `plantpost resume AGENT --new-stream`"));
        }
        if let Some(problem) = outlet.session.connection().problem().filter(|_| !outlet.is_online() && !record.in_doubt)
        {
            return Some((problem.into(), "check the broker and the network; delivery resumes by itself"));
        }
        let accepted =
            matches!(entry.state(), State::Claimed(id) if outlet.exchange(id).is_some_and(|(it, _)| it.is_accepted()));
        let reason = record.last_error.as_deref().filter(|_| !accepted || lane.probing)?;
        let advice = if lane.probing { CONSUME } else { FIX };
        Some((reason.into(), if record.in_doubt { DECIDE } else { advice }))
    }

    /// Keeps each `status_topic` current.
    pub(super) fn announce(&mut self) {
        if !self.outlets.iter().any(|outlet| outlet.destination.status_topic.is_some() && outlet.is_online()) {
            return;
        }
        if self.next_announcement <= self.backlog.age() {
            self.next_announcement = self.backlog.age() + ANNOUNCE_EVERY;
            let blocked = if self.blocked().next().is_some() { "blocked" } else { "online" };
            let state = if self.room() == Room::Enough { blocked } else { "full" };
            for outlet in self.outlets.iter_mut().filter(|outlet| outlet.announced != state && outlet.is_online()) {
                let Some(topic) = &outlet.destination.status_topic else { continue };
                outlet.announced = state;
                if let Err(refusal) = outlet.session.connection_mut().announce(announcement(topic, state)) {
                    tracing::warn!(
                        destination = &*outlet.destination.name,
                        "`status_topic` cannot be used: {}",
                        refusal.text
                    );
                }
            }
        }
        self.wake_at(self.next_announcement);
    }
}

fn describe(hold: &Hold) -> String {
    match hold {
        Hold::Paused => "its notification is paused".into(),
        Hold::Suspended { reason, .. } => format!("delivery is suspended: {reason}"),
    }
}
