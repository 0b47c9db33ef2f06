//! The current readings, and what one instance's expressions see of them.

use std::cell::Cell;
use std::collections::HashMap;

use jiff::Timestamp;

use super::names::{full_name, info};
use super::rules::{InputId, Instance, Variable};
use super::seen::Measured;
use super::settings::Trigger;
use super::state::{State, is_step};
use super::subject::Subject;
use crate::catalog::{Catalog, SourceIndex, TagId, TagIndex};
use crate::expr::fields::{self, Path};
use crate::expr::{Aspect, Environment, Outcome, Slot, Unknown};
use crate::packed::Packed;
use crate::value::{Quality, Reading, Value};

/// What OPC UA calls a figure that was worked out from incomplete data.
const SEEN_IN_PART: &str = "UncertainDataSubNormal";

/// The newest reading of every tag, and the time at which it came about.
#[derive(Default)]
pub struct Readings {
    newest: Vec<Vec<(Packed, Timestamp)>>,
    /// For a tag that is bad, its last reading that was not, if that had a timestamp.
    before_bad: HashMap<TagId, Packed>,
}

impl Readings {
    pub fn new(catalog: &Catalog) -> Self {
        let newest = catalog.sources.iter().map(|source| vec![Default::default(); source.tags.len()]).collect();
        Self { newest, before_bad: HashMap::new() }
    }

    /// Returns whether this is the tag's first reading, or `None` if there is no such tag.
    pub fn set(&mut self, catalog: &Catalog, id: TagId, reading: &Reading, event_time: Timestamp) -> Option<bool> {
        let (packed, time) = self.newest.get_mut(id.source)?.get_mut(id.tag)?;
        let replaced = std::mem::replace(packed, Packed::new(reading));
        let (is_first, last) = (replaced.is_empty(), replaced.reading());
        let is_later = reading.time > Some(*time);
        // A value that only comes back after an outage has a timestamp from before that.
        let has_own_time = match (last.quality, reading.quality) {
            (Quality::Bad(_), Quality::Bad(_)) => is_later,
            (_, Quality::Bad(_)) => {
                self.before_bad.extend(last.time.map(|_| (id, replaced)));
                is_later
            }
            (Quality::Bad(_), _) => self.before_bad.remove(&id).map(|it| it.reading()).is_none_or(|before| {
                is_later
                    || (reading.time != before.time && is_step(&before.value, before.time, reading, info(catalog, id)))
            }),
            _ => reading.time != last.time,
        };
        *time = reading.time.filter(|_| has_own_time).unwrap_or(event_time);
        Some(is_first)
    }

    pub fn time_of(&self, id: TagId) -> Timestamp {
        self.newest[id.source][id.tag].1
    }

    pub fn of(&self, source: SourceIndex) -> impl Iterator<Item = (TagIndex, Reading)> {
        let read = self.newest[source].iter().enumerate().filter(|(_, (packed, _))| !packed.is_empty());
        read.map(|(tag, (packed, _))| (tag, packed.reading()))
    }
}

/// What the tags hold at the moment at which a trigger is looked at.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub readings: &'a Readings,
    /// The readings of a handshake's record, by ascending tag. They stand for all tags of its device.
    pub record: &'a [(TagIndex, Reading)],
    pub subject: Option<&'a Subject>,
    /// The time of the event.
    pub time: Timestamp,
    pub wall: Timestamp,
}

impl Moment<'_> {
    pub fn reading(self, instance: Instance, input: InputId) -> Reading {
        self.timed(instance, input).0
    }

    fn timed(self, instance: Instance, input: InputId) -> (Reading, Timestamp) {
        let id = instance.tag(input);
        if instance.is_offered(id) {
            let found = self.record.binary_search_by_key(&id.tag, |(tag, _)| *tag);
            return (found.map_or(Reading::bad(Quality::NOT_READ_YET), |at| self.record[at].1.clone()), self.time);
        }
        let (packed, time) = &self.readings.newest[id.source][id.tag];
        (packed.reading(), *time)
    }
}

pub struct View<'a> {
    pub instance: Instance<'a>,
    pub state: &'a State,
    pub moment: Moment<'a>,
    /// The reason of an uncertain reading that was used since this was last taken.
    pub doubt: Cell<Option<&'static str>>,
}

impl<'a> View<'a> {
    pub fn new(instance: Instance<'a>, state: &'a State, moment: Moment<'a>) -> Self {
        Self { instance, state, moment, doubt: Cell::new(None) }
    }

