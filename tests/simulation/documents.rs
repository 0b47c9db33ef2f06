//! Interchanges, duplicate history and joins, among crashes, failing disks, reloads and a failing resolver.
//!
//! No broker ever answers, so at the end the queue holds all that was made, and is compared with a model.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use plantpost::agent::{Core, Settings};
use plantpost::clock::Now;
use plantpost::config::{self, Variables};
use plantpost::document::{Interchange, Origin};
use plantpost::event::Event;
use plantpost::inbox::Work;
use plantpost::queue::{Done, Job, PendingDocument, QueueName, Record, Store};
use plantpost::source::{Handover, Recalled, Report};
use plantpost::value::{Reading, Value};
use serde_json::{Value as Json, json};
use tokio::sync::oneshot;

use crate::Tally;
use crate::disk::Disk;

const INTERCHANGES: usize = 25;
const PRESSINGS: u64 = 40;
const SERIALS: u64 = 6;

const AGENT: &str = "
    agent.commit_interval = 'INTERVAL'
    destinations.mes.url = 'mqtt://127.0.0.1:1'
    sources.plc = { type = 'modbus', url = 'tcp://127.0.0.1:1', tags.count.address = 'holding:0' }
    [sources.bench]
    type = 'folder'
    path = 'in'
    exactly_once = { id = 'doc.id', history = '10d', resolver = ['resolver'] }
    [notifications.pressed]
    outputs = { n = 'count' }
    activation = 'count % 6'
    [notifications.tested]
    documents = 'bench'
    outputs = ['doc.n']
    activation = 'doc.serial'
    send.mes.topic = 'tested'
    [notifications.record]
    join = { all = ['pressed', 'tested'], expire_after = 'EXPIRY' }
    send.mes.topic = 'record'
    [notifications.first]
    join = { only_one = ['tested'], expire_after = 'never' }
    send.mes.topic = 'first'";

struct Agent {
    core: Core,
    store: Store,
    job: Option<Job>,
    done: Option<Done>,
    work: VecDeque<Work>,
    recall: Option<oneshot::Receiver<Recalled>>,
    /// The next interchange to hand over, once that is recalled.
    next: usize,
    pressing: Option<oneshot::Receiver<()>>,
}

struct Plant<'a> {
    random: Rng,
    tally: &'a mut Tally,
    now: Now,
    settings: Arc<Settings>,
    expires: bool,
    disk: Disk,
    agent: Option<Agent>,
    /// The documents of each interchange, and whether it ends in a bad row.
    interchanges: Vec<(Vec<Json>, bool)>,
    /// The press counts on once the agent has committed to this count.
    count: u64,
    resolver_fails: bool,
}

fn interchanges(random: &mut Rng) -> Vec<(Vec<Json>, bool)> {
    let mut numbers = 0..;
    let mut document = |random: &mut Rng, asks: bool| {
        let id = (!asks).then(|| random.u64(..200));
        json!({"n": numbers.next(), "id": id, "serial": random.u64(..SERIALS)})
    };
    // Each question to the resolver shortens a step, so these interchanges take several batches.
    let interchange = |_| {
        let is_long = random.u8(..6) == 0;
        let length = if is_long { random.usize(20..50) } else { random.usize(1..5) };
        ((0..length).map(|at| document(random, is_long && at % 5 != 0)).collect(), random.u8(..5) == 0)
    };
    (0..INTERCHANGES).map(interchange).collect()
}

impl<'a> Plant<'a> {
    fn new(seed: u64, tally: &'a mut Tally) -> Self {
        let mut random = Rng::with_seed(seed);
        let disk = Disk::with_queue(&mut random);
        let expires = random.bool();
        let text = AGENT.replace("EXPIRY", if expires { "3s" } else { "1d" });
        let text = text.replace("INTERVAL", ["0s", "0s", "100ms"][random.usize(..3)]);
        let loaded = config::load_text(Path::new("simulated.toml"), &text, Variables::ENVIRONMENT);
        Self {
            settings: loaded.unwrap_or_else(|report| panic!("{}", report.render(false))).settings.into(),
            now: Now { mono: Instant::now(), wall: "2027-01-01T00:00:00Z".parse().unwrap() },
            interchanges: interchanges(&mut random),
            agent: None,
            count: 0,
            resolver_fails: false,
            random,
            tally,
            expires,
            disk,
        }
    }

    fn run(mut self) {
        for _ in 0..900 {
            if self.random.u8(..25) == 0 {
                self.inject_fault();
            }
            let whose = self.random.u8(..7);
            self.turn(whose);
            self.now = self.now.after(Duration::from_millis(self.random.u64(..30)));
        }
        (self.resolver_fails, self.disk.state().countdown) = (false, None);
        for _ in 0..10 {
            self.settle();
            while self.turn(5) | self.turn(6) {
                self.settle();
            }
            self.now = self.now.after(Duration::from_secs(6));
        }
        self.check();
    }

    fn settle(&mut self) {
        self.with_core(|_| ());
        assert!((0..100_000).any(|_| !(0..5).any(|whose| self.turn(whose))), "the agent spins");
    }

