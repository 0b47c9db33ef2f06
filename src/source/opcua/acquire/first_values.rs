//! Gathers the values with which a new subscription starts into one event. No I/O.
//!
//! They bear the times of their last changes and come one after another, but they are one snapshot of the
//! plant: a condition must not see half of it. So the snapshot is taken once the last node has its first
//! value, with the values that the others have by then. A node that is so late that others have had changes
//! meanwhile is left out of the snapshot, so that those changes are not lost.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Change;
use super::batch::{LOST, SampledChanges};
use crate::value::{Quality, Reading};

pub struct FirstValues {
    snapshot: Vec<Option<Reading>>,
    missing: usize,
    /// The events since the newest first value.
    later: Vec<SampledChanges>,
    /// The server has been through its queues once, so any first value from now on is late.
    is_late: bool,
    /// How long after the newest first value the other nodes have been sampled again.
    settling: Option<Duration>,
    newest: Option<Timestamp>,
    timeout: Duration,
    deadline: Instant,
}

impl FirstValues {
    /// Gives up on the rest when no first value has come for `timeout`.
    pub fn new(items: usize, settling: Option<Duration>, timeout: Duration, now: Instant) -> Self {
        let (snapshot, later) = (vec![None; items], Vec::new());
        Self {
            snapshot,
            missing: items,
            later,
            is_late: false,
            settling,
            newest: None,
            timeout,
            deadline: now + timeout,
        }
    }

    pub fn take(&mut self, event: SampledChanges, now: Instant) {
        let has_first = event.changes.iter().any(|change| self.is_first(change));
        if has_first && (!self.is_late || self.later.is_empty()) {
            self.newest = event.sampled;
            self.wait_again(now);
            std::mem::take(&mut self.later).into_iter().for_each(|earlier| self.add_to_snapshot(earlier));
            self.add_to_snapshot(event);
        } else if self.later.is_empty() && self.is_settling_at(event.sampled) {
            self.add_to_snapshot(event);
        } else {
            if has_first {
                self.deadline = now;
            }
            self.later.push(event);
        }
    }

    pub fn end_batch(&mut self) {
        self.is_late = true;
    }

    /// A gateway says "not read yet" until it has reached its device.
    fn is_first(&self, (item, reading): &Change) -> bool {
        self.snapshot[*item].is_none() && ![Quality::NOT_READ_YET, LOST].contains(&reading.quality)
    }

    fn is_settling_at(&self, time: Option<Timestamp>) -> bool {
        let since = time.zip(self.newest).map(|(time, newest)| time.duration_since(newest).unsigned_abs());
        self.settling.is_some_and(|settling| since.is_none_or(|since| since <= settling))
    }

    fn add_to_snapshot(&mut self, event: SampledChanges) {
        for change in event.changes {
            let is_first = self.is_first(&change);
            self.missing -= usize::from(is_first);
            if is_first || self.snapshot[change.0].is_some() {
                self.snapshot[change.0] = Some(change.1);
            }
        }
    }

    /// For a time in which nothing could come: a pause, or a broken link.
    pub fn wait_again(&mut self, now: Instant) {
        self.deadline = now + self.timeout;
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.missing == 0 || now >= self.deadline
    }

    /// A reading for every item, and the events since.
    pub fn finish(self) -> (Vec<Change>, Vec<SampledChanges>) {
        let snapshot = self.snapshot.into_iter().map(|first| first.unwrap_or(Reading::bad(Quality::NOT_READ_YET)));
        (snapshot.enumerate().collect(), self.later)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Value;

    const PATIENCE: Duration = Duration::from_secs(5);

    /// Each change is an item and a value, which is also the time in seconds.
    fn event(changes: &[(usize, i64)]) -> SampledChanges {
        let sampled = Timestamp::from_second(changes[0].1).ok();
        let changes = changes.iter().map(|&(item, value)| (item, Reading::good(Value::Int(value.into()))));
        SampledChanges { changes: changes.collect(), sampled }
    }

    fn without_item_1(value: i64) -> Vec<Change> {
        [event(&[(0, value)]).changes, vec![(1, Reading::bad(Quality::NOT_READ_YET))]].concat()
    }

    #[test]
    fn the_snapshot_is_of_the_moment_when_every_item_has_a_value() {
        let now = Instant::now();
        let mut values = FirstValues::new(2, None, PATIENCE, now);
        values.take(SampledChanges { changes: without_item_1(1), sampled: None }, now);
        values.take(event(&[(0, 2)]), now);
        assert!(!values.is_due(now));
        values.take(event(&[(1, 2)]), now);
        values.take(event(&[(0, 3)]), now);
        assert!(values.is_due(now));
        assert_eq!(values.finish(), (event(&[(0, 2), (1, 2)]).changes, vec![event(&[(0, 3)])]));
    }

    #[test]
    fn a_first_value_taken_between_two_samples_waits_for_the_others_to_be_sampled() {
        let now = Instant::now();
        let mut values = FirstValues::new(2, Some(Duration::from_secs(10)), PATIENCE, now);
        for changes in [&[(0, 10)][..], &[(1, 15)], &[(0, 20), (1, 20)], &[(0, 30)]] {
            values.take(event(changes), now);
        }
        assert_eq!(values.finish(), (event(&[(0, 20), (1, 20)]).changes, vec![event(&[(0, 30)])]));
    }

    #[test]
    fn an_item_that_is_late_costs_the_others_none_of_their_changes() {
        let now = Instant::now();
        let mut values = FirstValues::new(2, None, PATIENCE, now);
        for changes in [(0, 1), (0, 2), (1, 3)] {
            values.take(event(&[changes]), now);
            values.end_batch();
        }
        assert!(values.is_due(now));
        assert_eq!(values.finish(), (without_item_1(1), vec![event(&[(0, 2)]), event(&[(1, 3)])]));
    }

    #[test]
    fn an_item_that_stays_silent_holds_the_others_only_for_a_while() {
        let now = Instant::now();
        let mut values = FirstValues::new(2, None, PATIENCE, now);
        values.take(event(&[(0, 1)]), now);
        values.take(event(&[(0, 2)]), now + PATIENCE);
        assert!(values.is_due(now + PATIENCE));
        assert_eq!(values.finish(), (without_item_1(1), vec![event(&[(0, 2)])]));
    }
}
