//! Chooses the messages that get packet ids, a little ahead of their sending, so that one commit serves many.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::lane::{Entry, Lane, State};
use super::outlet::{Cargo, Outlet};
use super::{Dispatch, retained, sweep};
use crate::message::Qos;
use crate::mqtt::Protocol;
use crate::queue::{Age, Key, LaneId, LaneKind, Position, Record, after};

/// Enough to keep a lane busy for as long as a commit takes.
const AHEAD: usize = 64;
/// How many messages go out while receipts are overdue.
const PROBE: usize = 32;

/// Which messages may be claimed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Only those on disk, because the next commit is not due.
    Committed,
    Near,
    /// Commits are rare, so an EOIO lane claims as many as the broker's window takes.
    Far,
}

/// Lower goes first.
pub type Rank = (Reverse<u8>, Position);

pub fn rank(record: &Record) -> Rank {
    (Reverse(record.message.priority), record.born)
}

impl Outlet {
    /// An MQTT 3.1.1 broker confirms a QoS 2 message beyond its window, and drops it. After a crash it may hold any
    /// message that has a packet id, so no more of those are given out than its window takes.
    fn rations_claims(&self) -> bool {
        self.destination.mqtt.protocol == Protocol::V311 && self.destination.receipts.is_none()
    }

    fn can_claim(&self) -> bool {
        let fits = || {
            let exchanges = || self.session.exchanges().values().filter(|it| it.qos == Qos::ExactlyOnce);
            let has_repeats = exchanges().any(|it| it.may_have_left() && !it.is_accepted());
            exchanges().filter(|it| has_repeats || !it.is_past_publish()).count() < self.session.window()
        };
        self.session.can_claim() && (!self.rations_claims() || fits())
    }
}

impl Dispatch {
    /// Call it before a commit may begin.
    pub fn claim(&mut self, reach: Reach) {
        if self.stopping || self.backlog.ledger().paused {
            return;
        }
        let before = if reach == Reach::Committed { self.durable } else { Position::MAX };
        // Where claims are rationed, they go to whoever has waited longest for the window.
        let mut lanes = self.backlog.main_ids(Lane::is_eoio);
        lanes.sort_by_key(|id| self.backlog.lanes()[id].turn);
        for lane in lanes {
            for index in 0..self.outlets.len() {
                let outlet = &self.outlets[index];
                if outlet.rations_claims() && outlet.turn < self.backlog.lanes()[&lane].turn {
                    self.claim_parallel(index, before);
                }
            }
            while self.claim_in_order(lane, before, reach).is_some() {}
        }
        for outlet in 0..self.outlets.len() {
            self.claim_parallel(outlet, before);
        }
    }

    fn claim_in_order(&mut self, id: LaneId, before: Position, reach: Reach) -> Option<()> {
        let lane = self.backlog.lanes().get(&id)?;
        let (position, entry) = lane.ready().next().filter(|&(position, _)| position < before)?;
        let index = self.outlet_of(&entry.record.message)?;
        let outlet = &self.outlets[index];
        let ahead =
            if reach == Reach::Far || outlet.destination.receipts.is_some() { outlet.session.window() } else { 0 }
                .max(AHEAD);
        // Claims that stand behind this message can go only after it.
        let is_overdue = lane.unsent.last().is_some_and(|&last| last > position);
        let has_enough = lane.unsent.len() >= ahead || (lane.probing && lane.under_way() >= PROBE);
        if !outlet.can_claim() || (has_enough && !is_overdue) || self.stands_still(&entry.record) {
            return None;
        }
        // A rationed claim must not lie about while another destination holds the lane up.
        let is_elsewhere = |(_, before): (_, &Entry)| self.outlet_of(&before.record.message) != Some(index);
        if outlet.rations_claims() && lane.head().range(..position).next_back().is_some_and(is_elsewhere) {
            return None;
        }
        if self.must_wait_in_order(index, lane, position) {
            return None;
        }
        if entry.retry_at > self.backlog.age() {
            self.wake_at(entry.retry_at);
            return None;
        }
        // Behind a message that waits, a claim would only lie about.
        let first_unsent = lane.unsent.first().filter(|&&first| first < position);
        if first_unsent.is_some_and(|first| !self.can_go_soon(&lane.head()[first])) {
            return None;
        }
        self.claim_from(index, Key { lane: id, position })
    }

    /// Whether an EOIO message waits for more than the broker's answer to the one before it.
    pub(super) fn must_wait_in_order(&self, outlet: usize, lane: &Lane, position: Position) -> bool {
        self.awaits_consumer(outlet, lane, position)
            || self.backlog.follows_another_lane(position, &lane.head()[&position].record.message)
    }

    fn can_go_soon(&self, entry: &Entry) -> bool {
        let online = self.outlet_of(&entry.record.message).is_some_and(|outlet| self.outlets[outlet].is_online());
        online && entry.retry_at <= self.backlog.age()
    }

