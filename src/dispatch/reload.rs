//! Takes new settings without a restart.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::outlet::Outlet;
use super::{Dispatch, Settings};

impl Dispatch {
    /// Call it only while no commit is being written. Returns, for each destination, the position of the
    /// connection that it keeps. Any other is put back as if from disk, and connects after the next commit.
    pub fn reload(&mut self, settings: Arc<Settings>, queue_id: u64) -> Result<Vec<Option<usize>>, String> {
        self.check_destinations(&settings)?;
        self.withdraw_unsent();
        self.backlog.reload(settings.clone());
        (self.settings, self.sweep) = (settings.clone(), None);
        let named = |(index, outlet): (usize, Outlet)| (outlet.destination.name.clone(), (index, outlet));
        let mut old: BTreeMap<_, _> = std::mem::take(&mut self.outlets).into_iter().enumerate().map(named).collect();
        let mut kept = Vec::new();
        for destination in &settings.destinations {
            kept.push(match old.remove(&destination.name) {
                Some((index, mut outlet)) if outlet.connects_like(destination) => {
                    outlet.destination = destination.clone();
                    self.outlets.push(outlet);
                    Some(index)
                }
                before => {
                    let before = before.map(|(_, outlet)| outlet);
                    let outlet = self.restore_outlet(destination, queue_id, before.as_ref().map(Outlet::save));
                    outlet.session.wait_for_commit();
                    (outlet.loss, outlet.start) = before.map(|before| (before.loss, before.start)).unwrap_or_default();
                    None
                }
            });
        }
        old.into_iter().for_each(|(name, (_, outlet))| self.forget_session(name, outlet.save()));
        self.enable_outlets();
        Ok(kept)
    }
}
