//! The receiving half of a session: what arrived, and the acknowledgements that wait for its commit.

use std::collections::{BTreeSet, VecDeque};

use super::packet::{Ack, PacketId, Publish};
use crate::change::{Commits, Ticket};
use crate::message::Qos;

/// A PUBLISH that the broker will send again unless it is acknowledged.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    pub publish: Publish,
    /// The broker may have sent it before.
    pub duplicate: bool,
    pub(super) id: PacketId,
}

#[derive(Debug, Default)]
pub(super) struct Inbound {
    /// QoS 2 packets that were taken and not yet released. A PUBLISH with one of these ids is a repeat.
    pub taken: BTreeSet<PacketId>,
    answers: VecDeque<(Ticket, Ack, PacketId)>,
}

impl Inbound {
    pub fn is_repeat(&self, arrival: &Arrival) -> bool {
        arrival.publish.qos == Qos::ExactlyOnce && self.taken.contains(&arrival.id)
    }

    /// Returns whether anything now waits for the commit `ticket`.
    pub fn take(&mut self, arrival: &Arrival, ticket: Ticket) -> bool {
        let answer = match arrival.publish.qos {
            Qos::AtMostOnce => return false,
            Qos::AtLeastOnce => Ack::PubAck,
            Qos::ExactlyOnce => {
                self.taken.insert(arrival.id);
                Ack::PubRec
            }
        };
        self.answers.push_back((ticket, answer, arrival.id));
        true
    }

    /// PUBCOMP frees the id for a new message, so the release must be on disk first.
    pub fn release(&mut self, id: PacketId, ticket: Ticket) {
        self.taken.remove(&id);
        self.answers.push_back((ticket, Ack::PubComp, id));
    }

    /// The broker asks again on the next connection.
    pub fn drop_answers(&mut self) {
        self.answers.clear();
    }

    pub fn poll_answer(&mut self, commits: Commits) -> Option<(Ack, PacketId)> {
        self.answers.pop_front_if(|(ticket, ..)| commits.is_durable(*ticket)).map(|(_, kind, id)| (kind, id))
    }
}
