//! What the agent was last told of the tags of one poll group.

use std::sync::Arc;

use super::Wanted;
use crate::catalog::TagIndex;
use crate::source::tag::Latest;
use crate::value::{Quality, Reading};

pub type Changes = Vec<(TagIndex, Reading)>;

pub struct Values {
    tags: Arc<[TagIndex]>,
    /// By position in `tags`.
    latest: Latest,
    origin: Origin,
}

/// Where the readings in `latest` come from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    NotReadYet,
    Device,
    Stale,
    Disconnected,
}

impl Values {
    pub fn new(tags: Arc<[TagIndex]>) -> Self {
        Self { latest: Latest::new(tags.len()), tags, origin: Origin::NotReadYet }
    }

    pub fn tag(&self, position: usize) -> TagIndex {
        self.tags[position]
    }

    /// Call it after a read, and then [`Self::update`] with the readings that it asks for.
    pub fn begin_update(&mut self) -> Wanted {
        match std::mem::replace(&mut self.origin, Origin::Device) {
            Origin::Device => Wanted::Changed,
            Origin::NotReadYet | Origin::Stale | Origin::Disconnected => Wanted::All,
        }
    }

    /// Adds `reading` to `changes` if it is one. With `each_write`, a new timestamp is a change too.
    pub fn update(&mut self, position: usize, reading: Reading, each_write: bool, changes: &mut Changes) {
        let is_change = if each_write {
            self.latest.update_written(position, &reading)
        } else {
            self.latest.update(position, &reading)
        };
        if is_change {
            changes.push((self.tags[position], reading));
        }
    }

    /// Makes every value stale until the next update. A tag that is bad already keeps its reason.
    pub fn make_stale(&mut self, changes: &mut Changes) {
        self.origin = Origin::Stale;
        for position in 0..self.tags.len() {
            if !matches!(self.latest.get(position).quality, Quality::Bad(_)) {
                self.update(position, Reading::bad(Quality::STALE), false, changes);
            }
        }
    }

    /// Makes every tag bad until the next update.
    pub fn disconnect(&mut self, changes: &mut Changes) {
        if std::mem::replace(&mut self.origin, Origin::Disconnected) != Origin::Disconnected {
            for position in 0..self.tags.len() {
                self.update(position, Reading::bad(Quality::NOT_CONNECTED), false, changes);
            }
        }
    }

    pub fn bad_tags(&self) -> usize {
        self.latest.bad()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Value;

    #[test]
    fn an_uncertain_value_goes_stale_and_a_bad_tag_keeps_its_reason() {
        let (mut values, mut changes) = (Values::new([7, 8].into()), Vec::new());
        assert_eq!(values.begin_update(), Wanted::All);
        let uncertain = Reading { quality: Quality::Uncertain("Uncertain"), ..Reading::good(Value::Int(1)) };
        values.update(0, uncertain, false, &mut Vec::new());
        values.update(1, Reading::bad(Quality::Bad("BadTimeout")), false, &mut Vec::new());
        assert_eq!(values.begin_update(), Wanted::Changed);
        values.make_stale(&mut changes);
        assert_eq!(changes, [(7, Reading::bad(Quality::STALE))]);
        assert_eq!(values.begin_update(), Wanted::All);
    }
}
