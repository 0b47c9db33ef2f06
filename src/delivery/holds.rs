//! Delivery that is held: by `pause`, or by a suspension that `resume` or a resource monitor ends.

use std::sync::Arc;

use tracing::{info, warn};

use crate::backlog::Backlog;
use crate::queue::{Age, Hold, after};
use crate::sink::{Destination, ResourceMonitor};

pub fn pause(notification: Option<&str>, backlog: &mut Backlog) {
    match notification {
        Some(name) => drop(backlog.ledger_mut().holds.insert(name.into(), Hold::Paused)),
        None => backlog.ledger_mut().paused = true,
    }
}

pub fn resume(notification: Option<&str>, backlog: &mut Backlog) {
    if notification.is_none() {
        backlog.ledger_mut().paused = false;
    }
    release(backlog, |name, _| notification.is_none_or(|wanted| wanted == name));
}

/// Returns false if the notification is held already.
pub fn suspend(notification: &Arc<str>, destination: &Arc<str>, reason: &Arc<str>, backlog: &mut Backlog) -> bool {
    if backlog.ledger().holds.contains_key(notification) {
        return false;
    }
    warn!(notification = &**notification, "delivery is suspended: {reason}");
    let hold = Hold::Suspended { destination: destination.clone(), reason: reason.clone() };
    backlog.ledger_mut().holds.insert(notification.clone(), hold);
    true
}

/// The released messages get a fresh retry count.
fn release(backlog: &mut Backlog, is_wanted: impl Fn(&str, &Hold) -> bool) {
    let holds = &mut backlog.ledger_mut().holds;
    let released: Vec<_> = holds.extract_if(.., |name, hold| is_wanted(name, hold)).map(|(name, _)| name).collect();
    for entry in backlog.lanes_mut().entries_mut().filter(|it| released.contains(&it.record.message.notification)) {
        entry.record.attempts = 0;
        entry.end_wait();
    }
}

fn is_suspended_on(hold: &Hold, name: &str) -> bool {
    matches!(hold, Hold::Suspended { destination, .. } if **destination == *name)
}

/// When one destination's resource monitor runs, which it does only while something is suspended there.
#[derive(Default)]
pub struct Monitor {
    next: Age,
    is_running: bool,
}

impl Monitor {
    /// Lets a whole interval pass before the next run.
    pub fn put_off(&mut self, to: &Destination, now: Age) {
        self.next = after(now, to.resource_monitor.as_ref().map(|monitor| monitor.every).unwrap_or_default());
    }

    pub fn poll(&mut self, to: &Destination, backlog: &Backlog) -> Option<ResourceMonitor> {
        let monitor = to.resource_monitor.as_ref().filter(|_| !self.is_running)?;
        if !backlog.ledger().holds.values().any(|hold| is_suspended_on(hold, &to.name)) {
            return None;
        }
        if self.next > backlog.age() {
            backlog.wake_at(self.next);
            return None;
        }
        self.is_running = true;
        Some(monitor.clone())
    }

    pub fn handle_result(&mut self, is_available: bool, to: &Destination, backlog: &mut Backlog) {
        self.is_running = false;
        self.put_off(to, backlog.age());
        if is_available {
            info!(destination = &*to.name, "the resource monitor succeeded, so delivery resumes");
            release(backlog, |_, hold| is_suspended_on(hold, &to.name));
        }
    }
}
