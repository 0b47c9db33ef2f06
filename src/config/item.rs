//! One value of a file, read as the type that its key declares.
//!
//! A getter that finds something else records the problem and returns `None`, or nothing to iterate.

use std::fmt::Display;
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;
use std::time::Duration;

use super::{Data, Entry, Keys, Node, Place, Problems, Recorded, Section, Shape};

/// Keeps every deadline within what the clock can add.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

#[derive(Clone, Copy)]
pub struct Item<'a> {
    /// The key, which in a map is the name that the user chose. A list's items have the list's.
    pub key: &'a str,
    pub key_place: &'a Place,
    pub node: &'a Node,
    pub shape: Shape,
    pub problems: &'a Problems,
}

impl<'a> Item<'a> {
    /// For a node that stands in no table, such as a spreadsheet's row.
    pub fn new(key: &'a str, node: &'a Node, shape: Shape, problems: &'a Problems) -> Self {
        Self { key, key_place: &node.place, node, shape, problems }
    }

    pub(super) fn of(entry: &'a Entry, shape: Shape, problems: &'a Problems) -> Self {
        Self { key: &entry.key, key_place: &entry.place, node: &entry.node, shape, problems }
    }

    pub fn place(self) -> &'a Place {
        &self.node.place
    }

    /// The place of some bytes of this string, such as a name in an expression.
    pub fn place_within(self, part: Range<usize>) -> Place {
        self.as_text().map_or_else(|| self.place().clone(), |text| self.place().within(text, part))
    }

    pub fn error(self, message: impl Display) -> Recorded<'a> {
        self.problems.error(self.place(), message)
    }

    pub fn warning(self, message: impl Display) -> Recorded<'a> {
        self.problems.warning(self.place(), message)
    }

    pub fn key_error(self, message: impl Display) -> Recorded<'a> {
        self.problems.error(self.key_place, message)
    }

    /// Records that this is not `what`, as in "a list of tags".
    pub fn expected<T>(self, what: impl Display, help: impl Display) -> Option<T> {
        if !matches!(self.node.data, Data::Invalid) {
            self.error(format_args!("`{}` must be {what}", self.key)).help(help);
        }
        None
    }

    /// Records nothing: for keys with more than one form.
    pub fn as_text(self) -> Option<&'a str> {
        match &self.node.data {
            Data::Text(text) | Data::Loose(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self.node.data, Data::List(_))
    }

    pub fn is_table(self) -> bool {
        matches!(self.node.data, Data::Table(_))
    }

    pub fn is_false(self) -> bool {
        matches!(self.node.data, Data::Bool(false))
    }

    pub fn text(self) -> Option<&'a str> {
        let help = if self.is_list() || self.is_table() { "write one value, in quotes" } else { "put it in quotes" };
        self.as_text().or_else(|| self.expected("text", help))
    }

    /// Text that `parse` accepts. Its error is the problem's message.
    pub fn parse<T, E: Display>(self, parse: impl FnOnce(&'a str) -> Result<T, E>) -> Option<T> {
        parse(self.text()?).map_err(|cause| self.error(cause)).ok()
    }

    pub fn bool(self) -> Option<bool> {
        match &self.node.data {
            Data::Bool(value) => Some(*value),
            Data::Loose(text) => text.trim().to_lowercase().parse().ok(),
            _ => None,
        }
        .or_else(|| self.expected("true or false", "write it in small letters, with no quotes"))
    }

    /// Within the declared range, which `T` must hold.
    pub fn integer<T: TryFrom<i128>>(self) -> Option<T> {
        let range =
            self.shape.find(|shape| if let Shape::Integer(low, high) = shape { Some(low..=high) } else { None });
        let range = range.unwrap_or(i64::MIN..=i64::MAX);
        self.integer_in((*range.start()).into()..=(*range.end()).into())
    }

    pub fn integer_in<T: TryFrom<i128>>(self, range: RangeInclusive<i128>) -> Option<T> {
        let value = match &self.node.data {
            Data::Integer(value) => Some(*value),
            Data::Loose(text) => loose_integer(text),
            _ => None,
        };
        let help = if value.is_some() { "choose one in that range" } else { "write digits alone, with no quotes" };
        let fitting = value.filter(|value| range.contains(value)).and_then(|value| T::try_from(value).ok());
        fitting
            .or_else(|| self.expected(format_args!("a whole number from {} to {}", range.start(), range.end()), help))
    }

    /// Always finite.
    pub fn number(self) -> Option<f64> {
        match &self.node.data {
            Data::Integer(value) => Some(*value as f64),
            Data::Float(value) => Some(*value),
            Data::Loose(text) => text.trim().parse().ok(),
            _ => None,
        }
        .filter(|value: &f64| value.is_finite())
        .or_else(|| self.expected("a number", "write it like 12 or 0.5, with no quotes"))
    }

    /// What the word stands for. `options` names the declared words.
    pub fn choice<T: Clone>(self, options: &[(&str, T)]) -> Option<T> {
        let names = || options.iter().map(|(name, _)| *name);
        let declared = self.shape.find(|shape| if let Shape::Choice(words) = shape { Some(words) } else { None });
        debug_assert!(declared.is_none_or(|words| names().all(|name| words.contains(&name))), "`{}`", self.key);
        let written = self.as_text().map_or_else(|| self.place().written(), str::trim);
        let chosen = options.iter().find(|(name, _)| name.eq_ignore_ascii_case(written));
        if chosen.is_none() && !matches!(self.node.data, Data::Invalid) {
            let all = names().map(|name| format!("\"{name}\"")).collect::<Vec<_>>().join(", ");
            self.error(format_args!("`{}` must be one of {all}", self.key)).suggest(written, names());
        }
        chosen.map(|(_, value)| value.clone())
    }

    /// May be zero.
    pub fn duration(self) -> Option<Duration> {
        match self.as_text().and_then(|text| parse_duration(text.trim())) {
            Some(duration) if duration <= LONGEST => Some(duration),
            Some(_) => self.expected("at most 100 years", "shorten it"),
            None => {
                self.expected("a duration with its unit", "write it like \"250ms\", \"10s\", \"5m\", \"2h\" or \"1d\"")
            }
        }
    }

    /// A duration of at least a millisecond.
    pub fn interval(self) -> Option<Duration> {
        let long_enough = Some(self.duration()?).filter(|duration| *duration >= Duration::from_millis(1));
        long_enough.or_else(|| self.expected("at least \"1ms\"", "lengthen it, or leave the key out"))
    }

    /// In bytes.
    pub fn size(self) -> Option<u64> {
        let with_unit = self.as_text().map(str::trim).filter(|text| text.ends_with(char::is_alphabetic));
        let size = with_unit.and_then(|text| text.parse::<bytesize::ByteSize>().ok()).map(|size| size.as_u64());
        size.or_else(|| self.expected("a size with its unit", "write it like \"512MiB\" or \"4GiB\""))
    }

    /// A relative path starts at the file that holds it.
    pub fn path(self) -> Option<PathBuf> {
        match self.text()? {
            "" => self.expected("a path", "fill it in, or leave the key out"),
            path => Some(self.place().folder().join(path)),
        }
    }

    /// The path of a file that can be read now.
    pub fn file(self) -> Option<PathBuf> {
        let path = self.path()?;
        super::files::open(&path).map_err(|cause| self.unreadable(&cause)).ok().map(|_| path)
    }

    /// Records that the file which this names could not be read.
    pub fn unreadable(self, cause: &std::io::Error) -> Recorded<'a> {
        let path = self.place().folder().join(self.as_text().unwrap_or_default());
        let recorded = self.error(format_args!("cannot read {}: {cause}", path.display()));
        match cause.kind() {
            std::io::ErrorKind::NotFound => {
                recorded.help("a relative path starts at the folder of the file that names it")
            }
            _ => recorded,
        }
    }

    /// A lone value counts as a list of one.
    pub fn list(self) -> impl Iterator<Item = Self> + use<'a> {
        let shape = self.shape.find(|shape| if let Shape::List(inner) = shape { Some(*inner) } else { None });
        let nodes = match &self.node.data {
            Data::List(nodes) => nodes,
            _ => std::slice::from_ref(self.node),
        };
        nodes.iter().map(move |node| Self { node, shape: shape.unwrap_or(Shape::Any), ..self })
    }

    /// The values of a table whose keys the user names, in the file's order.
    pub fn entries(self) -> impl Iterator<Item = Self> + use<'a> {
        let shape = self.shape.find(|shape| if let Shape::Map(inner) = shape { Some(*inner) } else { None });
        let entries = self.table().unwrap_or_default();
        entries.iter().map(move |entry| Self::of(entry, shape.unwrap_or(Shape::Any), self.problems))
    }

    /// Opens a table with its declared keys, and records those that are unknown or missing.
    pub fn section(self) -> Option<Section<'a>> {
        let keys = self.shape.find(|shape| if let Shape::Table(keys) = shape { Some(keys) } else { None });
        self.section_with(keys.expect("the key is declared as a table"))
    }

    pub fn section_with(self, keys: Keys) -> Option<Section<'a>> {
        self.table().map(|_| Section::open(self, keys))
    }

    fn table(self) -> Option<&'a [Entry]> {
        match &self.node.data {
            Data::Table(entries) => Some(entries),
            Data::List(_) => self.expected("a table, not a list", "a table's heading has single brackets and a name"),
            _ => self.expected("a table", format_args!("write {} = {{ key = value, ... }}", self.key)),
        }
    }
}

/// Decimal, or hexadecimal after `0x`.
pub(super) fn loose_integer(text: &str) -> Option<i128> {
    match text.trim().to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => i128::from_str_radix(digits, 16).ok(),
        None => text.trim().parse().ok(),
    }
}

/// Letter case is ignored, so that `5M` is never five months.
fn parse_duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(&text.to_lowercase()).ok()
}
