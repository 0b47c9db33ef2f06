//! Receipts: an EOIO message stays queued until the consumer confirms it.

use std::sync::Arc;

use tracing::{debug, error, warn};

use super::Dispatch;
use super::envelope::{Receipt, stream_name};
use super::lane::{Lane, State};
use super::outlet::Cargo;
use crate::queue::{Key, LaneId, Record, Stream, after};

impl Dispatch {
    /// Notes that these messages are being sent, and returns their `settled`.
    pub(super) fn stamp(&mut self, cargo: &Cargo) -> Option<u64> {
        for key in cargo.keys() {
            if std::mem::take(&mut self.backlog.entry_mut(key)?.sent_before) {
                self.backlog.update(key, |record| record.redeliveries += 1);
            }
        }
        let head = self.backlog.lanes().get(&cargo.lane)?.head();
        let last = head.get(cargo.members.last()?)?.record.clone();
        let route = &last.message.route;
        let lowest =
            head.values().find(|entry| entry.record.message.route.destination == route.destination)?.record.seq;
        let stream = self.backlog.stream_mut(route)?;
        if stream.highest_sent == 0 {
            self.confirmed.insert(stream.id, 0);
        }
        stream.highest_sent = stream.highest_sent.max(last.seq);
        Some(lowest - 1)
    }

    /// Whether a message must wait for the first receipt since the start. A queue that was restored from a
    /// backup is known by a receipt above what it has sent, so it must not send far before it has heard one.
    pub(super) fn awaits_first_receipt(&self, outlet: usize, record: &Record) -> bool {
        let is_ahead =
            |it: &Stream| it.highest_sent > 0 && record.seq > it.highest_sent && !self.confirmed.contains_key(&it.id);
        self.outlets[outlet].destination.receipts.is_some()
            && self.backlog.stream(&record.message.route).is_some_and(is_ahead)
    }

    pub(super) fn await_receipt(&mut self, key: Key) {
        if let Some(lane) = self.backlog.lane_mut(key.lane) {
            lane.set_state(key.position, State::Unconfirmed);
        }
    }

    /// A receipt that is malformed, or for another queue's stream, is ignored.
    pub(super) fn handle_receipt(&mut self, outlet: usize, payload: &[u8]) {
        let destination = self.outlets[outlet].destination.name.clone();
        let Ok(Receipt { stream: name, seq }) = serde_json::from_slice(payload) else {
            return debug!(destination = &*destination, "ignored a malformed receipt");
        };
        let streams = &self.backlog.ledger().streams;
        let found = streams.iter().position(|it| it.destination == destination && stream_name(it.id) == name);
        let Some((index, stream)) = found.map(|index| (index, &streams[index])) else { return };
        if stream.halted_by.is_some() {
            return;
        }
        if seq <= stream.highest_sent {
            let confirmed = self.confirmed.entry(stream.id).or_default();
            *confirmed = seq.max(*confirmed);
            return;
        }
        error!(destination = &*destination, stream = name, "{}", halted(seq, stream.highest_sent));
        self.backlog.ledger_mut().streams[index].halted_by = Some(seq);
        self.withdraw_unsent();
    }

    pub(super) fn settle_receipts(&mut self) {
        if self.outlets.iter().any(|outlet| outlet.destination.receipts.is_some()) {
            for lane in self.backlog.main_ids(Lane::is_eoio) {
                while self.settle_first(lane).is_some() {}
            }
        }
    }

    /// Delivers a lane's first message if it is confirmed, and otherwise minds its time-out.
    fn settle_first(&mut self, id: LaneId) -> Option<()> {
        let lane = self.backlog.lanes().get(&id)?;
        let (&position, entry) = lane.head().first_key_value()?;
        let (key, state, age) = (Key { lane: id, position }, entry.state(), self.backlog.age());
        let outlet = self.outlet_of(&entry.record.message)?;
        let stream = self.backlog.stream(&entry.record.message.route)?;
        let confirmed = self.confirmed.get(&stream.id).is_some_and(|&seq| entry.record.seq <= seq);
        let timeout = self.outlets[outlet].destination.receipts.as_ref()?.timeout;
        let lane = self.backlog.lane_mut(id)?;
        if confirmed && !matches!(state, State::Claimed(_)) {
            (lane.receipt_wait, lane.probing) = (None, false);
            self.deliver(outlet, key);
            return Some(());
        }
        if state != State::Unconfirmed || !self.outlets[outlet].is_online() || self.stopping {
            lane.receipt_wait = None;
            return None;
        }
        let due = after(*lane.receipt_wait.get_or_insert(age), timeout);
        if due > age {
            self.wake_at(due);
        } else {
            lane.probing = true;
            self.note_missing_receipt(outlet, key);
            self.rewind(id, outlet);
        }
        None
    }

    fn note_missing_receipt(&mut self, outlet: usize, key: Key) -> Option<()> {
        let destination = &self.outlets[outlet].destination;
        let topic = &destination.receipts.as_ref()?.topic;
        let reason: Arc<str> =
            format!("no receipt has come on {topic}; is the consumer running and subscribed?").into();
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
    format!(
        "the stream is halted: the consumer confirms seq {seq}, and this queue has sent only {highest_sent}. \
         Was the state directory restored from a backup?"
    )
}
