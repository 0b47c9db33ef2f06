//! Keeps one source going: connects, acquires until that fails, and connects again, for ever.
//!
//! After a break it takes up the same session and subscription, so the server's queues bridge the gap.

use std::convert::Infallible;
use std::pin::pin;
use std::time::{Duration, Instant};

use super::acquire::{Layout, Polls, Reporter, Subscription, Writers};
use super::keeper::Keeper;
use super::session::{Legacy, Session};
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
        keeper: Keeper::new(&settings.server, store),
        reader: match &layout {
            Some(layout) => Reader::Subscribing(Reporter::new(&link, &status, layout)),
            None => Reader::Polling(Polls::new(&settings, &demand.tags, &link, &status)),
        },
        writers: Writers::new(&settings, &demand, &link, &status, acknowledgements),
        session: None,
        legacy: None,
        subscription: None,
        report_outage_at: None,
    };
    tokio::select! {
        () = link.stopped() => {}
        never = driver.keep_going() => match never {},
    }
    if let Some(session) = &driver.session {
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, driver.keeper.close(session)).await;
    }
}

struct Driver<'a> {
    status: &'a Status<'a>,
    keeper: Keeper<'a>,
    reader: Reader<'a>,
    writers: Writers<'a>,
    session: Option<Session>,
    /// Of the session before, while there is none.
    legacy: Option<Legacy>,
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
        let (session, goes_on) = {
            let mut attempt = pin!(async {
                tokio::time::sleep(wait).await;
                self.keeper.connect(self.subscription.as_ref()).await
            });
            loop {
                tokio::select! {
                    outcome = &mut attempt => break outcome?,
                    () = sleep_until(self.report_outage_at) => self.report_outage_at = self.reader.report_outage().await,
                }
            }
        };
        if !goes_on && self.subscription.take().is_some() {
            self.status.gap("the subscription was lost, as the server restarted or the link was down too long");
        }
        if let Some(legacy) = self.legacy.take().filter(|_| self.subscription.is_some()) {
            session.inherit(legacy);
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
        self.keeper.resumable = matches!(self.reader, Reader::Polling(_)) || self.subscription.is_some();
        if !self.keeper.resumable {
            self.keeper.close(session).await;
        }
        self.legacy = self.session.take().map(Session::into_legacy);
        error
    }
}
