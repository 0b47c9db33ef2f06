//! `mode = "subscribe"`: one subscription and its Publish loop.
//!
//! - Messages are reported in the order of their numbers, once each. Missing ones are asked for again.
//! - A message is acknowledged only after its events are committed.
//! - While the agent takes no events, publishing is off and changes wait in the server's queues.
//!
//! This state outlives a connection. Whenever a request fails, it is still fit to go on with on the next.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamExt as _};
use opcua::types::{
    CreateSubscriptionRequest, CreateSubscriptionResponse, NotificationMessage, ObjectId, PublishRequest,
    PublishResponse, RepublishRequest, RepublishResponse, SetPublishingModeRequest, SetPublishingModeResponse,
    StatusCode, SubscriptionAcknowledgement, TransferSubscriptionsRequest, TransferSubscriptionsResponse,
};
use tokio::sync::oneshot;

use super::events::FIRST_HANDLE;
use super::first_values::FirstValues;
use super::items::{Items, interval, milliseconds};
use super::merge::merge;
use super::sequence::{Sequence, Step};
use super::{CHECK_EVERY, Change, Reporter};
use crate::clock::sleep_until;
use crate::source::opcua::Error;
use crate::source::opcua::error::{status_name, unless_fault};
use crate::source::opcua::session::Session;
use crate::source::opcua::wire;

/// The server is heard from at least this often, however slowly it samples.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// One to answer at once, and spares for the time that the next is on its way.
const PUBLISHES_AHEAD: usize = 3;
/// Beyond this many messages that wait for their commit, the loop waits too.
const MOST_UNCOMMITTED: usize = 1024;

pub struct Subscription {
    id: u32,
    items: Items,
    sequence: Sequence<NotificationMessage>,
    first_values: Option<FirstValues>,
    /// Numbers that were delivered, with no barrier behind them yet.
    delivered: Vec<u32>,
    uncommitted: VecDeque<(Vec<u32>, oneshot::Receiver<()>)>,
    publishes_ahead: usize,
    /// Messages that the server could not send again.
    messages_lost: u64,
    keep_alive: Duration,
    /// The longest that a sound server stays silent.
    patience: Duration,
    heard: Instant,
}

/// The timers and the publishing mode of one connection.
struct Pace {
    accepting: Option<bool>,
    /// The server cannot switch publishing off, so a pause sends no Publish.
    holding: bool,
    quiet_since: Instant,
    /// Keep-alives are overdue.
    doubt: bool,
    check_at: Instant,
    tick_at: Instant,
}

fn lost(why: impl std::fmt::Display) -> Error {
    Error::Outdated(format!("the subscription was lost ({why})"))
}

impl Subscription {
    pub async fn create(session: &Session, reporter: &Reporter<'_>) -> Result<Self, Error> {
        let (layout, server) = (reporter.layout, &session.route.server);
        let every = layout.fastest().min(KEEP_ALIVE);
        let count = |time: Duration| time.div_duration_f64(every).ceil() as u32;
        let request = CreateSubscriptionRequest {
            request_header: session.header(),
            requested_publishing_interval: milliseconds(every),
            requested_lifetime_count: count(server.session_timeout.max(3 * KEEP_ALIVE)),
            requested_max_keep_alive_count: count(KEEP_ALIVE),
            publishing_enabled: true,
            ..Default::default()
        };
        let answer: CreateSubscriptionResponse = session.call(request).await.map_err(no_subscription)?;
        let revised = interval(answer.revised_publishing_interval);
        let keep_alive = interval(milliseconds(revised) * f64::from(answer.revised_max_keep_alive_count.max(1)));
        let mut items = Items::new(answer.subscription_id, layout);
        if revised > every.mul_f64(1.01) {
            let line = format!("the server publishes every {revised:?}, not {every:?}, so changes come later");
            items.note_revised("publishing", line);
        }
        let failed = items.make_all(session, reporter).await.map_err(no_subscription)?;
        let (now, patience) = (Instant::now(), keep_alive + server.timeout);
        let mut first_values = FirstValues::new(layout.items.len(), patience, now);
        first_values.take(failed, now);
        Ok(Self {
            id: answer.subscription_id,
            items,
            sequence: Sequence::new(),
            first_values: Some(first_values),
            delivered: Vec::new(),
            uncommitted: VecDeque::new(),
            publishes_ahead: PUBLISHES_AHEAD,
            messages_lost: 0,
            keep_alive,
            patience,
            heard: now,
        })
    }

    /// Until then the last values count as current, so that a short break changes no quality.
    pub fn stale_at(&self) -> Instant {
        self.heard + self.patience
    }

    /// Moves it to a new session. Says whether the server still had it.
    pub async fn transfer(&self, session: &Session) -> Result<bool, Error> {
        let request = TransferSubscriptionsRequest {
            request_header: session.header(),
            subscription_ids: Some(vec![self.id]),
            send_initial_values: false,
        };
        let answer: Option<TransferSubscriptionsResponse> = unless_fault(session.call(request).await)?;
        Ok(answer.and_then(|answer| answer.results?.pop()).is_some_and(|result| result.status_code.is_good()))
    }

