//! From a subscription's messages, in their order, to events and documents.

use std::time::{Duration, Instant};

use opcua::types::{NotificationMessage, ObjectId};

use super::backlog::Backlog;
use super::batch::{Batch, Released, SampledChanges, Sampling};
use super::event_items::{self, EventItems};
use super::first_values::FirstValues;
use super::items::Items;
use super::merge::Spacing;
use super::monitor::Monitor;
use super::terms::{Terms, is_longer, lost};
use super::{LONGEST_SILENCE, Reporter, Topic};
use crate::event::Sighting;
use crate::source::opcua::Error;
use crate::source::opcua::error::status_name;
use crate::source::opcua::session::Session;
use crate::source::opcua::wire::{self, Sample};

/// With slower sampling than this, the first event does not wait for a second sample.
const LONGEST_SETTLING: Duration = Duration::from_secs(12);

pub struct Intake {
    monitor: Monitor,
    items: Items,
    events: EventItems,
    publishing: Duration,
    batch: Batch,
    /// Since when values have been held with no event made of them.
    pub held_since: Option<Instant>,
    pub backlog: Backlog,
    first_values: Option<FirstValues>,
    /// Messages that the server could not send again.
    messages_lost: u64,
}

impl Intake {
    /// Makes the monitored items. `timeout` is how long to wait for a node's first value.
    pub async fn create(
        session: &Session,
        reporter: &Reporter<'_>,
        terms: &Terms,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let layout = reporter.layout;
        let (mut monitor, mut items) = (Monitor::new(terms.id), Items::new(layout));
        let failed = items.make_all(&mut monitor, session, reporter).await?;
        let mut events = EventItems::new(layout.settings().events.len());
        events.make(&mut monitor, session, reporter).await?;
        Items::watch_namespaces(&mut monitor, session, layout).await?;

        // A first value is taken when its item is made, which is between two samples of the items made before.
        let settling = items.sampling.saturating_add(items.sampling / 5);
        let settling = (items.were_made_in_parts(session) && settling <= LONGEST_SETTLING).then_some(settling);
        if let Some(settling) = settling {
            tokio::time::sleep(settling).await;
        }
        let mut first_values = FirstValues::new(layout.items.len(), settling, timeout, Instant::now());
        first_values.take(SampledChanges { changes: failed, sampled: None }, Instant::now());
        Ok(Self {
            monitor,
            items,
            events,
            publishing: terms.publishing,
            batch: Batch::new(layout.items.len()),
            held_since: None,
            backlog: Backlog::new(terms.keep_alive + terms.publishing + LONGEST_SILENCE),
            first_values: Some(first_values),
            messages_lost: 0,
        })
    }

    /// Fails if the items can no longer be believed.
    pub fn check(&self, session: &Session) -> Result<(), Error> {
        self.monitor.check(session)
    }

    /// Whether the tags show the server's state, with nothing waiting to be reported.
    pub fn is_current(&self, reporter: &Reporter) -> bool {
        self.first_values.is_none()
            && self.batch.is_empty()
            && !self.backlog.is_expected()
            && reporter.table.shows_values()
    }

    /// The server could not publish for a while, so values may have waited in its queues.
    pub fn expect_backlog(&mut self) {
        self.backlog.expect();
        self.first_values.iter_mut().for_each(|first_values| first_values.wait_again(Instant::now()));
    }

    /// Tries again what the server has refused.
    pub async fn retry(&mut self, session: &Session, reporter: &mut Reporter<'_>) -> Result<(), Error> {
        self.events.make(&mut self.monitor, session, reporter).await?;
        if self.is_current(reporter) {
            let failed = self.items.retry(&mut self.monitor, session, reporter).await?;
            reporter.report(failed, false).await;
        }
        Ok(())
    }

