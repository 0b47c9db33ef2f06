//! Turns dispatch's changes and operators' requests into jobs for the queue, one at a time.
//!
//! This is all that a stopped agent needs to answer a command.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::{CommitTimes, Reply, Request, State, Status};
use crate::change::{Commits, Ticket};
use crate::dispatch::{Act, Dispatch, Selection};
use crate::message::Message;
use crate::notification::Rules;
use crate::queue::{Done, Job, Reading};

pub type Asker = oneshot::Sender<Reply>;

enum Question {
    Select(Box<Selection>, Option<Act>),
    History,
}

pub struct Desk {
    pub dispatch: Dispatch,
    agent: Arc<str>,
    /// `None` if the agent file could not be loaded.
    pub(super) rules: Option<Arc<Rules>>,
    commits: Commits,
    questions: VecDeque<(Question, Asker)>,
    being_read: Option<(Question, Asker)>,
    replies: VecDeque<(Ticket, Reply, Asker)>,
    /// Housekeeping and operators take turns to read.
    swept_last: bool,
}

impl Desk {
    pub fn new(agent: Arc<str>, dispatch: Dispatch, rules: Option<Arc<Rules>>) -> Self {
        let (questions, replies) = (VecDeque::new(), VecDeque::new());
        Self {
            dispatch,
            agent,
            rules,
            commits: Commits::default(),
            questions,
            being_read: None,
            replies,
            swept_last: false,
        }
    }

    pub fn commits(&self) -> Commits {
        self.commits
    }

    /// The status of the agent if it is stopped.
    pub fn status(&self) -> Status {
        let fault = self.dispatch.fault().map(String::from);
        Status {
            agent: self.agent.clone(),
            state: if fault.is_some() { State::Faulty } else { State::Stopped },
            pid: None,
            fault,
            refused_reload: None,
            commits: CommitTimes::default(),
            room: self.dispatch.room(),
            missed: 0,
            delivery: self.dispatch.status(),
            sources: Vec::new(),
            notifications: Vec::new(),
        }
    }

    pub fn handle_request(&mut self, request: Request, asker: Asker) {
        let reply = match request {
            Request::Status => Reply::Status(self.status().into()),
            Request::Values => Reply::Values(Vec::new()),
            Request::Tap => Reply::Refused("the agent is not running".into()),
            Request::Select(selection, act) => {
                return self.questions.push_back((Question::Select(selection, act), asker));
            }
            Request::History => return self.questions.push_back((Question::History, asker)),
            Request::Pause { notification: Some(name), .. } | Request::Resume { notification: Some(name), .. }
                if self.rules.is_some() && !self.dispatch.knows(&name) =>
            {
                Reply::Refused(format!("the agent has no notification {name}"))
            }
            Request::Pause { notification, author } => {
                self.dispatch.pause(notification.as_deref(), author);
                Reply::Done
            }
            Request::Resume { notification, new_stream, author } => {
                self.dispatch.resume(notification.as_deref(), new_stream, author);
                Reply::Done
            }
        };
        self.replies.push_back((self.commits.next(), reply, asker));
    }

    /// Whether an operator waits for a job.
    pub fn is_asked(&self) -> bool {
        !self.questions.is_empty() || !self.replies.is_empty()
    }

    /// Call it only while no job is under way.
    pub fn begin_job(&mut self) -> Job {
        let sweep = self.dispatch.sweep_request().filter(|_| !self.swept_last || self.questions.is_empty());
        self.swept_last = sweep.is_some();
        self.being_read = if self.swept_last { None } else { self.questions.pop_front() };
        self.commits.begin();
        let changes = self.dispatch.begin_commit();
        let reading = match &mut self.being_read {
            Some((Question::Select(selection, _), _)) => Some(Reading::Selection(self.dispatch.scan(selection))),
            Some((Question::History, _)) => Some(Reading::History(())),
            None => sweep.map(Reading::Sweep),
        };
        Job { changes, stored: self.dispatch.stored(), pages: self.dispatch.page_requests(), reading }
    }

    pub fn finish_job(&mut self, done: Done) {
        self.commits.finish();
        self.dispatch.finish_commit(done.pages);
        while let Some((_, reply, asker)) = self.replies.pop_front_if(|(ticket, ..)| self.commits.is_durable(*ticket)) {
            _ = asker.send(reply);
        }
        match (done.reading, self.being_read.take()) {
            (Some(Reading::Sweep(page)), _) => self.dispatch.handle_sweep(page),
            (Some(Reading::History(entries)), Some((_, asker))) => _ = asker.send(Reply::History(entries)),
            (Some(Reading::Selection(found)), Some((Question::Select(selection, None), asker))) => {
                _ = asker.send(Reply::Step(self.dispatch.step(&selection, found, None)));
            }
            (Some(Reading::Selection(found)), Some((Question::Select(selection, Some(act)), asker))) => {
                let rules = self.rules.as_ref().ok_or("the agent file cannot be loaded; see `plantpost check`");
                let step =
                    self.dispatch.step(&selection, found, Some((&act, &|message: &Message| rules?.reroute(message))));
                self.replies.push_back((self.commits.next(), Reply::Step(step), asker));
            }
            _ => {}
        }
    }
}
