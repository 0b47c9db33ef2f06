//! Refuses a filter with a misspelt name, which would otherwise select nothing and succeed.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AskError, Client, Reply, Request, Settings};
use crate::delivery::Census;
use crate::expr::spelling::closest;
use crate::message::Message;
use crate::queue::Filter;

/// The names that an agent file gives a filter to choose from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Names {
    /// With the sources, whose names their documents bear, and those of the agent's own messages.
    notifications: BTreeSet<Arc<str>>,
    destinations: BTreeSet<Arc<str>>,
}

impl From<&Settings> for Names {
    fn from(Settings { delivery, catalog, .. }: &Settings) -> Self {
        let written = delivery.policies.keys().chain(catalog.sources.iter().map(|source| &source.name)).cloned();
        Self {
            notifications: written.chain([Message::ERRORS.into(), Message::LOST.into()]).collect(),
            destinations: delivery.destinations.iter().map(|destination| destination.name.clone()).collect(),
        }
    }
}

/// Says that there is no such `kind` of thing, and which of `known` may have been meant.
pub(super) fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a Arc<str>>) -> String {
    let help = closest(name, known).map(|nearest| format!("; did you mean `{nearest}`?")).unwrap_or_default();
    format!("the agent has no {kind} {name}{help}")
}

impl Client<'_> {
    /// Each name must be in the agent file, or on a message in any queue. Without a usable file, all pass.
    pub fn check_names(&mut self, Filter { notification, destination, .. }: &Filter) -> Result<(), AskError> {
        if notification.is_none() && destination.is_none() {
            return Ok(());
        }
        let Reply::Names(names) = self.ask(&Request::Names)? else { return Err(AskError::UnexpectedAnswer) };
        let Some(Names { notifications, destinations }) = names else { return Ok(()) };
        let by_notification = Filter { notification: notification.clone(), ..Filter::default() };
        let by_destination = Filter { destination: destination.clone(), ..Filter::default() };
        for (kind, name, known, filter) in [
            ("notification", notification, notifications, by_notification),
            ("destination", destination, destinations, by_destination),
        ] {
            if let Some(name) = name.as_deref().filter(|name| !known.contains(*name))
                && !self.has_any(filter)?
            {
                return Err(AskError::NotDone(unknown(kind, name, &known)));
            }
        }
        Ok(())
    }

    fn has_any(&mut self, filter: Filter) -> Result<bool, AskError> {
        let mut census = Census { filter, ..Census::default() };
        loop {
            let request = Request::Count { census: census.clone().into(), reroute: None };
            let Reply::Counted { step, .. } = self.ask(&request)? else { return Err(AskError::UnexpectedAnswer) };
            match step.next {
                Some(next) if step.runs.is_empty() => {
                    (census.from, census.born_before) = (next, Some(step.born_before))
                }
                _ => return Ok(!step.runs.is_empty()),
            }
        }
    }
}
