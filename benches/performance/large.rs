//! Commands on large inputs, at a usual size and ten times that.

use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::backlog::{fill, idle_agent};
use crate::bare::Subscriber;
use crate::gauge::{Window, megabytes, seconds};
use crate::support::{Agent, Mosquitto};
use crate::{console, live, median, report};

fn milliseconds(agent: &Agent, words: &str) -> f64 {
    1e3 * seconds(|| {
        assert!(agent.command(words).stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success(), "{words}")
    })
}

pub fn check() {
    let [usual, large] = [1000, 10_000].map(|count| {
        let source = |name| format!("[sources.{name}]\ntype = 'modbus'\nurl = 'tcp://127.0.0.1:1'\n{}", live::registers(count * 5));
        let notification = |at| {
            format!("[notifications.n{at}]\ntrigger = 'on_true'\ncondition = 'a.r{at} > b.r{at}'\nsend.mes.topic = 'plant/{at}'\n")
        };
        let notifications: String = (0..count).map(notification).collect();
        let agent = Agent::new(&format!("{}{}[destinations.mes]\nurl = 'mqtt://127.0.0.1:1'\n{notifications}", source("a"), source("b")));
        median(|| milliseconds(&agent, "check"))
    });
    report(
        "`check`, 100,000 tags and 10,000 notifications",
        format!("{large:.0} ms"),
        format!("{usual:.0} ms at a tenth of that"),
    );
}

pub fn backlog() {
    let [usual, large] = [1_000_000, 10_000_000].map(with_backlog);
    for ((what, large), (_, usual)) in large.into_iter().zip(usual) {
        report(&format!("10 million queued: {what}"), large, format!("{usual} with 1 million"));
    }
}

fn with_backlog(count: usize) -> Vec<(&'static str, String)> {
    let broker = Mosquitto::start();
    let [empty, agent] = [(); 2].map(|()| idle_agent(&broker.url(), ["max_queue_size = '16GiB'", "", "eoio = true"]));
    fill(&agent, count);
    let file = agent.folder().join("line.state/queue.redb");
    let on_disk = std::os::unix::fs::MetadataExt::blocks(&file.metadata().unwrap()) * 512;
    let quick = |words| format!("{:.0} ms", median(|| milliseconds(&agent, words)));
    let slow = |words| format!("{:.1} s", milliseconds(&agent, words) / 1e3);

    let (subscriber, idle, running) = (Subscriber::start(&broker), empty.start(), agent.start());
    subscriber.wait_for(30_000);
    let draining = Window::of(&running, 2, || subscriber.count());
    let mut rows = vec![
        ("EOIO rate on a stock Mosquitto", format!("{:.0}/s", draining.rate())),
        ("bytes on disk for each message", (on_disk / count as u64).to_string()),
        ("memory above an empty agent's", format!("{:.1} MB", megabytes(&running) - megabytes(&idle))),
        ("`status` while draining", quick("status")),
        ("`queue list` while draining", quick("queue list")),
        ("`queue show` while draining", quick("queue show")),
        ("`queue history` while draining", quick("queue history")),
    ];
    rows.extend(console::time(&agent));
    drop(running);
    rows.extend([("`status` after `kill -9`", quick("status")), ("`queue list` after `kill -9`", quick("queue list"))]);
    std::thread::sleep(Duration::from_millis(200));
    let (before, started, mut running) = (subscriber.count(), Instant::now(), agent.start());
    subscriber.wait_for(before + 100);
    rows.push((
        "from the next start to delivering",
        format!("{:.0} ms", (subscriber.seen()[before].1 - started).as_secs_f64() * 1e3),
    ));
    running.terminate();
    assert!(
        subscriber.seen().iter().zip(0..).all(|((n, _), expected)| *n == expected),
        "a message is lost or repeated"
    );

    rows.extend([
        ("`queue list` with a filter that finds nothing", slow("queue list --topic none")),
        ("`queue export`", slow("queue export")),
        ("`queue retry --all`", slow("queue retry --all")),
        ("`queue skip --all`", slow("queue skip --all")),
        ("`queue resubmit --all`", slow("queue resubmit --all")),
    ]);
    agent.edit("plant/part", "plant/moved");
    rows.extend([
        ("`queue reroute --all`", slow("queue reroute --all")),
        ("`queue delete --all`", slow("queue delete --all")),
    ]);
    rows
}
