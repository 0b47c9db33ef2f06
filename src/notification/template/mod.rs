//! Payload templates. Every value is escaped for the content type and for where it stands.
//!
//! The template engine does not tell its formatter whether a value stands inside quotes. So values
//! are first written as JSON between two marks, and a second pass puts them in their final form.

use std::borrow::Cow;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};

use super::pattern::Vocabulary;
use crate::expr::{Error, Refusal};
use crate::value::Value;

/// JSON never holds this character unescaped.
const MARK: char = '\0';
const NAME: &str = "template";

#[derive(Debug)]
pub struct Template {
    environment: Box<Environment<'static>>,
    syntax: Syntax,
    /// The variables that it uses.
    names: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Syntax {
    Json,
    Xml,
    Csv,
    UrlEncoded,
    Plain,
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
        environment.add_template_owned(NAME, text.to_owned()).map_err(fault)?;
        let mut names = Vec::from_iter(environment.get_template(NAME).map_err(fault)?.undeclared_variables(false));
        names.sort();
        let own = [("data", true), ("quality", true), ("uuid", true), ("time", true)];
        let own = own.into_iter().chain([("meta", vocabulary.tag), ("active", vocabulary.active)]);
        let known = vocabulary.names().chain(own.filter_map(|(name, known)| known.then_some(name)));
        let is_known = |name: &str| known.clone().any(|known| known == name);
        names.retain(|name| is_known(name) || environment.globals().all(|(global, _)| global != name));
        let unknown = names.iter().filter(|name| !is_known(name)).map(|name| {
            let at = text.find(name.as_str()).unwrap_or(0);
            vocabulary.unknown(name).at(at..at + name.len())
        });
        match unknown.collect::<Vec<_>>() {
            errors if errors.is_empty() => Ok(Self { environment, syntax: Syntax::of(content_type), names }),
            errors => Err(errors),
        }
    }

    pub fn render(&self, value_of: impl Fn(&str) -> Value) -> Result<String, String> {
        let pairs = self.names.iter().map(|name| (name.as_str(), convert(&value_of(name))));
        let template = self.environment.get_template(NAME);
        let marked = template.and_then(|template| template.render(minijinja::Value::from_pairs(pairs)));
        let text = self.syntax.finish(&marked.map_err(|error| describe(&error))?);
        if self.syntax == Syntax::Json {
            serde_json::from_str::<serde::de::IgnoredAny>(&text).map_err(|error| format!("not JSON: {error}"))?;
        }
        Ok(text)
    }
}

fn environment() -> Box<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // With any kind of escaping on, the engine marks captured blocks as safe, and they are not escaped twice.
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.set_formatter(|out, _, value| {
        if value.is_safe() {
            return Ok(write!(out, "{value}")?);
        }
        let json = serde_json::to_string(value)
            .map_err(|error| minijinja::Error::new(ErrorKind::InvalidOperation, error.to_string()))?;
        Ok(write!(out, "{MARK}{json}{MARK}")?)
    });
    Box::new(environment)
}

fn describe(error: &minijinja::Error) -> String {
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    format!("{}{detail}, in line {} of the template", error.kind(), error.line().unwrap_or(1))
}

fn convert(value: &Value) -> minijinja::Value {
    match value {
        Value::F32(_) => value.as_f64().into(),
        Value::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Value::Struct(fields) => minijinja::Value::from_object(Fields(fields.clone())),
        _ => Serde(value).into(),
    }
}

/// A structure whose fields keep their order, which the engine's own maps would sort.
#[derive(Debug)]
struct Fields(std::sync::Arc<[(std::sync::Arc<str>, Value)]>);

impl minijinja::value::Object for Fields {
    fn get_value(self: &std::sync::Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        self.0.iter().find(|(name, _)| key.as_str() == Some(name)).map(|(_, value)| convert(value))
    }

    fn enumerate(self: &std::sync::Arc<Self>) -> minijinja::value::Enumerator {
        minijinja::value::Enumerator::Values(self.0.iter().map(|(name, _)| name.into()).collect())
    }
}

impl Syntax {
    fn of(content_type: &str) -> Self {
        let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        match essence.rsplit(['/', '+']).next() {
            Some("json") => Self::Json,
            Some("xml" | "html") => Self::Xml,
            Some("csv" | "tab-separated-values") => Self::Csv,
            Some("x-www-form-urlencoded") => Self::UrlEncoded,
            _ => Self::Plain,
        }
    }

    fn finish(self, marked: &str) -> String {
        let mut out = String::with_capacity(marked.len());
        let (mut quoted, mut escaped) = (false, false);
        for (index, piece) in marked.split(MARK).enumerate() {
            if index % 2 == 1 {
                self.write(&mut out, piece, quoted);
                continue;
            }
            for c in piece.chars() {
                quoted ^= c == '"' && !escaped;
                escaped = self == Self::Json && c == '\\' && !escaped;
            }
            out.push_str(piece);
        }
        out
    }

    fn write(self, out: &mut String, json: &str, quoted: bool) {
        let string = serde_json::from_str::<String>(json).ok();
        let text = string.as_deref().unwrap_or(if json == "null" { "" } else { json });
        match self {
            Self::Json if quoted => {
                let json = Value::Text(text.into()).to_json();
                out.push_str(&json[1..json.len() - 1]);
            }
            Self::Json => out.push_str(json),
            Self::Xml => text.chars().for_each(|c| write_xml(out, c)),
            Self::Csv => write_cell(out, text, string.is_some(), quoted),
            Self::UrlEncoded => out.extend(url::form_urlencoded::byte_serialize(text.as_bytes())),
            Self::Plain => out.push_str(text),
        }
    }
}

fn write_xml(out: &mut String, c: char) {
    match c {
        '&' => out.push_str("&amp;"),
        '<' => out.push_str("&lt;"),
        '>' => out.push_str("&gt;"),
        '"' => out.push_str("&quot;"),
        // In an attribute, a parser would turn plain white space into spaces.
        '\'' | '\t' | '\n' | '\r' => out.push_str(&format!("&#{};", u32::from(c))),
        // XML 1.0 has no way to write these.
        '\0'..' ' | '\u{FFFE}' | '\u{FFFF}' => out.push(char::REPLACEMENT_CHARACTER),
        _ => out.push(c),
    }
}

fn write_cell(out: &mut String, text: &str, is_text: bool, quoted: bool) {
    const BOUNDS: [char; 6] = [',', ';', '\t', '"', '\r', '\n'];
    // A spreadsheet would run such a cell as a formula.
    let formula = is_text && text.starts_with(['=', '+', '-', '@']) && (out.is_empty() || out.ends_with(BOUNDS));
    let text = if formula { Cow::Owned(format!("'{text}")) } else { Cow::Borrowed(text) };
    let quote = if !quoted && text.contains(BOUNDS) { "\"" } else { "" };
    out.extend([quote, &text.replace('"', "\"\""), quote]);
}
