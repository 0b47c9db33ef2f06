//! A broker that hangs up after each refusal, as Mosquitto does with `max_queued_messages 0`.
//!
//! Each refused message then costs a connection, and interrupts all others. So a topic that was refused is not tried
//! again for a while, and a notification whose messages keep being refused sends them singly, ever more slowly.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use super::Dispatch;
use super::outlet::Outlet;
use crate::clock::Backoff;
use crate::message::Message;
use crate::mqtt::{Loss, PacketId, Refusal};
use crate::queue::{Age, Key, after};

/// A connection that closes this soon after a refusal is taken to have closed because of it.
const HANG_UP: Age = 1000;
/// How long messages to a refused topic fail untried.
const REFUSED_FOR: Duration = Duration::from_secs(10);
/// Between the repeats of messages that were under way behind the refused one.
const SPACING: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct HangUps {
    /// The last refusal on this connection.
    refused: Option<(Age, Arc<Message>, Refusal)>,
    /// The last topic at which the broker hung up, and until when it counts as denied.
    denied: Option<(Arc<str>, Age)>,
    /// The last connection ended with a refusal, so the next one is no recovery.
    pub ended_last: bool,
    has_warned: bool,
    /// By notification, until one of its messages is delivered.
    brakes: BTreeMap<Arc<str>, Brake>,
}

#[derive(Default)]
struct Brake {
    backoff: Backoff,
    wait: Duration,
    until: Age,
}

impl HangUps {
    pub fn handle_claim(&mut self, notification: &str, now: Age) {
        if let Some(brake) = self.brakes.get_mut(notification) {
            brake.until = after(now, brake.wait);
        }
    }

    pub fn handle_delivery(&mut self, notification: &str) {
        self.brakes.remove(notification);
    }
}

impl Dispatch {
    /// Call it when the broker refuses an exchange, before its messages are moved.
    pub(super) fn note_refusal(&mut self, index: usize, id: PacketId, refusal: &Refusal) {
        let outlet = &mut self.outlets[index];
        let entry = outlet.exchange(id).and_then(|(_, cargo)| self.backlog.entry(cargo.first()));
        outlet.hang_ups.refused = entry.map(|it| (self.backlog.age(), it.record.message.clone(), refusal.clone()));
    }

    /// When a non-EOIO message may be claimed. One that will fail untried need not wait.
    pub(super) fn braked_until(&self, index: usize, message: &Message) -> Age {
        let outlet = &self.outlets[index];
        let brake = outlet.hang_ups.brakes.get(&message.notification);
        let is_tried = || outlet.known_poison(&message.route.topic, 0, self.backlog.age()).is_none();
        brake.filter(|_| is_tried()).map_or(0, |brake| brake.until)
    }

    /// Returns whether a refusal explains the end of the connection. Other messages then need not wait.
    pub(super) fn handle_hang_up(&mut self, index: usize, loss: &Loss, unanswered: &[PacketId]) -> bool {
        let (age, outlet) = (self.backlog.age(), &mut self.outlets[index]);
        let refused = outlet.hang_ups.refused.take().filter(|(at, ..)| age - at < HANG_UP);
        let culprit = match (loss, refused) {
            (Loss::Unexplained | Loss::Stated(_), Some((_, message, refusal))) => {
                outlet.brake(&message, refusal, age);
                Some(message)
            }
            (Loss::Unexplained, None) => self.sent_to_denied_topic(index, unanswered),
            _ => None,
        };
        let outlet = &mut self.outlets[index];
        outlet.hang_ups.ended_last = culprit.is_some();
        let Some(culprit) = culprit else { return false };
        outlet.session.connection_mut().excuse(self.backlog.now().mono);
        if !std::mem::replace(&mut outlet.hang_ups.has_warned, true) {
            warn!(destination = &*outlet.destination.name, "the broker closes the connection after a refusal");
        }
        // The broker may hold these, so each must be sent again, and may cost another connection.
        let is_alike = |it: &Message| it.notification == culprit.notification && it.route.eoio.is_none();
        let alike = self.messages_of(index, unanswered).filter(|(_, message)| is_alike(message));
        for (place, key) in (1..).zip(alike.map(|(key, _)| key).collect::<Vec<_>>()) {
            self.wait(key, SPACING * place);
        }
        true
    }

    /// A broker that hangs up with packets unread resets the connection, and its refusal may be lost with that.
    fn sent_to_denied_topic(&self, index: usize, unanswered: &[PacketId]) -> Option<Arc<Message>> {
        let (topic, _) =
            self.outlets[index].hang_ups.denied.as_ref().filter(|(_, until)| *until > self.backlog.age())?;
        let mut messages = self.messages_of(index, unanswered).map(|(_, message)| message);
        messages.find(|it| it.route.topic == *topic && it.route.eoio.is_none()).cloned()
    }

    /// The first message of each of these exchanges.
    fn messages_of(&self, index: usize, ids: &[PacketId]) -> impl Iterator<Item = (Key, &Arc<Message>)> {
        let firsts = ids.iter().filter_map(move |&id| Some(self.outlets[index].exchange(id)?.1.first()));
        firsts.filter_map(|key| Some((key, &self.backlog.entry(key)?.record.message)))
    }
}

impl Outlet {
    /// Holds back the non-EOIO messages that are like one at which the broker has hung up.
    fn brake(&mut self, message: &Message, refusal: Refusal, now: Age) {
        if message.route.eoio.is_some() {
            return;
        }
        let topic = &message.route.topic;
        if self.known_poison(topic, 0, now).is_none() {
            let brake = self.hang_ups.brakes.entry(message.notification.clone()).or_default();
            brake.wait = brake.backoff.fail();
            brake.until = after(now, brake.wait);
        }
        if refusal.is_about_topic() {
            let until = after(now, REFUSED_FOR);
            self.hang_ups.denied = Some((topic.clone(), until));
            self.remember_poison(topic, 0, refusal, until);
        }
    }
}
