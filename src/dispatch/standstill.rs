//! Notices a lane of the main queue whose first message does not move, whatever the cause.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::warn;

use super::Dispatch;
use super::lane::{Entry, Lane, State};
use super::outlet::{Cargo, Outlet};
use crate::mqtt::{Exchange, Stage};
use crate::queue::{Age, LaneId, LaneKind, Position, after};

const LOOK_EVERY: Age = 500;
/// A message may stand for twice `keep_alive`, or for this if it is less.
const LONGEST_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Standstills {
    next_look: Age,
    heads: BTreeMap<LaneId, Head>,
}

#[derive(Clone, Copy)]
struct Head {
    position: Position,
    /// When it came first, or last had a good reason to wait.
    since: Age,
    is_stuck: bool,
}

impl Dispatch {
    /// It sets no deadline, because the agent has an input at least once a second.
    pub(super) fn look_for_standstills(&mut self) {
        let age = self.backlog.age();
        if age < self.standstills.next_look {
            return;
        }
        let before = std::mem::take(&mut self.standstills.heads);
        let firsts = || self.backlog.main().filter_map(|(id, lane)| Some((id, lane, lane.head().first_key_value()?)));
        let has_stood = |id, position| before.get(&id).filter(|head| head.position == position);
        // A destination's non-EOIO lanes are one queue: while one of them moves, the others wait their turn.
        let moving: Vec<_> = firsts()
            .filter(|&(id, _, (&position, _))| before.contains_key(&id) && has_stood(id, position).is_none())
            .filter_map(|(_, lane, _)| lane.kind().destination())
            .collect();
        let mut heads = BTreeMap::new();
        for (id, lane, (&position, entry)) in firsts() {
            let message = &entry.record.message;
            let Some(outlet) = self.outlet_of(message).map(|index| &self.outlets[index]) else { continue };
            let is_outranked = lane.kind().destination().is_some_and(|name| moving.contains(&name))
                || lane.is_eoio() && self.backlog.follows_another_lane(position, message);
            let stood = has_stood(id, position).filter(|_| !self.may_wait(outlet, entry, is_outranked));
            let since = stood.map_or(age, |head| head.since);
            let is_stuck = after(since, self.patience(outlet, lane, entry)) <= age;
            if is_stuck && stood.is_some_and(|head| !head.is_stuck) && entry.record.last_error.is_none() {
                let (destination, notification) = (&*outlet.destination.name, &*message.notification);
                let cause = self.cause_of_standstill(outlet, entry);
                warn!(destination, notification, uuid = %message.uuid, "a message does not move: {cause}");
            }
            heads.insert(id, Head { position, since, is_stuck });
        }
        self.standstills = Standstills { next_look: age + LOOK_EVERY, heads };
    }

    /// The agent file may ask for waits of any length, which come on top.
    fn patience(&self, outlet: &Outlet, lane: &Lane, entry: &Entry) -> Duration {
        let policy = self.settings.policy(&entry.record.message.notification);
        let asked_for = [
            policy.bundle.map(|bundle| bundle.max_wait),
            outlet.destination.receipts.as_ref().filter(|_| lane.is_eoio()).map(|receipts| receipts.timeout),
            matches!(lane.kind(), LaneKind::Resting { .. }).then_some(policy.retry_interval),
        ];
        let usual = LONGEST_PATIENCE.min(outlet.destination.mqtt.keep_alive * 2);
        asked_for.into_iter().flatten().fold(usual, Duration::saturating_add)
    }

    /// Whether a message waits for an operator, for its turn or for `commit_interval`, or is seen to be on its way.
    fn may_wait(&self, outlet: &Outlet, entry: &Entry, is_outranked: bool) -> bool {
        if self.stands_still(&entry.record) {
            return true;
        }
        let commit_is_put_off = outlet.session.has_changed() && !self.commits.is_writing();
        let is_uploading = outlet.session.connection().is_uploading(self.backlog.now().mono);
        let is_in_line = is_outranked || is_uploading || outlet.rate.next() > self.backlog.age();
        outlet.is_online()
            && match (entry.state(), stage(outlet, entry)) {
                (State::Unconfirmed, _) => false,
                _ if is_going_in_circles(outlet, entry) => false,
                (_, Some(Stage::Sent | Stage::Released)) => is_uploading,
                (State::Ready, _) => is_in_line || self.backlog.has_changes() && !self.commits.is_writing(),
                _ => is_in_line || commit_is_put_off,
            }
    }

    /// Why a lane's first message blocks it, if it has stood for too long.
    pub(super) fn standstill(&self, id: LaneId, lane: &Lane) -> Option<(Position, String)> {
        let head = self.standstills.heads.get(&id).filter(|head| head.is_stuck)?;
        let entry = lane.head().get(&head.position).filter(|entry| !self.stands_still(&entry.record))?;
        let outlet = &self.outlets[self.outlet_of(&entry.record.message)?];
        if let Some(problem) = outlet.session.connection().unreachable() {
            return Some((head.position, problem.into()));
        }
        let time = humantime::format_duration(Duration::from_secs((self.backlog.age() - head.since) / 1000));
        Some((head.position, format!("it has not moved for {time}: {}", self.cause_of_standstill(outlet, entry))))
    }

    fn cause_of_standstill<'a>(&self, outlet: &'a Outlet, entry: &'a Entry) -> &'a str {
        match (entry.state(), stage(outlet, entry)) {
            _ if !outlet.is_online() => outlet.session.connection().problem().unwrap_or("the broker has not answered"),
            (State::Unconfirmed, _) => "no receipt has come",
            _ if is_going_in_circles(outlet, entry) => "the connection keeps ending before the broker has taken it",
            (_, Some(Stage::Sent)) => "it was sent, and the broker has not answered",
            (_, Some(Stage::Claimed) | None) if let Some(error) = &entry.record.last_error => error,
            (_, Some(Stage::Claimed | Stage::Accepted) | None) if self.commits.is_writing() => {
                "it waits for the disk, or for its turn"
            }
            (_, Some(Stage::Claimed) | None) => "it waits for the broker to answer what was sent before it",
            _ => "the broker has taken it, and has not finished the exchange",
        }
    }
}

fn exchange<'a>(outlet: &'a Outlet, entry: &Entry) -> Option<&'a Exchange<Cargo>> {
    let State::Claimed(id) = entry.state() else { return None };
    outlet.exchange(id).map(|(exchange, _)| exchange)
}

fn stage(outlet: &Outlet, entry: &Entry) -> Option<Stage> {
    exchange(outlet, entry).map(Exchange::stage)
}

/// An upload that begins again and again is no progress.
fn is_going_in_circles(outlet: &Outlet, entry: &Entry) -> bool {
    exchange(outlet, entry).is_some_and(|it| it.keeps_being_repeated() && !it.is_accepted())
}
