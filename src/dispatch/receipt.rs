//! Receipts: an EOIO message stays queued until the consumer confirms it.

use std::sync::Arc;

use tracing::{debug, error, warn};

use super::Dispatch;
use super::confirmations::Confirmation;
use super::envelope::{Receipt, stream_name};
use super::lane::{Entry, Lane, State};
use super::outlet::Cargo;
use crate::mqtt::{PacketId, Publish, Stage};
use crate::queue::{Key, LaneId, LaneKind, Position, Record, Stream, after};

impl Dispatch {
    /// Notes that these EOIO messages are being sent. With receipts, returns their `settled`.
    ///
    /// A question is a message whose `settled` is its own `seq`. The consumer cannot store that, and answers it.
    pub(super) fn stamp(&mut self, outlet: usize, cargo: &Cargo) -> Option<u64> {
        let last = &self.backlog.entry(cargo.keys().last()?)?.record;
        let (message, seq) = (last.message.clone(), last.seq);
        let has_receipts = self.outlets[outlet].destination.receipts.is_some();
        // This is kept without receipts too, as they may be turned on later.
        let stream = self.backlog.stream_mut(&message.route)?;
        let asks = has_receipts && self.confirmations.must_ask(stream, seq);
        stream.highest_sent = stream.highest_sent.max(if asks { seq - 1 } else { seq });
        if !has_receipts {
            return None;
        }
        let id = stream.id;
        for key in cargo.keys() {
            let again = std::mem::take(&mut self.backlog.entry_mut(key)?.sent_before);
            self.confirmations.note_sending(id, again);
            if again {
                self.backlog.update(key, |record| record.redeliveries += 1);
            }
        }
        let lowest = self.in_memory(self.backlog.stream(&message.route)?).next()?.seq;
        Some(if asks { seq } else { lowest - 1 })
    }

    fn lane_id_of(&self, stream: &Stream) -> Option<LaneId> {
        self.backlog.lane_of(&LaneKind::Eoio { group: stream.group.clone() })
    }

    /// The messages of a stream that are in memory, in their order.
    fn in_memory<'a>(&'a self, stream: &'a Stream) -> impl Iterator<Item = &'a Record> {
        let lane = self.lane_id_of(stream).map(|id| &self.backlog.lanes()[&id]);
        let records = lane.into_iter().flat_map(|lane| lane.head().values()).map(|entry| &entry.record);
        records.filter(|record| record.message.route.destination == stream.destination)
    }

    /// Whether an EOIO message may not be claimed yet, for the sake of its stream's consumer.
    pub(super) fn awaits_consumer(&self, outlet: usize, lane: &Lane, position: Position) -> bool {
        if self.outlets[outlet].destination.receipts.is_none() {
            return false;
        }
        let (record, is_first) = (&lane.head()[&position].record, lane.head().keys().next() == Some(&position));
        let goes_alone = |stream| self.confirmations.goes_alone(stream, record.seq);
        lane.starts_over || !is_first && self.backlog.stream(&record.message.route).is_some_and(goes_alone)
    }

    /// Call it at a start. What the last run left under way must not go out before the consumer has been heard.
    pub(super) fn withdraw_unconfirmed(&mut self) {
        for outlet in 0..self.outlets.len() {
            let it = &self.outlets[outlet];
            let has_receipts = |id: &PacketId| it.exchange(*id).is_some_and(|(_, cargo)| cargo.settled.is_some());
            let open = it.session.exchanges().keys().copied().filter(|_| it.destination.receipts.is_some());
            for id in open.filter(has_receipts).collect::<Vec<_>>() {
                let Some(cargo) = self.outlets[outlet].session.disown(id) else { continue };
                self.set_states(&cargo, State::Ready);
                self.backlog.entry_mut(cargo.first()).into_iter().for_each(|entry| entry.sent_before = true);
            }
        }
    }

    pub(super) fn await_receipt(&mut self, key: Key) {
        if let Some(lane) = self.backlog.lane_mut(key.lane) {
            lane.set_state(key.position, State::Unconfirmed);
        }
    }

    /// A receipt that is malformed, or for another queue's stream, is ignored.
    pub(super) fn handle_receipt(&mut self, outlet: usize, publish: &Publish) {
        let destination = self.outlets[outlet].destination.name.clone();
        let Ok(receipt) = serde_json::from_slice::<Receipt>(&publish.payload) else {
            return debug!(destination = &*destination, "ignored a malformed receipt");
        };
        let streams = &self.backlog.ledger().streams;
        let found = streams.iter().position(|it| it.destination == destination && stream_name(it.id) == receipt.stream);
        let Some((index, stream)) = found.map(|index| (index, &streams[index])) else { return };
        if stream.halted_by.is_some() {
            return;
        }
        if let Some(confirmation) = self.judge(stream, &receipt, publish.retain) {
            return self.confirmations.confirm(stream.id, &confirmation);
        }
        error!(destination = &*destination, stream = receipt.stream, "{}", halted(receipt.seq, stream.highest_sent));
        self.backlog.ledger_mut().streams[index].halted_by = Some(receipt.seq);
        self.withdraw_unsent();
    }

    /// `None` if the consumer has stored a message that this queue has not sent.
    fn judge(&self, stream: &Stream, receipt: &Receipt, is_retained: bool) -> Option<Confirmation> {
        // It confirms no further than what is in memory, because only that can be compared.
        let nearest = self.in_memory(stream).take_while(|record| record.seq <= receipt.seq).last();
        let (named, uuid) = (nearest.filter(|record| record.seq == receipt.seq), receipt.uuid());
        if receipt.seq > stream.highest_sent || named.zip(uuid).is_some_and(|(ours, uuid)| ours.message.uuid != uuid) {
            return None;
        }
        let seq = nearest.map_or(0, |record| record.seq);
        Some(Confirmation { seq, is_queued: named.is_some(), has_uuid: uuid.is_some(), is_retained })
    }

