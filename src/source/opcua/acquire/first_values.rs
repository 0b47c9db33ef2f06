//! Gathers the values with which a new subscription starts into one event. No I/O.
//!
//! They bear the times of their last changes and may come in several messages, but they are one picture
//! of the plant: a condition must not see half of it. Changes that come meanwhile follow that picture.

use std::time::{Duration, Instant};

use super::Change;
use crate::value::{Quality, Reading};

pub struct FirstValues {
    first: Vec<Option<Reading>>,
    missing: usize,
    later: Vec<Vec<Change>>,
    patience: Duration,
    deadline: Instant,
}

impl FirstValues {
    /// Gives up on the rest when no first value has come for `patience`.
    pub fn new(items: usize, patience: Duration, now: Instant) -> Self {
        Self { first: vec![None; items], missing: items, later: Vec::new(), patience, deadline: now + patience }
    }

    /// Takes the changes of one message.
    pub fn take(&mut self, changes: Vec<Change>, now: Instant) {
        let mut later = Vec::new();
        for (item, reading) in changes {
            match &mut self.first[item] {
                Some(_) => later.push((item, reading)),
                // A gateway says this until it has reached its device.
                None if reading.quality == Quality::NOT_READ_YET => {}
                first => (*first, self.missing, self.deadline) = (Some(reading), self.missing - 1, now + self.patience),
            }
        }
        self.later.push(later);
    }

    /// For a time in which nothing could come: a pause, or a broken link.
    pub fn wait_again(&mut self, now: Instant) {
        self.deadline = now + self.patience;
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.missing == 0 || now >= self.deadline
    }

    /// A reading for every item, and the changes of each message since.
    pub fn finish(self) -> (Vec<Change>, Vec<Vec<Change>>) {
        let first = self.first.into_iter().map(|first| first.unwrap_or(Reading::bad(Quality::NOT_READ_YET)));
        (first.enumerate().collect(), self.later)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Value;

    fn change(item: usize, value: i128) -> Change {
        (item, Reading::good(Value::Int(value)))
    }

    #[test]
    fn changes_wait_until_every_item_has_its_first_value() {
        let now = Instant::now();
        let mut values = FirstValues::new(2, Duration::from_secs(5), now);
        values.take(vec![change(0, 1), change(0, 2), (1, Reading::bad(Quality::NOT_READ_YET))], now);
        assert!(!values.is_due(now));
        values.take(vec![change(1, 7)], now);
        assert!(values.is_due(now));
        assert_eq!(values.finish(), (vec![change(0, 1), change(1, 7)], vec![vec![change(0, 2)], vec![]]));
    }

    #[test]
    fn an_item_that_stays_silent_holds_the_others_only_for_a_while() {
        let (now, patience) = (Instant::now(), Duration::from_secs(5));
        let mut values = FirstValues::new(2, patience, now);
        values.take(vec![change(0, 1)], now);
        values.take(vec![change(0, 2)], now + patience);
        assert!(values.is_due(now + patience));
        assert_eq!(values.finish().0[1].1, Reading::bad(Quality::NOT_READ_YET));
    }
}
