//! Payload templates, in MiniJinja.

mod callables;
mod digits;
mod escape;
mod filters;
mod limits;
mod nulls;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use minijinja::value::{Enumerator, Object, ObjectRepr, Serde};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};

use super::pattern::Vocabulary;
use crate::expr::{Error, Refusal};
use crate::value::Value;
use digits::LongNumbers;
use escape::{MARK, Syntax};

const NAME: &str = "template";

/// A part of a template's text, and what takes its place before it is compiled. The lines stay as they were.
type Edit = (Range<usize>, String);

#[derive(Debug)]
pub struct Template {
    environment: Box<Environment<'static>>,
    syntax: Syntax,
    /// The variables that it uses.
    names: Vec<String>,
}

impl Template {
    pub fn compile(text: &str, content_type: &str, vocabulary: &Vocabulary) -> Result<Self, Vec<Error>> {
        if let Some(at) = text.find(MARK) {
            return Err(vec![Refusal::new("a template cannot hold a NUL character").at(at..at + 1)]);
        }
        let fault = |error: minijinja::Error| {
            let lines = text.split_inclusive('\n').take(error.line().unwrap_or(1).saturating_sub(1));
            let start: usize = lines.map(str::len).sum();
            let length = text[start..].lines().next().map_or(0, str::len);
            vec![Refusal::new(describe(&error)).at(start..start + length)]
        };
        let mut environment = environment();
        let depth_checks = limits::prepare(text).map_err(|error| vec![error])?;
        let parsed = minijinja::machinery::parse(text, NAME, Default::default()).map_err(fault)?;
        let nodes = tree::nodes(&parsed);
        let (read, set) = tree::names(&nodes);
        let mut errors = callables::unknown(&nodes, &environment, |name| set.contains(name));
        let edits = [nulls::edits(&nodes, text), depth_checks].concat();
        environment.add_template_owned(NAME, edited(text, edits)).map_err(fault)?;
        // The engine knows where a name that is set goes out of scope, but overlooks some that are read.
        let undeclared = environment.get_template(NAME).map_err(fault)?.undeclared_variables(false);
        let own = [("data", true), ("quality", true), ("uuid", true), ("time", true)];
        let own = own.into_iter().chain([("meta", vocabulary.tag), ("active", vocabulary.active)]);
        let known = vocabulary.names().chain(own.filter_map(|(name, known)| known.then_some(name)));
        let (mut names, mut unknown) = (Vec::new(), Vec::new());
        for (name, at) in read {
            let is_own = set.contains(name) && !undeclared.contains(name);
            let is_global = environment.globals().any(|(global, _)| global == name);
            if known.clone().any(|known| known == name) {
                names.push(name.to_owned());
            } else if !is_own && !is_global && errors.binary_search_by_key(&at, |error| error.span.start).is_err() {
                unknown.push(vocabulary.unknown(name).at(at..at + name.len()));
            }
        }
        errors.extend(unknown);
        if errors.is_empty() { Ok(Self { environment, syntax: Syntax::of(content_type), names }) } else { Err(errors) }
    }

    pub fn render(&self, value_of: impl Fn(&str) -> Value) -> Result<String, String> {
        let values: Vec<Value> = self.names.iter().map(|name| value_of(name)).collect();
        let long = LongNumbers::among(&values).map(|long| (digits::VARIABLE, minijinja::Value::from_object(long)));
        let pairs = self.names.iter().map(String::as_str).zip(values.iter().map(convert)).chain(long);
        let template = self.environment.get_template(NAME);
        let marked = template.and_then(|template| template.render(minijinja::Value::from_pairs(pairs)));
        let text = self.syntax.finish(&marked.map_err(|error| describe(&error))?).ok_or(limits::TOO_LONG)?;
        if self.syntax == Syntax::Json {
            serde_json::from_str::<serde::de::IgnoredAny>(&text).map_err(|error| format!("not JSON: {error}"))?;
        }
        Ok(text)
    }
}

fn edited(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(span, _)| span.start);
    let (mut edited, mut copied) = (String::new(), 0);
    for (span, new) in edits {
        edited.extend([&text[copied..span.start], &new]);
        copied = span.end;
    }
    edited + &text[copied..]
}

fn environment() -> Box<Environment<'static>> {
    let mut environment = Environment::new();
    limits::apply(&mut environment);
    nulls::apply(&mut environment);
    filters::apply(&mut environment);
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // With any kind of escaping on, the engine marks captured blocks as safe, and they are not escaped twice.
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.set_formatter(|out, state, value| {
        if value.is_safe() {
            return Ok(write!(out, "{value}")?);
        }
        let json = limits::to_json(state, value)?;
        Ok(write!(out, "{MARK}{json}{MARK}")?)
    });
    Box::new(environment)
}

fn describe(error: &minijinja::Error) -> String {
    let what = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => limits::OUT_OF_FUEL.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    format!("{what}, in line {} of the template", error.line().unwrap_or(1))
}

/// The whole value is converted at once, so that to reach a part of it later takes no time that fuel does not count.
fn convert(value: &Value) -> minijinja::Value {
    match value {
        Value::F32(_) | Value::Float(_) | Value::Digits(_) => value.as_f64().filter(|it| it.is_finite()).into(),
        Value::Array(items) => minijinja::Value::from_object(Items(items.iter().map(convert).collect())),
        Value::Struct(fields) => minijinja::Value::from_object(Fields {
            names: fields.iter().map(|(name, _)| name.clone()).collect(),
            values: fields.iter().rev().map(|(name, value)| (name.clone(), convert(value))).collect(),
        }),
        _ => Serde(value).into(),
    }
}

/// Whether it is an array or a structure that the template was given, and did not build.
fn is_output(value: &minijinja::Value) -> bool {
    value.downcast_object_ref::<Items>().is_some() || value.downcast_object_ref::<Fields>().is_some()
}

#[derive(Debug)]
struct Items(Vec<minijinja::Value>);

impl Object for Items {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        self.0.get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.len())
    }
}

/// A structure whose fields keep their order, which the engine's own maps would sort.
#[derive(Debug)]
struct Fields {
    names: Arc<[Arc<str>]>,
    values: HashMap<Arc<str>, minijinja::Value>,
}

impl Object for Fields {
    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        self.values.get(key.as_str()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let names = self.names.clone();
        Enumerator::Iter(Box::new((0..names.len()).map(move |at| (&names[at]).into())))
    }
}
