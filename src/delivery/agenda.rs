//! Remembers which EOIO lanes one part of delivery has to look at, so that a lane that waits costs nothing.
//!
//! A lane comes up again whenever something in it changes. For anything else, it must say what it waits for.

use std::collections::{BTreeMap, BTreeSet};

use crate::backlog::Backlog;
use crate::queue::{Age, LaneId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// For a change in the lane itself, or for one that concerns all lanes.
    Change,
    /// For the next commit to finish.
    Commit,
    Until(Age),
    /// For something rare that nobody reports, so it is looked at each time.
    Other,
}

#[derive(Default)]
pub struct Agenda {
    due: BTreeSet<LaneId>,
    after_commit: BTreeSet<LaneId>,
    each_time: BTreeSet<LaneId>,
    /// A lane has one timer at most: the earliest that it has asked for.
    timers: BTreeSet<(Age, LaneId)>,
    timer_of: BTreeMap<LaneId, Age>,
}

impl Agenda {
    pub fn notice(&mut self, lane: LaneId) {
        self.due.insert(lane);
    }

    pub fn forget(&mut self, lane: LaneId) {
        self.due.remove(&lane);
        self.after_commit.remove(&lane);
        self.each_time.remove(&lane);
        self.cancel_timer(lane);
    }

    pub fn handle_commit(&mut self) {
        self.due.extend(std::mem::take(&mut self.after_commit));
    }

    pub fn wait(&mut self, lane: LaneId, wait: Wait, backlog: &Backlog) {
        match wait {
            Wait::Change => {}
            Wait::Commit => _ = self.after_commit.insert(lane),
            Wait::Other => _ = self.each_time.insert(lane),
            Wait::Until(age) if self.timer_of.get(&lane).is_some_and(|&earlier| earlier <= age) => {}
            Wait::Until(age) => {
                self.cancel_timer(lane);
                self.timers.insert((age, lane));
                self.timer_of.insert(lane, age);
                backlog.wake_at(age);
            }
        }
    }

    fn cancel_timer(&mut self, lane: LaneId) {
        if let Some(age) = self.timer_of.remove(&lane) {
            self.timers.remove(&(age, lane));
        }
    }

    /// Call it before each round of [`Self::pop`].
    pub fn begin_round(&mut self, backlog: &Backlog) {
        self.due.extend(std::mem::take(&mut self.each_time));
        while let Some(&(age, lane)) = self.timers.first() {
            if age > backlog.age() {
                return backlog.wake_at(age);
            }
            self.cancel_timer(lane);
            self.due.insert(lane);
        }
    }

    pub fn pop(&mut self) -> Option<LaneId> {
        self.due.pop_first()
    }
}

/// When each EOIO lane, and each destination's non-EOIO messages together, last had a transfer sent.
pub struct Turns {
    last: u64,
    lanes: BTreeMap<LaneId, u64>,
    unordered: Vec<u64>,
}

impl Turns {
    pub fn new(destinations: usize) -> Self {
        Self { last: 0, lanes: BTreeMap::new(), unordered: vec![0; destinations] }
    }

    pub fn of_lane(&self, lane: LaneId) -> u64 {
        self.lanes.get(&lane).copied().unwrap_or(0)
    }

    pub fn of_unordered(&self, destination: usize) -> u64 {
        self.unordered[destination]
    }

    pub fn give_to_lane(&mut self, lane: LaneId) {
        self.last += 1;
        self.lanes.insert(lane, self.last);
    }

    pub fn give_to_unordered(&mut self, destination: usize) {
        self.last += 1;
        self.unordered[destination] = self.last;
    }

    pub fn forget(&mut self, lane: LaneId) {
        self.lanes.remove(&lane);
    }
}

/// The lanes that wait for room at one destination. First is the one whose last turn is longest ago.
#[derive(Clone, Default)]
pub struct Line {
    order: BTreeSet<(u64, LaneId)>,
    turn_of: BTreeMap<LaneId, u64>,
}

impl Line {
    pub fn join(&mut self, lane: LaneId, turns: &Turns) {
        let turn = turns.of_lane(lane);
        match self.turn_of.insert(lane, turn) {
            Some(before) if before == turn => return,
            Some(before) => _ = self.order.remove(&(before, lane)),
            None => {}
        }
        self.order.insert((turn, lane));
    }

    pub fn leave(&mut self, lane: LaneId) {
        if let Some(turn) = self.turn_of.remove(&lane) {
            self.order.remove(&(turn, lane));
        }
    }

    /// With its last turn.
    pub fn first(&self) -> Option<(u64, LaneId)> {
        self.order.first().copied()
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }
}
