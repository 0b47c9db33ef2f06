//! When the next commit begins.
//!
//! A commit costs about the same however little it carries, so changes that hold nothing up wait for more.

use std::time::{Duration, Instant};

use crate::dispatch::Slack;

/// How long the end of a QoS 2 exchange waits to share a commit. After a crash it only costs another PUBREL.
const LINGER: Duration = Duration::from_secs(2);
/// How long changes may gather while the brokers have enough to do without them.
const WHILE_BUSY: Duration = Duration::from_millis(10);

pub struct Pace {
    /// `commit_interval`.
    interval: Duration,
    interval_ends: Instant,
    /// When the changes that wait for company began to.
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
    pub fn due(&mut self, slack: Option<Slack>, now: Instant) -> Instant {
        let patience = match slack {
            None => Duration::ZERO,
            Some(Slack::Busy) => WHILE_BUSY,
            Some(Slack::Finished) => LINGER,
        };
        self.interval_ends.max(*self.gathering_since.get_or_insert(now) + patience)
    }

    /// Ends the wait for company.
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
