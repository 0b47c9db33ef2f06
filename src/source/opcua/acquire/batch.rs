//! Holds values until the server has emptied its queues, and then turns them into events. No I/O.
//!
//! A server sends only so many values in a message, and may empty its queues node by node. Until the last of
//! those messages has come, some nodes are further on in time than others, and no event can be made.
//!
//! Where values of a node were lost, that node is bad in the events that come before its next value.

use std::collections::HashMap;

use jiff::Timestamp;

use super::merge::{SampleOrder, Spacing, event_ends};
use super::{Change, ItemIndex};
use crate::packed::Packed;
use crate::value::{Quality, Reading};

pub const LOST: Quality = Quality::Bad("BadDataLost");

/// Whether a full queue is a sign of loss. One of a value or two is often full in ordinary operation.
pub fn may_overflow(queue_size: u32, is_backlog: bool) -> bool {
    is_backlog || queue_size > 2
}

/// One value from the server.
pub struct Arrival {
    pub item: ItemIndex,
    pub reading: Reading,
    pub sampled: Option<Timestamp>,
    /// The server says that it dropped values of this node before this one.
    pub overflow: bool,
    /// How many values the server keeps for this node.
    pub queue_size: u32,
}

/// A value that waits to become part of an event.
struct HeldValue {
    item: u32,
    order: SampleOrder,
    reading: Packed,
    /// The node may have had other values between its previous one and this.
    follows_loss: bool,
    /// It had arrived already when the present wait for the server's other values began.
    is_old: bool,
}

/// What one node has sent in this batch.
#[derive(Clone, Copy, Default)]
struct ItemProgress {
    last: Option<SampleOrder>,
    /// Its values since the present wait began.
    count: u32,
    queue_size: u32,
    /// A message was lost, and no value of this node has come since.
    is_unknown: bool,
}

/// How the values of a batch were taken.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub spacing: Spacing,
    /// They waited on the server for longer than one publishing interval.
    pub is_backlog: bool,
}

pub struct Batch {
    held: Vec<HeldValue>,
    progress_of: Vec<ItemProgress>,
    has_lost_a_message: bool,
    /// The server has come back to a node that has sent more than its queue holds, so it has been through all queues.
    has_sent_every_queue: bool,
    server_marks_overflows: bool,
}

/// The changes of one event.
#[derive(Debug, PartialEq)]
pub struct SampledChanges {
    pub changes: Vec<Change>,
    /// By the server's clock.
    pub sampled: Option<Timestamp>,
}

/// Events in their order, unpacked one at a time.
pub struct Released {
    held: std::vec::IntoIter<HeldValue>,
    /// For each event, the number of its values, and the nodes that become unknown in it.
    events: std::vec::IntoIter<(usize, Vec<ItemIndex>)>,
    /// A node whose queue may have dropped values.
    pub overflowed: Option<ItemIndex>,
    /// No node changed between one event and the next.
    pub is_complete: bool,
}

impl Iterator for Released {
    type Item = SampledChanges;

    fn next(&mut self) -> Option<SampledChanges> {
        let (count, unknown) = self.events.next()?;
        let sampled = self.held.as_slice()[count - 1].order.time();
        let values = self.held.by_ref().take(count).map(|held| (held.item as usize, held.reading.reading()));
        let changes = values.chain(unknown.into_iter().map(|item| (item, Reading::bad(LOST)))).collect();
        Some(SampledChanges { changes, sampled })
    }
}

