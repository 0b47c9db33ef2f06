//! The time, as deciders are given it. Monotonic time schedules; wall time only labels.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub mono: Instant,
    pub wall: Timestamp,
}

impl Now {
    /// Reads the system's clocks. Drivers call this; deciders never do.
    pub fn read() -> Self {
        Self { mono: Instant::now(), wall: Timestamp::now() }
    }

    /// Both clocks, `elapsed` later.
    #[must_use]
    pub fn after(self, elapsed: Duration) -> Self {
        Self { mono: self.mono + elapsed, wall: self.wall + elapsed }
    }
}

/// Waits until `deadline`, or for ever if there is none.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

/// A steady beat that neither drifts nor catches up.
#[derive(Clone, Copy, Debug)]
pub struct Timer {
    pub every: Duration,
    pub due: Instant,
}

impl Timer {
    /// If it is due, moves it to its next beat and returns how many beats were skipped.
    pub fn fire(&mut self, now: Instant) -> Option<u64> {
        let (late, every) = (now.checked_duration_since(self.due)?.as_nanos(), self.every.as_nanos().max(1));
        self.due = now + Duration::from_nanos((every - late % every) as u64);
        Some((late / every) as u64)
    }
}

/// Waits between attempts to reach a peer: short at first, never longer than five seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_secs(5);

    /// Counts a failure and returns how long to wait after it.
    pub fn fail(&mut self) -> Duration {
        let wait = Self::FIRST * (1 << self.failures.min(8));
        self.failures = self.failures.saturating_add(1);
        wait.min(Self::LONGEST)
    }

    pub fn has_failed(self) -> bool {
        self.failures > 0
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Stores a timestamp as seconds and nanoseconds since 1970.
pub mod as_numbers {
    use jiff::Timestamp;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(time: &Timestamp, to: S) -> Result<S::Ok, S::Error> {
        (time.as_second(), time.subsec_nanosecond()).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Timestamp, D::Error> {
        let (seconds, nanoseconds) = Deserialize::deserialize(from)?;
        Timestamp::new(seconds, nanoseconds).map_err(serde::de::Error::custom)
    }
}

/// RFC 3339 to the millisecond.
pub fn label(time: Timestamp) -> String {
    let mut text = String::with_capacity(24);
    _ = DateTimePrinter::new().precision(Some(3)).print_timestamp(&time, &mut text);
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn a_late_timer_skips_beats_and_keeps_its_phase() {
        let start = Instant::now();
        let mut timer = Timer { every: 100 * MS, due: start };
        assert_eq!(timer.fire(start + 7 * MS), Some(0));
        assert_eq!(timer.fire(start + 99 * MS), None);
        assert_eq!(timer.fire(start + 350 * MS), Some(2));
        assert_eq!(timer.due, start + 400 * MS);
    }
}
