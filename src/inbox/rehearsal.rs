//! The inbox on a queue in memory, for `plantpost test`.

use std::sync::Arc;

use super::{Inbox, Plan};
use crate::clock::Now;
use crate::dispatch::{self, Dispatch};
use crate::document::{Interchange, Part};
use crate::notification::case::{Documents, Feed, Passed};
use crate::queue::{Change, Error, Folder, Job, Reading, Store};
use crate::source::Handover;

pub struct Rehearsal {
    inbox: Inbox,
    dispatch: Dispatch,
    store: Store,
    fed: u128,
}

impl Rehearsal {
    pub fn new(plan: Plan, settings: &dispatch::Settings, now: Now) -> Result<Self, Error> {
        let (store, saved) = Folder::no_queue()?;
        let dispatch = Dispatch::new(Arc::new(settings.clone()), saved, 0, now);
        Ok(Self { inbox: Inbox::new(plan, &dispatch, 0, 0), dispatch, store, fed: 0 })
    }

    fn run_job(&mut self, set_aside: &mut Vec<String>) -> Result<(), Error> {
        let changes = self.dispatch.begin_commit();
        set_aside.extend(changes.iter().filter_map(|change| match change {
            Change::Record(_, Some(record)) => record.last_error.as_deref().map(String::from),
            _ => None,
        }));
        let reading = self.inbox.ask(&self.dispatch).map(Reading::Documents);
        let done = self.store.run(Job { changes, reading, ..Job::default() })?;
        self.dispatch.finish_commit(Vec::new());
        if let Some(Reading::Documents(answer)) = done.reading {
            self.inbox.handle_answer(answer, &mut self.dispatch);
        }
        Ok(())
    }
}

impl Documents for Rehearsal {
    fn pass(&mut self, parts: Vec<Part>, feeds: &[Feed], now: Now) -> Result<Passed, String> {
        self.dispatch.set_time(now);
        self.inbox.add_parts(parts, &mut self.dispatch);
        let (mut feeds, mut set_aside) = (feeds.iter(), Vec::new());
        loop {
            if self.inbox.work_here(&mut self.dispatch) {
            } else if self.dispatch.has_changes() || self.inbox.wants_reading(&self.dispatch) {
                self.run_job(&mut set_aside).map_err(|cause| cause.to_string())?;
            } else if let Some(problem) = self.inbox.lines.values().find_map(|line| line.problem()) {
                return Err(problem);
            } else if let Some(Feed { source, origin, bytes }) = feeds.next() {
                self.fed += 1;
                let interchange =
                    Interchange::new(uuid::Uuid::from_u128(self.fed), origin.clone(), now.wall, bytes.clone());
                self.inbox.hand_over(source, Handover::Interchange(interchange.into(), Vec::new()), &mut self.dispatch);
            } else {
                return Ok(Passed { messages: self.inbox.take_messages(), set_aside });
            }
        }
    }
}
