//! `type = "mqtt"`: each message of a lasting session is an interchange.
//!
//! What tells a repeat of a message is committed together with its interchange, so a crash cannot part them.

mod early;
mod intake;
mod message;
mod notes;

use std::future::poll_fn;
use std::time::Instant;

use jiff::Timestamp;
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::{Assignment, Link, Report};
use crate::clock::sleep_until;
use crate::consumer::Finding;
use crate::mqtt::Transport;
use crate::system;
use intake::Intake;

pub use crate::consumer::Settings;

/// The most findings of one commit that get a line in the log.
const MOST_LOGGED: usize = 10;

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
        let intake = &mut self.intake;
        link.show(name, intake.subscriber.is_subscribed(), intake.problems(Instant::now(), Timestamp::now()));
        if let Some(advice) = intake.take_advice() {
            warn!(source = name, "{advice}");
        }
        let findings = intake.take_findings();
        findings.iter().take(MOST_LOGGED).for_each(|finding| warn!(source = name, "{finding}"));
        if findings.len() > MOST_LOGGED {
            warn!(source = name, count = findings.len() - MOST_LOGGED, "more of the kind are not listed");
        }
        let gaps = findings.into_iter().filter(Finding::is_gap).count() as u64;
        if gaps > 0 {
            link.health.send_modify(|health| health.gaps += gaps);
        }
        let count = intake.take_dropped();
        if count > 0 {
            info!(source = name, count, "dropped by its seq: a repeat, or it will come again");
        }
    }
}
