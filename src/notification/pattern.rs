//! Text with `{names}` in it: topics and envelope fields.

use std::borrow::Cow;
use std::sync::Arc;

use super::rules::Output;
use crate::expr::{Error, Refusal};
use crate::mqtt::{LONGEST_STRING, is_forbidden};

/// The names that one notification's topics and templates may use.
pub struct Vocabulary<'a> {
    pub agent: &'a str,
    pub notification: &'a str,
    pub outputs: &'a [Output],
    pub tag: bool,
    pub unit: bool,
    pub active: bool,
}

impl Vocabulary<'_> {
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        let own = [("agent", true), ("notification", true), ("tag", self.tag), ("unit", self.unit)];
        let own = own.into_iter().filter_map(|(name, known)| known.then_some(name));
        self.outputs.iter().filter(|output| !output.spread).map(|output| output.key.as_str()).chain(own)
    }

    pub fn unknown(&self, name: &str) -> Refusal {
        let refusal = Refusal::new(format!("`{name}` is not an output of this notification"));
        match name {
            "tag" => refusal.help("`tag` needs `for_each`"),
            "unit" => refusal.help("`unit` needs `for_each_unit`"),
            _ if self.outputs.iter().any(|output| output.spread) => {
                refusal.help(format!("name it beside the whole document: outputs = [\"doc.*\", \"doc.{name}\"]"))
            }
            _ => refusal.help("add it to `outputs`").suggest(name, self.names()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hole {
    /// A position among the outputs.
    Output(usize),
    Tag,
    Unit,
}

#[derive(Debug)]
pub struct Pattern {
    start: Arc<str>,
    /// Each hole, and the text after it.
    rest: Vec<(Hole, String)>,
    write: fn(&mut String, &str),
}

impl Pattern {
    /// Values go in as they are.
    pub fn text(text: &str, vocabulary: &Vocabulary) -> Result<Self, Vec<Error>> {
        Self::parse(text, vocabulary, String::push_str)
    }

    /// Values are encoded, so that each stays within its level of a valid topic.
    pub fn topic(text: &str, vocabulary: &Vocabulary) -> Result<Self, Vec<Error>> {
        if text.is_empty() || text.len() > LONGEST_STRING {
            return Err(vec![Refusal::new("a topic must have from 1 to 65535 bytes").at(0..0)]);
        }
        if let Some((at, found)) = text.match_indices(|c| matches!(c, '+' | '#') || is_forbidden(c)).next() {
            let refusal = Refusal::new(format!("a topic that is published to cannot hold `{}`", found.escape_debug()));
            return Err(vec![refusal.at(at..at + found.len())]);
        }
        Self::parse(text, vocabulary, encode)
    }

    fn parse(text: &str, vocabulary: &Vocabulary, write: fn(&mut String, &str)) -> Result<Self, Vec<Error>> {
        let (mut start, mut holes, mut errors) = (String::new(), Vec::<(Hole, String)>::new(), Vec::new());
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let at = text.len() - rest.len();
            let literal = holes.last_mut().map_or(&mut start, |(_, after)| after);
            if rest.starts_with("{{") || rest.starts_with("}}") {
                literal.push(first);
                rest = &rest[2..];
            } else if first != '{' {
                literal.push(first);
                rest = &rest[first.len_utf8()..];
            } else if let Some((name, after)) = rest[1..].split_once('}') {
                match (vocabulary.outputs.iter().position(|output| output.key == name && !output.spread), name) {
                    (Some(output), _) => holes.push((Hole::Output(output), String::new())),
                    (None, "agent") => write(literal, vocabulary.agent),
                    (None, "notification") => write(literal, vocabulary.notification),
                    (None, "tag") if vocabulary.tag => holes.push((Hole::Tag, String::new())),
                    (None, "unit") if vocabulary.unit => holes.push((Hole::Unit, String::new())),
                    (None, _) => errors.push(vocabulary.unknown(name).at(at..at + name.len() + 2)),
                }
                rest = after;
            } else {
                errors.push(Refusal::new("this `{` is not closed").help("write a brace itself as `{{`").at(at..at + 1));
                break;
            }
        }
        if errors.is_empty() { Ok(Self { start: start.into(), rest: holes, write }) } else { Err(errors) }
    }

    /// The topic, with `+` for each level that holds a value.
    pub fn filter(&self) -> String {
        let marked = self.rest.iter().fold(self.start.to_string(), |text, (_, after)| text + "+" + after);
        marked.split('/').map(|level| if level.contains('+') { "+" } else { level }).collect::<Vec<_>>().join("/")
    }

    pub fn fill<'a, E>(&self, value: impl Fn(Hole) -> Result<Cow<'a, str>, E>) -> Result<Arc<str>, E> {
        if self.rest.is_empty() {
            return Ok(self.start.clone());
        }
        let mut text = String::with_capacity(self.start.len() + 64);
        text.push_str(&self.start);
        for (hole, after) in &self.rest {
            (self.write)(&mut text, &value(*hole)?);
            text.push_str(after);
        }
        Ok(text.into())
    }
}

fn encode(topic: &mut String, value: &str) {
    for (at, c) in value.char_indices() {
        if matches!(c, '/' | '+' | '#' | '%') || (c == '$' && at == 0) || is_forbidden(c) {
            topic.extend(c.encode_utf8(&mut [0; 4]).bytes().map(percent_encoding::percent_encode_byte));
        } else {
            topic.push(c);
        }
    }
}
