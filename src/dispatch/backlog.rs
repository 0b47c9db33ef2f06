//! The queue as dispatch sees it. Every change to a message goes through here, which keeps the lanes'
//! totals, the streams and the changes for the next commit in step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::lane::{Entry, Lane};
use super::queue_clock::QueueClock;
use super::regrouping::Regrouping;
use super::{NEVER, Settings, sweep};
use crate::clock::Now;
use crate::message::{Message, Route};
use crate::queue::{
    self, Age, Change, Key, LaneId, LaneKind, LaneState, Ledger, Page, PageRequest, Position, QueueName, Record, Saved,
    Shelf, Stream,
};

/// How much of a lane is kept in memory. There may be a resting lane for each notification.
const HEAD: u64 = 1 << 20;
const RESTING_HEAD: u64 = 32 << 10;
const HISTORY_KEPT: u64 = 10_000;

pub struct Backlog {
    settings: Arc<Settings>,
    lanes: BTreeMap<LaneId, Lane>,
    ids: BTreeMap<LaneKind, LaneId>,
    main: Vec<LaneId>,
    ledger: Ledger,
    regrouping: Regrouping,
    clock: QueueClock,
    stored: u64,
    journal: u64,
    /// No lane is to be swept before this.
    pub next_sweep: Age,
    pub random: fastrand::Rng,
    changes: Vec<Change>,
    changed_lanes: BTreeSet<LaneId>,
    ledger_changed: bool,
    uncommitted: u64,
}

impl Backlog {
    pub fn new(settings: Arc<Settings>, saved: Saved, seed: u64, now: Now) -> Self {
        let is_drained = saved.lanes.iter().all(|(_, lane)| lane.kind.queue() != QueueName::Main);
        let mut backlog = Self {
            regrouping: Regrouping::new(saved.groups, &settings, is_drained),
            settings,
            lanes: BTreeMap::new(),
            ids: BTreeMap::new(),
            main: Vec::new(),
            clock: QueueClock::resume(&saved.ledger, now),
            ledger: saved.ledger,
            stored: 0,
            journal: 0,
            next_sweep: 0,
            random: fastrand::Rng::with_seed(seed),
            changes: Vec::new(),
            changed_lanes: BTreeSet::new(),
            ledger_changed: false,
            uncommitted: 0,
        };
        for (id, totals) in saved.lanes {
            let bytes = totals.bytes;
            backlog.add_lane(id, totals);
            backlog.count_bytes(id, 0, bytes);
        }
        backlog.changed_lanes.clear();
        saved.heads.into_iter().for_each(|page| backlog.load(page));
        backlog
    }

    /// Time limits may have changed, so every lane is swept again.
    pub fn reload(&mut self, settings: Arc<Settings>) {
        (self.settings, self.next_sweep) = (settings, 0);
        self.lanes.values_mut().for_each(|lane| lane.sweep_at = 0);
    }

    pub fn set_time(&mut self, now: Now) {
        self.clock.set(now);
        if self.stored() > 0 && self.clock.has_jumped_since(&self.ledger) {
            self.ledger_changed = true;
        }
    }

    pub fn now(&self) -> Now {
        self.clock.now
    }

    pub fn age(&self) -> Age {
        self.clock.age
    }

    pub fn instant(&self, age: Age) -> Option<Instant> {
        self.clock.instant(age)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn ledger_mut(&mut self) -> &mut Ledger {
        self.ledger_changed = true;
        &mut self.ledger
    }

    pub fn stored(&self) -> u64 {
        self.stored + self.ledger.marked
    }

    /// The part of `stored` that is copies of delivered messages.
    pub fn journal(&self) -> u64 {
        self.journal
    }

    pub fn uncommitted(&self) -> u64 {
        self.uncommitted
    }

    pub fn lanes(&self) -> &BTreeMap<LaneId, Lane> {
        &self.lanes
    }

    pub fn lane_of(&self, kind: &LaneKind) -> Option<LaneId> {
        self.ids.get(kind).copied()
    }

    pub fn lane_mut(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.lanes.get_mut(&id)
    }

    /// The lanes of the main queue.
    pub fn main(&self) -> impl Iterator<Item = (LaneId, &Lane)> {
        self.main.iter().map(|id| (*id, &self.lanes[id]))
    }

    pub fn main_ids(&self, wanted: impl Fn(&Lane) -> bool) -> Vec<LaneId> {
        self.main().filter(|(_, lane)| wanted(lane)).map(|(id, _)| id).collect()
    }

    pub fn entry(&self, key: Key) -> Option<&Entry> {
        self.lanes.get(&key.lane)?.head().get(&key.position)
    }

    pub fn entry_mut(&mut self, key: Key) -> Option<&mut Entry> {
        self.lanes.get_mut(&key.lane)?.entry_mut(key.position)
    }

    /// Every message that is in memory.
    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.lanes.values_mut().flat_map(Lane::entries_mut)
    }

