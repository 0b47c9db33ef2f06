//! `[notifications.NAME]`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::destination::Defaults;
use super::{Explanation, Keys, Section, delivery};
use crate::catalog::{Catalog, Demand, SourceIndex};
use crate::dispatch::Policy;
use crate::notification::Rules;

pub const KEYS: Keys = &[delivery::KEYS];

/// What the rest of the file says, whether or not it has errors.
pub struct Context<'a> {
    pub agent: &'a Arc<str>,
    /// `[agent]` makes every notification EOIO.
    pub eoio: bool,
    pub catalog: &'a Arc<Catalog>,
    /// Sources whose errors hide some of their tags. A name that may be one of those is no error.
    pub partial: &'a [SourceIndex],
    pub destinations: &'a [Defaults],
}

pub struct Notifications {
    pub rules: Rules,
    /// One for each source of the catalog.
    pub demands: Vec<Demand>,
    /// Those that an enabled notification sends to.
    pub destinations: BTreeSet<Arc<str>>,
    /// From [`delivery::policy`], by notification.
    pub policies: BTreeMap<Arc<str>, Policy>,
}

/// Each section was opened with [`KEYS`], and its name is the notification's.
pub fn read(sections: &[Section<'_>], context: &Context<'_>) -> Notifications {
    let policy = |section: &Section<'_>| (section.name().into(), delivery::policy(*section, context.eoio, &[]));
    Notifications {
        rules: Rules::default(),
        demands: vec![Demand::default(); context.catalog.sources.len()],
        destinations: BTreeSet::new(),
        policies: sections.iter().map(policy).collect(),
    }
}

/// What `check --explain` prints: the queue order, and each stream's topics.
pub fn explain(_rules: &Rules) -> Vec<Explanation> {
    Vec::new()
}
