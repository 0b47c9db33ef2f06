//! Which units of a bus answer, and how long the others are left alone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Fault;
use crate::clock::Backoff;

const LONGEST_WAIT: Duration = Duration::from_secs(120);

#[derive(Debug, Default)]
pub struct UnitBackoff {
    /// `None` for a unit that answers.
    units: BTreeMap<u8, Option<Absence>>,
}

#[derive(Debug)]
struct Absence {
    fault: Fault,
    failures: u32,
    backoff: Backoff,
    until: Instant,
}

impl UnitBackoff {
    /// The unit's last fault, while it is not to be asked.
    pub fn backed_off(&self, unit: u8, now: Instant) -> Option<&Fault> {
        self.units.get(&unit)?.as_ref().filter(|absence| now < absence.until).map(|absence| &absence.fault)
    }

    /// The unit has failed before while others answer, so its silence says nothing of the line.
    pub fn is_known_dead(&self, unit: u8) -> bool {
        matches!(self.units.get(&unit), Some(Some(_))) && self.units.values().any(Option::is_none)
    }

    pub fn answered(&mut self, unit: u8) {
        self.units.insert(unit, None);
    }

    /// One failure may be noise, and costs no wait. After that, waits grow until the dead units together
    /// take under a tenth of the bus's time. With nobody to delay, they stay short.
    pub fn failed(&mut self, unit: u8, fault: Fault, cost: Duration, now: Instant) {
        let before = self.units.remove(&unit).flatten();
        let (failures, mut backoff) = before.map_or_else(Default::default, |it| (it.failures, it.backoff));
        let dead = self.units.values().flatten().count();
        let share = if dead < self.units.len() { (2 << failures.min(16)).min(10 * dead as u32 + 20) } else { 0 };
        let wait = if failures == 0 { Duration::ZERO } else { backoff.fail().max(cost * share).min(LONGEST_WAIT) };
        let absence = Absence { fault, failures: failures.saturating_add(1), backoff, until: now + wait };
        self.units.insert(unit, Some(absence));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The seconds of an hour that go on waiting for `dead` units.
    fn wasted(dead: u8, unit_backoff: &mut UnitBackoff) -> u32 {
        let (start, mut wasted) = (Instant::now(), 0);
        let mut now = start;
        while now < start + 3600 * SECOND {
            for unit in 0..dead {
                if unit_backoff.backed_off(unit, now).is_none() {
                    (now, wasted) = (now + SECOND, wasted + 1);
                    unit_backoff.failed(unit, Fault::Silent, SECOND, now);
                }
            }
            now += SECOND / 10;
        }
        wasted
    }

    #[test]
    fn dead_units_take_a_tenth_of_a_live_bus_at_most() {
        for dead in [1, 3, 8] {
            let mut unit_backoff = UnitBackoff::default();
            unit_backoff.answered(100);
            assert!((100..=360).contains(&wasted(dead, &mut unit_backoff)), "{dead}");
        }
    }

    #[test]
    fn a_lone_unit_is_tried_every_few_seconds() {
        assert!(wasted(1, &mut UnitBackoff::default()) >= 580);
    }

    #[test]
    fn one_lost_reply_costs_no_wait() {
        let (mut unit_backoff, now) = (UnitBackoff::default(), Instant::now());
        unit_backoff.answered(2);
        unit_backoff.failed(1, Fault::Silent, SECOND, now);
        assert_eq!(unit_backoff.backed_off(1, now), None);
    }
}