    pub async fn run(&mut self, session: &Session, reporter: &mut Reporter<'_>) -> Result<Infallible, Error> {
        if self.items.in_doubt {
            return Err(lost("the link broke while nodes were added to it"));
        }
        self.items.check_namespaces(session)?;
        let (mut accepting, now) = (reporter.link.accepting.clone(), Instant::now());
        let check_at = now + CHECK_EVERY;
        let mut pace = Pace { accepting: None, holding: false, quiet_since: now, doubt: false, check_at, tick_at: now };
        let mut publishes = FuturesUnordered::new();
        loop {
            let accepts = *accepting.borrow_and_update();
            self.keep_pace(session, reporter, &mut pace, accepts).await?;
            while !pace.holding && publishes.len() < self.publishes_ahead {
                publishes.push(session.channel.call_patiently(self.publish_request(session).await.into()));
            }
            let answer = tokio::select! {
                biased;
                Some(answer) = publishes.next() => answer,
                error = session.channel.ended() => return Err(error),
                Ok(()) = accepting.changed() => continue,
                () = sleep_until(Some(pace.check_at.min(pace.tick_at))) => {
                    self.mind_silence(&mut pace)?;
                    continue;
                }
            };
            if self.take_answer(answer)? {
                self.heard = Instant::now();
                self.catch_up(session, reporter).await?;
                (pace.quiet_since, pace.doubt) = (Instant::now(), false);
            }
        }
    }

    async fn keep_pace(
        &mut self,
        session: &Session,
        reporter: &mut Reporter<'_>,
        pace: &mut Pace,
        accepts: bool,
    ) -> Result<(), Error> {
        if pace.accepting != Some(true) {
            self.first_values.iter_mut().for_each(|first_values| first_values.wait_again(Instant::now()));
        }
        if pace.accepting.replace(accepts) != Some(accepts) {
            pace.holding = !self.set_publishing(session, accepts).await? && !accepts;
            pace.quiet_since = Instant::now();
            reporter.status.connected(session);
        }
        if Instant::now() >= pace.check_at {
            if pace.doubt {
                self.set_publishing(session, accepts).await?;
            }
            self.check(session, reporter).await?;
            pace.check_at = Instant::now() + CHECK_EVERY;
        }
        if Instant::now() >= pace.tick_at {
            // What `each_poll` goes by.
            if accepts && self.first_values.is_none() && !reporter.table.is_hidden() && Instant::now() < self.stale_at()
            {
                reporter.report(Vec::new(), true).await;
            }
            let every = reporter.layout.settings().shared.poll;
            pace.tick_at =
                Some(pace.tick_at + every).filter(|at| *at > Instant::now()).unwrap_or(Instant::now() + every);
        }
        Ok(())
    }

    /// A dead link shows as a request that times out. This is for a live one on which nothing is published:
    /// the server is asked whether it has the subscription, and in the end that is given up anyway.
    fn mind_silence(&self, pace: &mut Pace) -> Result<(), Error> {
        let quiet = if pace.holding { Duration::ZERO } else { pace.quiet_since.elapsed() };
        if quiet > 2 * self.patience {
            return Err(lost("the server has stopped publishing"));
        }
        pace.doubt = quiet > 2 * self.keep_alive;
        Ok(())
    }

    /// Says whether the server can do that.
    async fn set_publishing(&self, session: &Session, publishing_enabled: bool) -> Result<bool, Error> {
        let subscription_ids = Some(vec![self.id]);
        let request =
            SetPublishingModeRequest { request_header: session.header(), publishing_enabled, subscription_ids };
        let answer: Option<SetPublishingModeResponse> = unless_fault(session.call(request).await)?;
        match answer.and_then(|answer| answer.results?.pop()) {
            Some(StatusCode::BadSubscriptionIdInvalid) => Err(lost("the server no longer has it")),
            status => Ok(status.is_some_and(|status| status.is_good())),
        }
    }

    async fn check(&mut self, session: &Session, reporter: &mut Reporter<'_>) -> Result<(), Error> {
        session.refresh_namespaces().await?;
        self.items.check_namespaces(session)?;
        self.items.make_events(session, reporter).await?;
        if self.first_values.is_none() && !reporter.table.is_hidden() {
            let failed = self.items.retry(session, reporter).await?;
            reporter.report(failed, false).await;
        }
        Ok(())
    }

    async fn publish_request(&mut self, session: &Session) -> PublishRequest {
        let mut committed = Vec::new();
        loop {
            let must_wait = self.uncommitted.len() > MOST_UNCOMMITTED;
            let Some((numbers, commit)) = self.uncommitted.front_mut() else { break };
            match commit.try_recv() {
                Ok(()) => committed.append(numbers),
                Err(oneshot::error::TryRecvError::Empty) if !must_wait => break,
                Err(oneshot::error::TryRecvError::Empty) if commit.await.is_ok() => committed.append(numbers),
                Err(_) => {}
            }
            self.uncommitted.pop_front();
        }
        let acknowledge = |sequence_number| SubscriptionAcknowledgement { subscription_id: self.id, sequence_number };
        let subscription_acknowledgements = Some(committed.into_iter().map(acknowledge).collect());
        PublishRequest { request_header: session.header(), subscription_acknowledgements }
    }

