//! When instances next need attention, on the monotonic clock.

use std::collections::BTreeSet;
use std::time::Instant;

use super::rules::{Device, InstanceId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// The end of a `for`.
    Hold,
    /// The end of an `every`.
    Period,
}

/// At most one timer of each kind for each instance.
#[derive(Debug, Default)]
pub struct Timers {
    due: BTreeSet<(Instant, InstanceId, Timer)>,
    /// The instances whose `for` is over as soon as this device is heard from.
    awaited: BTreeSet<(Device, InstanceId)>,
}

impl Timers {
    pub fn set(&mut self, due: Instant, instance: InstanceId, timer: Timer) {
        self.due.insert((due, instance, timer));
    }

    pub fn cancel(&mut self, due: Instant, instance: InstanceId, timer: Timer) {
        self.due.remove(&(due, instance, timer));
    }

    pub fn await_device(&mut self, device: Device, instance: InstanceId) {
        self.awaited.insert((device, instance));
    }

    pub fn cancel_wait(&mut self, device: Device, instance: InstanceId) {
        self.awaited.remove(&(device, instance));
    }

    /// Ends the wait of those that await this device.
    pub fn take_awaiting(&mut self, device: Device) -> impl Iterator<Item = InstanceId> {
        self.awaited.extract_if((device, 0)..=(device, InstanceId::MAX), |_| true).map(|(_, instance)| instance)
    }

    pub fn next(&self) -> Option<Instant> {
        self.due.first().map(|(due, ..)| *due)
    }

    pub fn pop(&mut self, now: Instant) -> Option<(Instant, InstanceId, Timer)> {
        if self.next()? <= now { self.due.pop_first() } else { None }
    }
}
