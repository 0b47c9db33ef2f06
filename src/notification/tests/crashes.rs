//! Seeded runs in which the notifier is killed at random, losing all that was not committed.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::event::{Event, Offer, OfferState};
use crate::notification::Notifier;

const SEEDS: u64 = 150;

struct Agent {
    rules: Arc<Rules>,
    notifier: Notifier,
    disk: BTreeMap<String, Vec<u8>>,
    queue: Vec<Message>,
    /// Released by a commit, and not yet written.
    echoes: Vec<Value>,
    now: Now,
}

impl Agent {
    fn new(rules: &Arc<Rules>) -> Self {
        let (now, (disk, queue, echoes)) = (start(), Default::default());
        Self {
            notifier: Notifier::new(rules.clone(), Vec::new(), 0, now),
            rules: rules.clone(),
            disk,
            queue,
            echoes,
            now,
        }
    }

    fn commit(&mut self) {
        self.queue.extend(std::iter::from_fn(|| self.notifier.poll_message()));
        self.disk.extend(self.notifier.take_changes().into_iter().map(|change| (change.key, change.state.unwrap())));
        self.echoes.extend(std::iter::from_fn(|| self.notifier.poll_acknowledge()).map(|(_, echo)| echo.request));
    }

    fn crash(&mut self) {
        self.notifier = Notifier::new(self.rules.clone(), self.disk.clone().into_iter().collect(), 0, self.now);
        self.echoes.clear();
    }

    fn read(&mut self, x: Option<i128>) {
        let reading = x.map_or(Reading::bad(Quality::NOT_CONNECTED), |x| Reading::good(Value::Int(x)));
        let event = Event::new(None, self.now.wall, true, vec![(0, reading)]);
        self.notifier.handle_event(0, &event, self.now);
    }

    fn contents(&self, notification: &str) -> Vec<String> {
        let of = self.queue.iter().filter(|message| *message.notification == *notification);
        of.map(|message| message.content.replace('"', "")).collect()
    }
}

fn any_intake(random: &mut Rng) -> Intake {
    [Intake::All, Intake::Reserved, Intake::Nothing][random.usize(..3)]
}

/// What each trigger owes for a series of readings, worked out from the series alone.
fn owed(series: &[Option<i128>]) -> [(&'static str, Vec<String>); 5] {
    let mut all = series.to_vec();
    all.dedup();
    let mut good: Vec<i128> = all.iter().copied().flatten().collect();
    good.dedup();
    let steps = || std::iter::once(None).chain(good.iter().copied().map(Some)).zip(good.iter().copied());
    let flips = || steps().filter(|(before, x)| before.is_some_and(|before| before > 1) != (*x > 1)).map(|(_, x)| x);
    let shown = |x: Option<i128>| x.map_or("null".to_owned(), |x| x.to_string());
    [
        ("always", all.iter().map(|x| format!("{{x:{}}}", shown(*x))).collect()),
        ("on_true", flips().filter(|x| *x > 1).map(|x| format!("{{x:{x}}}")).collect()),
        ("on_edge", flips().map(|x| format!("{{active:{},x:{x}}}", x > 1)).collect()),
        ("while_true", good.iter().filter(|x| **x > 1).map(|x| format!("{{x:{x}}}")).collect()),
        ("steps", steps().map(|(before, x)| format!("{{was:{},is:{x}}}", shown(before))).collect()),
    ]
}

#[test]
fn crashes_and_a_full_queue_neither_repeat_nor_miss_what_stands() {
    let named = |trigger: Trigger, condition| Settings {
        name: trigger.name().into(),
        ..notification(trigger, condition, &["x"])
    };
    let rules = rules(&[
        named(Trigger::Always, ""),
        named(Trigger::OnTrue, "x > 1"),
        named(Trigger::WhileTrue, "x > 1"),
        Settings { outputs: Outputs::Default, ..named(Trigger::OnEdge, "x > 1") },
        Settings { name: "steps".into(), ..notification(Trigger::OnTrue, "changed(x)", &["was=previous(x)", "is=x"]) },
    ]);
    for seed in 0..SEEDS {
        let (mut random, mut agent) = (Rng::with_seed(seed), Agent::new(&rules));
        let series: Vec<_> = (0..60).map(|_| Some(random.i128(0..5)).filter(|x| *x < 4)).collect();
        for x in &series {
            for _ in 0..random.u8(..6) {
                match random.u8(..4) {
                    0 => agent.crash(),
                    1 => agent.commit(),
                    2 => agent.notifier.set_intake(any_intake(&mut random), agent.now),
                    _ => agent.read(*x),
                }
            }
            // Each value stands until the agent has had one whole chance to see it.
            agent.read(*x);
            agent.notifier.set_intake(Intake::All, agent.now);
            agent.commit();
        }
        for (name, expected) in owed(&series) {
            assert_eq!(agent.contents(name), expected, "{name}, seed {seed}");
        }
    }
}

/// A PLC that makes its next part once the last is acknowledged. Its counter wraps at 3.
struct Plc {
    request: Value,
    acknowledge: Value,
    parts: i128,
}

impl Plc {
    fn scan(&mut self) {
        if self.request == self.acknowledge {
            self.request = match self.request {
                Value::Int(count) => Value::Int((count + 1) % 3),
                _ => Value::Bool(self.request == Value::Bool(false)),
            };
            self.parts += i128::from(self.request != Value::Bool(false));
        }
    }

    fn offer(&self, random: &mut Rng) -> OfferState {
        let part =
            if random.u8(..8) == 0 { Reading::bad(Quality::STALE) } else { Reading::good(Value::Int(self.parts)) };
        match random.u8(..8) {
            0 => OfferState::Unusable("no answer".to_owned()),
            _ if self.request == self.acknowledge => OfferState::Settled(self.request.clone()),
            _ => OfferState::Pending { request: self.request.clone(), outputs: vec![(0, part)] },
        }
    }
}

#[test]
fn through_any_crash_each_handshake_record_is_committed_once_before_the_plc_moves_on() {
    let rules = rules(&[notification(handshake(None), "", &["x"])]);
    for seed in 0..SEEDS {
        let (mut random, mut agent) = (Rng::with_seed(seed), Agent::new(&rules));
        let zero = if seed % 2 == 0 { Value::Int(0) } else { Value::Bool(false) };
        let mut plc = Plc { request: zero.clone(), acknowledge: zero, parts: 0 };
        for _ in 0..3000 {
            match random.u8(..14) {
                0 => agent.crash(),
                1 => agent.notifier.set_intake(any_intake(&mut random), agent.now),
                2..5 => agent.commit(),
                5..8 => plc.scan(),
                8..11 if !agent.echoes.is_empty() => {
                    let echo = agent.echoes.remove(0);
                    plc.acknowledge = if echo == plc.request { echo } else { plc.acknowledge };
                }
                _ => {
                    let offer = Offer { handshake: 0, time: agent.now.wall, state: plc.offer(&mut random) };
                    agent.notifier.handle_offer(0, &offer, agent.now);
                }
            }
            let pending = i128::from(plc.request != plc.acknowledge);
            assert!(agent.queue.len() as i128 >= plc.parts - pending, "seed {seed}");
        }
        let expected: Vec<_> = (1..=agent.queue.len()).map(|part| format!("{{x:{part}}}")).collect();
        assert_eq!(agent.contents("n"), expected, "seed {seed}");
        assert!(plc.parts > 20, "seed {seed} made no progress");
    }
}
