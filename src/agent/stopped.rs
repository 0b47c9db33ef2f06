//! Answers requests from the queue's file, with the code that a running agent uses.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{Desk, Reply, Request, Settings};
use crate::clock::Now;
use crate::queue::{Access, Error, Saved, Store};
use crate::system;

pub struct Stopped {
    store: Store,
    desk: Desk,
    access: Access,
}

impl Stopped {
    /// Without `settings`, everything works but `reroute`.
    pub fn new(name: &Arc<str>, (store, saved): (Store, Saved), settings: Option<&Settings>, access: Access) -> Self {
        let mut desk = Desk::new(name.clone(), settings, saved, system::seed(), Now::read());
        desk.backlog.measure_room();
        if access == Access::Read {
            desk.inbox.stop();
        }
        Self { store, desk, access }
    }

    pub fn ask(&mut self, request: Request) -> Result<Reply, Error> {
        let (asker, mut reply) = oneshot::channel();
        self.desk.backlog.set_time(Now::read());
        self.desk.handle_request(request, asker);
        loop {
            self.run_job()?;
            if let Ok(reply) = reply.try_recv() {
                return self.run_pipelines().map(|()| reply);
            }
        }
    }

    fn run_job(&mut self) -> Result<(), Error> {
        let mut job = self.desk.begin_job();
        job.changes.retain(|_| self.access == Access::Write);
        self.desk.finish_job(self.store.run(job)?);
        Ok(())
    }

    /// What was resubmitted goes through now, as it would in a running agent. A resolver that fails leaves it waiting.
    fn run_pipelines(&mut self) -> Result<(), Error> {
        while self.access == Access::Write {
            let desk = &mut self.desk;
            if desk.inbox.work_here(&mut desk.backlog) {
            } else if desk.has_changes() || desk.inbox.wants_reading(&desk.backlog) {
                self.run_job()?;
            } else {
                break;
            }
        }
        Ok(())
    }
}
