//! `mode = "subscribe"`: one subscription and its Publish loop.
//!
//! - Messages are taken in the order of their numbers, once each. Missing ones are asked for again.
//! - Their values are reported when the server has nothing more to send.
//! - While the agent takes no events, publishing is off and changes wait in the server's queues.
//!
//! This state outlives a connection. Whenever a request fails, it is still fit to go on with on the next.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt as _;
use futures_util::stream::{FuturesUnordered, StreamExt as _};
use opcua::types::{NotificationMessage, PublishRequest, PublishResponse, StatusCode, SubscriptionAcknowledgement};

use super::acknowledgements::Acknowledgements;
use super::intake::Intake;
use super::sequence::{Next, Sequence};
use super::terms::{Terms, is_longer, lost};
use super::{CHECK_EVERY, LONGEST_SILENCE, Reporter, Topic, show_connected};
use crate::clock::{Timer, sleep_until};
use crate::source::opcua::Error;
use crate::source::opcua::session::Session;
use crate::source::opcua::wire;
use crate::value::Quality;

/// One to answer at once, and spares for the time that the next is on its way.
const PUBLISHES_AHEAD: usize = 3;

pub struct Subscription {
    terms: Terms,
    intake: Intake,
    sequence: Sequence<Message>,
    acknowledgements: Acknowledgements,
    publishes_ahead: usize,
    /// How long values count as current without a word from the server.
    fresh_for: Duration,
    last_heard: Instant,
}

struct Message {
    body: NotificationMessage,
    /// The server had nothing more to send. A message that is sent again does not tell.
    is_last: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Publishing {
    On,
    Off,
    /// The server cannot switch publishing off, so no Publish is sent.
    Withheld,
}

/// The timers and the publishing mode of one connection.
struct PublishLoop {
    publishing: Publishing,
    /// How often `publishing` has changed.
    switches: u32,
    /// For how long the server has answered other requests, and published nothing.
    quiet: Duration,
    check_at: Instant,
    /// A subscription has no cycles, so `each_poll` fires by this timer.
    tick: Timer,
}

impl Subscription {
    pub async fn create(session: &Session, reporter: &Reporter<'_>) -> Result<Self, Error> {
        let (timeout, publishing) = (session.route.server.timeout, Terms::publishing_for(reporter.layout.fastest()));
        let terms = Terms::create(session, publishing).await.map_err(no_subscription)?;
        reporter.status.set(Topic::SubscriptionTerms, shortfalls(&terms, publishing, session));
        let intake = Intake::create(session, reporter, &terms, terms.keep_alive + timeout).await;
        Ok(Self {
            terms,
            intake: intake.map_err(no_subscription)?,
            sequence: Sequence::new(),
            acknowledgements: Acknowledgements::default(),
            publishes_ahead: PUBLISHES_AHEAD,
            fresh_for: timeout + terms.keep_alive.min(LONGEST_SILENCE),
            last_heard: Instant::now(),
        })
    }

    /// Until then the last values count as current, so that a short break changes no quality.
    pub fn stale_at(&self) -> Instant {
        self.intake.held_since.unwrap_or(self.last_heard).min(self.last_heard) + self.fresh_for
    }

    /// Moves it to a new session. Says whether the server still had it.
    pub async fn transfer(&self, session: &Session) -> Result<bool, Error> {
        self.terms.transfer(session).await
    }

    /// Call this when the connection has ended.
    pub fn interrupt(&mut self) {
        self.intake.expect_backlog();
    }

