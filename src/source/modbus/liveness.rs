//! Tells a dead network connection from a device that is slow to start, or that ignores some requests.

use std::time::{Duration, Instant};

/// Some devices ignore what comes in the first two seconds of a connection.
const WAKING: Duration = Duration::from_millis(2500);
const MOST_UNANSWERED: u32 = 4;
/// After this long with no reply, a firewall or the device may have forgotten the connection.
const LONGEST_QUIET: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub enum Liveness {
    New { opened: Instant },
    Answering { last_reply: Instant, unanswered: u32 },
}

impl Liveness {
    pub fn answered(&mut self, now: Instant) {
        *self = Self::Answering { last_reply: now, unanswered: 0 };
    }

    /// Whether a request that was sent at `sent` may have come too early for the device.
    pub fn is_waking(&self, sent: Instant) -> bool {
        matches!(self, Self::New { opened } if sent < *opened + WAKING)
    }

    /// Counts a request that met silence. Returns whether the connection is still worth keeping.
    pub fn survives_silence(&mut self, sent: Instant) -> bool {
        match self {
            Self::New { opened } => sent < *opened + LONGEST_QUIET,
            Self::Answering { last_reply, unanswered } => {
                *unanswered += 1;
                *unanswered < MOST_UNANSWERED && sent < *last_reply + LONGEST_QUIET
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_given_up_after_a_run_of_silences_or_a_long_quiet() {
        let now = Instant::now();
        let mut liveness = Liveness::New { opened: now };
        assert!((0..20).all(|_| liveness.survives_silence(now + WAKING)));
        assert!(!liveness.survives_silence(now + LONGEST_QUIET));
        liveness.answered(now);
        assert!(!liveness.is_waking(now));
        assert_eq!([(); 4].map(|()| liveness.survives_silence(now)), [true, true, true, false]);
        liveness.answered(now);
        assert!(!liveness.survives_silence(now + LONGEST_QUIET));
    }
}
