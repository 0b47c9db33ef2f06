//! An operator's walk through a queue, a bounded step at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::envelope::{self, Delivery};
use super::shelves::{self, Particulars};
use super::{Act, Dispatch, Fate, Means};
use crate::clock;
use crate::message::Message;
use crate::queue::{Filter, Found, Key, LaneId, Position, QueueName, Record, Scan};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    pub queue: QueueName,
    pub filter: Filter,
    pub cursor: Cursor,
    /// The most messages that one step may find.
    pub most: usize,
    /// How many of those a step lists. It only counts the rest.
    pub listed: usize,
    pub with_payloads: bool,
    /// For a reroute, the checksum of the routes that its preview showed. With any others it is refused.
    pub routing: Option<u32>,
}

impl Selection {
    /// As many messages as one step should find.
    pub const STEP: usize = 5000;

    /// Lists every match, without its payload.
    pub fn new(queue: QueueName, filter: Filter) -> Self {
        Self {
            queue,
            filter,
            cursor: Cursor::default(),
            most: Self::STEP,
            listed: Self::STEP,
            with_payloads: false,
            routing: None,
        }
    }
}

/// How far a selection has got. Start from the default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cursor {
    pub from: Position,
    /// The tail when the first step was taken. What comes later is left alone.
    pub until: Option<Position>,
    /// The act's line in the history, and the count in it.
    pub entry: Option<u64>,
    pub changed: u64,
    /// The EOIO lanes in which the act has met a message that the broker may hold.
    pub busy_lanes: BTreeSet<LaneId>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Step {
    pub found: Vec<Listed>,
    pub looked_at: usize,
    pub matched: usize,
    /// What an act did to each match.
    pub fates: Vec<(Uuid, Fate)>,
    /// The tail before the step. What an act moves stands at or after it.
    pub tail: Position,
    pub cursor: Cursor,
    pub done: bool,
}

/// A message as `queue list` and `queue show` give it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub uuid: Uuid,
    pub queue: QueueName,
    pub position: Position,
    pub time: String,
    pub notification: Arc<str>,
    pub destination: Arc<str>,
    pub topic: Arc<str>,
    pub qos: u8,
    pub retain: bool,
    pub priority: u8,
    pub eoio: bool,
    pub stream: Option<String>,
    pub seq: Option<u64>,
    pub attempts: u32,
    pub redelivery_count: u32,
    pub last_error: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<String>,
    #[serde(flatten)]
    pub particulars: Particulars,
}

impl Dispatch {
    /// The lanes of one queue, or of all.
    pub(super) fn lanes_in(&self, queue: Option<QueueName>) -> Vec<LaneId> {
        let lanes = self.backlog.lanes().iter().filter(|(_, lane)| queue.is_none_or(|it| it == lane.kind().queue()));
        lanes.map(|(&id, _)| id).collect()
    }

    pub(super) fn queue_of(&self, key: Key) -> Option<QueueName> {
        Some(self.backlog.lanes().get(&key.lane)?.kind().queue())
    }

    pub fn scan(&self, selection: &mut Selection) -> Scan {
        let until = *selection.cursor.until.get_or_insert(self.backlog.ledger().next_position);
        Scan {
            lanes: self.lanes_in(Some(selection.queue)),
            filter: selection.filter.clone(),
            positions: selection.cursor.from..until,
            born_before: Position::MAX,
            most: selection.most,
        }
    }

    /// Lists what a scan found, or acts on it.
    pub fn step(&mut self, selection: &Selection, found: Found, act: Option<(&Act, Means<'_>)>) -> Step {
        let cursor = Cursor { from: found.next.unwrap_or(selection.cursor.from), ..selection.cursor.clone() };
        let mut step = Step {
            looked_at: found.looked_at,
            cursor,
            done: found.next.is_none(),
            tail: self.next_position(),
            ..Step::default()
        };
        let current = found.records.into_iter().filter_map(|(key, read)| Some((key, self.backlog.current(key, read)?)));
        let records: Vec<(Key, Record)> = current.collect();
        step.matched = records.len();
        match act {
            None => {
                step.found = records
                    .iter()
                    .take(selection.listed)
                    .map(|(key, it)| self.list(selection.queue, *key, it, selection.with_payloads))
                    .collect()
            }
            Some((act, means)) => self.apply_all(act, means, selection.queue, records, &mut step),
        }
        step
    }

    pub(super) fn list(&self, queue: QueueName, key: Key, record: &Record, with_payload: bool) -> Listed {
        let Message { uuid, notification, time, priority, route, .. } = &*record.message;
        let stream = self.backlog.stream(route).map(|stream| stream.id);
        let (particulars, payload) = match &record.kept {
            Some(kept) => shelves::describe(notification, kept, with_payload),
            None => {
                let delivery = Delivery { agent: &self.settings.agent, stream, receipts: None };
                (Particulars::default(), with_payload.then(|| envelope::text(record, delivery)))
            }
        };
        Listed {
            uuid: *uuid,
            queue,
            position: key.position,
            time: clock::label(*time),
            notification: notification.clone(),
            destination: route.destination.clone(),
            topic: route.topic.clone(),
            qos: route.qos as u8,
            retain: route.retain,
            priority: *priority,
            eoio: route.eoio.is_some(),
            stream: stream.map(envelope::stream_name),
            seq: stream.map(|_| record.seq),
            attempts: record.attempts,
            redelivery_count: record.redeliveries,
            last_error: record.last_error.clone(),
            payload,
            particulars,
        }
    }
}
