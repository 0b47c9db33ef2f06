//! A notifier with a pretended plant, clock and disk around it, for `plantpost test`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::names::{device, info};
use super::rules::Device;
use super::{Notifier, Rules};
use crate::catalog::{HandshakeTags, SourceIndex, TagId};
use crate::clock::Now;
use crate::event::{Event, Offer, OfferState};
use crate::message::Message;
use crate::value::{Kind, Quality, Reading, Value};

/// Keeps a short `every` from making a long wait run out of time or memory.
const MOST_TIMEOUTS: usize = 100_000;

pub struct Bench {
    pub notifier: Notifier,
    pub now: Now,
    /// The committed trigger state.
    pub disk: BTreeMap<String, Vec<u8>>,
    rules: Arc<Rules>,
    tags: BTreeMap<TagId, Reading>,
    /// Every device has had its first poll.
    connected: bool,
    /// The timestamp of the last poll's writes. Each poll has a later one, even if no time has passed.
    written: Timestamp,
    messages: Vec<Message>,
}

impl Bench {
    pub fn new(rules: Arc<Rules>, now: Now) -> Self {
        let notifier = Notifier::new(rules.clone(), Vec::new(), 0, now);
        let (disk, tags, messages) = Default::default();
        let mut bench = Self { notifier, now, disk, rules, tags, connected: false, written: Timestamp::MIN, messages };
        bench.commit();
        bench
    }

    /// Stops, starts again from what was committed, and polls every device once `changes` have happened.
    pub fn restart(&mut self, rules: Arc<Rules>, changes: &[(TagId, Reading)]) {
        self.notifier.save_clocks();
        self.commit();
        let saved = self.disk.clone().into_iter().collect();
        self.notifier = Notifier::new(rules.clone(), saved, 1, self.now);
        (self.rules, self.connected) = (rules, false);
        self.poll(changes);
    }

    /// Changes some tags, and polls the devices that they are on. The first poll is of every device.
    pub fn poll(&mut self, changes: &[(TagId, Reading)]) {
        let rules = self.rules.clone();
        let mut events = BTreeMap::<Device, BTreeSet<TagId>>::new();
        self.written = self.now.wall.max(self.written + Duration::from_nanos(1));
        for (id, reading) in changes {
            let is_write = info(&rules.catalog, *id).each_write && !matches!(reading.quality, Quality::Bad(_));
            let reading = Reading { time: reading.time.or(is_write.then_some(self.written)), ..reading.clone() };
            let changed = self.tags.insert(*id, reading.clone()) != Some(reading);
            events.entry(self.device(*id)).or_default().extend(changed.then_some(*id));
        }
        if !std::mem::replace(&mut self.connected, true) {
            for (source, demand) in rules.demand.iter().enumerate() {
                for id in demand.tags.iter().map(|tag| TagId { source, tag: *tag }) {
                    events.entry(self.device(id)).or_default().insert(id);
                }
            }
        }
        for ((source, unit), tags) in events {
            let changes = tags.into_iter().map(|id| (id.tag, self.reading(id))).collect();
            self.notifier.handle_event(source, &Event::new(unit, self.now.wall, true, changes), self.now);
        }
        for (source, demand) in rules.demand.iter().enumerate() {
            for (handshake, tags) in demand.handshakes.iter().enumerate() {
                let offer = Offer { handshake, time: self.now.wall, state: self.offer(source, tags) };
                self.notifier.handle_offer(source, &offer, self.now);
            }
        }
        self.commit();
    }

    /// The devices stay within sight meanwhile, and nothing on them changes.
    pub fn wait(&mut self, duration: Duration) -> Result<(), String> {
        let end = self.now.mono + duration;
        let devices: BTreeSet<Device> = self.tags.keys().map(|id| self.device(*id)).collect();
        for _ in 0..MOST_TIMEOUTS {
            let due = self.notifier.deadline().filter(|due| *due <= end);
            self.now = self.now.after(due.unwrap_or(end).saturating_duration_since(self.now.mono));
            self.notifier.handle_no_change(devices.iter().copied(), self.now);
            self.commit();
            if due.is_none() {
                return Ok(());
            }
        }
        Err(format!("the wait spans more than {MOST_TIMEOUTS} periods; shorten it"))
    }

    /// The messages that were committed since the last call.
    pub fn take_messages(&mut self) -> Vec<Message> {
        self.commit();
        std::mem::take(&mut self.messages)
    }

    /// A tag that was never set has no value.
    pub fn reading(&self, id: TagId) -> Reading {
        self.tags.get(&id).cloned().unwrap_or(Reading::bad(Quality::NOT_READ_YET))
    }

    /// A handshake's own tags start at zero, as in a PLC.
    pub fn handshake_tag(&self, id: TagId) -> Reading {
        let zero = if info(&self.rules.catalog, id).kind == Kind::Bool { Value::Bool(false) } else { Value::Int(0) };
        self.tags.get(&id).cloned().unwrap_or(Reading::good(zero))
    }

    fn device(&self, id: TagId) -> Device {
        device(&self.rules.catalog, id)
    }

    fn offer(&self, source: SourceIndex, tags: &HandshakeTags) -> OfferState {
        let [request, mut echo] = [tags.request, tags.acknowledge].map(|tag| self.handshake_tag(TagId { source, tag }));
        // The type of an OPC UA tag is known only from its values.
        if matches!(request.value, Value::Bool(_)) && echo.value == Value::Int(0) {
            echo.value = Value::Bool(false);
        }
        if request.quality != Quality::Good || echo.quality != Quality::Good {
            OfferState::Unusable("the request or the acknowledge tag is bad".to_owned())
        } else if request.value == echo.value {
            OfferState::Settled(request.value)
        } else {
            let outputs = tags.outputs.iter().map(|tag| (*tag, self.reading(TagId { source, tag: *tag }))).collect();
            OfferState::Pending { request: request.value, outputs }
        }
    }

    fn commit(&mut self) {
        self.messages.extend(std::iter::from_fn(|| self.notifier.poll_message()));
        for change in self.notifier.take_changes() {
            match change.state {
                Some(state) => self.disk.insert(change.key, state),
                None => self.disk.remove(&change.key),
            };
        }
        while let Some((source, echo)) = self.notifier.poll_acknowledge() {
            let tag = self.rules.demand[source].handshakes[echo.handshake].acknowledge;
            self.tags.insert(TagId { source, tag }, Reading::good(echo.request));
        }
    }
}
