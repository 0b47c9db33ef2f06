//! A broker that hangs up after each refusal, as Mosquitto does with `max_queued_messages 0`.
//!
//! Each refused message then costs a connection, and interrupts all others. So a topic that was refused is not tried
//! again for a while, and a notification whose messages keep being refused sends them singly, ever more slowly.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use super::Dispatch;
use crate::clock::Backoff;
use crate::message::Message;
use crate::mqtt::{Loss, PacketId, Refusal};
use crate::queue::{Age, after};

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
        let refused = refused.filter(|_| matches!(loss, Loss::Unexplained | Loss::Stated(_)));
        outlet.hang_ups.ended_last = refused.is_some();
        let Some((_, message, refusal)) = refused else { return false };
        outlet.session.connection_mut().excuse(self.backlog.now().mono);
        if !std::mem::replace(&mut outlet.hang_ups.has_warned, true) {
            warn!(destination = &*outlet.destination.name, "the broker closes the connection after a refusal");
        }
        if message.route.eoio.is_some() {
            return true;
        }
        if outlet.known_poison(&message.route.topic, 0, age).is_none() {
            let brake = outlet.hang_ups.brakes.entry(message.notification.clone()).or_default();
            brake.wait = brake.backoff.fail();
            brake.until = after(age, brake.wait);
        }
        if refusal.is_about_topic() {
            outlet.remember_poison(&message.route.topic, 0, refusal, after(age, REFUSED_FOR));
        }
        // The broker may hold these, so each must be sent again, and may cost another connection.
        let firsts = unanswered.iter().filter_map(|&id| Some(outlet.exchange(id)?.1.first()));
        let is_alike = |it: &Message| it.notification == message.notification && it.route.eoio.is_none();
        let alike = firsts.filter(|&key| self.backlog.entry(key).is_some_and(|it| is_alike(&it.record.message)));
        for (place, key) in (1..).zip(alike.collect::<Vec<_>>()) {
            self.wait(key, SPACING * place);
        }
        true
    }
}
