//! How long a reading takes to reach the subscriber.

use std::time::{Duration, Instant};

use crate::bare::Subscriber;
use crate::gauge::commit_milliseconds;
use crate::live::{check_counts, counting};
use crate::node_red::{Flow, NodeRed};
use crate::plc::Plc;
use crate::support::Mosquitto;
use crate::{documents, median, report};

/// The median and the 99th percentile in milliseconds, of the messages after the first `skipped`.
fn waits(plc: &Plc, subscriber: &Subscriber, skipped: usize) -> [f64; 2] {
    let mut waits: Vec<Duration> =
        subscriber.seen()[skipped..].iter().map(|(n, came)| *came - plc.read_at(*n)).collect();
    waits.sort_unstable();
    [50, 99].map(|share| waits[waits.len() * share / 100].as_secs_f64() * 1e3)
}

pub fn latency() {
    let (p99, middle, commit) = median(|| {
        let (broker, plc) = (Mosquitto::start(), Plc::start());
        let (agent, subscriber) = (counting("", &plc, "10ms", &broker), Subscriber::start(&broker));
        let _running = agent.start();
        subscriber.wait_for(1100);
        check_counts(&plc, &agent, &subscriber, 1);
        let [middle, p99] = waits(&plc, &subscriber, 100);
        (p99, middle, commit_milliseconds(&agent))
    });
    let against = format!("two commits take {:.1} ms on average", 2.0 * commit);
    report("Reading to subscriber, EOIO, 100 messages/s", format!("median {middle:.1} ms, p99 {p99:.1} ms"), against);
    beside_a_large_file();
}

fn beside_a_large_file() {
    const ROWS: usize = 1_000_000;
    let (broker, plc) = (Mosquitto::start(), Plc::start());
    let (agent, subscriber) = (counting("", &plc, "10ms", &broker), Subscriber::start(&broker));
    let rows = "[notifications.tested]\ndocuments = 'bench'\nsend.nowhere.topic = 'plant/tested'";
    agent.edit("[sources.plc]", &format!("{}\n{rows}\n[sources.plc]", documents::FOLDER));
    std::fs::create_dir(agent.folder().join("in")).unwrap();
    let _running = agent.start();
    subscriber.wait_for(100);
    documents::drop_file(&agent, "tested", 0..ROWS);
    let before = subscriber.count();
    agent.wait_for_status("the rows", |status| status["sources"][0]["documents"]["taken"] == ROWS);
    let [middle, p99] = waits(&plc, &subscriber, before);
    report(
        "The same while a CSV file of 1 million rows is taken",
        format!("median {middle:.1} ms, p99 {p99:.1} ms"),
        "",
    );
}

pub fn start() {
    let broker = Mosquitto::start();
    let until_first = |start: &dyn Fn(&Plc, &Subscriber) -> Instant| {
        let subscriber = Subscriber::start(&broker);
        let started = start(&Plc::start(), &subscriber);
        (subscriber.seen()[0].1 - started).as_secs_f64() * 1e3
    };
    let ours = |plc: &Plc, subscriber: &Subscriber| {
        let (agent, started) = (counting("", plc, "1s", &broker), Instant::now());
        (agent.start(), subscriber.wait_for(1), started).2
    };
    let theirs = |plc: &Plc, subscriber: &Subscriber| {
        let started = Instant::now();
        (NodeRed::start(Flow::Registers, plc, &broker), subscriber.wait_for(1), started).2
    };
    let (ours, theirs) = (median(|| until_first(&ours)), median(|| until_first(&theirs)));
    report("Start to first message, with a new queue", format!("{ours:.0} ms"), format!("Node-RED: {theirs:.0} ms"));
}
