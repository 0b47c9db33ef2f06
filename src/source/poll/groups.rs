//! The poll groups of one unit: which are due, which are stale, and whether `poll` is being kept.
//!
//! A *group* is the tags that have one interval. A *cycle* reads the groups that are due, and makes one event.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::values::{Changes, Values};
use crate::catalog::TagIndex;
use crate::clock::Timer;

/// A group counts as lagging from the third overrun in a row, until it has been on time for a minute.
/// A marginal line is then one problem in the log, and not a new one every few cycles.
const LAGGING_AFTER: u32 = 3;
const RECOVERED_AFTER: Duration = Duration::from_secs(60);

struct Group {
    values: Values,
    timer: Timer,
    /// How long a value stays fresh: two polls, and two time-outs that other requests may take.
    lifetime: Duration,
    stale_at: Option<Instant>,
    pace: Pace,
    last_read: LastRead,
}

/// Whether a group is read as often as it should be. Each count is of cycles in a row.
#[derive(Clone, Copy)]
enum Pace {
    Kept { overruns: u32 },
    Lagging { on_time: u32 },
}

impl Pace {
    const KEPT: Self = Self::Kept { overruns: 0 };

    fn after_cycle(self, overran: bool, every: Duration) -> Self {
        match (self, overran) {
            (Self::Kept { overruns }, true) if overruns + 1 < LAGGING_AFTER => Self::Kept { overruns: overruns + 1 },
            (_, true) => Self::Lagging { on_time: 0 },
            (Self::Lagging { on_time }, false)
                if on_time + 1 < LAGGING_AFTER || every * (on_time + 1) < RECOVERED_AFTER =>
            {
                Self::Lagging { on_time: on_time + 1 }
            }
            (_, false) => Self::KEPT,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum LastRead {
    Answered,
    /// The unit was away, so the group is read as soon as the unit is back.
    Missed,
    /// That extra read is due. If it fails too, the group itself may be the cause, and waits for its next poll.
    CatchingUp,
    MissedAgain,
}

pub struct Groups {
    /// Fastest first.
    groups: Vec<Group>,
    last_cycle: Option<Duration>,
    overruns: u64,
}

impl Groups {
    /// All are due at `now`. `timeout` is the longest that one request may take.
    pub fn new(groups: impl IntoIterator<Item = (Duration, Arc<[TagIndex]>)>, timeout: Duration, now: Instant) -> Self {
        let group = |(every, tags)| Group {
            values: Values::new(tags),
            timer: Timer { every, due: now },
            lifetime: 2 * (every + timeout),
            stale_at: None,
            pace: Pace::KEPT,
            last_read: LastRead::Answered,
        };
        Self { groups: groups.into_iter().map(group).collect(), last_cycle: None, overruns: 0 }
    }

    /// When the next cycle is due. `None` if there are no groups.
    pub fn due(&self) -> Option<Instant> {
        self.groups.iter().map(|group| group.timer.due).min()
    }

    pub fn make_all_due(&mut self, now: Instant) {
        self.groups.iter_mut().for_each(|group| group.timer.due = now);
    }

    /// Begins a cycle, and returns the groups that it is to read, in ascending order.
    pub fn begin(&mut self, now: Instant) -> Vec<usize> {
        let (mut due, mut most_skipped) = (Vec::new(), 0);
        for (index, group) in self.groups.iter_mut().enumerate() {
            if let Some(skipped) = group.timer.fire(now) {
                group.pace = group.pace.after_cycle(skipped > 0, group.timer.every);
                most_skipped = most_skipped.max(skipped);
                due.push(index);
            }
        }
        self.overruns += most_skipped;
        due
    }

    pub fn values(&mut self, group: usize) -> &mut Values {
        &mut self.groups[group].values
    }

    /// Ends the cycle that read the groups `read`. `answered` says whether the unit answered its last request.
    pub fn finish(&mut self, read: &[usize], answered: bool, began: Instant, now: Instant) {
        for index in read {
            let group = &mut self.groups[*index];
            group.stale_at = Some(now + group.lifetime);
            group.last_read = match group.last_read {
                _ if answered => LastRead::Answered,
                LastRead::CatchingUp => LastRead::MissedAgain,
                _ => LastRead::Missed,
            };
        }
        self.last_cycle = Some(now - began);
    }

    /// Ends a cycle that found the unit disconnected. The polls that passed meanwhile are no overruns.
    pub fn disconnect(&mut self, now: Instant) -> Changes {
        let mut changes = Vec::new();
        for group in &mut self.groups {
            group.values.disconnect(&mut changes);
            group.timer.fire(now);
            group.stale_at = None;
            group.last_read = LastRead::Missed;
        }
        changes
    }

    /// The unit answers again. Makes the groups due that it has missed, so that a slow one does not stay bad for long.
    pub fn catch_up(&mut self, now: Instant) {
        for group in self.groups.iter_mut().filter(|group| group.last_read == LastRead::Missed) {
            group.timer.due = group.timer.due.min(now);
            group.last_read = LastRead::CatchingUp;
        }
    }

    /// When the first group goes stale, unless it is read before.
    pub fn stale_at(&self) -> Option<Instant> {
        self.groups.iter().filter_map(|group| group.stale_at).min()
    }

    /// The tags that have just become stale.
    pub fn expire(&mut self, now: Instant) -> Changes {
        let mut changes = Vec::new();
        for group in &mut self.groups {
            if group.stale_at.take_if(|at| *at <= now).is_some() {
                group.values.make_stale(&mut changes);
            }
        }
        changes
    }

    /// Call it when a request went unanswered: the time that this cost says nothing of the line's speed.
    pub fn excuse_lag(&mut self) {
        self.groups.iter_mut().for_each(|group| group.pace = Pace::KEPT);
    }

    /// The shortest interval that is not being kept.
    pub fn lagging(&self) -> Option<Duration> {
        self.groups.iter().find(|group| matches!(group.pace, Pace::Lagging { .. })).map(|group| group.timer.every)
    }

    /// How long the last cycle took.
    pub fn last_cycle(&self) -> Option<Duration> {
        self.last_cycle
    }

    /// How many cycles were skipped because the one before was still running.
    pub fn overruns(&self) -> u64 {
        self.overruns
    }

    pub fn bad_tags(&self) -> usize {
        self.groups.iter().map(|group| group.values.bad_tags()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::{Quality, Reading, Value};

    const SECOND: Duration = Duration::from_secs(1);

    /// A group for each interval, of one tag.
    fn groups(seconds: &[u32], now: Instant) -> Groups {
        Groups::new(seconds.iter().enumerate().map(|(tag, every)| (*every * SECOND, [tag].into())), SECOND, now)
    }

    /// Returns the groups that were read.
    fn cycle(groups: &mut Groups, answered: bool, now: Instant) -> Vec<usize> {
        let read = groups.begin(now);
        groups.finish(&read, answered, now, now);
        read
    }

    #[test]
    fn a_value_goes_stale_two_polls_and_two_time_outs_after_its_cycle() {
        let start = Instant::now();
        let mut groups = groups(&[1], start);
        cycle(&mut groups, true, start);
        groups.values(0).update(0, Reading::good(Value::Int(1)), false, &mut Vec::new());
        assert_eq!(groups.expire(start + 4 * SECOND - Duration::from_millis(1)), []);
        assert_eq!(groups.expire(start + 4 * SECOND), [(0, Reading::bad(Quality::STALE))]);
        assert_eq!(groups.stale_at(), None);
    }

    #[test]
    fn every_overrun_is_counted_but_only_a_run_of_them_is_a_problem() {
        let mut now = Instant::now();
        let mut groups = groups(&[1], now);
        let mut run = |waits: &[u32]| {
            for wait in waits {
                now += *wait * SECOND;
                groups.begin(now);
            }
            (groups.overruns(), groups.lagging())
        };
        assert_eq!(run(&[0, 2, 3, 1, 2]), (4, None));
        assert_eq!(run(&[2, 2, 1, 1]), (6, Some(SECOND)));
        assert_eq!(run(&[1; 57]), (6, Some(SECOND)));
        assert_eq!(run(&[1]), (6, None));
    }

    #[test]
    fn a_slow_group_that_was_missed_gets_one_extra_read_when_the_unit_is_back() {
        let start = Instant::now();
        let mut groups = groups(&[1, 3600], start);
        assert_eq!(cycle(&mut groups, false, start), [0, 1]);
        assert_eq!(cycle(&mut groups, true, start + SECOND), [0]);
        groups.catch_up(start + SECOND);
        assert_eq!(cycle(&mut groups, false, start + SECOND), [1]);
        assert_eq!(cycle(&mut groups, true, start + 2 * SECOND), [0]);
        groups.catch_up(start + 2 * SECOND);
        assert_eq!((groups.due(), groups.overruns()), (Some(start + 3 * SECOND), 0));
    }

    #[test]
    fn a_lost_connection_makes_every_group_bad_once_and_is_no_overrun() {
        let start = Instant::now();
        let mut groups = groups(&[1, 3600], start);
        cycle(&mut groups, true, start);
        assert_eq!(groups.begin(start + SECOND), [0]);
        assert_eq!(groups.disconnect(start + 9 * SECOND).len(), 2);
        assert_eq!(groups.begin(start + 10 * SECOND), [0]);
        assert_eq!(groups.disconnect(start + 10 * SECOND), []);
        assert_eq!((groups.bad_tags(), groups.overruns(), groups.stale_at()), (2, 0, None));
    }
}
