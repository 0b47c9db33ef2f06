//! Housekeeping by the clock: lifetimes, automatic resends, and how long messages are kept.

use super::lane::State;
use super::{Dispatch, NEVER, Settings};
use crate::queue::{Age, Key, LaneKind, Page, PageRequest, QueueName, Record, Shelf, after};

pub const TOO_OLD: &str = "its `lifetime` ran out";
const PAGE: u64 = 256 << 10;
/// The least time between two sweeps of one lane, so that one commit serves many messages.
const PAUSE: Age = 500;

/// The sweep of one lane that is under way.
pub struct Sweep {
    from: Key,
    looked_at: u64,
    /// A probe has been delivered since it began, so what it held back may go.
    is_outdated: bool,
}

/// When something is next to be done about a message in such a lane.
pub fn due(settings: &Settings, lane: &LaneKind, record: &Record) -> Age {
    let policy = settings.policy(&record.message.notification);
    match lane {
        LaneKind::Eoio { .. } | LaneKind::Shelved { shelf: Shelf::InDoubt, .. } => NEVER,
        LaneKind::Shelved {
            shelf: Shelf::Suspended | Shelf::Waiting | Shelf::Batches | Shelf::Resubmitted, ..
        } => NEVER,
        LaneKind::Parallel { .. } | LaneKind::Resting { .. } => after(record.created, policy.lifetime),
        LaneKind::Shelved { shelf: Shelf::Failed, .. } => {
            kept_until(settings, record).min(after(record.entered, policy.resend_failed))
        }
        LaneKind::Shelved { shelf: Shelf::Skipped, .. } => after(record.entered, policy.keep_failed),
        LaneKind::Shelved { shelf: Shelf::Expired, .. } => after(record.entered, policy.keep_expired),
        LaneKind::Shelved { shelf: Shelf::Journal, .. } => after(record.entered, settings.journal.unwrap_or_default()),
    }
}

/// `keep_failed` counts from the first failure, however often the message has been resent since.
fn kept_until(settings: &Settings, record: &Record) -> Age {
    let keep = settings.policy(&record.message.notification).keep_failed;
    after(record.first_failed.unwrap_or(record.entered), keep)
}

impl Dispatch {
    /// The page that housekeeping wants next, if any.
    pub fn sweep_request(&mut self) -> Option<PageRequest> {
        if self.stopping {
            return None;
        }
        if self.sweep.is_none() && self.backlog.next_sweep <= self.backlog.age() {
            self.begin_sweep();
        }
        if self.sweep.is_none() {
            self.wake_at(self.backlog.next_sweep);
        }
        self.sweep.as_ref().map(|sweep| PageRequest { from: sweep.from, bytes: PAGE })
    }

    fn begin_sweep(&mut self) {
        let any_lifetime = self.settings.policies.values().any(|policy| policy.lifetime.is_some());
        let lanes = self.backlog.lanes().iter().filter(|(_, lane)| match lane.kind().queue() {
            QueueName::Main => any_lifetime && !lane.is_eoio(),
            QueueName::Suspended | QueueName::Waiting => false,
            _ => true,
        });
        let first = lanes.map(|(&id, lane)| (lane.sweep_at, id)).min();
        self.backlog.next_sweep = first.map_or(NEVER, |(due, _)| due);
        let age = self.backlog.age();
        if let Some((_, id)) = first.filter(|&(due, _)| due <= age)
            && let Some(lane) = self.backlog.lane_mut(id)
        {
            (lane.sweep_at, lane.no_sweep_before) = (NEVER, age + PAUSE);
            self.sweep = Some(Sweep { from: Key { lane: id, position: 0 }, looked_at: 0, is_outdated: false });
        }
    }

    pub fn handle_sweep(&mut self, page: Page) {
        let Some(mut sweep) = self.sweep.take() else { return };
        let Some(kind) = self.backlog.lanes().get(&page.lane).map(|lane| lane.kind().clone()) else { return };
        let (age, mut is_last) = (self.backlog.age(), page.records.is_empty());
        for (position, record) in page.records {
            let key = Key { lane: page.lane, position };
            sweep.from.position = position + 1;
            let Some(record) = self.backlog.current(key, record) else { continue };
            let crowded_out = kind.queue() == QueueName::Journal && self.is_short_of_room();
            let due = if crowded_out { 0 } else { due(&self.settings, &kind, &record) };
            if kind.queue() != QueueName::Main && due > age {
                self.backlog.sweep_by(page.lane, due);
                is_last = true;
                break;
            }
            let due = self.wait_for_probe(&kind, &record).unwrap_or(due);
            if due <= age && self.clear(&kind, key, record) {
                continue;
            }
            self.backlog.sweep_by(page.lane, due);
            sweep.looked_at += 1;
        }
        if !is_last {
            self.sweep = Some(sweep);
            return;
        }
        if let LaneKind::Shelved { shelf: Shelf::Failed, notification } = &kind {
            self.probes.end_sweep(notification);
        }
        if let Some(lane) = self.backlog.lane_mut(page.lane).filter(|_| !sweep.is_outdated) {
            // Lifetimes in the main queue are in no order, and nor are the failed messages that wait for a probe, so
            // each sweep reads them all. Keep that to about a hundredth of the time. A message is checked again
            // before it is sent.
            lane.no_sweep_before = age + PAUSE + sweep.looked_at / 10;
            lane.sweep_at = lane.sweep_at.max(lane.no_sweep_before);
        }
    }

    /// When to look again at a failed message that is due to be resent, if it must wait for a probe.
    fn wait_for_probe(&mut self, kind: &LaneKind, record: &Record) -> Option<Age> {
        let (age, policy) = (self.backlog.age(), self.settings.policy(&record.message.notification));
        // One that is past its time is on its way out, and will not be sent.
        let end = kept_until(&self.settings, record).min(after(record.created, policy.lifetime));
        if !matches!(kind, LaneKind::Shelved { shelf: Shelf::Failed, .. }) || end <= age {
            return None;
        }
        self.probes.hold(record, age, after(age, policy.resend_failed)).map(|next_probe| next_probe.min(end))
    }

    /// Call it for a message that is delivered or superseded. If it was a probe, those like it follow.
    pub(super) fn pass_probe(&mut self, record: &Record) {
        let age = self.backlog.age();
        if record.first_failed.is_none() || !self.probes.pass(record, age) {
            return;
        }
        let kind = LaneKind::Shelved { shelf: Shelf::Failed, notification: record.message.notification.clone() };
        let Some(id) = self.backlog.lane_of(&kind) else { return };
        if let Some(sweep) = self.sweep.as_mut().filter(|sweep| sweep.from.lane == id) {
            sweep.is_outdated = true;
        }
        if let Some(lane) = self.backlog.lane_mut(id) {
            lane.no_sweep_before = age;
        }
        self.backlog.sweep_by(id, age);
    }

    /// Returns false for a message that must stay for now.
    fn clear(&mut self, kind: &LaneKind, key: Key, record: Record) -> bool {
        match kind {
            LaneKind::Shelved { shelf: Shelf::Failed, .. }
                if kept_until(&self.settings, &record) > self.backlog.age() =>
            {
                return self.requeue(key, &record.clone(), Record { attempts: 0, ..record }).is_ok();
            }
            LaneKind::Shelved { .. } => self.backlog.remove(key, &record),
            _ if self.backlog.entry(key).is_some_and(|entry| entry.state() != State::Ready) => return false,
            _ => self.expire(key, record, TOO_OLD),
        }
        true
    }
}
