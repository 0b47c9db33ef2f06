//! The gates: which claimed message may go on the wire now.
//!
//! An EOIO message goes once the one before it is accepted, because a broker may refuse one message and
//! take the next. Across destinations or QoS levels it waits until that one is complete. With receipts
//! the consumer keeps the order, so it waits only until that one is sent.

use super::claim::rank;
use super::lane::{Entry, Lane, State};
use super::outlet::Cargo;
use super::{Dispatch, envelope};
use crate::message::Qos;
use crate::mqtt::{PacketId, Stage};
use crate::queue::{Age, Key, LaneId, Position, Shelf};

impl Dispatch {
    /// Sends all that may be sent. Returns whether there was anything.
    pub(super) fn send(&mut self) -> bool {
        let mut sent = false;
        for outlet in 0..self.outlets.len() {
            while let Some((lane, id)) = self.next_to_send(outlet) {
                self.turns += 1;
                match self.backlog.lane_mut(lane).filter(|lane| lane.is_eoio()) {
                    Some(lane) => lane.turn = self.turns,
                    None => self.outlets[outlet].turn = self.turns,
                }
                self.publish(outlet, id);
                sent = true;
            }
        }
        sent
    }

    /// Each EOIO lane, and all non-EOIO messages together, take turns at the broker's window.
    fn next_to_send(&mut self, index: usize) -> Option<(LaneId, PacketId)> {
        let outlet = &self.outlets[index];
        if self.stopping || !outlet.session.has_room() {
            return None;
        }
        let (mut in_order, mut parallel, mut wake) = (None, None, self.wake);
        for (lane_id, lane) in self.backlog.main() {
            let has_thread = outlet.running < self.settings.max_dispatch_threads;
            if !(lane.is_eoio() || has_thread && lane.serves(&outlet.destination.name)) {
                continue;
            }
            let Some((entry, id)) = self.next_of(index, lane, &mut wake) else { continue };
            if lane.is_eoio() {
                in_order = in_order.into_iter().chain([(lane.turn, lane_id, id)]).min();
            } else {
                parallel = parallel.into_iter().chain([(rank(&entry.record), lane_id, id)]).min();
            }
        }
        let parallel = parallel.map(|(_, lane, id)| (outlet.turn, lane, id));
        self.wake = wake;
        let (_, lane, id) = in_order.into_iter().chain(parallel).min()?;
        let allowed_at = self.outlets[index].rate.next();
        if allowed_at > self.backlog.age() {
            self.wake_at(allowed_at);
            return None;
        }
        self.outlets[index].may_try(id).then_some((lane, id))
    }

