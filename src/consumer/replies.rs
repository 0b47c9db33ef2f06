//! Sends receipts, and notices a broker that hangs up at them, as some do with a client that may only subscribe.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::mqtt::{Connection, Loss, Publish};

/// After this many hang-ups in a row, a topic is no longer subscribed to, as that may be what the broker objects to.
const BLAMES_SUBSCRIPTION: u32 = 2;
/// After this many, a topic's receipts rest. Each further one makes the rest four times as long.
const BLAMES_RECEIPTS: u32 = 3;
const SHORTEST_REST: Duration = Duration::from_secs(15);
const LONGEST_REST: Duration = Duration::from_secs(600);
/// Senders choose the topics, so their number is bounded. Receipts to further ones are only sent.
const MOST_TOPICS: usize = 10_000;

#[derive(Default)]
struct Topic {
    /// The number of the PINGREQ behind its first receipt on this connection. The answer clears the topic.
    ping: Option<u64>,
    hang_ups: u32,
    rests_until: Option<Instant>,
    is_unwatchable: bool,
}

#[derive(Default)]
pub(super) struct Replies {
    topics: BTreeMap<String, Topic>,
    /// How many PINGREQs the broker has answered on this connection.
    answers: u64,
    problem: Option<String>,
}

impl Replies {
    /// With `watches`, it also subscribes to the receipt's topic. A receipt that is not sent is asked for again.
    pub fn send(&mut self, receipt: Publish, watches: bool, connection: &mut Connection, now: Instant) {
        if connection.limits().is_none() {
            return;
        }
        if self.topics.len() < MOST_TOPICS {
            self.topics.entry(receipt.topic.clone()).or_default();
        }
        let Some(topic) = self.topics.get_mut(&receipt.topic).filter(|topic| topic.ping.is_none()) else {
            _ = connection.announce(receipt);
            return;
        };
        if topic.rests_until.is_some_and(|until| now < until) {
            return;
        }
        if watches && !topic.is_unwatchable {
            connection.watch(&receipt.topic);
        }
        _ = connection.announce(receipt);
        topic.ping = Some(connection.next_ping());
        connection.send_ping(now);
    }

    pub fn handle_answers(&mut self, answers: u64) {
        if answers <= self.answers {
            return;
        }
        self.answers = answers;
        for topic in self.topics.values_mut().filter(|topic| topic.ping.is_some_and(|ping| ping <= answers)) {
            (topic.hang_ups, topic.rests_until) = (0, None);
        }
        self.problem.take_if(|_| self.topics.values().all(|topic| topic.rests_until.is_none()));
    }

    pub fn handle_down(&mut self, loss: &Loss, now: Instant) {
        let answers = std::mem::take(&mut self.answers);
        let tried = self.topics.iter_mut().filter_map(|(name, topic)| Some((topic.ping.take()?, name, topic)));
        let suspect = tried.filter(|(ping, ..)| *ping > answers).min_by_key(|(ping, ..)| *ping);
        let Some((_, name, topic)) = suspect.filter(|_| *loss != Loss::Blameless) else { return };
        topic.hang_ups += 1;
        topic.is_unwatchable |= topic.hang_ups >= BLAMES_SUBSCRIPTION;
        if let Some(further) = topic.hang_ups.checked_sub(BLAMES_RECEIPTS) {
            topic.rests_until = Some(now + LONGEST_REST.min(SHORTEST_REST * 4_u32.saturating_pow(further)));
            self.problem = Some(format!(
                "the broker hangs up at each receipt to {name:?}, so none is sent for a while; let this client \
                 publish there, if it is to confirm those messages"
            ));
        }
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }
}
