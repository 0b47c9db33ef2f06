//! When each job of a source is due. The one that has waited longest goes first, so none starves.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// A steady beat that neither drifts nor catches up.
#[derive(Clone, Copy, Debug)]
pub struct Timer {
    pub every: Duration,
    pub due: Instant,
}

impl Timer {
    /// If it is due, moves it to its next beat and returns how many beats were skipped.
    pub fn fire(&mut self, now: Instant) -> Option<u64> {
        let (late, every) = (now.checked_duration_since(self.due)?.as_nanos(), self.every.as_nanos().max(1));
        self.due = now + Duration::from_nanos((every - late % every) as u64);
        Some((late / every) as u64)
    }
}

/// A job of the unit at this position. Among jobs that are due together, a unit's cycle goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Cycle(usize),
    /// The second number is a position in the demand's handshakes.
    Look(usize, usize),
    Echo(usize, usize),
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
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn a_late_timer_skips_beats_and_keeps_its_phase() {
        let start = Instant::now();
        let mut timer = Timer { every: 100 * MS, due: start };
        assert_eq!(timer.fire(start + 7 * MS), Some(0));
        assert_eq!(timer.fire(start + 99 * MS), None);
        assert_eq!(timer.fire(start + 350 * MS), Some(2));
        assert_eq!(timer.due, start + 400 * MS);
    }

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
