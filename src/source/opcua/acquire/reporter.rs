//! Sends the table's events to the agent.
//!
//! The table counts an event as reported once it is made. So nothing here may be cancelled, except to stop.

use jiff::Timestamp;

use super::events::FIRST_HANDLE;
use super::table::Table;
use super::{Change, Layout, Status, Topic, explain_quality};
use crate::source::opcua::session::Session;
use crate::source::opcua::wire::Sample;
use crate::source::tag::Timestamps;
use crate::source::{Handover, Link, Report};
use crate::value::Value;

const BAD_TAGS_SHOWN: usize = 10;

pub struct Reporter<'a> {
    pub link: &'a Link,
    pub status: &'a Status<'a>,
    pub layout: &'a Layout<'a>,
    pub(super) table: Table<'a>,
}

impl<'a> Reporter<'a> {
    pub fn new(link: &'a Link, status: &'a Status<'a>, layout: &'a Layout<'a>) -> Self {
        Self { link, status, layout, table: Table::new(layout) }
    }

    pub(super) async fn report(&mut self, changes: Vec<Change>, polled: bool) {
        if let Some(event) = self.table.take(changes, polled, Timestamp::now()) {
            self.link.report(Report::Event(event)).await;
        }
    }

    /// Each is a client handle, and the fields of one event.
    pub(super) async fn hand_over(&self, events: Vec<(u32, Sample)>) {
        let settings = self.layout.settings();
        for (handle, sample) in events {
            let subscribed = settings.events.get((handle - FIRST_HANDLE) as usize);
            let (Some(events), Value::Array(fields)) = (subscribed, &sample.reading.value) else { continue };
            match events.interchange(fields, Timestamp::now(), settings.shared.timestamps == Timestamps::Source) {
                Some(event) => {
                    self.link.report(Report::Documents(Handover::Interchange(event.into(), Vec::new()))).await
                }
                None => self.status.gap(&format!("the server's queue for the events `{}` overflowed", events.name)),
            }
        }
    }

    pub async fn report_outage(&mut self) {
        let event = self.table.outage(Timestamp::now());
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
