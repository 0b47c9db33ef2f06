//! With receipts, each committed message is stored once and in order, whatever is killed.
//! `tests/brokers/rabbitmq` runs these tests against a second broker.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::broker::{self, copy};
use super::line::{COPIES, EXAMPLE_CONSUMER, Line, RECEIPTS, assert_once_in_order, receive, rows, wait_for_lines};
use crate::support::{Process, python, wait_until};

/// Each kill falls just after the consumer has stored something, while parts keep coming.
fn kill_at_random(
    line: &Line,
    broker: &mut dyn broker::Broker,
    kills: u64,
    consumer: &mut Command,
    file: &Path,
) -> u64 {
    let mut random = fastrand::Rng::with_seed(kills);
    let (mut agent, mut receiver) = (line.agent.start(), Process::start(consumer));
    let stamp = || std::fs::metadata(file).ok().filter(|it| it.len() > 0).map(|it| (it.len(), it.modified().unwrap()));
    // For a broker that is slow to start, `PLANTPOST_BROKER_SHARE=20` makes only one kill in 20 the broker's.
    let share = std::env::var("PLANTPOST_BROKER_SHARE").map_or(3, |text| text.parse().unwrap());
    let mut victims = Vec::from_iter((0..kills).map(|kill| if kill % share == 0 { 2 } else { kill % 2 }));
    random.shuffle(&mut victims);
    for victim in victims {
        let before = stamp();
        line.make_more();
        wait_until("the consumer to store more", || stamp() != before);
        std::thread::sleep(Duration::from_micros(random.u64(..30_000)));
        match victim {
            0 => {
                drop(agent);
                agent = line.agent.start();
            }
            1 => {
                drop(receiver);
                receiver = Process::start(consumer);
            }
            _ => broker.restart(),
        }
    }
    let parts = line.finish();
    line.agent.wait_until_drained();
    println!("{} messages through {kills} kills", parts * COPIES);
    parts
}

fn survives(kills: u64, destination: &str, notification: &str, options: &[&str]) {
    let mut broker = broker::without_qos_2();
    let line = Line::new(&broker.url(), &format!("{RECEIPTS}\n{destination}"), notification);
    let mut consumer = receive(&line.url, "parts", &line.output());
    let parts = kill_at_random(&line, &mut *broker, kills, consumer.args(options), &line.output());
    assert_once_in_order(&wait_for_lines(&line.output(), 0), parts);
}

#[test]
fn every_message_is_stored_once_in_order_through_100_kills() {
    survives(100, "", "", &[]);
}

#[test]
fn bundles_are_stored_once_in_order_through_kills() {
    survives(24, "", "bundle = { max_messages = 7 }", &[]);
}

#[test]
fn receipts_work_through_kills_over_mqtt_3_1_1() {
    survives(18, "protocol = '3.1.1'", "", &["--protocol", "3.1.1"]);
}

#[test]
fn the_python_consumer_stores_once_in_order_through_kills() {
    let mut broker = broker::without_qos_2();
    let line = Line::new(&broker.url(), RECEIPTS, "bundle = { max_messages = 3 }");
    let (mut consumer, database) = (python(EXAMPLE_CONSUMER), line.agent.folder().join("parts.db"));
    consumer.arg(&database).args(["parts", "--port"]);
    consumer.arg(line.url.rsplit(':').next().unwrap());
    let parts = kill_at_random(&line, &mut *broker, 12, &mut consumer, &database);
    assert_once_in_order(&rows(&database), parts);
}

#[test]
fn a_broker_that_comes_back_from_an_old_snapshot_loses_and_repeats_nothing() {
    let mut broker = broker::without_qos_2();
    let line = Line::new(&broker.url(), RECEIPTS, "");
    let (snapshot, _agent) = (line.agent.folder().join("snapshot"), line.agent.start());
    // The snapshot holds messages for the receiver that it will have stored by the time of the restore.
    let receiver = line.receive(&[]);
    line.make(5);
    line.assert_stored(5);
    drop(receiver);
    line.make(10);
    wait_for_missing_receipt(&line);
    broker.stop();
    copy(&broker.data(), &snapshot);
    broker.restart();
    let receiver = line.receive(&[]);
    line.make(15);
    line.assert_stored(15);
    // And the restore forgets messages that the broker has acknowledged.
    drop(receiver);
    line.make(20);
    wait_for_missing_receipt(&line);
    broker.kill();
    copy(&snapshot, &broker.data());
    broker.restart();
    let _receiver = line.receive(&[]);
    line.make(25);
    line.assert_stored(25);
}

#[test]
fn a_receiver_that_starts_late_gets_everything() {
    let broker = broker::without_qos_2();
    let line = Line::new(&broker.url(), RECEIPTS, "");
    let _agent = line.agent.start();
    line.make(40);
    wait_for_missing_receipt(&line);
    assert_eq!(line.agent.status()["queues"]["main"], 40 * COPIES);
    let _receiver = line.receive(&[]);
    line.assert_stored(40);
}

fn wait_for_missing_receipt(line: &Line) {
    line.agent.wait_for_status("a missing receipt", |status| status["blocked"].to_string().contains("no receipt"));
}