    fn claim_parallel(&mut self, index: usize, before: Position) {
        let outlet = &self.outlets[index];
        let lanes = self.backlog.main_ids(|lane| outlet.is_online() && lane.serves(&outlet.destination.name));
        // Claims that wait out a refusal are the oldest, and must not keep others from being made.
        let claimed = lanes.iter().map(|id| &self.backlog.lanes()[id]).map(|lane| {
            let waiting = lane.unsent.iter().take_while(|position| lane.head()[position].retry_at > self.backlog.age());
            lane.unsent.len() - waiting.count()
        });
        let at_once = outlet.session.window().min(self.settings.max_dispatch_threads).max(2);
        let mut wanted = (at_once + at_once.min(AHEAD)).saturating_sub(claimed.sum());
        if wanted == 0 {
            return;
        }
        let first_of = |dispatch: &mut Self, lane| Some(Reverse((dispatch.first_of(index, lane, before)?, lane)));
        let mut firsts: BinaryHeap<_> = lanes.into_iter().filter_map(|it| first_of(self, it)).collect();
        while wanted > 0
            && self.outlets[index].can_claim()
            && let Some(Reverse((_, lane))) = firsts.pop()
        {
            // Its first may have been claimed meanwhile, or superseded by a claim from another lane.
            let Some(best @ Reverse(((_, key), _))) = first_of(self, lane) else { continue };
            if firsts.peek().is_some_and(|other| *other > best) {
                firsts.push(best);
                continue;
            }
            // A better message that is still on disk is worth the wait for its page.
            let Some(key) = key else { return };
            if self.claim_from(index, key).is_some() {
                wanted -= 1;
                firsts.push(best);
            }
        }
    }

    /// The rank of a non-EOIO lane's next message, with its key if it is in memory. Messages that
    /// have expired or are held are moved out of the way.
    fn first_of(&mut self, outlet: usize, id: LaneId, before: Position) -> Option<(Rank, Option<Key>)> {
        loop {
            let lane = self.backlog.lanes().get(&id)?;
            let Some((position, Entry { record, .. })) = lane.ready().next() else {
                let &LaneKind::Parallel { priority, .. } = lane.kind() else { return None };
                return lane.wanted_page().map(|_| ((Reverse(priority), Position::MAX), None));
            };
            let key = Key { lane: id, position };
            let held = self.stands_still(record) || record.message.route.qos > self.outlets[outlet].highest_qos();
            let braked_until = self.braked_until(outlet, &record.message);
            let rests_until = self.rests_until(outlet, lane, position, record).max(braked_until);
            let too_old = sweep::due(&self.settings, lane.kind(), record) <= self.backlog.age();
            if too_old || self.is_superseded(outlet, record) {
                let record = record.clone();
                if !too_old {
                    self.pass_probe(&record);
                }
                self.expire(key, record, if too_old { sweep::TOO_OLD } else { retained::SUPERSEDED });
            } else if (held || braked_until > self.backlog.age()) && matches!(lane.kind(), LaneKind::Parallel { .. }) {
                let record = self.backlog.take(key)?;
                self.backlog.rest(record);
            } else if rests_until > self.backlog.age() {
                self.wake_at(rests_until);
                return None;
            } else {
                return (!held && position < before).then(|| (rank(record), Some(key)));
            }
        }
    }

    pub(super) fn rests_until(&self, outlet: usize, lane: &Lane, position: Position, record: &Record) -> Age {
        let failed = matches!(lane.kind(), LaneKind::Resting { .. }) && record.attempts > 0;
        if failed && position >= self.outlets[outlet].woken {
            after(record.entered, self.settings.policy(&record.message.notification).retry_interval)
        } else {
            0
        }
    }

    /// Claims a message, with those that join its bundle. `None` if the bundle is still filling.
    fn claim_from(&mut self, outlet: usize, first: Key) -> Option<()> {
        let lane = self.backlog.lanes().get(&first.lane)?;
        let entry = lane.head().get(&first.position)?;
        let bundled = self.bundles(&entry.record);
        let members = match bundled.then(|| self.gather(outlet, lane, first.position)) {
            None => Arc::from([first.position]),
            Some((members, due)) if due <= self.backlog.age() => members.into(),
            Some((_, due)) => {
                self.wake_at(due);
                return None;
            }
        };
        let (qos, mut cargo) = (entry.record.message.route.qos, self.cargo(first.lane, members, bundled)?);
        self.outlets[outlet].hang_ups.handle_claim(&entry.record.message.notification, self.backlog.age());
        if entry.poison {
            cargo.suspect_at_once();
        }
        if cargo.eoio {
            cargo.settled = self.stamp(outlet, &cargo);
        }
        self.mark_restored(outlet, &cargo);
        let id = self.outlets[outlet].session.claim(qos, cargo.clone());
        self.note_exchange(outlet, id);
        self.set_states(&cargo, State::Claimed(id));
        self.set_unsent(first, true);
        Some(())
    }

    pub(super) fn cargo(&self, lane: LaneId, members: Arc<[Position]>, bundled: bool) -> Option<Cargo> {
        let last = &self.backlog.entry(Key { lane, position: *members.last()? })?.record;
        let (route, eoio) = (&last.message.route, last.message.route.eoio.is_some());
        let retained = route.retain.then(|| (route.topic.clone(), last.born));
        let takes_thread = !eoio && route.qos != Qos::AtMostOnce;
        Some(Cargo { lane, members, eoio, takes_thread, bundled, retained, ..Cargo::default() })
    }
}
