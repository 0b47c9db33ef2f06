//! Delivery that is held: by `pause`, or by a suspension that `resume` or a resource monitor ends.

use std::sync::Arc;

use tracing::{info, warn};

use super::{Author, Dispatch, ResourceMonitor};
use crate::queue::{Hold, Key, Record, after};

impl Dispatch {
    /// Whether a message waits for an operator, and not for time or a broker.
    pub(super) fn stands_still(&self, record: &Record) -> bool {
        record.in_doubt
            || self.backlog.ledger().paused
            || self.backlog.ledger().holds.contains_key(&record.message.notification)
            || self.backlog.stream(&record.message.route).is_some_and(|stream| stream.halted_by.is_some())
    }

    pub(super) fn suspend(&mut self, outlet: usize, key: Key, reason: &Arc<str>) {
        let Some(record) = self.backlog.entry(key).map(|entry| entry.record.clone()) else { return };
        let (notification, outlet) = (&record.message.notification, &mut self.outlets[outlet]);
        if self.backlog.ledger().holds.contains_key(notification) {
            return;
        }
        warn!(notification = &**notification, "delivery is suspended: {reason}");
        if let (Some(monitor), Some(next)) = (&outlet.destination.resource_monitor, &mut outlet.next_monitor) {
            *next = after(self.backlog.age(), monitor.every);
        }
        let hold = Hold::Suspended { destination: outlet.destination.name.clone(), reason: reason.clone() };
        self.backlog.ledger_mut().holds.insert(notification.clone(), hold);
        self.withdraw_unsent();
        self.report(&record, "suspended");
    }

    pub fn knows(&self, notification: &str) -> bool {
        self.settings.policies.contains_key(notification) || self.backlog.ledger().holds.contains_key(notification)
    }

    /// Holds one notification's messages, or all.
    pub fn pause(&mut self, notification: Option<&str>, author: Author) {
        match notification {
            Some(name) => drop(self.backlog.ledger_mut().holds.insert(name.into(), Hold::Paused)),
            None => self.backlog.ledger_mut().paused = true,
        }
        self.withdraw_unsent();
        self.record_act(None, author, 0);
    }

    /// Releases one notification's messages, or all. With `new_stream`, a halted stream gets a new id.
    pub fn resume(&mut self, notification: Option<&str>, new_stream: bool, author: Author) {
        self.backlog.ledger_mut().paused &= notification.is_some();
        self.release(|name, _| notification.is_none_or(|wanted| wanted == name));
        if new_stream {
            self.renew_halted_streams();
        }
        self.record_act(None, author, 0);
    }

    /// The released messages get a fresh retry count.
    fn release(&mut self, wanted: impl Fn(&str, &Hold) -> bool) {
        let holds = &mut self.backlog.ledger_mut().holds;
        let released: Vec<_> = holds.extract_if(.., |name, hold| wanted(name, hold)).map(|(name, _)| name).collect();
        for entry in self.backlog.entries_mut().filter(|entry| released.contains(&entry.record.message.notification)) {
            (entry.record.attempts, entry.retry_at) = (0, 0);
        }
    }

    /// A resource monitor that is due to run, and its destination's name.
    pub fn poll_monitor(&mut self) -> Option<(Arc<str>, ResourceMonitor)> {
        for index in 0..self.outlets.len() {
            let outlet = &self.outlets[index];
            let (Some(monitor), Some(next)) = (&outlet.destination.resource_monitor, outlet.next_monitor) else {
                continue;
            };
            let name = &outlet.destination.name;
            if self.stopping || !self.backlog.ledger().holds.values().any(|hold| is_suspended_on(hold, name)) {
                continue;
            }
            if next <= self.backlog.age() {
                let due = (name.clone(), monitor.clone());
                self.outlets[index].next_monitor = None;
                return Some(due);
            }
            self.wake_at(next);
        }
        None
    }

    pub fn handle_monitor(&mut self, destination: &str, available: bool) {
        let Some(outlet) = self.outlet_named(destination).map(|outlet| &mut self.outlets[outlet]) else { return };
        let every = outlet.destination.resource_monitor.as_ref().map(|monitor| monitor.every);
        outlet.next_monitor = Some(after(self.backlog.age(), every.unwrap_or_default()));
        if available {
            info!(destination, "the resource monitor succeeded, so delivery resumes");
            self.release(|_, hold| is_suspended_on(hold, destination));
        }
    }
}

fn is_suspended_on(hold: &Hold, name: &str) -> bool {
    matches!(hold, Hold::Suspended { destination, .. } if **destination == *name)
}
