//! `${NAME}` and `${NAME:-default}` in strings. `$${` is a plain `${`.

use std::ops::Range;

use super::{Data, Node, Place, Problems};

/// Looks a variable up by name.
#[derive(Clone, Copy)]
pub struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<String>);

struct Reference<'a> {
    span: Range<usize>,
    name: &'a str,
    default: Option<&'a str>,
}

impl Variables<'_> {
    pub const ENVIRONMENT: Variables<'static> = Variables(&|name| std::env::var(name).ok());

    pub(super) fn expand(self, node: &mut Node, problems: &Problems) {
        match &mut node.data {
            Data::Text(text) if text.contains("${") => node.data = self.expand_text(text, &node.place, problems),
            Data::List(items) => items.iter_mut().for_each(|item| self.expand(item, problems)),
            Data::Table(entries) => entries.iter_mut().for_each(|entry| self.expand(&mut entry.node, problems)),
            _ => {}
        }
    }

    fn expand_text(self, text: &str, place: &Place, problems: &Problems) -> Data {
        let (mut expanded, mut copied, mut whole) = (String::new(), 0, true);
        for Reference { span, name, default } in references(text) {
            if text[copied..span.start].ends_with('$') {
                expanded += &text[copied..span.start - 1];
                copied = span.start;
                continue;
            }
            expanded += &text[copied..span.start];
            copied = span.end;
            let value = (self.0)(name).filter(|value| default.is_none() || !value.is_empty());
            match value.as_deref().or(default) {
                Some(value) => expanded += value,
                None => {
                    whole = false;
                    problems
                        .error(&place.within(text, span), format_args!("the variable `{name}` is not set"))
                        .help(format_args!("set it in the environment, or give a default: ${{{name}:-default}}"));
                }
            }
        }
        if whole { Data::Loose(expanded + &text[copied..]) } else { Data::Invalid }
    }

    /// Puts `${NAME}` back wherever `message` quotes a variable that is written at `place`.
    pub(super) fn conceal(self, message: &str, place: &Place) -> String {
        references(place.written()).fold(message.to_owned(), |message, Reference { name, .. }| {
            let value = (self.0)(name).filter(|value| !value.is_empty());
            value.map_or_else(|| message.clone(), |value| replace_word(&message, &value, &format!("${{{name}}}")))
        })
    }
}

/// The variables that a text uses.
pub(super) fn names(text: &str) -> impl Iterator<Item = &str> {
    references(text).filter(|it| !text[..it.span.start].ends_with('$')).map(|it| it.name)
}

fn references(text: &str) -> impl Iterator<Item = Reference<'_>> {
    text.match_indices("${").filter_map(|(start, _)| {
        let rest = &text[start + 2..];
        let inside = &rest[..rest.find(['}', '$']).filter(|end| rest[*end..].starts_with('}'))?];
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_name.then_some(Reference { span: start..start + inside.len() + 3, name, default })
    })
}

/// A short value such as `a` is left alone where it is only a part of a word.
fn replace_word(text: &str, word: &str, with: &str) -> String {
    let (mut replaced, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        let joined = text[..start].ends_with(char::is_alphanumeric) || text[end..].starts_with(char::is_alphanumeric);
        if word.len() > 3 || !joined {
            replaced = replaced + &text[copied..start] + with;
            copied = end;
        }
    }
    replaced + &text[copied..]
}
