//! The poll cycles of one unit: which tags are due, what changed, what is stale. It does no I/O.

use std::time::{Duration, Instant};

use super::Settings;
use super::scan::{Changes, Scan};
use crate::catalog::TagIndex;
use crate::clock::Timer;

/// A poll counts as too fast from the third overrun in a row, until it has been on time for a minute.
/// A marginal line is then one problem in the log, and not a new one every few cycles.
const TOO_FAST_AFTER: u32 = 3;
const SOUND_AFTER: Duration = Duration::from_secs(60);

/// The tags that have one `poll`.
pub struct Group {
    pub scan: Scan,
    timer: Timer,
    /// How long a value stays fresh: two polls, and two time-outs that others on the bus may take.
    lifetime: Duration,
    stale_at: Option<Instant>,
    too_fast: bool,
    /// Cycles in a row that speak against `too_fast`.
    doubts: u32,
}

impl Group {
    fn judge(&mut self, overran: bool) {
        self.doubts = if overran == self.too_fast { 0 } else { self.doubts + 1 };
        if self.doubts >= TOO_FAST_AFTER && (overran || self.timer.every * self.doubts >= SOUND_AFTER) {
            (self.too_fast, self.doubts) = (overran, 0);
        }
    }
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
            too_fast: false,
            doubts: 0,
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
            group.judge(skipped > 0);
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

    /// Forgets overruns that were only the wait for a unit that does not answer.
    pub fn excuse(&mut self) {
        self.groups.iter_mut().for_each(|group| (group.too_fast, group.doubts) = (false, 0));
    }

    /// The shortest `poll` that is not being kept.
    pub fn too_fast(&self) -> Option<Duration> {
        self.groups.iter().find(|group| group.too_fast).map(|group| group.timer.every)
    }

    pub fn bad_tags(&self) -> usize {
        self.groups.iter().map(|group| group.scan.bad_tags()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Format, Limits, Line, Tag};
    use super::*;
    use crate::source::tag::Shared;
    use crate::value::{Quality, Reading};

    const SECOND: Duration = Duration::from_secs(1);

    fn cycles(now: Instant) -> Cycles {
        let settings = Settings {
            line: Line::Tcp(String::new()),
            units: Vec::new(),
            shared: Shared::default(),
            timeout: SECOND,
            request_delay: Duration::ZERO,
            limits: Limits::default(),
            tags: [Tag::holding(0, Format::U16)].into(),
        };
        Cycles::new(&settings, &[0], now)
    }

    #[test]
    fn a_value_goes_stale_two_polls_and_two_time_outs_after_its_cycle() {
        let start = Instant::now();
        let mut cycles = cycles(start);
        let groups = cycles.begin(start);
        let scan = &mut cycles.groups[0].scan;
        let span = scan.request(None, start).unwrap();
        scan.handle(span, Ok(vec![1]), start);
        cycles.finish(&groups, start, start);
        assert_eq!(cycles.expire(start + 4 * SECOND - Duration::from_millis(1)), []);
        assert_eq!(cycles.expire(start + 4 * SECOND), [(0, Reading::bad(Quality::STALE))]);
        assert_eq!(cycles.stale_at(), None);
    }

    #[test]
    fn every_overrun_is_counted_but_only_a_run_of_them_is_a_problem() {
        let mut now = Instant::now();
        let mut cycles = cycles(now);
        let mut run = |waits: &[u32]| {
            for wait in waits {
                now += *wait * SECOND;
                cycles.begin(now);
            }
            (cycles.overruns, cycles.too_fast())
        };
        assert_eq!(run(&[0, 2, 3, 1, 2]), (4, None));
        assert_eq!(run(&[2, 2, 1, 1]), (6, Some(SECOND)));
        assert_eq!(run(&[1; 57]), (6, Some(SECOND)));
        assert_eq!(run(&[1]), (6, None));
    }
}
