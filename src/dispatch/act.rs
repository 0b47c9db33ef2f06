//! What operators do to the messages that they select.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tracing::info;
use uuid::Uuid;

use super::lane::State;
use super::{Dispatch, Step};
use crate::message::{Message, Route};
use crate::mqtt::PacketId;
use crate::queue::{Entry, Kept, Key, QueueName, Record, Shelf};

/// How long a reroute holds back the messages behind one that the broker may hold. Its next try comes sooner.
const HOLD_BACK: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verb {
    Retry,
    Resubmit,
    Skip,
    Delete,
    Reroute,
}

impl Verb {
    pub const ALL: [Self; 5] = [Self::Retry, Self::Resubmit, Self::Skip, Self::Reroute, Self::Delete];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Documents and parts have no route, and a waiting part is where resubmitting would put it.
    pub fn works_in(self, queue: QueueName) -> bool {
        match self {
            Self::Retry | Self::Skip => queue == QueueName::Main,
            Self::Resubmit => !matches!(queue, QueueName::Main | QueueName::Waiting),
            Self::Reroute => !matches!(queue, QueueName::Suspended | QueueName::Waiting),
            Self::Delete => true,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Author {
    pub who: String,
    pub what: String,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Act {
    pub verb: Verb,
    /// Abandon the session of a message that the broker may hold.
    pub force: bool,
    pub author: Author,
}

/// What an act did to one message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    Changed,
    /// Handed back to its pipeline or join. If it is set aside again, that will bear `origin` as its uuid, or as
    /// the id of its interchange.
    InPipeline {
        origin: Uuid,
    },
    /// It was already as the act would have left it.
    Needless,
    /// The broker may hold it.
    Busy,
    /// It would reach its new stream ahead of an earlier message that is busy.
    Behind,
    Refused(String),
}

/// Whether a message that is rerouted goes to the tail of the main queue.
pub(super) fn loses_its_place(queue: QueueName, old: &Route, new: &Route) -> bool {
    queue == QueueName::Main && (old.destination != new.destination || old.eoio != new.eoio)
}

/// Gives a queued message the route that the agent file now has.
pub type Router<'a> = &'a dyn Fn(&Message) -> Result<Route, String>;

/// What an act may need beside the queue.
#[derive(Clone, Copy)]
pub struct Means<'a> {
    pub router: Router<'a>,
    /// A corrected copy of what is resubmitted.
    pub file: Option<&'a [u8]>,
}

impl Dispatch {
    pub(super) fn apply_all(
        &mut self,
        act: &Act,
        means: Means<'_>,
        queue: QueueName,
        records: Vec<(Key, Record)>,
        step: &mut Step,
    ) {
        let is_routed =
            |it: &Record| it.kept.is_some() || (means.router)(&it.message).as_ref() == Ok(&it.message.route);
        let (routed, records): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|(_, it)| act.verb == Verb::Reroute && is_routed(it));
        step.fates.extend(routed.iter().map(|(_, it)| (it.message.uuid, Fate::Needless)));
        let keys: BTreeSet<Key> = records.iter().map(|(key, _)| *key).collect();
        if act.verb != Verb::Retry && keys.iter().any(|&key| self.exchange_of(key).is_some()) {
            self.withdraw_unsent();
        }
        let before = step.cursor.changed;
        for (key, record) in records {
            let uuid = record.message.uuid;
            let moves = || {
                let new = (means.router)(&record.message);
                new.is_ok_and(|new| loses_its_place(queue, &record.message.route, &new))
            };
            let fate = if act.verb != Verb::Retry && !self.set_free(key, act.force, &keys) {
                step.cursor.busy_lanes.extend(record.message.route.eoio.as_ref().map(|_| key.lane));
                Fate::Busy
            } else if act.verb == Verb::Reroute && step.cursor.busy_lanes.contains(&key.lane) && moves() {
                // Otherwise a queue that is draining would always have a busy head, and all take the old route.
                self.wait(key, HOLD_BACK);
                Fate::Behind
            } else if let Some(record) = self.backlog.current(key, record) {
                self.apply(act.verb, means, queue, key, record).unwrap_or_else(Fate::Refused)
            } else {
                continue;
            };
            step.cursor.changed += u64::from(matches!(fate, Fate::Changed | Fate::InPipeline { .. }));
            step.fates.push((uuid, fate));
        }
        if step.cursor.changed > before {
            step.cursor.entry = Some(self.record_act(step.cursor.entry, act.author.clone(), step.cursor.changed));
        }
    }

    fn exchange_of(&self, key: Key) -> Option<(usize, PacketId)> {
        let entry = self.backlog.entry(key)?;
        let State::Claimed(id) = entry.state() else { return None };
        Some((self.outlet_of(&entry.record.message)?, id))
    }

    /// Ends a message's exchange, if that is safe or forced. Returns whether it now has none.
    fn set_free(&mut self, key: Key, force: bool, selected: &BTreeSet<Key>) -> bool {
        let Some((outlet, id)) = self.exchange_of(key) else { return true };
        if self.outlets[outlet].exchange(id).is_some_and(|(_, cargo)| cargo.refused)
            && self.withdraw(outlet, id).is_some()
        {
            return true;
        }
        if force {
            self.abandon(outlet, selected);
        }
        force
    }

    pub(super) fn is_in_pipeline(&self, key: Key) -> bool {
        matches!(self.shelf_of(key), Some(Shelf::Batches | Shelf::Resubmitted))
    }

    fn apply(
        &mut self,
        verb: Verb,
        Means { router, file }: Means<'_>,
        queue: QueueName,
        key: Key,
        old: Record,
    ) -> Result<Fate, String> {
        match (verb, queue == QueueName::Main) {
            _ if self.is_in_pipeline(key) => {
                return Err("it is on its way to the main queue".into());
            }
            (Verb::Retry | Verb::Resubmit | Verb::Reroute, _) if old.message.is_lost() => {
                return Err("damage to the queue has destroyed it, so it can only be skipped or deleted".into());
            }
            (Verb::Resubmit, false) if let Some(kept) = &old.kept => {
                self.resubmit_kept(key, &old, kept, file)?;
                // A whole interchange may fail again in pieces, each with a new uuid.
                let origin = match &**kept {
                    Kept::SetAside(aside) if aside.interchange.lone.is_none() => aside.interchange.id,
                    _ => old.message.uuid,
                };
                return Ok(Fate::InPipeline { origin });
            }
            _ if file.is_some() => return Err("it is a message, and only a document can be corrected".into()),
            (Verb::Retry, true) => return Ok(if self.retry(key, old) { Fate::Changed } else { Fate::Needless }),
            (Verb::Skip, _) if self.shelf_of(key) == Some(Shelf::Skipped) => return Ok(Fate::Needless),
            (Verb::Skip, _) => {
                self.backlog.remove(key, &old);
                self.backlog.shelve(Shelf::Skipped, Record { in_doubt: false, ..old });
            }
            (Verb::Resubmit, false) => {
                let redeliveries = old.redeliveries + u32::from(queue == QueueName::Journal);
                let created = self.backlog.age();
                let fresh =
                    Record { created, redeliveries, attempts: 0, first_failed: None, last_error: None, ..old.clone() };
                self.requeue(key, &old, fresh)?;
            }
            (Verb::Delete, _) => self.unshelve(key, &old),
            (Verb::Reroute, _) => self.reroute(key, &old, router(&old.message)?, queue)?,
            (Verb::Retry, false) => return Err("it is not in the main queue".into()),
            (Verb::Resubmit, true) => return Err("it is in the main queue already".into()),
        }
        Ok(Fate::Changed)
    }

    fn retry(&mut self, key: Key, record: Record) -> bool {
        let waited = record.attempts > 0 || record.in_doubt;
        if let Some(outlet) = self.outlet_of(&record.message).map(|outlet| &mut self.outlets[outlet]) {
            outlet.woken = self.backlog.ledger().next_position;
            outlet.poisons.clear();
            outlet.session.connection_mut().forgive(self.backlog.now().mono);
        }
        if record.in_doubt {
            self.backlog.replace(key, record.size(), Record { in_doubt: false, last_error: None, ..record });
        }
        if let Some(entry) = self.backlog.entry_mut(key) {
            entry.retry_at = 0;
        }
        waited
    }

    fn reroute(&mut self, key: Key, old: &Record, route: Route, queue: QueueName) -> Result<(), String> {
        let moves = loses_its_place(queue, &old.message.route, &route);
        let message = Arc::new(Message { route, ..(*old.message).clone() });
        let new = Record { message, attempts: 0, in_doubt: false, last_error: None, ..old.clone() };
        if moves {
            return self.requeue(key, old, new);
        }
        self.backlog.replace(key, old.size(), new);
        if let Some(entry) = self.backlog.entry_mut(key) {
            (entry.retry_at, entry.poison) = (0, false);
        }
        Ok(())
    }

    /// Moves a message to the tail of the main queue.
    pub(super) fn requeue(&mut self, key: Key, old: &Record, new: Record) -> Result<(), String> {
        let Some(outlet) = self.outlet_of(&new.message) else {
            return Err(format!(
                "the agent file has no destination {}; reroute it first",
                new.message.route.destination
            ));
        };
        self.outlets[outlet].session.enable(!self.stopping);
        self.backlog.remove(key, old);
        self.backlog.enqueue(new);
        Ok(())
    }

    /// Writes a line of the history, in the same commit as what it tells of.
    pub fn record_act(&mut self, number: Option<u64>, Author { who, what, reason }: Author, count: u64) -> u64 {
        if number.is_none() {
            info!(who, reason, "recorded: {what}");
        }
        self.backlog.note(number, Entry { time: self.backlog.now().wall, who, what, count, reason })
    }
}
