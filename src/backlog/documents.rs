//! The records that are no messages yet: what is suspended or in doubt, the parts of joins, and outcomes
//! that wait for their turn. They stand in side queues like messages, so they are counted, listed and deleted alike.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Backlog, Particulars};
use crate::document::{Interchange, Note, Part, SetAside, Stage};
use crate::expr::fields::follow;
use crate::message::{self, Message, Route};
use crate::queue::{Age, Change, Kept, Key, LaneId, LaneKind, LaneState, Name, Position, Record, Shelf};
use crate::value::Value;

/// Why an operator's file cannot stand for a part of a join.
#[derive(Debug, thiserror::Error)]
pub enum BadCorrection {
    #[error("the file is no JSON: {0}")]
    NotJson(String),
    #[error(r#"a part of a join is written {{"activation": "TEXT", "data": {{...}}}}"#)]
    NotAPart,
}

/// A part as `queue show` prints it, with the corrections of an operator.
fn corrected(part: &Part, file: &[u8]) -> Result<Part, BadCorrection> {
    let text = str::from_utf8(file).map_err(|cause| BadCorrection::NotJson(cause.to_string()))?;
    let json = Value::parse_json(text).map_err(|cause| BadCorrection::NotJson(cause.to_string()))?;
    match (follow(&json, &["activation".into()]), follow(&json, &["data".into()])) {
        (Some(Value::Text(activation)), Some(data @ Value::Struct(_))) => {
            let is_null = |output: &str| follow(data, &[output.into()]).is_none_or(|value| *value == Value::Null);
            let quality = part.quality.iter().filter(|(output, _)| is_null(output)).cloned().collect();
            Ok(Part { activation: activation.to_string(), data: data.to_json(), quality, ..part.clone() })
        }
        _ => Err(BadCorrection::NotAPart),
    }
}

impl Backlog {
    /// One source's or join's lane in a side queue, unless it is empty.
    pub fn shelved(&self, shelf: Shelf, owner: &Arc<str>) -> Option<(LaneId, &LaneState)> {
        let id = self.lanes.id_of(&LaneKind::Shelved { shelf, notification: owner.clone() })?;
        Some((id, self.lanes.get(id)?.totals())).filter(|(_, totals)| totals.count > 0)
    }

    /// The sources or joins that have something in a side queue.
    pub fn owners(&self, wanted: Shelf) -> BTreeSet<Arc<str>> {
        let owners = self.lanes.all().filter_map(|(_, lane)| match lane.kind() {
            LaneKind::Shelved { shelf, notification } if *shelf == wanted => Some(notification.clone()),
            _ => None,
        });
        owners.collect()
    }

    pub fn shelf_of(&self, key: Key) -> Option<Shelf> {
        self.lanes.get(key.lane)?.shelf()
    }

    /// Whether a record is on its way through a pipeline, or to a join.
    pub fn is_in_pipeline(&self, key: Key) -> bool {
        matches!(self.shelf_of(key), Some(Shelf::Batches | Shelf::Resubmitted))
    }

    /// A record of `owner`, a source or a join, for [`Self::shelve`].
    pub fn record(&mut self, owner: &Arc<str>, kept: Kept, reason: Option<&str>) -> Record {
        let (uuid, time) = match &kept {
            Kept::SetAside(aside) => (aside.uuid, aside.interchange.time),
            Kept::Part { part, .. } => (part.uuid, part.time),
            Kept::Batch(..) => (message::new_uuid(self.wall(), &mut self.random), self.wall()),
        };
        let label = Message::plain(uuid, owner.clone(), time, Route::nowhere(), String::new());
        let record = Record::new(label, self.next_position(), self.age());
        Record { kept: Some(kept.into()), last_error: reason.map(Into::into), ..record }
    }

    /// Hands a record back to the pipeline or to its join, with the bytes of `file` if there is one.
    pub fn resubmit(&mut self, key: Key, old: &Record, kept: &Kept, file: Option<&[u8]>) -> Result<(), BadCorrection> {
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
        self.remove(key, old);
        self.shelve(Shelf::Resubmitted, Record { kept: Some(kept.into()), ..old.clone() });
        Ok(())
    }

    /// Writes a mark that lasts until an age, or removes it. `exists` says whether it has a row now.
    pub fn mark(&mut self, name: Name, exists: bool, until: Option<Age>) {
        let ledger = self.ledger_mut();
        match (exists, until) {
            (false, Some(_)) => ledger.marked += name.size(),
            (true, None) => ledger.marked -= name.size(),
            _ => {}
        }
        self.push_change(Change::Index(name, until));
    }

    pub fn has_marks(&self) -> bool {
        self.ledger.marked > 0
    }

    pub fn note(&mut self, source: &Arc<str>, note: Note) {
        self.push_change(Change::Note(source.clone(), note));
    }

    pub fn unsealed(&self) -> &BTreeSet<(Arc<str>, Position)> {
        &self.ledger.unsealed
    }

    pub fn unsealed_mut(&mut self) -> &mut BTreeSet<(Arc<str>, Position)> {
        &mut self.ledger_mut().unsealed
    }

    /// The `errors_to` of a notification.
    pub fn errors_topic(&self, notification: &str) -> Option<Arc<str>> {
        self.policy(notification).errors_to.as_deref().map(Into::into)
    }

    /// The message that tells an `errors_to` topic of a record.
    pub fn tell(
        &mut self,
        (destination, topic): (Arc<str>, Arc<str>),
        record: &Record,
        outcome: &str,
    ) -> Option<Message> {
        let (particulars, _) = Particulars::of(&record.message.notification, record.kept.as_ref()?, false);
        let mut data = serde_json::json!(particulars);
        data["uuid"] = record.message.uuid.to_string().into();
        data["outcome"] = outcome.into();
        data["reason"] = record.last_error.as_deref().into();
        Some(self.error_message(Route::to(destination, topic), &data))
    }
}
