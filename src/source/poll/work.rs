//! What a poller is to do, and how often.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::Device;
use crate::catalog::{Demand, HandshakeTags, TagIndex, UnitIndex};
use crate::source::tag::{Heartbeat, Shared};

/// One device of a source. Most sources have one, and a Modbus source with `units` has several.
#[derive(Clone, Debug)]
pub struct Unit {
    /// `None` for a source that is one device.
    pub index: Option<UnitIndex>,
    /// What a problem calls it: `unit 2 (m2)`.
    pub label: String,
    /// Its part of the catalog's tags.
    pub tags: Range<TagIndex>,
}

#[derive(Clone, Debug)]
pub struct Work {
    pub units: Vec<Unit>,
    /// For each unit, the tags to report in events, by their interval.
    pub groups: Vec<BTreeMap<Duration, Vec<TagIndex>>>,
    /// The demand's handshakes, in its order, each with the time between two looks.
    pub handshakes: Vec<(HandshakeTags, Duration)>,
    /// Each unit gets it.
    pub heartbeat: Option<Heartbeat>,
    /// The longest that one request may take.
    pub timeout: Duration,
}

impl Work {
    /// All that `demand` and the source's settings ask for.
    pub fn new(device: &impl Device, units: Vec<Unit>, demand: Demand, shared: &Shared, timeout: Duration) -> Self {
        let poll = |tag| shared.poll_of(device.tag(tag));
        let position = |bound| demand.tags.partition_point(|tag| *tag < bound);
        let groups_of = |unit: &Unit| {
            let tags = &demand.tags[position(unit.tags.start)..position(unit.tags.end)];
            by_interval(tags.iter().map(|tag| (*tag, poll(*tag))))
        };
        let groups = units.iter().map(groups_of).collect();
        let with_interval = |tags: HandshakeTags| {
            let every = poll(tags.request);
            (tags, every)
        };
        let handshakes = demand.handshakes.into_iter().map(with_interval).collect();
        Self { units, groups, handshakes, heartbeat: shared.heartbeat, timeout }
    }

    /// Divides it into the poll groups, the handshakes and the heartbeat, for a protocol whose requests may overlap.
    pub fn split(self) -> [Self; 3] {
        let Self { units, groups, handshakes, heartbeat, timeout } = self;
        let no_groups = vec![BTreeMap::new(); units.len()];
        let nothing = Self { units, groups: no_groups, handshakes: Vec::new(), heartbeat: None, timeout };
        [Self { groups, ..nothing.clone() }, Self { handshakes, ..nothing.clone() }, Self { heartbeat, ..nothing }]
    }
}

/// Sorts tags into poll groups, fastest first.
pub fn by_interval(tags: impl Iterator<Item = (TagIndex, Duration)>) -> BTreeMap<Duration, Vec<TagIndex>> {
    let mut groups = BTreeMap::<Duration, Vec<TagIndex>>::new();
    for (tag, every) in tags {
        groups.entry(every).or_default().push(tag);
    }
    groups
}