    fn inject_fault(&mut self) {
        match self.random.u8(..6) {
            0 => self.end_agent("a kill"),
            1 => {
                self.end_agent("a power cut");
                self.disk.cut_power(&mut self.random);
            }
            2 => self.disk.state().countdown = Some(self.random.u32(..30)),
            3 => self.resolver_fails = self.random.u8(..3) == 0,
            4 => self.with_core(Core::begin_reload),
            _ => {
                // The jump is committed before the next fault, or it would pass for time spent stopped.
                self.disk.state().countdown = None;
                self.settle();
                self.now.wall += Duration::from_secs(100 * 86_400);
                self.now = self.now.after(Duration::from_millis(200));
                self.settle();
                self.tally.fault("a jump of the clock");
            }
        }
    }

    fn end_agent(&mut self, why: &'static str) {
        self.tally.fault(why);
        self.disk.kill();
        self.agent = None;
    }

    fn start(&mut self) {
        let opened = self.disk.open(&mut self.random).inspect_err(|error| self.disk.note(error, false));
        let Ok((store, saved)) = opened else {
            return self.end_agent("a failed start");
        };
        if !saved.ledger.unsealed.is_empty() {
            self.tally.saw("a crash within an interchange");
        }
        let core = Core::new(self.settings.clone(), saved, self.random.u64(..), self.now).unwrap();
        let (asker, recall) = oneshot::channel();
        let (job, done, work, pressing) = Default::default();
        self.agent = Some(Agent { core, store, job, done, work, recall: Some(recall), next: 0, pressing });
        self.with_core(|core| core.handle_report(1, Report::Documents(Handover::Recall(asker))));
    }

