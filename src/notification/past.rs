//! What `changed`, `previous` and `held` know of a tag.

use std::time::Duration;

use jiff::Timestamp;

use super::seen::{Clock, Measured, Stopwatch};
use super::settings::Trigger;
use super::state::is_step;
use crate::catalog::TagInfo;
use crate::value::{Quality, Reading, Value};

/// How late a value may arrive, beyond the wait for its poll. An agent that stalls for longer counts as frozen.
const LONGEST_DELAY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Past {
    /// The value of the last step, and the device's timestamp of it. Bad readings leave it alone.
    pub current: Option<(Value, Option<Timestamp>)>,
    /// The value before `current`; or, if the trigger [looks back](Trigger::looks_back), the one at its last turn.
    pub previous: Value,
    /// The trigger has not yet acted on the step to `current`.
    pub changed: bool,
    /// Times `current`, if `held` asks for that.
    pub stopwatch: Stopwatch,
    /// How long the value before `current` lasted.
    pub held: Option<Measured>,
}

impl Past {
    /// `clock` is that of the tag's device, if the tag is to be timed. Returns whether anything is now different.
    pub fn follow(&mut self, reading: &Reading, tag: &TagInfo, trigger: &Trigger, clock: Option<&Clock>) -> bool {
        match (reading.quality, &self.current) {
            (Quality::NOT_READ_YET, _) => false,
            (Quality::Bad(_), _) => clock.is_some_and(|clock| self.stopwatch.stop(clock)),
            (_, Some((value, time))) if !is_step(value, *time, reading, tag) => {
                clock.is_some_and(|clock| self.stopwatch.start(clock))
            }
            _ => {
                self.step(reading, trigger, clock);
                true
            }
        }
    }

    fn step(&mut self, reading: &Reading, trigger: &Trigger, clock: Option<&Clock>) {
        let measured = clock.map(|clock| (self.stopwatch.lap(clock), clock));
        self.changed = true;
        match self.current.replace((reading.value.clone(), reading.time)) {
            Some((value, began)) => {
                self.held = measured.map(|(measured, clock)| by_timestamps(measured, clock, began, reading.time));
                if !trigger.looks_back() {
                    self.previous = value;
                }
            }
            // The first period looks back to the first reading.
            None if matches!(trigger, Trigger::Periodic(_)) => self.previous = reading.value.clone(),
            None => {}
        }
    }
}

/// A device's timestamps are more exact than the times at which its values arrive, but say nothing of what was seen.
/// If they differ from those times by more than a delay explains, the device's clock was set.
fn by_timestamps(measured: Measured, clock: &Clock, began: Option<Timestamp>, ended: Option<Timestamp>) -> Measured {
    let Some(stamped) = began.zip(ended).map(|(began, ended)| ended.duration_since(began)) else { return measured };
    let offset = stamped.saturating_sub(measured.seen.try_into().unwrap_or_default());
    let agree = offset.unsigned_abs() <= LONGEST_DELAY + clock.interval();
    match Duration::try_from(stamped) {
        Ok(stamped) if agree && (measured.is_whole || stamped < measured.seen) => {
            Measured { seen: stamped, ..measured }
        }
        // The time at which a replayed value was seen is worked out from that same clock, so neither time is sure.
        _ if !agree && clock.is_behind() => Measured { is_whole: false, ..measured },
        _ => measured,
    }
}
