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

pub struct Block {
    pub read: Read,
    /// This pass's answer.
    pub reply: Option<Reply>,
    /// What the readings were made from.
    pub decoded: Option<Reply>,
    /// The position in the plan of the read that it is, or is a part of.
    planned: usize,
    standing: Standing,
}

#[derive(Clone)]
enum Standing {
    Sound,
    /// A survey found it, or the read that it was split from, unanswered.
    Missed,
    /// And again. If the unit now answers something else, it ignores this read.
    Suspect(Fault),
    Ignored {
        fault: Fault,
        last_asked: Instant,
    },
    Refused {
        fault: Fault,
        until: Instant,
        backoff: Backoff,
    },
}

impl Block {
    fn new(read: Read, planned: usize, standing: Standing) -> Self {
        Self { read, reply: None, decoded: None, planned, standing }
    }

    /// Why it is left out of a pass now, if it is.
    pub fn set_aside(&self, now: Instant) -> Option<&Fault> {
        match &self.standing {
            Standing::Ignored { fault, .. } => Some(fault),
            Standing::Refused { fault, until, .. } if now < *until => Some(fault),
            _ => None,
        }
    }

    pub fn is_ignored(&self) -> bool {
        matches!(self.standing, Standing::Ignored { .. })
    }
}

/// Spaces out tries that each cost a time-out.
struct Pace {
    limits: [Duration; 2],
    wait: Duration,
    /// `None` while there is nothing to try.
    due: Option<Instant>,
}

impl Pace {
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

    fn hurry(&mut self, now: Instant) {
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
    ignored_pace: Pace,
    merge_pace: Pace,
}

impl Layout {
    pub fn new(plan: Vec<Read>) -> Self {
        Self {
            blocks: plan.into_iter().enumerate().map(|(at, read)| Block::new(read, at, Standing::Sound)).collect(),
            doubtful_splits: VecDeque::new(),
            to_merge: BTreeSet::new(),
            ignored_pace: Pace::new(IGNORED_FOR),
            merge_pace: Pace::new(SPLIT_FOR),
        }
    }

    /// Call it between passes.
    pub fn merge(&mut self) {
        for planned in std::mem::take(&mut self.to_merge) {
            let parts = self.parts(planned);
            let members: Vec<Member> =
                self.blocks[parts.clone()].iter().flat_map(|it| &it.read.members).copied().collect();
            self.blocks.splice(parts, Read::of(&members).map(|read| Block::new(read, planned, Standing::Sound)));
            self.doubtful_splits.retain(|split| *split != planned);
        }
    }

    fn parts(&self, planned: usize) -> Range<usize> {
        self.blocks.partition_point(|it| it.planned < planned)..self.blocks.partition_point(|it| it.planned <= planned)
    }

    /// The unit itself has answered the block at `index`. Returns false if two halves now stand in its place.
    pub fn answered(&mut self, index: usize, reply: &Reply, now: Instant) -> bool {
        let block = &mut self.blocks[index];
        let backoff = match std::mem::replace(&mut block.standing, Standing::Sound) {
            Standing::Refused { backoff, .. } => Some(backoff),
            _ => None,
        };
        match reply {
            Ok(_) => self.to_merge.extend(backoff.map(|_| block.planned)),
            Err(fault) if fault.is_about_addresses() || *fault == Fault::DEVICE_FAILURE => {
                if self.split(index, fault, Standing::Sound, now) {
                    return false;
                }
                let mut backoff = backoff.unwrap_or_default();
                let wait = if fault.is_about_addresses() { MISSING_FOR } else { backoff.fail() };
                self.blocks[index].standing = Standing::Refused { fault: fault.clone(), until: now + wait, backoff };
            }
            Err(_) => {}
        }
        true
    }

    /// The block at `index` went unanswered, although the unit had answered the request before it.
    pub fn missed(&mut self, index: usize, fault: Fault) {
        let standing = &mut self.blocks[index].standing;
        *standing = if matches!(standing, Standing::Missed) { Standing::Suspect(fault) } else { Standing::Missed };
    }

    /// The unit has answered a read of `span`, so a block that was suspect before that is one that it ignores.
    pub fn unit_is_there(&mut self, span: Span, now: Instant) {
        let suspect = self.blocks.iter().enumerate().find_map(|(index, block)| match &block.standing {
            Standing::Suspect(fault) => Some((index, fault.clone())),
            _ => None,
        });
        let Some((index, fault)) = suspect else { return };
        if self.blocks[index].read.span == span {
            self.blocks[index].standing = Standing::Sound;
        } else if !self.split(index, &fault, Standing::Missed, now) {
            self.blocks[index].standing = Standing::Ignored { fault, last_asked: now };
            self.ignored_pace.start(now);
        }
    }

    fn split(&mut self, index: usize, fault: &Fault, standing: Standing, now: Instant) -> bool {
        let planned = self.blocks[index].planned;
        let Some(halves) = self.blocks[index].read.split() else { return false };
        self.blocks.splice(index..=index, halves.map(|half| Block::new(half, planned, standing.clone())));
        if !fault.is_about_addresses() && !self.doubtful_splits.contains(&planned) {
            self.doubtful_splits.push_back(planned);
            self.merge_pace.start(now);
        }
        true
    }

    /// The retry that is due, if any. Each kind takes turns within itself.
    pub fn retry(&mut self, now: Instant) -> Option<Retry> {
        if self.ignored_pace.is_due(now) {
            let ignored = self.blocks.iter().enumerate().filter_map(|(index, block)| match block.standing {
                Standing::Ignored { last_asked, .. } => Some((last_asked, index)),
                _ => None,
            });
            match ignored.min() {
                Some((_, index)) => return Some(Retry { span: self.blocks[index].read.span, block: Some(index) }),
                None => self.ignored_pace = Pace::new(IGNORED_FOR),
            }
        }
        if !self.merge_pace.is_due(now) {
            return None;
        }
        let Some(planned) = self.doubtful_splits.front() else {
            self.merge_pace = Pace::new(SPLIT_FOR);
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
                self.blocks[index].standing = Standing::Ignored { fault: fault.clone(), last_asked: now };
                self.ignored_pace.slow_down(now);
            }
            (Some(index), _) => {
                self.blocks[index].standing = Standing::Sound;
                self.ignored_pace.hurry(now);
                self.merge_pace.hurry(now);
            }
            (None, Ok(_)) => {
                self.to_merge.extend(self.doubtful_splits.pop_front());
                self.merge_pace.hurry(now);
            }
            (None, Err(_)) => self.postpone_merge(now),
        }
    }

    fn postpone_merge(&mut self, now: Instant) {
        self.doubtful_splits.rotate_left(1);
        self.merge_pace.slow_down(now);
    }
}
