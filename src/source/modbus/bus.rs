//! One connection or serial line, with one request on it at a time.
//!
//! A reply that comes after its time-out is never used: on TCP its transaction gives it away, and on RTU a fence
//! goes before the unit's next request. While the line or a unit is backed off, a call fails at once.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until, timeout};

use super::fence::Fence;
use super::port::Port;
use super::request::Reply;
use super::roster::Roster;
use super::{Fault, Line, Request, wire};
use crate::clock::Backoff;

/// Above 19,200 baud the silence between frames is fixed (MODBUS over Serial Line V1.02, 2.5.1.1).
const LEAST_FRAME_GAP: Duration = Duration::from_micros(1750);
/// After an RTU line is opened, time for the reply to its last user's last request to pass.
const SETTLING: Duration = Duration::from_millis(250);

pub struct Bus {
    line: Line,
    /// The silence between a reply and the next request.
    gap: Duration,
    port: Option<Port>,
    /// It outlives connections, as a gateway may send a late reply on the next one. `None` on RTU.
    transaction: Option<u16>,
    quiet_until: Instant,
    /// Why the line is down, and when to try it again.
    outage: Option<(Fault, Instant)>,
    backoff: Backoff,
    roster: Roster,
    fences: BTreeMap<u8, Fence>,
}

impl Bus {
    pub fn new(line: Line, request_delay: Duration) -> Self {
        let frame_gap = matches!(line, Line::Serial(..)).then(|| (line.transmission(7) / 2).max(LEAST_FRAME_GAP));
        Self {
            transaction: (!line.is_rtu()).then(|| fastrand::u16(..)),
            line,
            gap: request_delay.max(frame_gap.unwrap_or_default()),
            port: None,
            quiet_until: Instant::now(),
            outage: None,
            backoff: Backoff::default(),
            roster: Roster::default(),
            fences: BTreeMap::new(),
        }
    }

    /// `patience` is the source's `timeout`.
    pub async fn call(&mut self, unit: u8, request: &Request, patience: Duration) -> Reply {
        let start = Instant::now();
        let outage = self.outage.as_ref().filter(|(_, until)| start < *until).map(|(fault, _)| fault);
        if let Some(fault) = outage.or_else(|| self.roster.resting(unit, start)) {
            return Err(fault.clone());
        }
        let was_open = self.port.is_some();
        let mut reply = self.fenced(unit, request, patience).await;
        // Many devices close a connection that was idle. A write is not repeated: its moment may have passed.
        if was_open && matches!((&reply, request), (Err(Fault::NotConnected(_)), Request::Read(_))) {
            reply = self.fenced(unit, request, patience).await;
        }
        self.record(unit, &reply, start);
        reply
    }

    fn record(&mut self, unit: u8, reply: &Reply, start: Instant) {
        let now = Instant::now();
        match reply {
            Err(fault @ Fault::NotConnected(_)) => {
                self.outage = Some((fault.clone(), now + self.backoff.fail()));
                self.roster = Roster::default();
                return;
            }
            Err(fault) if fault.is_unanswered() => self.roster.failed(unit, fault.clone(), now - start, now),
            _ => self.roster.answered(unit),
        }
        self.backoff.reset();
    }

    async fn fenced(&mut self, unit: u8, request: &Request, patience: Duration) -> Reply {
        while let Some(span) = self.fences.get_mut(&unit).map(Fence::next) {
            let refusal = self.exchange(unit, &Request::Read(span), patience).await.err();
            if let Some(fault) = refusal.as_ref().filter(|fault| fault.is_unanswered()) {
                return Err(fault.clone());
            }
            self.fences.retain(|fenced, fence| *fenced != unit || !fence.is_passed(refusal.as_ref()));
        }
        self.exchange(unit, request, patience).await
    }

    async fn exchange(&mut self, unit: u8, request: &Request, patience: Duration) -> Reply {
        let port = match self.port.take() {
            Some(port) => port,
            None => self.open(patience).await?,
        };
        if Instant::now() < self.quiet_until {
            sleep_until(self.quiet_until.into()).await;
        }
        let span = request.span();
        let bytes = 20 + if span.table.holds_bits() { span.count() / 8 } else { span.count() * 2 };
        self.transaction = self.transaction.map(|last| last.wrapping_add(1));
        let reply =
            wire::exchange(&port, self.transaction, unit, request, patience + self.line.transmission(bytes)).await;
        self.quiet_until = Instant::now() + self.gap;
        let owed = matches!(reply, Err(Fault::Silent | Fault::Garbled(_) | Fault::NotConnected(_)));
        if owed && self.line.is_rtu() {
            self.fences.entry(unit).or_insert_with(|| Fence::after(span));
        }
        let keep = match (&reply, &self.line) {
            (Err(Fault::Silent | Fault::Garbled(_)), Line::Serial(..)) => true,
            // A connection that a restart or a firewall has killed looks just like a unit that falls silent.
            (Err(Fault::Silent), _) => self.roster.is_known_dead(unit),
            _ => !owed,
        };
        self.port = keep.then_some(port);
        reply
    }

    async fn open(&mut self, patience: Duration) -> Result<Port, Fault> {
        let opened = timeout(patience, Port::open(&self.line)).await;
        let port = opened.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        let port = port.map_err(|cause| Fault::NotConnected(format!("cannot connect: {cause}").into()))?;
        if self.line.is_rtu() && self.fences.is_empty() {
            sleep(SETTLING.min(patience)).await;
        }
        Ok(port)
    }
}
