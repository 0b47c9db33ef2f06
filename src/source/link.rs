//! The bounded channels between one source's driver and the agent.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tracing::{info, warn};

use crate::catalog::SourceIndex;
use crate::document::{Interchange, Note};
use crate::event::{Acknowledge, Event, Offer};

#[derive(Debug)]
pub enum Report {
    Event(Event),
    Offer(Offer),
    Documents(Handover),
    /// Answered once everything reported before it is committed.
    Barrier(oneshot::Sender<()>),
}

/// These take effect in the order in which they are reported.
#[derive(Debug)]
pub enum Handover {
    /// The notes are committed together with what becomes of the interchange.
    Interchange(Arc<Interchange>, Vec<Note>),
    Notes(Vec<Note>),
    Recall(oneshot::Sender<Recalled>),
}

/// What the queue holds for one source.
#[derive(Debug)]
pub struct Recalled {
    pub queue_id: u64,
    pub notes: Vec<(String, Vec<u8>)>,
}

/// What has become of a source's documents since the agent started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub taken: u64,
    /// Of those taken, the ones for which every condition was false.
    pub unmatched: u64,
    pub duplicates: u64,
    pub in_doubt: u64,
    pub suspended: u64,
}

/// What `status` shows of a source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub connected: bool,
    /// What is wrong now and what to do about it: the connection, a unit, a tag, a revised interval.
    pub problems: Vec<String>,
    pub bad_tags: usize,
    /// How long the last poll cycle took.
    pub cycle_ms: Option<f64>,
    /// Poll cycles that were skipped because the one before was still running.
    pub overruns: u64,
    /// Times that changes may have been missed: an overflow, or a subscription that was lost.
    pub gaps: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub documents: Option<Tally>,
}

/// The driver's end.
pub struct Link {
    source: SourceIndex,
    reports: mpsc::Sender<(SourceIndex, Report)>,
    /// Committed requests to echo. Closed when the source is to stop.
    pub acknowledgements: mpsc::Receiver<Acknowledge>,
    /// False while the queue is full: heartbeats stop, and subscriptions leave changes with the server.
    pub accepting: watch::Receiver<bool>,
    pub health: watch::Sender<Health>,
}

/// The agent's end.
pub struct Controls {
    pub acknowledgements: mpsc::Sender<Acknowledge>,
    pub accepting: watch::Sender<bool>,
    pub health: watch::Receiver<Health>,
}

/// An acknowledgement that finds no room is dropped; the record is offered again.
const ACKNOWLEDGEMENTS: usize = 256;

pub fn link(source: SourceIndex, reports: mpsc::Sender<(SourceIndex, Report)>) -> (Link, Controls) {
    let (acknowledge, acknowledgements) = mpsc::channel(ACKNOWLEDGEMENTS);
    let (accept, accepting) = watch::channel(true);
    let (health, seen_health) = watch::channel(Health::default());
    (
        Link { source, reports, acknowledgements, accepting, health },
        Controls { acknowledgements: acknowledge, accepting: accept, health: seen_health },
    )
}

impl Link {
    /// Waits while the agent is behind. A report to an agent that has stopped goes nowhere.
    pub async fn report(&self, report: Report) {
        let _ = self.reports.send((self.source, report)).await;
    }

    /// Answered once everything reported so far is committed.
    pub async fn barrier(&self) -> oneshot::Receiver<()> {
        let (barrier, committed) = oneshot::channel();
        self.report(Report::Barrier(barrier)).await;
        committed
    }

    /// `None` if the agent has stopped.
    pub async fn recall(&self) -> Option<Recalled> {
        let (asker, answer) = oneshot::channel();
        self.report(Report::Documents(Handover::Recall(asker))).await;
        answer.await.ok()
    }

    /// Sets the health of a source that has no tags, and logs what is new in it.
    pub fn show(&self, source: &str, connected: bool, problems: Vec<String>) {
        self.health.send_if_modified(|health| {
            if connected && !health.connected {
                info!(source, "connected");
            }
            problems.iter().filter(|it| !health.problems.contains(it)).for_each(|problem| warn!(source, "{problem}"));
            let is_new = (health.connected, &health.problems) != (connected, &problems);
            (health.connected, health.problems) = (connected, problems);
            is_new
        });
    }

    /// For a driver that receives acknowledgements while it has lent out the link. It must keep the receiver until
    /// it ends, because the agent takes a closed channel for a driver that has failed.
    pub fn take_acknowledgements(&mut self) -> mpsc::Receiver<Acknowledge> {
        std::mem::replace(&mut self.acknowledgements, mpsc::channel(1).1)
    }

    /// Resolves when the source is to stop.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let health = self.health.clone();
        async move { health.closed().await }
    }
}
