//! An operator: one who meddles at random, and one who does what `status` asks for.

use std::collections::BTreeSet;

use plantpost::agent::Request;
use plantpost::dispatch::{Act, Author, Selection, Verb};
use plantpost::queue::{Filter, QueueName};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::world::World;

fn author() -> Author {
    Author { who: "operator".into(), what: "an act".into(), reason: None }
}

impl World<'_> {
    pub fn meddle(&mut self) -> &'static str {
        let notification = [None, Some("edge"), Some("level"), Some("count")][self.random.usize(..4)].map(String::from);
        let (verb, queue, name) = match self.random.u8(..12) {
            0 => return self.ask(Request::Pause { notification, author: author() }, "pause"),
            1 | 2 => {
                return self.ask(Request::Resume { notification: None, new_stream: false, author: author() }, "resume");
            }
            3 => (Verb::Retry, QueueName::Main, "queue retry"),
            4..7 => (Verb::Skip, QueueName::Main, "queue skip"),
            7 => (Verb::Delete, QueueName::Main, "queue delete"),
            8 => (Verb::Reroute, QueueName::Main, "queue reroute"),
            9 | 10 => (Verb::Resubmit, QueueName::Failed, "queue resubmit"),
            _ => (Verb::Resubmit, QueueName::ALL[self.random.usize(2..5)], "queue resubmit"),
        };
        let queued = self.checker.queued(queue);
        let blocking = self.agent.iter().flat_map(|agent| agent.core.status().delivery.blocked).map(|it| it.uuid);
        let mut uuids: BTreeSet<Uuid> = blocking.filter(|uuid| queued.contains(uuid)).collect();
        uuids.extend(self.random.choose_multiple(queued, if verb == Verb::Reroute { 30 } else { 2 }));
        let force = self.scenario.loses_sessions && self.random.bool();
        self.act(verb, queue, uuids, force);
        name
    }

    /// Does only what nothing but an operator can do.
    pub fn attend(&mut self) {
        let Some(status) = self.agent.as_ref().map(|agent| agent.core.status().delivery) else { return };
        let new_stream = status.blocked.iter().any(|blocked| blocked.advice.contains("--new-stream"));
        if status.paused || !status.held.is_empty() || new_stream {
            self.checker.has_new_stream |= new_stream;
            self.ask(Request::Resume { notification: None, new_stream, author: author() }, "");
        }
        if status.blocked.iter().any(|blocked| blocked.reason.starts_with("in doubt")) {
            self.act(Verb::Retry, QueueName::Main, self.checker.queued(QueueName::Main).into_iter().collect(), false);
        }
        self.act(
            Verb::Resubmit,
            QueueName::InDoubt,
            self.checker.queued(QueueName::InDoubt).into_iter().collect(),
            false,
        );
        if self.agent.as_ref().is_some_and(|agent| agent.core.status().room != plantpost::queue::Room::Enough) {
            for queue in [QueueName::Failed, QueueName::Expired] {
                self.act(Verb::Delete, queue, self.checker.queued(queue).into_iter().collect(), false);
            }
        }
    }

    fn act(&mut self, verb: Verb, queue: QueueName, uuids: BTreeSet<Uuid>, force: bool) {
        if uuids.is_empty() {
            return;
        }
        trace!("{verb:?} in {queue}, forced: {force}: {uuids:?}");
        self.checker.act(verb, queue, &uuids);
        if force {
            self.checker.session_may_be_abandoned();
        }
        let selection = Selection::new(queue, Filter { uuids, ..Filter::default() });
        self.ask(Request::Select(selection.into(), Some(Act { verb, force, author: author() })), "");
    }

    fn ask(&mut self, request: Request, name: &'static str) -> &'static str {
        self.with_core(|core| core.desk.handle_request(request, oneshot::channel().0));
        name
    }
}
