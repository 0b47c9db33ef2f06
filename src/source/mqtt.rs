//! `type = "mqtt"`: each message of a lasting session is an interchange.
//!
//! A QoS 2 packet id is committed with its interchange before PUBREC, and its release before PUBCOMP. While
//! the agent is behind, acknowledgements are withheld and reading goes on, so keep-alive is still answered.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::oneshot;
use tracing::warn;

use super::{Assignment, Handover, Link, Recalled, Report};
use crate::clock::sleep_until;
use crate::document::{Interchange, LARGEST, Note, Origin};
use crate::message::{Qos, new_uuid};
use crate::mqtt::{self, Arrival, Event, Greeting, PacketId, Session, Transport};
use crate::system;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub connection: mqtt::Settings,
    pub topics: Vec<String>,
    /// The Receive Maximum.
    pub capacity: u16,
    pub ack_queue_size: usize,
}

const NOTE: &str = "session";
/// Nothing holds a broker back at QoS 0. Past this many bytes of waiting messages, those are dropped.
const MOST_WAITING: usize = LARGEST;
/// The most messages in one commit, with those at QoS 0.
const MOST_TOGETHER: usize = 1024;
const GOODBYE: Duration = Duration::from_secs(1);

/// The receiving end of one session. It does no I/O.
pub struct Subscriber {
    settings: Settings,
    pub session: Session<()>,
    /// Whose packet ids the note holds.
    identity: String,
    waiting: VecDeque<Arrival>,
    waiting_bytes: usize,
    is_committing: bool,
    is_dropping: bool,
    gaps: u64,
    random: fastrand::Rng,
}

fn size(arrival: &Arrival) -> usize {
    256 + arrival.publish.topic.len() + arrival.publish.payload.len()
}

impl Subscriber {
    pub fn new(name: &str, settings: Settings, recalled: Recalled, seed: u64, now: Instant) -> Self {
        let own_id = || mqtt::client_id(&format!("in {name}"), recalled.queue_id);
        let client_id = settings.connection.client_id.clone().unwrap_or_else(own_id);
        let identity = format!("{} {client_id}", settings.connection.endpoint);
        let subscriptions = settings.topics.iter().map(|topic| (topic.clone(), Qos::ExactlyOnce)).collect();
        let greeting = Greeting { client_id, will: None, subscriptions, receive_maximum: Some(settings.capacity) };
        // Never a clean start: after a crash, that would throw away what the broker has kept for us.
        let mut session = Session::new(settings.connection.clone(), greeting, true, now);
        let note = recalled.notes.iter().find(|(key, _)| key == NOTE);
        let saved = note.and_then(|(_, bytes)| postcard::from_bytes::<(String, Vec<PacketId>)>(bytes).ok());
        for id in saved.filter(|(whose, _)| *whose == identity).map(|(_, ids)| ids).unwrap_or_default() {
            session.inbound_mut().restore(id, None);
        }
        let (waiting, random) = (VecDeque::new(), fastrand::Rng::with_seed(seed));
        Self {
            settings,
            session,
            identity,
            waiting,
            waiting_bytes: 0,
            is_committing: false,
            is_dropping: false,
            gaps: 0,
            random,
        }
    }

    /// Call it after each input, and at the session's deadline.
    pub fn advance(&mut self, now: Instant) {
        while let Some(event) = self.session.poll_event(now) {
            match event {
                Event::Up { session_present: false } => drop(self.session.forget()),
                // The broker sends the others again.
                Event::Down { .. } => {
                    self.waiting.retain(|arrival| arrival.publish.qos == Qos::AtMostOnce);
                    self.waiting_bytes = self.waiting.iter().map(size).sum();
                }
                Event::Arrived(arrival) => self.wait(arrival),
                Event::Up { .. } | Event::Refused(..) | Event::Complete(()) => {}
            }
        }
    }

    fn wait(&mut self, arrival: Arrival) {
        let is_dropped = arrival.publish.qos == Qos::AtMostOnce && self.waiting_bytes > MOST_WAITING;
        self.gaps += u64::from(is_dropped && !self.is_dropping);
        self.is_dropping |= is_dropped;
        if !is_dropped {
            self.waiting_bytes += size(&arrival);
            self.waiting.push_back(arrival);
        }
    }