    pub fn variable(&self, variable: &Variable) -> Result<Value, &'static str> {
        let Instance { member, catalog, .. } = self.instance;
        let text = |text: Option<&std::sync::Arc<str>>| text.cloned().map_or(Value::Null, Value::Text);
        let meta = || member.tag_id().into_iter().flat_map(|id| &info(catalog, id).meta);
        Ok(match variable {
            Variable::Input(input) => {
                let reading = self.moment.reading(self.instance, *input);
                match reading.quality {
                    Quality::Good => {}
                    Quality::Uncertain(reason) => self.doubt.set(Some(reason)),
                    Quality::Bad(reason) => return Err(reason),
                }
                reading.value
            }
            Variable::Tag => text(member.tag_name(catalog)),
            Variable::Unit => text(member.unit_name(catalog)),
            Variable::Meta(Some(key)) => text(meta().find(|(name, _)| name == key).map(|(_, value)| value)),
            Variable::Meta(None) => {
                Value::Struct(meta().map(|(key, value)| (key.clone(), text(Some(value)))).collect())
            }
            Variable::Active => Value::Bool(self.state.active),
            Variable::Field(path) => self.field(path)?,
        })
    }

    fn seconds(&self, measured: Measured) -> Value {
        if !measured.is_whole {
            self.doubt.set(Some(SEEN_IN_PART));
        }
        Value::Float(measured.seen.as_millis() as f64 / 1000.0)
    }

    /// An output of a join's part keeps the quality that it had there.
    fn field(&self, path: &Path) -> Result<Value, &'static str> {
        let subject = self.moment.subject.ok_or(Unknown::NO_DATA.reason)?;
        let value = fields::follow(&subject.variables, path);
        let is_about = |part: &str, output: &str| *path[0] == *part && path.get(1).is_none_or(|it| **it == *output);
        match (value, subject.quality.iter().find(|(part, output, _)| is_about(part, output))) {
            (None | Some(Value::Null), Some((.., reason))) => Err(reason),
            (value, doubt) => {
                self.doubt.set(doubt.map(|(.., reason)| *reason).or(self.doubt.get()));
                value.cloned().ok_or(subject.missing)
            }
        }
    }

    /// Whether the cause is a bad reading, which may mend, and not a fault of the expression.
    pub fn is_bad_reading(&self, why: Unknown) -> bool {
        why.slot.is_some_and(|slot| self.variable(&self.instance.rule.variables[slot]).is_err())
    }
}

/// The cause, for people.
pub fn explain(instance: Instance, why: Unknown) -> String {
    match why.slot.map(|slot| &instance.rule.variables[slot]) {
        Some(Variable::Input(input)) => {
            format!("{} is {}", full_name(instance.catalog, instance.tag(*input)), why.reason)
        }
        Some(Variable::Field(path)) => fields::explain(why, Some(path)),
        None if matches!(instance.rule.trigger, Trigger::Documents(_)) => fields::explain(why, None),
        _ => why.reason.to_owned(),
    }
}

impl Environment for View<'_> {
    fn value(&self, slot: Slot) -> Outcome {
        self.variable(&self.instance.rule.variables[slot]).map_err(|reason| Unknown { reason, slot: Some(slot) })
    }

    fn aspect(&self, slot: Slot, aspect: Aspect) -> Outcome {
        let rule = self.instance.rule;
        let Variable::Input(input) = rule.variables[slot] else {
            return Ok(Value::Bool(self.value(slot).is_ok_and(|value| value != Value::Null)));
        };
        let (reading, time) = self.moment.timed(self.instance, input);
        let past = || rule.inputs[input as usize].remembered.map(|at| &self.state.pasts()[at as usize]);
        Ok(match aspect {
            Aspect::Good => Value::Bool(reading.quality == Quality::Good),
            Aspect::Timestamp => self.value(slot).map(|_| Value::Time(reading.time.unwrap_or(time)))?,
            // The change is told in the first period or poll that can also tell the value.
            Aspect::Changed
                if matches!(reading.quality, Quality::Bad(_))
                    && matches!(self.instance.rule.trigger, Trigger::Periodic(_) | Trigger::EachPoll) =>
            {
                Value::Bool(false)
            }
            Aspect::Changed => Value::Bool(past().is_some_and(|past| past.changed)),
            Aspect::Previous => past().map_or(Value::Null, |past| past.previous.clone()),
            Aspect::Held => past().and_then(|past| past.held).map_or(Value::Null, |held| self.seconds(held)),
        })
    }

    fn now(&self) -> Timestamp {
        self.moment.wall
    }
}
