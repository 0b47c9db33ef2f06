//! Turns the values of one NotificationMessage into events, with no I/O.
//!
//! A server lists each node's values in order, but the nodes in any order. They are merged by timestamp,
//! and one node's values keep their order even if its clock steps back. Changes within `window` of an
//! event's first change belong to that event, unless a node repeats.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use super::{Change, ItemIndex};

pub fn merge(changes: Vec<Change>, window: Duration) -> Vec<Vec<Change>> {
    let mut places = Places::with_capacity(changes.len());
    let mut placed: Vec<_> = changes.into_iter().map(|change| (place(&mut places, &change), change)).collect();
    placed.sort_by_key(|(place, _)| *place);
    let (mut events, mut seen, mut start) = (Vec::<Vec<Change>>::new(), HashSet::new(), Timestamp::MIN);
    for ((time, _), change) in placed {
        match events.last_mut() {
            Some(event) if time.duration_since(start).unsigned_abs() <= window && seen.insert(change.0) => {
                event.push(change);
            }
            _ => {
                (start, seen) = (time, HashSet::from([change.0]));
                events.push(vec![change]);
            }
        }
    }
    events
}

/// A time, and a count of the node's earlier values at that time. With a coarse clock or none, the count
/// pairs each node's first value with the others' first.
type Place = (Timestamp, usize);
type Places = HashMap<ItemIndex, Place>;

fn place(last: &mut Places, (item, reading): &Change) -> Place {
    let time = reading.time.unwrap_or(Timestamp::MIN);
    let after = |last: &mut Place| *last = if time > last.0 { (time, 0) } else { (last.0, last.1 + 1) };
    *last.entry(*item).and_modify(after).or_insert((time, 0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::{Reading, Value};

    /// Each change is a node, a value and a time in milliseconds. The window is 50 ms.
    fn merged(changes: &[(ItemIndex, i128, i64)]) -> Vec<Vec<(ItemIndex, i128)>> {
        let change = |&(item, value, time): &(ItemIndex, i128, i64)| {
            (item, Reading { time: Timestamp::from_millisecond(time).ok(), ..Reading::good(Value::Int(value)) })
        };
        let plain = |(item, reading): Change| (item, if let Value::Int(value) = reading.value { value } else { -1 });
        let events = merge(changes.iter().map(change).collect(), Duration::from_millis(50));
        events.into_iter().map(|event| event.into_iter().map(plain).collect()).collect()
    }

    #[test]
    fn values_sampled_together_are_one_event() {
        let events = merged(&[(0, 1, 100), (0, 2, 200), (1, 10, 103), (1, 20, 198)]);
        assert_eq!(events, [[(0, 1), (1, 10)], [(1, 20), (0, 2)]]);
    }

    #[test]
    fn the_window_starts_at_an_events_first_change() {
        assert_eq!(merged(&[(0, 1, 0), (1, 1, 50), (2, 1, 51)]), [vec![(0, 1), (1, 1)], vec![(2, 1)]]);
    }

    #[test]
    fn equal_timestamps_pair_values_by_their_turn() {
        assert_eq!(merged(&[(0, 1, 7), (0, 2, 7), (1, 10, 7), (1, 20, 7)]), [[(0, 1), (1, 10)], [(0, 2), (1, 20)]]);
    }

    #[test]
    fn no_timestamps_lose_reorder_or_double_up_a_nodes_values() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let changes: Vec<_> = (0..40).map(|value| (random.usize(..4), value, random.i64(0..300))).collect();
            let events = merged(&changes);
            for item in 0..4 {
                let sent = changes.iter().filter(|change| change.0 == item).map(|change| change.1);
                let first = |event: &Vec<(ItemIndex, i128)>| Some(event.iter().find(|change| change.0 == item)?.1);
                assert!(events.iter().filter_map(first).eq(sent));
            }
        }
    }
}
