//! Bundles stay within the broker's packet size, whether it states that or not.

use std::collections::BTreeSet;

use serde_json::Value;

use super::line::{COPIES, Line, RECEIPTS, assert_once_in_order, wait_for_lines};
use crate::support::{Mosquitto, wait_until};

const PARTS: u64 = 25;
const STATED: &str = "max_packet_size 3000";
const UNSTATED: &str = "message_size_limit 3000";

/// Delivers a backlog that no one packet can hold, and returns the output file.
fn drain(limit: &str, eoio: bool, destination: &str) -> Vec<Value> {
    let broker = Mosquitto::with(limit);
    let line = Line::new(&broker.url(), destination, "bundle = { max_messages = 100 }");
    line.agent.edit("eoio = true", &format!("eoio = {eoio}"));
    let (subscriber, _receiver, _agent) = (broker.subscribe("parts"), line.receive(&[]), line.agent.start());
    line.agent.ask("pause").ok();
    line.make(PARTS);
    line.agent.ask("resume").ok();
    line.agent.wait_until_drained();
    assert_eq!(line.agent.status()["queues"]["failed"], 0);
    let sizes = || Vec::from_iter(subscriber.messages().iter().map(|bundle| bundle.as_array().unwrap().len() as u64));
    wait_until("every bundle", || sizes().iter().sum::<u64>() >= PARTS * COPIES);
    assert!(sizes().into_iter().max() >= Some(4), "{:?}", sizes());
    wait_for_lines(&line.output(), PARTS * COPIES)
}

fn assert_each_once(stored: &[Value]) {
    let uuids: BTreeSet<_> = stored.iter().map(|message| message["uuid"].as_str().unwrap()).collect();
    assert_eq!([uuids.len() as u64, stored.len() as u64], [PARTS * COPIES; 2]);
}

#[test]
fn eoio_bundles_keep_to_a_stated_limit() {
    assert_once_in_order(&drain(STATED, true, ""), PARTS);
    assert_once_in_order(&drain(STATED, true, RECEIPTS), PARTS);
}

#[test]
fn eoio_bundles_shrink_to_an_unstated_limit() {
    assert_once_in_order(&drain(UNSTATED, true, ""), PARTS);
    assert_once_in_order(&drain(UNSTATED, true, RECEIPTS), PARTS);
}

#[test]
fn other_bundles_keep_to_either_limit() {
    assert_each_once(&drain(STATED, false, ""));
    assert_each_once(&drain(UNSTATED, false, ""));
}

/// Over MQTT 3.1.1 the broker cannot state its limit, and only drops the connection.
#[test]
fn bundles_shrink_for_a_broker_that_drops_the_connection() {
    assert_once_in_order(&drain(STATED, true, "protocol = '3.1.1'"), PARTS);
}
