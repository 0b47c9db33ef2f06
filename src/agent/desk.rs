//! Turns dispatch's changes and operators' requests into jobs for the queue, one at a time.
//!
//! This is all that a stopped agent needs to answer a command.

use std::collections::VecDeque;
use std::sync::Arc;

use base64::Engine as _;
use tokio::sync::oneshot;

use super::tap::Tap;
use super::{CommitTimes, Outline, Reply, Request, Settings, State, Status};
use crate::change::{Commits, Ticket};
use crate::dispatch::{Act, Census, Dispatch, Means, Selection};
use crate::inbox::{Inbox, Plan};
use crate::message::{Message, Route};
use crate::notification::Rules;
use crate::queue::{Done, Job, Reading};

pub type Asker = oneshot::Sender<Reply>;

enum Question {
    /// The bytes are a corrected copy.
    Select(Box<Selection>, Option<Act>, Option<Vec<u8>>),
    Count {
        census: Box<Census>,
        is_reroute: bool,
    },
    History,
}

pub struct Desk {
    pub dispatch: Dispatch,
    pub inbox: Inbox,
    agent: Arc<str>,
    /// `None` if the agent file could not be loaded.
    rules: Option<Arc<Rules>>,
    outline: Outline,
    commits: Commits,
    questions: VecDeque<(Question, Asker)>,
    being_read: Option<(Question, Asker)>,
    replies: VecDeque<(Ticket, Reply, Asker)>,
    /// Housekeeping, operators and the inbox take turns to read.
    last_reader: usize,
}

/// What it takes to reroute messages and to run pipelines.
pub struct Setup<'a> {
    pub settings: &'a Settings,
    pub queue_id: u64,
    /// It must differ from run to run, as uuids come from it.
    pub seed: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Sweep,
    Operator,
    Inbox,
}

impl From<&Settings> for Plan {
    fn from(settings: &Settings) -> Self {
        let sources = settings.sources.iter().zip(&settings.catalog.sources).enumerate();
        let taken = sources.filter(|(_, (source, _))| source.has_takers);
        let sources =
            taken.filter_map(|(index, (source, info))| Some((info.name.clone(), (index, source.settings.pipeline()?))));
        Self { rules: settings.rules.clone(), sources: sources.collect() }
    }
}

impl Desk {
    pub fn new(agent: Arc<str>, dispatch: Dispatch, setup: Option<Setup<'_>>) -> Self {
        let settings = setup.as_ref().map(|setup| setup.settings);
        let (queue_id, seed) = setup.map_or((0, 0), |setup| (setup.queue_id, setup.seed));
        let mut inbox = Inbox::new(settings.map(Plan::from).unwrap_or_default(), &dispatch, queue_id, seed);
        if settings.is_none_or(|settings| settings.outline.guessed.is_some()) {
            inbox.stop();
        }
        let (questions, replies) = (VecDeque::new(), VecDeque::new());
        Self {
            dispatch,
            inbox,
            agent,
            rules: settings.map(|settings| settings.rules.clone()),
            outline: settings.map(|settings| settings.outline.clone()).unwrap_or_default(),
            commits: Commits::default(),
            questions,
            being_read: None,
            replies,
            last_reader: 0,
        }
    }

    pub fn reload(&mut self, settings: &Settings) {
        self.rules = Some(settings.rules.clone());
        self.outline = settings.outline.clone();
        self.inbox.reload(settings.into(), &self.dispatch);
    }

