//! The real binary, from pymodbus to Mosquitto.

use super::parts::{self, Plc};
use super::peer::Peer;
use super::rig::source;
use crate::support::{Agent, Mosquitto, wait_until};

struct Line {
    peer: Peer,
    booleans: bool,
}

impl Plc for Line {
    fn make(&self, count: u64) {
        self.peer.make_parts(count, self.booleans);
    }

    fn echoed(&self) -> u64 {
        self.peer.parts_echoed()
    }
}

fn parts_arrive(booleans: bool) {
    let line = Line { peer: Peer::start(), booleans };
    let tags = [if booleans { Peer::BOOLEAN_TAGS } else { Peer::COUNTER_TAGS }, Peer::RECORD_TAGS].concat();
    parts::arrive_once_in_order_through_kills(&source(&line.peer.url(), "", &tags), &line);
}

#[test]
fn with_a_counter_each_part_arrives_once_in_order_with_its_own_data_through_kills() {
    parts_arrive(false);
}

#[test]
fn with_booleans_each_part_arrives_once_in_order_with_its_own_data_through_kills() {
    parts_arrive(true);
}

#[test]
fn meters_on_a_serial_bus_reach_the_broker_and_status_names_the_dead_one() {
    let (peer, broker) = (Peer::speaking("rtu"), Mosquitto::start());
    peer.set(1, "input", 0, &[2301]);
    peer.set_dead(&[2]);
    let subscriber = broker.subscribe("meters/#");
    let meters = source(
        &peer.url(),
        "units = { m1 = 1, m2 = 2 }\ntimeout = '300ms'",
        "volts = { address = '30001', scale = 0.1 }",
    );
    let agent = Agent::new(&format!(
        "{meters}
        [destinations.mes]
        url = '{}'
        [notifications.reading]
        trigger = 'each_poll'
        for_each_unit = 'plc'
        outputs = ['volts']
        send.mes.topic = 'meters/{{unit}}'",
        broker.url()
    ));
    let _running = agent.start();
    for (topic, part) in
        [("meters/m1", r#""data":{"volts":230.1}"#), ("meters/m2", r#""volts":null},"quality":{"volts":"BadTimeout""#)]
    {
        wait_until(part, || subscriber.received().iter().any(|it| it.topic == topic && it.payload.contains(part)));
    }
    agent.wait_for_status("the dead unit", |status| status["sources"].to_string().contains("unit 2 (m2)"));
}

#[test]
fn a_slow_tag_that_the_device_was_away_for_is_read_as_soon_as_it_is_back() {
    let (peer, broker) = (Peer::start(), Mosquitto::start());
    peer.set_registers(0, &[5, 6]);
    peer.set_dead(&[1]);
    let subscriber = broker.subscribe("change");
    let tags = "fast = { address = 'holding:0' }\nslow = { address = 'holding:1', poll = '1h' }";
    let agent = Agent::new(&format!(
        "{}[destinations.mes]\nurl = '{}'\n[notifications.change]\noutputs = ['plc.*']\nsend.mes.topic = 'change'",
        source(&peer.url(), "timeout = '500ms'", tags),
        broker.url()
    ));
    let _running = agent.start();
    assert!(subscriber.wait_for(1)[0]["data"]["slow"].is_null());
    peer.set_dead(&[]);
    wait_until("the slow tag", || subscriber.messages().iter().any(|message| message["data"]["slow"] == 6));
}
