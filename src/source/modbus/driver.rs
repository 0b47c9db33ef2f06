//! Runs one source: carries out its jobs on the bus, one at a time, and reports what they find.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use tokio::sync::Mutex;

use super::bus::{Attempt, Expect};
use super::cycles::Cycles;
use super::request::Reply;
use super::scan::{Changes, Scan};
use super::schedule::{Job, Schedule};
use super::state::{Exchange, UnitState};
use super::{Bus, Fault, Request, Settings, health};
use crate::catalog::{Demand, TagIndex};
use crate::clock::{Now, sleep_until};
use crate::event::{Acknowledge, Event};
use crate::source::handshake::Step;
use crate::source::{Assignment, Link, Report};
use crate::value::Value;

pub async fn run(source: Assignment<Settings>, bus: Arc<Mutex<Bus>>) {
    let stopped = source.link.stopped();
    tokio::select! {
        () = stopped => {}
        () = Driver::new(source, bus, Instant::now()).run() => {}
    }
}

struct Driver {
    name: Arc<str>,
    settings: Settings,
    link: Link,
    bus: Arc<Mutex<Bus>>,
    schedule: Schedule,
    units: Vec<UnitState>,
    exchanges: Vec<Exchange>,
    /// No tag goes stale before this.
    stale_at: Option<Instant>,
    /// The problems are to be listed afresh.
    news: bool,
}

#[derive(Clone, Copy)]
enum ScanId {
    Group(usize),
    Exchange(usize, usize),
}

impl Driver {
    fn new(source: Assignment<Settings>, bus: Arc<Mutex<Bus>>, now: Instant) -> Self {
        let Assignment { name, settings, demand: Demand { tags, handshakes }, link } = source;
        let first_of = |unit: usize| tags.partition_point(|tag| *tag < unit * settings.tags.len());
        let unit = |unit| UnitState::new(&settings, &tags[first_of(unit)..first_of(unit + 1)], now);
        let units: Vec<UnitState> = (0..settings.units.len()).map(unit).collect();
        let exchange = |(index, tags)| Exchange::new(index, tags, &settings, now);
        let exchanges: Vec<Exchange> = handshakes.into_iter().enumerate().map(exchange).collect();
        let mut schedule = Schedule::default();
        for (index, unit) in units.iter().enumerate() {
            unit.cycles.due().inspect(|due| schedule.add(*due, Job::Cycle(index)));
            unit.heartbeat.inspect(|_| schedule.add(now, Job::Heartbeat(index)));
        }
        exchanges.iter().enumerate().for_each(|(index, it)| schedule.add(now, Job::Look(it.unit, index)));
        Self { name, settings, link, bus, schedule, units, exchanges, stale_at: None, news: false }
    }

    async fn run(mut self) {
        loop {
            while let Ok(acknowledge) = self.link.acknowledgements.try_recv() {
                self.acknowledge(acknowledge);
            }
            let now = Instant::now();
            match self.schedule.take(now) {
                Some(job) => self.work(job, now).await,
                None => tokio::select! {
                    () = sleep_until(self.schedule.deadline()) => {}
                    acknowledge = self.link.acknowledgements.recv() => match acknowledge {
                        Some(acknowledge) => self.acknowledge(acknowledge),
                        None => return,
                    },
                },
            }
        }
    }

    fn acknowledge(&mut self, Acknowledge { handshake, request }: Acknowledge) {
        let Some(exchange) = self.exchanges.get_mut(handshake) else { return };
        exchange.handshake.acknowledge(request);
        if !std::mem::replace(&mut exchange.echo_scheduled, true) {
            self.schedule.add(Instant::now(), Job::Echo(exchange.unit, handshake));
        }
    }

