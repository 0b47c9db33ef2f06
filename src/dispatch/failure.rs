//! Failed attempts: counting them, and what follows when the retries run out.

use std::sync::Arc;
use std::time::Duration;

use tracing::{error, warn};

use super::lane::{Entry, State};
use super::{Dispatch, NEVER, OnRetryFailure};
use crate::message::{Message, Route};
use crate::mqtt::{PacketId, Refusal};
use crate::queue::{Fault, Key, Record, Shelf, after};

/// After a crash, the broker's window may be full of exchanges that have yet to be replayed.
const DEFERRAL: Duration = Duration::from_millis(50);
const MOST_DEFERRALS: u32 = 40;
/// The least time between looks at the messages of a destination that cannot be reached.
const COUNT_EVERY: Duration = Duration::from_millis(100);

impl Dispatch {
    /// The exchange is claimed and not on the wire.
    pub(super) fn handle_refusal(&mut self, index: usize, id: PacketId, refusal: &Refusal) {
        let Some((exchange, cargo)) = self.outlets[index].exchange(id) else { return };
        let (may_be_held, mut cargo) = (exchange.may_have_left(), cargo.clone());
        if may_be_held && refusal.is_about_quota() && cargo.deferrals < MOST_DEFERRALS {
            cargo.deferrals += 1;
            self.wait(cargo.first(), DEFERRAL);
        } else if cargo.members.len() > 1 && refusal.is_about_size() {
            self.outlets[index].bundle_limit = cargo.size / 2;
            self.withdraw(index, id);
        } else {
            cargo.refused = true;
            let reason: Arc<str> = refusal.text.as_str().into();
            let fails = self.backlog.entry(cargo.first()).and_then(|it| self.verdict(&it.record, refusal.permanent));
            // An earlier copy may be with the broker, which only the same packet id can find out.
            if !may_be_held || fails == Some(OnRetryFailure::Fail) {
                self.withdraw(index, id);
            }
            for key in cargo.keys().take(if cargo.eoio { 1 } else { usize::MAX }) {
                self.count_attempt(index, key, &reason, refusal.permanent);
                self.move_aside(key);
            }
        }
        if cargo.eoio {
            self.withdraw_unsent();
        } else if cargo.retained.is_some() {
            self.outlets[index].retained_refusal = self.commits.next();
        }
        if let Some(kept) = self.outlets[index].session.cargo_mut(id) {
            *kept = cargo;
        }
    }

    pub(super) fn wait(&mut self, key: Key, duration: Duration) {
        let until = after(self.backlog.age(), duration);
        if let Some(entry) = self.backlog.entry_mut(key) {
            entry.retry_at = until;
            self.wake_at(until);
        }
    }

    /// Takes a non-EOIO message that must wait out of the way of those behind it.
    fn move_aside(&mut self, key: Key) {
        let waits = |entry: &Entry| entry.state() == State::Ready && entry.record.message.route.eoio.is_none();
        let is_fault = self.backlog.ledger().fault.as_ref().is_some_and(|fault| fault.key == key);
        if !is_fault
            && self.backlog.entry(key).is_some_and(waits)
            && let Some(record) = self.backlog.take(key)
        {
            self.backlog.rest(record);
        }
    }

    /// Counts an attempt each `retry_interval` for the messages that a broker would be sent if it answered.
    pub(super) fn count_unreachable(&mut self, index: usize) {
        let (outlet, age) = (&self.outlets[index], self.backlog.age());
        let Some(reason) = outlet.session.connection().unreachable() else { return };
        if outlet.next_attempt_count > age {
            return self.wake_at(outlet.next_attempt_count);
        }
        let (reason, mut due, mut next) = (Arc::from(reason), Vec::new(), NEVER);
        for (id, lane) in self.backlog.main().filter(|_| !self.backlog.ledger().paused) {
            let tried =
                if lane.is_eoio() { 1 } else { usize::MAX * usize::from(lane.serves(&outlet.destination.name)) };
            for (&position, Entry { record, retry_at, .. }) in lane.head().iter().take(tried) {
                if self.outlet_of(&record.message) != Some(index) || self.stands_still(record) {
                } else if *retry_at <= age {
                    due.push(Key { lane: id, position });
                } else {
                    next = next.min(*retry_at);
                }
            }
        }
        self.outlets[index].next_attempt_count = after(age, COUNT_EVERY);
        self.wake_at(if due.is_empty() { next } else { after(age, COUNT_EVERY) });
        due.into_iter().for_each(|key| self.count_attempt(index, key, &reason, false));
    }

