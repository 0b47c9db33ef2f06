//! One lane: its totals, and the messages at its head, which are the only ones in memory.
//!
//! Every message before `cursor` is in `head`, and memory is right about it. Every later one is on disk,
//! or in the next commit.

use std::collections::{BTreeMap, BTreeSet};

use super::NEVER;
use crate::mqtt::PacketId;
use crate::queue::{Age, LaneKind, LaneState, Position, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    Claimed(PacketId),
    /// The broker has it, and the consumer's receipt has not come.
    Unconfirmed,
}

#[derive(Debug)]
pub struct Entry {
    pub record: Record,
    state: State,
    /// No attempt is made or counted before this.
    pub retry_at: Age,
    /// It has made the broker drop the connection, so a new connection does not end its wait.
    pub poison: bool,
    /// It was sent and never confirmed, so the next send is a redelivery.
    pub sent_before: bool,
}

impl Entry {
    pub fn state(&self) -> State {
        self.state
    }
}

#[derive(Debug)]
pub struct Lane {
    pub totals: LaneState,
    head: BTreeMap<Position, Entry>,
    head_bytes: u64,
    head_limit: u64,
    cursor: Position,
    ready: BTreeSet<Position>,
    /// The first member of each exchange that is claimed and not on the wire.
    pub unsent: BTreeSet<Position>,
    /// When it last had the broker's window.
    pub turn: u64,
    /// When one of its messages may next be due to expire, be resent or be removed.
    pub sweep_at: Age,
    pub no_sweep_before: Age,
    /// When a receipt last made progress, or the wait for one began.
    pub receipt_wait: Option<Age>,
    /// Receipts have timed out, so only a few messages are sent until one comes.
    pub probing: bool,
    /// One of its streams has a new id, so what is under way must be sent again before anything else is claimed.
    pub starts_over: bool,
}

impl Lane {
    pub fn new(totals: LaneState, head_limit: u64) -> Self {
        Self {
            sweep_at: if totals.count == 0 { NEVER } else { 0 },
            no_sweep_before: 0,
            totals,
            head: BTreeMap::new(),
            head_bytes: 0,
            head_limit,
            cursor: 0,
            ready: BTreeSet::new(),
            unsent: BTreeSet::new(),
            turn: 0,
            receipt_wait: None,
            probing: false,
            starts_over: false,
        }
    }

    pub fn kind(&self) -> &LaneKind {
        &self.totals.kind
    }

    pub fn is_eoio(&self) -> bool {
        matches!(self.kind(), LaneKind::Eoio { .. })
    }

    pub fn serves(&self, destination: &str) -> bool {
        self.kind().destination().is_some_and(|name| **name == *destination)
    }

    pub fn head(&self) -> &BTreeMap<Position, Entry> {
        &self.head
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.head.values_mut()
    }

    pub fn entry_mut(&mut self, position: Position) -> Option<&mut Entry> {
        self.head.get_mut(&position)
    }

    pub fn ready(&self) -> impl Iterator<Item = (Position, &Entry)> {
        self.ready.iter().map(|position| (*position, &self.head[position]))
    }

    /// How many messages are claimed or unconfirmed.
    pub fn under_way(&self) -> usize {
        self.head.len() - self.ready.len()
    }

    pub fn has_unloaded(&self) -> bool {
        self.totals.count > self.head.len() as u64
    }

    pub fn is_in_memory(&self, position: Position) -> bool {
        position < self.cursor
    }

    /// Where the next page starts and how large it may be, once there is room for a good one.
    pub fn wanted_page(&self) -> Option<(Position, u64)> {
        let has_room = self.head_bytes < self.head_limit / 4 * 3;
        (has_room && self.has_unloaded()).then(|| (self.cursor, self.head_limit - self.head_bytes))
    }

    pub fn append(&mut self, position: Position, record: &Record) {
        if !self.has_unloaded() && self.head_bytes < self.head_limit {
            self.load(position, record.clone());
        }
        self.totals.count += 1;
        self.totals.bytes += record.size();
    }

    pub fn load(&mut self, position: Position, record: Record) {
        self.cursor = position + 1;
        self.head_bytes += record.size();
        self.ready.insert(position);
        self.head
            .insert(position, Entry { record, state: State::Ready, retry_at: 0, poison: false, sent_before: false });
    }

    pub fn replace(&mut self, position: Position, old_size: u64, record: &Record) {
        self.totals.bytes = self.totals.bytes - old_size + record.size();
        if let Some(entry) = self.head.get_mut(&position) {
            self.head_bytes = self.head_bytes - old_size + record.size();
            entry.record = record.clone();
        }
    }

    pub fn remove(&mut self, position: Position, size: u64) {
        self.totals.count -= 1;
        self.totals.bytes -= size;
        if self.head.remove(&position).is_some() {
            self.head_bytes -= size;
            self.ready.remove(&position);
        }
    }

    /// The first message no longer lacks a receipt.
    pub fn end_wait_for_receipt(&mut self) {
        self.receipt_wait = None;
        if std::mem::take(&mut self.probing)
            && let Some(first) = self.head.values_mut().next()
        {
            first.record.last_error = None;
        }
    }

    pub fn set_state(&mut self, position: Position, state: State) {
        if let Some(entry) = self.head.get_mut(&position) {
            entry.state = state;
            if state == State::Ready {
                self.unsent.remove(&position);
                self.ready.insert(position);
            } else {
                self.ready.remove(&position);
            }
        }
    }
}