    /// Queues the messages that documents and joins have made.
    pub(super) fn collect(&mut self, tap: &Tap) {
        for message in self.inbox.take_messages() {
            tap.message(&self.agent, &message);
            self.dispatch.enqueue_late(message);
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

    /// The rules that give messages their routes, if they are surely the agent's own.
    fn routing_rules(&self) -> Result<Arc<Rules>, String> {
        if let Some(name) = &self.outline.guessed {
            return Err(format!(
                "the agent's own value of the variable {name} is not known here. Pause the agent and \
                 start it, or set {name} for this command; an empty value means the default"
            ));
        }
        self.rules.clone().ok_or_else(|| "the agent file cannot be loaded; see `plantpost check`".into())
    }

    fn router(&self) -> impl Fn(&Message) -> Result<Route, String> + use<> {
        let rules = self.routing_rules();
        move |message| rules.as_ref()?.reroute(message)
    }

    fn check(&self, request: &Request) -> Result<(), String> {
        match request {
            Request::Select(selection, _) | Request::Correct(selection, ..) => selection.filter.check(),
            Request::Count { census, reroute: None } => census.filter.check(),
            Request::Count { census, reroute: Some(written) } => {
                self.routing_rules()?;
                if *written != self.outline.written {
                    return Err("the agent file has changed since the agent loaded it, so messages would get its old \
                                routes. First reload the agent, or stop it if it refuses the reload"
                        .into());
                }
                census.filter.check()
            }
            _ => Ok(()),
        }
    }

    pub fn handle_request(&mut self, request: Request, asker: Asker) {
        let reply = match request {
            _ if let Err(why) = self.check(&request) => Reply::Refused(why),
            Request::Status => Reply::Status(self.status().into()),
            Request::Values => Reply::Values(Vec::new()),
            Request::Tap => Reply::Refused("the agent is not running".into()),
            Request::Select(selection, act) => {
                return self.questions.push_back((Question::Select(selection, act, None), asker));
            }
            Request::Correct(selection, act, file) => match base64::prelude::BASE64_STANDARD.decode(file) {
                Ok(file) => {
                    return self.questions.push_back((Question::Select(selection, Some(act), Some(file)), asker));
                }
                Err(cause) => Reply::Refused(cause.to_string()),
            },
            Request::Count { census, reroute } => {
                return self.questions.push_back((Question::Count { census, is_reroute: reroute.is_some() }, asker));
            }
            Request::Record(author, count) => {
                self.dispatch.record_act(None, author, count);
                Reply::Done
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
        self.collect(&Tap::default());
        let sweep = self.dispatch.sweep_request();
        let reader = self.next_reader(sweep.is_some());
        self.being_read = self.questions.pop_front_if(|_| reader == Some(Reader::Operator));
        self.commits.begin();
        let changes = self.dispatch.begin_commit();
        let reading = match &mut self.being_read {
            Some((Question::Select(selection, ..), _)) => Some(Reading::Selection(self.dispatch.scan(selection))),
            Some((Question::Count { census, .. }, _)) => Some(Reading::Selection(self.dispatch.census_scan(census))),
            Some((Question::History, _)) => Some(Reading::History(())),
            None if reader == Some(Reader::Inbox) => self.inbox.ask(&self.dispatch).map(Reading::Documents),
            None => sweep.map(Reading::Sweep),
        };
        Job { changes, pages: self.dispatch.page_requests(), reading }
    }

    fn next_reader(&mut self, sweeps: bool) -> Option<Reader> {
        let readers = [
            (Reader::Sweep, sweeps),
            (Reader::Operator, !self.questions.is_empty()),
            (Reader::Inbox, self.inbox.wants_reading(&self.dispatch)),
        ];
        self.last_reader =
            (1..=readers.len()).map(|it| (self.last_reader + it) % readers.len()).find(|it| readers[*it].1)?;
        Some(readers[self.last_reader].0)
    }

    pub fn finish_job(&mut self, done: Done) {
        self.commits.finish();
        self.dispatch.finish_commit(done.pages);
        while let Some((_, reply, asker)) = self.replies.pop_front_if(|(ticket, ..)| self.commits.is_durable(*ticket)) {
            _ = asker.send(reply);
        }
        match (done.reading, self.being_read.take()) {
            (Some(Reading::Sweep(page)), _) => self.dispatch.handle_sweep(page),
            (Some(Reading::Documents(answer)), _) => self.inbox.handle_answer(answer, &mut self.dispatch),
            (Some(Reading::History(entries)), Some((_, asker))) => _ = asker.send(Reply::History(entries)),
            (Some(Reading::Selection(found)), Some((Question::Select(selection, None, _), asker))) => {
                _ = asker.send(Reply::Step(self.dispatch.step(&selection, found, None)));
            }
            (Some(Reading::Selection(found)), Some((Question::Count { census, is_reroute }, asker))) => {
                let router = self.router();
                let step = self.dispatch.census_step(&census, found, is_reroute.then_some(&router));
                _ = asker.send(Reply::Counted { step, routing: is_reroute.then_some(self.outline.filled) });
            }
            (_, Some((Question::Select(selection, ..), asker)))
                if selection.routing.is_some_and(|shown| shown != self.outline.filled) =>
            {
                let why = "the agent file or its variables have changed since the preview; reroute again";
                _ = asker.send(Reply::Refused(why.into()));
            }
            (Some(Reading::Selection(found)), Some((Question::Select(selection, Some(act), file), asker))) => {
                let means = Means { router: &self.router(), file: file.as_deref() };
                let step = self.dispatch.step(&selection, found, Some((&act, means)));
                self.inbox.survey(&self.dispatch);
                self.replies.push_back((self.commits.next(), Reply::Step(step), asker));
            }
            _ => {}
        }
    }
}
