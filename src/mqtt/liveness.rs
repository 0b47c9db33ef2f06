//! Tells a slow link from a dead one, and what has reached the broker.
//!
//! Bytes that were written may lie in the kernel's buffer, or in a proxy's. Only the answer to a PINGREQ shows that
//! all before it has arrived, and that answer is late by as long as those bytes take. So a PINGREQ follows each
//! stretch of output, and the broker may be silent for as long as the oldest unanswered stretch could take.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// After this many bytes, a PINGREQ goes before the next PUBLISH.
const STRETCH: usize = 32 << 10;
/// Bytes a second: 32 kbit/s.
const SLOW_LINK: u32 = 4000;
/// Fewer bytes than this say nothing about the speed of a link.
const TELLING: usize = 1000;
const LONGEST_UPLOAD: Duration = Duration::from_secs(120);
const MOST_DOUBLINGS: u32 = 6;
const MOST_STRETCHES: usize = 1024;

/// How often the time that an upload may take has been doubled, because a connection was given up during one.
/// It outlives connections, so that a large message gets through a link of any speed in the end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slowness(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ping {
    /// One of those that go every half `keep_alive`.
    Timed,
    /// It only asks whether what is before it has arrived.
    Extra,
}

#[derive(Debug)]
struct Stretch {
    /// The number of the PINGREQ that ends it.
    ping: u64,
    bytes: usize,
    written: Instant,
    ping_kind: Ping,
}

/// Of one connection.
#[derive(Debug)]
pub struct Liveness {
    keep_alive: Duration,
    heard: Instant,
    /// When a backlog of output was last seen to shrink.
    uploaded: Option<Instant>,
    next_ping: Instant,
    pings: u64,
    answers: u64,
    /// Bytes since the last PINGREQ.
    unpinged: usize,
    unanswered: VecDeque<Stretch>,
}

impl Liveness {
    pub fn new(keep_alive: Duration, now: Instant) -> Self {
        let unanswered = VecDeque::new();
        Self { keep_alive, heard: now, uploaded: None, next_ping: now, pings: 0, answers: 0, unpinged: 0, unanswered }
    }

    pub fn keep_alive(&self) -> Duration {
        self.keep_alive
    }

    /// How many PINGREQs were sent.
    pub fn pings(&self) -> u64 {
        self.pings
    }

    pub fn answers(&self) -> u64 {
        self.answers
    }

    pub fn handle_download(&mut self, now: Instant) {
        self.heard = now;
    }

    pub fn handle_upload(&mut self, now: Instant) {
        (self.heard, self.uploaded) = (now, Some(now));
    }

    pub fn is_uploading(&self, now: Instant) -> bool {
        self.uploaded.is_some_and(|uploaded| now < uploaded + self.keep_alive * 3 / 2)
    }

    pub fn add_output(&mut self, bytes: usize) {
        self.unpinged += bytes;
    }

    pub fn is_stretch_full(&self) -> bool {
        self.unpinged >= STRETCH
    }

    pub fn is_ping_due(&self, now: Instant) -> bool {
        self.next_ping <= now
    }

    pub fn add_ping(&mut self, ping_kind: Ping, now: Instant) {
        self.pings += 1;
        if ping_kind == Ping::Timed {
            self.next_ping = now + self.keep_alive / 2;
        }
        let bytes = std::mem::take(&mut self.unpinged);
        if self.unanswered.len() < MOST_STRETCHES {
            self.unanswered.push_back(Stretch { ping: self.pings, bytes, written: now, ping_kind });
        }
    }

    /// Returns the kind of PINGREQ that was answered.
    pub fn handle_answer(&mut self, slowness: &mut Slowness, now: Instant) -> Option<Ping> {
        self.answers = self.pings.min(self.answers + 1);
        let stretch = self.unanswered.pop_front_if(|stretch| stretch.ping <= self.answers)?;
        if stretch.bytes >= TELLING && now <= stretch.written + upload_time(stretch.bytes, Slowness::default()) {
            *slowness = Slowness::default();
        }
        Some(stretch.ping_kind)
    }

    /// A PINGREQ goes every half `keep_alive`, so at least two have gone unanswered by then.
    pub fn silent_at(&self, slowness: Slowness) -> Instant {
        self.heard + self.keep_alive * 3 / 2 + upload_time(self.bytes_before_answer(), slowness)
    }

    /// Call it when the connection is given up as silent.
    pub fn handle_silence(&self, slowness: &mut Slowness) {
        if self.bytes_before_answer() >= TELLING {
            slowness.0 = MOST_DOUBLINGS.min(slowness.0 + 1);
        }
    }

    pub fn deadline(&self, slowness: Slowness) -> Instant {
        self.next_ping.min(self.silent_at(slowness))
    }

    fn bytes_before_answer(&self) -> usize {
        self.unanswered.front().map_or(self.unpinged, |stretch| stretch.bytes)
    }
}

fn upload_time(bytes: usize, slowness: Slowness) -> Duration {
    LONGEST_UPLOAD.min(Duration::from_secs(bytes as u64) / SLOW_LINK) * (1 << slowness.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn after_upload(bytes: usize, now: Instant) -> Liveness {
        let mut liveness = Liveness::new(10 * SECOND, now);
        liveness.add_output(bytes);
        liveness.add_ping(Ping::Timed, now);
        liveness
    }

    #[test]
    fn silence_may_last_as_long_as_the_unanswered_bytes_take_and_no_longer() {
        let (now, mut slowness) = (Instant::now(), Slowness::default());
        let mut liveness = after_upload(200_000, now);
        assert_eq!(liveness.silent_at(slowness), now + 65 * SECOND);
        liveness.handle_answer(&mut slowness, now);
        assert_eq!(liveness.silent_at(slowness), now + 15 * SECOND);
    }

    #[test]
    fn each_upload_that_is_given_up_gets_twice_the_time_until_one_is_quick() {
        let (now, mut slowness) = (Instant::now(), Slowness::default());
        for seconds in [50, 100, 200] {
            let liveness = after_upload(200_000, now);
            assert_eq!(liveness.silent_at(slowness), now + (15 + seconds) * SECOND);
            liveness.handle_silence(&mut slowness);
        }
        after_upload(200_000, now).handle_answer(&mut slowness, now + 300 * SECOND);
        assert_eq!(slowness.0, 3);
        after_upload(200_000, now).handle_answer(&mut slowness, now + SECOND);
        assert_eq!(slowness.0, 0);
    }

    #[test]
    fn outages_of_a_fast_link_do_not_add_up() {
        let (now, mut slowness) = (Instant::now(), Slowness::default());
        for _ in 0..10 {
            after_upload(8000, now).handle_silence(&mut slowness);
            after_upload(8000, now).handle_answer(&mut slowness, now);
        }
        assert_eq!(after_upload(8000, now).silent_at(slowness), now + 17 * SECOND);
    }
}
