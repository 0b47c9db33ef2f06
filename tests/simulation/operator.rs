//! An operator: one who meddles at random, and one who does what `status` asks for.

use std::collections::BTreeSet;
use std::time::Duration;

use plantpost::agent::{Applied, AskError, Count, Miss, Pursuit, Reply, Request};
use plantpost::delivery::{Act, Author, Selection, Verb};
use plantpost::queue::{Filter, QueueName};
use tokio::sync::oneshot::{self, error::TryRecvError};
use uuid::Uuid;

use crate::world::World;

fn author() -> Author {
    Author { who: "operator".into(), what: "an act".into(), reason: None }
}

impl World<'_> {
    pub fn meddle(&mut self) -> &'static str {
        let notification = [None, Some("edge"), Some("level"), Some("count")][self.random.usize(..4)].map(String::from);
        let (verb, queue, name) = match self.random.u8(..15) {
            12.. => return self.count_and_act(notification),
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

    /// Counts as a command does, lets the messages move on, and then acts on them.
    fn count_and_act(&mut self, notification: Option<String>) -> &'static str {
        const NAME: &str = "an act on what was counted";
        let (verb, queue) = match self.random.u8(..4) {
            0 => (Verb::Skip, QueueName::Main),
            1 => (Verb::Delete, QueueName::Main),
            2 => (Verb::Delete, QueueName::Failed),
            _ => (Verb::Resubmit, QueueName::Failed),
        };
        let mut count = Count::new(verb, queue, Filter { notification, ..Filter::default() }, || 0);
        while let Some(request) = count.request() {
            let Some(reply) = self.answer(request) else { return NAME };
            count.handle(reply).unwrap();
        }
        let counted = BTreeSet::from_iter(count.uuids());
        assert_eq!(counted.len() as u64, count.total(), "a message was counted twice");
        trace!("{verb:?} of what is counted in {queue}: {counted:?}");
        self.hesitate(queue, &counted);

        // The checker objects if the act touches any other message.
        self.checker.act(verb, queue, &counted);
        let mut pursuit = Pursuit::new(&mut count, Act { verb, force: false, author: author() }, None);
        let error = self.pursue(&mut pursuit).err();
        self.check_account(verb, counted, &pursuit.finish(&mut count, error));
        NAME
    }

    /// Time passes, and another operator may move some of the messages.
    fn hesitate(&mut self, queue: QueueName, counted: &BTreeSet<Uuid>) {
        let verb = if queue == QueueName::Main { Verb::Skip } else { Verb::Resubmit };
        let moved = counted.iter().copied().filter(|_| self.random.u8(..4) == 0).collect();
        self.act(verb, queue, moved, false);
        for _ in 0..self.random.u32(..400) {
            self.wait_a_moment();
        }
    }

    fn wait_a_moment(&mut self) {
        if !self.take_a_turn() {
            self.now = self.now.after(Duration::from_millis(10));
            self.with_core(|_| ());
        }
    }

    fn pursue(&mut self, pursuit: &mut Pursuit) -> Result<(), AskError> {
        for round in 0..4 {
            if round > 0 {
                pursuit.begin_round();
            }
            while let Some(request) = pursuit.request() {
                let reply = self.answer(request).ok_or(AskError::OutcomeUnknown("the agent has gone".into()))?;
                pursuit.handle(reply).unwrap();
            }
            if pursuit.has_found_any() {
                self.checker.tally.saw("an act that followed a message");
            }
        }
        Ok(())
    }

    /// Each counted message is accounted for, and the committed rows bear the account out.
    fn check_account(&mut self, verb: Verb, mut counted: BTreeSet<Uuid>, applied: &Applied) {
        assert_eq!(applied.changed + applied.needless + applied.missed_count(), counted.len() as u64, "{applied:?}");
        applied.misses().for_each(|(uuid, _)| assert!(counted.remove(&uuid), "{uuid} was not counted"));
        let undelivered = QueueName::ALL.into_iter().filter(|queue| *queue != QueueName::Journal);
        for (queue, uuid) in
            undelivered.flat_map(|queue| self.checker.queued(queue).into_iter().map(move |it| (queue, it)))
        {
            let is_gone = applied.missed.get(&Miss::Gone).is_some_and(|gone| gone.contains(&uuid));
            assert!(!is_gone, "{uuid} is said to be gone, and is in the {queue} queue");
            let may_stay = verb == Verb::Resubmit || (verb == Verb::Skip && queue == QueueName::Failed);
            assert!(may_stay || !counted.contains(&uuid), "{verb:?} passed over {uuid} in the {queue} queue");
        }
    }

    /// `None` if the agent ends first.
    fn answer(&mut self, request: Request) -> Option<Reply> {
        let (asker, mut reply) = oneshot::channel();
        self.with_core(|core| core.jobs.handle_request(request, asker));
        for _ in 0..100_000 {
            match reply.try_recv() {
                Err(TryRecvError::Empty) => self.wait_a_moment(),
                outcome => return outcome.ok(),
            }
        }
        panic!("the agent does not answer");
    }

    /// Does only what nothing but an operator can do.
    pub fn attend(&mut self) {
        let Some(status) = self.agent.as_ref().map(|agent| agent.core.status().delivery) else { return };
        let new_stream = status.blocked.iter().any(|blocked| blocked.advice.contains("--new-stream"));
        if status.paused || !status.held.is_empty() || new_stream {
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
        if self.agent.as_ref().is_some_and(|agent| agent.core.status().room != plantpost::queue::SpaceLevel::Enough) {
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
        self.with_core(|core| core.jobs.handle_request(request, oneshot::channel().0));
        name
    }
}
