//! A PLC, and a source that reads it with the product's handshake machine.
//!
//! The PLC makes parts under a handshake, raises and lowers a signal, and counts. It moves the signal only
//! once the agent has committed to having seen it, so every rise is owed exactly one message.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use jiff::Timestamp;
use plantpost::agent::Settings;
use plantpost::catalog::TagIndex;
use plantpost::event::{Acknowledge, Event, OfferState};
use plantpost::source::Report;
use plantpost::source::handshake::{Handshake, Step};
use plantpost::value::{Reading, Value};
use tokio::sync::oneshot;

/// Few enough for the counter to wrap through 0 often.
const COUNTER_VALUES: i128 = 5;

#[derive(Default)]
pub struct Plc {
    boolean: bool,
    request: i128,
    acknowledge: i128,
    /// The record's tag, which holds rubbish between records.
    record: i128,
    pub parts: i128,
    signal: bool,
    signal_seen: bool,
    pub cycles: i128,
    count: i128,
    /// It makes no part until a restored agent has committed to having seen the handshake at rest.
    awaits_agent: bool,
}

impl Plc {
    pub fn new(boolean: bool) -> Self {
        Self { boolean, ..Self::default() }
    }

    pub fn is_waiting(&self) -> bool {
        self.request != self.acknowledge
    }

    /// A trigger whose state is out of date can overlook the next part or rise, so the agent gets time to catch up.
    pub fn wait_for_agent(&mut self) {
        (self.awaits_agent, self.signal_seen) = (true, false);
    }

    /// `cycles_committed` is the last cycle that has a committed message.
    pub fn step(&mut self, random: &mut Rng, cycles_committed: i128) {
        match random.u8(..4) {
            0 | 1 if self.is_waiting() || self.awaits_agent => {}
            0 | 1 if self.boolean && self.request == 1 => (self.request, self.record) = (0, -1),
            0 | 1 if random.u8(..4) == 0 => self.record = -1,
            0 | 1 => {
                self.parts += 1;
                (self.record, self.request) = (self.parts, (self.request + 1) % COUNTER_VALUES);
            }
            2 if self.signal_seen && cycles_committed == self.cycles => {
                (self.signal, self.signal_seen) = (!self.signal, false);
                self.cycles += i128::from(self.signal);
            }
            _ => self.count += 1,
        }
    }

    fn read(&self, name: &str) -> Reading {
        let flag = |value: i128| if self.boolean { Value::Bool(value == 1) } else { Value::Int(value) };
        Reading::good(match name {
            "request" => flag(self.request),
            "acknowledge" => flag(self.acknowledge),
            "part" => Value::Int(self.record),
            "signal" => Value::Bool(self.signal),
            "cycle" => Value::Int(self.cycles),
            _ => Value::Int(self.count),
        })
    }
}

/// It lives and dies with the agent.
pub struct Source {
    names: Vec<String>,
    demanded: Vec<TagIndex>,
    reported: BTreeMap<TagIndex, Reading>,
    handshake: Handshake,
    pub reports: VecDeque<Report>,
    /// Answered once this state of the signal is committed.
    barrier: Option<(oneshot::Receiver<()>, bool, i128)>,
    /// Answered once the offer that shows the handshake at rest is committed.
    at_rest: Option<oneshot::Receiver<()>>,
}

impl Source {
    pub fn new(settings: &Settings) -> Self {
        let demand = &settings.sources[0].demand;
        Self {
            names: settings.catalog.sources[0].tags.iter().map(|tag| tag.name.to_string()).collect(),
            demanded: demand.tags.clone(),
            reported: BTreeMap::new(),
            handshake: Handshake::new(0, demand.handshakes[0].clone()),
            reports: VecDeque::new(),
            barrier: None,
            at_rest: None,
        }
    }

    pub fn poll(&mut self, plc: &mut Plc, time: Timestamp) {
        let readings = self.demanded.iter().map(|&tag| (tag, plc.read(&self.names[tag])));
        let changes =
            readings.filter(|(tag, reading)| self.reported.insert(*tag, reading.clone()).as_ref() != Some(reading));
        self.reports.push_back(Report::Event(Event::new(None, time, true, changes.collect())));
        self.handshake.poll();
        plc.awaits_agent &= self.at_rest.take_if(|barrier| barrier.try_recv().is_ok()).is_none();
        if let Some((_, signal, cycles)) = self.barrier.take_if(|(barrier, ..)| barrier.try_recv().is_ok()) {
            plc.signal_seen |= (signal, cycles) == (plc.signal, plc.cycles);
        } else if self.barrier.is_none() && !plc.signal_seen {
            let (sender, barrier) = oneshot::channel();
            self.barrier = Some((barrier, plc.signal, plc.cycles));
            self.reports.push_back(Report::Barrier(sender));
        }
    }

    pub fn acknowledge(&mut self, acknowledge: Acknowledge) {
        self.handshake.acknowledge(acknowledge.request);
    }

    /// One read or write of the handshake. Returns whether there was one.
    pub fn step(&mut self, plc: &mut Plc, time: Timestamp) -> bool {
        let offer = match self.handshake.step() {
            None => return false,
            Some(Step::Read(tags)) => {
                self.handshake.handle_read(tags.iter().map(|&tag| plc.read(&self.names[tag])).collect(), time)
            }
            Some(Step::Write(tag, value)) => {
                assert_eq!((self.names[tag].as_str(), value), ("acknowledge", plc.read("request").value));
                plc.acknowledge = plc.request;
                self.handshake.handle_write(Ok(()), time)
            }
        };
        let is_at_rest = offer.as_ref().is_some_and(|offer| matches!(offer.state, OfferState::Settled(_)));
        self.reports.extend(offer.map(Report::Offer));
        if is_at_rest && plc.awaits_agent {
            let (sender, barrier) = oneshot::channel();
            self.at_rest = Some(barrier);
            self.reports.push_back(Report::Barrier(sender));
        }
        true
    }
}
