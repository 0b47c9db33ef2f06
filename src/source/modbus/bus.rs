//! One connection or serial line, with one request on it at a time.
//!
//! A reply that comes after its time-out is never used: its transaction id gives it away, or else the unit is
//! resynchronised before its next request. While the line or a unit is backed off, nothing is sent.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until, timeout};

use super::liveness::Liveness;
use super::port::{Header, Port};
use super::request::{Flaw, Reply};
use super::rtu_resync::Resync;
use super::transaction::Transactions;
use super::unit_backoff::UnitBackoff;
use super::{Fault, Line, Request, wire};
use crate::clock::Backoff;

/// Above 19,200 baud the silence between frames is fixed (MODBUS over Serial Line V1.02, 2.5.1.1).
const LEAST_FRAME_GAP: Duration = Duration::from_micros(1750);
/// After an RTU line is opened, time for the reply to its last user's last request to pass.
const SETTLING: Duration = Duration::from_millis(250);

/// What the caller expects of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expect {
    Answer,
    /// The unit has ignored it before, so doing that again is not held against the unit.
    Silence,
}

pub enum Attempt {
    Made(Reply),
    /// The line or the unit is backed off, for this fault.
    Skipped(Fault),
}

impl Attempt {
    pub fn reply(self) -> Reply {
        match self {
            Self::Made(reply) => reply,
            Self::Skipped(fault) => Err(fault),
        }
    }
}

struct Connection {
    port: Port,
    liveness: Liveness,
}

pub struct Bus {
    line: Line,
    /// The silence between a reply and the next request.
    gap: Duration,
    /// How many units are asked on this line.
    units: usize,
    connection: Option<Connection>,
    /// `None` on RTU.
    transactions: Option<Transactions>,
    /// When the last request left.
    sent: Instant,
    quiet_until: Instant,
    /// Why the line is down, and when to try it again.
    outage: Option<(Fault, Instant)>,
    line_backoff: Backoff,
    unit_backoff: UnitBackoff,
    resyncs: BTreeMap<u8, Resync>,
}

impl Bus {
    /// A line to one unit.
    pub fn new(line: Line, request_delay: Duration) -> Self {
        Self::shared(line, request_delay, 1)
    }

    pub(super) fn shared(line: Line, request_delay: Duration, units: usize) -> Self {
        let frame_gap = matches!(line, Line::Serial(..)).then(|| (line.transmission(7) / 2).max(LEAST_FRAME_GAP));
        Self {
            transactions: (!line.is_rtu()).then(|| Transactions::starting_at(fastrand::u16(..))),
            line,
            gap: request_delay.max(frame_gap.unwrap_or_default()),
            units,
            connection: None,
            sent: Instant::now(),
            quiet_until: Instant::now(),
            outage: None,
            line_backoff: Backoff::default(),
            unit_backoff: UnitBackoff::default(),
            resyncs: BTreeMap::new(),
        }
    }

    /// `time_limit` is the source's `timeout`.
    pub async fn call(&mut self, unit: u8, request: &Request, time_limit: Duration) -> Reply {
        self.attempt(unit, request, time_limit, Expect::Answer).await.reply()
    }

    pub(super) async fn attempt(
        &mut self,
        unit: u8,
        request: &Request,
        time_limit: Duration,
        expect: Expect,
    ) -> Attempt {
        let start = Instant::now();
        let outage = self.outage.as_ref().filter(|(_, until)| start < *until).map(|(fault, _)| fault);
        if let Some(fault) = outage.or_else(|| self.unit_backoff.backed_off(unit, start)) {
            return Attempt::Skipped(fault.clone());
        }
        let reply = match request {
            Request::Read(_) => self.read(unit, request, time_limit).await,
            // A write is never repeated: its moment may have passed.
            _ => self.exchange_in_step(unit, request, time_limit).await,
        };
        let now = Instant::now();
        match &reply {
            Err(fault @ Fault::NotConnected(_)) => {
                self.outage = Some((fault.clone(), now + self.line_backoff.fail()));
                self.unit_backoff = UnitBackoff::default();
                return Attempt::Made(reply);
            }
            Err(fault) if fault.is_unanswered() && expect == Expect::Silence => {}
            Err(fault) if fault.is_unanswered() => self.unit_backoff.failed(unit, fault.clone(), now - start, now),
            _ => self.unit_backoff.answered(unit),
        }
        self.line_backoff.reset();
        Attempt::Made(reply)
    }

