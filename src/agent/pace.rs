//! When the next commit begins.
//!
//! A commit costs about the same however little it carries, so changes that hold nothing up wait for more.

use std::time::{Duration, Instant};

use crate::delivery::CommitDelay;

/// How long the end of a QoS 2 exchange waits to share a commit. After a crash it only costs another PUBREL.
const LINGER: Duration = Duration::from_secs(2);
/// How long changes may gather while the brokers have enough to do without them.
const WHILE_BUSY: Duration = Duration::from_millis(10);

pub struct Pace {
    /// `commit_interval`.
    interval: Duration,
    interval_ends: Instant,
    /// When the changes that wait for more to share their commit began to wait.
    gathering_since: Option<Instant>,
}

impl Pace {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self { interval, interval_ends: now, gathering_since: None }
    }

    pub fn is_within_interval(&self, now: Instant) -> bool {
        now < self.interval_ends
    }

    /// When the changes that there are now should be committed.
    pub fn due(&mut self, delay: Option<CommitDelay>, now: Instant) -> Instant {
        let patience = match delay {
            None => Duration::ZERO,
            Some(CommitDelay::Busy) => WHILE_BUSY,
            Some(CommitDelay::Finished) => LINGER,
        };
        self.interval_ends.max(*self.gathering_since.get_or_insert(now) + patience)
    }

    /// Makes the changes that wait for more due at once.
    pub fn hurry(&mut self, now: Instant) {
        self.gathering_since = self.gathering_since.and_then(|_| now.checked_sub(LINGER));
    }

    /// A commit that could not wait for the interval does not begin a new one.
    pub fn begin_commit(&mut self, now: Instant) {
        self.gathering_since = None;
        if !self.is_within_interval(now) {
            self.interval_ends = now + self.interval;
        }
    }
}
