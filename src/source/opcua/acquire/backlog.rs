//! Tells whether the values that a server is sending have waited there. No I/O.
//!
//! They have if the server could not publish for a while: the link was broken, publishing was off, or the agent
//! was too busy to ask. Such a backlog is treated with more care than live values:
//!
//! - It may hold many samples, which have to be told apart by their timestamps.
//! - A short queue that arrives full has probably dropped values.
//! - An event in it may be older than the present definition of its structure.
//! - Durations go by when its values were sampled, and not by when they came.

use std::time::{Duration, Instant};

use jiff::Timestamp;

/// After a break, a server may first send what it had ready before it, and only then what it has queued since.
const BATCHES: u8 = 2;

pub struct Backlog {
    batches_left: u8,
    /// A server that is silent for longer had no Publish request to answer.
    longest_silence: Duration,
    /// The server's clock and ours, at its last message.
    last_message: Option<(Timestamp, Instant)>,
}

impl Backlog {
    pub fn new(longest_silence: Duration) -> Self {
        Self { batches_left: 0, longest_silence, last_message: None }
    }

    pub fn is_expected(&self) -> bool {
        self.batches_left > 0
    }

    pub fn expect(&mut self) {
        self.batches_left = BATCHES;
    }

    pub fn note_message(&mut self, sent: Timestamp, now: Instant) {
        let before = self.last_message.replace((sent, now));
        if before.is_some_and(|(before, _)| sent.duration_since(before).unsigned_abs() > self.longest_silence) {
            self.expect();
        }
    }

    pub fn end_batch(&mut self) {
        self.batches_left = self.batches_left.saturating_sub(1);
    }

    /// The server had nothing at all to send.
    pub fn end(&mut self) {
        self.batches_left = 0;
    }

    /// A time of the server's, on our own clock.
    pub fn instant_of(&self, sampled: Timestamp) -> Option<Instant> {
        let (sent, arrived) = self.last_message?;
        arrived.checked_sub(sent.duration_since(sampled).try_into().unwrap_or_default())
    }
}