    async fn work(&mut self, job: Job, now: Instant) {
        match job {
            Job::Cycle(unit) => self.cycle(unit).await,
            Job::Heartbeat(unit) => self.beat(unit, now).await,
            Job::Look(unit, index) => {
                let exchange = &mut self.exchanges[index];
                exchange.timer.fire(now);
                exchange.handshake.poll();
                self.schedule.add(exchange.timer.due, job);
                self.shake(unit, index).await;
                for which in 0..self.exchanges[index].scans.len() {
                    self.retry(unit, ScanId::Exchange(index, which)).await;
                }
            }
            Job::Echo(unit, index) => {
                self.exchanges[index].echo_scheduled = false;
                self.shake(unit, index).await;
            }
        }
        self.publish_health();
    }

    /// The event bears the time at which the cycle began, so that no value looks newer than it is.
    async fn cycle(&mut self, unit: usize) {
        let began = Now::read();
        let too_fast = self.units[unit].cycles.too_fast();
        let groups = self.units[unit].cycles.begin(began.mono);
        for group in &groups {
            self.pass(unit, ScanId::Group(*group)).await;
        }
        let cycles = &mut self.units[unit].cycles;
        let (changes, news) = cycles.finish(&groups, began.mono, Instant::now());
        self.news |= news || too_fast != cycles.too_fast();
        self.stale_at = self.stale_at.into_iter().chain(cycles.stale_at()).min();
        cycles.due().inspect(|due| self.schedule.add(*due, Job::Cycle(unit)));
        self.report_event(unit, began.wall, true, changes).await;
        for group in groups {
            self.retry(unit, ScanId::Group(group)).await;
        }
    }

    async fn shake(&mut self, unit: usize, index: usize) {
        while let Some(step) = self.exchanges[index].handshake.step() {
            let offer = match step {
                Step::Read(tags) => {
                    let which = usize::from(self.exchanges[index].scans[0].wanted() != tags);
                    self.pass(unit, ScanId::Exchange(index, which)).await;
                    let Exchange { scans, handshake, .. } = &mut self.exchanges[index];
                    self.news |= scans[which].finish(&mut Vec::new());
                    handshake.handle_read(scans[which].readings(), Timestamp::now())
                }
                Step::Write(tag, value) => {
                    let outcome = self.write(unit, tag, &value).await;
                    self.exchanges[index].handshake.handle_write(outcome, Timestamp::now())
                }
            };
            let Some(offer) = offer else { continue };
            if !self.units[unit].announced {
                self.report_event(unit, offer.time, true, Vec::new()).await;
            }
            self.link.report(Report::Offer(offer)).await;
        }
    }

    async fn beat(&mut self, unit: usize, now: Instant) {
        let (Some(heartbeat), Some((timer, pulse))) = (self.settings.shared.heartbeat, &mut self.units[unit].heartbeat)
        else {
            return;
        };
        timer.fire(now);
        self.schedule.add(timer.due, Job::Heartbeat(unit));
        if *self.link.accepting.borrow() {
            let tag = self.settings.tag(heartbeat.tag);
            let value = pulse.beat(tag.common.conversion.kind(tag.format.kind()));
            // A failure is among the unit's problems, and the next beat is the retry.
            let _ = self.write(unit, heartbeat.tag, &value).await;
        }
    }

    async fn write(&mut self, unit: usize, tag: TagIndex, value: &Value) -> Result<(), String> {
        let outcome = match self.settings.tag(tag).write(value) {
            Ok(request) => self.write_request(unit, request).await,
            Err(reason) => Err(reason),
        };
        self.news |= self.units[unit].note_write(tag, &outcome);
        outcome
    }

    async fn write_request(&mut self, unit: usize, request: Request) -> Result<(), String> {
        let reply = match (self.call(unit, &request).await, &request) {
            // Some devices have only function 16.
            (Err(Fault::ILLEGAL_FUNCTION), Request::WriteRegister(offset, value)) => {
                self.call(unit, &Request::WriteRegisters(*offset, vec![*value])).await
            }
            // Reading the register and writing it back would undo what the PLC did to its other bits meanwhile.
            (Err(Fault::ILLEGAL_FUNCTION), Request::WriteBits { .. }) => return Err(health::NO_MASK_WRITE.into()),
            (reply, _) => reply,
        };
        reply.map(drop).map_err(|fault| format!("{}: {fault}", request.span()))
    }

