//! The product's consumer, behind a broker that loses and repeats what it forwards in both directions.

use std::collections::VecDeque;

use fastrand::Rng;
use plantpost::message::Qos;
use plantpost::mqtt::Publish;
use plantpost::receive::Sorter;
use serde_json::Value;

use crate::broker::Copy;
use crate::checker::Checker;
use crate::network::Link;
use crate::scenario::RECEIPTS;

#[derive(Default)]
pub struct Consumer {
    pub inbox: VecDeque<Copy>,
    /// The chance of each mishap.
    pub bad_luck: f64,
    pub is_down: bool,
    /// Like a consumer of the first release. Its receipts may be lost, but none comes late.
    omits_uuid: bool,
    sorter: Sorter,
    file: Vec<Vec<u8>>,
    old_receipts: Vec<Vec<u8>>,
}

fn without_uuid(receipt: &[u8]) -> Vec<u8> {
    let receipt: Value = serde_json::from_slice(receipt).unwrap();
    format!(r#"{{"stream":{},"seq":{}}}"#, receipt["stream"], receipt["seq"]).into()
}

impl Consumer {
    pub fn new(random: &mut Rng) -> Self {
        Self { omits_uuid: random.u8(..3) == 0, ..Self::default() }
    }

    pub fn crash(&mut self) {
        self.sorter = Sorter::default();
        self.file.iter().for_each(|line| self.sorter.recall(line).unwrap());
    }

    /// Returns whether there was anything to do.
    pub fn step(&mut self, link: &mut Link, random: &mut Rng, checker: &mut Checker<'_>) -> bool {
        let Some(copy) = self.inbox.pop_front() else { return false };
        if self.is_down || self.unlucky("a message lost before the consumer", random, checker) {
            return true;
        }
        if self.unlucky("a message repeated to the consumer", random, checker) {
            self.inbox.push_back(copy.clone());
        }
        self.sorter.sort(&Publish::new(&copy.topic, copy.payload.clone(), Qos::AtLeastOnce)).unwrap();
        for line in self.sorter.take_lines().split_inclusive(|&byte| byte == b'\n') {
            checker.stored(line);
            self.file.push(line.to_vec());
        }
        for receipt in self.sorter.take_receipts() {
            assert_eq!(receipt.topic, RECEIPTS);
            let receipt = if self.omits_uuid { without_uuid(&receipt.payload) } else { receipt.payload.to_vec() };
            self.old_receipts.push(receipt.clone());
            self.send(&receipt, link, random, checker);
        }
        true
    }

    fn send(&self, receipt: &[u8], link: &mut Link, random: &mut Rng, checker: &mut Checker<'_>) {
        if !self.unlucky("a lost receipt", random, checker) {
            link.tell_agent(RECEIPTS, receipt);
        }
        if self.unlucky("a repeated receipt", random, checker) {
            link.tell_agent(RECEIPTS, receipt);
        }
        if !self.omits_uuid && self.unlucky("a stale receipt", random, checker) {
            link.tell_agent(RECEIPTS, random.choice(&self.old_receipts).unwrap());
        }
        if self.unlucky("a malformed receipt", random, checker) {
            let start = str::from_utf8(receipt).unwrap().rsplit_once(':').unwrap().0;
            let ending = [":-1}", ":\"99\"}", ":1e9}", ":null}", ":99", ""][random.usize(..6)];
            link.tell_agent(RECEIPTS, format!("{start}{ending}").as_bytes());
            link.tell_agent(RECEIPTS, br#"{"stream":"0123456789abcdef","seq":99999}"#);
        }
        if random.f64() < self.bad_luck / 20.0 {
            checker.tally.fault("a receipt for what was never sent");
            let start = str::from_utf8(receipt).unwrap().rsplit_once(':').unwrap().0;
            link.tell_agent(RECEIPTS, format!("{start}:99999}}").as_bytes());
        }
    }

    fn unlucky(&self, mishap: &'static str, random: &mut Rng, checker: &mut Checker<'_>) -> bool {
        let unlucky = random.f64() < self.bad_luck;
        if unlucky {
            checker.tally.fault(mishap);
        }
        unlucky
    }
}
