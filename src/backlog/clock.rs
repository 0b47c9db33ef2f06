//! The clock by which messages age.
//!
//! While the agent runs it follows the monotonic clock, so setting the wall clock expires nothing.
//! Time spent stopped is added from the wall clock, but only if that was set before and has not gone back.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::NEVER;
use crate::clock::Now;
use crate::queue::{Age, Ledger, after};

/// 2025-01-01. An earlier time is that of a clock which nobody has set.
const EARLIEST_PLAUSIBLE: i64 = 1_735_689_600_000;
/// A difference between the two clocks that counts as a jump.
const JUMP: u64 = 10_000;

pub struct QueueClock {
    origin: (Instant, Age),
    pub now: Now,
    pub age: Age,
    /// The earliest time at which something that was looked at will be due.
    pub alarm: Cell<Age>,
}

impl QueueClock {
    pub fn resume(ledger: &Ledger, now: Now) -> Self {
        let stopped = u64::try_from(now.wall.as_millisecond() - ledger.wall).unwrap_or(0);
        let age = ledger.age + if ledger.wall >= EARLIEST_PLAUSIBLE { stopped } else { 0 };
        Self { origin: (now.mono, age), now, age, alarm: Cell::new(NEVER) }
    }

    pub fn set(&mut self, now: Now) {
        self.now = now;
        self.age = after(self.origin.1, now.mono.saturating_duration_since(self.origin.0));
    }

    pub fn instant(&self, age: Age) -> Option<Instant> {
        self.origin.0.checked_add(Duration::from_millis(age.saturating_sub(self.origin.1))).filter(|_| age != NEVER)
    }

    /// If the jump were not committed, the next start would take it for time spent stopped.
    pub fn has_jumped_since(&self, ledger: &Ledger) -> bool {
        let expected = ledger.wall.saturating_add_unsigned(self.age - ledger.age);
        self.now.wall.as_millisecond().abs_diff(expected) > JUMP
    }

    pub fn stamp(&self, ledger: &mut Ledger) {
        ledger.age = self.age;
        ledger.wall = self.now.wall.as_millisecond();
    }
}
