//! `disassemble`: the formats that a source's interchanges may have.

use std::collections::HashSet;

use super::some_texts;
use crate::config::{Item, Key, Section, Shape};
use crate::pipeline::{Csv, Disassembler};

pub const NAMES: &[&str] = &["json", "jsonl", "xml", "csv"];

pub const SHAPE: Shape = Shape::List(&Shape::Either(&[
    Shape::Choice(NAMES),
    Shape::Table(&[&[
        Key::new("format", Shape::Choice(NAMES), "How the text is divided into documents.").required(),
        Key::new("envelope", Shape::Text, "The JSON array, or the XML element, that holds the documents."),
        Key::new("delimiter", Shape::Text, "What stands between CSV cells. By default it is told from the text."),
        Key::new(
            "decimal",
            Shape::Choice(&[".", ","]),
            "The decimal mark of CSV. By default it is told from the text.",
        ),
        Key::new(
            "skip_lines",
            Shape::Integer(0, 1_000_000),
            "The lines above the heading of CSV. By default they are told from the text.",
        ),
        Key::new("columns", Shape::List(&Shape::Text), "The names of the columns, for CSV that has no heading."),
    ]]),
]));

pub fn name(disassembler: &Disassembler) -> &'static str {
    match disassembler {
        Disassembler::Json { .. } => "json",
        Disassembler::JsonLines => "jsonl",
        Disassembler::Xml { .. } => "xml",
        Disassembler::Csv(_) => "csv",
    }
}

pub fn read(item: Item<'_>) -> Option<Disassembler> {
    let table = if item.is_table() { Some(item.section()?) } else { None };
    let envelope = table.and_then(|table| table.text("envelope")).map(String::from);
    let all = [
        Disassembler::Json { envelope: envelope.clone() },
        Disassembler::JsonLines,
        Disassembler::Xml { envelope },
        Disassembler::Csv(table.map(csv).unwrap_or_default()),
    ];
    let chosen = table.map_or(Some(item), |table| table.get("format"))?.choice(&all.map(|it| (name(&it), it)))?;
    let unused: &[&str] = match chosen {
        Disassembler::Csv(_) => &["envelope"],
        Disassembler::JsonLines => &["envelope", "delimiter", "decimal", "skip_lines", "columns"],
        Disassembler::Json { .. } | Disassembler::Xml { .. } => &["delimiter", "decimal", "skip_lines", "columns"],
    };
    table.inspect(|table| table.forbid(unused, format_args!("has no effect with the format \"{}\"", name(&chosen))));
    Some(chosen)
}

fn csv(table: Section<'_>) -> Csv {
    let delimiter = |item: Item<'_>| match item.text()?.as_bytes() {
        [byte] if !b"\"\r\n".contains(byte) => Some(*byte),
        _ => item.expected("one character", r#"write it like ";" or "\t""#),
    };
    let columns = |item: Item<'_>| {
        let (names, mut distinct) = (some_texts(item, |_| Ok(())), HashSet::new());
        if let Some(name) = names.iter().find(|name| !name.is_empty() && !distinct.insert(*name)) {
            item.error(format_args!("two columns are named `{name}`"));
        }
        names
    };
    Csv {
        delimiter: table.get("delimiter").and_then(delimiter),
        decimal_comma: table.choice("decimal", &[(".", false), (",", true)]),
        skip_lines: table.integer("skip_lines"),
        columns: table.get("columns").map(columns),
    }
}
