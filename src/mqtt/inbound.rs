//! The receiving half of a session: what arrived, and the acknowledgements that wait for its commit.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::packet::{Ack, PacketId, Publish};
use crate::change::{Commits, Ticket};
use crate::message::Qos;

/// A PUBLISH that the broker will send again unless it is acknowledged.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    pub publish: Publish,
    /// The broker may have sent it before.
    pub duplicate: bool,
    /// The size of a packet that was too large to read. Then `publish` has no payload and no properties.
    pub oversize: Option<u64>,
    /// Where the broker may send one copy for each filter that matches, the filters that this copy is for.
    pub subscriptions: Vec<u32>,
    /// 0 at QoS 0.
    pub id: PacketId,
}

/// Stands for a message's topic, properties and payload.
pub type Digest = u32;

impl Arrival {
    pub(super) fn new(publish: Publish, id: PacketId, duplicate: bool) -> Self {
        Self { publish, duplicate, oversize: None, subscriptions: Vec::new(), id }
    }

    pub fn digest(&self) -> Digest {
        let Publish { topic, properties, payload, .. } = &self.publish;
        let mut hasher = crc32fast::Hasher::new();
        for text in properties.iter().flat_map(|(name, value)| [name, value]).chain([topic]) {
            hasher.update(text.as_bytes());
            hasher.update(&[0]);
        }
        hasher.update(&self.oversize.unwrap_or(0).to_be_bytes());
        hasher.update(payload);
        hasher.finalize()
    }
}

/// A QoS 2 packet that was taken and is not yet released. It has no digest if its content is not known.
pub type Taken = Option<Digest>;

#[derive(Debug, Default)]
pub struct Inbound {
    taken: BTreeMap<PacketId, Taken>,
    /// The ids that have entered or left `taken` since the owner last asked.
    unsaved: BTreeSet<PacketId>,
    answers: VecDeque<(Ticket, Ack, PacketId)>,
}

impl Inbound {
    /// Puts back from disk what [`Self::take_changes`] gave.
    pub fn restore(&mut self, id: PacketId, taken: Taken) {
        self.taken.insert(id, taken);
        self.unsaved.insert(id);
    }

    /// What an owner that outlives a crash must save, with `None` for an id to forget.
    pub fn take_changes(&mut self) -> impl Iterator<Item = (PacketId, Option<Taken>)> {
        std::mem::take(&mut self.unsaved).into_iter().map(|id| (id, self.taken.get(&id).copied()))
    }

    /// Whether an earlier packet with this id is not yet released. If it is no repeat, the broker has forgotten that one.
    pub fn is_in_use(&self, arrival: &Arrival) -> bool {
        arrival.publish.qos == Qos::ExactlyOnce && self.taken.contains_key(&arrival.id)
    }

    /// The id alone does not tell: a broker that has crashed gives the ids of unreleased packets to new messages.
    pub(super) fn is_repeat(&self, arrival: &Arrival) -> bool {
        arrival.duplicate
            && self.is_in_use(arrival)
            && self.taken[&arrival.id].is_none_or(|digest| digest == arrival.digest())
    }

    /// Returns whether anything now waits for the commit `ticket`.
    pub(super) fn take(&mut self, arrival: &Arrival, ticket: Ticket) -> bool {
        let answer = match arrival.publish.qos {
            Qos::AtMostOnce => return false,
            Qos::AtLeastOnce => Ack::PubAck,
            Qos::ExactlyOnce => {
                self.restore(arrival.id, Some(arrival.digest()));
                Ack::PubRec
            }
        };
        self.answers.push_back((ticket, answer, arrival.id));
        true
    }

    /// PUBCOMP frees the id for a new message, so the release must be on disk first.
    pub(super) fn release(&mut self, id: PacketId, ticket: Ticket) {
        self.taken.remove(&id);
        self.unsaved.insert(id);
        self.answers.push_back((ticket, Ack::PubComp, id));
    }

    /// The broker has lost the session. Returns whether anything was open in it.
    pub(super) fn forget(&mut self) -> bool {
        self.drop_answers();
        let taken = std::mem::take(&mut self.taken);
        self.unsaved.extend(taken.keys());
        !taken.is_empty()
    }

    /// The broker asks again on the next connection.
    pub(super) fn drop_answers(&mut self) {
        self.answers.clear();
    }

    pub(super) fn poll_answer(&mut self, commits: &Commits) -> Option<(Ack, PacketId)> {
        self.answers.pop_front_if(|(ticket, ..)| commits.is_durable(*ticket)).map(|(_, kind, id)| (kind, id))
    }
}
