//! Sessions across starts and connections: putting exchanges back, withdrawing them, and losing them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tracing::{info, warn};

use super::lane::State;
use super::outlet::{Cargo, Outlet};
use super::{Destination, Dispatch, InDoubt};
use crate::message::Qos;
use crate::mqtt::{Doubt, Exchange, Loss, PacketId};
use crate::queue::{Change, Key, SavedExchange, SavedSession, Shelf};

const IN_DOUBT: &str = "in doubt: the broker lost its session, and may or may not have passed this message on";

impl Dispatch {
    pub(super) fn restore(&mut self, queue_id: u64, mut sessions: BTreeMap<Arc<str>, SavedSession>) {
        for destination in &self.settings.clone().destinations {
            let start = Some(self.backlog.ledger().next_position);
            self.restore_outlet(destination, queue_id, sessions.remove(&destination.name)).start = start;
        }
        sessions.into_iter().for_each(|(name, session)| self.forget_session(name, session));
    }

    pub(super) fn restore_outlet(
        &mut self,
        to: &Destination,
        queue_id: u64,
        saved: Option<SavedSession>,
    ) -> &mut Outlet {
        let index = self.outlets.len();
        let seed = self.backlog.random.u64(..);
        self.outlets.push(Outlet::new(to.clone(), queue_id, saved.as_ref(), seed, self.backlog.now().mono));
        let mut exchanges = saved.map(|saved| saved.exchanges).unwrap_or_default();
        exchanges.sort_by_key(|exchange| exchange.members.first().copied());
        exchanges.into_iter().for_each(|exchange| self.restore_exchange(index, exchange));
        &mut self.outlets[index]
    }

    /// For a destination that the agent file no longer has.
    pub(super) fn forget_session(&mut self, name: Arc<str>, session: SavedSession) {
        for SavedExchange { lane, members, .. } in session.exchanges {
            members.iter().for_each(|&position| self.doubt(Key { lane, position }, false));
        }
        self.last_values.take(&name);
        self.backlog.push_change(Change::Session(name, None));
    }

    fn cargo_of(&self, saved: SavedExchange) -> Option<Cargo> {
        let SavedExchange { lane, members, bundled, settled, .. } = saved;
        Some(Cargo { settled, ..self.cargo(lane, members, bundled)? })
    }

    fn restore_exchange(&mut self, outlet: usize, saved: SavedExchange) {
        let (id, qos, accepted) = (saved.id, saved.qos, saved.accepted);
        let cargo = self.cargo_of(saved);
        if let Some(cargo) = &cargo {
            self.set_states(cargo, State::Claimed(id));
            self.outlets[outlet].running += usize::from(accepted && cargo.takes_thread);
            self.set_unsent(cargo.first(), !accepted);
        }
        self.outlets[outlet].session.restore(id, qos, accepted, cargo);
        self.note_exchange(outlet, id);
    }

    /// Call it for each exchange that is claimed or restored.
    pub(super) fn note_exchange(&mut self, outlet: usize, id: PacketId) {
        let outlet = &mut self.outlets[outlet];
        outlet.note_retained(id);
        let Some((exchange, cargo)) = outlet.exchange(id) else { return };
        if exchange.qos == Qos::ExactlyOnce || exchange.qos == Qos::AtLeastOnce && cargo.retained.is_some() {
            outlet.session.want_markers();
        }
    }

    pub(super) fn set_states(&mut self, cargo: &Cargo, state: State) {
        if let Some(lane) = self.backlog.lane_mut(cargo.lane) {
            cargo.members.iter().for_each(|&position| lane.set_state(position, state));
        }
    }

    pub(super) fn set_unsent(&mut self, first: Key, unsent: bool) {
        if let Some(lane) = self.backlog.lane_mut(first.lane) {
            _ = if unsent { lane.unsent.insert(first.position) } else { lane.unsent.remove(&first.position) };
        }
    }