    /// What the next commit is to hold. Call [`Self::finish_commit`] once all of it is committed.
    pub fn begin_commit(&mut self, now: Timestamp) -> Option<Vec<Handover>> {
        if self.is_committing || (self.waiting.is_empty() && !self.session.has_changed()) {
            return None;
        }
        let (mut handovers, mut answers) = (Vec::new(), 0);
        while answers < self.settings.ack_queue_size
            && handovers.len() < MOST_TOGETHER
            && let Some(arrival) = self.waiting.pop_front()
        {
            self.waiting_bytes -= size(&arrival);
            answers += usize::from(arrival.publish.qos != Qos::AtMostOnce);
            self.session.take(&arrival);
            if self.is_wanted(&arrival) {
                let notes = Vec::from_iter((arrival.publish.qos == Qos::ExactlyOnce).then(|| self.note()));
                handovers.push(Handover::Interchange(self.interchange(arrival, now).into(), notes));
            }
        }
        self.is_dropping &= !self.waiting.is_empty();
        self.is_committing = true;
        handovers.extend(self.session.begin_commit().then(|| Handover::Notes(vec![self.note()])));
        Some(handovers)
    }

    pub fn finish_commit(&mut self) {
        self.session.finish_commit();
        self.is_committing = false;
    }

    fn note(&mut self) -> Note {
        (NOTE.into(), postcard::to_stdvec(&(&self.identity, Vec::from_iter(self.session.inbound_mut().ids()))).ok())
    }

    /// MQTT 3.1.1 sends the retained messages at each connection, and a broker keeps the topics of earlier runs.
    fn is_wanted(&self, arrival: &Arrival) -> bool {
        let covers = |filter: &String| {
            let shared = filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/'));
            mqtt::topic_matches(&arrival.publish.topic, shared.map_or(filter, |(_, filter)| filter))
        };
        !arrival.publish.retain && self.settings.topics.iter().any(covers)
    }

    fn interchange(&mut self, Arrival { publish, duplicate, oversize, .. }: Arrival, now: Timestamp) -> Interchange {
        let origin = Origin::Mqtt {
            topic: publish.topic.as_str().into(),
            duplicate: (publish.qos != Qos::AtMostOnce).then_some(duplicate),
            uuid: publish.property("uuid").map(Into::into),
            redelivery_count: publish.property("redelivery_count").and_then(|count| count.parse().ok()),
        };
        let interchange = Interchange::new(new_uuid(now, &mut self.random), origin, now, publish.payload.into());
        Interchange { oversize: oversize.or(interchange.oversize), ..interchange }
    }
}

pub async fn run(Assignment { name, settings, link, .. }: Assignment<Settings>) {
    let Some(recalled) = link.recall().await else { return };
    let subscriber = Subscriber::new(&name, settings, recalled, system::seed(), Instant::now());
    let mut driver = Driver { subscriber, transport: Transport::default(), barrier: None };
    tokio::select! {
        biased;
        () = link.stopped() => {}
        _ = driver.receive(&name, &link) => {}
    }
    _ = tokio::time::timeout(GOODBYE, driver.say_goodbye()).await;
}

struct Driver {
    subscriber: Subscriber,
    transport: Transport,
    barrier: Option<oneshot::Receiver<()>>,
}

impl Driver {
    /// Ends only if the agent does.
    async fn receive(&mut self, name: &str, link: &Link) -> Option<()> {
        loop {
            self.subscriber.advance(Instant::now());
            self.show(name, link);
            if let Some(handovers) = self.subscriber.begin_commit(Timestamp::now()) {
                for handover in handovers {
                    link.report(Report::Documents(handover)).await;
                }
                self.barrier = Some(link.barrier().await);
            }
            let deadline = self.subscriber.session.deadline();
            let connection = self.subscriber.session.connection_mut();
            tokio::select! {
                biased;
                Some(answer) = async { Some(self.barrier.as_mut()?.await) } => {
                    self.barrier = None;
                    answer.ok()?;
                    self.subscriber.finish_commit();
                }
                () = poll_fn(|cx| self.transport.poll(cx, connection)) => {}
                () = sleep_until(deadline) => {}
            }
        }
    }

    fn show(&self, name: &str, link: &Link) {
        let (connection, gaps) = (self.subscriber.session.connection(), self.subscriber.gaps);
        link.show(name, connection.limits().is_some(), Vec::from_iter(connection.problem().map(String::from)));
        if link.health.send_if_modified(|health| std::mem::replace(&mut health.gaps, gaps) != gaps) {
            warn!(source = name, "QoS 0 messages come faster than they can be stored, and are being dropped");
        }
    }

    /// What the last commit held is acknowledged, so that a clean stop repeats nothing at QoS 1.
    async fn say_goodbye(&mut self) {
        if self.barrier.take().is_some_and(|mut barrier| barrier.try_recv().is_ok()) {
            self.subscriber.finish_commit();
            self.subscriber.advance(Instant::now());
        }
        let connection = self.subscriber.session.connection_mut();
        connection.say_goodbye();
        poll_fn(|cx| self.transport.poll_flush(cx, connection)).await;
    }
}