    pub async fn run(&mut self, session: &Session, reporter: &mut Reporter<'_>) -> Result<Infallible, Error> {
        self.intake.check(session)?;
        let mut accepting = reporter.link.accepting.clone();
        let accepts = *accepting.borrow();
        let (publishing, now) = (self.switch(session, accepts).await?, Instant::now());
        let tick = Timer { every: reporter.layout.settings().shared.poll, due: now };
        let mut publish_loop =
            PublishLoop { publishing, switches: 0, quiet: Duration::ZERO, check_at: now + CHECK_EVERY, tick };
        show_connected(reporter.status, session);
        let mut publishes = FuturesUnordered::new();
        loop {
            let accepts = *accepting.borrow_and_update();
            self.do_periodic_work(session, reporter, &mut publish_loop, accepts).await?;
            while publish_loop.publishing != Publishing::Withheld && publishes.len() < self.publishes_ahead {
                let (request, switches) = (self.publish_request(session).await, publish_loop.switches);
                publishes
                    .push(session.channel.call_without_timeout(request.into()).map(move |answer| (answer, switches)));
            }
            // A tick that falls due while values are held comes right after them.
            let tick_at = (accepts && self.intake.is_current(reporter)).then_some(publish_loop.tick.due);
            let wake_at = [publish_loop.check_at, self.last_heard + LONGEST_SILENCE].into_iter().chain(tick_at).min();
            let (answer, switches) = tokio::select! {
                biased;
                Some(answer) = publishes.next() => answer,
                error = session.channel.ended() => return Err(error),
                Ok(()) = accepting.changed() => continue,
                () = sleep_until(wake_at) => {
                    self.check_silent_server(session, &mut publish_loop).await?;
                    continue;
                }
            };
            let Some(answer) = self.parse(answer)? else { continue };
            // With publishing off, a server sends keep-alives whatever its queues hold.
            let was_publishing = publish_loop.publishing == Publishing::On && switches == publish_loop.switches;
            self.take(session, reporter, answer, was_publishing).await?;
            publish_loop.quiet = Duration::ZERO;
        }
    }

    /// Switches publishing on or off, as far as the server can.
    async fn switch(&mut self, session: &Session, on: bool) -> Result<Publishing, Error> {
        let can_switch = self.terms.set_publishing(session, on).await?;
        self.last_heard = Instant::now();
        Ok(match (on, can_switch) {
            (true, _) => Publishing::On,
            (false, true) => Publishing::Off,
            (false, false) => Publishing::Withheld,
        })
    }

    /// Follows whether the agent `accepts` events, tries broken items again, and sends the events that are due.
    async fn do_periodic_work(
        &mut self,
        session: &Session,
        reporter: &mut Reporter<'_>,
        publish_loop: &mut PublishLoop,
        accepts: bool,
    ) -> Result<(), Error> {
        if accepts != (publish_loop.publishing == Publishing::On) {
            publish_loop.publishing = self.switch(session, accepts).await?;
            publish_loop.switches += 1;
            publish_loop.quiet = Duration::ZERO;
            self.intake.expect_backlog();
        }
        if Instant::now() >= publish_loop.check_at {
            session.refresh_namespaces().await?;
            self.intake.check(session)?;
            self.intake.retry(session, reporter).await?;
            publish_loop.check_at = Instant::now() + CHECK_EVERY;
        }
        let now = Instant::now();
        if self.intake.held_since.is_some_and(|since| now >= since + self.fresh_for) && reporter.table.shows_values() {
            let advice = "the server's changes take too long to come, so its tags are bad meanwhile. If this lasts, \
                          lengthen `poll` or read fewer tags";
            reporter.status.set(Topic::Backlog, vec![advice.into()]);
            reporter.report_outage(Quality::STALE).await;
        }
        if accepts && self.intake.is_current(reporter) && publish_loop.tick.fire(now).is_some() && now < self.stale_at()
        {
            reporter.report(Vec::new(), true).await;
        }
        Ok(())
    }

    /// Asks a silent server whether it has the subscription. A dead link shows as a request that times out.
    /// A subscription that stays silent on a live link is given up in the end.
    async fn check_silent_server(&mut self, session: &Session, publish_loop: &mut PublishLoop) -> Result<(), Error> {
        if self.last_heard.elapsed() < LONGEST_SILENCE {
            return Ok(());
        }
        let longest_quiet = 2 * (self.terms.keep_alive + session.route.server.timeout);
        if publish_loop.publishing != Publishing::Withheld && publish_loop.quiet > longest_quiet {
            return Err(lost("the server has stopped publishing"));
        }
        self.switch(session, publish_loop.publishing == Publishing::On).await?;
        publish_loop.quiet += LONGEST_SILENCE;
        Ok(())
    }

