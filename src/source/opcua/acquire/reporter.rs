//! Sends a subscription's events to the agent.
//!
//! The table counts an event as reported once it is made. So nothing here may be cancelled, except to stop.

use std::time::Duration;

use jiff::Timestamp;

use super::alarms::Alarms;
use super::explain::explain_bad_tags;
use super::tag_table::TagTable;
use super::{Change, Layout, Status, Topic};
use crate::event::{Event, Sighting};
use crate::source::opcua::session::Session;
use crate::source::{Link, Report};
use crate::value::Quality;

pub struct Reporter<'a> {
    pub link: &'a Link,
    pub status: &'a Status<'a>,
    pub layout: &'a Layout<'a>,
    pub(super) table: TagTable<'a>,
    pub(super) alarms: Alarms,
}

impl<'a> Reporter<'a> {
    pub fn new(link: &'a Link, status: &'a Status<'a>, layout: &'a Layout<'a>) -> Self {
        Self { link, status, layout, table: TagTable::new(layout), alarms: Alarms::default() }
    }

    pub(super) async fn report(&mut self, changes: Vec<Change>, polled: bool) {
        self.report_seen(changes, polled, Sighting::Now).await;
    }

    pub(super) async fn report_seen(&mut self, changes: Vec<Change>, polled: bool, sighting: Sighting) {
        if let Some(event) = self.table.take(changes, polled, Timestamp::now()) {
            self.link.report(Report::Event(Event { sighting, ..event })).await;
        }
    }

    /// Tells only how long the values that were last reported are known to have stood.
    pub async fn report_unchanged(&self, sighting: Sighting) {
        if self.table.shows_values() {
            let age = if let Sighting::Earlier(then) = sighting { then.elapsed() } else { Duration::ZERO };
            let event = Event::new(None, Timestamp::now() - age, false, Vec::new());
            self.link.report(Report::Event(Event { sighting, ..event })).await;
        }
    }

    pub fn note_server_start(&mut self, session: &Session) {
        self.table.note_server_start(session.server_started());
    }

    /// Reads back which alarms were taken before the agent started.
    pub async fn recall_alarms(&mut self) {
        if !self.layout.settings().events.is_empty()
            && let Some(recalled) = self.link.recall().await
        {
            self.alarms = Alarms::from_notes(recalled.notes);
        }
    }

    /// Gives every tag this bad quality, until the next event.
    pub async fn report_outage(&mut self, quality: Quality) {
        let event = self.table.outage(quality, Timestamp::now());
        self.status.set(Topic::Tags, Vec::new());
        self.status.update(|health| health.bad_tags = self.table.bad_count());
        self.link.report(Report::Event(event)).await;
    }

    pub(super) fn show_bad_tags(&self, session: &Session) {
        let lines = explain_bad_tags(self.table.bad_tags(), self.layout.settings(), &session.namespaces());
        self.status.set(Topic::Tags, lines);
        self.status.update(|health| health.bad_tags = self.table.bad_count());
    }
}
