//! A column of a tag list that is no key. To ignore it is safe only if it cannot change what a value means.

use super::content::Content;
use crate::config::closest;

const SCALE: &str =
    "write the factor as `scale`, which multiplies: a value that is to be divided by 10 has the scale 0.1";
const ORDER: &str = "write the byte order as `order`, such as CDAB for swapped words";
const TYPE: &str = "write the data type as `type`, such as i16 for a signed register and u16 for an unsigned one";

/// Parts of headings that tell how a value is to be read, with what to do instead.
const MEANINGS: &[(&str, &str)] = &[
    ("gain factor faktor facteur fattore multipl divisor divide teiler scal skal escala ratio slope coef", SCALE),
    ("resol auflösung aufloesung decimal dezimal nachkomma precision", SCALE),
    (
        "raw span formula formel conversion convert umrechnung bias intercept negate invert",
        "write the conversion as `scale` and `offset`",
    ),
    ("swap endian order reihenfolge bytefolge wortfolge tausch", ORDER),
    ("type datentyp datatyp format signed unsigned vorzeichen encoding codierung kodierung", TYPE),
    ("functioncode funktionscode funccode fc", "write the table into `address`, as in input:7"),
    ("mask bitshift", "pick a bit with `bit`"),
    ("slave unitid", "give each device a source with its `unit`, or list them in `units`"),
];
/// These tell the type only as whole words, since `signal` and `typical` do not.
const TYPE_WORDS: &[&str] = &["typ", "tipo", "sign", "signe", "signo", "segno"];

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
    let is_note = words.iter().any(|word| NOTES.contains(word));
    let is_harmless = !heading.is_empty() && words.iter().all(|word| HARMLESS.contains(word));
    let tells = |count: usize, key| 2 * count > content.filled && (!is_note || absent.contains(&key));
    if tells(content.types, "type") {
        return Verdict::MayChangeValues(TYPE);
    } else if tells(content.orders, "order") {
        return Verdict::MayChangeValues(ORDER);
    } else if content.is_empty() || is_note {
        return Verdict::Harmless;
    }
    let joined = words.concat();
    // Not in the middle of a word, where `operation` has `ratio` and `drawing` has `raw`.
    let is_meant = |part: &str| joined.ends_with(part) || words.iter().any(|word| word.starts_with(part));
    match MEANINGS.iter().find(|(parts, _)| parts.split(' ').any(is_meant)) {
        Some((_, advice)) => Verdict::MayChangeValues(advice),
        None if words.iter().any(|word| TYPE_WORDS.contains(word)) => Verdict::MayChangeValues(TYPE),
        None if is_harmless => Verdict::Harmless,
        None if content.factors > 0 && absent.contains(&"scale") => Verdict::MayChangeValues(SCALE),
        None if content.settings == content.filled => {
            Verdict::MayChangeValues("if it does, write it with the keys of a tag, such as `scale` or `order`")
        }
        None => Verdict::Harmless,
    }
}