    /// Today's form of a record that was read with the last commit, unless it has gone since.
    pub fn current(&self, key: Key, read: Record) -> Option<Record> {
        let lane = self.lanes.get(&key.lane)?;
        if lane.is_in_memory(key.position) { Some(lane.head().get(&key.position)?.record.clone()) } else { Some(read) }
    }

    pub fn stream(&self, route: &Route) -> Option<&Stream> {
        self.stream_index(route).map(|index| &self.ledger.streams[index])
    }

    /// Makes the stream of an EOIO route if it is new.
    pub fn stream_mut(&mut self, route: &Route) -> Option<&mut Stream> {
        let index = self.stream_index(route).unwrap_or(self.ledger.streams.len());
        if index == self.ledger.streams.len() {
            self.ledger.streams.push(Stream::new(route.eoio.clone()?, route.destination.clone(), self.random.u64(..)));
        }
        self.ledger_mut().streams.get_mut(index)
    }

    fn stream_index(&self, route: &Route) -> Option<usize> {
        let group = route.eoio.as_ref()?;
        self.ledger.streams.iter().position(|stream| stream.group == *group && stream.destination == route.destination)
    }

    /// Puts a message at the tail of the main queue. An EOIO message takes its stream's next `seq`.
    pub fn enqueue(&mut self, mut record: Record) {
        record.seq = self.stream_mut(&record.message.route).map_or(0, |stream| {
            stream.queued += 1;
            stream.last_seq += 1;
            stream.last_seq
        });
        let main = self.main.iter().map(|id| &self.lanes[id]);
        self.regrouping.note(self.ledger.next_position, &record.message, main);
        self.insert(self.first_lane(&record.message), record);
    }

    /// Whether an EOIO message must wait for older ones of its notification, which stand in another lane.
    pub fn follows_another_lane(&self, position: Position, message: &Message) -> bool {
        self.regrouping.must_wait(position, message, self.main.iter().map(|id| &self.lanes[id]))
    }

    fn first_lane(&self, message: &Message) -> LaneKind {
        match &message.route.eoio {
            Some(group) => LaneKind::Eoio { group: group.clone() },
            None if self.settings.policy(&message.notification).bundle.is_some() => LaneKind::resting(message),
            None => LaneKind::Parallel { destination: message.route.destination.clone(), priority: message.priority },
        }
    }

    pub fn shelve(&mut self, shelf: Shelf, record: Record) {
        self.insert(LaneKind::Shelved { shelf, notification: record.message.notification.clone() }, record);
    }

    pub fn rest(&mut self, record: Record) {
        self.insert(LaneKind::resting(&record.message), record);
    }

    fn insert(&mut self, kind: LaneKind, mut record: Record) {
        let position = self.ledger.next_position;
        self.ledger_mut().next_position += 1;
        record.entered = self.age();
        let due = sweep::due(&self.settings, &kind, &record);
        let id = self.ids.get(&kind).copied().unwrap_or(position);
        if id == position {
            self.add_lane(id, LaneState { kind, count: 0, bytes: 0 });
        }
        self.lanes.entry(id).and_modify(|lane| lane.append(position, &record));
        self.sweep_by(id, due);
        self.count_bytes(id, 0, record.size());
        self.write(Key { lane: id, position }, record);
    }

    /// Has a lane swept no later than `due`.
    pub fn sweep_by(&mut self, id: LaneId, due: Age) {
        if let Some(lane) = self.lanes.get_mut(&id).filter(|_| due != NEVER) {
            lane.sweep_at = lane.sweep_at.min(due.max(lane.no_sweep_before));
            self.next_sweep = self.next_sweep.min(lane.sweep_at);
        }
    }

    /// Changes a message that is in memory, in its place.
    pub fn update(&mut self, key: Key, change: impl FnOnce(&mut Record)) {
        if let Some(mut record) = self.entry(key).map(|entry| entry.record.clone()) {
            let old_size = record.size();
            change(&mut record);
            self.replace(key, old_size, record);
        }
    }

