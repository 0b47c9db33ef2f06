//! The last reading of each node of a [`Layout`], before any tag's conversion. No I/O.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::{Change, ItemIndex, Layout};
use crate::packed::Packed;
use crate::source::tag::Timestamps;
use crate::value::{Quality, Reading};

/// A server stamps the values that it starts with within this time.
const STARTING: SignedDuration = SignedDuration::from_secs(60);

pub struct RawValues {
    readings: Vec<Packed>,
    server_started: Option<Timestamp>,
    /// For items with `each_write`: the timestamp of the first value since the server started.
    first_stamps: HashMap<ItemIndex, Timestamp>,
}

/// What some new readings have changed.
#[derive(Default)]
pub struct Affected {
    /// Positions in [`Layout::tags`].
    pub tags: Vec<usize>,
    /// The time of the newest change.
    pub newest: Option<Timestamp>,
}

impl RawValues {
    pub fn new(layout: &Layout) -> Self {
        let readings = vec![Packed::new(&Reading::bad(Quality::NOT_READ_YET)); layout.items.len()];
        Self { readings, server_started: None, first_stamps: HashMap::new() }
    }

    pub fn note_server_start(&mut self, started: Option<Timestamp>) {
        if std::mem::replace(&mut self.server_started, started) != started {
            self.first_stamps.clear();
        }
    }

    /// A server that restarts gives its old values new timestamps, which must not count as writes.
    fn is_stamped_by_start(&mut self, item: ItemIndex, reading: &Reading) -> bool {
        let (Some(started), Some(time), Quality::Good) = (self.server_started, reading.time, reading.quality) else {
            return false;
        };
        *self.first_stamps.entry(item).or_insert(time) == time && time.duration_since(started).abs() <= STARTING
    }

    pub fn get(&self, item: ItemIndex) -> Reading {
        self.readings[item].reading()
    }

    pub fn update(&mut self, layout: &Layout, readings: impl IntoIterator<Item = Change>) -> Affected {
        let mut affected = Affected::default();
        for (item, mut reading) in readings {
            let each_write = layout.items[item].each_write;
            if layout.settings().shared.timestamps == Timestamps::Agent
                || each_write && self.is_stamped_by_start(item, &reading)
            {
                reading.time = None;
            }
            let is_written = each_write && self.get(item).time != reading.time;
            if is_written || self.readings[item].is_changed_by(&reading) {
                affected.tags.extend(&layout.items[item].dependents);
                affected.newest = affected.newest.max(reading.time);
            }
            self.readings[item] = Packed::new(&reading);
        }
        affected
    }

    /// The reading of the tag at this position in [`Layout::tags`].
    pub fn convert(&self, layout: &Layout, position: usize) -> Reading {
        layout.convert(&layout.tags[position], |item| self.get(item))
    }
}
