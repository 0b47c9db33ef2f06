//! How soon delivery needs the next commit.

use super::Dispatch;
use super::lane::{Lane, State};
use super::outlet::Outlet;
use crate::mqtt::Stage;

/// Why the changes so far may wait for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slack {
    /// They only record that QoS 2 exchanges are complete, and none is open.
    Finished,
    /// A broker has enough to do for a while, with no further commit.
    Busy,
}

impl Dispatch {
    /// `alone` says that the next commit would hold nothing but dispatch's own changes.
    pub fn slack(&self, alone: bool) -> Option<Slack> {
        let is_idle = |outlet: &Outlet| {
            outlet.session.exchanges().is_empty() && (outlet.is_online() || !outlet.session.has_changed())
        };
        let completions = self.completion_changes;
        if alone && completions > 0 && completions == self.backlog.change_count() {
            let mut open = self.outlets.iter().filter(|outlet| !is_idle(outlet)).peekable();
            if open.peek().is_none() {
                return (self.qos_2_completion_changes == completions).then_some(Slack::Finished);
            }
            if open.all(|outlet| outlet.session.awaits_only_broker()) {
                return Some(Slack::Busy);
            }
        }
        self.brokers_are_busy().then_some(Slack::Busy)
    }

    fn brokers_are_busy(&self) -> bool {
        const SUPPLY: usize = 16;
        let is_supplied = |lane: &Lane| {
            let entry = lane.head().get(lane.unsent.iter().nth(SUPPLY)?)?;
            let (session, State::Claimed(id)) =
                (&self.outlets[self.outlet_of(&entry.record.message)?].session, entry.state())
            else {
                return None;
            };
            // A commit frees places in the window only for exchanges whose PUBREL waits for it.
            let frees_places = || session.exchanges().values().any(|exchange| exchange.stage() == Stage::Accepted);
            Some(session.awaits_broker() && session.may_publish(id) && (session.is_half_free() || !frees_places()))
        };
        self.outlets.iter().any(|outlet| outlet.session.is_behind())
            || self.backlog.main().any(|(_, lane)| lane.is_eoio() && is_supplied(lane) == Some(true))
    }

    /// Whether a committed message waits for nothing but another commit.
    pub fn is_stalled(&self) -> bool {
        let waits = |lane: &Lane| {
            let Some(position) = lane.unsent.first().filter(|&&position| position < self.durable) else { return false };
            let outlet = self.outlet_of(&lane.head()[position].record.message).map(|outlet| &self.outlets[outlet]);
            outlet.is_some_and(|outlet| outlet.is_online() && !outlet.session.awaits_broker())
        };
        self.outlets.iter().any(|outlet| outlet.session.has_changed())
            && self.backlog.main().any(|(_, lane)| waits(lane))
    }
}
