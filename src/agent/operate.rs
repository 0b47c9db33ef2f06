//! The operations that the command line and the console share, each made of one request or many.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::{Client, Reply, Request, Status, Tapped};
use crate::dispatch::{Act, Author, Selection, Step, Verb};
use crate::queue::{Entry, Filter};

/// How long to wait for the exchange of a message that the broker may hold.
const EXCHANGE_PATIENCE: Duration = Duration::from_secs(5);
const UNEXPECTED: &str = "the agent gave an unexpected answer";

/// Who asks for a change, and why.
pub struct Operator {
    pub who: String,
    pub reason: Option<String>,
}

/// How far an act has got.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Applied {
    pub looked_at: usize,
    pub changed: u64,
    /// Left alone, because the broker may hold them.
    pub busy: u64,
    /// Left alone, because the act cannot be applied to them.
    pub refused: u64,
    pub first_refusal: Option<(Uuid, String)>,
}

impl Operator {
    /// Words the act for the history as its command line would.
    pub fn act(&self, verb: Verb, selection: &Selection, force: bool) -> Act {
        let (which, queue) = (describe(&selection.filter), selection.queue);
        let what = format!("{} {which} in {queue}{}", verb.name(), if force { " --force" } else { "" });
        Act { verb, force, author: self.author(what) }
    }

    fn author(&self, what: String) -> Author {
        Author { who: self.who.clone(), what, reason: self.reason.clone() }
    }
}

impl Client<'_> {
    pub fn status(&mut self) -> Result<Status, String> {
        if let Reply::Status(status) = self.ask(&Request::Status)? { Ok(*status) } else { Err(UNEXPECTED.into()) }
    }

    pub fn values(&mut self) -> Result<Vec<Tapped>, String> {
        if let Reply::Values(values) = self.ask(&Request::Values)? { Ok(values) } else { Err(UNEXPECTED.into()) }
    }

    /// Oldest first.
    pub fn history(&mut self) -> Result<Vec<Entry>, String> {
        if let Reply::History(entries) = self.ask(&Request::History)? { Ok(entries) } else { Err(UNEXPECTED.into()) }
    }

    /// Holds one notification's messages, or all.
    pub fn pause(&mut self, notification: Option<String>, by: &Operator) -> Result<(), String> {
        let author = by.author(format!("pause {}", scope(notification.as_deref())));
        self.ask(&Request::Pause { notification, author }).map(drop)
    }

    pub fn resume(&mut self, notification: Option<String>, new_stream: bool, by: &Operator) -> Result<(), String> {
        let how = if new_stream { ", with new streams," } else { "" };
        let author = by.author(format!("resume{how} {}", scope(notification.as_deref())));
        self.ask(&Request::Resume { notification, new_stream, author }).map(drop)
    }

    /// Lists a selection a step at a time, and moves its cursor. `done` marks the last step.
    pub fn steps(&mut self, selection: &mut Selection) -> impl Iterator<Item = Result<Step, String>> {
        self.walk(selection, |selection| Request::Select(selection, None))
    }

    fn walk(
        &mut self,
        selection: &mut Selection,
        request: impl Fn(Box<Selection>) -> Request,
    ) -> impl Iterator<Item = Result<Step, String>> {
        let (mut met, mut is_over) = (0, false);
        std::iter::from_fn(move || {
            if std::mem::replace(&mut is_over, true) {
                return None;
            }
            let reply = self.ask(&request(selection.clone().into()));
            Some(reply.and_then(|reply| {
                let Reply::Step(mut step) = reply else { return Err(UNEXPECTED.into()) };
                met += step.matched;
                if step.matched == 0 {
                    // A draining queue loses its first messages between a scan and its step, so reach past them.
                    selection.most = (8 * selection.most).min(Selection::STEP);
                }
                step.done |= met > 0 && met == selection.filter.uuids.len();
                (selection.cursor, is_over) = (step.cursor, step.done);
                Ok(step)
            }))
        })
    }

    /// Acts on a whole selection, and gives messages that the broker may hold a moment to come free.
    /// `copy` is a corrected document, in Base64.
    pub fn apply(
        &mut self,
        mut selection: Selection,
        act: &Act,
        copy: Option<&str>,
        mut progress: impl FnMut(&Applied),
    ) -> Result<Applied, String> {
        let request = |selection| match copy {
            Some(copy) => Request::Correct(selection, act.clone(), copy.into()),
            None => Request::Select(selection, Some(act.clone())),
        };
        let (from, mut waiting_since) = (selection.cursor.from, Instant::now());
        loop {
            let (mut applied, before) = (Applied::default(), selection.cursor.changed);
            for step in self.walk(&mut selection, request) {
                applied.add(step?);
                progress(&applied);
            }
            if applied.changed > before {
                waiting_since = Instant::now();
            }
            if applied.busy == 0 || !self.is_running() || waiting_since.elapsed() >= EXCHANGE_PATIENCE {
                return Ok(applied);
            }
            std::thread::sleep(Duration::from_millis(100));
            selection.cursor.from = from;
        }
    }
}

impl Applied {
    fn add(&mut self, step: Step) {
        self.looked_at += step.looked_at;
        self.changed = step.cursor.changed;
        self.busy += step.busy.len() as u64;
        self.refused += step.refused.len() as u64;
        self.first_refusal = self.first_refusal.take().or(step.refused.into_iter().next());
    }
}

pub fn scope(notification: Option<&str>) -> String {
    notification.map_or("delivery".into(), |name| format!("delivery of {name}"))
}

fn describe(filter: &Filter) -> String {
    let time = |milliseconds: Option<i64>| Some(Timestamp::from_millisecond(milliseconds?).ok()?.to_string());
    let options = [
        ("--eoio=", filter.eoio.map(|eoio| eoio.to_string())),
        ("--notification ", filter.notification.clone()),
        ("--destination ", filter.destination.clone()),
        ("--topic ", filter.topic.clone()),
        ("--since ", time(filter.since)),
        ("--before ", time(filter.before)),
    ];
    let options = options.into_iter().filter_map(|(option, value)| Some(format!("{option}{}", value?)));
    let words: Vec<String> = filter.uuids.iter().map(Uuid::to_string).chain(options).collect();
    if words.is_empty() { "--all".into() } else { words.join(" ") }
}
