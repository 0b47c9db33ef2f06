//! When tags were seen. Every duration that a notification works with is measured here.
//!
//! Sources report only changes, but they send an event after every poll. So a tag that is not bad was last seen
//! when its device was last heard from. Each device has a [`Clock`] that moves on by the time from one of its
//! events to the next. It stands still while the agent is down or frozen or its queue is full, and setting the
//! wall clock does not touch it. A [`Stopwatch`] times one tag by that clock, and is stopped while the tag is bad.
//!
//! A running stopwatch does not change, so only the clocks need saving as time passes: about once a minute, at a
//! stop, and in any commit that holds a stopwatch. Only the clocks that a stopwatch goes by are ever saved.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::rules::{Device, Rules};
use super::saved;
use crate::catalog::SourceIndex;
use crate::change::TriggerChange;

/// A kill loses at most this much of the time that was seen.
const SAVE_EVERY: Duration = Duration::from_secs(60);

/// What a device's clock shows. Its fields are part of the queue's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SeenTime {
    elapsed: Duration,
    /// Rises whenever time has passed that `elapsed` leaves out.
    breaks: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    time: SeenTime,
    /// The device's last event. `None` after a start or an interruption, and while the queue is full.
    heard: Option<Instant>,
    /// There was no break between that event and the one before it.
    is_unbroken: bool,
    /// The time between those two events.
    interval: Duration,
    /// Events of the time since then may still come, so nothing else may move the clock past them.
    is_behind: bool,
}

impl Clock {
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub fn interval(&self) -> Duration {
        self.interval
    }

    pub fn was_heard_since(&self, time: Instant) -> bool {
        self.heard >= Some(time)
    }
}

/// The clocks of all devices.
pub struct Seen {
    /// By source and unit.
    clocks: Vec<Vec<Clock>>,
    /// For each clock that a stopwatch goes by, its key and the time that was last saved.
    durable: BTreeMap<Device, (String, SeenTime)>,
    to_save: BTreeSet<Device>,
    saved_all_at: Instant,
    is_paused: bool,
}

impl Seen {
    /// Takes its own rows out of `rows`.
    pub fn restore(rules: &Rules, rows: &mut HashMap<String, Vec<u8>>, now: Instant) -> Self {
        let sources = rules.catalog.sources.iter();
        let mut clocks: Vec<_> = sources.map(|source| vec![Clock::default(); source.units.len().max(1)]).collect();
        let mut durable = BTreeMap::new();
        for device in rules.all_instances().flat_map(|instance| instance.timed_devices()) {
            durable.entry(device).or_insert_with(|| {
                let key = saved::clock_key(&rules.catalog, device);
                let time = rows.remove(&key).and_then(|bytes| saved::decode_current(&bytes)).unwrap_or_default();
                clocks[device.0][device.1.unwrap_or(0)].time = time;
                (key, time)
            });
        }
        Self { clocks, durable, to_save: BTreeSet::new(), saved_all_at: now, is_paused: false }
    }

    /// For a source that stays connected through a reload. `before` is its position in `old`.
    pub fn take_over(&mut self, source: SourceIndex, old: &Self, before: SourceIndex) {
        self.clocks[source].iter_mut().zip(&old.clocks[before]).for_each(|(clock, old)| *clock = *old);
    }

    pub fn clock(&self, (source, unit): Device) -> &Clock {
        &self.clocks[source][unit.unwrap_or(0)]
    }

    /// The device has sent an event. Stop the stopwatches of the tags that it makes bad first, because
    /// those tags were last seen at the event before.
    pub fn hear(&mut self, (source, unit): Device, now: Instant) {
        let clock = &mut self.clocks[source][unit.unwrap_or(0)];
        clock.interval = clock.heard.map_or(Duration::ZERO, |last| now.saturating_duration_since(last));
        clock.time.elapsed += clock.interval;
        clock.time.breaks += u64::from(clock.heard.is_none());
        clock.is_unbroken = clock.heard.is_some();
        clock.is_behind = false;
        clock.heard = clock.heard.max(Some(now)).filter(|_| !self.is_paused);
        if now >= self.saved_all_at + SAVE_EVERY {
            self.saved_all_at = now;
            self.save_all();
        }
    }

    pub fn fall_behind(&mut self, (source, unit): Device) {
        self.clocks[source][unit.unwrap_or(0)].is_behind = true;
    }

    /// While the queue is full, subscriptions are switched off, and a value that stands proves nothing.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// The time from each device's last event to its next will not count.
    pub fn interrupt(&mut self) {
        self.clocks.iter_mut().flatten().for_each(|clock| clock.heard = None);
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Call it for the devices of each stopwatch that is saved, so that the disk never holds a stopwatch
    /// that was started at a later time than its clock shows.
    pub fn save(&mut self, device: Device) {
        if self.durable.get(&device).is_some_and(|(_, saved)| *saved != self.clock(device).time) {
            self.to_save.insert(device);
        }
    }

    pub fn save_all(&mut self) {
        let moved =
            self.durable.iter().filter(|(device, (_, saved))| self.clock(**device).time.elapsed != saved.elapsed);
        let moved: Vec<Device> = moved.map(|(device, _)| *device).collect();
        self.to_save.extend(moved);
    }

    pub fn has_changes(&self) -> bool {
        !self.to_save.is_empty()
    }

    pub fn take_changes(&mut self) -> impl Iterator<Item = TriggerChange> {
        std::mem::take(&mut self.to_save).into_iter().filter_map(|device| {
            let time = self.clock(device).time;
            let (key, last) = self.durable.get_mut(&device)?;
            *last = time;
            Some(TriggerChange { key: key.clone(), state: Some(saved::encode_current(&time)) })
        })
    }
}

/// How long something lasted. Its fields are part of the queue's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    pub seen: Duration,
    /// It was seen to begin and to end, and all the time between.
    pub is_whole: bool,
}

/// Adds up the time in which one tag is seen. Its fields are part of the queue's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stopwatch {
    /// Up to the last stop.
    counted: Measured,
    running_since: Option<SeenTime>,
}

impl Stopwatch {
    pub fn is_running(&self) -> bool {
        self.running_since.is_some()
    }

    /// Returns whether it was stopped.
    pub fn start(&mut self, clock: &Clock) -> bool {
        let was_stopped = !self.is_running();
        self.running_since.get_or_insert(clock.time);
        was_stopped
    }

    /// Returns whether it was running.
    pub fn stop(&mut self, clock: &Clock) -> bool {
        self.counted = self.read(clock);
        self.abandon()
    }

    /// Stops it with no clock at hand, which loses the time since it was started. Returns whether it was running.
    pub fn abandon(&mut self) -> bool {
        self.counted.is_whole = false;
        self.running_since.take().is_some()
    }

    /// Returns what it has measured, and starts again from zero.
    pub fn lap(&mut self, clock: &Clock) -> Measured {
        let measured = self.read(clock);
        let is_whole = self.is_running() && clock.is_unbroken;
        *self = Self { counted: Measured { seen: Duration::ZERO, is_whole }, running_since: Some(clock.time) };
        measured
    }

    fn read(&self, clock: &Clock) -> Measured {
        let Some(since) = self.running_since else { return self.counted };
        Measured {
            seen: self.counted.seen + clock.time.elapsed.saturating_sub(since.elapsed),
            is_whole: self.counted.is_whole && since.breaks == clock.time.breaks,
        }
    }
}
