//! The streams: one for each EOIO group and destination that have ever had a message.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::message::Route;
use crate::queue::{Change, Stream};

/// A stream's number is its place in `all`, and names its row in the queue.
#[derive(Default)]
pub struct Streams {
    all: Vec<Stream>,
    by_group: BTreeMap<Arc<str>, Vec<usize>>,
    by_id: BTreeMap<u64, usize>,
    changed: BTreeSet<usize>,
}

impl Streams {
    pub(super) fn new(saved: Vec<Stream>) -> Self {
        let mut streams = Self::default();
        saved.into_iter().for_each(|stream| _ = streams.add(stream));
        streams
    }

    fn add(&mut self, stream: Stream) -> usize {
        let number = self.all.len();
        self.by_group.entry(stream.group.clone()).or_default().push(number);
        self.by_id.insert(stream.id, number);
        self.all.push(stream);
        number
    }

    fn number(&self, route: &Route) -> Option<usize> {
        let numbers = self.by_group.get(route.eoio.as_ref()?)?;
        numbers.iter().copied().find(|&number| self.all[number].destination == route.destination)
    }

    fn change(&mut self, number: usize) -> &mut Stream {
        self.changed.insert(number);
        &mut self.all[number]
    }

    pub fn all(&self) -> &[Stream] {
        &self.all
    }

    pub fn of(&self, route: &Route) -> Option<&Stream> {
        self.number(route).map(|number| &self.all[number])
    }

    pub fn with_id(&self, id: u64) -> Option<&Stream> {
        self.by_id.get(&id).map(|&number| &self.all[number])
    }

    /// Counts a message that joins the main queue, and returns its `seq`. That is zero unless it is EOIO.
    pub(super) fn join(&mut self, route: &Route, random: &mut fastrand::Rng) -> u64 {
        let Some(group) = &route.eoio else { return 0 };
        let mut new = || Stream::new(group.clone(), route.destination.clone(), random.u64(..));
        let number = self.number(route).unwrap_or_else(|| self.add(new()));
        let stream = self.change(number);
        stream.queued += 1;
        stream.last_seq += 1;
        stream.last_seq
    }

    pub(super) fn leave(&mut self, route: &Route) {
        if let Some(number) = self.number(route) {
            self.change(number).queued -= 1;
        }
    }

    /// A consumer may from now on have stored any `seq` up to this one.
    pub fn note_sent(&mut self, route: &Route, seq: u64) {
        if let Some(number) = self.number(route).filter(|&number| self.all[number].highest_sent < seq) {
            self.change(number).highest_sent = seq;
        }
    }

    /// `seq` is that of the receipt which halts it.
    pub fn halt(&mut self, id: u64, seq: u64) {
        if let Some(&number) = self.by_id.get(&id) {
            self.change(number).halted_by = Some(seq);
        }
    }

    /// Lets a halted stream go on under another id.
    pub fn renew(&mut self, id: u64, new_id: u64) {
        if let Some(number) = self.by_id.remove(&id) {
            self.by_id.insert(new_id, number);
            let stream = self.change(number);
            stream.id = new_id;
            stream.halted_by = None;
        }
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(super) fn take_changes(&mut self, changes: &mut Vec<Change>) {
        let changed = std::mem::take(&mut self.changed).into_iter();
        changes.extend(changed.map(|number| Change::Stream(number as u64, self.all[number].clone())));
    }
}
