//! The keys that set up a source's pipeline.

use std::time::Duration;

use encoding_rs::Encoding;
use jiff::tz::TimeZone;

use super::formats;
use crate::config::{Item, Key, Section, Shape, destination, files};
use crate::expr::fields::{FieldExpr, Root};
use crate::pipeline::{ClockChange, ErrorsTo, ExactlyOnce, Party, Pipeline, Resolver, Schema, Time, Transport};

const RESOLVER: Key =
    Key::new("resolver", Shape::List(&Shape::Text), "A program that judges what is in doubt. No shell is used.");
const RESOLVER_TIMEOUT: Key =
    Key::new("resolver_timeout", Shape::Duration, "The resolver's time limit.").default("10s");

pub const KEYS: &[Key] = &[
    Key::new("decode", Shape::List(&Shape::Choice(&["gzip"])), "What is undone before the bytes are read as text."),
    Key::new("encoding", Shape::Text, "For text with no byte-order mark or declaration.").default("utf-8"),
    Key::new("disassemble", formats::SHAPE, "The formats to try, in order. By default, all four."),
    Key::new("document_type", Shape::Text, "An expression for a document's type. By default, its XML element's name."),
    Key::new("schemas", Shape::Map(&Shape::Path), "The JSON Schema of each document type."),
    Key::new("validate", Shape::List(&Shape::Text), "Conditions that every document must meet."),
    Key::new("party", Shape::Table(&[PARTY]), "Tells who sent a document."),
    Key::new("map", Shape::Map(&Shape::Text), "Named expressions, which take the document's place."),
    Key::new("time", Shape::Table(&[TIME]), "Takes the time of a message from its document."),
    Key::new("recoverable", Shape::Bool, "A bad document is suspended alone, not with its interchange.")
        .default("false"),
    Key::new("first_match", Shape::Bool, "Only the first notification whose condition holds fires.").default("false"),
    Key::new(
        "errors_to",
        Shape::Either(&[Shape::Text, Shape::Table(&[ERRORS_TO])]),
        "A topic that hears of what is suspended.",
    ),
    Key::new("exactly_once", Shape::Either(&[Shape::Table(&[EXACTLY_ONCE]), Shape::Bool]), "Detects duplicates."),
    RESOLVER,
    RESOLVER_TIMEOUT,
];

const PARTY: &[Key] = &[
    Key::new("key", Shape::Text, "An expression.").required(),
    Key::new("table", Shape::Map(&Shape::Text), "The party of each key. Without it, the key is the party."),
];

const TIME: &[Key] = &[
    Key::new("from", Shape::Text, "An expression.").required(),
    Key::new("format", Shape::Text, "Such as \"%d.%m.%Y %H:%M:%S\". By default ISO 8601, or a number since 1970."),
    Key::new("zone", Shape::Text, "For times with no offset, such as \"Europe/Berlin\". By default, the host's."),
    Key::new(
        "clock_change",
        Shape::Choice(&["before", "after"]),
        "A time that a change of the clocks repeats or skips has the offset from before it, or after. By default it is suspended.",
    ),
];

const ERRORS_TO: &[Key] = &[
    Key::new("topic", Shape::Text, "A fixed topic.").required(),
    Key::new("to", Shape::Text, "The destination. By default, the first that the source's documents go to."),
];

const EXACTLY_ONCE: &[Key] = &[
    Key::new("id", Shape::Text, "An expression that tells one document from another.").default("doc.uuid"),
    Key::new("history", Shape::Either(&[Shape::Duration, Shape::Bool]), "How long ids are remembered.")
        .default("false"),
    RESOLVER,
    RESOLVER_TIMEOUT,
];

pub fn read(source: Section<'_>, transport: Transport) -> Pipeline {
    let roots = &transport.roots();
    let schema = |item: Item<'_>| {
        let text = files::read_text(&item.path()?).map_err(|cause| item.unreadable(&cause)).ok()?;
        Some((item.key.into(), item.parse(|path| Schema::compile(&text).map_err(|why| format!("{path}: {why}")))?))
    };
    Pipeline {
        gzip: source.list("decode").filter_map(|item| item.choice(&[("gzip", ())])).count(),
        encoding: source.get("encoding").and_then(encoding),
        disassemblers: source.list("disassemble").filter_map(formats::read).collect(),
        document_type: source.get("document_type").and_then(|item| expression(item, roots, false)),
        schemas: source.entries("schemas").filter_map(schema).collect(),
        validate: source.list("validate").filter_map(|item| expression(item, roots, true)).collect(),
        party: source.section("party").and_then(|table| party(table, roots)),
        map: source
            .entries("map")
            .filter_map(|item| Some((item.key.into(), expression(item, roots, false)?)))
            .collect(),
        time: source.section("time").and_then(|table| time(table, roots)),
        exactly_once: exactly_once(source, roots),
        recoverable: source.bool("recoverable").unwrap_or(false),
        first_match: source.bool("first_match").unwrap_or(false),
        errors_to: source.get("errors_to").and_then(errors_to),
    }
}

