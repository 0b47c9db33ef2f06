//! What a running source keeps for each of its units and handshakes.

use std::collections::BTreeMap;
use std::time::Instant;

use super::cycles::Cycles;
use super::request::Reply;
use super::scan::Scan;
use super::{Fault, Settings, Span};
use crate::catalog::{HandshakeTags, TagIndex};
use crate::clock::Timer;
use crate::source::handshake::Handshake;
use crate::source::tag::Pulse;

pub struct UnitState {
    pub cycles: Cycles,
    pub heartbeat: Option<(Timer, Pulse)>,
    /// How its last request went: answered, or not. `None` until it is asked.
    pub answer: Option<Result<(), Fault>>,
    /// The last read that it answered.
    pub last_answered: Option<Span>,
    /// Writes that the unit refused, or that could not be made at all.
    pub failed_writes: BTreeMap<TagIndex, String>,
    /// Its first event is out.
    pub announced: bool,
}

impl UnitState {
    pub fn new(settings: &Settings, tags: &[TagIndex], now: Instant) -> Self {
        Self {
            cycles: Cycles::new(settings, tags, now),
            heartbeat: settings.shared.heartbeat.map(|it| (Timer { every: it.every, due: now }, Pulse::default())),
            answer: None,
            last_answered: None,
            failed_writes: BTreeMap::new(),
            announced: false,
        }
    }

    /// Returns whether it is news.
    pub fn note_reply(&mut self, reply: &Reply) -> bool {
        let answer = reply.as_ref().err().filter(|fault| fault.is_unanswered()).cloned().map_or(Ok(()), Err);
        if answer.is_err() {
            self.cycles.excuse();
        }
        self.answer.replace(answer.clone()) != Some(answer)
    }

    /// Returns whether it is news.
    pub fn note_write(&mut self, tag: TagIndex, outcome: &Result<(), String>) -> bool {
        match outcome {
            Ok(()) => self.failed_writes.remove(&tag).is_some(),
            Err(_) if matches!(self.answer, Some(Err(_))) => false,
            Err(reason) => self.failed_writes.insert(tag, reason.clone()).as_ref() != Some(reason),
        }
    }
}

/// One handshake, with the reads that serve it.
pub struct Exchange {
    pub unit: usize,
    pub handshake: Handshake,
    pub timer: Timer,
    /// The request and acknowledge tags, and the outputs.
    pub scans: [Scan; 2],
    pub echo_scheduled: bool,
}

impl Exchange {
    pub fn new(index: usize, tags: HandshakeTags, settings: &Settings, now: Instant) -> Self {
        let scan = |wanted| Scan::new(settings.tags.clone(), wanted, settings.limits);
        Self {
            unit: tags.request / settings.tags.len(),
            timer: Timer { every: settings.poll(tags.request), due: now },
            scans: [scan(vec![tags.request, tags.acknowledge]), scan(tags.outputs.clone())],
            handshake: Handshake::new(index, tags),
            echo_scheduled: false,
        }
    }
}
