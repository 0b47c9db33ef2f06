//! Bad qualities, in words that lead to their fixes.

use std::sync::Arc;

use crate::catalog::TagIndex;
use crate::source::opcua::{Node, Settings};
use crate::value::Quality;

const BAD_TAGS_SHOWN: usize = 10;

/// A problem for each of the first few bad tags.
pub fn explain_bad_tags(
    mut bad: impl Iterator<Item = (TagIndex, Quality)>,
    settings: &Settings,
    namespaces: &[Arc<str>],
) -> Vec<String> {
    let line = |(tag, quality): (TagIndex, Quality)| {
        let tag = &settings.tags[tag];
        format!("tag `{}` is {}", tag.common.name, explain_quality(quality, &tag.node, namespaces))
    };
    let mut lines: Vec<String> = bad.by_ref().take(BAD_TAGS_SHOWN).map(line).collect();
    if bad.next().is_some() {
        lines.push("more tags are bad; `plantpost read` shows them all".into());
    }
    lines
}

/// What a bad quality of `node` means, and what to do about it.
pub fn explain_quality(quality: Quality, node: &Node, namespaces: &[Arc<str>]) -> String {
    let (Quality::Bad(name) | Quality::Uncertain(name)) = quality else { return "Good".into() };
    let advice = match name {
        "BadNodeIdUnknown" | "BadNodeIdInvalid" => {
            format!("the server has no node {node}. Check spelling and letter case against `plantpost browse`")
        }
        "BadNamespaceUnknown" => {
            let known: Vec<String> = namespaces.iter().skip(1).map(|uri| uri.escape_debug().to_string()).collect();
            format!("the server lacks the namespace of {node}. It has {}", known.join(", "))
        }
        "BadAttributeIdInvalid" => format!("{node} is not a variable. `plantpost browse` lists the variables below it"),
        "BadNotReadable" | "BadUserAccessDenied" => format!("this user may not read {node}"),
        "BadTooManyMonitoredItems" => {
            "the server monitors no more nodes. Divide the tags among sources, or set mode = \"poll\"".into()
        }
        "BadDecodingError" => format!("the value of {node} does not fit the server's definition of its structure"),
        "BadDataTypeIdUnknown" => format!("the server has not given the present definition of the structure in {node}"),
        "BadTypeMismatch" => format!("the value of {node} does not suit the tag's `index`, `bit`, `enum` or scaling"),
        "BadIndexRangeNoData" => format!("the array {node} is too short for `index`, which counts from 0"),
        _ => return name.into(),
    };
    format!("{name}: {advice}")
}
