//! Sends the table's events to the agent.
//!
//! The table counts an event as reported once it is made. So nothing here may be cancelled, except to stop.

use std::time::Duration;

use jiff::Timestamp;

use super::alarms::Alarms;
use super::table::Table;
use super::{Change, Layout, Status, Topic, explain_quality};
use crate::event::{Event, Sighting};
use crate::source::opcua::session::Session;
use crate::source::{Link, Report};
use crate::value::Quality;

const BAD_TAGS_SHOWN: usize = 10;

pub struct Reporter<'a> {
    pub link: &'a Link,
    pub status: &'a Status<'a>,
    pub layout: &'a Layout<'a>,
    pub(super) table: Table<'a>,
    pub(super) alarms: Alarms,
}

impl<'a> Reporter<'a> {
    pub fn new(link: &'a Link, status: &'a Status<'a>, layout: &'a Layout<'a>) -> Self {
        Self { link, status, layout, table: Table::new(layout), alarms: Alarms::default() }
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
        if !self.table.is_hidden() {
            let age = if let Sighting::Earlier(then) = sighting { then.elapsed() } else { Duration::ZERO };
            let event = Event::new(None, Timestamp::now() - age, false, Vec::new());
            self.link.report(Report::Event(Event { sighting, ..event })).await;
        }
    }

    pub fn note_server_start(&mut self, session: &Session) {
        self.table.note_server_start(session.ticket.started.and_then(|time| Timestamp::from_millisecond(time).ok()));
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
        let (bad, namespaces) = (self.table.bad_tags(), session.namespaces());
        let more = bad.len() > BAD_TAGS_SHOWN;
        let line = |(tag, quality): (usize, _)| {
            let tag = &self.layout.settings().tags[tag];
            format!("tag `{}` is {}", tag.common.name, explain_quality(quality, &tag.node, &namespaces))
        };
        let mut lines: Vec<String> = bad.take(BAD_TAGS_SHOWN).map(line).collect();
        lines.extend(more.then(|| "more tags are bad; `plantpost read` shows them all".into()));
        self.status.set(Topic::Tags, lines);
        self.status.update(|health| health.bad_tags = self.table.bad_count());
    }
}
