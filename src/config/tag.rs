//! What every source of tags takes: the common keys of a tag, `tags`, `tags_file`, `poll` and `heartbeat`.

mod cell;
mod content;
mod foreign;
mod sheet;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::item::loose_integer;
use super::{Data, Item, Key, Keys, Place, Problems, Section, Shape};
use crate::catalog::TagIndex;
use crate::source::tag::{Conversion, Heartbeat, Settings, Shared, Timestamps};
use crate::value::Value;

/// A group for each protocol's own tag table.
pub const KEYS: &[Key] = &[
    Key::new("poll", Shape::Duration, "How often to read this tag, if not as often as the source's `poll`."),
    Key::new("deadband", Shape::Number, "A change counts only beyond this distance from the last reported value."),
    Key::new("each_write", Shape::Bool, "OPC UA only: the same value with a new source timestamp is a change.")
        .default("false"),
    Key::new("invalid", Shape::List(&Shape::Any), "Raw values that mean there is no reading."),
    Key::new("scale", Shape::Number, "Multiplies the raw value."),
    Key::new("offset", Shape::Number, "Is added after `scale`."),
    Key::new("exponent", Shape::Text, "The tag that holds this value's power of ten."),
    Key::new("enum", Shape::Map(&Shape::Text), "Texts for numbers, such as { 1 = \"running\" }."),
    Key::new("index", Shape::Integer(0, u32::MAX as i64), "The element of an array, from 0."),
    Key::new("bit", Shape::Integer(0, 63), "The bit of an integer; 0 is the least significant."),
    Key::new("meta", Shape::Map(&Shape::Any), "Free texts that notifications can use."),
];

/// A group for each protocol's source table, which declares `tags` itself.
pub const SOURCE_KEYS: &[Key] = &[
    Key::new("poll", Shape::Duration, "How often tags are read.").default("1s"),
    Key::new("tags_file", Shape::Path, "A spreadsheet export whose columns are `name` and the keys of a tag."),
    Key::new("timestamps", Shape::Choice(&["source", "agent"]), "Whose clock labels a reading.").default("source"),
    Key::new("heartbeat", Shape::Table(&[HEARTBEAT]), "A tag that counts up while the agent can take events."),
];

const HEARTBEAT: &[Key] = &[
    Key::new("tag", Shape::Text, "The tag to write.").required(),
    Key::new("every", Shape::Duration, "How often to write it.").default("1s"),
];

/// How far back a tag looks for an equal conversion to share.
const NEIGHBOURS: usize = 16;

pub struct Declared<T> {
    pub common: Settings,
    /// What the protocol made of its own keys. `None` only after an error.
    pub own: Option<T>,
    pub place: Place,
}

pub struct Tags<T> {
    /// The inline tags, then those of `tags_file`.
    pub list: Vec<Declared<T>>,
    /// Some tags may be missing, as when `tags_file` could not be read.
    pub partial: bool,
    pub shared: Shared,
}

/// Reads [`SOURCE_KEYS`] and the tags. `keys` are a tag's, [`KEYS`] among them; `own` reads the protocol's.
pub fn read<T>(
    source: Section<'_>,
    keys: Keys,
    mut own: impl FnMut(Section<'_>, &mut Settings) -> Option<T>,
) -> Tags<T> {
    let (mut list, mut names, mut exponents) = (Vec::<Declared<T>>::new(), Names::default(), Vec::new());
    let mut declare = |item: Item<'_>, row: Option<usize>| {
        if !names.add(item, row, list.len()) {
            return;
        }
        if item.key.is_empty() || item.key.contains(char::is_control) {
            item.key_error("a tag's name cannot be empty, nor hold a line break or another control character");
        }
        let (mut common, tag) = (Settings::named(item.key), open(item, keys));
        let own = tag.and_then(|tag| {
            common = self::common(tag);
            let exponent = tag.get("exponent").and_then(|item| Some((item.text()?.to_owned(), item.place().clone())));
            exponents.extend(exponent.map(|(name, place)| (list.len(), name, place)));
            own(tag, &mut common)
        });
        let mut recent = list.iter().rev().take(NEIGHBOURS).map(|other| &other.common.conversion);
        common.conversion = recent.find(|other| **other == common.conversion).cloned().unwrap_or(common.conversion);
        list.push(Declared { common, own, place: item.key_place.clone() });
    };
    source.entries("tags").for_each(|item| declare(item, None));
    let whole = source.get("tags_file").is_none_or(|file| sheet::read(file, keys, &mut declare).is_some());
    names.partial = !whole || source.misspells("tags") || source.misspells("tags_file");
    link_exponents(&mut list, &exponents, &names, source.problems());
    let shared = shared(source, &list, &names);
    Tags { list, partial: names.partial, shared }
}

