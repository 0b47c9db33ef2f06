//! One cell of a tag list, as people and spreadsheets write it. What could be read two ways is an error.

use crate::config::item::loose_integer;
use crate::config::{Data, Entry, Node, Place, Problems};
pub use crate::pipeline::bare;
use crate::pipeline::may_be_grouped;

pub fn node(key: &str, text: &str, place: Place, separator: u8, problems: &Problems) -> Node {
    let data = match key {
        "invalid" | "enum" | "meta" if text.starts_with(['[', '{']) => {
            Node::inline(text, &place, problems).map(|node| node.data).ok_or("this is no valid list or table".into())
        }
        "scale" | "offset" | "deadband" => number(text, separator).map(Data::Loose),
        "invalid" => values(text, &place),
        "enum" => names(text, &place),
        _ => Ok(Data::Loose(text.into())),
    };
    let data = data.unwrap_or_else(|message| {
        problems.error(&place, message);
        Data::Invalid
    });
    Node { place, data }
}

/// Takes a decimal comma. A point is a decimal point, except that it may mark thousands where `;` separates cells.
fn number(text: &str, separator: u8) -> Result<String, String> {
    let text = text.replace('−', "-");
    let marks: &[char] = if separator == b';' { &[',', '.'] } else { &[','] };
    if let Some((whole, rest)) =
        text.split_once(marks).filter(|_| marks.iter().any(|mark| may_be_grouped(&text, *mark)))
    {
        return Err(format!("`{text}` is ambiguous; write {whole}{rest} or {whole}.{rest}0"));
    }
    Ok(text.replacen(',', ".", 1))
}

/// `0; 65535`.
fn values(text: &str, place: &Place) -> Result<Data, String> {
    let parts: Vec<&str> = text.split([';', '|', '\n']).flat_map(|part| part.split(", ")).map(str::trim).collect();
    if parts.iter().any(|part| part.contains(',')) {
        return Err(format!("`{text}` is ambiguous; write several values as [0, 65535], and a fraction with a point"));
    }
    Ok(Data::List(parts.iter().filter(|part| !part.is_empty()).map(|part| Node::cell(*part, place.clone())).collect()))
}

/// `0=stopped; 1=running`, or with commas between.
fn names(text: &str, place: &Place) -> Result<Data, String> {
    let starts_pair = |part: &str| part.split_once('=').is_some_and(|(number, _)| loose_integer(number).is_some());
    let separators: &[char] = if text.split(',').all(starts_pair) { &[';', '|', '\n', ','] } else { &[';', '|', '\n'] };
    let entry = |pair: &str| {
        let (number, name) = pair.split_once('=')?;
        Some(Entry { key: number.trim().into(), place: place.clone(), node: Node::cell(bare(name), place.clone()) })
    };
    let entries: Option<_> = text.split(separators).filter(|pair| !pair.trim().is_empty()).map(entry).collect();
    entries.map(Data::Table).ok_or_else(|| "write `enum` like 0=stopped; 1=running".into())
}
