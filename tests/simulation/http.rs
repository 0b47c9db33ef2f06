//! Delivery to an HTTP server that honours `Idempotency-Key`, among crashes, failing disks and reloads.
//!
//! Requests overtake each other, get lost, or arrive after their sender has given up or died. Answers get lost too.

mod server;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use plantpost::agent::{Core, Settings};
use plantpost::clock::Now;
use plantpost::config::{self, Variables};
use plantpost::event::Event;
use plantpost::queue::{Done, Job, Store};
use plantpost::sink::http::{Attempt, HttpSink, Outcome, Request, Silence};
use plantpost::source::Report;
use plantpost::value::{Reading, Value};
use tokio::sync::oneshot;

use crate::Tally;
use crate::disk::Disk;
use server::Server;

const PRESSINGS: u64 = 30;
const THREADS: usize = 3;

/// Each notification's name, which is also its path, its EOIO group, and its other keys.
const NOTIFICATIONS: [(&str, Option<&str>, &str); 6] = [
    ("part", Some("line"), ""),
    ("bare", Some("line"), "send.quality.payload = 'data'"),
    ("bundled", Some("bundled"), "bundle = { max_messages = SIZE, max_wait = '300ms' }"),
    ("changing", Some("changing"), "MAYBE_BUNDLE"),
    ("level", None, "resend_failed = '2s'\nmax_retries = 2"),
    ("levels", None, "resend_failed = '2s'\nbundle.max_messages = SIZE"),
];

/// An agent file. Another `timeout` makes a reload replace the sink.
fn settings(random: &mut Rng) -> Arc<Settings> {
    let (interval, timeout) = (["0s", "0s", "100ms"][random.usize(..3)], random.u8(1..3));
    let mut text = format!(
        "agent = {{ commit_interval = '{interval}', max_dispatch_threads = {THREADS} }}
         destinations.quality = {{ url = 'http://127.0.0.1:1', timeout = '{timeout}s' }}
         sources.plc = {{ type = 'modbus', url = 'tcp://127.0.0.1:1', tags.n.address = 'holding:0' }}\n"
    );
    for (name, group, keys) in NOTIFICATIONS {
        let order = group.map(|group| format!("eoio = true\neoio_group = '{group}'")).unwrap_or_default();
        text += &format!(
            "[notifications.{name}]\noutputs = ['n']\nretry_interval = '500ms'\nsend.quality.path = '/{name}'\n\
             {order}\n{keys}\n"
        );
    }
    let text = text.replace("MAYBE_BUNDLE", if random.bool() { "bundle.max_messages = SIZE" } else { "" });
    let text = text.replace("SIZE", &random.u8(2..7).to_string());
    let loaded = config::load_text(Path::new("simulated.toml"), &text, Variables::ENVIRONMENT);
    loaded.unwrap_or_else(|report| panic!("{}", report.render(false))).settings.into()
}

fn group_of(request: &Request) -> Option<&'static str> {
    NOTIFICATIONS.iter().find(|(name, ..)| request.uri.path()[1..] == **name).unwrap().1
}

fn sink(core: &mut Core) -> &mut HttpSink {
    core.sinks().next().unwrap().as_kind()
}

struct Agent {
    core: Core,
    store: Store,
    job: Option<Job>,
    done: Option<Done>,
    pressing: Option<oneshot::Receiver<()>>,
}

/// A request on its way to the server, or with an `outcome` on its way back.
struct Flight {
    request: Request,
    /// `None` once nobody waits for the outcome.
    attempt: Option<Attempt>,
    outcome: Option<Outcome>,
}

struct Plant<'a> {
    random: Rng,
    tally: &'a mut Tally,
    now: Now,
    disk: Disk,
    agent: Option<Agent>,
    flights: Vec<Flight>,
    /// The end of the last `Retry-After` that this sink was given.
    paused_until: Option<Instant>,
    server: Server,
    /// The press counts on once the agent has committed to this count.
    count: u64,
}

impl<'a> Plant<'a> {
    fn new(seed: u64, tally: &'a mut Tally) -> Self {
        let mut random = Rng::with_seed(seed);
        Self {
            now: Now { mono: Instant::now(), wall: "2027-01-01T00:00:00Z".parse().unwrap() },
            disk: Disk::with_queue(&mut random),
            server: Server::new(random.fork()),
            agent: None,
            flights: Vec::new(),
            paused_until: None,
            count: 0,
            random,
            tally,
        }
    }

    fn run(mut self) {
        for _ in 0..1500 {
            if self.random.u8(..50) == 0 {
                self.inject_fault();
            }
            let whose = self.random.u8(..10);
            self.turn(whose);
            self.now = self.now.after(Duration::from_millis(self.random.u64(..50)));
        }
        self.server.mend();
        self.disk.state().countdown = None;
        for _ in 0..40 {
            assert!((0..100_000).any(|_| !(0..6).any(|whose| self.turn(whose))), "the agent spins");
            self.now = self.now.after(Duration::from_secs(3));
        }
        self.server.check_complete(PRESSINGS);
        let saved = self.agent.unwrap().store.load().unwrap();
        assert!(saved.lanes.iter().all(|(_, lane)| lane.count == 0), "messages are left in the queue");
    }

    fn inject_fault(&mut self) {
        match self.random.u8(..6) {
            0 => self.end_agent("a kill"),
            1 => {
                self.end_agent("a power cut");
                self.disk.cut_power(&mut self.random);
            }
            2 => self.disk.state().countdown = Some(self.random.u32(..30)),
            3 => self.with_core(Core::begin_reload),
            _ if !self.flights.is_empty() => {
                self.tally.fault("a time-out");
                let index = self.random.usize(..self.flights.len());
                let attempt = self.flights[index].attempt.take();
                self.report(attempt, Outcome::MayHaveLeft(Silence::Timeout(Duration::from_secs(1))));
            }
            _ => {}
        }
    }