    /// If this fails, nothing of the message was taken.
    pub async fn take(
        &mut self,
        session: &Session,
        reporter: &mut Reporter<'_>,
        message: &NotificationMessage,
    ) -> Result<(), Error> {
        let samples = self.decode(session, reporter, message).await?;
        let (events, samples): (Vec<_>, _) =
            samples.into_iter().partition(|(handle, _)| event_items::HANDLES.contains(handle));
        self.items.take(&self.monitor, session, samples)?.into_iter().for_each(|arrival| self.batch.add(arrival));
        for (handle, sample) in events {
            self.events.take(reporter, handle, sample, self.backlog.is_expected()).await;
        }
        if !self.batch.is_empty() {
            self.held_since.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    async fn decode(
        &self,
        session: &Session,
        reporter: &Reporter<'_>,
        message: &NotificationMessage,
    ) -> Result<Vec<(u32, Sample)>, Error> {
        let variable = |handle| reporter.layout.items[self.items.index_of(handle)?].node.resolve(&session.namespaces());
        let mut samples = Vec::new();
        for notification in message.notification_data.iter().flatten() {
            let body = |encoding| wire::unwrap(notification, encoding);
            if let Some(body) = body(ObjectId::DataChangeNotification_Encoding_DefaultBinary) {
                samples.append(&mut session.decode(body, wire::data_changes, variable).await?);
            } else if let Some(body) = body(ObjectId::EventNotificationList_Encoding_DefaultBinary) {
                samples.append(&mut session.decode(body, wire::events, |_| None).await?);
            } else if let Some(body) = body(ObjectId::StatusChangeNotification_Encoding_DefaultBinary) {
                return Err(lost(status_name(wire::parse(body)?)));
            }
        }
        Ok(samples)
    }

    pub fn lose_messages(&mut self, count: u32) {
        self.messages_lost += u64::from(count);
        self.batch.lose_message();
    }

    fn sampling(&self, is_backlog: bool) -> Sampling {
        let interval = self.items.sampling;
        // A server that publishes each sample at once sends one sample in a batch, whatever its timestamps are.
        let is_one_sample = !is_backlog && !is_longer(self.publishing, interval.min(self.publishing));
        // A little under the interval, since samples are not evenly spaced.
        let span = if is_one_sample { Duration::MAX } else { interval - interval / 10 };
        Sampling { spacing: Spacing { span, pause: interval / 10 }, is_backlog }
    }

    /// The server has more to send. Reports what is whole all the same.
    pub async fn report_older(&mut self, reporter: &mut Reporter<'_>) {
        if let Some(released) = self.batch.release_older(self.sampling(true)) {
            self.held_since = Some(Instant::now());
            self.backlog.expect();
            self.report(reporter, released).await;
            self.report_first_values(reporter).await;
        }
    }

    /// The server has nothing more to send. Says whether all that it has sent is now reported.
    pub async fn report_all(&mut self, session: &Session, reporter: &mut Reporter<'_>) -> Result<bool, Error> {
        let released = self.batch.release_all(self.sampling(self.backlog.is_expected()));
        self.held_since = None;
        reporter.status.set(Topic::Backlog, Vec::new());
        self.report(reporter, released).await;
        self.backlog.end_batch();
        self.events.end_batch();
        // They may have held the only news of a node, and only a new subscription tells every value again.
        if self.messages_lost > 0 {
            return Err(Error::Outdated(format!("the server no longer had {} of its messages", self.messages_lost)));
        }
        self.report_first_values(reporter).await;
        if self.first_values.is_none() {
            reporter.report(Vec::new(), false).await;
            reporter.show_bad_tags(session);
        }
        Ok(self.first_values.is_none())
    }

    async fn report(&mut self, reporter: &mut Reporter<'_>, released: Released) {
        if let Some(item) = released.overflowed {
            reporter.status.gap(&self.items.explain_overflow(reporter.layout, item));
        }
        if let Some(first_values) = &mut self.first_values {
            return released.for_each(|event| first_values.take(event, Instant::now()));
        }
        let is_complete = released.is_complete;
        for SampledChanges { changes, sampled } in released {
            let then = sampled.filter(|_| self.backlog.is_expected()).and_then(|time| self.backlog.instant_of(time));
            // The sample before this one showed no change, which may end a `for` that this one would break off.
            if let Some(before) = then.filter(|_| is_complete).and_then(|then| then.checked_sub(self.items.sampling)) {
                reporter.report_unchanged(Sighting::Earlier(before)).await;
            }
            reporter.report_seen(changes, false, then.map_or(Sighting::Now, Sighting::Earlier)).await;
        }
    }

    async fn report_first_values(&mut self, reporter: &mut Reporter<'_>) {
        self.first_values.iter_mut().for_each(FirstValues::end_batch);
        if let Some(first_values) = self.first_values.take_if(|first_values| first_values.is_due(Instant::now())) {
            let (snapshot, later) = first_values.finish();
            for changes in [snapshot].into_iter().chain(later.into_iter().map(|event| event.changes)) {
                reporter.report(changes, false).await;
            }
        }
    }
}
