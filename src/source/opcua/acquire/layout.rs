//! Which nodes are read for a set of tags, and how often.
//!
//! Tags on one node, such as the bits of a status word, share one item, so they always agree. A tag and
//! its `exponent` get one interval, so that neither is used with an older value of the other.

use std::collections::HashMap;
use std::time::Duration;

use super::ItemIndex;
use crate::catalog::TagIndex;
use crate::source::opcua::{Node, Settings};
use crate::value::Reading;

pub struct Layout<'a> {
    settings: &'a Settings,
    pub items: Vec<Item<'a>>,
    /// In the order in which they were asked for.
    pub tags: Vec<TagItems>,
}

/// One node, and how it is read.
pub struct Item<'a> {
    pub node: &'a Node,
    pub poll: Duration,
    /// Some tag on it takes a new timestamp for a change.
    pub each_write: bool,
    /// The positions in [`Layout::tags`] that depend on it.
    pub dependents: Vec<usize>,
}

/// A tag, and the items that its value is made from.
pub struct TagItems {
    pub tag: TagIndex,
    pub item: ItemIndex,
    exponent: Option<(TagIndex, ItemIndex)>,
}

impl<'a> Layout<'a> {
    pub fn new(settings: &'a Settings, tags: &[TagIndex]) -> Self {
        let (mut items, mut by_node) = (Vec::<Item>::new(), HashMap::new());
        let mut item_of = |tag: TagIndex, dependent: usize, poll: Duration| {
            let node = &settings.tags[tag].node;
            let index = *by_node.entry(node).or_insert(items.len());
            if index == items.len() {
                items.push(Item { node, poll, each_write: false, dependents: Vec::with_capacity(1) });
            }
            items[index].poll = items[index].poll.min(poll);
            items[index].each_write |= settings.tags[tag].common.each_write;
            items[index].dependents.push(dependent);
            index
        };
        let derive = |(position, &tag): (usize, &TagIndex)| {
            let (poll, exponent) = (settings.poll_of(tag), settings.tags[tag].common.conversion.exponent);
            let item = item_of(tag, position, poll);
            TagItems { tag, item, exponent: exponent.map(|exponent| (exponent, item_of(exponent, position, poll))) }
        };
        let tags = tags.iter().enumerate().map(derive).collect();
        let mut layout = Self { settings, items, tags };
        while layout.level_intervals() {}
        layout
    }

    /// Gives each value and its exponent the shorter of their intervals. Says whether anything changed.
    fn level_intervals(&mut self) -> bool {
        let mut changed = false;
        for (value, exponent) in self.tags.iter().filter_map(|tag| Some((tag.item, tag.exponent?.1))) {
            let (a, b) = (self.items[value].poll, self.items[exponent].poll);
            (self.items[value].poll, self.items[exponent].poll) = (a.min(b), a.min(b));
            changed |= a != b;
        }
        changed
    }

    pub fn settings(&self) -> &'a Settings {
        self.settings
    }

    pub(super) fn nodes(&self, items: impl IntoIterator<Item = ItemIndex>) -> Vec<&'a Node> {
        items.into_iter().map(|item| self.items[item].node).collect()
    }

    /// How often each tag is read, exponents too.
    pub fn intervals(&self) -> impl Iterator<Item = (TagIndex, Duration)> {
        let read = self
            .tags
            .iter()
            .flat_map(|tag_items| tag_items.exponent.into_iter().chain([(tag_items.tag, tag_items.item)]));
        read.map(|(tag, item)| (tag, self.items[item].poll))
    }

    /// The shortest interval of any item.
    pub fn fastest(&self) -> Duration {
        self.items.iter().map(|item| item.poll).min().unwrap_or(self.settings.shared.poll)
    }

    pub(super) fn convert(&self, tag_items: &TagItems, raw: impl Fn(ItemIndex) -> Reading) -> Reading {
        let apply = |tag: TagIndex, item: ItemIndex, exponent| {
            self.settings.tags[tag].common.conversion.apply(raw(item), exponent)
        };
        let exponent = tag_items.exponent.map(|(tag, item)| apply(tag, item, None));
        apply(tag_items.tag, tag_items.item, exponent.as_ref())
    }
}
