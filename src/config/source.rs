//! `[sources.NAME]`: hands each table to the reader that its `type` names.

use super::{Explanation, Item, Section, Shape, modbus, opcua};
use crate::agent::Source;
use crate::catalog::{Catalog, Demand, SourceIndex, SourceInfo};
use crate::source::Settings;

pub(super) const SHAPE: Shape = Shape::Either(&[Shape::Table(modbus::KEYS), Shape::Table(opcua::KEYS)]);

/// What a reader makes of one source, with errors or without.
pub struct Read<S> {
    /// May be `None` only after an error.
    pub settings: Option<S>,
    /// A tag with errors is listed too, with `Kind::Unknown`, so that its uses are not errors as well.
    pub info: SourceInfo,
    /// Some tags are missing from `info`, as when a `tags_file` could not be read.
    pub partial: bool,
}

impl<S> Read<S> {
    /// A source of which nothing is known but its name.
    pub fn unknown(name: &str) -> Self {
        Self {
            settings: None,
            info: SourceInfo { name: name.into(), units: Vec::new(), tags: Vec::new() },
            partial: true,
        }
    }

    fn map(self, wrap: fn(Box<S>) -> Settings) -> Read<Settings> {
        Read { settings: self.settings.map(Box::new).map(wrap), info: self.info, partial: self.partial }
    }
}

#[derive(Default)]
pub(super) struct Sources {
    pub catalog: Catalog,
    pub settings: Vec<Option<Settings>>,
    pub partial: Vec<SourceIndex>,
}

pub(super) fn read_all(tables: &[Item<'_>]) -> Sources {
    let mut sources = Sources::default();
    for (index, item) in tables.iter().copied().enumerate() {
        let read = read(item).unwrap_or_else(|| Read::unknown(item.key));
        sources.catalog.sources.push(read.info);
        sources.settings.push(read.settings);
        sources.partial.extend(read.partial.then_some(index));
    }
    sources
}

/// Also checks what shows only once every source, and what is asked of it, is known.
pub(super) fn with_demands(
    file: Section<'_>,
    settings: Vec<Option<Settings>>,
    demands: Vec<Demand>,
) -> Option<Vec<Source>> {
    let sources =
        settings.into_iter().zip(demands).map(|(settings, demand)| Some(Source { settings: settings?, demand }));
    let sources: Vec<Source> = sources.collect::<Option<_>>()?;
    modbus::check_together(file, &sources);
    Some(sources)
}

type Reader = fn(Item<'_>) -> Option<Read<Settings>>;

fn read(item: Item<'_>) -> Option<Read<Settings>> {
    const READERS: &[(&str, Reader)] = &[
        ("modbus", |item| Some(modbus::read(item.section_with(modbus::KEYS)?).map(Settings::Modbus))),
        ("opcua", |item| Some(opcua::read(item.section_with(opcua::KEYS)?).map(Settings::OpcUa))),
    ];
    let Some(kind) = item.node.get("type") else {
        item.key_error(format_args!("`{}` needs `type`", item.key)).help("add type = \"modbus\" or type = \"opcua\"");
        return None;
    };
    Item::of(kind, Shape::Any, item.problems).choice(READERS)?(item)
}

/// What `check --explain` prints of a source.
pub fn explain(settings: &Settings, info: &SourceInfo, demand: &Demand) -> Vec<Explanation> {
    match settings {
        Settings::Modbus(settings) => modbus::explain(settings, info, demand),
        Settings::OpcUa(settings) => opcua::explain(settings, info, demand),
    }
}
