//! Notices a packet that has reached the broker and gets no answer, while pings do.
//!
//! MQTT allows a packet to be sent again only on a new connection.

use std::time::{Duration, Instant};

/// A broker has at least `keep_alive` to answer, or this if it is less.
const LONGEST_PATIENCE: Duration = Duration::from_secs(15);
const MOST_DOUBLINGS: u32 = 3;

#[derive(Debug, Default)]
pub struct Watch {
    /// When it last looked on this connection, and how many pings were answered then.
    last_look: Option<(Instant, u64)>,
    /// Each connection that it ends doubles its patience, for a broker that is only slow.
    doublings: u32,
}

impl Watch {
    /// When a look is due, the number of a ping: any packet before it has been with the broker for too long.
    pub fn look(&mut self, keep_alive: Duration, answered_pings: u64, now: Instant) -> Option<u64> {
        let (at, answered_then) = *self.last_look.get_or_insert((now, answered_pings));
        let is_due = at + keep_alive.min(LONGEST_PATIENCE) * (1 << self.doublings) <= now;
        is_due.then(|| {
            self.last_look = Some((now, answered_pings));
            answered_then
        })
    }

    pub fn handle_overdue(&mut self) {
        self.doublings = MOST_DOUBLINGS.min(self.doublings + 1);
    }

    /// Call it when a look finds that the broker owes nothing.
    pub fn handle_idle(&mut self) {
        self.doublings = 0;
    }

    pub fn handle_down(&mut self) {
        self.last_look = None;
    }
}
