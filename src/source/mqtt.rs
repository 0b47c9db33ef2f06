//! `type = "mqtt"`: each message of a lasting session is an interchange.
//!
//! What tells a repeat of a message is committed together with its interchange, so a crash cannot part them.

mod notes;

use std::future::poll_fn;
use std::time::Instant;

use jiff::Timestamp;
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::{Assignment, Handover, Link, Recalled, Report};
use crate::clock::sleep_until;
use crate::consumer::{self, Finding, Label, Receipt, Streams, Subscriber};
use crate::document::{Interchange, Origin};
use crate::message::{Qos, new_uuid};
use crate::mqtt::{self, Arrival, Publish, Transport};
use crate::system;
use notes::Notes;

pub use crate::consumer::Settings;

/// The most findings of one commit that get a line in the log.
const MOST_LOGGED: usize = 10;

/// Turns what arrives into handovers. It does no I/O.
struct Intake {
    subscriber: Subscriber,
    streams: Streams,
    notes: Notes,
    /// Envelopes that were not in turn, or had come before, since the log last told of them.
    dropped: usize,
    random: fastrand::Rng,
}

impl Intake {
    fn new(name: &str, settings: Settings, recalled: Recalled, seed: u64, now: Instant) -> Self {
        let own_id = mqtt::client_id(&format!("in {name}"), recalled.queue_id);
        let mut streams = Streams::new(settings.role);
        let mut subscriber = Subscriber::new(settings, own_id, notes::session(&recalled.notes), now);
        let notes = Notes::restore(&recalled.notes, &mut subscriber, &mut streams);
        Self { subscriber, streams, notes, dropped: 0, random: fastrand::Rng::with_seed(seed) }
    }

    /// What the next commit is to hold. Call [`Subscriber::finish_commit`] once all of it is committed.
    fn begin_commit(&mut self, now: Timestamp) -> Option<Vec<Handover>> {
        if !self.subscriber.wants_commit() {
            return None;
        }
        let mut handovers = Vec::new();
        while let Some(mut arrival) = self.subscriber.take() {
            if self.is_wanted(&arrival.publish) && self.keep_new(&mut arrival.publish) {
                let notes = self.notes.take(&mut self.subscriber);
                handovers.push(Handover::Interchange(self.interchange(arrival, now).into(), notes));
            }
        }
        if let Some(session) = self.subscriber.begin_commit(self.streams.take_receipts()) {
            self.notes.save_session(session);
        }
        self.streams.trim().iter().for_each(|stream| self.notes.forget_stream(stream));
        let notes = self.notes.take(&mut self.subscriber);
        handovers.extend((!notes.is_empty()).then_some(Handover::Notes(notes)));
        Some(handovers)
    }

    /// MQTT 3.1.1 sends the retained messages at each connection, and brings the source's own receipts back.
    fn is_wanted(&self, publish: &Publish) -> bool {
        !publish.retain && Receipt::read(publish).is_none_or(|receipt| self.streams.last(&receipt.stream).is_none())
    }

    /// Takes out of a payload the EOIO envelopes that are not to be stored. Returns whether anything is left.
    fn keep_new(&mut self, publish: &mut Publish) -> bool {
        let Some(envelopes) = Label::may_be_in(publish).then(|| consumer::unpack(publish).ok()).flatten() else {
            return true;
        };
        let count = envelopes.len();
        let is_kept = |(label, _): &(Label, _)| {
            let Some((stream, _)) = label.place().filter(|_| label.is_from_an_agent()) else { return true };
            let is_new = self.streams.admit(label);
            if is_new {
                self.notes.save_envelope(label.uuid, stream, &self.streams);
            }
            is_new
        };
        let kept: Vec<_> = envelopes.into_iter().filter(is_kept).map(|(_, text)| text).collect();
        self.dropped += count - kept.len();
        match kept.len() {
            all if all == count => {}
            0 => return false,
            _ => publish.payload = format!("[{}]", kept.join(",")).into(),
        }
        true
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
    let intake = Intake::new(&name, settings, recalled, system::seed(), Instant::now());
    let mut driver = Driver { intake, transport: Transport::default(), barrier: None };
    tokio::select! {
        biased;
        () = link.stopped() => {}
        _ = driver.receive(&name, &link) => {}
    }
    if driver.barrier.is_some_and(|mut barrier| barrier.try_recv().is_ok()) {
        driver.intake.subscriber.finish_commit();
    }
    driver.intake.subscriber.stop(&mut driver.transport, Instant::now()).await;
}

struct Driver {
    intake: Intake,
    transport: Transport,
    barrier: Option<oneshot::Receiver<()>>,
}

impl Driver {
    /// Ends only if the agent does.
    async fn receive(&mut self, name: &str, link: &Link) -> Option<()> {
        loop {
            self.intake.subscriber.advance(Instant::now());
            let handovers = self.intake.begin_commit(Timestamp::now());
            self.show(name, link);
            if let Some(handovers) = handovers {
                for handover in handovers {
                    link.report(Report::Documents(handover)).await;
                }
                self.barrier = Some(link.barrier().await);
            }
            let subscriber = &mut self.intake.subscriber;
            let deadline = subscriber.deadline();
            tokio::select! {
                biased;
                Some(answer) = async { Some(self.barrier.as_mut()?.await) } => {
                    self.barrier = None;
                    answer.ok()?;
                    subscriber.finish_commit();
                }
                () = poll_fn(|cx| subscriber.poll(cx, &mut self.transport)) => {}
                () = sleep_until(deadline) => {}
            }
        }
    }

    fn show(&mut self, name: &str, link: &Link) {
        let Intake { subscriber, streams, dropped, .. } = &mut self.intake;
        let problem = subscriber.problem(Instant::now()).map(String::from);
        link.show(name, subscriber.is_subscribed(), Vec::from_iter(problem));
        let findings = [subscriber.take_findings(), streams.take_findings()].concat();
        findings.iter().take(MOST_LOGGED).for_each(|finding| warn!(source = name, "{finding}"));
        if findings.len() > MOST_LOGGED {
            warn!(source = name, count = findings.len() - MOST_LOGGED, "more of the kind are not listed");
        }
        let gaps = findings.into_iter().filter(Finding::is_gap).count() as u64;
        if gaps > 0 {
            link.health.send_modify(|health| health.gaps += gaps);
        }
        if *dropped > 0 {
            info!(
                source = name,
                count = std::mem::take(dropped),
                "dropped by its seq: a repeat, or it will come again"
            );
        }
    }
}
