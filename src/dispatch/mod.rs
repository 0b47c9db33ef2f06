//! Decides which message goes to which broker when, and what becomes of those that cannot go.
//!
//! A message is *claimed* (given a packet id), *sent* once that claim is committed and its gate is
//! open, and *delivered* when its exchange is complete. It leaves the main queue only by delivery,
//! by a rule of the agent file, or by a recorded act.

mod act;
mod backlog;
mod bundle;
mod census;
mod claim;
mod confirmations;
mod envelope;
mod failure;
mod hang_ups;
mod hold;
mod lane;
mod last_values;
mod outlet;
mod poison;
mod queue_clock;
mod rate;
mod receipt;
mod recovery;
mod regrouping;
mod reload;
mod resend;
mod retained;
mod room;
mod selection;
mod send;
mod settings;
mod shelves;
mod standstill;
mod status;
mod sweep;
#[cfg(test)]
mod tests;
mod urgency;

use std::sync::Arc;
use std::time::Instant;

pub use act::{Act, Author, Fate, Means, Verb};
pub use census::{Census, CensusStep, Place, Rerouting};
pub use claim::Reach;
pub use envelope::{Receipt, preview};
pub use selection::{Cursor, Listed, Selection, Step};
pub use settings::{Bundle, Destination, InDoubt, OnRetryFailure, Policy, Receipts, ResourceMonitor, Settings};
pub use shelves::Particulars;
pub use status::{Blocked, DestinationStatus, Status};
pub use urgency::Slack;

use crate::change::Commits;
use crate::clock::Now;
use crate::message::{Message, Qos};
use crate::mqtt::{Connection, Event};
use crate::queue::{Age, Change, Fault, Page, PageRequest, Position, Record, Room, Saved};
use backlog::Backlog;
use confirmations::Confirmations;
use last_values::LastValues;
use outlet::{Cargo, Outlet};
use retained::Retained;

const NEVER: Age = Age::MAX;

pub struct Dispatch {
    settings: Arc<Settings>,
    backlog: Backlog,
    /// One for each destination, in the order of the settings.
    outlets: Vec<Outlet>,
    retained: Retained,
    last_values: LastValues,
    confirmations: Confirmations,
    sweep: Option<sweep::Sweep>,
    probes: resend::Probes,
    standstills: standstill::Standstills,
    room: Room,
    disk: Room,
    commits: Commits,
    /// Messages before these positions are in the last commit that began, and in the last that finished.
    written: Position,
    durable: Position,
    /// The earliest time at which something that was looked at will be due.
    wake: Age,
    next_announcement: Age,
    turns: u64,
    /// How many of the next commit's changes only record that an exchange is complete.
    completion_changes: usize,
    /// How many of those are of QoS 2 exchanges.
    qos_2_completion_changes: usize,
    stopping: bool,
}

impl Dispatch {
    /// Changes no message until [`Dispatch::start`], so that a command can look at a stopped agent's queue.
    pub fn new(settings: Arc<Settings>, mut saved: Saved, seed: u64, now: Now) -> Self {
        let (queue_id, sessions) = (saved.queue_id, std::mem::take(&mut saved.sessions));
        let mut dispatch = Self {
            settings: settings.clone(),
            outlets: Vec::new(),
            retained: Retained::new(std::mem::take(&mut saved.retained)),
            last_values: LastValues::new(std::mem::take(&mut saved.last_values)),
            confirmations: Confirmations::new(&saved.ledger.streams, std::mem::take(&mut saved.checkpoints)),
            sweep: None,
            probes: resend::Probes::default(),
            standstills: standstill::Standstills::default(),
            room: Room::Enough,
            disk: Room::Enough,
            commits: Commits::default(),
            written: saved.ledger.next_position,
            durable: saved.ledger.next_position,
            wake: NEVER,
            next_announcement: 0,
            turns: 0,
            completion_changes: 0,
            qos_2_completion_changes: 0,
            stopping: true,
            backlog: Backlog::new(settings, saved, seed, now),
        };
        dispatch.restore(queue_id, sessions);
        dispatch
    }

    /// Starts to deliver. A message that stopped the agent gets a fresh retry count.
    pub fn start(&mut self) {
        self.stopping = false;
        if let Some(Fault { key, .. }) = self.backlog.ledger().fault {
            self.backlog.ledger_mut().fault = None;
            self.backlog.update(key, |record| record.attempts = 0);
        }
        self.withdraw_unconfirmed();
        self.enable_outlets();
    }

    /// Sends nothing new. Exchanges that are open go on.
    pub fn stop(&mut self) {
        self.stopping = true;
        self.withdraw_unsent();
        self.outlets.iter_mut().for_each(|outlet| outlet.session.enable(false));
    }

    /// Whether a broker that is connected still owes an answer, or is owed one.
    pub fn has_open_exchanges(&self) -> bool {
        self.outlets.iter().any(|outlet| outlet.is_online() && !outlet.session.is_quiet())
    }

    /// Why the agent must stop.
    pub fn fault(&self) -> Option<&str> {
        self.backlog.ledger().fault.as_ref().map(|fault| fault.reason.as_str())
    }

