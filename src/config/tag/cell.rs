//! One cell of a tag list, as people and spreadsheets write it. What could be read two ways is an error.

use crate::config::item::loose_integer;
use crate::config::{Data, Entry, Node, Place, Problems};
use crate::table::{Number, may_be_grouped};

/// `points_may_group` says that a point may stand between thousands in this list.
pub fn node(key: &str, text: &str, place: Place, points_may_group: bool, problems: &Problems) -> Node {
    let data = match key {
        "invalid" | "enum" | "meta" if text.starts_with(['[', '{']) => {
            Node::inline(text, &place, problems).map(|node| node.data).ok_or("this is no valid list or table".into())
        }
        "scale" | "offset" | "deadband" => number(text, points_may_group).map(Data::Loose),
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

/// Takes either decimal mark, as these columns hold only numbers.
fn number(text: &str, points_may_group: bool) -> Result<String, String> {
    let text = text.replace('−', "-");
    let marks: &[char] = if points_may_group { &[',', '.'] } else { &[','] };
    if let Some((whole, rest)) =
        text.split_once(marks).filter(|_| marks.iter().any(|mark| may_be_grouped(&text, *mark)))
    {
        return Err(format!("`{text}` is ambiguous; write {whole}{rest} or {whole}.{rest}0"));
    }
    let number = Number::parse(&text, '.').or_else(|| Number::parse(&text, ','));
    Ok(number.map_or_else(|| text.replacen(',', ".", 1), |number| number.plain()))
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
        let name = name.trim();
        let name = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(name, str::trim);
        Some(Entry { key: number.trim().into(), place: place.clone(), node: Node::cell(name, place.clone()) })
    };
    let entries: Option<_> = text.split(separators).filter(|pair| !pair.trim().is_empty()).map(entry).collect();
    entries.map(Data::Table).ok_or_else(|| "write `enum` like 0=stopped; 1=running".into())
}
