//! Sends a poller's events to the agent. It owns the poll groups, so values go stale on time while a request waits.

use std::pin::Pin;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Status;
use super::groups::Groups;
use super::values::Changes;
use crate::catalog::UnitIndex;
use crate::clock::{Now, sleep_until};
use crate::event::Event;
use crate::source::{Link, Report};

struct Unit {
    index: Option<UnitIndex>,
    groups: Groups,
    has_had_event: bool,
}

pub struct Reporter<'a> {
    link: &'a Link,
    status: &'a Status<'a>,
    units: Vec<Unit>,
    /// No tag goes stale before this.
    stale_at: Option<Instant>,
}

impl<'a> Reporter<'a> {
    pub fn new(link: &'a Link, status: &'a Status<'a>, units: Vec<(Option<UnitIndex>, Groups)>) -> Self {
        let units = units.into_iter().map(|(index, groups)| Unit { index, groups, has_had_event: false }).collect();
        Self { link, status, units, stale_at: None }
    }

    pub fn groups(&mut self, unit: usize) -> &mut Groups {
        &mut self.units[unit].groups
    }

    pub fn lagging(&self, unit: usize) -> Option<Duration> {
        self.units[unit].groups.lagging()
    }

    /// Reports a cycle that has ended, even if nothing changed.
    pub async fn report_cycle(&mut self, unit: usize, time: Timestamp, changes: Changes) {
        self.stale_at = self.stale_at.into_iter().chain(self.units[unit].groups.stale_at()).min();
        self.report(unit, time, true, changes).await;
    }

    /// Notifications wait for a unit's first event, and a unit that has only handshakes has no cycle to give one.
    pub async fn ensure_first_event(&mut self, unit: usize, time: Timestamp) {
        if !self.units[unit].has_had_event {
            self.report(unit, time, true, Vec::new()).await;
        }
    }

    /// Waits for `request`, and reports the values that go stale meanwhile.
    pub async fn during<T>(&mut self, mut request: Pin<&mut impl Future<Output = T>>) -> T {
        loop {
            tokio::select! {
                biased;
                outcome = &mut request => return outcome,
                () = sleep_until(self.stale_at) => self.report_stale().await,
            }
        }
    }

    async fn report_stale(&mut self) {
        let now = Now::read();
        for unit in 0..self.units.len() {
            let changes = self.units[unit].groups.expire(now.mono);
            if !changes.is_empty() {
                self.report(unit, now.wall, false, changes).await;
            }
        }
        self.stale_at = self.units.iter().filter_map(|unit| unit.groups.stale_at()).min();
    }

    /// The figures go first, so that whoever sees an event finds a health that explains it.
    async fn report(&mut self, unit: usize, time: Timestamp, polled: bool, changes: Changes) {
        let groups = || self.units.iter().map(|unit| &unit.groups);
        self.status.update(|health| {
            health.bad_tags = groups().map(Groups::bad_tags).sum();
            health.overruns = groups().map(Groups::overruns).sum();
            let took = groups().filter_map(Groups::last_cycle).reduce(|sum, took| sum + took);
            health.cycle_ms = took.map(|took| took.as_micros() as f64 / 1000.0);
        });
        self.units[unit].has_had_event = true;
        self.link.report(Report::Event(Event::new(self.units[unit].index, time, polled, changes))).await;
    }
}
