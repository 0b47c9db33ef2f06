//! How soon delivery needs the next commit.

use super::destinations::{DestinationState, Destinations};
use super::gates::Gates;
use crate::backlog::Backlog;
use crate::sink::Stage;

/// With more transfers than this ready to be sent, a destination needs no new claims for a while.
const SUPPLY: usize = 16;

/// Why the changes so far may wait for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitDelay {
    /// They only record deliveries that a crash would not repeat, and no transfer is open.
    Finished,
    /// A destination has enough to do for a while, with no further commit.
    Busy,
}

/// How many of the next commit's changes only record that a transfer is over.
#[derive(Default)]
pub struct Completions {
    changes: usize,
    /// A crash before they are committed would repeat a message.
    risk_repeat: bool,
}

impl Completions {
    pub fn count(&mut self, changes: usize, is_safe_from_repeat: bool) {
        self.changes += changes;
        self.risk_repeat |= changes > 0 && !is_safe_from_repeat;
    }

    /// Why the next commit may wait, if it holds nothing else.
    pub fn delay(&self, backlog: &Backlog, destinations: &Destinations) -> Option<CommitDelay> {
        if self.changes == 0 || self.changes != backlog.change_count() {
            return None;
        }
        let is_idle =
            |to: &DestinationState| to.sink.capacity().open == 0 && (to.is_online() || !to.sink.has_changes());
        let mut open = destinations.iter().filter(|to| !is_idle(to)).peekable();
        if open.peek().is_none() {
            return (!self.risk_repeat).then_some(CommitDelay::Finished);
        }
        open.all(|to| to.sink.workload(backlog).awaits_only_peer).then_some(CommitDelay::Busy)
    }
}

/// Whether a destination has enough to do without another commit.
pub fn is_busy(backlog: &Backlog, destinations: &Destinations, gates: &Gates) -> bool {
    let last_lane = gates.last_lane().and_then(|id| backlog.lanes().get(id));
    let in_reserve = last_lane.and_then(|lane| lane.head().get(lane.unsent().iter().nth(SUPPLY)?));
    destinations.iter().enumerate().any(|(index, to)| {
        let ours = in_reserve.filter(|entry| entry.record.message.route.destination == *to.name());
        let is_supplied = gates.lanes_in_line(index) > SUPPLY
            || ours.and_then(|entry| to.transfer_of(entry)).is_some_and(|transfer| transfer.is_committed);
        let workload = to.sink.workload(backlog);
        workload.is_peer_behind || is_supplied && workload.awaits_peer && !workload.needs_commit_for_room
    })
}

/// Whether a destination is idle though it has a committed message to send.
pub fn is_stalled(to: &DestinationState, backlog: &Backlog) -> bool {
    to.is_online()
        && !to.sink.workload(backlog).awaits_peer
        && to.sink.transfers().any(|(_, it)| it.stage == Stage::Claimed && it.batch.members[0] < backlog.durable())
}
