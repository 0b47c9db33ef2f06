//! When each job of a source is due. The one that has waited longest goes first, so none starves.

use std::collections::BTreeSet;
use std::time::Instant;

/// Jobs that are due together go in this order, so a unit's first event comes before its first offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    /// Read the poll groups that are due, of the unit at this position.
    Cycle(usize),
    /// See whether the PLC offers a record, in the handshake at this position.
    Look(usize),
    /// Acknowledge a record that has been committed, in the handshake at this position.
    Echo(usize),
    /// Write the heartbeat of the unit at this position.
    Heartbeat(usize),
}

#[derive(Debug, Default)]
pub struct Schedule {
    jobs: BTreeSet<(Instant, Job)>,
}

impl Schedule {
    pub fn add(&mut self, due: Instant, job: Job) {
        self.jobs.insert((due, job));
    }

    pub fn remove(&mut self, due: Instant, job: Job) {
        self.jobs.remove(&(due, job));
    }

    /// When the next job is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.jobs.first().map(|(due, _)| *due)
    }

    pub fn take(&mut self, now: Instant) -> Option<Job> {
        self.deadline().filter(|due| *due <= now)?;
        self.jobs.pop_first().map(|(_, job)| job)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::clock::Timer;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn on_a_bus_that_is_too_slow_every_unit_gets_its_turn() {
        let (mut now, mut schedule, mut turns) = (Instant::now(), Schedule::default(), [0; 10]);
        let mut timers = [Timer { every: 100 * MS, due: now }; 10];
        (0..10).for_each(|unit| schedule.add(now, Job::Cycle(unit)));
        for _ in 0..1000 {
            let Some(Job::Cycle(unit)) = schedule.take(now) else { panic!("the bus is idle") };
            timers[unit].fire(now);
            schedule.add(timers[unit].due, Job::Cycle(unit));
            turns[unit] += 1;
            now += 30 * MS;
        }
        assert!(turns.iter().all(|turns| *turns >= 75), "{turns:?}");
    }
}
