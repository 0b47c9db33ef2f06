//! The time, as deciders are given it. Monotonic time schedules; wall time only labels.

use std::time::{Duration, Instant};

use jiff::Timestamp;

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
    format!("{time:.3}")
}
