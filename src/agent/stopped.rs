//! Answers requests from the queue's file, with the code that a running agent uses.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::desk::Setup;
use super::{Desk, Reply, Request, Settings};
use crate::clock::Now;
use crate::dispatch::{self, Dispatch};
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
        let stand_in = || dispatch::Settings::standing_in(name.clone(), &saved);
        let delivery = settings.map_or_else(stand_in, |settings| settings.dispatch.clone());
        let queue_id = saved.queue_id;
        let mut dispatch = Dispatch::new(Arc::new(delivery), saved, system::seed(), Now::read());
        dispatch.measure_room();
        let setup = settings.map(|settings| Setup { settings, queue_id, seed: system::seed() });
        let mut desk = Desk::new(name.clone(), dispatch, setup);
        if access == Access::Read {
            desk.inbox.stop();
        }
        Self { store, desk, access }
    }

    pub fn ask(&mut self, request: Request) -> Result<Reply, Error> {
        let (asker, mut reply) = oneshot::channel();
        self.desk.dispatch.set_time(Now::read());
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
            let Desk { inbox, dispatch, .. } = &mut self.desk;
            if inbox.work_here(dispatch) {
            } else if dispatch.has_changes() || inbox.wants_reading(dispatch) {
                self.run_job()?;
            } else {
                break;
            }
        }
        Ok(())
    }
}