fn open(item: Item<'_>, keys: Keys) -> Option<Section<'_>> {
    match (item.as_text(), keys.iter().copied().flatten().find(|key| key.required)) {
        (Some(_), Some(key)) => {
            item.expected("a table", format_args!("write {} = {{ {} = \"...\" }}", item.key, key.name))
        }
        _ => item.section_with(keys),
    }
}

/// Each tag's position, and its row if it is from `tags_file`.
#[derive(Default)]
struct Names {
    known: HashMap<Arc<str>, (TagIndex, Option<usize>)>,
    partial: bool,
}

impl Names {
    fn add(&mut self, item: Item<'_>, row: Option<usize>, index: TagIndex) -> bool {
        let Some((_, first)) = self.known.get(item.key) else {
            return self.known.insert(item.key.into(), (index, row)).is_none();
        };
        let both = match (first, row) {
            (Some(first), Some(row)) => format!("rows {first} and {row}"),
            _ => "`tags` and `tags_file`".into(),
        };
        item.key_error(format_args!("{both} both have a tag named `{}`", item.key)).help("rename or remove one");
        false
    }

    fn find(&self, name: &str, place: &Place, problems: &Problems) -> Option<TagIndex> {
        let found = self.known.get(name).map(|(index, _)| *index);
        if found.is_none() && !self.partial {
            problems.error(place, format_args!("this source has no tag `{name}`")).suggest(name, self.known.keys());
        }
        found
    }
}

fn link_exponents<T>(
    list: &mut [Declared<T>],
    wanted: &[(TagIndex, String, Place)],
    names: &Names,
    problems: &Problems,
) {
    for (tag, name, place) in wanted {
        let Some(exponent) = names.find(name, place, problems) else { continue };
        if wanted.binary_search_by_key(&exponent, |(tag, ..)| *tag).is_ok() {
            problems.error(place, format_args!("`{name}` has an `exponent` itself, so it cannot be one"));
        } else {
            list[*tag].common.conversion_mut().exponent = Some(exponent);
        }
    }
}

fn shared<T>(source: Section<'_>, list: &[Declared<T>], names: &Names) -> Shared {
    let heartbeat = source.section("heartbeat").and_then(|heartbeat| {
        let every = heartbeat.interval("every").unwrap_or(Duration::from_secs(1));
        let item = heartbeat.get("tag")?;
        let tag = names.find(item.text()?, item.place(), item.problems)?;
        if !list[tag].common.conversion.is_reversible() {
            item.error("the heartbeat's tag is written as it is, so it takes no scale, offset, exponent or enum");
            return None;
        }
        Some(Heartbeat { tag, every })
    });
    let timestamps = source.choice("timestamps", &[("source", Timestamps::Source), ("agent", Timestamps::Agent)]);
    let poll = source.interval("poll").unwrap_or(Shared::default().poll);
    Shared { poll, timestamps: timestamps.unwrap_or_default(), heartbeat }
}

fn common(tag: Section<'_>) -> Settings {
    let checked = |key: &str, holds: fn(f64) -> bool, what: &str| {
        let item = tag.get(key)?;
        Some(item.number()?).filter(|number| holds(*number)).or_else(|| item.expected(what, "or leave it out"))
    };
    let conversion = Conversion {
        index: tag.integer("index"),
        invalid: tag.list("invalid").filter_map(raw_value).collect(),
        bit: tag.integer("bit"),
        names: tag.entries("enum").filter_map(named_number).collect(),
        scale: checked("scale", |scale| scale != 0.0, "a number other than 0"),
        offset: tag.number("offset"),
        exponent: None,
    };
    if let Some(key) = ["enum", "bit"].into_iter().find(|key| tag.has(key)) {
        tag.forbid(
            &["scale", "offset", "exponent", "deadband"],
            format_args!("is for numbers; it cannot go with `{key}`"),
        );
    }
    let each_write = tag.bool("each_write").unwrap_or(false);
    if each_write && tag.has("deadband") {
        tag.forbid(&["each_write"], "cannot go with `deadband`, which is there to pass over some writes");
    }
    Settings {
        name: tag.name().into(),
        poll: tag.interval("poll"),
        conversion: conversion.into(),
        deadband: checked("deadband", |deadband| deadband >= 0.0, "0 or more"),
        each_write,
        meta: tag.entries("meta").filter_map(|item| Some((item.key.into(), meta_text(item)?.into()))).collect(),
    }
}

fn raw_value(item: Item<'_>) -> Option<Value> {
    match &item.node.data {
        Data::Bool(value) => Some(Value::Bool(*value)),
        Data::Integer(value) => Some(Value::Int(*value)),
        Data::Float(value) => Some(Value::Float(*value)),
        Data::Text(text) => Some(Value::Text(text.as_str().into())),
        Data::Loose(text) => {
            let number = loose_integer(text).map(Value::Int).or_else(|| text.parse().ok().map(Value::Float));
            Some(number.unwrap_or_else(|| Value::Text(text.as_str().into())))
        }
        _ => item.expected("a list of numbers or texts", "write it like [0, 65535]"),
    }
}

fn named_number(item: Item<'_>) -> Option<(i128, Arc<str>)> {
    let number = loose_integer(item.key);
    if number.is_none() {
        item.key_error(format_args!("`{}` is no whole number", item.key)).help("write enum = { 1 = \"running\" }");
    }
    Some((number?, item.text()?.into()))
}

/// A number is kept as its digits, as it would be in a spreadsheet.
fn meta_text(item: Item<'_>) -> Option<String> {
    match &item.node.data {
        Data::Bool(value) => Some(value.to_string()),
        Data::Integer(value) => Some(value.to_string()),
        Data::Float(value) => Some(value.to_string()),
        _ => item.text().map(String::from),
    }
}