    /// Repeats a read whose failure says nothing of the read itself.
    async fn read(&mut self, unit: u8, request: &Request, time_limit: Duration) -> Reply {
        let (was_open, was_numbered) = (self.connection.is_some(), self.is_numbered());
        let mut reply = self.exchange_in_step(unit, request, time_limit).await;
        let is_worth_repeating = match &reply {
            // Many devices close a connection that was idle.
            Err(Fault::NotConnected(_)) => was_open,
            // The device has just been found to send one fixed id.
            Err(Fault::Garbled(Flaw::Transaction(_))) => was_numbered && !self.is_numbered(),
            // An exception has no length, so it may be the late answer to another request.
            Err(fault) if !fault.is_unanswered() => !self.is_numbered() && !self.resync(unit).is_in_step(),
            _ => false,
        };
        if is_worth_repeating {
            reply = self.exchange_in_step(unit, request, time_limit).await;
        }
        while reply == Err(Fault::Silent) && self.may_be_waking(unit) {
            reply = self.exchange_in_step(unit, request, time_limit).await;
        }
        reply
    }

    fn may_be_waking(&self, unit: u8) -> bool {
        let is_new = self.connection.as_ref().is_some_and(|it| it.liveness.is_waking(self.sent));
        is_new && !matches!(self.line, Line::Serial(..)) && !self.unit_backoff.is_known_dead(unit)
    }

    /// Whether a reply's transaction id shows which request it answers.
    fn is_numbered(&self) -> bool {
        self.transactions.as_ref().is_some_and(|transactions| !transactions.is_fixed())
    }

    fn resync(&mut self, unit: u8) -> &mut Resync {
        self.resyncs.entry(unit).or_default()
    }

    /// Resynchronises the unit first, if it owes a reply that could be taken for this request's. Each read for that
    /// purpose that is answered settles at least one owed reply, so there are few.
    async fn exchange_in_step(&mut self, unit: u8, request: &Request, time_limit: Duration) -> Reply {
        while !self.is_numbered()
            && let Some(span) = self.resync(unit).before(request)
        {
            match self.exchange(unit, &Request::Read(span), time_limit).await {
                Err(fault) if fault.is_unanswered() => {
                    self.resync(unit).try_another();
                    return Err(fault);
                }
                _ => {}
            }
        }
        self.exchange(unit, request, time_limit).await
    }

    /// One request and its reply. It opens the connection if need be, and drops one that can no longer be trusted.
    async fn exchange(&mut self, unit: u8, request: &Request, time_limit: Duration) -> Reply {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.open(time_limit).await?,
        };
        if Instant::now() < self.quiet_until {
            sleep_until(self.quiet_until.into()).await;
        }
        if !self.is_numbered() {
            connection.port.discard().map_err(wire::lost)?;
        }
        let span = request.span();
        let bytes = 20 + if span.table.holds_bits() { span.count() / 8 } else { span.count() * 2 };
        let transaction = self.transactions.as_mut().map(Transactions::next);
        let header = Header { transaction, unit, is_only_unit: self.units == 1 };
        self.sent = Instant::now();
        let reply = wire::exchange(&connection.port, header, request, time_limit + self.line.transmission(bytes)).await;
        let now = Instant::now();
        self.quiet_until = now + self.gap;
        self.resync(unit).note(request, &reply);
        self.transactions.iter_mut().for_each(|transactions| transactions.note(&reply));
        let keep = match (&reply, &self.line) {
            (Ok(_) | Err(Fault::Exception(_)), _) => {
                connection.liveness.answered(now);
                true
            }
            (Err(Fault::Silent | Fault::Garbled(_)), Line::Serial(..)) => true,
            (Err(Fault::Silent), _) => {
                self.unit_backoff.is_known_dead(unit) || connection.liveness.survives_silence(self.sent)
            }
            // After a garbled reply, only a new connection is sure to start at the start of a frame.
            (Err(Fault::Garbled(_) | Fault::NotConnected(_)), _) => false,
        };
        self.connection = keep.then_some(connection);
        reply
    }

    async fn open(&mut self, time_limit: Duration) -> Result<Connection, Fault> {
        let opened = timeout(time_limit, Port::open(&self.line, time_limit)).await;
        let port = opened.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        let port = port.map_err(|cause| Fault::NotConnected(format!("cannot connect: {cause}").into()))?;
        let liveness = Liveness::New { opened: Instant::now() };
        if self.line.is_rtu() && self.resyncs.values().all(Resync::is_in_step) {
            sleep(SETTLING.min(time_limit)).await;
        }
        Ok(Connection { port, liveness })
    }
}
