//! Divides values that are sorted by time into events. No I/O.
//!
//! A server samples many nodes at one moment, and only the states after whole samples are known to have
//! existed. It does not say which values it sampled together, so an event takes as many as one sample could
//! hold, and then ends at the longest pause between two of them.

use std::collections::HashMap;
use std::time::Duration;

use super::ItemIndex;

/// Where a value stands among those of all nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    nanosecond: i64,
    /// Counts the node's earlier values at that time. With a coarse clock or none, this pairs each node's
    /// first value with the others' first.
    turn: u32,
}

impl Place {
    /// The place of a node's next value. It follows `previous` even if the node's clock has stepped back.
    pub fn of(time: Option<jiff::Timestamp>, previous: Option<Self>) -> Self {
        let nanosecond = time.and_then(|time| time.as_nanosecond().try_into().ok()).unwrap_or(0);
        match previous {
            Some(previous) if nanosecond <= previous.nanosecond => Self { turn: previous.turn + 1, ..previous },
            _ => Self { nanosecond, turn: 0 },
        }
    }

    fn since(self, earlier: Self) -> (Duration, u32) {
        (Duration::from_nanos(self.nanosecond.abs_diff(earlier.nanosecond)), self.turn.abs_diff(earlier.turn))
    }
}

/// The position after the last value of each event. No event has a node twice, or lasts as long as `span`.
pub fn event_ends(values: &[(ItemIndex, Place)], span: Duration) -> Vec<usize> {
    let (mut ends, mut start) = (Vec::new(), 0);
    let mut last_position = HashMap::with_capacity(values.len().min(1 << 16));
    for (position, &(item, place)) in values.iter().enumerate() {
        let earlier = last_position.insert(item, position);
        while start < position {
            let cut_after = match earlier {
                Some(earlier) if earlier >= start => earlier,
                _ if place.since(values[start].1).0 >= span => start,
                _ => break,
            };
            // Of equal pauses this takes the last.
            let pause_before = |cut: &usize| values[*cut].1.since(values[cut - 1].1);
            start = (cut_after + 1..=position).max_by_key(pause_before).unwrap_or(position);
            ends.push(start);
        }
    }
    ends.extend((!values.is_empty()).then_some(values.len()));
    ends
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each value is a node and a time in milliseconds. An event may last under 100 ms.
    fn ends(values: &[(ItemIndex, i64)]) -> Vec<usize> {
        let placed = |&(item, time)| (item, Place::of(jiff::Timestamp::from_millisecond(time).ok(), None));
        event_ends(&values.iter().map(placed).collect::<Vec<_>>(), Duration::from_millis(100))
    }

    #[test]
    fn values_sampled_together_are_one_event() {
        assert_eq!(ends(&[(0, 100), (1, 103), (1, 198), (0, 200)]), [2, 4]);
    }

    #[test]
    fn a_node_that_repeats_ends_the_event_at_the_longest_pause_since_its_last_value() {
        assert_eq!(ends(&[(0, 0), (1, 40), (2, 41), (3, 60), (1, 61), (2, 62)]), [3, 6]);
    }

    #[test]
    fn an_event_that_would_last_too_long_ends_at_its_longest_pause() {
        assert_eq!(ends(&[(0, 0), (1, 5), (2, 95), (3, 99), (4, 104)]), [2, 5]);
        assert_eq!(ends(&[(0, 0), (1, 60), (2, 61), (3, 500)]), [3, 4]);
    }
}
