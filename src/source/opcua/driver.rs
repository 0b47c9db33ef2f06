//! Keeps one source going: connects, acquires until that fails, and connects again, for ever.
//!
//! After a break it takes up the same session and subscription, so the server's queues bridge the gap.

use std::convert::Infallible;
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::acquire::{Handshakes, Layout, Reporter, Status, Subscription, heartbeat, poll};
use super::keeper::Keeper;
use super::session::{Legacy, Session};
use super::{Error, Mode, Settings, Store};
use crate::clock::{Backoff, sleep_until};
use crate::event::Sighting;
use crate::source::Assignment;
use crate::source::tag::Pulse;
use crate::value::Quality;

/// How long stopping waits for the server to close the session.
const GOODBYE: Duration = Duration::from_secs(2);
/// A connection that ends sooner counts as a failed attempt.
const STEADY: Duration = Duration::from_secs(5);

pub async fn run(source: Assignment<Settings>, store: Store) {
    let Assignment { name, settings, demand, mut link } = source;
    let acknowledgements = std::mem::replace(&mut link.acknowledgements, mpsc::channel(1).1);
    let (layout, status) = (Layout::new(&settings, &demand.tags), Status::new(&name, &link.health));
    let mut driver = Driver {
        keeper: Keeper::new(&settings.server, store),
        reporter: Reporter::new(&link, &status, &layout),
        handshakes: Handshakes::new(&settings, &demand, &link, acknowledgements),
        pulse: Pulse::default(),
        session: None,
        legacy: None,
        subscription: None,
        stale_at: None,
    };
    tokio::select! {
        () = link.stopped() => {}
        never = driver.keep_going() => match never {},
    }
    if let Some(session) = &driver.session {
        let _ = tokio::time::timeout(GOODBYE, driver.keeper.close(session)).await;
    }
}

struct Driver<'a> {
    keeper: Keeper<'a>,
    reporter: Reporter<'a>,
    handshakes: Handshakes<'a>,
    pulse: Pulse,
    session: Option<Session>,
    /// Of the session before, while there is none.
    legacy: Option<Legacy>,
    subscription: Option<Subscription>,
    /// Without a connection: when next to report a failed poll. `None` before the first failure.
    stale_at: Option<Instant>,
}

impl Driver<'_> {
    async fn keep_going(&mut self) -> Infallible {
        self.reporter.recall_alarms().await;
        let (mut backoff, mut wait) = (Backoff::default(), Duration::ZERO);
        loop {
            let error = match self.connect_after(wait).await {
                Ok(session) => {
                    let start = Instant::now();
                    let error = self.serve(session).await;
                    if start.elapsed() > STEADY {
                        backoff.reset();
                    }
                    error
                }
                Err(error) => error,
            };
            self.reporter.status.disconnected(error.to_string());
            self.stale_at.get_or_insert_with(Instant::now);
            self.handshakes.fail().await;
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
                    () = sleep_until(self.stale_at) => self.reporter.report_outage(Quality::NOT_CONNECTED).await,
                }
                self.stale_at = Some(Instant::now() + self.reporter.layout.settings().shared.poll);
            }
        };
        if !goes_on && self.subscription.take().is_some() {
            self.reporter
                .status
                .gap("the subscription was lost, as the server restarted or the link was down too long");
        }
        if let Some(legacy) = self.legacy.take().filter(|_| self.subscription.is_some()) {
            session.inherit(legacy);
        }
        Ok(session)
    }

    async fn serve(&mut self, session: Session) -> Error {
        let session = &*self.session.insert(session);
        self.reporter.note_server_start(session);
        let Reporter { link, status, layout, .. } = self.reporter;
        let subscribing = layout.settings().mode == Mode::Subscribe
            && !(layout.items.is_empty() && layout.settings().events.is_empty());
        let acquire = async {
            if !subscribing {
                return poll(session, &mut self.reporter).await;
            }
            let subscription = match &mut self.subscription {
                Some(subscription) => subscription,
                none => none.insert(Subscription::create(session, &self.reporter).await?),
            };
            subscription.run(session, &mut self.reporter).await
        };
        let error = tokio::select! {
            Err(error) = acquire => error,
            never = self.handshakes.run(session) => match never {},
            never = heartbeat(session, layout.settings(), link, status, &mut self.pulse) => match never {},
        };
        self.stale_at = self.subscription.as_ref().map(Subscription::stale_at);
        if let Some(subscription) = &mut self.subscription {
            subscription.interrupt();
            self.reporter.report_unchanged(Sighting::Pending).await;
        }
        if matches!(error, Error::Outdated(_)) && self.subscription.take().is_some() {
            status.gap(&error.to_string());
        }
        // A session in which subscribing failed half-way may hold a subscription that we know nothing of.
        self.keeper.resumable = !subscribing || self.subscription.is_some();
        if !self.keeper.resumable {
            self.keeper.close(session).await;
        }
        self.legacy = self.session.take().map(Session::into_legacy);
        error
    }
}
