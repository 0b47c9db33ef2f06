//! The operations that the command line and the console share, each made of one request or many.

use super::{AskError, Client, Count, Reply, Request, Status, Tapped};
use crate::delivery::{Act, Author, Selection, Step};
use crate::queue::Entry;
use crate::words;

/// Who asks for a change, and why.
pub struct Operator {
    pub who: String,
    pub reason: Option<String>,
}

impl Operator {
    /// Words the act for the history as its command line would.
    pub fn act(&self, count: &Count, force: bool) -> Act {
        let (verb, which, queue) = (count.verb, count.filter(), count.queue);
        let what = format!("{} {which} in {queue}{}", verb.name(), if force { " --force" } else { "" });
        Act { verb, force, author: self.author(what) }
    }

    fn author(&self, what: String) -> Author {
        Author { who: self.who.clone(), what, reason: self.reason.clone() }
    }
}

/// Why `resume` cannot say that delivery goes on.
#[derive(Debug, thiserror::Error)]
pub enum ResumeError {
    #[error(transparent)]
    Ask(#[from] AskError),
    #[error("the hold on {scope} has ended, but {cause}")]
    NotSeen { scope: String, cause: AskError },
    #[error(
        "{scope} has no hold of its own now, but still waits, because all delivery is paused. \
         `plantpost resume {agent}` releases every notification; then pause any that must still wait"
    )]
    AllPaused { scope: String, agent: String },
}

impl Client<'_> {
    pub fn status(&mut self) -> Result<Status, AskError> {
        if let Reply::Status(status) = self.ask(&Request::Status)? {
            Ok(*status)
        } else {
            Err(AskError::UnexpectedAnswer)
        }
    }

    pub fn values(&mut self) -> Result<Vec<Tapped>, AskError> {
        if let Reply::Values(values) = self.ask(&Request::Values)? {
            Ok(values)
        } else {
            Err(AskError::UnexpectedAnswer)
        }
    }

    /// Oldest first.
    pub fn history(&mut self) -> Result<Vec<Entry>, AskError> {
        if let Reply::History(entries) = self.ask(&Request::History)? {
            Ok(entries)
        } else {
            Err(AskError::UnexpectedAnswer)
        }
    }

    /// Holds one notification's messages, or all.
    pub fn pause(&mut self, notification: Option<String>, by: &Operator) -> Result<(), AskError> {
        let author = by.author(format!("pause {}", scope(notification.as_deref())));
        self.ask(&Request::Pause { notification, author }).map(drop)
    }

    /// Returns what was seen afterwards, as lines for the operator. `agent` is how a command line names the agent.
    pub fn resume(
        &mut self,
        notification: Option<String>,
        new_stream: bool,
        by: &Operator,
        agent: &str,
    ) -> Result<Vec<String>, ResumeError> {
        let (before, scope) = (self.status()?.delivery, scope(notification.as_deref()));
        let was_held = match &notification {
            Some(name) => before.held.contains_key(name.as_str()),
            None => before.paused || !before.held.is_empty(),
        };
        let how = if new_stream { ", with new streams," } else { "" };
        let author = by.author(format!("resume{how} {scope}"));
        let reply = self.ask(&Request::Resume { notification: notification.clone(), new_stream, author })?;
        let started = match reply {
            Reply::Resumed { new_streams: count @ 1.. } => Some(format!(
                "started {}; messages that are queued now may repeat, and are marked as redeliveries",
                words::count(count, "new stream")
            )),
            _ => None,
        };

        let after = self.status().map_err(|cause| ResumeError::NotSeen { scope: scope.to_string(), cause })?;
        if after.delivery.paused {
            return Err(ResumeError::AllPaused { scope: scope.to_string(), agent: agent.into() });
        }
        let stopped = after.pid.is_none().then(|| "the agent is not running, so nothing goes until it starts".into());
        let blocked = after.delivery.blocked.iter().map(|it| {
            let advice = it.advice.replace("AGENT", agent);
            format!("delivery to {} still shows as blocked: {}; {advice}", it.destination, it.reason)
        });
        let obstacles = Vec::from_iter(stopped.into_iter().chain(blocked));
        let state = match (was_held, obstacles.is_empty()) {
            (true, true) => Some("is resumed"),
            (true, false) => Some("is no longer paused or suspended"),
            (false, _) if started.is_some() => None,
            (false, _) if new_stream => Some("was not paused or suspended, and no stream was halted"),
            (false, _) => Some("was not paused or suspended"),
        };
        Ok(started.into_iter().chain(state.map(|state| format!("{scope} {state}"))).chain(obstacles).collect())
    }

    /// Lists a selection a step at a time, and moves its cursor. `done` marks the last step.
    pub fn steps(&mut self, selection: &mut Selection) -> impl Iterator<Item = Result<Step, AskError>> {
        let (mut met, mut is_over) = (0, false);
        std::iter::from_fn(move || {
            if std::mem::replace(&mut is_over, true) {
                return None;
            }
            let reply = self.ask(&Request::Select(selection.clone().into(), None));
            Some(reply.and_then(|reply| {
                let Reply::Step(mut step) = reply else { return Err(AskError::UnexpectedAnswer) };
                met += step.matched;
                if step.matched == 0 {
                    // A draining queue loses its first messages between a scan and its step, so reach past them.
                    selection.most = (8 * selection.most).min(Selection::STEP);
                }
                step.done |= met > 0 && met == selection.filter.uuids.len();
                (selection.cursor, is_over) = (step.cursor.clone(), step.done);
                Ok(step)
            }))
        })
    }
}

pub fn scope(notification: Option<&str>) -> String {
    notification.map_or("delivery".into(), |name| format!("delivery of {name}"))
}