    /// A destination that no notification uses is connected only while it has messages.
    pub(super) fn enable_outlets(&mut self) {
        let queued = self.queued_by_destination();
        for index in 0..self.outlets.len() {
            let outlet = &mut self.outlets[index];
            outlet.session.enable(outlet.destination.in_use || queued.contains_key(&outlet.destination.name));
            if outlet.adopt_identity() {
                self.abandon(index, &BTreeSet::new());
            }
        }
    }

    pub(super) fn handle_up(&mut self, index: usize, session_present: bool) {
        let outlet = &mut self.outlets[index];
        let is_recovery = !std::mem::take(&mut outlet.hang_ups.ended_last);
        if is_recovery {
            info!(destination = &*outlet.destination.name, "connected to {}", outlet.destination.mqtt.endpoint);
        }
        (outlet.announced, outlet.start) = ("", None);
        let was_lost = outlet.session.was_lost();
        if was_lost {
            warn!(destination = &*outlet.destination.name, "the broker has lost the session");
        }
        self.next_announcement = 0;
        if !session_present {
            let exchanges = outlet.session.forget();
            self.lose(index, exchanges, &BTreeSet::new());
        }
        if was_lost {
            self.republish(index);
        }
        if is_recovery {
            self.end_waits(index);
        }
        self.resend_unconfirmed(index);
    }

    /// A session that is not as the agent left it may hold packet ids that would swallow later messages, so it is
    /// given up whole.
    pub(super) fn act_on_doubt(&mut self, index: usize) {
        let outlet = &mut self.outlets[index];
        let Some(doubt) = outlet.session.doubt() else { return };
        let id = outlet.session.connection().client_id();
        let cause = match doubt {
            Doubt::Changed if outlet.start.is_some() => format!(
                "the queue was restored from a backup, the broker has lost data, or another client has used the client \
                 id {id}, so all that was queued before this start is marked as a redelivery"
            ),
            Doubt::Changed => format!("the broker has lost data, or another client has used the client id {id}"),
            Doubt::TakenOver => format!("another client has taken over the client id {id}"),
            Doubt::Uncheckable => "the session can no longer be checked".into(),
        };
        warn!(destination = &*outlet.destination.name, "{cause}; starting a new session");
        let (is_changed, start) = (doubt == Doubt::Changed, outlet.start);
        outlet.repeats_before = start.filter(|_| is_changed).unwrap_or(outlet.repeats_before);
        self.abandon(index, &BTreeSet::new());
        // At a start it may be the queue that is out of date, and the broker's retained messages that are newer.
        if is_changed && start.is_none() {
            self.republish(index);
        }
    }

    /// Marks those of a new claim's messages that may have been delivered before the queue was restored.
    pub(super) fn mark_restored(&mut self, outlet: usize, cargo: &Cargo) {
        let before = self.outlets[outlet].repeats_before;
        for key in cargo.keys() {
            if self.backlog.entry(key).is_some_and(|it| it.record.born < before && it.record.redeliveries == 0) {
                self.backlog.update(key, |record| record.redeliveries = 1);
            }
        }
    }

    /// Lets a destination's messages go without waiting out their `retry_interval`.
    fn end_waits(&mut self, outlet: usize) {
        let outlet = &mut self.outlets[outlet];
        outlet.woken = self.backlog.ledger().next_position;
        let ours = self
            .backlog
            .entries_mut()
            .filter(|entry| entry.record.message.route.destination == outlet.destination.name);
        ours.filter(|entry| !entry.poison).for_each(|entry| entry.retry_at = 0);
    }

    pub(super) fn handle_down(&mut self, outlet: usize, loss: &Loss, unanswered: &[PacketId]) {
        unanswered.iter().for_each(|&id| self.take_off_the_wire(outlet, id));
        self.withdraw_unsent();
        if !self.handle_hang_up(outlet, loss, unanswered) {
            self.look_for_poison(outlet, loss, unanswered);
        }
    }

    /// Follows an exchange that was sent back to being only claimed.
    pub(super) fn take_off_the_wire(&mut self, outlet: usize, id: PacketId) {
        if let Some((_, cargo)) = self.outlets[outlet].exchange(id) {
            let (first, threads) = (cargo.first(), usize::from(cargo.takes_thread));
            self.outlets[outlet].running -= threads;
            self.set_unsent(first, true);
        }
    }