impl Batch {
    pub fn new(items: usize) -> Self {
        Self {
            held: Vec::new(),
            progress_of: vec![ItemProgress::default(); items],
            has_lost_a_message: false,
            has_sent_every_queue: false,
            server_marks_overflows: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn add(&mut self, Arrival { item, reading, sampled, overflow, queue_size }: Arrival) {
        let progress = &mut self.progress_of[item];
        let (order, follows_loss) = (SampleOrder::of(sampled, progress.last), overflow || progress.is_unknown);
        *progress = ItemProgress { last: Some(order), count: progress.count + 1, queue_size, is_unknown: false };
        // A server may stay with one node while its queue refills, but not for long unless no other has news.
        let is_back = self.held.last().is_none_or(|last| last.item as usize != item);
        self.has_sent_every_queue |= progress.count > queue_size.max(1).saturating_mul(if is_back { 1 } else { 8 });
        self.server_marks_overflows |= overflow;
        self.held.push(HeldValue {
            item: item as u32,
            order,
            reading: Packed::new(&reading),
            follows_loss,
            is_old: false,
        });
    }

    /// The message that would have come next is gone, with whatever it told of any node.
    pub fn lose_message(&mut self) {
        self.has_lost_a_message = true;
        self.progress_of.iter_mut().for_each(|progress| progress.is_unknown = true);
    }

    /// Call this when the server has nothing more to send.
    pub fn release_all(&mut self, sampling: Sampling) -> Released {
        self.has_sent_every_queue = false;
        self.release(sampling, |held| held.len())
    }

    /// A server that samples faster than it can send never has nothing more. But once it has been through all
    /// of its queues, whatever it had when the wait began has come, and the events up to then are whole.
    pub fn release_older(&mut self, sampling: Sampling) -> Option<Released> {
        if !std::mem::take(&mut self.has_sent_every_queue) {
            return None;
        }
        let released = self.release(sampling, |held| held.iter().rposition(|held| held.is_old).unwrap_or(0));
        self.held.iter_mut().for_each(|held| held.is_old = true);
        Some(released)
    }

    /// Not every server marks an overflow, and none does in a queue of one. There, a node that has sent a whole
    /// queue of values may have had others before any of them.
    fn mark_full_queues(&mut self, sampling: Sampling) {
        let mut counts = HashMap::<u32, u32>::new();
        let is_unmarked = |queue_size| {
            may_overflow(queue_size, sampling.is_backlog) && (queue_size <= 1 || !self.server_marks_overflows)
        };
        let queue_size = |held: &HeldValue| self.progress_of[held.item as usize].queue_size;
        // Most batches have one value of each node, and need no counting.
        let may_be_full = |held: &&HeldValue| {
            is_unmarked(queue_size(held)) && (sampling.is_backlog || self.progress_of[held.item as usize].count > 1)
        };
        self.held.iter().filter(may_be_full).for_each(|held| *counts.entry(held.item).or_default() += 1);
        counts.retain(|item, count| *count >= self.progress_of[*item as usize].queue_size);
        self.held.iter_mut().filter(|held| counts.contains_key(&held.item)).for_each(|held| held.follows_loss = true);
    }

    /// Releases the events that lie wholly within the first `count` of the sorted values.
    fn release(&mut self, sampling: Sampling, count: impl FnOnce(&[HeldValue]) -> usize) -> Released {
        self.mark_full_queues(sampling);
        self.held.sort_by_key(|held| held.order);
        let orders: Vec<_> = self.held.iter().map(|held| (held.item as usize, held.order)).collect();
        // Where values are missing, no repeat of a node may show the start of the next sample.
        let has_losses = self.has_lost_a_message || self.held.iter().any(|held| held.follows_loss);
        let span = if has_losses { sampling.spacing.span / 2 } else { sampling.spacing.span };
        let ends = event_ends(&orders, Spacing { span, ..sampling.spacing });
        let unknown = if has_losses { self.unknown_in_each(&ends) } else { vec![Vec::new(); ends.len()] };

        let count = count(&self.held);
        let ends = &ends[..ends.partition_point(|end| *end <= count)];
        let starts = [0].into_iter().chain(ends.iter().copied());
        let events: Vec<_> = ends.iter().zip(starts).map(|(end, start)| end - start).zip(unknown).collect();
        let kept = self.held.split_off(ends.last().copied().unwrap_or(0));
        let released = std::mem::replace(&mut self.held, kept);

        for (item, _) in orders {
            let progress = &mut self.progress_of[item];
            progress.count = 0;
            progress.last = None;
        }
        self.held.iter().for_each(|held| self.progress_of[held.item as usize].last = Some(held.order));
        let overflowed = released.iter().find(|held| held.follows_loss).filter(|_| !self.has_lost_a_message);
        let overflowed = overflowed.map(|held| held.item as usize);
        Released { held: released.into_iter(), events: events.into_iter(), overflowed, is_complete: !has_losses }
    }

    /// For each event, the nodes whose last value is no longer known to hold.
    fn unknown_in_each(&self, ends: &[usize]) -> Vec<Vec<ItemIndex>> {
        let mut unknown = vec![Vec::new(); ends.len()];
        // For each node, the first event after its last value so far.
        let (mut next_event, mut event) = (vec![0; self.progress_of.len()], 0);
        for (position, held) in self.held.iter().enumerate() {
            if position == ends[event] {
                event += 1;
            }
            let item = held.item as usize;
            if held.follows_loss && next_event[item] < event {
                unknown[next_event[item]].push(item);
            }
            next_event[item] = event + 1;
        }
        for (item, _) in self.progress_of.iter().enumerate().filter(|(_, progress)| progress.is_unknown) {
            unknown.get_mut(next_event[item]).into_iter().for_each(|items| items.push(item));
        }
        unknown
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::time::Duration;

    use super::*;
    use crate::value::Value;

    const SAMPLING: Sampling = Sampling {
        spacing: Spacing { span: Duration::from_millis(90), pause: Duration::from_millis(10) },
        is_backlog: true,
    };

    fn arrival(item: ItemIndex, value: i64, millisecond: i64, queue_size: u32) -> Arrival {
        let (reading, sampled) =
            (Reading::good(Value::Int(value.into())), Timestamp::from_millisecond(millisecond).ok());
        Arrival { item, reading, sampled, overflow: false, queue_size }
    }

    fn plain(event: SampledChanges) -> Vec<(ItemIndex, Option<i64>)> {
        let number = |value| if let Value::Int(number) = value { Some(number as i64) } else { None };
        event.changes.into_iter().map(|(item, reading)| (item, number(reading.value))).collect()
    }

    /// Each change is a node, a value and a time in milliseconds.
    fn events(changes: &[(ItemIndex, i64, i64)], queue_size: u32) -> Vec<Vec<(ItemIndex, Option<i64>)>> {
        let mut batch = Batch::new(4);
        changes.iter().for_each(|&(item, value, time)| batch.add(arrival(item, value, time, queue_size)));
        batch.release_all(SAMPLING).map(plain).collect()
    }

    #[test]
    fn equal_timestamps_pair_values_by_their_turn() {
        let found = events(&[(0, 1, 7), (0, 2, 7), (1, 10, 7), (1, 20, 7)], 100);
        assert_eq!(found, [[(0, Some(1)), (1, Some(10))], [(0, Some(2)), (1, Some(20))]]);
    }

    #[test]
    fn no_timestamps_lose_reorder_or_double_up_a_nodes_values() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let changes: Vec<_> = (0..40).map(|value| (random.usize(..4), value, random.i64(0..300))).collect();
            let events = events(&changes, 100);
            for item in 0..4 {
                let sent = changes.iter().filter(|change| change.0 == item).map(|change| change.1);
                assert!(events.iter().filter_map(|event| event.iter().find(|change| change.0 == item)?.1).eq(sent));
            }
        }
    }

    #[test]
    fn a_queue_of_one_tells_nothing_of_the_time_before_its_value() {
        let found = events(&[(0, 1, 100), (1, 9, 900)], 1);
        assert_eq!(found, [vec![(0, Some(1)), (1, None)], vec![(1, Some(9))]]);
    }

    /// A server whose node `n` counts every `n + 1`th sample, and which sends a few values at a time.
    struct Server {
        random: fastrand::Rng,
        queues: Vec<VecDeque<Arrival>>,
        queue_size: u32,
        marks_overflows: bool,
        /// Sends the oldest value of all, and not node after node.
        sends_by_age: bool,
        next_item: usize,
        samples: i64,
    }

    impl Server {
        fn sample(&mut self) {
            self.samples += 1;
            for (item, queue) in self.queues.iter_mut().enumerate() {
                if self.samples % (item as i64 + 1) == 0 {
                    let time = self.samples * 100 + self.random.i64(0..10);
                    queue.push_back(arrival(item, self.samples / (item as i64 + 1), time, self.queue_size));
                }
                if queue.len() > self.queue_size as usize {
                    queue.pop_front();
                    queue[0].overflow = self.marks_overflows && self.queue_size > 1;
                }
            }
        }

        fn has_more(&self) -> bool {
            self.queues.iter().any(|queue| !queue.is_empty())
        }

        fn send(&mut self) -> Option<Arrival> {
            let (count, waiting) = (self.queues.len(), |item: &usize| !self.queues[*item].is_empty());
            let item = if self.sends_by_age {
                (0..count).filter(waiting).min_by_key(|item| self.queues[*item][0].sampled)?
            } else {
                (0..count).map(|step| (self.next_item + step) % count).find(waiting)?
            };
            let arrival = self.queues[item].pop_front();
            self.next_item = if self.queues[item].is_empty() { item + 1 } else { item };
            arrival
        }
    }

    /// Takes the events into `state`. After each, the good values must all belong to one sample.
    fn check(released: Released, state: &mut [Option<i64>], seed: u64) -> usize {
        let mut count = 0;
        for event in released {
            plain(event).into_iter().for_each(|(item, value)| state[item] = value);
            let known = || (1..).zip(&*state).filter_map(|(every, value)| Some((every, (*value)?)));
            let sample = known().map(|(every, value)| every * value).max().unwrap_or(0);
            assert!(known().all(|(every, value)| sample / every == value), "seed {seed}: {state:?}");
            count += 1;
        }
        count
    }

    fn server(seed: u64) -> Server {
        let mut random = fastrand::Rng::with_seed(seed);
        let queues = (0..random.usize(2..8)).map(|_| VecDeque::new()).collect();
        let (queue_size, marks_overflows, sends_by_age) = (random.u32(1..12), random.bool(), random.bool());
        Server { random, queues, queue_size, marks_overflows, sends_by_age, next_item: 0, samples: 0 }
    }

    #[test]
    fn after_any_break_overflow_or_lost_message_the_good_values_stood_together() {
        for seed in 0..2000 {
            let mut server = server(seed);
            let (mut batch, mut state) = (Batch::new(server.queues.len()), vec![Some(0); server.queues.len()]);
            for breaks_left in (0..6).rev() {
                (0..server.random.usize(1..30)).for_each(|_| server.sample());
                // The subscription ends with a lost message, so that comes last.
                let loses = breaks_left == 0 && server.marks_overflows;
                while let Some(arrival) = server.send() {
                    if loses && server.random.u8(..8) == 0 { batch.lose_message() } else { batch.add(arrival) }
                }
                check(batch.release_all(SAMPLING), &mut state, seed);
                assert!(loses || state[0] == Some(server.samples), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_server_that_never_catches_up_still_gives_whole_events_in_bounded_memory() {
        for seed in 0..200 {
            let mut server = server(seed);
            let (items, mut events) = (server.queues.len(), 0);
            let (mut batch, mut state) = (Batch::new(items), vec![Some(0); items]);
            server.sample();
            server.sample();
            for step in 0..2000 {
                if step % 2 == 0 || !server.has_more() {
                    server.sample();
                }
                batch.add(server.send().unwrap());
                events += batch.release_older(SAMPLING).map_or(0, |released| check(released, &mut state, seed));
                assert!(batch.held.len() <= 4 * items * (server.queue_size as usize + 1), "seed {seed}");
            }
            assert!(events > 100, "seed {seed}: {events}");
        }
    }
}
