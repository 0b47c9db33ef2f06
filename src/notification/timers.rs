//! When instances next need attention, on the monotonic clock.

use std::collections::BTreeSet;
use std::time::Instant;

use super::rules::InstanceId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// The end of a `for`.
    Hold,
    /// The end of an `every`.
    Period,
}

/// At most one timer of each kind for each instance.
#[derive(Debug, Default)]
pub struct Timers(BTreeSet<(Instant, InstanceId, Timer)>);

impl Timers {
    pub fn set(&mut self, due: Instant, instance: InstanceId, timer: Timer) {
        self.0.insert((due, instance, timer));
    }

    pub fn cancel(&mut self, due: Instant, instance: InstanceId, timer: Timer) {
        self.0.remove(&(due, instance, timer));
    }

    pub fn next(&self) -> Option<Instant> {
        self.0.first().map(|(due, ..)| *due)
    }

    pub fn pop(&mut self, now: Instant) -> Option<(Instant, InstanceId, Timer)> {
        if self.next()? <= now { self.0.pop_first() } else { None }
    }
}