    fn next_of<'a>(&self, outlet: usize, lane: &'a Lane, wake: &mut Age) -> Option<(&'a Entry, PacketId)> {
        for &position in &lane.unsent {
            let entry = lane.head().get(&position)?;
            let State::Claimed(id) = entry.state() else { return None };
            if self.outlet_of(&entry.record.message) != Some(outlet) {
                return None;
            }
            let (_, cargo) = self.outlets[outlet].exchange(id)?;
            if entry.retry_at > self.backlog.age() {
                *wake = entry.retry_at.min(*wake);
            } else if !(cargo.refused && self.stands_still(&entry.record) || self.waits_for_older(outlet, cargo)) {
                let open = !lane.is_eoio() || self.gate_is_open(outlet, lane, position, id)?;
                return (open && self.outlets[outlet].session.may_publish(id)).then_some((entry, id));
            }
            if lane.is_eoio() && cargo.settled.is_none() {
                break;
            }
        }
        None
    }

    fn gate_is_open(&self, outlet: usize, lane: &Lane, position: Position, id: PacketId) -> Option<bool> {
        let Some((_, before)) = lane.head().range(..position).next_back() else { return Some(true) };
        let (route, route_before) = (&lane.head()[&position].record.message.route, &before.record.message.route);
        if route.destination != route_before.destination {
            return Some(false);
        }
        let (exchange, cargo) = self.outlets[outlet].exchange(id)?;
        let has_receipts = cargo.settled.is_some();
        // It may be filling the broker's window, which those before it need in order to be sent again.
        if has_receipts && exchange.may_have_left() {
            return Some(true);
        }
        if lane.ready().next().is_some_and(|(ready, _)| ready < position) {
            return Some(false);
        }
        let State::Claimed(id_before) = before.state() else { return Some(has_receipts) };
        let (before, _) = self.outlets[outlet].exchange(id_before)?;
        Some(if has_receipts {
            before.stage() != Stage::Claimed
        } else {
            before.is_accepted() && route.qos == route_before.qos
        })
    }

    /// Below QoS 2 the broker passes a repeat on as a new message. One that it keeps refusing is marked only once.
    fn mark_repeat(&mut self, outlet: usize, id: PacketId) -> Option<()> {
        let (exchange, cargo) = self.outlets[outlet].exchange(id)?;
        if exchange.qos < Qos::ExactlyOnce && exchange.may_have_left() && cargo.settled.is_none() {
            let cargo = cargo.clone();
            for key in cargo.keys() {
                if !cargo.refused || self.backlog.entry(key)?.record.redeliveries == 0 {
                    self.backlog.update(key, |record| record.redeliveries += 1);
                }
            }
        }
        Some(())
    }

    fn publish(&mut self, index: usize, id: PacketId) -> Option<()> {
        self.mark_repeat(index, id);
        let outlet = &self.outlets[index];
        let (exchange, cargo) = outlet.exchange(id)?;
        let records: Vec<_> = cargo.keys().filter_map(|key| Some(&self.backlog.entry(key)?.record)).collect();
        let newest = (*records.last()?).clone();
        let stream = self.backlog.stream(&newest.message.route).map(|stream| stream.id);
        let publish = envelope::publish(&self.settings.agent, &outlet.destination, stream, cargo, &records);
        let (first, eoio, size) = (cargo.first(), cargo.eoio, publish.payload.len());
        let (takes_thread, now) = (cargo.takes_thread, self.backlog.now().mono);
        let known_poison = outlet
            .known_poison(&publish.topic, size, self.backlog.age())
            .filter(|_| !eoio && !exchange.may_have_left());
        let outlet = &mut self.outlets[index];
        outlet.session.cargo_mut(id)?.size = size;
        match known_poison.map_or_else(|| outlet.session.publish(id, publish, now), Err) {
            Ok(()) => {
                outlet.running += usize::from(takes_thread);
                outlet.rate.count(outlet.destination.max_rate, self.backlog.age());
                outlet.begin_trial(id);
                self.set_unsent(first, false);
                self.retained.mark(&newest);
            }
            Err(refusal) => self.handle_refusal(index, id, &refusal),
        }
        Some(())
    }

    /// The broker has taken these messages, and had nobody to give them to.
    pub(super) fn note_unheard(&mut self, outlet: usize, cargo: &Cargo) {
        let Some(entry) = self.backlog.entry(cargo.first()) else { return };
        let (outlet, topic) = (&mut self.outlets[outlet], &entry.record.message.route.topic);
        // A retained message waits for a subscriber, and one with receipts is sent again.
        if cargo.retained.is_some() || cargo.settled.is_some() {
            return;
        }
        outlet.unheard += cargo.members.len() as u64;
        if outlet.unheard_topic.replace(topic.clone()).is_none() {
            let (destination, topic) = (&*outlet.destination.name, &**topic);
            tracing::warn!(destination, topic, "the broker had no subscriber for a message; `status` counts these");
        }
    }

    /// A message has reached the broker, or with receipts the consumer.
    pub(super) fn deliver(&mut self, outlet: usize, key: Key) {
        let Some(record) = self.backlog.take(key) else { return };
        self.keep_last_value(outlet, &record);
        self.pass_probe(&record);
        let outlet = &mut self.outlets[outlet];
        outlet.delivered += 1;
        outlet.hang_ups.handle_delivery(&record.message.notification);
        if record.seq > 0 && record.last_error.is_some() && record.attempts > 0 {
            let (destination, uuid) = (&*outlet.destination.name, record.message.uuid);
            tracing::info!(destination, %uuid, "the message that blocked EOIO delivery is delivered");
        }
        if self.settings.journal.is_some() && !self.is_short_of_room() && !record.message.is_republished() {
            self.backlog.shelve(Shelf::Journal, record);
        }
    }
}