    pub fn replace(&mut self, key: Key, old_size: u64, record: Record) {
        self.lanes.entry(key.lane).and_modify(|lane| lane.replace(key.position, old_size, &record));
        self.count_bytes(key.lane, old_size, record.size());
        self.write(key, record);
    }

    /// Removes a message that is in memory.
    pub fn take(&mut self, key: Key) -> Option<Record> {
        let record = self.entry(key)?.record.clone();
        self.remove(key, &record);
        Some(record)
    }

    pub fn remove(&mut self, key: Key, record: &Record) {
        let Some(lane) = self.lanes.get_mut(&key.lane) else { return };
        lane.remove(key.position, record.size());
        if lane.is_eoio()
            && let Some(stream) = self.stream_mut(&record.message.route)
        {
            stream.queued -= 1;
        }
        if self.ledger.fault.as_ref().is_some_and(|fault| fault.key == key) {
            self.ledger_mut().fault = None;
        }
        self.count_bytes(key.lane, record.size(), 0);
        self.changes.push(Change::Record(key, None));
    }

    fn write(&mut self, key: Key, record: Record) {
        self.uncommitted += record.size();
        self.changes.push(Change::Record(key, Some(record)));
    }

    fn count_bytes(&mut self, id: LaneId, removed: u64, added: u64) {
        self.changed_lanes.insert(id);
        self.stored = self.stored + added - removed;
        if self.lanes.get(&id).is_some_and(|lane| lane.kind().queue() == QueueName::Journal) {
            self.journal = self.journal + added - removed;
        }
    }

    fn add_lane(&mut self, id: LaneId, totals: LaneState) {
        let head_limit = match &totals.kind {
            LaneKind::Shelved { .. } => 0,
            LaneKind::Resting { notification, .. } if self.settings.policy(notification).bundle.is_none() => {
                RESTING_HEAD
            }
            _ => HEAD,
        };
        if head_limit > 0 {
            self.main.push(id);
        }
        self.ids.insert(totals.kind.clone(), id);
        self.lanes.insert(id, Lane::new(totals, head_limit));
    }

    /// Adds a line to the history, or rewrites the line with that number. Returns the number.
    pub fn note(&mut self, number: Option<u64>, entry: queue::Entry) -> u64 {
        let number = number.unwrap_or_else(|| {
            let number = self.ledger.next_entry;
            self.ledger_mut().next_entry += 1;
            self.changes.extend(number.checked_sub(HISTORY_KEPT).map(|oldest| Change::History(oldest, None)));
            number
        });
        self.changes.push(Change::History(number, Some(entry)));
        number
    }

    pub fn push_change(&mut self, change: Change) {
        self.changes.push(change);
    }

    pub fn page_requests(&self) -> impl Iterator<Item = PageRequest> {
        self.main().filter_map(|(id, lane)| {
            lane.wanted_page().map(|(position, bytes)| PageRequest { from: Key { lane: id, position }, bytes })
        })
    }

    pub fn load(&mut self, page: Page) {
        for (position, record) in page.records {
            let sent_before =
                self.stream(&record.message.route).is_some_and(|stream| record.seq <= stream.highest_sent);
            let Some(lane) = self.lanes.get_mut(&page.lane) else { return };
            lane.load(position, record);
            if let Some(entry) = lane.entry_mut(position) {
                entry.sent_before = sent_before;
            }
        }
    }

    pub fn change_count(&self) -> usize {
        self.changes.len()
    }

    pub fn has_changes(&self) -> bool {
        self.ledger_changed || !self.changes.is_empty()
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        for id in std::mem::take(&mut self.changed_lanes) {
            let totals = self.lanes.get(&id).map(|lane| lane.totals.clone()).filter(|totals| totals.count > 0);
            if totals.is_none()
                && let Some(lane) = self.lanes.remove(&id)
            {
                self.ids.remove(lane.kind());
                self.main.retain(|&main| main != id);
            }
            self.changes.push(Change::Lane(id, totals));
        }
        if self.has_changes() {
            self.clock.stamp(&mut self.ledger);
            self.changes.push(Change::Ledger(self.ledger.clone()));
            self.changes.extend(self.regrouping.take_change());
        }
        (self.ledger_changed, self.uncommitted) = (false, 0);
        let next = Vec::with_capacity(self.changes.len().min(1024));
        std::mem::replace(&mut self.changes, next)
    }
}