fn expression(item: Item<'_>, roots: &[Root], is_condition: bool) -> Option<FieldExpr> {
    let refuse = |error: crate::expr::Error| {
        let recorded = item.problems.error(&item.place_within(error.span), error.refusal.text);
        error.refusal.help.map(|help| recorded.help(help));
    };
    FieldExpr::compile(item.text()?, roots, is_condition).map_err(|errors| errors.into_iter().for_each(refuse)).ok()
}

fn encoding(item: Item<'_>) -> Option<&'static Encoding> {
    Encoding::for_label_no_replacement(item.text()?.as_bytes())
        .or_else(|| item.expected("the name of an encoding", "such as \"utf-8\", \"windows-1252\" or \"shift_jis\""))
}

fn party(table: Section<'_>, roots: &[Root]) -> Option<Party> {
    let parties = || table.entries("table").filter_map(|item| Some((item.key.into(), item.text()?.into()))).collect();
    Some(Party { table: table.has("table").then(parties), key: expression(table.get("key")?, roots, false)? })
}

fn time(table: Section<'_>, roots: &[Root]) -> Option<Time> {
    let zone = |item: Item<'_>| {
        let zone = TimeZone::get(item.text()?).ok();
        zone.or_else(|| item.expected("a time zone that this host knows", "such as \"Europe/Berlin\"; tzdata has them"))
    };
    let format = |item: Item<'_>| match item.text()? {
        format if format.contains('%') => Some(format.to_owned()),
        _ => item.expected("made of % codes", "write it like \"%d.%m.%Y %H:%M:%S\""),
    };
    Some(Time {
        format: table.get("format").and_then(format),
        zone: table.get("zone").and_then(zone).unwrap_or_else(TimeZone::system),
        clock_change: table.choice("clock_change", &[("before", ClockChange::Before), ("after", ClockChange::After)]),
        from: expression(table.get("from")?, roots, false)?,
    })
}

fn errors_to(item: Item<'_>) -> Option<ErrorsTo> {
    let table = if item.is_table() { item.section() } else { None };
    let topic = destination::topic(table.map_or(Some(item), |table| table.get("topic"))?)?;
    Some(ErrorsTo { topic: topic.into(), destination: table.and_then(|table| table.text("to")).map(Into::into) })
}

fn exactly_once(source: Section<'_>, roots: &[Root]) -> Option<ExactlyOnce> {
    let Some(item) = source.get("exactly_once").filter(|item| !item.is_false()) else {
        source.forbid(&["resolver", "resolver_timeout"], "has no effect without `exactly_once`");
        return None;
    };
    let Some(table) = item.is_table().then(|| item.section()).flatten() else {
        return item.bool().map(|_| ExactlyOnce { id: None, history: None, resolver: resolver(source) });
    };
    if table.has("resolver") {
        source.forbid(&["resolver"], "is set twice");
    }
    let history = table.get("history").filter(|item| !item.is_false() && item.as_text() != Some("off"));
    let resolver = resolver(table).or_else(|| resolver(source));
    if let Some(id) = table.get("id").filter(|_| !table.has("history") && resolver.is_none()) {
        id.key_error("ids are compared only with a `history`")
            .help("add history = \"1d\", or as long as a repeat may take");
    }
    let id = table.get("id").and_then(|item| expression(item, roots, false));
    Some(ExactlyOnce { id, history: history.and_then(Item::interval), resolver })
}

fn resolver(table: Section<'_>) -> Option<Resolver> {
    let Some(item) = table.get("resolver") else {
        table.forbid(&["resolver_timeout"], "goes beside `resolver`");
        return None;
    };
    let timeout = table.interval("resolver_timeout").unwrap_or(Duration::from_secs(10));
    destination::command(item).map(|(command, directory)| Resolver { command, directory, timeout })
}
