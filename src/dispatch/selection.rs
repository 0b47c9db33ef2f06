//! An operator's walk through a queue, a bounded step at a time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::envelope::{self, Delivery};
use super::shelves::{self, Particulars};
use super::{Act, Dispatch, Means};
use crate::clock;
use crate::message::Message;
use crate::queue::{Filter, Found, Key, Position, QueueName, Record, Scan};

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
}

impl Selection {
    /// As many messages as one step should find.
    pub const STEP: usize = 5000;

    /// Lists every match, without its payload.
    pub fn new(queue: QueueName, filter: Filter) -> Self {
        Self { queue, filter, cursor: Cursor::default(), most: Self::STEP, listed: Self::STEP, with_payloads: false }
    }

    /// Then the status knows how many it holds, and no walk need count them.
    pub fn is_whole_queue(&self) -> bool {
        self.filter == Filter::default() && (self.cursor.from, self.cursor.until) == (0, None)
    }
}

/// How far a selection has got. Start from the default.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cursor {
    pub from: Position,
    /// The tail when the first step was taken. What comes later is left alone.
    pub until: Option<Position>,
    /// The act's line in the history, and the count in it.
    pub entry: Option<u64>,
    pub changed: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Step {
    pub found: Vec<Listed>,
    pub looked_at: usize,
    pub matched: usize,
    /// Messages that were left alone, because the broker may hold them.
    pub busy: Vec<Uuid>,
    /// Messages that the act cannot be applied to, and why.
    pub refused: Vec<(Uuid, String)>,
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
    pub fn scan(&self, selection: &mut Selection) -> Scan {
        let lanes = self.backlog.lanes().iter().filter(|(_, lane)| lane.kind().queue() == selection.queue);
        let until = *selection.cursor.until.get_or_insert(self.backlog.ledger().next_position);
        Scan {
            lanes: lanes.map(|(&id, _)| id).collect(),
            filter: selection.filter.clone(),
            positions: selection.cursor.from..until,
            most: selection.most,
        }
    }

    /// Lists what a scan found, or acts on it.
    pub fn step(&mut self, selection: &Selection, found: Found, act: Option<(&Act, Means<'_>)>) -> Step {
        let cursor = Cursor { from: found.next.unwrap_or(selection.cursor.from), ..selection.cursor };
        let mut step = Step { looked_at: found.looked_at, cursor, done: found.next.is_none(), ..Step::default() };
        let current = found.records.into_iter().filter_map(|(key, read)| Some((key, self.backlog.current(key, read)?)));
        let records: Vec<(Key, Record)> = current.collect();
        step.matched = records.len();
        match act {
            None => {
                step.found =
                    records.iter().take(selection.listed).map(|(key, it)| self.list(selection, *key, it)).collect()
            }
            Some((act, means)) => self.apply_all(act, means, selection.queue, records, &mut step),
        }
        step
    }

    fn list(&self, selection: &Selection, key: Key, record: &Record) -> Listed {
        let Message { uuid, notification, time, priority, route, .. } = &*record.message;
        let stream = self.backlog.stream(route).map(|stream| stream.id);
        let (particulars, payload) = match &record.kept {
            Some(kept) => shelves::describe(notification, kept, selection.with_payloads),
            None => {
                let delivery = Delivery { agent: &self.settings.agent, stream, receipts: None };
                (Particulars::default(), selection.with_payloads.then(|| envelope::text(record, delivery)))
            }
        };
        Listed {
            uuid: *uuid,
            queue: selection.queue,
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
