//! Remembers the newest retained message sent to each topic, so that an older one never replaces it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::queue::{Change, Position, Record};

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

    pub fn is_superseded(&self, record: &Record) -> bool {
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
