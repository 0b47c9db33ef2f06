//! Change detection.

use crate::catalog::TagIndex;
use crate::packed::Packed;
use crate::value::{Quality, Reading};

/// The last reading that was reported for each tag of a source.
#[derive(Clone, Debug)]
pub struct Latest {
    readings: Vec<Packed>,
    bad: usize,
}

impl Latest {
    pub fn new(tags: usize) -> Self {
        Self { readings: vec![Packed::default(); tags], bad: 0 }
    }

    /// Keeps `reading` if it is a change, and says whether it is.
    pub fn update(&mut self, tag: TagIndex, reading: &Reading) -> bool {
        let is_bad = |reading: &Reading| matches!(reading.quality, Quality::Bad(_));
        let last = &mut self.readings[tag];
        if !last.is_changed_by(reading) {
            return false;
        }
        self.bad += usize::from(is_bad(reading));
        self.bad -= usize::from(!last.is_empty() && is_bad(&last.reading()));
        *last = Packed::new(reading);
        true
    }

    /// The same for a tag with `each_write`, of which a new timestamp is a change too.
    pub fn update_written(&mut self, tag: TagIndex, reading: &Reading) -> bool {
        let is_written = reading.time != self.get(tag).time;
        let is_change = self.update(tag, reading);
        self.readings[tag] = Packed::new(reading);
        is_written || is_change
    }

    pub fn get(&self, tag: TagIndex) -> Reading {
        self.readings[tag].reading()
    }

    /// How many tags are bad now.
    pub fn bad(&self) -> usize {
        self.bad
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Value;

    #[test]
    fn only_a_new_value_or_quality_is_a_change() {
        let (mut latest, one) = (Latest::new(1), Reading::good(Value::Int(1)));
        assert!(latest.update(0, &one));
        assert!(!latest.update(0, &Reading { time: Some(jiff::Timestamp::UNIX_EPOCH), ..one.clone() }));
        assert!(latest.update(0, &Reading::bad(Quality::STALE)));
        assert!(latest.update(0, &Reading::bad(Quality::NOT_CONNECTED)));
        assert_eq!(latest.bad(), 1);
        assert!(latest.update(0, &one));
        assert_eq!(latest.bad(), 0);
    }
}