    /// Says whether the subscription was heard from.
    fn take_answer(&mut self, answer: Result<Bytes, Error>) -> Result<bool, Error> {
        let answer: PublishResponse = match answer {
            Err(Error::Fault(StatusCode::BadTimeout)) => return Ok(false),
            Err(Error::Fault(StatusCode::BadTooManyPublishRequests)) if self.publishes_ahead > 1 => {
                self.publishes_ahead -= 1;
                return Ok(false);
            }
            Err(Error::Fault(StatusCode::BadNoSubscription)) => return Err(lost("the server no longer has it")),
            answer => wire::parse(&answer?)?,
        };
        let (message, ours) = (answer.notification_message, answer.subscription_id == self.id);
        if ours {
            self.sequence.set_available(answer.available_sequence_numbers.unwrap_or_default());
            match message.notification_data.as_deref() {
                None | Some([]) => self.sequence.kept_alive(message.sequence_number),
                Some(_) => self.sequence.arrived(message.sequence_number, message),
            }
        }
        Ok(ours)
    }

    async fn catch_up(&mut self, session: &Session, reporter: &mut Reporter<'_>) -> Result<(), Error> {
        loop {
            match self.sequence.step() {
                Step::Deliver(message) => {
                    let samples = decode(session, reporter, &self.items, message).await?;
                    let (events, samples) =
                        samples.into_iter().partition(|(handle, _)| (FIRST_HANDLE..u32::MAX).contains(handle));
                    let changes = self.items.take(session, reporter, samples)?;
                    reporter.hand_over(events).await;
                    let number = self.sequence.delivered();
                    self.delivered.push(number);
                    match &mut self.first_values {
                        Some(first_values) => first_values.take(changes, Instant::now()),
                        None => self.report(reporter, changes).await,
                    }
                }
                Step::Missing(number) => self.republish(session, number).await?,
                Step::CaughtUp => break,
            }
        }
        // They may have held the only news of a node, and only a new subscription tells every value again.
        if self.messages_lost > 0 {
            return Err(Error::Outdated(format!("the server no longer had {} of its messages", self.messages_lost)));
        }
        if self.first_values.as_ref().is_none_or(|first_values| first_values.is_due(Instant::now())) {
            self.flush(reporter).await;
            reporter.report(Vec::new(), false).await;
            reporter.show_bad_tags(session);
            self.await_commit(reporter).await;
        }
        Ok(())
    }

    async fn republish(&mut self, session: &Session, number: u32) -> Result<(), Error> {
        let request = RepublishRequest {
            request_header: session.header(),
            subscription_id: self.id,
            retransmit_sequence_number: number,
        };
        match unless_fault(session.call::<RepublishResponse>(request).await)? {
            Some(answer) if answer.notification_message.sequence_number == number => {
                self.sequence.arrived(number, answer.notification_message);
            }
            _ => self.messages_lost += u64::from(self.sequence.give_up()),
        }
        Ok(())
    }

    async fn report(&self, reporter: &mut Reporter<'_>, changes: Vec<Change>) {
        for event in merge(changes, self.items.sampling / 2) {
            reporter.report(event, false).await;
        }
    }

    /// Reports the first values, if they are still held.
    async fn flush(&mut self, reporter: &mut Reporter<'_>) {
        if let Some((first, later)) = self.first_values.take().map(FirstValues::finish) {
            reporter.report(first, false).await;
            for changes in later {
                self.report(reporter, changes).await;
            }
        }
    }

    async fn await_commit(&mut self, reporter: &Reporter<'_>) {
        if !self.delivered.is_empty() {
            let commit = reporter.link.barrier().await;
            self.uncommitted.push_back((std::mem::take(&mut self.delivered), commit));
        }
    }
}

async fn decode(
    session: &Session,
    reporter: &Reporter<'_>,
    items: &Items,
    message: &NotificationMessage,
) -> Result<Vec<(u32, wire::Sample)>, Error> {
    let variable = |handle| reporter.layout.items[items.index_of(handle)?].node.resolve(&session.namespaces());
    let mut samples = Vec::new();
    for notification in message.notification_data.iter().flatten() {
        if let Some(body) = wire::unwrap(notification, ObjectId::DataChangeNotification_Encoding_DefaultBinary) {
            samples.append(&mut session.decode(body, wire::data_changes, variable).await?);
        } else if let Some(body) = wire::unwrap(notification, ObjectId::EventNotificationList_Encoding_DefaultBinary) {
            samples.append(&mut session.decode(body, wire::events, |_| None).await?);
        } else if let Some(body) = wire::unwrap(notification, ObjectId::StatusChangeNotification_Encoding_DefaultBinary)
        {
            return Err(lost(status_name(wire::parse(body)?)));
        }
    }
    Ok(samples)
}

fn no_subscription(error: Error) -> Error {
    match error {
        Error::Fault(_) => Error::Refused(format!("cannot subscribe: {error}. Try mode = \"poll\"")),
        error => error,
    }
}