    /// Gives each halted stream an id that the consumer has never seen.
    pub(super) fn renew_halted_streams(&mut self) {
        for index in 0..self.backlog.ledger().streams.len() {
            let id = self.backlog.random.u64(..);
            let stream = &mut self.backlog.ledger_mut().streams[index];
            if stream.halted_by.take().is_some() {
                stream.id = id;
                let lane = self.lane_id_of(&self.backlog.ledger().streams[index]);
                lane.and_then(|id| self.backlog.lane_mut(id)).into_iter().for_each(|lane| lane.starts_over = true);
            }
        }
    }

    pub(super) fn settle_receipts(&mut self) {
        if self.outlets.iter().any(|outlet| outlet.destination.receipts.is_some()) {
            for lane in self.backlog.main_ids(Lane::is_eoio) {
                self.start_over(lane);
                while self.settle_first(lane).is_some() {}
            }
        }
    }

    /// Makes ready again what went under a stream's old id, once the broker has answered for all of it.
    fn start_over(&mut self, id: LaneId) -> Option<()> {
        let is_on_the_wire = |entry: &Entry| {
            let State::Claimed(id) = entry.state() else { return false };
            let exchange = self.outlet_of(&entry.record.message).and_then(|outlet| self.outlets[outlet].exchange(id));
            exchange.is_some_and(|(exchange, _)| exchange.stage() != Stage::Claimed)
        };
        self.backlog.lanes().get(&id).filter(|lane| lane.starts_over && !lane.head().values().any(is_on_the_wire))?;
        (0..self.outlets.len()).for_each(|outlet| self.rewind(id, outlet));
        let lane = self.backlog.lane_mut(id)?;
        lane.starts_over = false;
        lane.end_wait_for_receipt();
        Some(())
    }

    /// Delivers a lane's first message if it is confirmed, and otherwise minds its time-out.
    fn settle_first(&mut self, id: LaneId) -> Option<()> {
        let lane = self.backlog.lanes().get(&id)?;
        let (&position, entry) = lane.head().first_key_value()?;
        let (key, state, age) = (Key { lane: id, position }, entry.state(), self.backlog.age());
        let outlet = self.outlet_of(&entry.record.message)?;
        let timeout = self.outlets[outlet].destination.receipts.as_ref()?.timeout;
        let stream = self.backlog.stream(&entry.record.message.route)?;
        let confirmed = self.confirmations.is_confirmed(stream, entry.record.seq) && !entry.record.message.is_lost();
        let is_answered = entry.record.seq > stream.highest_sent && !self.confirmations.awaits_answer(stream);
        let stands_still = stream.halted_by.is_some() || !self.outlets[outlet].is_online() || self.stopping;
        let lane = self.backlog.lane_mut(id)?;
        if confirmed && !matches!(state, State::Claimed(_)) {
            lane.end_wait_for_receipt();
            self.deliver(outlet, key);
            return Some(());
        }
        if state != State::Unconfirmed || stands_still {
            lane.receipt_wait = None;
            return None;
        }
        let due = after(*lane.receipt_wait.get_or_insert(age), timeout);
        if is_answered {
            lane.end_wait_for_receipt();
            self.rewind(id, outlet);
        } else if due > age {
            self.wake_at(due);
        } else {
            lane.probing = true;
            self.note_missing_receipt(outlet, key);
            self.rewind(id, outlet);
        }
        None
    }

    fn note_missing_receipt(&mut self, outlet: usize, key: Key) -> Option<()> {
        let (destination, route) = (&self.outlets[outlet].destination, &self.backlog.entry(key)?.record.message.route);
        let (receipts, topic) = (&destination.receipts.as_ref()?.topic, &route.topic);
        let reason: Arc<str> = if self.confirmations.is_stuck(self.backlog.stream(route)?) {
            format!("no receipt has come on {receipts}: the consumer answers, but does not confirm the topic {topic}")
        } else {
            format!(
                "no receipt has come on {receipts} for the topic {topic}; is the consumer running and subscribed to it?"
            )
        }
        .into();
        let record = &mut self.backlog.entry_mut(key)?.record;
        if record.last_error.replace(reason.clone()).as_ref() != Some(&reason) {
            warn!(destination = &*destination.name, uuid = %record.message.uuid, "EOIO delivery is blocked: {reason}");
        }
        Some(())
    }

    /// A broker that has been away may have lost what it had, whatever it says of the session.
    pub(super) fn resend_unconfirmed(&mut self, outlet: usize) {
        self.backlog.main_ids(Lane::is_eoio).into_iter().for_each(|lane| self.rewind(lane, outlet));
    }

    fn rewind(&mut self, id: LaneId, outlet: usize) {
        let Some(lane) = self.backlog.lane_mut(id) else { return };
        let destination = &self.outlets[outlet].destination.name;
        let unconfirmed = lane.head().iter().filter(|(_, entry)| {
            entry.state() == State::Unconfirmed && entry.record.message.route.destination == *destination
        });
        for position in unconfirmed.map(|(&position, _)| position).collect::<Vec<_>>() {
            lane.set_state(position, State::Ready);
            lane.entry_mut(position).into_iter().for_each(|entry| entry.sent_before = true);
        }
    }
}

pub fn halted(seq: u64, highest_sent: u64) -> String {
    let cause = if seq > highest_sent {
        format!("the consumer confirms seq {seq}, and this queue has sent only {highest_sent}")
    } else {
        format!("the consumer has stored another message as seq {seq} than this queue has")
    };
    format!("the stream is halted: {cause}. Was the state directory restored from a backup?")
}
