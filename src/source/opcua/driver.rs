//! Keeps one source going: connects, acquires until that fails, and connects again, for ever.
//!
//! After a break it takes up the same session and subscription, so the server's queues bridge the gap.

use std::convert::Infallible;
use std::pin::pin;
use std::time::{Duration, Instant};

use super::acquire::{Layout, Polls, Reporter, Subscription, Writers};
use super::session::{LearntTypes, Session};
use super::session_owner::{Connected, SessionOwner};
use super::{Error, Mode, Settings, Store};
use crate::clock::{Backoff, sleep_until};
use crate::event::Sighting;
use crate::source::Assignment;
use crate::source::poll::Status;
use crate::value::Quality;

/// How long stopping waits for the server to close the session.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection that ends sooner counts as a failed attempt.
const STEADY_AFTER: Duration = Duration::from_secs(5);

pub async fn run(source: Assignment<Settings>, store: Store) {
    let Assignment { name, settings, demand, mut link } = source;
    let acknowledgements = link.take_acknowledgements();
    let status = Status::new(&name, &link);
    let subscribes = settings.mode == Mode::Subscribe && !(demand.tags.is_empty() && settings.events.is_empty());
    let layout = subscribes.then(|| Layout::new(&settings, &demand.tags));
    let mut driver = Driver {
        status: &status,
        owner: SessionOwner::new(&settings.server, store),
        reader: match &layout {
            Some(layout) => Reader::Subscribing(Reporter::new(&link, &status, layout)),
            None => Reader::Polling(Polls::new(&settings, &demand.tags, &link, &status)),
        },
        writers: Writers::new(&settings, &demand, &link, &status, acknowledgements),
        session: None,
        learnt_types: None,
        subscription: None,
        report_outage_at: None,
    };
    tokio::select! {
        () = link.stopped() => {}
        never = driver.keep_going() => match never {},
    }
    if let Some(session) = &driver.session {
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, driver.owner.close(session)).await;
    }
}

struct Driver<'a> {
    status: &'a Status<'a>,
    owner: SessionOwner<'a>,
    reader: Reader<'a>,
    writers: Writers<'a>,
    session: Option<Session>,
    /// What the last session learnt, kept for the next.
    learnt_types: Option<LearntTypes>,
    subscription: Option<Subscription>,
    /// Without a connection: when next to report a failed poll. `None` before the first failure.
    report_outage_at: Option<Instant>,
}

/// How the tags are read.
enum Reader<'a> {
    Subscribing(Reporter<'a>),
    Polling(Polls<'a>),
}

impl Reader<'_> {
    /// Reports that the tags cannot be read, and returns when to do so again.
    async fn report_outage(&mut self) -> Option<Instant> {
        match self {
            Self::Polling(polls) => polls.report_outage().await,
            Self::Subscribing(reporter) => {
                reporter.report_outage(Quality::NOT_CONNECTED).await;
                Some(Instant::now() + reporter.layout.settings().shared.poll)
            }
        }
    }

    /// Reads until that fails. It makes `subscription`, if one is needed and there is none.
    async fn run(&mut self, session: &Session, subscription: &mut Option<Subscription>) -> Result<Infallible, Error> {
        match self {
            Self::Polling(polls) => polls.run(session).await,
            Self::Subscribing(reporter) => {
                reporter.note_server_start(session);
                let subscription = match subscription {
                    Some(subscription) => subscription,
                    none => none.insert(Subscription::create(session, reporter).await?),
                };
                subscription.run(session, reporter).await
            }
        }
    }
}

impl Driver<'_> {
    async fn keep_going(&mut self) -> Infallible {
        if let Reader::Subscribing(reporter) = &mut self.reader {
            reporter.recall_alarms().await;
        }
        let (mut backoff, mut wait) = (Backoff::default(), Duration::ZERO);
        loop {
            let error = match self.connect_after(wait).await {
                Ok(session) => {
                    let start = Instant::now();
                    let error = self.serve(session).await;
                    if start.elapsed() > STEADY_AFTER {
                        backoff.reset();
                    }
                    error
                }
                Err(error) => error,
            };
            self.status.disconnected(error.to_string());
            self.report_outage_at = match &mut self.reader {
                Reader::Polling(polls) => polls.note_outage(),
                Reader::Subscribing(_) => self.report_outage_at.or(Some(Instant::now())),
            };
            self.writers.fail().await;
            wait = backoff.fail();
        }
    }

    /// Reports the outage while it waits and tries.
    async fn connect_after(&mut self, wait: Duration) -> Result<Session, Error> {
        let Connected { session, has_subscription } = {
            let mut attempt = pin!(async {
                tokio::time::sleep(wait).await;
                self.owner.connect(self.subscription.as_ref()).await
            });
            loop {
                tokio::select! {
                    outcome = &mut attempt => break outcome?,
                    () = sleep_until(self.report_outage_at) => {
                        self.report_outage_at = self.reader.report_outage().await;
                    }
                }
            }
        };
        if !has_subscription && self.subscription.take().is_some() {
            self.status.gap("the subscription was lost, as the server restarted or the link was down too long");
        }
        if let Some(learnt_types) = self.learnt_types.take().filter(|_| self.subscription.is_some()) {
            session.inherit(learnt_types);
        }
        Ok(session)
    }

    /// Uses one connection until it fails.
    async fn serve(&mut self, session: Session) -> Error {
        let session = &*self.session.insert(session);
        let error = tokio::select! {
            Err(error) = self.reader.run(session, &mut self.subscription) => error,
            never = self.writers.run(session) => match never {},
        };
        self.report_outage_at = self.subscription.as_ref().map(Subscription::stale_at);
        if let (Some(subscription), Reader::Subscribing(reporter)) = (&mut self.subscription, &self.reader) {
            subscription.interrupt();
            reporter.report_unchanged(Sighting::Pending).await;
        }
        if matches!(error, Error::Outdated(_)) && self.subscription.take().is_some() {
            self.status.gap(&error.to_string());
        }
        // A session in which subscribing failed half-way may hold a subscription that we know nothing of.
        if matches!(self.reader, Reader::Polling(_)) || self.subscription.is_some() {
            self.owner.keep_for_next_connection();
        } else {
            self.owner.abandon(session).await;
        }
        self.learnt_types = self.session.take().map(Session::into_learnt_types);
        error
    }
}
