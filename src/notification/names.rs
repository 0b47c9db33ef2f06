//! Finds tags by name or pattern. A name may start with its source, its unit, or both.

use std::cell::Cell;
use std::collections::HashMap;

use wildmatch::WildMatch;

use super::rules::Device;
use crate::catalog::{Catalog, TagId, TagInfo};
use crate::expr::Refusal;

/// A suggestion reads every name, so a file with thousands of mistakes gets only the first few.
const SUGGESTIONS: usize = 25;

pub struct Names<'a> {
    pub catalog: &'a Catalog,
    /// For each source or unit, its tags in the order of their names.
    devices: Vec<Vec<(&'a str, TagId)>>,
    /// The devices that `source`, `unit` and `source.unit` stand for.
    qualifiers: HashMap<String, Vec<usize>>,
    suggested: Cell<usize>,
}

impl<'a> Names<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let (mut devices, mut qualifiers) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for (index, source) in catalog.sources.iter().enumerate() {
            let first = devices.len();
            devices.resize(first + source.units.len().max(1), Vec::new());
            qualifiers.entry(source.name.to_string()).or_default().extend(first..devices.len());
            for (device, unit) in (first..).zip(&source.units) {
                for qualifier in [unit.to_string(), format!("{}.{unit}", source.name)] {
                    qualifiers.entry(qualifier).or_default().push(device);
                }
            }
            for (tag, info) in source.tags.iter().enumerate() {
                devices[first + info.unit.unwrap_or(0)].push((&*info.name, TagId { source: index, tag }));
            }
        }
        devices.iter_mut().for_each(|tags| tags.sort_unstable());
        Self { catalog, devices, qualifiers, suggested: Cell::new(0) }
    }

    /// Every tag that goes by this name, in the catalog's order.
    pub fn named(&self, name: &str) -> Vec<TagId> {
        let mut found = Vec::new();
        let mut search = |device: usize, bare: &str| {
            found.extend(self.from(device, bare).first().filter(|(name, _)| *name == bare).map(|(_, id)| *id));
        };
        for (qualifier, bare) in splits(name) {
            self.qualifiers.get(qualifier).into_iter().flatten().for_each(|device| search(*device, bare));
        }
        (0..self.devices.len()).for_each(|device| search(device, name));
        ordered(found)
    }

    /// Like [`Self::named`], where `*` stands for any characters and `?` for one.
    fn matching(&self, pattern: &str) -> Vec<TagId> {
        let mut found = Vec::new();
        let mut search = |devices: &[usize], bare: &str| {
            let (matcher, start) = (WildMatch::new(bare), bare.split(WILDCARDS).next().unwrap_or(bare));
            for device in devices {
                let near = self.from(*device, start).iter().take_while(|(name, _)| name.starts_with(start));
                found.extend(near.filter(|(name, _)| matcher.matches(name)).map(|(_, id)| *id));
            }
        };
        for (qualifier, bare) in splits(pattern) {
            if is_pattern(qualifier) {
                let matcher = WildMatch::new(qualifier);
                let matched = self.qualifiers.iter().filter(|(name, _)| matcher.matches(name));
                matched.for_each(|(_, devices)| search(devices, bare));
            } else if let Some(devices) = self.qualifiers.get(qualifier) {
                search(devices, bare);
            }
        }
        search(&Vec::from_iter(0..self.devices.len()), pattern);
        ordered(found)
    }

    /// The tags of this name or, if there are none, those that it matches as a pattern. Never empty.
    pub fn listed(&self, entry: &str) -> Result<Vec<TagId>, Refusal> {
        match self.named(entry) {
            none if none.is_empty() && is_pattern(entry) => Some(self.matching(entry))
                .filter(|tags| !tags.is_empty())
                .ok_or_else(|| Refusal::missing(format!("no tag matches `{entry}`"))),
            none if none.is_empty() => Err(self.unknown(entry)),
            tags => Ok(tags),
        }
    }

    pub fn unknown(&self, name: &str) -> Refusal {
        let refusal = Refusal::missing(format!("there is no tag `{name}`"));
        if self.suggested.replace(self.suggested.get() + 1) >= SUGGESTIONS {
            return refusal;
        }
        let bare = self.devices.iter().flatten().map(|(name, _)| (*name).to_owned());
        let qualified = self.qualifiers.iter().filter(|_| name.contains('.')).flat_map(|(qualifier, devices)| {
            devices.iter().flat_map(|device| &self.devices[*device]).map(move |(tag, _)| format!("{qualifier}.{tag}"))
        });
        refusal.suggest(name, bare.chain(qualified))
    }

    pub fn ambiguous(&self, name: &str, tags: &[TagId]) -> Refusal {
        let examples: Vec<_> = tags.iter().take(3).map(|id| format!("`{}`", full_name(self.catalog, *id))).collect();
        let mut help = format!("write {}", examples.join(" or "));
        if let Some(id) = tags.iter().find(|id| info(self.catalog, **id).unit.is_some()) {
            help += &format!(", or set `for_each_unit = \"{}\"`", self.catalog.sources[id.source].name);
        }
        Refusal::new(format!("{} tags are called `{name}`", tags.len())).help(help)
    }

    /// A device's tags from the first whose name is not before `start`.
    fn from(&self, device: usize, start: &str) -> &[(&'a str, TagId)] {
        let tags = &self.devices[device];
        &tags[tags.partition_point(|(name, _)| *name < start)..]
    }
}

const WILDCARDS: [char; 2] = ['*', '?'];

pub fn is_pattern(name: &str) -> bool {
    name.contains(WILDCARDS)
}

/// A tag's own name may hold dots, so any dot may be the one that ends the qualifier.
fn splits(name: &str) -> impl Iterator<Item = (&str, &str)> {
    name.match_indices('.').map(|(at, _)| (&name[..at], &name[at + 1..]))
}

fn ordered(mut tags: Vec<TagId>) -> Vec<TagId> {
    tags.sort_unstable();
    tags.dedup();
    tags
}

pub fn info(catalog: &Catalog, id: TagId) -> &TagInfo {
    &catalog.sources[id.source].tags[id.tag]
}

pub fn device(catalog: &Catalog, id: TagId) -> Device {
    (id.source, info(catalog, id).unit)
}

/// `source.tag`, or `source.unit.tag`.
pub fn full_name(catalog: &Catalog, id: TagId) -> String {
    let (source, tag) = (&catalog.sources[id.source], info(catalog, id));
    match tag.unit {
        Some(unit) => [&*source.name, &source.units[unit], &tag.name].join("."),
        None => [&*source.name, &tag.name].join("."),
    }
}
