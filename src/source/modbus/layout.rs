//! The reads that serve one list of tags, as the plan gave them and as the device has shaped them. It does no I/O.
//!
//! A read that the device refuses or ignores is split, and one that cannot be split is set aside for a while.
//! The reads always stay in the order of their addresses.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::plan::{Member, Read};
use super::request::Reply;
use super::{Fault, Span};
use crate::clock::Backoff;

/// How long a tag that the device lacks is left out of the passes.
pub const MISSING_FOR: Duration = Duration::from_secs(10);
/// The first and the longest wait before a read is tried again that the device has ignored.
pub const IGNORED_FOR: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(120)];
/// The same for a read that was split although no exception named its addresses, and so perhaps for a passing fault.
pub const SPLIT_FOR: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(3600)];

/// One read of a pass: a planned read, or a part of one that was split.
pub struct Block {
    pub read: Read,
    /// This pass's answer.
    pub reply: Option<Reply>,
    /// What the readings were made from.
    pub decoded: Option<Reply>,
    /// The position in the plan of the read that it is, or is a part of.
    planned: usize,
    acceptance: Acceptance,
}

/// How the device takes a read.
#[derive(Clone)]
enum Acceptance {
    Working,
    /// A survey found it, or the read that it was split from, unanswered.
    Missed,
    /// And again. If the unit now answers something else, it ignores this read.
    Suspect(Fault),
    /// The unit answers other reads, but never this one. It is tried only between passes.
    Ignored {
        fault: Fault,
        last_asked: Instant,
    },
    /// The unit answers it with an exception. It is left out of the passes `until` then.
    Refused {
        fault: Fault,
        until: Instant,
        backoff: Backoff,
    },
}

impl Block {
    fn new(read: Read, planned: usize, acceptance: Acceptance) -> Self {
        Self { read, reply: None, decoded: None, planned, acceptance }
    }

    /// Why it is left out of a pass now, if it is.
    pub fn set_aside(&self, now: Instant) -> Option<&Fault> {
        match &self.acceptance {
            Acceptance::Ignored { fault, .. } => Some(fault),
            Acceptance::Refused { fault, until, .. } if now < *until => Some(fault),
            _ => None,
        }
    }

    pub fn is_ignored(&self) -> bool {
        matches!(self.acceptance, Acceptance::Ignored { .. })
    }
}

/// Spaces out tries that each cost a time-out.
struct RetryTimer {
    limits: [Duration; 2],
    wait: Duration,
    /// `None` while there is nothing to try.
    due: Option<Instant>,
}

impl RetryTimer {
    fn new(limits: [Duration; 2]) -> Self {
        Self { limits, wait: limits[0], due: None }
    }

    fn is_due(&self, now: Instant) -> bool {
        self.due.is_some_and(|due| due <= now)
    }

    fn start(&mut self, now: Instant) {
        self.due.get_or_insert(now + self.wait);
    }

    fn slow_down(&mut self, now: Instant) {
        self.wait = (self.wait * 2).min(self.limits[1]);
        self.due = Some(now + self.wait);
    }

    fn retry_at_once(&mut self, now: Instant) {
        (self.wait, self.due) = (self.limits[0], Some(now));
    }
}

/// A read between passes, to see whether the device has come to accept it. Its values are not used.
#[derive(Clone, Copy)]
pub struct Retry {
    pub span: Span,
    /// The position of an ignored block, or `None` for the first of the doubtful splits.
    block: Option<usize>,
}

pub struct Layout {
    pub blocks: Vec<Block>,
    /// Planned reads that were split for silence or for exception 4.
    doubtful_splits: VecDeque<usize>,
    /// Planned reads in which a missing tag has appeared, so that what was learnt of them is void.
    to_merge: BTreeSet<usize>,
    ignored_timer: RetryTimer,
    merge_timer: RetryTimer,
}

impl Layout {
    pub fn new(plan: Vec<Read>) -> Self {
        Self {
            blocks: plan.into_iter().enumerate().map(|(at, read)| Block::new(read, at, Acceptance::Working)).collect(),
            doubtful_splits: VecDeque::new(),
            to_merge: BTreeSet::new(),
            ignored_timer: RetryTimer::new(IGNORED_FOR),
            merge_timer: RetryTimer::new(SPLIT_FOR),
        }
    }

    /// Joins the parts of split reads that are to be tried whole again. Call it between passes.
    pub fn merge(&mut self) {
        for planned in std::mem::take(&mut self.to_merge) {
            let parts = self.parts(planned);
            let members: Vec<Member> =
                self.blocks[parts.clone()].iter().flat_map(|it| &it.read.members).copied().collect();
            self.blocks.splice(parts, Read::of(&members).map(|read| Block::new(read, planned, Acceptance::Working)));
            self.doubtful_splits.retain(|split| *split != planned);
        }
    }

