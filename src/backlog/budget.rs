//! The one budget of memory that the heads of all lanes share.
//!
//! A part of it is divided evenly between all lanes of the main queue. The rest is divided between the *busy* lanes,
//! whose messages have lately been claimed, so that many blocked lanes do not slow one that moves.
//!
//! Sizes are those of [`crate::queue::Record::size`]. A small message takes about four times that in memory.

use crate::queue::Age;

const FOR_ALL: u64 = 1 << 20;
const FOR_BUSY: u64 = 3 << 19;
/// How far the heads may outgrow the budget before they are cut back.
const LEEWAY: u64 = 256 << 10;
/// However many lanes there are, each may hold a few small messages.
const SMALLEST_HEAD: u64 = 1 << 10;
/// A lane is busy in the period in which it was last used, and in the next.
const PERIOD: Age = 1000;

/// What the budget remembers of one lane.
#[derive(Clone, Copy)]
pub struct Account {
    /// The most that it can make use of.
    most: u64,
    last_busy: Option<u64>,
}

#[derive(Default)]
pub struct Budget {
    lanes: u64,
    period: u64,
    /// How many lanes were last used in this period, and how many in the one before.
    busy_now: u64,
    busy_before: u64,
    /// The size of all heads.
    held: u64,
    /// What could not be given back at the last cut, because it was under way.
    held_after_cut: u64,
}

impl Budget {
    pub fn open(&mut self, most: u64) -> Account {
        self.lanes += 1;
        Account { most, last_busy: None }
    }

    pub fn close(&mut self, mut account: Account) {
        self.lanes -= 1;
        self.mark_idle(&mut account);
    }

    fn mark_idle(&mut self, account: &mut Account) {
        match account.last_busy.take().map(|period| self.period - period) {
            Some(0) => self.busy_now -= 1,
            Some(1) => self.busy_before -= 1,
            _ => {}
        }
    }

    pub fn mark_busy(&mut self, account: &mut Account) {
        self.mark_idle(account);
        account.last_busy = Some(self.period);
        self.busy_now += 1;
    }

    pub fn set_time(&mut self, age: Age) {
        match age / PERIOD - self.period {
            0 => return,
            1 => self.busy_before = self.busy_now,
            _ => self.busy_before = 0,
        }
        self.busy_now = 0;
        self.period = age / PERIOD;
    }

    /// How large a lane's head may be now.
    pub fn share(&self, account: &Account) -> u64 {
        let is_busy = account.last_busy.is_some_and(|period| self.period - period <= 1);
        let extra = if is_busy { FOR_BUSY / (self.busy_now + self.busy_before) } else { 0 };
        (FOR_ALL / self.lanes + extra).clamp(SMALLEST_HEAD, account.most)
    }

    /// Call it when a head has changed its size.
    pub fn count(&mut self, before: u64, after: u64) {
        self.held = self.held + after - before;
        self.held_after_cut = self.held_after_cut.min(self.held);
    }

    /// A head that was filled while there were fewer lanes is larger than its share.
    pub fn needs_cut(&self) -> bool {
        self.held > self.held_after_cut.max(FOR_ALL + FOR_BUSY) + LEEWAY
    }

    pub fn note_cut(&mut self) {
        self.held_after_cut = self.held;
    }
}
