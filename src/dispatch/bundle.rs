//! Which messages go together in one PUBLISH.

use super::lane::{Lane, State};
use super::{Dispatch, NEVER, sweep};
use crate::message::Form;
use crate::queue::{Age, Position, Record, after};

/// How far a non-EOIO bundle looks for messages to its topic.
const BUNDLE_SEARCH: usize = 4096;
/// More than the envelope adds to a message, beyond the names in it.
const ENVELOPE: usize = 128;

impl Dispatch {
    pub(super) fn bundles(&self, record: &Record) -> bool {
        record.message.form == Form::Envelope && self.settings.policy(&record.message.notification).bundle.is_some()
    }

    /// The members of the bundle that a lane's first ready message starts, and when it may go.
    pub(super) fn gather(&self, index: usize, lane: &Lane, start: Position) -> (Vec<Position>, Age) {
        let first = &lane.head()[&start];
        let (outlet, message) = (&self.outlets[index], &first.record.message);
        let Some(bundle) = self.settings.policy(&message.notification).bundle else { return (Vec::new(), NEVER) };
        let receipts = outlet.destination.receipts.as_ref().map_or(0, |receipts| 2 * receipts.topic.len() + 48);
        let envelope = ENVELOPE + self.settings.agent.len() + receipts;
        let packet = outlet.session.connection().limits().map_or(0, |limits| limits.packet_size);
        let mut room = packet.min(outlet.bundle_limit).saturating_sub(ENVELOPE + receipts);
        let mut members: Vec<Position> = Vec::new();
        // An EOIO bundle must see what it would skip, as that ends it.
        let later = lane.head().range(start..).filter(|(_, entry)| lane.is_eoio() || entry.state() == State::Ready);
        for (&position, entry) in later.take(BUNDLE_SEARCH.max(bundle.max_messages)) {
            let record = &entry.record;
            if !lane.is_eoio() && record.message.route.topic != message.route.topic {
                continue;
            }
            let joins = record.message.route == message.route
                && entry.state() == State::Ready
                && self.bundles(record)
                && !(lane.is_eoio() && self.must_wait_in_order(index, lane, position))
                && (!message.route.retain
                    || lane.is_eoio()
                    || members.last().is_none_or(|last| lane.head()[last].record.born < record.born))
                && !self.stands_still(record)
                && self.rests_until(index, lane, position, record) <= self.backlog.age()
                && sweep::due(&self.settings, lane.kind(), record) > self.backlog.age();
            let size = record.size() as usize + envelope;
            match (members.is_empty(), joins) {
                (false, true) if size > room => return (members, 0),
                (false, false) if lane.is_eoio() => return (members, 0),
                (false, false) => continue,
                _ => members.push(position),
            }
            room = room.saturating_sub(size);
            if members.len() == bundle.max_messages {
                return (members, 0);
            }
        }
        match (lane.wanted_page(), lane.has_unloaded()) {
            (Some(_), _) => (members, NEVER),
            // The head is full, and what is under way will make room for more.
            (None, true) if lane.unsent.len() > 1 => (members, NEVER),
            (None, true) => (members, 0),
            (None, false) => (members, after(first.record.entered, bundle.max_wait)),
        }
    }
}