    /// Returns false if that one has nothing to do.
    fn turn(&mut self, whose: u8) -> bool {
        let Some(agent) = &mut self.agent else {
            self.start();
            return true;
        };
        match whose {
            0 if let Some(job) = agent.job.take() => match agent.store.run(job) {
                Ok(done) => agent.done = Some(done),
                Err(_) => self.end_agent("a failed commit"),
            },
            1 if let Some(done) = agent.done.take() => self.with_core(|core| core.handle_done(done)),
            2 if let Some(work) = agent.work.pop_front() => {
                let answer =
                    if self.resolver_fails { Err("it is down".into()) } else { Ok(br#"{"status":"NEW"}"#.into()) };
                let worked = work.perform_with(&mut |_, _| answer.clone());
                self.with_core(|core| core.handle_worked(worked));
            }
            3 if agent.core.is_ready_to_reload() => match agent.store.load() {
                Ok(saved) => {
                    let settings = self.settings.clone();
                    self.tally.fault("a reload");
                    self.with_core(|core| drop(core.finish_reload(settings, saved, &[Some(0), Some(1)]).unwrap()));
                }
                Err(_) => self.end_agent("a failed reload"),
            },
            4 if agent.core.deadline().is_some_and(|due| due <= self.now.mono) => self.with_core(|_| ()),
            5 if agent.core.takes_reports() => return self.hand_over(),
            6 if agent.core.takes_reports() => return self.press(),
            _ => return false,
        }
        true
    }

    fn hand_over(&mut self) -> bool {
        let agent = self.agent.as_mut().unwrap();
        if let Some(Recalled { notes, .. }) = agent.recall.as_mut().and_then(|recall| recall.try_recv().ok()) {
            (agent.next, agent.recall) = (notes.first().map_or(0, |(_, next)| next[0].into()), None);
        }
        let Some((documents, is_bad)) = self.interchanges.get(agent.next).filter(|_| agent.recall.is_none()) else {
            return false;
        };
        agent.next += 1;
        let text: String = documents.iter().map(|it| format!("{it}\n")).chain(is_bad.then(|| "{".into())).collect();
        let (id, origin) = (uuid::Uuid::from_u128(agent.next as u128), Origin::File { name: "file".into() });
        let notes = vec![("next".into(), Some(vec![agent.next as u8]))];
        let handover = Handover::Interchange(Interchange::new(id, origin, self.now.wall, text.into()).into(), notes);
        self.with_core(|core| core.handle_report(1, Report::Documents(handover)));
        true
    }

    fn press(&mut self) -> bool {
        let agent = self.agent.as_mut().unwrap();
        match agent.pressing.as_mut().map(oneshot::Receiver::try_recv) {
            _ if self.count == PRESSINGS => return false,
            Some(Err(_)) => return false,
            Some(Ok(())) => (self.count, agent.pressing) = (self.count + 1, None),
            None => {
                let (barrier, pressing) = oneshot::channel();
                agent.pressing = Some(pressing);
                let changes = vec![(0, Reading::good(Value::Int(self.count.into())))];
                let event = Event::new(None, self.now.wall, true, changes);
                self.with_core(|core| core.handle_report(0, Report::Event(event)));
                self.with_core(|core| core.handle_report(0, Report::Barrier(barrier)));
                self.now = self.now.after(Duration::from_millis(100));
            }
        }
        true
    }

    fn with_core(&mut self, input: impl FnOnce(&mut Core)) {
        let Some(Agent { core, job, work, .. }) = &mut self.agent else { return };
        core.set_time(self.now);
        input(core);
        core.advance();
        while core.poll_acknowledge().is_some() {}
        if !core.is_ready_to_reload() {
            *job = core.poll_job().or(job.take());
        }
        work.extend(std::iter::from_fn(|| core.poll_work()));
    }

    fn check(mut self) {
        let store = &mut self.agent.as_mut().unwrap().store;
        let saved = store.load().unwrap();
        let lanes: BTreeMap<_, _> = saved.lanes.iter().map(|(id, lane)| (*id, lane.kind.queue())).collect();
        let rows = crate::world::read_all(store, &saved).unwrap();
        let of = |queue, name: &'static str| {
            let rows = rows.iter().filter(|(key, it)| lanes[&key.lane] == queue && *it.message.notification == *name);
            rows.map(|(_, record)| record).collect::<Vec<&Record>>()
        };
        let data = |name| of(QueueName::Main, name).into_iter().map(|it| it.message.content.parse::<Json>().unwrap());
        assert!(saved.ledger.unsealed.is_empty() && of(QueueName::Waiting, "bench").is_empty(), "batches are left");

        let (mut ids, mut serials) = (BTreeSet::new(), BTreeSet::new());
        let sound = self.interchanges.iter().filter(|(_, is_bad)| !is_bad);
        assert_eq!(of(QueueName::Suspended, "bench").len(), INTERCHANGES - sound.clone().count());
        let new = sound.flat_map(|(it, _)| it).filter(|it| it["id"].as_u64().is_none_or(|id| ids.insert(id)));
        let new: Vec<(u64, u64)> = new.map(|it| (number(&it["serial"]), number(&it["n"]))).collect();
        assert!(
            data("tested").map(|it| number(&it["n"])).eq(new.iter().map(|(_, n)| *n)),
            "not each new document, once"
        );
        let firsts = new.iter().filter(|(serial, _)| serials.insert(serial)).map(|(_, n)| *n);
        assert!(data("first").map(|it| number(&it["tested"]["n"])).eq(firsts), "not the first of each activation");

        let pressed = (0..PRESSINGS).map(|count| (count % SERIALS, count)).collect();
        let records: Vec<Json> = data("record").collect();
        let [waiting, expired] = [QueueName::Waiting, QueueName::Expired].map(|queue| of(queue, "record"));
        assert!(if self.expires { waiting.is_empty() } else { expired.is_empty() }, "expiry came late or early");
        assert!(expired.iter().all(|part| part.entered >= part.created + 3000));
        expired.iter().take(1).for_each(|_| self.tally.saw("an expired part"));
        let left = [waiting, expired].concat();
        let joined =
            [("pressed", pressed), ("tested", new)].map(|(name, parts)| account_for(name, parts, &records, &left));
        assert_eq!(joined[0], joined[1], "a record joins two activations");
        let unpaired =
            left.iter().filter_map(|it| part(it)).map(|(name, serial, _)| (serial, name)).collect::<BTreeSet<_>>();
        assert!(
            self.expires || unpaired.len() == BTreeMap::from_iter(unpaired.clone()).len(),
            "two parts wait for each other"
        );
    }
}

fn number(json: &Json) -> u64 {
    json.as_u64().unwrap()
}

/// Its notification, activation and `n`.
fn part(record: &Record) -> Option<(&str, u64, u64)> {
    let PendingDocument::Part { part, .. } = record.document.as_deref()? else { return None };
    Some((&part.notification, part.activation.parse().ok()?, number(&part.data.parse::<Json>().ok()?["n"])))
}

/// Each part is in one record, oldest first, or else is left over. Returns the activation of each record.
fn account_for(name: &str, parts: Vec<(u64, u64)>, records: &[Json], left: &[&Record]) -> Vec<u64> {
    let serials: BTreeMap<u64, u64> = parts.iter().map(|(serial, n)| (*n, *serial)).collect();
    let joined: Vec<(u64, u64)> = records.iter().map(|it| number(&it[name]["n"])).map(|n| (serials[&n], n)).collect();
    assert!((0..SERIALS).all(|serial| joined.iter().filter(|it| it.0 == serial).is_sorted()), "not oldest first");
    let left = left.iter().filter_map(|it| part(it)).filter(|it| it.0 == name).map(|(_, serial, n)| (serial, n));
    let mut all: Vec<_> = joined.iter().copied().chain(left).collect();
    all.sort_by_key(|(_, n)| *n);
    assert_eq!(all, parts, "a part of `{name}` is lost or repeated");
    joined.into_iter().map(|(serial, _)| serial).collect()
}

#[test]
fn each_document_and_part_counts_once_through_every_fault() {
    let mut tally = Tally::default();
    let failed = crate::seeds().filter(|&seed| !crate::survives(seed, || Plant::new(seed, &mut tally).run()));
    let failed: Vec<u64> = failed.take(10).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    println!("{tally:#?}");
    assert!(crate::seeds() != crate::USUAL_SEEDS || tally.seen.len() == 2, "the usual seeds prove too little");
}
