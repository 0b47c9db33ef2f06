//! A user's test of the notifications: values go in, time passes, and messages are compared.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value as Json};

use super::{Bench, Rules, full_name};
use crate::catalog::TagId;
use crate::clock::Now;
use crate::document::{Origin, Part};
use crate::message::{Form, Message};
use crate::value::{Reading, Value};
use crate::words;

#[derive(Debug)]
pub struct Case {
    pub name: String,
    /// Only the messages of these are compared. Empty means all.
    pub notifications: Vec<String>,
    pub steps: Vec<Step>,
}

/// What is given happens in the order of the fields.
#[derive(Debug)]
pub struct Step {
    pub restart: bool,
    pub changes: Vec<(TagId, Reading)>,
    pub documents: Vec<Feed>,
    pub wait: Duration,
    /// All the messages of the step, in order. Each has some of the keys of [`describe`].
    pub expect: Option<Vec<Json>>,
    /// What acknowledge tags hold afterwards.
    pub acknowledged: Vec<(TagId, Value)>,
    /// How many interchanges, documents or parts are suspended, put in doubt or expired. By default, none.
    pub set_aside: usize,
}

/// One interchange for one source.
#[derive(Debug)]
pub struct Feed {
    pub source: Arc<str>,
    pub origin: Origin,
    pub bytes: Vec<u8>,
}

/// The pipelines and joins, which stand above notifications.
pub trait Documents {
    /// Lets all happen that is due by `now`, and all that comes of these.
    fn pass(&mut self, parts: Vec<Part>, feeds: &[Feed], now: Now) -> Result<Passed, String>;
}

pub struct Passed {
    pub messages: Vec<Message>,
    /// The reason of each.
    pub set_aside: Vec<String>,
}

/// The first step that went otherwise than expected.
#[derive(Debug, PartialEq)]
pub struct Mismatch {
    pub step: usize,
    pub what: String,
    pub expected: Vec<Json>,
    pub actual: Vec<Json>,
    /// What held notifications up at the time.
    pub problems: Vec<String>,
}

impl Case {
    pub fn run(&self, rules: &Arc<Rules>, documents: &mut dyn Documents, now: Now) -> Result<(), Mismatch> {
        let mut bench = Bench::new(rules.clone(), now);
        for (index, step) in self.steps.iter().enumerate() {
            self.take(step, rules, &mut bench, documents).map_err(|mismatch| {
                let problems = bench.notifier.problems().into_iter().filter(|(name, _)| self.covers(name));
                let problems = problems.map(|(name, problem)| format!("{name}: {problem}")).collect();
                Mismatch { step: index, problems, ..mismatch }
            })?;
        }
        Ok(())
    }

    fn covers(&self, notification: &str) -> bool {
        self.notifications.is_empty() || self.notifications.iter().any(|name| name == notification)
    }

    fn take(
        &self,
        step: &Step,
        rules: &Arc<Rules>,
        bench: &mut Bench,
        documents: &mut dyn Documents,
    ) -> Result<(), Mismatch> {
        if step.restart {
            bench.restart(rules.clone(), &step.changes);
        } else {
            bench.poll(&step.changes);
        }
        let (mut messages, mut set_aside) = (Vec::new(), Vec::new());
        for (wait, feeds) in [(Duration::ZERO, &step.documents[..]), (step.wait, &[])] {
            let passed = bench.wait(wait).and_then(|()| documents.pass(bench.notifier.take_parts(), feeds, bench.now));
            let passed = passed.map_err(|what| mismatch(what, Vec::new(), Vec::new()))?;
            messages.extend(bench.take_messages().into_iter().chain(passed.messages));
            set_aside.extend(passed.set_aside);
        }
        if set_aside.len() != step.set_aside {
            let why = set_aside.first().map(|reason| format!(": {reason}")).unwrap_or_default();
            let what = format!("`set_aside` is {}, not {}{why}", set_aside.len(), step.set_aside);
            return Err(mismatch(what, Vec::new(), Vec::new()));
        }
        if let Some(expected) = &step.expect {
            let covered = messages.iter().filter(|message| self.covers(&message.notification));
            let actual: Vec<Json> = covered.map(describe).collect();
            if let Some(what) = compare(expected, &actual) {
                return Err(mismatch(what, expected.clone(), actual));
            }
        }
        for (id, expected) in &step.acknowledged {
            let (expected, actual) = (expected.to_json_value(), bench.handshake_tag(*id).value.to_json_value());
            if let Some(what) = difference(&full_name(&rules.catalog, *id), &expected, Some(&actual)) {
                return Err(mismatch(what, Vec::new(), Vec::new()));
            }
        }
        Ok(())
    }
}

fn mismatch(what: String, expected: Vec<Json>, actual: Vec<Json>) -> Mismatch {
    Mismatch { step: 0, what, expected, actual, problems: Vec::new() }
}

fn parse(json: &str) -> Json {
    serde_json::from_str(json).unwrap_or_default()
}

/// What a test can say of a message.
fn describe(message: &Message) -> Json {
    let mut described = Map::new();
    let mut add = |key: &str, value: Json| described.insert(key.to_owned(), value);
    add("notification", (*message.notification).into());
    add("to", (*message.route.destination).into());
    add("topic", (*message.route.topic).into());
    match message.form {
        Form::Template { .. } => add("payload", message.content.as_str().into()),
        Form::Envelope | Form::Data => add("data", parse(&message.content)),
    };
    let (quality, envelope): (Map<_, _>, Map<_, _>) =
        message.fields.iter().map(|(name, json)| (name.clone(), parse(json))).partition(|(name, _)| name == "quality");
    described.extend(quality);
    described.extend((!envelope.is_empty()).then(|| ("envelope".to_owned(), envelope.into())));
    described.into()
}

fn compare(expected: &[Json], actual: &[Json]) -> Option<String> {
    if expected.len() != actual.len() {
        return Some(format!("expected {}, got {}", words::count(expected.len() as u64, "message"), actual.len()));
    }
    expected.iter().zip(actual).enumerate().find_map(|(index, (expected, actual))| {
        Some(format!("in message {}, {}", index + 1, difference("", expected, Some(actual))?))
    })
}

/// Keys that `expected` leaves out are not compared.
fn difference(path: &str, expected: &Json, actual: Option<&Json>) -> Option<String> {
    match (expected, actual) {
        (Json::Object(expected), Some(Json::Object(actual))) => expected.iter().find_map(|(key, expected)| {
            difference(format!("{path}.{key}").trim_start_matches('.'), expected, actual.get(key))
        }),
        (_, Some(actual)) if same(expected, actual) => None,
        (_, Some(actual)) => Some(format!("`{path}` is {actual}, not {expected}")),
        (_, None) => Some(format!("`{path}` is missing")),
    }
}

/// 5 is 5.0, and 0.1 + 0.2 is 0.3. Two integers are compared exactly.
fn same(expected: &Json, actual: &Json) -> bool {
    match (expected, actual) {
        (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 1e-12 * a.abs().max(b.abs()))
        }
        (Json::Array(a), Json::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| difference("", a, Some(b)).is_none())
        }
        _ => expected == actual,
    }
}
