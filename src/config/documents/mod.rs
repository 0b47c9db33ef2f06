//! The tables of sources with `type = "folder"` or `type = "mqtt"`.

mod formats;
mod pipeline;

use std::time::Duration;

use super::source::Read;
use super::{Explanation, Item, Key, Keys, Section, Shape, destination};
use crate::mqtt::check_filter;
use crate::pipeline::{Pipeline, Transport};
use crate::source::{Piped, folder, mqtt};

const CAPACITY: Key =
    Key::new("capacity", Shape::Integer(1, 1024), "The most interchanges that are taken and not yet committed.")
        .default("10");

pub const FOLDER_KEYS: Keys = &[
    &[
        Key::new("type", Shape::Choice(&["folder"]), "Files are taken from a folder.").required(),
        Key::new("path", Shape::Path, "The folder.").required(),
        Key::new(
            "pattern",
            Shape::List(&Shape::Text),
            "The names to take, with * and ?. By default all but temporary files.",
        ),
        Key::new("settle", Shape::Duration, "How long a file must stay as it is before it is taken.").default("1s"),
        Key::new("after", Shape::Choice(&["move", "leave"]), "Move a file to done/ once it is committed, or leave it.")
            .default("move"),
        CAPACITY,
        Key::new("refill_level", Shape::Integer(0, 1023), "More files are taken once so many remain.").default("4"),
    ],
    pipeline::KEYS,
];

pub const MQTT_KEYS: Keys = &[
    &[
        Key::new("type", Shape::Choice(&["mqtt"]), "Messages are taken from a broker.").required(),
        Key::new("topics", Shape::List(&Shape::Text), "The topic filters to subscribe to.").required(),
        CAPACITY,
        Key::new("ack_queue_size", Shape::Integer(1, 1024), "The most messages that one commit acknowledges."),
    ],
    destination::CONNECTION,
    pipeline::KEYS,
];

fn piped<S>(source: Section<'_>, kind: Transport, transport: Option<S>) -> Read<Piped<S>> {
    let pipeline = pipeline::read(source, kind).into();
    Read {
        settings: transport.map(|transport| Piped { transport, pipeline }),
        partial: false,
        ..Read::unknown(source.name())
    }
}

pub fn folder(source: Section<'_>) -> Read<Piped<folder::Settings>> {
    let capacity = source.integer("capacity").unwrap_or(10);
    let refill_level = source.get("refill_level").and_then(|item| item.integer_in(0..=capacity as i128 - 1));
    let patterns = source.get("pattern").map(|item| {
        some_texts(item, |text| {
            if text.contains(['/', '\\']) {
                Err("a pattern is for file names alone; the folder goes in `path`".into())
            } else {
                Ok(())
            }
        })
    });
    let settle = source.duration("settle").unwrap_or(Duration::from_secs(1));
    let leave = source.choice("after", &[("move", false), ("leave", true)]).unwrap_or(false);
    let refill_level = refill_level.unwrap_or(capacity * 2 / 5);
    let settings =
        source.path("path").map(|path| folder::Settings { path, patterns, settle, leave, capacity, refill_level });
    piped(source, Transport::Folder, settings)
}

pub fn mqtt(source: Section<'_>) -> Read<Piped<mqtt::Settings>> {
    let capacity: u16 = source.integer("capacity").unwrap_or(10);
    let ack_queue_size = source.integer("ack_queue_size").unwrap_or(capacity.into());
    let topics = source.get("topics").map(|item| some_texts(item, check_filter)).unwrap_or_default();
    let connection = destination::connection(source, destination::protocol(source));
    let settings = connection.map(|connection| mqtt::Settings { connection, topics, capacity, ack_queue_size });
    piped(source, Transport::Mqtt, settings)
}

pub(super) fn some_texts(item: Item<'_>, check: fn(&str) -> Result<(), String>) -> Vec<String> {
    if item.list().next().is_none() {
        item.error(format_args!("`{}` lists nothing", item.key));
    }
    item.list().filter_map(|item| item.parse(|text| check(text).map(|()| text.to_owned()))).collect()
}

/// What `check --explain` prints of such a source.
pub fn explain(source: &str, from: String, pipeline: &Pipeline) -> Vec<Explanation> {
    let list = |texts: Vec<&str>| texts.join(", ");
    let formats = pipeline.disassemblers.iter().map(formats::name).collect::<Vec<_>>();
    let duplicates = pipeline.exactly_once.as_ref().map(|it| match it.history {
        Some(history) => format!("by id, within {}", humantime::format_duration(history)),
        None => "by redelivery count".into(),
    });
    let rows = [
        ("from", from),
        ("disassemble", list(if formats.is_empty() { formats::NAMES.into() } else { formats })),
        ("schemas", list(pipeline.schemas.iter().map(|(name, _)| &**name).collect())),
        ("validate", list(pipeline.validate.iter().map(|rule| rule.text.as_str()).collect())),
        ("party", pipeline.party.as_ref().map(|party| party.key.text.clone()).unwrap_or_default()),
        ("map", list(pipeline.map.iter().map(|(name, _)| &**name).collect())),
        ("duplicates", duplicates.unwrap_or_default()),
        ("a bad document suspends", if pipeline.recoverable { "itself" } else { "its interchange" }.into()),
    ];
    let rows = rows.into_iter().filter(|(_, text)| !text.is_empty()).map(|(stage, text)| vec![stage.into(), text]);
    vec![Explanation { title: format!("Pipeline of {source}"), columns: &["stage", "setting"], rows: rows.collect() }]
}
