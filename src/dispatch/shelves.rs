//! The records that are no messages yet: what is suspended or in doubt, the parts of joins, and outcomes
//! that wait for their turn. They stand in lanes like messages, so they are counted, listed and deleted alike.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use base64::Engine as _;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Dispatch;
use crate::document::{Interchange, Note, Part, SetAside, Stage};
use crate::expr::fields::follow;
use crate::message::{self, Message, Qos, Route};
use crate::queue::{Age, Change, Kept, Key, LaneId, LaneKind, LaneState, Name, Position, Record, Room, Shelf};
use crate::value::Value;

/// What `queue list` and `queue show` add for a record that is no message.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Particulars {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Arc<str>>,
    /// The file's name, the topic or the event's name. For a part, the notification that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interchange_id: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub document: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activation: Option<String>,
    /// In place of `payload`, for bytes that are not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload_base64: Option<String>,
}

/// The particulars of a record, and its payload if that is wanted and is text.
pub(super) fn describe(owner: &Arc<str>, kept: &Kept, with_payload: bool) -> (Particulars, Option<String>) {
    match kept {
        Kept::SetAside(SetAside { interchange, failure, .. }) => {
            let bytes = with_payload.then_some(&interchange.bytes);
            let text = bytes.and_then(|bytes| str::from_utf8(bytes).ok()).map(String::from);
            let particulars = Particulars {
                source: Some(owner.clone()),
                origin: Some(interchange.origin.name().clone()),
                interchange_id: Some(interchange.id),
                stage: Some(failure.stage),
                document: failure.position.map(|at| at.document).filter(|document| *document > 0),
                line: failure.position.map(|at| at.line),
                payload_base64: bytes
                    .filter(|_| text.is_none())
                    .map(|bytes| base64::prelude::BASE64_STANDARD.encode(bytes)),
                ..Particulars::default()
            };
            (particulars, text)
        }
        Kept::Part { part, .. } => {
            let activation = Some(part.activation.clone()).filter(|text| !text.is_empty());
            let payload = format!(r#"{{"activation":{},"data":{}}}"#, serde_json::json!(activation), part.data);
            (
                Particulars { origin: Some(part.notification.clone()), activation, ..Particulars::default() },
                with_payload.then_some(payload),
            )
        }
        Kept::Batch(..) => (Particulars::default(), None),
    }
}

/// A part as `queue show` prints it, with the corrections of an operator.
fn corrected(part: &Part, file: &[u8]) -> Result<Part, String> {
    let json = str::from_utf8(file).map_err(|cause| cause.to_string());
    let json = json.and_then(|text| Value::parse_json(text).map_err(|cause| cause.to_string()));
    let json = json.map_err(|cause| format!("the file is no JSON: {cause}"))?;
    match (follow(&json, &["activation".into()]), follow(&json, &["data".into()])) {
        (Some(Value::Text(activation)), Some(data @ Value::Struct(_))) => {
            let is_null = |output: &str| follow(data, &[output.into()]).is_none_or(|value| *value == Value::Null);
            let quality = part.quality.iter().filter(|(output, _)| is_null(output)).cloned().collect();
            Ok(Part { activation: activation.to_string(), data: data.to_json(), quality, ..part.clone() })
        }
        _ => Err(r#"a part of a join is written {"activation": "TEXT", "data": {...}}"#.into()),
    }
}

impl Dispatch {
    /// The time on the queue's clock.
    pub fn age(&self) -> Age {
        self.backlog.age()
    }

    pub fn wall(&self) -> Timestamp {
        self.backlog.now().wall
    }

    pub fn instant(&self, age: Age) -> Option<Instant> {
        self.backlog.instant(age)
    }

    pub fn next_position(&self) -> Position {
        self.backlog.ledger().next_position
    }

    /// Whether work that is under way may go on. It waits for room only while delivery can make some.
    pub fn may_grow(&self) -> bool {
        self.room() == Room::Enough
            || (self.disk == Room::Enough && self.backlog.main().all(|(_, lane)| lane.totals.count == 0))
    }

    /// One source's or join's lane on a shelf, unless it is empty.
    pub fn shelved(&self, shelf: Shelf, owner: &Arc<str>) -> Option<(LaneId, &LaneState)> {
        let id = self.backlog.lane_of(&LaneKind::Shelved { shelf, notification: owner.clone() })?;
        Some((id, &self.backlog.lanes().get(&id)?.totals)).filter(|(_, totals)| totals.count > 0)
    }

    /// The sources or joins that have something on a shelf.
    pub fn owners(&self, wanted: Shelf) -> BTreeSet<Arc<str>> {
        let lanes = self.backlog.lanes().values().filter_map(|lane| match lane.kind() {
            LaneKind::Shelved { shelf, notification } if *shelf == wanted => Some(notification.clone()),
            _ => None,
        });
        lanes.collect()
    }

    /// A record of `owner`, a source or a join, for [`Self::shelve`].
    pub fn record(&mut self, owner: &Arc<str>, kept: Kept, reason: Option<&str>) -> Record {
        let (uuid, time) = match &kept {
            Kept::SetAside(aside) => (aside.uuid, aside.interchange.time),
            Kept::Part { part, .. } => (part.uuid, part.time),
            Kept::Batch(..) => (message::new_uuid(self.wall(), &mut self.backlog.random), self.wall()),
        };
        let nowhere =
            Route { destination: "".into(), topic: "".into(), qos: Qos::AtMostOnce, retain: false, eoio: None };
        let record = Record::new(
            Message::plain(uuid, owner.clone(), time, nowhere, String::new()),
            self.next_position(),
            self.age(),
        );
        Record { kept: Some(kept.into()), last_error: reason.map(Into::into), ..record }
    }

    pub fn shelve(&mut self, shelf: Shelf, record: &Record) -> Key {
        let position = self.next_position();
        self.backlog.shelve(shelf, record.clone());
        let lane = self.shelved(shelf, &record.message.notification).map_or(position, |(lane, _)| lane);
        if let Some(row) = record.index_row(position).filter(|_| shelf == Shelf::Waiting) {
            self.backlog.push_change(Change::Index(row, Some(lane)));
        }
        Key { lane, position }
    }

    /// Removes any record, with its row in the index if it has one.
    pub fn unshelve(&mut self, key: Key, record: &Record) {
        if let Some(row) = record.index_row(key.position).filter(|_| self.shelf_of(key) == Some(Shelf::Waiting)) {
            self.backlog.push_change(Change::Index(row, None));
        }
        self.backlog.remove(key, record);
    }

    /// `record` is of the same size as the one that it replaces.
    pub fn rewrite(&mut self, key: Key, record: Record) {
        self.backlog.replace(key, record.size(), record);
    }

    pub(super) fn shelf_of(&self, key: Key) -> Option<Shelf> {
        if let LaneKind::Shelved { shelf, .. } = self.backlog.lanes().get(&key.lane)?.kind() {
            Some(*shelf)
        } else {
            None
        }
    }

    /// Hands a record back to the pipeline or to its join, with the bytes of `file` if there is one.
    pub(super) fn resubmit_kept(
        &mut self,
        key: Key,
        old: &Record,
        kept: &Kept,
        file: Option<&[u8]>,
    ) -> Result<(), String> {
        let kept = match (kept, file) {
            (Kept::SetAside(aside), _) => {
                let interchange = aside.interchange.with(file.unwrap_or(&aside.interchange.bytes).into());
                let interchange = Interchange {
                    vouched_for: aside.failure.stage == Stage::Duplicates,
                    oversize: aside.interchange.oversize.filter(|_| file.is_none()).or(interchange.oversize),
                    ..interchange
                };
                Kept::SetAside(SetAside { interchange: interchange.into(), ..aside.clone() })
            }
            (Kept::Part { part, .. }, Some(file)) => Kept::Part { part: corrected(part, file)?, used: false },
            (other, _) => other.clone(),
        };
        self.unshelve(key, old);
        self.shelve(Shelf::Resubmitted, &Record { kept: Some(kept.into()), ..old.clone() });
        Ok(())
    }

    /// Writes a mark that lasts until an age, or removes it. `exists` says whether it has a row now.
    pub fn mark(&mut self, name: Name, exists: bool, until: Option<Age>) {
        let ledger = self.backlog.ledger_mut();
        ledger.marked = ledger.marked + name.size() * u64::from(until.is_some()) - name.size() * u64::from(exists);
        self.backlog.push_change(Change::Index(name, until));
    }

    pub fn has_marks(&self) -> bool {
        self.backlog.ledger().marked > 0
    }

    pub fn note(&mut self, source: &Arc<str>, note: Note) {
        self.backlog.push_change(Change::Note(source.clone(), note));
    }

    pub fn unsealed(&self) -> &BTreeSet<(Arc<str>, Position)> {
        &self.backlog.ledger().unsealed
    }

    pub fn unsealed_mut(&mut self) -> &mut BTreeSet<(Arc<str>, Position)> {
        &mut self.backlog.ledger_mut().unsealed
    }

    /// Like [`Self::enqueue`], for a message that may have been made under an earlier agent file.
    pub fn enqueue_late(&mut self, message: Message) {
        if let Some(outlet) = self.outlet_of(&message) {
            self.outlets[outlet].session.enable(!self.stopping);
        }
        self.enqueue(message);
    }

    /// The `errors_to` of a notification.
    pub fn errors_topic(&self, notification: &str) -> Option<Arc<str>> {
        self.settings.policy(notification).errors_to.as_deref().map(Into::into)
    }

    /// The message that tells an `errors_to` topic of a record.
    pub fn tell(
        &mut self,
        (destination, topic): (Arc<str>, Arc<str>),
        record: &Record,
        outcome: &str,
    ) -> Option<Message> {
        let qos = self.outlets[self.outlet_named(&destination)?].highest_qos();
        let particulars = describe(&record.message.notification, record.kept.as_ref()?, false).0;
        let mut data = serde_json::json!(particulars);
        data["uuid"] = record.message.uuid.to_string().into();
        data["outcome"] = outcome.into();
        data["reason"] = record.last_error.as_deref().into();
        Some(self.error_message(Route { destination, topic, qos, retain: false, eoio: None }, &data))
    }

    /// A message for an `errors_to` topic.
    pub(super) fn error_message(&mut self, route: Route, data: &serde_json::Value) -> Message {
        let uuid = message::new_uuid(self.wall(), &mut self.backlog.random);
        Message::plain(uuid, "$errors".into(), self.wall(), route, data.to_string())
    }
}
