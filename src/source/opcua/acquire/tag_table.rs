//! From a subscription's raw readings of nodes to events, with no I/O.
//!
//! An outage makes every tag bad but keeps the raw readings: a subscription that comes back does not send
//! unchanged values again. The first event after it restores them, along with its own changes.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::raw_values::{Affected, RawValues};
use super::{Change, ItemIndex, Layout};
use crate::catalog::TagIndex;
use crate::event::{Event, Sighting};
use crate::source::tag::Latest;
use crate::value::{Quality, Reading};

/// What the last event told of the tags.
#[derive(Clone, Copy, PartialEq)]
enum Showing {
    NothingYet,
    Values,
    /// Every tag is bad, whatever its raw reading.
    Outage,
}

pub struct TagTable<'a> {
    layout: &'a Layout<'a>,
    raw: RawValues,
    reported: Latest,
    showing: Showing,
    /// Tags that are bad for a cause of their own.
    bad: BTreeSet<TagIndex>,
}

impl<'a> TagTable<'a> {
    pub fn new(layout: &'a Layout<'a>) -> Self {
        let reported = Latest::new(layout.settings().tags.len());
        Self { layout, raw: RawValues::new(layout), reported, showing: Showing::NothingYet, bad: BTreeSet::new() }
    }

    pub fn note_server_start(&mut self, started: Option<Timestamp>) {
        self.raw.note_server_start(started);
    }

    /// False before the first event, and in an outage.
    pub fn shows_values(&self) -> bool {
        self.showing == Showing::Values
    }

    pub fn raw_quality(&self, item: ItemIndex) -> Quality {
        self.raw.get(item).quality
    }

    pub fn bad_count(&self) -> usize {
        self.reported.bad()
    }

    pub fn bad_tags(&self) -> impl Iterator<Item = (TagIndex, Quality)> {
        self.bad.iter().map(|&tag| (tag, self.reported.get(tag).quality))
    }

    /// `None` if there is nothing to tell. The event's time is that of its newest change.
    pub fn take(&mut self, changes: Vec<Change>, polled: bool, now: Timestamp) -> Option<Event> {
        let Affected { tags: mut touched, newest: time } = self.raw.update(self.layout, changes);
        let tells_all = !self.shows_values();
        self.showing = Showing::Values;
        if tells_all {
            touched = (0..self.layout.tags.len()).collect();
        }
        let changes: Vec<_> = touched.into_iter().filter_map(|position| self.refresh(position)).collect();
        (polled || tells_all || !changes.is_empty()).then(|| Event::new(None, time.unwrap_or(now), polled, changes))
    }

    fn refresh(&mut self, position: usize) -> Option<(TagIndex, Reading)> {
        let tag_items = &self.layout.tags[position];
        let reading = self.raw.convert(self.layout, position);
        match reading.quality {
            Quality::Bad(_) => self.bad.insert(tag_items.tag),
            _ => self.bad.remove(&tag_items.tag),
        };
        let is_change = if self.layout.settings().tags[tag_items.tag].common.each_write {
            self.reported.update_written(tag_items.tag, &reading)
        } else {
            self.reported.update(tag_items.tag, &reading)
        };
        is_change.then_some((tag_items.tag, reading))
    }

    /// The event that gives every tag this bad quality.
    pub fn outage(&mut self, quality: Quality, now: Timestamp) -> Event {
        let bad = Reading::bad(quality);
        let tags = self.layout.tags.iter().map(|tag_items| tag_items.tag);
        let changes = tags.filter(|tag| self.reported.update(*tag, &bad)).map(|tag| (tag, bad.clone())).collect();
        self.showing = Showing::Outage;
        self.bad.clear();
        Event { sighting: Sighting::Pending, ..Event::new(None, now, true, changes) }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::source::opcua::{Mode, Server, Settings, Tag};
    use crate::source::tag;
    use crate::value::Value;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn settings(nodes: &[&str]) -> Settings {
        let tag = |node: &&str| Tag { node: node.parse().unwrap(), common: tag::Settings::default() };
        let (server, tags) = (Server::at("opc.tcp://127.0.0.1".parse().unwrap()), nodes.iter().map(tag).collect());
        Settings {
            server,
            mode: Mode::Subscribe,
            queue_size: 100,
            shared: tag::Shared::default(),
            tags,
            events: Vec::new(),
        }
    }

    fn common(settings: &mut Settings, tag: TagIndex) -> &mut tag::Settings {
        &mut std::sync::Arc::make_mut(&mut settings.tags)[tag].common
    }

    fn values(table: &mut TagTable, changes: &[(usize, i128)]) -> Option<Vec<(TagIndex, Value)>> {
        let changes = changes.iter().map(|&(item, value)| (item, Reading::good(Value::Int(value)))).collect();
        Some(table.take(changes, false, NOW)?.changes.into_iter().map(|(tag, reading)| (tag, reading.value)).collect())
    }

    #[test]
    fn after_an_outage_unchanged_tags_come_back_with_the_first_change() {
        let settings = settings(&["i=1", "i=2"]);
        let layout = Layout::new(&settings, &[0, 1]);
        let mut table = TagTable::new(&layout);
        values(&mut table, &[(0, 1), (1, 5)]);
        assert_eq!(values(&mut table, &[(0, 1)]), None);
        let mut outage = || table.outage(Quality::NOT_CONNECTED, NOW).changes.len();
        assert_eq!((outage(), outage(), table.bad_count()), (2, 0, 2));
        assert_eq!(values(&mut table, &[(0, 2)]), Some(vec![(0, Value::Int(2)), (1, Value::Int(5))]));
    }

    #[test]
    fn bits_of_one_node_share_an_item_and_change_apart() {
        let mut settings = settings(&["i=1", "i=1"]);
        [0, 1].into_iter().for_each(|tag| common(&mut settings, tag).conversion_mut().bit = Some(tag as u8));
        let layout = Layout::new(&settings, &[0, 1]);
        let mut table = TagTable::new(&layout);
        values(&mut table, &[(0, 0b01)]);
        assert_eq!((layout.items.len(), values(&mut table, &[(0, 0b11)])), (1, Some(vec![(1, Value::Bool(true))])));
    }

    #[test]
    fn an_exponent_is_read_as_often_as_its_tag_and_rescales_it() {
        let mut settings = settings(&["i=1", "i=2"]);
        common(&mut settings, 0).conversion_mut().exponent = Some(1);
        common(&mut settings, 1).poll = Some(Duration::from_millis(10));
        assert!(Layout::new(&settings, &[0, 1]).items.iter().all(|item| item.poll == Duration::from_millis(10)));
        let layout = Layout::new(&settings, &[0]);
        let mut table = TagTable::new(&layout);
        assert_eq!(values(&mut table, &[(0, 2301), (1, -1)]), Some(vec![(0, Value::Float(230.1))]));
        assert_eq!(values(&mut table, &[(1, -2)]), Some(vec![(0, Value::Float(23.01))]));
    }
}
