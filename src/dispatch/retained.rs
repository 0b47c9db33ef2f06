//! Keeps an older retained message from replacing a newer one.
//!
//! Non-EOIO retained messages to one topic are claimed oldest first, and each is sent once the one before
//! it is accepted. One that comes up after a newer one, having been refused or outranked, is superseded.
//! An EOIO one has its own order and is never superseded, but waits for an older non-EOIO one in the same way.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::Dispatch;
use super::outlet::{Cargo, Outlet};
use crate::mqtt::{PacketId, Session};
use crate::queue::{Change, Position, Record};

pub const SUPERSEDED: &str = "superseded: a newer retained message has gone to its topic";
/// Beyond this many topics, the older half is forgotten.
const MOST_TOPICS: usize = 100_000;

type Topic = (Arc<str>, Arc<str>);

pub struct Retained {
    newest: BTreeMap<Topic, Position>,
    changed: BTreeSet<Topic>,
}

fn topic(record: &Record) -> Option<Topic> {
    let route = &record.message.route;
    route.retain.then(|| (route.destination.clone(), route.topic.clone()))
}

impl Retained {
    pub fn new(newest: BTreeMap<Topic, Position>) -> Self {
        Self { newest, changed: BTreeSet::new() }
    }

    fn is_superseded(&self, record: &Record) -> bool {
        topic(record).and_then(|topic| self.newest.get(&topic)).is_some_and(|&newest| newest > record.born)
    }

    pub fn mark(&mut self, record: &Record) {
        if let Some(topic) = topic(record).filter(|_| !self.is_superseded(record)) {
            self.newest.insert(topic.clone(), record.born);
            self.changed.insert(topic);
        }
    }

    /// An empty queue has no older message left to hold back.
    pub fn take_changes(&mut self, queue_is_empty: bool, changes: &mut Vec<Change>) {
        if queue_is_empty {
            self.forget_before(Position::MAX);
        } else if self.newest.len() > MOST_TOPICS {
            let mut positions: Vec<Position> = self.newest.values().copied().collect();
            self.forget_before(*positions.select_nth_unstable(MOST_TOPICS / 2).1);
        }
        let changed = std::mem::take(&mut self.changed).into_iter();
        changes.extend(
            changed
                .map(|topic| (self.newest.get(&topic).copied(), topic))
                .map(|(born, topic)| Change::Retained(topic, born)),
        );
    }

    fn forget_before(&mut self, position: Position) {
        self.changed.extend(self.newest.extract_if(.., |_, born| *born < position).map(|(topic, _)| topic));
    }
}

/// For each topic, the packet ids that its retained messages were given. Some may have ended, or be in use again.
#[derive(Default)]
pub struct Claims(HashMap<Arc<str>, Vec<PacketId>>);

/// The `born` of an exchange, and whether newer ones wait for it, if it is open and of retained messages to this topic.
fn open_to(session: &Session<Cargo>, id: PacketId, topic: &str) -> Option<(Position, bool)> {
    let exchange = session.exchanges().get(&id)?;
    let cargo = exchange.cargo.as_ref()?;
    let (to, born) = cargo.retained.as_ref()?;
    (**to == *topic).then_some((*born, !cargo.eoio && !exchange.is_accepted()))
}

impl Outlet {
    pub fn note_retained(&mut self, id: PacketId) {
        let Some((topic, _)) = self.exchange(id).and_then(|(_, cargo)| cargo.retained.clone()) else { return };
        let (session, Claims(claims)) = (&self.session, &mut self.retained);
        let keep_open = |topic: &Arc<str>, ids: &mut Vec<PacketId>| {
            ids.retain(|&other| other != id && open_to(session, other, topic).is_some());
            !ids.is_empty()
        };
        if claims.len() > 2 * session.exchanges().len() + 64 {
            claims.retain(keep_open);
        }
        let ids = claims.entry(topic.clone()).or_default();
        keep_open(&topic, ids);
        ids.push(id);
    }

    fn open_to(&self, topic: &str) -> impl Iterator<Item = (Position, bool)> {
        self.retained.0.get(topic).into_iter().flatten().filter_map(move |&id| open_to(&self.session, id, topic))
    }
}

impl Dispatch {
    pub(super) fn is_superseded(&self, outlet: usize, record: &Record) -> bool {
        let newer_is_open =
            || self.outlets[outlet].open_to(&record.message.route.topic).any(|(born, _)| born > record.born);
        record.message.route.retain && (self.retained.is_superseded(record) || newer_is_open())
    }

    /// A refusal must be on disk first, or after a crash the older message would be sent again as if new.
    pub(super) fn waits_for_older(&self, outlet: usize, cargo: &Cargo) -> bool {
        cargo.retained.as_ref().is_some_and(|(topic, born)| {
            !self.commits.is_durable(self.outlets[outlet].retained_refusal)
                || self.outlets[outlet].open_to(topic).any(|(other, goes_first)| other < *born && goes_first)
        })
    }
}
