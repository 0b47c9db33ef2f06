//! Answers requests from the queue's file, with the code that a running agent uses.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{Desk, Reply, Request, Settings};
use crate::clock::Now;
use crate::dispatch::{self, Dispatch};
use crate::queue::{Access, Error, Saved, Store};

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
        let mut dispatch = Dispatch::new(Arc::new(delivery), saved, fastrand::u64(..), Now::read());
        dispatch.measure_room();
        Self { store, desk: Desk::new(name.clone(), dispatch, settings.map(|settings| settings.rules.clone())), access }
    }

    pub fn ask(&mut self, request: Request) -> Result<Reply, Error> {
        let (asker, mut reply) = oneshot::channel();
        self.desk.dispatch.set_time(Now::read());
        self.desk.handle_request(request, asker);
        loop {
            let mut job = self.desk.begin_job();
            job.changes.retain(|_| self.access == Access::Write);
            self.desk.finish_job(self.store.run(job)?);
            if let Ok(reply) = reply.try_recv() {
                return Ok(reply);
            }
        }
    }
}