    /// One for each destination, in the order of the settings.
    pub fn connections(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.outlets.iter_mut().map(|outlet| outlet.session.connection_mut())
    }

    pub fn set_time(&mut self, now: Now) {
        self.backlog.set_time(now);
    }

    pub fn enqueue(&mut self, message: Message) {
        let record = Record::new(message, self.backlog.ledger().next_position, self.backlog.age());
        self.backlog.enqueue(record);
    }

    /// Acts on all that has happened. Call it after each input, and at the deadline.
    pub fn advance(&mut self) {
        self.wake = NEVER;
        loop {
            (0..self.outlets.len()).for_each(|outlet| self.handle_events(outlet));
            self.settle_receipts();
            if !self.send() {
                break;
            }
        }
        let now = self.backlog.now().mono;
        self.outlets.iter_mut().for_each(|outlet| outlet.session.send_marker(now));
        if !self.stopping {
            for outlet in 0..self.outlets.len() {
                self.count_unreachable(outlet);
                self.drop_overflow(outlet);
            }
            self.look_for_standstills();
            self.announce();
        }
        self.measure_room();
    }

    fn handle_events(&mut self, outlet: usize) {
        while let Some(event) = self.outlets[outlet].session.poll_event(self.backlog.now().mono) {
            match event {
                Event::Up { session_present } => self.handle_up(outlet, session_present),
                Event::Down { loss, unanswered, repeated } => {
                    repeated.into_iter().for_each(|id| self.take_off_the_wire(outlet, id));
                    self.handle_down(outlet, &loss, &unanswered);
                }
                Event::Refused(id, refusal) => {
                    self.note_refusal(outlet, id, &refusal);
                    self.take_off_the_wire(outlet, id);
                    self.handle_refusal(outlet, id, &refusal);
                }
                Event::Complete(cargo) => self.handle_complete(outlet, &cargo),
                Event::Unheard(cargo) => {
                    self.note_unheard(outlet, &cargo);
                    self.handle_complete(outlet, &cargo);
                }
                Event::Arrived(arrival) => {
                    self.outlets[outlet].session.take(&arrival);
                    self.handle_receipt(outlet, &arrival.publish);
                }
            }
        }
        self.outlets[outlet].log_problem();
        self.act_on_doubt(outlet);
    }

    fn handle_complete(&mut self, outlet: usize, cargo: &Cargo) {
        self.outlets[outlet].running -= usize::from(cargo.takes_thread);
        let qos = self.backlog.entry(cargo.first()).map_or(Qos::AtMostOnce, |entry| entry.record.message.route.qos);
        let changes_before = self.backlog.change_count();
        for key in cargo.keys() {
            if cargo.settled.is_some() && self.outlets[outlet].destination.receipts.is_some() {
                self.await_receipt(key);
            } else {
                self.deliver(outlet, key);
            }
        }
        let changes = self.backlog.change_count() - changes_before;
        self.completion_changes += changes;
        self.qos_2_completion_changes += if qos == Qos::ExactlyOnce { changes } else { 0 };
    }

    pub fn deadline(&self) -> Option<Instant> {
        let sessions = self.outlets.iter().filter_map(|outlet| outlet.session.deadline());
        sessions.chain(self.backlog.instant(self.wake)).min()
    }

    fn wake_at(&mut self, age: Age) {
        self.wake = self.wake.min(age);
    }

    pub fn has_changes(&self) -> bool {
        self.backlog.has_changes() || self.outlets.iter().any(|outlet| outlet.session.has_changed())
    }

    /// The size of the messages that wait to be committed.
    pub fn uncommitted(&self) -> u64 {
        self.backlog.uncommitted()
    }

    pub fn stored(&self) -> u64 {
        self.backlog.stored()
    }

    pub fn wants_pages(&self) -> bool {
        !self.stopping && self.backlog.page_requests().next().is_some()
    }

    pub fn page_requests(&self) -> Vec<PageRequest> {
        self.backlog.page_requests().filter(|_| !self.stopping).collect()
    }

    /// Takes all that the next commit must carry.
    pub fn begin_commit(&mut self) -> Vec<Change> {
        self.commits.begin();
        (self.completion_changes, self.qos_2_completion_changes) = (0, 0);
        self.written = self.backlog.ledger().next_position;
        let mut changes = self.backlog.take_changes();
        changes.extend(self.outlets.iter_mut().filter_map(Outlet::begin_commit));
        self.retained.take_changes(self.backlog.stored() == 0, &mut changes);
        self.last_values.take_changes(&mut changes);
        self.confirmations.take_changes(&mut changes);
        changes
    }

    pub fn finish_commit(&mut self, pages: Vec<Page>) {
        self.commits.finish();
        self.durable = self.written;
        self.outlets.iter_mut().for_each(|outlet| outlet.session.finish_commit());
        pages.into_iter().for_each(|page| self.backlog.load(page));
    }

    fn outlet_of(&self, message: &Message) -> Option<usize> {
        self.outlet_named(&message.route.destination)
    }

    fn outlet_named(&self, name: &str) -> Option<usize> {
        self.outlets.iter().position(|outlet| *outlet.destination.name == *name)
    }
}