    /// What one more failed attempt would lead to, if not to a retry.
    fn verdict(&self, record: &Record, permanent: bool) -> Option<OnRetryFailure> {
        let (policy, eoio) = (self.settings.policy(&record.message.notification), record.message.route.eoio.is_some());
        if permanent && policy.suspend_on_error {
            return Some(OnRetryFailure::Suspend);
        }
        if permanent && !eoio {
            return Some(OnRetryFailure::Fail);
        }
        let action = policy.on_retry_failure.filter(|&action| !eoio || action != OnRetryFailure::Fail);
        let default = if eoio { OnRetryFailure::Stop } else { OnRetryFailure::Fail };
        policy.max_retries.filter(|&most| record.attempts >= most).map(|_| action.unwrap_or(default))
    }

    pub(super) fn count_attempt(&mut self, outlet: usize, key: Key, reason: &Arc<str>, permanent: bool) {
        let Some(entry) = self.backlog.entry(key) else { return };
        let (verdict, message) = (self.verdict(&entry.record, permanent), entry.record.message.clone());
        let settings = self.settings.clone();
        let (policy, eoio) = (settings.policy(&message.notification), message.route.eoio.is_some());
        let is_news = entry.record.last_error.as_ref() != Some(reason);
        let count = |record: &mut Record| {
            (record.attempts, record.last_error) = (record.attempts.saturating_add(1), Some(reason.clone()));
        };
        // A count that decides nothing is not worth a write each time.
        if verdict.is_some() || policy.max_retries.is_some() || (eoio && is_news) {
            self.backlog.update(key, count);
        } else if let Some(entry) = self.backlog.entry_mut(key) {
            count(&mut entry.record);
        }
        self.log_failure(outlet, &message, reason, is_news);
        self.wait(key, policy.retry_interval);
        match verdict {
            None => {}
            Some(OnRetryFailure::Stop) => self.give_up(key, reason),
            Some(OnRetryFailure::Suspend) => self.suspend(outlet, key, reason),
            Some(OnRetryFailure::Fail) => self.fail(key),
        }
    }

    fn log_failure(&mut self, outlet: usize, message: &Message, reason: &Arc<str>, is_news: bool) {
        let outlet = &mut self.outlets[outlet];
        outlet.failed_attempts += 1;
        let (destination, notification, uuid) = (&*outlet.destination.name, &*message.notification, message.uuid);
        let topic: String = message.route.topic.chars().take(200).collect();
        if message.route.eoio.is_some() && is_news {
            warn!(destination, notification, topic, %uuid, "EOIO delivery is blocked: {reason}");
        } else if is_news && outlet.is_online() && outlet.last_refusal.as_ref() != Some(reason) {
            warn!(destination, notification, topic, %uuid, "a message was not delivered: {reason}");
            outlet.last_refusal = Some(reason.clone());
        }
    }

    fn give_up(&mut self, key: Key, reason: &str) {
        let Some(Entry { record, .. }) = self.backlog.entry(key).filter(|_| self.fault().is_none()) else { return };
        let Message { uuid, notification, route, .. } = &*record.message;
        let reason = format!(
            "message {uuid} of notification {notification} could not be delivered to {} in {} attempts: {reason}",
            route.destination, record.attempts
        );
        error!("stopping: {reason}");
        self.backlog.ledger_mut().fault = Some(Fault { key, reason });
        self.stop();
    }

    /// A message that the broker may hold stays until that exchange has ended.
    fn fail(&mut self, key: Key) {
        if self.backlog.entry(key).is_some_and(|entry| entry.state() == State::Ready)
            && let Some(mut record) = self.backlog.take(key)
        {
            if record.first_failed.is_none() {
                record.first_failed = Some(self.backlog.age());
                self.report(&record, "failed");
            }
            self.backlog.shelve(Shelf::Failed, record);
        }
    }

    pub(super) fn expire(&mut self, key: Key, mut record: Record, reason: &str) {
        self.backlog.remove(key, &record);
        if record.message.is_republished() {
            return;
        }
        record.last_error = Some(reason.into());
        self.report(&record, "expired");
        self.backlog.shelve(Shelf::Expired, record);
    }

    /// Tells the notification's `errors_to` topic, on the message's own destination.
    pub(super) fn report(&mut self, record: &Record, outcome: &str) {
        let Message { uuid, notification, route, .. } = &*record.message;
        let Some(topic) = &self.settings.policy(notification).errors_to else { return };
        let data = serde_json::json!({
            "uuid": uuid, "notification": notification, "destination": route.destination, "topic": route.topic,
            "outcome": outcome, "reason": record.last_error, "attempts": record.attempts,
        });
        let highest = self.outlet_of(&record.message).map_or(route.qos, |outlet| self.outlets[outlet].highest_qos());
        let route = Route {
            topic: topic.as_str().into(),
            qos: route.qos.min(highest),
            retain: false,
            eoio: None,
            ..route.clone()
        };
        let report = self.error_message(route, &data);
        self.enqueue(report);
    }
}
