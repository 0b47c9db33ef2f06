//! Trigger state as it is committed: a version byte, then [`Record`] in postcard.
//!
//! The order of the fields and variants here, and [`digest`], are part of the queue's format.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::rules::{InputId, Instance, Rules};
use super::state::{Past, Reported, Stamp, State};
use crate::catalog::TagInfo;
use crate::value::{Quality, Reading, Value};

const VERSION: u8 = 1;
/// Between a notification's name and its member's in a key.
const SEPARATOR: &str = "\u{1f}";

type Digest = [u8; 8];

/// FNV-1a, which is the same in every build.
pub fn digest(text: &str) -> Digest {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step).to_le_bytes()
}

pub fn key(name: &str, instance: Instance) -> String {
    match instance.member.label(instance.catalog) {
        Some(label) => [name, &label].join(SEPARATOR),
        None => name.to_owned(),
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    fingerprint: Digest,
    active: bool,
    reported: Vec<(Digest, SavedReport)>,
    pasts: Vec<(Digest, SavedPast)>,
    request: Option<SavedValue>,
    period: Option<i128>,
}

#[derive(Serialize, Deserialize)]
enum SavedReport {
    Never,
    Bad,
    Uncertain(SavedValue),
    Good(SavedValue),
    /// Of a tag with `each_write`, with the timestamp of the write. Since format 2.
    Written {
        value: SavedValue,
        uncertain: bool,
        time: i128,
    },
}

#[derive(Serialize, Deserialize)]
struct SavedPast {
    current: Option<(SavedValue, i128)>,
    previous: SavedValue,
    held: Option<f64>,
    changed: bool,
}

/// [`Value`] serialises as JSON, which forgets its type.
#[derive(Serialize, Deserialize)]
enum SavedValue {
    Null,
    Bool(bool),
    Int(i128),
    F32(f32),
    Float(f64),
    Text(Arc<str>),
    Bytes(Arc<[u8]>),
    Time(i128),
    Array(Vec<SavedValue>),
    Struct(Vec<(Arc<str>, SavedValue)>),
}

pub fn encode(instance: Instance, state: &State) -> Vec<u8> {
    let rule = instance.rule;
    let name = |input: &InputId| rule.inputs[*input as usize].digest;
    let report =
        |(input, reported): (&InputId, &Reported)| (name(input), SavedReport::new(reported, instance.info(*input)));
    let record = Record {
        fingerprint: rule.fingerprint,
        active: state.active,
        reported: rule.watched.iter().zip(&state.reported).map(report).collect(),
        pasts: rule.remembered.iter().map(name).zip(state.pasts().iter().map(Into::into)).collect(),
        request: state.request().map(Into::into),
        period: state.extra.as_ref().and_then(|extra| extra.period).map(|stamp| stamp.time.as_nanosecond()),
    };
    let mut bytes = Vec::with_capacity(48);
    bytes.push(VERSION);
    postcard::to_extend(&record, bytes).expect("a record always serialises")
}

/// The state of every instance, and the saved keys that are no longer wanted.
pub fn restore(rules: &Rules, saved: Vec<(String, Vec<u8>)>) -> (Vec<State>, Vec<String>) {
    let mut saved: HashMap<String, Vec<u8>> = saved.into_iter().collect();
    let mut reset = BTreeSet::new();
    let mut restore_one = |instance: Instance| {
        let (rule, mut state) = (instance.rule, State::new(instance));
        if saved.is_empty() {
            return state;
        }
        let own = saved.remove(&key(&rule.name, instance));
        let former = || saved.get(&key(rule.renamed_from.as_ref()?, instance));
        let Some(bytes) = own.as_ref().or_else(former) else { return state };
        state.dirty = own.is_none();
        match decode(bytes) {
            Some(record) if record.fingerprint == rule.fingerprint => record.apply(instance, &mut state),
            unusable => {
                reset.insert((rule.name.clone(), unusable.is_some()));
                state.dirty = true;
            }
        }
        state
    };
    let states = rules.all_instances().map(&mut restore_one).collect();
    for (notification, readable) in reset {
        if readable {
            info!(%notification, "the trigger or condition has changed, so the trigger state is reset");
        } else {
            warn!(%notification, "the trigger state cannot be read by this version, so it is reset");
        }
    }
    let is_dormant = |key: &str| rules.dormant.contains(key.split(SEPARATOR).next().unwrap_or(key));
    let mut unwanted: Vec<String> = saved.into_keys().filter(|key| !is_dormant(key)).collect();
    unwanted.sort_unstable();
    (states, unwanted)
}

fn decode(bytes: &[u8]) -> Option<Record> {
    postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok()
}

impl Record {
    fn apply(self, instance: Instance, state: &mut State) {
        state.active = self.active;
        fill(instance, &instance.rule.watched, &mut state.reported, self.reported);
        fill(instance, &instance.rule.remembered, state.pasts_mut(), self.pasts);
        if self.request.is_some() || self.period.is_some() {
            state.extra().request = self.request.map(Into::into);
            state.extra().period = self.period.map(stamp);
        }
    }
}

/// Inputs may have been added, removed or moved since the record was made.
fn fill<T, S: Into<T>>(instance: Instance, inputs: &[InputId], slots: &mut [T], saved: Vec<(Digest, S)>) {
    let mut saved: HashMap<Digest, S> = saved.into_iter().collect();
    for (input, slot) in inputs.iter().zip(slots) {
        if let Some(found) = saved.remove(&instance.rule.inputs[*input as usize].digest) {
            *slot = found.into();
        }
    }
}

fn stamp(nanoseconds: i128) -> Stamp {
    Stamp { time: Timestamp::from_nanosecond(nanoseconds).unwrap_or_default(), ours: false }
}

impl SavedReport {
    fn new(reported: &Reported, tag: &TagInfo) -> Self {
        let Reading { value, quality, time } = reported.last();
        match quality {
            Quality::NOT_READ_YET => Self::Never,
            Quality::Bad(_) => Self::Bad,
            _ if let Some(time) = time.filter(|_| tag.each_write) => Self::Written {
                value: (&value).into(),
                uncertain: quality != Quality::Good,
                time: time.as_nanosecond(),
            },
            Quality::Uncertain(_) => Self::Uncertain((&value).into()),
            Quality::Good => Self::Good((&value).into()),
        }
    }
}

/// The reason of a quality is no part of a change, so it is not saved.
impl From<SavedReport> for Reported {
    fn from(saved: SavedReport) -> Self {
        const UNCERTAIN: Quality = Quality::Uncertain("Uncertain");
        let mut reported = Self::default();
        reported.set(&match saved {
            SavedReport::Never => Reading::bad(Quality::NOT_READ_YET),
            SavedReport::Bad => Reading::bad(Quality::Bad("Bad")),
            SavedReport::Uncertain(value) => Reading { quality: UNCERTAIN, ..Reading::good(value.into()) },
            SavedReport::Good(value) => Reading::good(value.into()),
            SavedReport::Written { value, uncertain, time } => Reading {
                value: value.into(),
                quality: if uncertain { UNCERTAIN } else { Quality::Good },
                time: Some(stamp(time).time),
            },
        });
        reported
    }
}

impl From<&Past> for SavedPast {
    fn from(past: &Past) -> Self {
        let current = past.current.as_ref().map(|(value, since)| (value.into(), since.time.as_nanosecond()));
        Self { current, previous: (&past.previous).into(), held: past.held, changed: past.changed }
    }
}

impl From<SavedPast> for Past {
    fn from(saved: SavedPast) -> Self {
        let current = saved.current.map(|(value, since)| (value.into(), stamp(since)));
        Self { current, previous: saved.previous.into(), held: saved.held, changed: saved.changed }
    }
}

impl From<&Value> for SavedValue {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::Int(value) => Self::Int(*value),
            Value::F32(value) => Self::F32(*value),
            Value::Float(value) => Self::Float(*value),
            Value::Text(text) => Self::Text(text.clone()),
            Value::Bytes(bytes) => Self::Bytes(bytes.clone()),
            Value::Time(time) => Self::Time(time.as_nanosecond()),
            Value::Array(items) => Self::Array(items.iter().map(Into::into).collect()),
            Value::Struct(fields) => Self::Struct(fields.iter().map(|(name, it)| (name.clone(), it.into())).collect()),
        }
    }
}

impl From<SavedValue> for Value {
    fn from(saved: SavedValue) -> Self {
        match saved {
            SavedValue::Null => Self::Null,
            SavedValue::Bool(value) => Self::Bool(value),
            SavedValue::Int(value) => Self::Int(value),
            SavedValue::F32(value) => Self::F32(value),
            SavedValue::Float(value) => Self::Float(value),
            SavedValue::Text(text) => Self::Text(text),
            SavedValue::Bytes(bytes) => Self::Bytes(bytes),
            SavedValue::Time(time) => Self::Time(stamp(time).time),
            SavedValue::Array(items) => Self::Array(items.into_iter().map(Into::into).collect()),
            SavedValue::Struct(fields) => {
                Self::Struct(fields.into_iter().map(|(name, it)| (name, it.into())).collect())
            }
        }
    }
}
