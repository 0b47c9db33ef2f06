//! Gathers the values with which a new subscription starts into one event. No I/O.
//!
//! They bear the times of their last changes and come one after another, but they are one picture of the
//! plant: a condition must not see half of it. So the picture is taken once the last node has its first
//! value, with the values that the others have by then.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Change;
use super::batch::LOST;
use crate::value::{Quality, Reading};

pub struct FirstValues {
    picture: Vec<Option<Reading>>,
    missing: usize,
    /// The events since the newest first value.
    later: Vec<Vec<Change>>,
    /// How long after the newest first value the other nodes have been sampled again.
    settling: Option<Duration>,
    newest: Option<Timestamp>,
    patience: Duration,
    deadline: Instant,
}

impl FirstValues {
    /// Gives up on the rest when no first value has come for `patience`.
    pub fn new(items: usize, settling: Option<Duration>, patience: Duration, now: Instant) -> Self {
        let (picture, later) = (vec![None; items], Vec::new());
        Self { picture, missing: items, later, settling, newest: None, patience, deadline: now + patience }
    }

    pub fn take(&mut self, event: Vec<Change>, now: Instant) {
        let time = event.iter().map(|(_, reading)| reading.time).max().flatten();
        if event.iter().any(|change| self.is_first(change)) {
            self.newest = time;
            self.wait_again(now);
            std::mem::take(&mut self.later).into_iter().for_each(|earlier| self.paint(earlier));
            self.paint(event);
        } else if self.later.is_empty() && self.is_settling_at(time) {
            self.paint(event);
        } else {
            self.later.push(event);
        }
    }

    /// A gateway says "not read yet" until it has reached its device.
    fn is_first(&self, (item, reading): &Change) -> bool {
        self.picture[*item].is_none() && ![Quality::NOT_READ_YET, LOST].contains(&reading.quality)
    }

    fn is_settling_at(&self, time: Option<Timestamp>) -> bool {
        let since = time.zip(self.newest).map(|(time, newest)| time.duration_since(newest).unsigned_abs());
        self.settling.is_some_and(|settling| since.is_none_or(|since| since <= settling))
    }

    fn paint(&mut self, event: Vec<Change>) {
        for change in event {
            let is_first = self.is_first(&change);
            self.missing -= usize::from(is_first);
            if is_first || self.picture[change.0].is_some() {
                self.picture[change.0] = Some(change.1);
            }
        }
    }

    /// For a time in which nothing could come: a pause, or a broken link.
    pub fn wait_again(&mut self, now: Instant) {
        self.deadline = now + self.patience;
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.missing == 0 || now >= self.deadline
    }

    /// A reading for every item, and then the events since.
    pub fn finish(self) -> impl Iterator<Item = Vec<Change>> {
        let picture = self.picture.into_iter().map(|first| first.unwrap_or(Reading::bad(Quality::NOT_READ_YET)));
        [picture.enumerate().collect()].into_iter().chain(self.later)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Value;

    const PATIENCE: Duration = Duration::from_secs(5);

    /// The value is also its time, in seconds.
    fn change(item: usize, value: i64) -> Change {
        (item, Reading { time: Timestamp::from_second(value).ok(), ..Reading::good(Value::Int(value.into())) })
    }

    #[test]
    fn the_picture_is_of_the_moment_when_every_item_has_a_value() {
        let now = Instant::now();
        let mut values = FirstValues::new(2, None, PATIENCE, now);
        values.take(vec![change(0, 1), (1, Reading::bad(Quality::NOT_READ_YET))], now);
        values.take(vec![change(0, 2)], now);
        assert!(!values.is_due(now));
        values.take(vec![change(1, 2)], now);
        values.take(vec![change(0, 3)], now);
        assert!(values.is_due(now));
        assert_eq!(Vec::from_iter(values.finish()), [vec![change(0, 2), change(1, 2)], vec![change(0, 3)]]);
    }

    #[test]
    fn a_first_value_taken_between_two_samples_waits_for_the_others_to_be_sampled() {
        let now = Instant::now();
        let mut values = FirstValues::new(2, Some(Duration::from_secs(10)), PATIENCE, now);
        for event in [vec![change(0, 10)], vec![change(1, 15)], vec![change(0, 20), change(1, 20)], vec![change(0, 30)]]
        {
            values.take(event, now);
        }
        assert_eq!(Vec::from_iter(values.finish()), [vec![change(0, 20), change(1, 20)], vec![change(0, 30)]]);
    }

    #[test]
    fn an_item_that_stays_silent_holds_the_others_only_for_a_while_and_loses_none_of_their_changes() {
        let now = Instant::now();
        let mut values = FirstValues::new(2, None, PATIENCE, now);
        values.take(vec![change(0, 1)], now);
        values.take(vec![change(0, 2)], now + PATIENCE);
        assert!(values.is_due(now + PATIENCE));
        let first = vec![change(0, 1), (1, Reading::bad(Quality::NOT_READ_YET))];
        assert_eq!(Vec::from_iter(values.finish()), [first, vec![change(0, 2)]]);
    }
}
