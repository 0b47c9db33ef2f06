//! What a file says, as one tree in which every key and value knows its place.

use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{File, Place, Problems, keys};

#[derive(Clone)]
pub struct Node {
    pub place: Place,
    pub data: Data,
}

#[derive(Clone)]
pub enum Data {
    Text(String),
    /// Text that may stand for a number or a Boolean too: a spreadsheet's cell, or a string with a variable.
    Loose(String),
    Bool(bool),
    Integer(i128),
    Float(f64),
    List(Vec<Node>),
    /// In the file's order.
    Table(Vec<Entry>),
    /// Its problem is recorded already, so reading it records no other.
    Invalid,
}

#[derive(Clone)]
pub struct Entry {
    pub key: String,
    /// The key's place.
    pub place: Place,
    pub node: Node,
}

impl Node {
    /// Records each syntax error, and returns what could be read around them.
    pub fn parse(file: &Arc<File>, problems: &Problems) -> Self {
        let (table, errors) = DeTable::parse_recoverable(&file.text);
        let mut lines = std::collections::BTreeSet::new();
        for error in errors.iter().take(Problems::SHOWN) {
            let place = file.place(error.span().unwrap_or(0..0));
            // A line's later errors follow from its first.
            if lines.insert(place.line()) {
                problems
                    .error(&place, error.message())
                    .help(syntax_help(error.message(), &place))
                    .quote_to(quotable(&place));
            }
        }
        Self { place: file.place(0..0), data: convert_table(table.get_ref(), &|span| file.place(span), problems) }
    }

    /// A cell that holds a TOML value, such as `[0, 65535]` or `{ 1 = "running" }`.
    pub fn inline(text: &str, place: &Place, problems: &Problems) -> Option<Self> {
        // Twice what a spreadsheet can hold in a cell.
        let text = Some(text).filter(|text| text.chars().count() <= 1 << 16)?;
        Some(convert(&DeValue::parse(text).ok()?, &|_| place.clone(), problems))
    }

    /// A spreadsheet's row as a table. Each cell comes with its column's key and that heading's place.
    /// The key `meta.text` makes a nested table. Leave empty cells out.
    pub fn row<'a>(place: Place, cells: impl IntoIterator<Item = (&'a str, &'a Place, Node)>) -> Self {
        let mut entries = Vec::new();
        for (key, heading, cell) in cells {
            insert(&mut entries, key, heading, cell);
        }
        Self { place, data: Data::Table(entries) }
    }

    pub fn cell(text: impl Into<String>, place: Place) -> Self {
        Self { place, data: Data::Loose(text.into()) }
    }

    /// The entries of a table. Anything else has none.
    pub fn entries(&self) -> &[Entry] {
        match &self.data {
            Data::Table(entries) => entries,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.key == key)
    }
}

fn insert(entries: &mut Vec<Entry>, key: &str, heading: &Place, cell: Node) {
    let entry = |key: &str, node| Entry { key: key.into(), place: heading.clone(), node };
    let Some((outer, inner)) = key.split_once('.') else { return entries.push(entry(key, cell)) };
    match entries.iter_mut().find(|entry| entry.key == outer).map(|entry| &mut entry.node.data) {
        Some(Data::Table(nested)) => nested.push(entry(inner, cell)),
        _ => {
            let place = cell.place.clone();
            entries.push(entry(outer, Node { place, data: Data::Table(vec![entry(inner, cell)]) }));
        }
    }
}

type Placer<'a> = &'a dyn Fn(std::ops::Range<usize>) -> Place;

fn convert_table(table: &DeTable<'_>, at: Placer<'_>, problems: &Problems) -> Data {
    let entries = table.iter().map(|(key, value)| Entry {
        key: key.get_ref().to_string(),
        place: at(key.span()),
        node: convert(value, at, problems),
    });
    Data::Table(entries.collect())
}

fn convert(value: &Spanned<DeValue<'_>>, at: Placer<'_>, problems: &Problems) -> Node {
    let place = at(value.span());
    let data = match value.get_ref() {
        DeValue::String(text) => Some(Data::Text(text.to_string())),
        DeValue::Datetime(time) => Some(Data::Text(time.to_string())),
        DeValue::Boolean(value) => Some(Data::Bool(*value)),
        DeValue::Integer(digits) => i128::from_str_radix(digits.as_str(), digits.radix()).ok().map(Data::Integer),
        DeValue::Float(digits) => digits.as_str().parse().ok().map(Data::Float),
        DeValue::Array(items) => Some(Data::List(items.iter().map(|item| convert(item, at, problems)).collect())),
        DeValue::Table(table) => Some(convert_table(table, at, problems)),
    };
    let data = data.unwrap_or_else(|| {
        if !problems.has_errors() {
            problems.error(&place, "this number is too large");
        }
        Data::Invalid
    });
    Node { place, data }
}

/// A line that does not parse is quoted whole only if it is a heading or has a key that we know.
fn quotable(place: &Place) -> usize {
    let (start, line) = place.first_line();
    // A line with more signs than this is too wide to be quoted anyway.
    let before_signs = line.split('=').rev().skip(1).take(240);
    let mut keys = before_signs.filter_map(|text| text.trim_end().rsplit([' ', '.', ',', '{']).next());
    let is_known = line.trim_start().starts_with('[') || keys.any(|key| !keys::homes(key).is_empty());
    if is_known { usize::MAX } else { start + line.find('=').map_or(0, |sign| sign + 1) }
}

fn syntax_help(message: &str, place: &Place) -> &'static str {
    let (_, line) = place.first_line();
    if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "this line has a no-break space, as text copied from a web page or a manual may; type its spaces again"
    } else if message.contains("unquoted key") {
        "a name with other characters goes in straight quotes: \"größe\" = ..."
    } else if message.contains("duplicate") {
        "a key or a [table] may stand only once; merge the two, or rename one"
    } else if message.contains("escape") {
        "text with a backslash goes in single quotes: 'C:\\data'"
    } else {
        "each line is [a.table] or key = value, and text, addresses and durations go in straight quotes: \"250ms\""
    }
}
