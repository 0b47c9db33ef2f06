//! Divides values that are sorted by time into events. No I/O.
//!
//! A server samples many nodes at one moment, and only the states after whole samples are known to have
//! existed. It does not say which values it sampled together. So, going back from the newest value, an event
//! takes as many as one sample could hold, and begins after a pause. A value that lies between two samples thus
//! joins the later one, where it still stands. In the earlier one, other nodes may have moved on unseen.

use std::collections::HashMap;
use std::time::Duration;

use super::ItemIndex;

/// Where a value stands among those of all nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SampleOrder {
    nanosecond: i64,
    /// Counts the node's earlier values at that time. With a coarse clock or none, this pairs each node's
    /// first value with the others' first.
    turn: u32,
}

impl SampleOrder {
    /// The place of a node's next value. It follows `previous` even if the node's clock has stepped back.
    pub fn of(time: Option<jiff::Timestamp>, previous: Option<Self>) -> Self {
        let nanosecond = time.and_then(|time| time.as_nanosecond().try_into().ok()).unwrap_or(0);
        match previous {
            Some(previous) if nanosecond <= previous.nanosecond => Self { turn: previous.turn + 1, ..previous },
            _ => Self { nanosecond, turn: 0 },
        }
    }

    pub fn time(self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_nanosecond(self.nanosecond.into()).ok().filter(|_| self.nanosecond != 0)
    }

    fn since(self, earlier: Self) -> (Duration, u32) {
        (Duration::from_nanos(self.nanosecond.abs_diff(earlier.nanosecond)), self.turn.abs_diff(earlier.turn))
    }
}

/// How the values of a batch were taken.
#[derive(Clone, Copy, Debug)]
pub struct Spacing {
    /// An event lasts less than this.
    pub span: Duration,
    /// The values of one sample are closer together than this.
    pub pause: Duration,
}

/// The position after the last value of each event. No event has a node twice.
pub fn event_ends(values: &[(ItemIndex, SampleOrder)], spacing: Spacing) -> Vec<usize> {
    let mut ends = Vec::from_iter((!values.is_empty()).then_some(values.len()));
    let mut next_position = HashMap::with_capacity(values.len().min(1 << 16));
    let mut end = values.len();
    for (position, &(item, order)) in values.iter().enumerate().rev() {
        let next = next_position.insert(item, position);
        while position + 1 < end {
            let last_cut = match next {
                Some(next) if next < end => next,
                _ if order.since(values[end - 1].1).0 >= spacing.span => end - 1,
                _ => break,
            };
            // The first clear pause, or else the longest.
            let pause_before = |cut: &usize| values[*cut].1.since(values[cut - 1].1).min((spacing.pause, 0));
            end = (position + 1..=last_cut).rev().max_by_key(pause_before).unwrap_or(last_cut);
            ends.push(end);
        }
    }
    ends.reverse();
    ends
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each value is a node and a time in milliseconds. An event may last under 100 ms.
    fn ends(values: &[(ItemIndex, i64)]) -> Vec<usize> {
        let placed = |&(item, time)| (item, SampleOrder::of(jiff::Timestamp::from_millisecond(time).ok(), None));
        let spacing = Spacing { span: Duration::from_millis(100), pause: Duration::from_millis(10) };
        event_ends(&values.iter().map(placed).collect::<Vec<_>>(), spacing)
    }

    #[test]
    fn values_sampled_together_are_one_event() {
        assert_eq!(ends(&[(0, 100), (1, 103), (1, 198), (0, 200)]), [2, 4]);
    }

    #[test]
    fn a_value_between_two_samples_of_a_fast_node_joins_the_later() {
        assert_eq!(ends(&[(0, 0), (2, 1), (1, 20), (0, 99)]), [2, 4]);
    }

    #[test]
    fn a_server_that_pauses_within_a_sample_does_not_split_it() {
        assert_eq!(ends(&[(0, 0), (1, 50), (2, 51), (0, 70), (1, 120), (2, 121)]), [3, 6]);
    }

    #[test]
    fn an_event_that_would_last_too_long_begins_after_a_pause() {
        assert_eq!(ends(&[(0, 0), (1, 5), (2, 95), (3, 99), (4, 104)]), [2, 5]);
        assert_eq!(ends(&[(0, 0), (1, 60), (2, 61), (3, 500)]), [3, 4]);
    }
}
