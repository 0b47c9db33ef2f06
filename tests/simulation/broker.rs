//! A model of a broker, in the three ways that real ones handle QoS 2.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::checker::Checker;
use crate::wire::{self, Packet};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    ForwardsAtPublish,
    /// Like Mosquitto, which also checks its ACL before it looks for a repeat.
    ForwardsAtPubrel,
    /// Like EMQX: it forwards at PUBLISH, and answers a repeat with 0x91.
    SaysIdInUse,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Copy {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: u8,
    pub retain: bool,
}

pub struct Broker {
    pub habit: Habit,
    pub window: u16,
    pub packet_size: u32,
    /// Like Mosquitto with `max_queued_messages 0`.
    pub hangs_up_after_refusing: bool,
    pub is_up: bool,
    pub denied: BTreeSet<&'static str>,
    /// The connection is dropped at a message to this topic.
    pub chokes_on: Option<&'static str>,
    /// The chance of a passing refusal.
    pub moodiness: f64,
    sessions: BTreeMap<String, BTreeMap<u16, Copy>>,
    client: String,
    /// What a lost session held, until the agent shows that it has learnt of the loss.
    lost: Vec<Copy>,
    has_said_lost: bool,
    pub forwarded: Vec<Copy>,
}

impl Broker {
    pub fn new(random: &mut Rng) -> Self {
        Self {
            habit: [Habit::ForwardsAtPublish, Habit::ForwardsAtPubrel, Habit::SaysIdInUse][random.usize(..3)],
            window: [1, 2, 5, 20, 20, 1000][random.usize(..6)],
            packet_size: [1000, 1 << 20][random.usize(..2)],
            hangs_up_after_refusing: random.u8(..4) == 0,
            is_up: true,
            denied: BTreeSet::new(),
            chokes_on: None,
            moodiness: 0.0,
            sessions: BTreeMap::new(),
            client: String::new(),
            lost: Vec::new(),
            has_said_lost: false,
            forwarded: Vec::new(),
        }
    }

    pub fn lose_sessions(&mut self, checker: &mut Checker<'_>) {
        self.lost.extend(std::mem::take(&mut self.sessions).into_values().flat_map(BTreeMap::into_values));
        checker.session_lost();
    }

    /// Exchanges that the agent's present session has left open.
    pub fn held(&self) -> usize {
        self.sessions.get(&self.client).map_or(0, BTreeMap::len)
    }

    /// The answer, or `None` to drop the connection.
    pub fn handle(&mut self, packet: Packet, random: &mut Rng, checker: &mut Checker<'_>) -> Option<Vec<u8>> {
        Some(match packet {
            Packet::Connect { client, clean } => self.connect(client, clean, checker),
            Packet::Publish { id, qos, retain, topic, payload } => {
                let copy = Copy { topic, payload, qos, retain };
                checker.published(&copy);
                assert!(copy.payload.len() < self.packet_size as usize, "a packet is over the broker's limit");
                (self.lost, self.has_said_lost) = (Vec::new(), false);
                if self.chokes_on == Some(&copy.topic) {
                    checker.tally.fault("a message drops the connection");
                    if self.sessions[&self.client].contains_key(&id) {
                        checker.refused_while_held(&copy);
                    }
                    return None;
                }
                let code = self.publish(id, copy, random, checker);
                if qos == 0 { Vec::new() } else { wire::ack(if qos == 1 { 0x40 } else { 0x50 }, id, code) }
            }
            Packet::PubRel(id) => {
                let held = self.sessions.get_mut(&self.client)?.remove(&id);
                let code = if held.is_some() { 0 } else { 0x92 };
                self.forwarded.extend(held.filter(|_| self.habit == Habit::ForwardsAtPubrel));
                wire::ack(0x70, id, code)
            }
            Packet::Subscribe(id) => wire::suback(id),
            Packet::Ping => vec![0xD0, 0],
            Packet::Disconnect => return None,
        })
    }

    fn connect(&mut self, client: String, clean: bool, checker: &mut Checker<'_>) -> Vec<u8> {
        if clean {
            self.sessions.remove(&client);
            checker.clean_start();
        } else if self.has_said_lost {
            checker.loss_may_be_unseen(&self.lost);
        }
        let present = self.sessions.contains_key(&client);
        self.has_said_lost |= !present && !clean;
        self.sessions.entry(client.clone()).or_default();
        self.client = client;
        wire::connack(present, self.window, self.packet_size)
    }

    fn publish(&mut self, id: u16, copy: Copy, random: &mut Rng, checker: &mut Checker<'_>) -> u8 {
        let session = self.sessions.get_mut(&self.client).unwrap();
        let is_denied = self.denied.contains(copy.topic.as_str());
        if let Some(held) = session.get(&id).filter(|_| copy.qos == 2) {
            assert_eq!(*held, copy, "packet id {id} is used again while the broker holds it");
            checker.tally.saw("a repeat that the broker holds");
            return match self.habit {
                Habit::ForwardsAtPubrel if is_denied => {
                    checker.refused_while_held(&copy);
                    0x87
                }
                Habit::SaysIdInUse => 0x91,
                _ => 0,
            };
        }
        if is_denied || random.f64() < self.moodiness {
            checker.tally.fault("a refusal");
            return if is_denied { 0x87 } else { [0x80, 0x83, 0x97][random.usize(..3)] };
        }
        if copy.qos > 0 && session.len() >= self.window.into() {
            checker.tally.saw("a full window after a restart");
            return 0x97;
        }
        if copy.qos < 2 || self.habit != Habit::ForwardsAtPubrel {
            self.forwarded.push(copy.clone());
        }
        session.extend((copy.qos == 2).then_some((id, copy)));
        0
    }
}
