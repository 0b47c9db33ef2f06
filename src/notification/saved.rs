//! Trigger state as it is committed: a version byte, then in postcard a [`Record`] or the time of a device's clock.
//!
//! The order of the fields and variants here, and [`digest`], are part of the queue's format.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::past::Past;
use super::rules::{Device, InputId, Instance, Rules};
use super::seen::{Measured, Stopwatch};
use super::settings::Trigger;
use super::state::{Reported, Stamp, State};
use crate::catalog::{Catalog, TagInfo};
use crate::change::TriggerChange;
use crate::value::{Quality, Reading, Value};

const VERSION: u8 = 2;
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

/// It begins with the separator, so it is no notification's.
pub fn clock_key(catalog: &Catalog, (source, unit): Device) -> String {
    let source = &catalog.sources[source];
    ["", &source.name, unit.map_or("", |unit| &source.units[unit])].join(SEPARATOR)
}

#[derive(Serialize, Deserialize)]
struct Record<P = SavedPast> {
    fingerprint: Digest,
    active: bool,
    reported: Vec<(Digest, SavedReport)>,
    pasts: Vec<(Digest, P)>,
    request: Option<SavedValue>,
    period: Option<i128>,
}

#[derive(Serialize, Deserialize)]
enum SavedReport {
    Never,
    Bad,
    Uncertain(SavedValue),
    Good(SavedValue),
    /// Of a tag with `each_write`, with the timestamp of the write.
    Written {
        value: SavedValue,
        uncertain: bool,
        time: i128,
    },
}

#[derive(Serialize, Deserialize)]
struct SavedPast {
    current: Option<(SavedValue, Option<i128>)>,
    previous: SavedValue,
    changed: bool,
    stopwatch: Stopwatch,
    held: Option<Measured>,
}

/// Of version 1, which knew when a value had begun, but not for how much of the time since it was seen.
#[derive(Deserialize)]
struct FirstPast {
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
    let record: Record = Record {
        fingerprint: rule.fingerprint,
        active: state.active,
        reported: rule.watched.iter().zip(&state.reported).map(report).collect(),
        pasts: rule.remembered.iter().map(name).zip(state.pasts().iter().map(Into::into)).collect(),
        request: state.request().map(Into::into),
        period: state.extra.as_ref().and_then(|extra| extra.period).map(|stamp| stamp.time.as_nanosecond()),
    };
    encode_current(&record)
}

pub fn encode_current(row: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(48);
    bytes.push(VERSION);
    postcard::to_extend(row, bytes).expect("saved types have known lengths")
}

pub fn decode_current<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok()
}

/// The state of every instance, and what is to become of the other rows.
pub fn restore(rules: &Rules, mut saved: HashMap<String, Vec<u8>>) -> (Vec<State>, Vec<TriggerChange>) {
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
        match decode(bytes, &rule.trigger) {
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
    let leftover = |(key, bytes): (String, Vec<u8>)| {
        let state = if is_dormant(&key) { Some(with_stopwatches_stopped(&bytes)?) } else { None };
        Some(TriggerChange { key, state })
    };
    let mut leftovers: Vec<_> = saved.into_iter().filter_map(leftover).collect();
    leftovers.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    (states, leftovers)
}

/// A disabled notification sees nothing, while the clocks may go on for others. `None` if none was running.
fn with_stopwatches_stopped(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut record: Record = decode_current(bytes)?;
    let stopped = record.pasts.iter_mut().map(|(_, past)| past.stopwatch.abandon()).filter(|was| *was).count();
    (stopped > 0).then(|| encode_current(&record))
}

fn decode(bytes: &[u8], trigger: &Trigger) -> Option<Record> {
    let [1, first @ ..] = bytes else { return decode_current(bytes) };
    let Record::<FirstPast> { fingerprint, active, reported, pasts, request, period } =
        postcard::from_bytes(first).ok()?;
    let pasts = pasts.into_iter().map(|(input, past)| (input, past.upgrade(trigger))).collect();
    Some(Record { fingerprint, active, reported, pasts, request, period })
}

impl FirstPast {
    fn upgrade(self, trigger: &Trigger) -> SavedPast {
        let seen = self.held.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let mut past = Past {
            current: self.current.map(|(value, _)| (value.into(), None)),
            previous: self.previous.into(),
            changed: self.changed,
            stopwatch: Stopwatch::default(),
            held: seen.map(|seen| Measured { seen, is_whole: false }),
        };
        if let Some((value, _)) = past.current.as_ref().filter(|_| trigger.looks_back() && !past.changed) {
            past.previous = value.clone();
        }
        (&past).into()
    }
}

impl Record {
    fn apply(self, instance: Instance, state: &mut State) {
        state.active = self.active;
        fill(instance, &instance.rule.watched, &mut state.reported, self.reported);
        let were_running = self.pasts.iter().filter(|(_, past)| past.stopwatch.is_running()).count();
        fill(instance, &instance.rule.remembered, state.pasts_mut(), self.pasts);
        // A stopwatch that `held` no longer asks for must not be found running if it asks again.
        for (input, past) in instance.rule.remembered.iter().zip(state.pasts_mut()) {
            if !instance.rule.inputs[*input as usize].timed {
                past.stopwatch = Stopwatch::default();
            }
        }
        state.dirty |= were_running > state.pasts().iter().filter(|past| past.stopwatch.is_running()).count();
        if self.request.is_some() || self.period.is_some() {
            state.extra().request = self.request.map(Into::into);
            state.extra().period = self.period.map(|began| Stamp { time: timestamp(began), ours: false });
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

fn timestamp(nanoseconds: i128) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds).unwrap_or_default()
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
                time: Some(timestamp(time)),
            },
        });
        reported
    }
}

impl From<&Past> for SavedPast {
    fn from(past: &Past) -> Self {
        let Past { changed, stopwatch, held, .. } = *past;
        let current = past.current.as_ref().map(|(value, time)| (value.into(), time.map(|it| it.as_nanosecond())));
        Self { current, previous: (&past.previous).into(), changed, stopwatch, held }
    }
}

impl From<SavedPast> for Past {
    fn from(SavedPast { current, previous, changed, stopwatch, held }: SavedPast) -> Self {
        let current = current.map(|(value, time)| (value.into(), time.map(timestamp)));
        Self { current, previous: previous.into(), changed, stopwatch, held }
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
            // Only documents have these, and what is saved comes from tags.
            Value::Digits(_) => value.as_f64().map_or(Self::Null, Self::Float),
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
            SavedValue::Time(time) => Self::Time(timestamp(time)),
            SavedValue::Array(items) => Self::Array(items.into_iter().map(Into::into).collect()),
            SavedValue::Struct(fields) => {
                Self::Struct(fields.into_iter().map(|(name, it)| (name, it.into())).collect())
            }
        }
    }
}
