//! Puts a subscription's messages in order, once each, and finds those that are missing. No I/O.
//!
//! Sequence numbers count from 1 and wrap to 1. A keep-alive bears the number of the next message
//! (OPC 10000-4, 5.14.1.1), so it too can show a gap.

use std::collections::HashMap;

pub struct Sequence<M> {
    next: u32,
    /// The first number that the server is not known to have sent.
    unsent: u32,
    held: HashMap<u32, M>,
    /// What the server last said that it can send again.
    available: Vec<u32>,
}

/// What the caller is to do next.
#[derive(Debug, PartialEq)]
pub enum Next<'a, M> {
    /// Call [`Sequence::delivered`] after it.
    Deliver(&'a M),
    /// Ask for it again, and call [`Sequence::arrived`] or [`Sequence::give_up`].
    Missing(u32),
    CaughtUp,
}

fn after(number: u32) -> u32 {
    number.wrapping_add(1).max(1)
}

impl<M> Sequence<M> {
    pub fn new() -> Self {
        Self { next: 1, unsent: 1, held: HashMap::new(), available: Vec::new() }
    }

    /// How far ahead `number` is. `None` if it is behind.
    fn ahead(&self, number: u32) -> Option<u32> {
        Some(number.wrapping_sub(self.next)).filter(|distance| *distance < 1 << 31)
    }

    pub fn arrived(&mut self, number: u32, message: M) {
        if self.ahead(number).is_some() {
            self.held.insert(number, message);
            self.kept_alive(after(number));
        }
    }

    pub fn kept_alive(&mut self, next: u32) {
        if self.ahead(next) > self.ahead(self.unsent) {
            self.unsent = next;
        }
    }

    pub fn set_available(&mut self, numbers: Vec<u32>) {
        self.available = numbers;
    }

    pub fn is_next(&self, number: u32) -> bool {
        number == self.next
    }

    pub fn next_action(&self) -> Next<'_, M> {
        match self.held.get(&self.next) {
            Some(message) => Next::Deliver(message),
            None if self.next == self.unsent => Next::CaughtUp,
            None => Next::Missing(self.next),
        }
    }

    /// Returns the number to acknowledge.
    pub fn delivered(&mut self) -> u32 {
        let number = self.next;
        self.held.remove(&number);
        self.next = after(number);
        number
    }

    /// Skips to the next message that can be had, and returns how many were lost.
    pub fn give_up(&mut self) -> u32 {
        let candidates = self.held.keys().chain(&self.available).chain([&self.unsent]);
        let ahead = candidates.filter_map(|&number| Some((self.ahead(number).filter(|lost| *lost > 0)?, number)));
        let (lost, next) = ahead.min().unwrap_or((0, self.next));
        self.next = next;
        lost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs until caught up, against a server that can republish `kept`. Returns the messages and the loss.
    fn drain(sequence: &mut Sequence<u32>, kept: &[u32]) -> (Vec<u32>, u32) {
        let (mut messages, mut lost) = (Vec::new(), 0);
        sequence.set_available(kept.into());
        loop {
            match sequence.next_action() {
                Next::Deliver(&message) => messages.push((message, sequence.delivered()).0),
                Next::Missing(number) if kept.contains(&number) => sequence.arrived(number, number),
                Next::Missing(_) => lost += sequence.give_up(),
                Next::CaughtUp => return (messages, lost),
            }
        }
    }

    #[test]
    fn a_keep_alive_shows_what_was_sent_into_the_void() {
        let mut sequence = Sequence::new();
        sequence.kept_alive(1);
        assert_eq!(sequence.next_action(), Next::CaughtUp);
        sequence.kept_alive(3);
        assert_eq!(drain(&mut sequence, &[1, 2]), (vec![1, 2], 0));
    }

    #[test]
    fn what_the_server_has_dropped_is_counted_and_skipped_in_one_step() {
        let mut sequence = Sequence::new();
        sequence.arrived(2_000_000_001, 2_000_000_001);
        assert_eq!(drain(&mut sequence, &[2_000_000_000]), (vec![2_000_000_000, 2_000_000_001], 1_999_999_999));
    }

    #[test]
    fn numbers_wrap_to_one() {
        let mut sequence = Sequence { next: u32::MAX, unsent: u32::MAX, ..Sequence::new() };
        sequence.arrived(2, 2);
        assert_eq!(drain(&mut sequence, &[u32::MAX, 1]), (vec![u32::MAX, 1, 2], 0));
    }

    #[test]
    fn dropped_repeated_and_shuffled_messages_come_out_once_in_order() {
        let (mut random, all) = (fastrand::Rng::with_seed(2), Vec::from_iter(1..=50));
        for _ in 0..300 {
            let (mut sequence, mut messages) = (Sequence::new(), Vec::new());
            for sent in 1..=50u32 {
                for _ in 0..random.usize(..3) {
                    let number = random.u32(sent.saturating_sub(3).max(1)..=sent);
                    sequence.arrived(number, number);
                }
                messages.extend(drain(&mut sequence, &all).0);
            }
            sequence.kept_alive(51);
            messages.extend(drain(&mut sequence, &all).0);
            assert_eq!(messages, all);
            assert!(sequence.held.is_empty());
        }
    }
}
