//! Keeps a notification's messages to one destination in order when they stand in different lanes, as after the agent
//! file has changed its `eoio_group` or turned `eoio` on.
//!
//! An EOIO message waits only for messages that were queued before it, so no two lanes can wait for each other.

use std::sync::Arc;

use tracing::info;

use super::{Entry, Lane, Lanes, Settings};
use crate::message::Message;
use crate::queue::{Change, Groups, LaneKind, Position, Run};

pub struct Regrouping {
    groups: Groups,
    is_saved: bool,
}

impl Regrouping {
    pub fn new(mut groups: Groups, settings: &Settings, is_drained: bool) -> Self {
        groups.retain(|(notification, _), _| !is_drained || settings.policies.contains_key(notification));
        Self { groups, is_saved: false }
    }

    /// Call it for each message that joins the main queue.
    pub fn note(&mut self, position: Position, message: &Message, lanes: &Lanes) {
        // A copy of a delivered message stands in no order.
        if message.is_republished() {
            return;
        }
        let runs = self.groups.entry(key(message)).or_default();
        let mut current = runs.pop();
        if let Some(ended) = current.take_if(|run| run.group != message.route.eoio) {
            runs.push(ended);
        }
        let before = runs.len();
        runs.retain(|run| is_queued(run, message, lanes));
        self.is_saved &= current.is_some() && runs.len() == before;
        if current.is_none() && !runs.is_empty() && message.route.eoio.is_some() {
            let (notification, destination) = (&*message.notification, &*message.route.destination);
            info!(notification, destination, "new messages wait for the older ones, which are queued in another order");
        }
        runs.push(Run { group: message.route.eoio.clone(), last: position });
    }

    /// Whether older messages of this EOIO message's notification stand in another lane.
    pub fn must_wait(&self, position: Position, message: &Message, lanes: &Lanes) -> bool {
        let runs = self.groups.get(&key(message)).into_iter().flatten();
        runs.filter(|run| run.last < position && run.group != message.route.eoio)
            .any(|run| is_queued(run, message, lanes))
    }

    /// The record changes only as a message is queued, so it joins that commit.
    pub fn take_change(&mut self) -> Option<Change> {
        (!std::mem::replace(&mut self.is_saved, true)).then(|| Change::Groups(self.groups.clone()))
    }
}

fn key(message: &Message) -> (Arc<str>, Arc<str>) {
    (message.notification.clone(), message.route.destination.clone())
}

/// Whether any message of a run of `like`'s notification and destination may still be in the main queue.
fn is_queued(run: &Run, like: &Message, lanes: &Lanes) -> bool {
    let Some(group) = run.group.clone() else {
        return lanes.unordered(&like.route.destination).any(|(_, lane)| may_hold(lane, run, like));
    };
    let lane = lanes.id_of(&LaneKind::Eoio { group }).and_then(|id| lanes.get(id));
    lane.is_some_and(|lane| may_hold(lane, run, like))
}

/// Whether a lane has messages of a run of `like`'s notification and destination. The part that is on disk may have.
fn may_hold(lane: &Lane, run: &Run, like: &Message) -> bool {
    let is_alike = |entry: &Entry| {
        let message = &entry.record.message;
        message.notification == like.notification && message.route.destination == like.route.destination
    };
    let is_in_place = || {
        (lane.has_unloaded() && !lane.is_in_memory(run.last))
            || lane.head().range(..=run.last).rev().any(|(_, entry)| is_alike(entry))
    };
    match (lane.kind(), &run.group) {
        (LaneKind::Eoio { group }, Some(wanted)) => group == wanted && is_in_place(),
        (LaneKind::Parallel { destination, .. }, None) => *destination == like.route.destination && is_in_place(),
        // A message takes a new position when it is moved here.
        (kind @ LaneKind::Resting { .. }, None) if *kind == LaneKind::resting(like) => {
            lane.has_unloaded() || lane.head().values().any(|entry| entry.record.born <= run.last)
        }
        _ => false,
    }
}