    fn end_agent(&mut self, why: &'static str) {
        self.tally.fault(why);
        self.disk.kill();
        self.agent = None;
        self.end_sink();
    }

    /// Some of its requests still reach the server.
    fn end_sink(&mut self) {
        self.paused_until = None;
        self.flights.retain(|_| self.random.bool());
        self.flights.iter_mut().for_each(|flight| flight.attempt = None);
    }

    fn start(&mut self) {
        match self.disk.open(&mut self.random).inspect_err(|error| self.disk.note(error, false)) {
            Ok((store, saved)) => {
                let core = Core::new(settings(&mut self.random), saved, self.random.u64(..), self.now).unwrap();
                self.agent = Some(Agent { core, store, job: None, done: None, pressing: None });
                self.with_core(|_| ());
            }
            Err(_) => self.end_agent("a failed start"),
        }
    }

    /// Returns false if that one has nothing to do.
    fn turn(&mut self, whose: u8) -> bool {
        let Some(agent) = &mut self.agent else {
            self.start();
            return true;
        };
        match whose {
            0 | 6 if let Some(job) = agent.job.take() => match agent.store.run(job) {
                Ok(done) => agent.done = Some(done),
                Err(_) => self.end_agent("a failed commit"),
            },
            1 | 7 if let Some(done) = agent.done.take() => self.with_core(|core| core.handle_done(done)),
            2 if agent.core.is_ready_to_reload() => self.reload(),
            3 if agent.core.deadline().is_some_and(|due| due <= self.now.mono) => self.with_core(|_| ()),
            4 if agent.core.takes_reports() && self.count < PRESSINGS => return self.press(),
            5 | 8 | 9 if !self.flights.is_empty() => self.fly(),
            _ => return false,
        }
        true
    }

    fn reload(&mut self) {
        let Agent { core, store, .. } = self.agent.as_mut().unwrap();
        let Ok(saved) = store.load() else { return self.end_agent("a failed reload") };
        self.tally.fault("a reload");
        core.set_time(self.now);
        if core.finish_reload(settings(&mut self.random), saved, &[Some(0)]).unwrap() == [None] {
            self.end_sink();
        }
        self.with_core(|_| ());
    }

    fn press(&mut self) -> bool {
        let pressing = &mut self.agent.as_mut().unwrap().pressing;
        if let Some(commit) = pressing {
            let is_committed = commit.try_recv().is_ok();
            if is_committed {
                (self.count, *pressing) = (self.count + 1, None);
            }
            return is_committed;
        }
        let (barrier, commit) = oneshot::channel();
        *pressing = Some(commit);
        let event = Event::new(None, self.now.wall, true, vec![(0, Reading::good(Value::Int(self.count.into())))]);
        self.with_core(|core| core.handle_report(0, Report::Event(event)));
        self.with_core(|core| core.handle_report(0, Report::Barrier(barrier)));
        true
    }

    /// One request reaches the server, or one outcome the agent.
    fn fly(&mut self) {
        let mut flight = self.flights.swap_remove(self.random.usize(..self.flights.len()));
        if let Some(outcome) = flight.outcome {
            return self.report(flight.attempt, outcome);
        }
        if flight.attempt.is_none() {
            self.tally.saw("a request that came late");
        }
        flight.outcome = Some(self.server.handle(&flight.request, self.tally));
        self.flights.push(flight);
    }

    fn report(&mut self, attempt: Option<Attempt>, outcome: Outcome) {
        let Some(attempt) = attempt else { return };
        trace!("attempt {attempt}: {outcome:?}");
        if let Outcome::Answered(answer) = &outcome
            && let Some(seconds) = &answer.retry_after
        {
            self.paused_until = Some(self.now.mono + Duration::from_secs(seconds.parse().unwrap()));
        }
        self.with_core(|core| sink(core).handle_outcome(attempt, outcome));
    }

    fn with_core(&mut self, input: impl FnOnce(&mut Core)) {
        let Some(Agent { core, job, .. }) = &mut self.agent else { return };
        core.set_time(self.now);
        input(core);
        core.advance();
        while core.poll_acknowledge().is_some() {}
        if !core.is_ready_to_reload() {
            *job = core.poll_job().or(job.take());
        }
        assert_eq!(sink(core).poll_abandoned(), None, "a request was given up for no reason");
        while let Some((attempt, request)) = sink(core).poll_request() {
            trace!("attempt {attempt}: {} {:?}", request.uri.path(), request.headers["idempotency-key"]);
            let group = group_of(&request);
            let beside = self.flights.iter().filter(|it| it.attempt.is_some() && group_of(&it.request) == group);
            assert!(beside.count() < group.map_or(THREADS, |_| 1), "too many requests at once in {group:?}");
            assert!(self.paused_until <= Some(self.now.mono), "`Retry-After` was not obeyed");
            self.server.check_unchanged(&request);
            self.flights.push(Flight { request, attempt: Some(attempt), outcome: None });
        }
    }
}

#[test]
fn a_server_that_honours_keys_stores_each_record_once_through_every_fault() {
    let mut tally = Tally::default();
    let failed = crate::seeds().filter(|&seed| !crate::survives(seed, || Plant::new(seed, &mut tally).run()));
    let failed: Vec<u64> = failed.take(10).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    println!("{tally:#?}");
    assert!(crate::seeds() != crate::USUAL_SEEDS || tally.seen.len() == 3, "the usual seeds prove too little");
}
