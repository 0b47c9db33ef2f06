//! The poll cycles of one unit: which tags are due, what changed, what is stale. It does no I/O.

use std::time::{Duration, Instant};

use super::Settings;
use super::scan::{Changes, Scan};
use super::schedule::Timer;
use crate::catalog::TagIndex;

/// A poll counts as too slow for its bus after this many overruns in a row.
const PERSISTENT: u32 = 3;

/// The tags that have one `poll`.
pub struct Group {
    pub scan: Scan,
    pub timer: Timer,
    /// How long a value stays fresh: two polls, and two time-outs that others on the bus may take.
    lifetime: Duration,
    stale_at: Option<Instant>,
    overruns_in_a_row: u32,
}

pub struct Cycles {
    /// Fastest first.
    pub groups: Vec<Group>,
    /// How long the last cycle took.
    pub took: Option<Duration>,
    pub overruns: u64,
}

impl Cycles {
    pub fn new(settings: &Settings, tags: &[TagIndex], now: Instant) -> Self {
        let group = |(every, tags)| Group {
            scan: Scan::new(settings.tags.clone(), tags, settings.limits),
            timer: Timer { every, due: now },
            lifetime: 2 * (every + settings.timeout),
            stale_at: None,
            overruns_in_a_row: 0,
        };
        Self { groups: settings.by_poll(tags).into_iter().map(group).collect(), took: None, overruns: 0 }
    }

    pub fn due(&self) -> Option<Instant> {
        self.groups.iter().map(|group| group.timer.due).min()
    }

    /// Begins a cycle, and returns the groups that it is to read.
    pub fn begin(&mut self, now: Instant) -> Vec<usize> {
        let mut most = 0;
        let due = self.groups.iter_mut().enumerate().filter_map(|(index, group)| {
            let skipped = group.timer.fire(now)?;
            group.overruns_in_a_row = if skipped > 0 { group.overruns_in_a_row.saturating_add(1) } else { 0 };
            most = most.max(skipped);
            Some(index)
        });
        let due = due.collect();
        self.overruns += most;
        due
    }

    /// Ends the cycle that read `groups`. Returns what changed, and whether any read's fault may have.
    pub fn finish(&mut self, groups: &[usize], began: Instant, now: Instant) -> (Changes, bool) {
        let (mut changes, mut news) = (Vec::new(), false);
        for index in groups {
            let group = &mut self.groups[*index];
            news |= group.scan.finish(&mut changes);
            group.stale_at = Some(now + group.lifetime);
        }
        self.took = Some(now - began);
        (changes, news)
    }

    pub fn stale_at(&self) -> Option<Instant> {
        self.groups.iter().filter_map(|group| group.stale_at).min()
    }

    /// The tags that have just become stale.
    pub fn expire(&mut self, now: Instant) -> Changes {
        let mut changes = Vec::new();
        for group in &mut self.groups {
            if group.stale_at.take_if(|at| *at <= now).is_some() {
                group.scan.spoil(&mut changes);
            }
        }
        changes
    }

    /// The shortest `poll` that is not being kept.
    pub fn too_fast(&self) -> Option<Duration> {
        self.groups.iter().find(|group| group.overruns_in_a_row >= PERSISTENT).map(|group| group.timer.every)
    }

    pub fn bad_tags(&self) -> usize {
        self.groups.iter().map(|group| group.scan.bad_tags()).sum()
    }
}
