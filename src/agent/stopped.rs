//! Answers requests from the queue's file, with the code that a running agent uses.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{JobCoordinator, Reply, Request, Settings};
use crate::clock::Now;
use crate::queue::{Access, Error, Saved, Store};
use crate::system;

pub struct Stopped {
    store: Store,
    jobs: JobCoordinator,
    access: Access,
}

impl Stopped {
    /// Without `settings`, everything works but `reroute`.
    pub fn new(name: &Arc<str>, (store, saved): (Store, Saved), settings: Option<&Settings>, access: Access) -> Self {
        let mut jobs = JobCoordinator::new(name.clone(), settings, saved, system::seed(), Now::read());
        jobs.backlog.measure_room();
        if access == Access::Read {
            jobs.inbox.stop();
        }
        Self { store, jobs, access }
    }

    pub fn ask(&mut self, request: Request) -> Result<Reply, Error> {
        let (asker, mut reply) = oneshot::channel();
        self.jobs.backlog.set_time(Now::read());
        self.jobs.handle_request(request, asker);
        loop {
            self.run_job()?;
            if let Ok(reply) = reply.try_recv() {
                return self.run_pipelines().map(|()| reply);
            }
        }
    }

    fn run_job(&mut self) -> Result<(), Error> {
        let mut job = self.jobs.begin_job();
        job.changes.retain(|_| self.access == Access::Write);
        self.jobs.finish_job(self.store.run(job)?);
        Ok(())
    }

    /// What was resubmitted goes through now, as it would in a running agent. A resolver that fails leaves it waiting.
    fn run_pipelines(&mut self) -> Result<(), Error> {
        while self.access == Access::Write {
            let jobs = &mut self.jobs;
            if jobs.inbox.work_here(&mut jobs.backlog) {
            } else if jobs.has_changes() || jobs.inbox.wants_reading(&jobs.backlog) {
                self.run_job()?;
            } else {
                break;
            }
        }
        Ok(())
    }
}