    async fn publish_request(&mut self, session: &Session) -> PublishRequest {
        let subscription_id = self.terms.id;
        let acknowledge = |sequence_number| SubscriptionAcknowledgement { subscription_id, sequence_number };
        let acknowledgements = self.acknowledgements.take_due().await.into_iter().map(acknowledge).collect();
        PublishRequest { request_header: session.header(), subscription_acknowledgements: Some(acknowledgements) }
    }

    /// `None` for an answer that tells nothing of this subscription.
    fn parse(&mut self, answer: Result<Bytes, Error>) -> Result<Option<PublishResponse>, Error> {
        match answer {
            Err(Error::Fault(StatusCode::BadTimeout)) => Ok(None),
            Err(Error::Fault(StatusCode::BadTooManyPublishRequests)) if self.publishes_ahead > 1 => {
                self.publishes_ahead -= 1;
                Ok(None)
            }
            Err(Error::Fault(StatusCode::BadNoSubscription)) => Err(lost("the server no longer has it")),
            answer => {
                Ok(Some(wire::parse::<PublishResponse>(&answer?)?).filter(|it| it.subscription_id == self.terms.id))
            }
        }
    }

    async fn take(
        &mut self,
        session: &Session,
        reporter: &mut Reporter<'_>,
        answer: PublishResponse,
        was_publishing: bool,
    ) -> Result<(), Error> {
        self.last_heard = Instant::now();
        if let Some(sent) = wire::time(answer.response_header.timestamp.ticks()) {
            self.intake.backlog.note_message(sent, self.last_heard);
        }
        self.sequence.set_available(answer.available_sequence_numbers.unwrap_or_default());
        let (body, is_last) = (answer.notification_message, !answer.more_notifications);
        let number = body.sequence_number;
        let is_keep_alive = body.notification_data.as_ref().is_none_or(Vec::is_empty);
        if is_keep_alive {
            self.sequence.kept_alive(number);
        } else {
            self.sequence.arrived(number, Message { body, is_last });
        }
        self.catch_up(session, reporter).await?;
        if is_keep_alive && is_last && was_publishing && self.sequence.is_next(number) {
            self.report_all(session, reporter).await?;
            self.intake.backlog.end();
        }
        Ok(())
    }

    async fn catch_up(&mut self, session: &Session, reporter: &mut Reporter<'_>) -> Result<(), Error> {
        loop {
            match self.sequence.next_action() {
                Next::Deliver(Message { body, is_last }) => {
                    let is_last = *is_last;
                    self.intake.take(session, reporter, body).await?;
                    self.acknowledgements.hold(self.sequence.delivered());
                    if is_last {
                        self.report_all(session, reporter).await?;
                    } else {
                        self.intake.report_older(reporter).await;
                    }
                }
                Next::Missing(number) => {
                    self.intake.expect_backlog();
                    match self.terms.republish(session, number).await? {
                        Some(body) => self.sequence.arrived(number, Message { body, is_last: false }),
                        None => self.intake.lose_messages(self.sequence.give_up()),
                    }
                }
                Next::CaughtUp => return Ok(()),
            }
        }
    }

    async fn report_all(&mut self, session: &Session, reporter: &mut Reporter<'_>) -> Result<(), Error> {
        if self.intake.report_all(session, reporter).await? {
            self.acknowledgements.await_commit(reporter.link).await;
        }
        Ok(())
    }
}

/// What the server granted less of than was asked.
fn shortfalls(terms: &Terms, publishing: Duration, session: &Session) -> Vec<String> {
    let mut lines = Vec::new();
    if is_longer(terms.publishing, publishing) {
        let granted = terms.publishing;
        lines.push(format!("the server publishes every {granted:?}, not {publishing:?}, so changes come later"));
    }
    let (granted, asked) = (session.granted_timeout.min(terms.lifetime), session.route.server.session_timeout);
    if is_longer(asked, granted) {
        let [granted, asked] =
            [granted, asked].map(|time| humantime::Duration::from(Duration::from_secs(time.as_secs())));
        lines.push(format!(
            "the server keeps the subscription for {granted} without a link, not {asked}, so it bridges less of an \
             outage. Set `session_timeout` to match"
        ));
    }
    lines
}

fn no_subscription(error: Error) -> Error {
    match error {
        Error::Fault(_) => Error::Refused(format!("cannot subscribe: {error}. Try mode = \"poll\"")),
        error => error,
    }
}
