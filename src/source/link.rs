//! The bounded channels between one source's driver and the agent.

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use crate::catalog::SourceIndex;
use crate::event::{Acknowledge, Event, Offer};

#[derive(Debug)]
pub enum Report {
    Event(Event),
    Offer(Offer),
    /// Answered once everything reported before it is committed.
    Barrier(oneshot::Sender<()>),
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

    /// Resolves when the source is to stop.
    pub fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let health = self.health.clone();
        async move { health.closed().await }
    }
}
