//! Whether a document is new, as far as that can be told without the history.

use serde::Deserialize;

use super::stages::Document;
use super::{ExactlyOnce, Resolver};
use crate::document::{Interchange, Origin};
use crate::expr::fields::follow;
use crate::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    New,
    Duplicate,
    InDoubt,
}

#[derive(Debug, Deserialize)]
pub struct Verdict {
    pub status: Status,
    #[serde(default)]
    pub message: Option<String>,
}

pub enum Check<'a> {
    /// Unless the history has this id.
    New(Option<String>),
    InDoubt(String),
    Ask(&'a Resolver, Question),
}

pub struct Question {
    pub id: Option<String>,
    pub redelivery_count: i64,
}

impl ExactlyOnce {
    pub(super) fn check(&self, document: &Document, interchange: &Interchange, now: jiff::Timestamp) -> Check<'_> {
        let (id, redelivery_count) = (self.id(document, interchange, now), redelivery_count(document, interchange));
        let doubt = match (self.history, &id, redelivery_count) {
            _ if interchange.vouched_for => return Check::New(None),
            (Some(_), Some(_), _) => return Check::New(id),
            (Some(_), None, _) => Some("it has no id to look for in the history".to_owned()),
            (None, _, 0) => return Check::New(None),
            (None, _, 1..) => Some(format!("it may have come before: its redelivery count is {redelivery_count}")),
            (None, _, _) => None,
        };
        match &self.resolver {
            Some(resolver) => Check::Ask(resolver, Question { id, redelivery_count }),
            None => doubt.map_or(Check::New(None), Check::InDoubt),
        }
    }

    fn id(&self, document: &Document, interchange: &Interchange, now: jiff::Timestamp) -> Option<String> {
        let id = match (&self.id, &interchange.origin) {
            (Some(expr), _) => document.evaluate(expr, now).ok(),
            (None, Origin::Mqtt { uuid: Some(uuid), .. }) => Some(Value::Text(uuid.clone())),
            (None, _) => follow(&document.read, &["uuid".into()]).cloned(),
        };
        id.filter(|id| *id != Value::Null).map(|id| id.to_text().into_owned()).filter(|id| !id.is_empty())
    }
}

/// The envelope's count covers the hops before the last, and the DUP flag the last.
fn redelivery_count(document: &Document, interchange: &Interchange) -> i64 {
    let stated = follow(&document.read, &["redelivery_count".into()]).and_then(|count| count.to_text().parse().ok());
    let counts = match interchange.origin {
        Origin::Mqtt { duplicate, redelivery_count, .. } => [stated, redelivery_count, duplicate.map(i64::from)],
        _ => [stated, None, None],
    };
    counts.into_iter().flatten().max().unwrap_or(-1).max(-1)
}
