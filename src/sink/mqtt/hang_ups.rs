//! A broker that hangs up after each refusal, as Mosquitto does with `max_queued_messages 0`.
//!
//! Each refused message then costs a connection, and interrupts all others. So a topic that was refused is not tried
//! again for a while, and a notification whose messages keep being refused sends them singly, ever more slowly.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use super::poison::Poisons;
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
    /// The last topic at which the broker hung up, and until when it counts as denied.
    denied: Option<(Arc<str>, Age)>,
    ended_last_connection: bool,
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

    pub fn note_refusal(&mut self, message: Option<Arc<Message>>, refusal: &Refusal, now: Age) {
        self.refused = message.map(|message| (now, message, refusal.clone()));
    }

    /// Whether the last connection ended with a refusal, so that the one that has now begun is no recovery.
    pub fn take_last_end(&mut self) -> bool {
        std::mem::take(&mut self.ended_last_connection)
    }

    /// When a non-EOIO message may be claimed. One that will fail untried need not wait.
    pub fn braked_until(&self, message: &Message, poisons: &Poisons, now: Age) -> Option<Age> {
        let brake = self.brakes.get(&message.notification)?;
        poisons.known(&message.route.topic, 0, now).is_none().then_some(brake.until)
    }

    /// The message whose refusal explains the end of the connection, if there is one.
    pub fn explain(&mut self, loss: &Loss, unanswered: &Sent, poisons: &mut Poisons, now: Age) -> Option<Arc<Message>> {
        let culprit = match (loss, self.refused.take().filter(|(at, ..)| now - at < HANG_UP)) {
            (Loss::Unexplained | Loss::Stated(_), Some((_, message, refusal))) => {
                self.brake(&message, refusal, poisons, now);
                Some(message)
            }
            (Loss::Unexplained, None) => self.sent_to_denied_topic(unanswered, now),
            _ => None,
        };
        self.ended_last_connection = culprit.is_some();
        culprit
    }

    pub fn warn_once(&mut self, destination: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            warn!(destination, "the broker closes the connection after a refusal");
        }
    }

    /// A broker that hangs up with packets unread resets the connection, and its refusal may be lost with that.
    fn sent_to_denied_topic(&self, unanswered: &Sent, now: Age) -> Option<Arc<Message>> {
        let (topic, _) = self.denied.as_ref().filter(|(_, until)| *until > now)?;
        let mut messages = unanswered.iter().map(|(_, message)| message);
        messages.find(|it| it.route.topic == *topic && it.route.eoio.is_none()).cloned()
    }

    /// Holds back the non-EOIO messages that are like one at which the broker has hung up.
    fn brake(&mut self, message: &Message, refusal: Refusal, poisons: &mut Poisons, now: Age) {
        if message.route.eoio.is_some() {
            return;
        }
        let topic = &message.route.topic;
        if poisons.known(topic, 0, now).is_none() {
            let brake = self.brakes.entry(message.notification.clone()).or_default();
            brake.wait = brake.backoff.fail();
            brake.until = after(now, brake.wait);
        }
        if refusal.is_about_topic() {
            let until = after(now, REFUSED_FOR);
            self.denied = Some((topic.clone(), until));
            poisons.remember(topic, 0, refusal, until);
        }
    }
}

/// Exchanges, each with its first message.
type Sent = [(PacketId, Arc<Message>)];

/// How long each unanswered exchange waits that is like the culprit. The broker may hold these, so each must be sent
/// again, and may cost another connection.
pub fn spacing(culprit: &Message, unanswered: &Sent) -> impl Iterator<Item = (PacketId, Duration)> {
    let alike = unanswered.iter().filter(|(_, it)| it.notification == culprit.notification && it.route.eoio.is_none());
    alike.zip(1..).map(|((id, _), place)| (*id, SPACING * place))
}