    fn parts(&self, planned: usize) -> Range<usize> {
        self.blocks.partition_point(|it| it.planned < planned)..self.blocks.partition_point(|it| it.planned <= planned)
    }

    /// The unit itself has answered the block at `index`. Returns false if two halves now stand in its place.
    pub fn answered(&mut self, index: usize, reply: &Reply, now: Instant) -> bool {
        let block = &mut self.blocks[index];
        let backoff = match std::mem::replace(&mut block.acceptance, Acceptance::Working) {
            Acceptance::Refused { backoff, .. } => Some(backoff),
            _ => None,
        };
        match reply {
            Ok(_) => self.to_merge.extend(backoff.map(|_| block.planned)),
            Err(fault) if fault.is_about_addresses() || *fault == Fault::DEVICE_FAILURE => {
                if self.split(index, fault, Acceptance::Working, now) {
                    return false;
                }
                let mut backoff = backoff.unwrap_or_default();
                let wait = if fault.is_about_addresses() { MISSING_FOR } else { backoff.fail() };
                self.blocks[index].acceptance =
                    Acceptance::Refused { fault: fault.clone(), until: now + wait, backoff };
            }
            Err(_) => {}
        }
        true
    }

    /// The block at `index` went unanswered, although the unit had answered the request before it.
    pub fn missed(&mut self, index: usize, fault: Fault) {
        let acceptance = &mut self.blocks[index].acceptance;
        *acceptance =
            if matches!(acceptance, Acceptance::Missed) { Acceptance::Suspect(fault) } else { Acceptance::Missed };
    }

    /// The unit has answered a read of `span`, so a block that was suspect before that is one that it ignores.
    pub fn unit_is_there(&mut self, span: Span, now: Instant) {
        let suspect = self.blocks.iter().enumerate().find_map(|(index, block)| match &block.acceptance {
            Acceptance::Suspect(fault) => Some((index, fault.clone())),
            _ => None,
        });
        let Some((index, fault)) = suspect else { return };
        if self.blocks[index].read.span == span {
            self.blocks[index].acceptance = Acceptance::Working;
        } else if !self.split(index, &fault, Acceptance::Missed, now) {
            self.blocks[index].acceptance = Acceptance::Ignored { fault, last_asked: now };
            self.ignored_timer.start(now);
        }
    }

    fn split(&mut self, index: usize, fault: &Fault, acceptance: Acceptance, now: Instant) -> bool {
        let planned = self.blocks[index].planned;
        let Some(halves) = self.blocks[index].read.split() else { return false };
        self.blocks.splice(index..=index, halves.map(|half| Block::new(half, planned, acceptance.clone())));
        if !fault.is_about_addresses() && !self.doubtful_splits.contains(&planned) {
            self.doubtful_splits.push_back(planned);
            self.merge_timer.start(now);
        }
        true
    }

    /// The retry that is due, if any. Each kind takes turns within itself.
    pub fn retry(&mut self, now: Instant) -> Option<Retry> {
        if self.ignored_timer.is_due(now) {
            let ignored = self.blocks.iter().enumerate().filter_map(|(index, block)| match block.acceptance {
                Acceptance::Ignored { last_asked, .. } => Some((last_asked, index)),
                _ => None,
            });
            match ignored.min() {
                Some((_, index)) => return Some(Retry { span: self.blocks[index].read.span, block: Some(index) }),
                None => self.ignored_timer = RetryTimer::new(IGNORED_FOR),
            }
        }
        if !self.merge_timer.is_due(now) {
            return None;
        }
        let Some(planned) = self.doubtful_splits.front() else {
            self.merge_timer = RetryTimer::new(SPLIT_FOR);
            return None;
        };
        let parts = &self.blocks[self.parts(*planned)];
        if parts.iter().any(Block::is_ignored) {
            self.postpone_merge(now);
            return None;
        }
        Some(Retry { span: parts.iter().map(|part| part.read.span).reduce(Span::with)?, block: None })
    }

    pub fn handle_retry(&mut self, retry: Retry, reply: &Reply, now: Instant) {
        match (retry.block, reply) {
            (_, Err(Fault::NotConnected(_))) => {}
            (Some(index), Err(fault)) if fault.is_unanswered() => {
                self.blocks[index].acceptance = Acceptance::Ignored { fault: fault.clone(), last_asked: now };
                self.ignored_timer.slow_down(now);
            }
            (Some(index), _) => {
                self.blocks[index].acceptance = Acceptance::Working;
                self.ignored_timer.retry_at_once(now);
                self.merge_timer.retry_at_once(now);
            }
            (None, Ok(_)) => {
                self.to_merge.extend(self.doubtful_splits.pop_front());
                self.merge_timer.retry_at_once(now);
            }
            (None, Err(_)) => self.postpone_merge(now),
        }
    }

    fn postpone_merge(&mut self, now: Instant) {
        self.doubtful_splits.rotate_left(1);
        self.merge_timer.slow_down(now);
    }
}