    /// Takes back each claim that is known not to have left. After a crash every claim counts as
    /// possibly sent, so none should lie about while its message cannot go.
    pub(super) fn withdraw_unsent(&mut self) {
        for outlet in 0..self.outlets.len() {
            let exchanges = self.outlets[outlet].session.exchanges().iter();
            let unsent: Vec<PacketId> = exchanges.filter(|(_, it)| !it.may_have_left()).map(|(&id, _)| id).collect();
            unsent.into_iter().for_each(|id| drop(self.withdraw(outlet, id)));
        }
    }

    /// Ends an exchange that is only claimed. Its messages are ready again.
    pub(super) fn withdraw(&mut self, outlet: usize, id: PacketId) -> Option<Cargo> {
        let may_have_left = self.outlets[outlet].exchange(id)?.0.may_have_left();
        let cargo = self.outlets[outlet].session.disown(id)?;
        self.set_states(&cargo, State::Ready);
        for key in cargo.keys().filter(|_| may_have_left) {
            self.backlog.update(key, |record| record.redeliveries += 1);
        }
        Some(cargo)
    }

    /// Gives up a session. The `spared` messages stay where they are, whatever `in_doubt` says.
    pub(super) fn abandon(&mut self, outlet: usize, spared: &BTreeSet<Key>) {
        let exchanges = self.outlets[outlet].session.abandon(self.backlog.now().mono);
        self.lose(outlet, exchanges, spared);
        self.withdraw_unsent();
    }

    /// Accepted messages are in doubt too: Mosquitto passes a message on only at PUBREL.
    fn lose(&mut self, index: usize, exchanges: Vec<Exchange<Cargo>>, spared: &BTreeSet<Key>) {
        let mut doubtful = BTreeMap::new();
        for exchange in exchanges {
            let Some(cargo) = &exchange.cargo else { continue };
            self.set_states(cargo, State::Ready);
            let has_receipts = cargo.settled.is_some();
            doubtful.extend(cargo.keys().filter(|_| exchange.may_have_left()).map(|key| (key, has_receipts)));
        }
        let outlet = &mut self.outlets[index];
        (outlet.running, outlet.on_trial) = (0, None);
        if doubtful.is_empty() {
            return;
        }
        outlet.loss = self.commits.next();
        let holds = outlet.destination.in_doubt == InDoubt::Hold;
        let next = if holds { "wait for an operator" } else { "will be sent again" };
        warn!(
            destination = &*outlet.destination.name,
            "the session is gone: {} messages are in doubt, and {next}",
            doubtful.len()
        );
        for (key, has_receipts) in doubtful {
            // A consumer that sends receipts drops repeats, so there is nothing to decide.
            self.doubt(key, holds && !has_receipts && !spared.contains(&key));
        }
    }

    fn doubt(&mut self, key: Key, hold: bool) {
        let eoio = self.backlog.lanes().get(&key.lane).is_some_and(|lane| lane.is_eoio());
        let hold = hold && self.backlog.entry(key).is_some_and(|entry| !entry.record.message.is_republished());
        self.backlog.update(key, |record| {
            record.redeliveries += 1;
            if hold {
                (record.in_doubt, record.last_error) = (eoio, Some(IN_DOUBT.into()));
            }
        });
        if hold
            && !eoio
            && let Some(record) = self.backlog.take(key)
        {
            self.backlog.shelve(Shelf::InDoubt, record);
        }
    }

    /// The destinations whose lost sessions are not yet on disk. If that commit fails, pass them to
    /// [`Dispatch::distrust`] after the rebuild: the broker will by then call its new session present.
    pub fn unrecorded_losses(&self) -> Vec<Arc<str>> {
        let lost = self.outlets.iter().filter(|outlet| !self.commits.is_durable(outlet.loss));
        lost.map(|outlet| outlet.destination.name.clone()).collect()
    }

    pub fn distrust(&mut self, destination: &str) {
        if let Some(outlet) = self.outlet_named(destination) {
            self.abandon(outlet, &BTreeSet::new());
        }
    }
}
