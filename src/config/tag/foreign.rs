//! A column of a tag list that is no key. To ignore it is safe only if it cannot change what a value means.

use crate::config::closest;
use crate::table::Number;

/// Parts of headings that tell how a value is to be read, with what to do instead.
const MEANINGS: &[(&[&str], &str)] = &[
    (
        &[
            "gain",
            "factor",
            "faktor",
            "multipl",
            "divisor",
            "divide",
            "scal",
            "skal",
            "ratio",
            "slope",
            "coef",
            "resol",
            "decimal",
            "precision",
        ],
        "write the factor as `scale`, which multiplies: a value that is to be divided by 10 has the scale 0.1",
    ),
    (
        &["raw", "span", "formula", "conversion", "convert", "bias", "intercept", "negate", "invert"],
        "write the conversion as `scale` and `offset`",
    ),
    (&["swap", "endian", "order"], "write the byte order as `order`, such as CDAB for swapped words"),
    (&["type", "format", "signed", "unsigned", "encoding"], "write the data type as `type`"),
    (&["functioncode", "funccode", "fc"], "write the table into `address`, as in input:7"),
    (&["mask", "bitshift"], "pick a bit with `bit`"),
    (&["slave", "unitid"], "give each device a source with its `unit`, or list them in `units`"),
];

/// A heading with one of these words stands over notes.
const NOTES: &[&str] = &[
    "comment",
    "comments",
    "note",
    "notes",
    "remark",
    "remarks",
    "description",
    "text",
    "label",
    "kommentar",
    "bemerkung",
    "beschreibung",
];
/// A heading of only these words stands over numbers that say nothing of how a value is read.
const HARMLESS: &[&str] = &[
    "no", "nr", "num", "number", "row", "line", "item", "pos", "page", "id", "min", "max", "minimum", "maximum",
    "range", "default", "example", "limit", "version", "revision", "date", "priority", "group", "checked", "tested",
];
const SWITCHES: &[&str] = &["yes", "no", "y", "n", "true", "false", "on", "off", "x", "ja", "nein"];

pub enum Verdict<'a> {
    /// It looks like this key, which the list lacks.
    Misspelt(&'a str),
    /// With what to do instead.
    MayChangeValues(&'static str),
    Harmless,
}

/// `heading` is in lower case, and may be empty. `absent` are the keys that have no column.
pub fn judge<'a>(heading: &str, content: Content, absent: &[&'a str]) -> Verdict<'a> {
    let words: Vec<&str> = heading.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    let is_in_heading = |key: &&str| words.contains(key) || (key.len() > 3 && heading.ends_with(key));
    let like = || closest(heading, absent.iter().copied()).or_else(|| absent.iter().copied().find(is_in_heading));
    if let Some(key) = like().filter(|_| !heading.is_empty()) {
        return Verdict::Misspelt(key);
    }
    if content == Content::Empty || words.iter().any(|word| NOTES.contains(word)) {
        return Verdict::Harmless;
    }
    let joined = words.concat();
    // Not in the middle of a word, where `operation` has `ratio` and `drawing` has `raw`.
    let is_meant = |part: &&str| joined.ends_with(part) || words.iter().any(|word| word.starts_with(part));
    if let Some((_, advice)) = MEANINGS.iter().find(|(parts, _)| parts.iter().any(is_meant)) {
        return Verdict::MayChangeValues(advice);
    }
    let is_harmless = !heading.is_empty() && words.iter().all(|word| HARMLESS.contains(word));
    if content == Content::Settings && !is_harmless {
        return Verdict::MayChangeValues("if it does, write it with the keys of a tag, such as `scale` or `order`");
    }
    Verdict::Harmless
}

/// What a column holds. Of two, the greater describes both.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    Empty,
    /// Only numbers, or yes and no.
    Settings,
    Text,
}

impl Content {
    pub fn of(cell: &str) -> Self {
        let is_number = || ['.', ','].into_iter().any(|mark| Number::parse(cell, mark).is_some());
        match cell {
            "" | "-" | "N/A" | "n/a" => Self::Empty,
            _ if is_number() || SWITCHES.iter().any(|word| word.eq_ignore_ascii_case(cell)) => Self::Settings,
            _ => Self::Text,
        }
    }
}
