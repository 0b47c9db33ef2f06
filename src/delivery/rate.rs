//! A destination's `max_rate`.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::queue::Age;

/// After a pause, as many may go at once as belong to this time.
const BURST: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Rate {
    /// The time on the queue's clock that what was sent has used up.
    used: Duration,
}

impl Rate {
    /// When the next transfer may go.
    pub fn next(&self) -> Age {
        self.used.saturating_sub(BURST).as_millis() as Age
    }

    pub fn count(&mut self, per_second: Option<NonZeroU32>, now: Age) {
        if let Some(per_second) = per_second {
            self.used = self.used.max(Duration::from_millis(now)) + Duration::from_secs(1) / per_second.get();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_holds_whether_it_is_less_or_more_than_one_for_each_tick_of_the_clock() {
        for per_second in [1, 7, 5000] {
            let (mut rate, mut sent) = (Rate::default(), 0);
            for now in 60_000..70_000 {
                while rate.next() <= now {
                    rate.count(NonZeroU32::new(per_second), now);
                    sent += 1;
                }
            }
            assert!((10 * per_second..=10 * per_second + per_second / 50 + 1).contains(&sent), "{sent}");
        }
    }
}
