//! How full the queue is, and the limit that a destination may set for itself.

use tracing::warn;

use super::Dispatch;
use crate::queue::{Key, QueueName, Room};

/// In hundredths of `max_queue_size`. A state ends a little below where it began, so that it does not flutter.
const JOURNAL_GOES: u64 = 85;
const NEARLY_FULL: u64 = 90;
const FULL: u64 = 100;
const SLACK: u64 = 3;

impl Dispatch {
    pub fn room(&self) -> Room {
        self.room.min(self.disk)
    }

    pub fn set_disk(&mut self, room: Room) {
        self.disk = room;
    }

    pub fn is_disk_short(&self) -> bool {
        self.disk < self.room
    }

    fn share(&self, hundredths: u64) -> u64 {
        self.settings.max_queue_size / 100 * hundredths
    }

    pub(super) fn is_short_of_room(&self) -> bool {
        self.disk != Room::Enough || self.backlog.stored() > self.share(JOURNAL_GOES)
    }

    /// Call it after each event too, so that the limit holds however many come between two commits.
    pub fn measure_room(&mut self) {
        let needed = self.backlog.stored() - self.backlog.journal();
        let reaches = |state, share| needed >= self.share(if self.room <= state { share - SLACK } else { share });
        self.room = match (reaches(Room::Full, FULL), reaches(Room::NearlyFull, NEARLY_FULL)) {
            (true, _) => Room::Full,
            (false, true) => Room::NearlyFull,
            (false, false) => Room::Enough,
        };
        if self.backlog.journal() > 0 && self.is_short_of_room() && self.backlog.next_sweep > self.backlog.age() {
            let journals = self.backlog.lanes().iter().filter(|(_, lane)| lane.kind().queue() == QueueName::Journal);
            for id in journals.map(|(&id, _)| id).collect::<Vec<_>>() {
                self.backlog.sweep_by(id, 0);
            }
        }
    }

    /// Drops a destination's oldest non-EOIO messages while they are over its own limit.
    pub(super) fn drop_overflow(&mut self, index: usize) -> Option<()> {
        let limit = self.outlets[index].destination.max_queue_size?;
        let name = self.outlets[index].destination.name.clone();
        loop {
            let lanes = || self.backlog.main().filter(|(_, lane)| lane.serves(&name));
            let bytes: u64 = lanes().map(|(_, lane)| lane.totals.bytes).sum();
            if bytes <= limit {
                self.outlets[index].dropping &= bytes > limit / 2;
                return None;
            }
            if lanes().any(|(_, lane)| lane.ready().next().is_none() && lane.wanted_page().is_some()) {
                return None;
            }
            let firsts = lanes().filter_map(|(lane, it)| {
                it.ready().next().map(|(position, entry)| (entry.record.born, Key { lane, position }))
            });
            let (_, oldest) = firsts.min()?;
            self.backlog.take(oldest);
            *self.backlog.ledger_mut().dropped.entry(name.clone()).or_default() += 1;
            if !std::mem::replace(&mut self.outlets[index].dropping, true) {
                warn!(
                    destination = &*name,
                    "its `max_queue_size` is reached: the oldest non-EOIO messages are being dropped"
                );
            }
        }
    }
}