    fn scan(&mut self, unit: usize, id: ScanId) -> &mut Scan {
        match id {
            ScanId::Group(group) => &mut self.units[unit].cycles.groups[group].scan,
            ScanId::Exchange(index, which) => &mut self.exchanges[index].scans[which],
        }
    }

    async fn pass(&mut self, unit: usize, id: ScanId) {
        self.scan(unit, id).begin();
        loop {
            let last_answered = self.units[unit].last_answered;
            let Some(span) = self.scan(unit, id).request(last_answered, Instant::now()) else { return };
            match self.attempt(unit, &Request::Read(span), Expect::Answer).await {
                Attempt::Skipped(fault) => {
                    self.scan(unit, id).abandon(&fault);
                    self.news |= self.units[unit].note_reply(&Err(fault));
                }
                Attempt::Made(reply) => {
                    let state = &mut self.units[unit];
                    self.news |= state.note_reply(&reply);
                    if state.answer == Some(Ok(())) {
                        state.last_answered = Some(span);
                    }
                    self.scan(unit, id).handle(span, reply, Instant::now());
                }
            }
        }
    }

    /// Between passes, so that its time-out neither parts a flag from its data nor delays their event.
    async fn retry(&mut self, unit: usize, id: ScanId) {
        if self.units[unit].answer == Some(Ok(()))
            && let Some(retry) = self.scan(unit, id).layout.retry(Instant::now())
            && let Attempt::Made(reply) = self.attempt(unit, &Request::Read(retry.span), Expect::Silence).await
        {
            self.scan(unit, id).layout.handle_retry(retry, &reply, Instant::now());
        }
    }

    async fn call(&mut self, unit: usize, request: &Request) -> Reply {
        let reply = self.attempt(unit, request, Expect::Answer).await.reply();
        self.news |= self.units[unit].note_reply(&reply);
        reply
    }

    /// Values go stale on time even while the bus keeps this request waiting.
    async fn attempt(&mut self, unit: usize, request: &Request, expect: Expect) -> Attempt {
        let (bus, id, patience) = (self.bus.clone(), self.settings.units[unit].id, self.settings.timeout);
        let mut attempt = pin!(async move { bus.lock().await.attempt(id, request, patience, expect).await });
        loop {
            tokio::select! {
                biased;
                attempt = &mut attempt => return attempt,
                () = sleep_until(self.stale_at) => self.expire().await,
            }
        }
    }

    async fn expire(&mut self) {
        let now = Now::read();
        for unit in 0..self.units.len() {
            let changes = self.units[unit].cycles.expire(now.mono);
            if !changes.is_empty() {
                self.report_event(unit, now.wall, false, changes).await;
            }
        }
        self.stale_at = self.units.iter().filter_map(|unit| unit.cycles.stale_at()).min();
    }

    async fn report_event(&mut self, unit: usize, time: Timestamp, polled: bool, changes: Changes) {
        self.units[unit].announced = true;
        self.publish_health();
        let unit = self.settings.units[unit].name.is_some().then_some(unit);
        self.link.report(Report::Event(Event::new(unit, time, polled, changes))).await;
    }

    fn publish_health(&mut self) {
        let problems =
            std::mem::take(&mut self.news).then(|| health::problems(&self.settings, &self.units, &self.exchanges));
        let cycles = || self.units.iter().map(|unit| &unit.cycles);
        self.link.health.send_modify(|health| {
            health.connected = self.units.iter().any(|unit| unit.answer == Some(Ok(())));
            health.bad_tags = cycles().map(Cycles::bad_tags).sum();
            health.overruns = cycles().map(|cycles| cycles.overruns).sum();
            let took = cycles().filter_map(|cycles| cycles.took).reduce(|sum, took| sum + took);
            health.cycle_ms = took.map(|took| took.as_micros() as f64 / 1000.0);
            if let Some(problems) = problems {
                health::log(&self.name, &health.problems, &problems);
                health.problems = problems;
            }
        });
    }
}
