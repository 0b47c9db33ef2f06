//! What an operator meets: a broker without QoS 2, a restored backup, and MQTT 3.1.1 without receipts.

use std::time::Duration;

use serde_json::Value;

use super::broker::copy;
use super::line::{COPIES, Line, RECEIPTS, assert_once_in_order, wait_for_lines};
use crate::support::Mosquitto;

fn wait_until_blocked(line: &Line, reason: &str) -> Value {
    line.agent.wait_for_status(reason, |status| status["blocked"].to_string().contains(reason))["blocked"][0].take()
}

#[test]
fn a_broker_without_qos_2_blocks_until_the_file_is_corrected_and_the_queue_rerouted() {
    let broker = Mosquitto::with("max_qos 1");
    let line = Line::new(&broker.url(), "qos = 2", "");
    let (_receiver, mut agent) = (line.receive(&[]), line.agent.start());
    line.make(3);
    let blocked = wait_until_blocked(&line, "set `qos = 1` on the destination, with `receipts`");
    assert!(blocked["advice"].as_str().unwrap().contains("queue reroute"), "{blocked}");
    agent.wait_for_log("`qos = 1`");
    agent.terminate();
    line.agent.edit("qos = 2", RECEIPTS);
    let _agent = line.agent.start();
    wait_until_blocked(&line, "`qos = 1`");
    assert_eq!(wait_for_lines(&line.output(), 0).len(), 0);
    line.agent.ask("queue reroute --all").ok();
    line.make(5);
    line.assert_stored(5);
}

/// The backup is from part 2, and the consumer has stored up to part 6. Then the agent makes `offline` parts
/// before it reaches the broker.
fn halts_after_a_restore(offline: u64) {
    let mut broker = Mosquitto::with("max_qos 1");
    let line = Line::new(&broker.url(), RECEIPTS, "");
    let [state, backup] = ["line.state", "backup"].map(|name| line.agent.folder().join(name));
    let _receiver = line.receive(&[]);
    let run_to = |parts| {
        let mut agent = line.agent.start();
        line.make(parts);
        line.assert_stored(parts);
        agent.terminate();
    };
    run_to(2);
    copy(&state, &backup);
    run_to(6);
    copy(&backup, &state);
    broker.kill();
    let _agent = line.agent.start();
    line.make(6 + offline);
    broker.restart();
    let blocked = wait_until_blocked(&line, "the stream is halted");
    assert!(blocked["advice"].as_str().unwrap().contains("--new-stream"), "{blocked}");
    line.agent.ask("resume").ok();
    assert_eq!(line.agent.status()["queues"]["main"], offline * COPIES);

    line.agent.ask("resume --new-stream").ok();
    line.agent.wait_until_drained();
    let stored = wait_for_lines(&line.output(), 0);
    let parts: Vec<_> = stored.iter().map(|message| message["data"]["part"].as_u64().unwrap()).collect();
    assert_eq!(parts, Vec::from_iter((1..=6 + offline).flat_map(|part| [part; COPIES as usize])));
    assert_ne!(stored[0]["stream"], stored[stored.len() - 1]["stream"]);
}

#[test]
fn a_receipt_above_the_highest_seq_halts_the_stream_until_a_new_one_is_started() {
    halts_after_a_restore(1);
}

#[test]
fn a_restored_queue_halts_even_if_its_backlog_reaches_past_the_consumer() {
    halts_after_a_restore(7);
}

/// `mosquitto_sub` drops no repeats, so this shows what the broker took.
#[test]
fn qos_2_is_exactly_once_through_kill_9_over_mqtt_3_1_1() {
    let broker = Mosquitto::start();
    let (line, subscriber) = (Line::new(&broker.url(), "protocol = '3.1.1'", ""), broker.subscribe("parts"));
    let mut random = fastrand::Rng::with_seed(311);
    for _ in 0..15 {
        let (goal, _agent) = (subscriber.received().len() + random.usize(1..12), line.agent.start());
        line.make_more();
        subscriber.wait_for_received(goal);
        std::thread::sleep(Duration::from_micros(random.u64(..10_000)));
    }
    let _agent = line.agent.start();
    let parts = line.finish();
    line.agent.wait_until_drained();
    assert_once_in_order(&subscriber.catch_up(&broker, "parts"), parts);
}
