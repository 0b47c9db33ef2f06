//! CPU and memory, from the PLC to the subscriber.

use std::fmt::Write as _;
use std::time::Duration;

use crate::bare::Subscriber;
use crate::gauge::{Window, uncache_binary};
use crate::node_red::{Flow, NodeRed};
use crate::plc::Plc;
use crate::support::{Agent, Mosquitto, Process};
use crate::{fast_broker, report};

pub const COUNTER: &str = "{ address = 'holding:0', type = 'u32' }";

pub fn agent(keys: &str, source: &str, broker: &Mosquitto, notification: &str) -> Agent {
    Agent::new(&format!(
        "[agent]\n{keys}\n{source}\n[destinations.mes]\nurl = '{}'\n[notifications.part]\n{notification}",
        broker.url()
    ))
}

/// Each read of the PLC makes one EOIO message of about 250 bytes.
pub fn counting(keys: &str, plc: &Plc, poll: &str, broker: &Mosquitto) -> Agent {
    let outputs = format!("outputs = {{ n = 'n', fill = \"'{}'\" }}", "x".repeat(50));
    agent(
        keys,
        &format!("{}tags.n = {COUNTER}", plc.source(poll)),
        broker,
        &format!("{outputs}\neoio = true\nsend.mes.topic = 'plant/part'"),
    )
}

pub fn registers(count: usize) -> String {
    (0..count).fold(String::new(), |mut tags, at| {
        _ = writeln!(tags, "tags.r{at}.address = 'holding:{at}'");
        tags
    })
}

pub fn warm_window(process: &Process, subscriber: &Subscriber, seconds: u64) -> Window {
    subscriber.wait_for(1);
    std::thread::sleep(Duration::from_secs(3));
    Window::of(process, seconds, || subscriber.count())
}

/// Checks that each count came `each` times.
pub fn check_counts(plc: &Plc, agent: &Agent, subscriber: &Subscriber, each: usize) {
    plc.stand_still();
    std::thread::sleep(Duration::from_millis(200));
    agent.wait_until_drained();
    subscriber.wait_for(agent.status()["destinations"][0]["delivered"].as_u64().unwrap() as usize);
    let mut counts: Vec<u64> = subscriber.seen().iter().map(|(n, _)| *n).collect();
    if each > 1 {
        counts.sort_unstable();
    }
    assert!(
        counts.len().is_multiple_of(each) && counts.iter().enumerate().all(|(at, n)| *n == (at / each + 1) as u64),
        "a message is lost or repeated"
    );
}

fn node_red(flow: Flow, seconds: u64) -> Window {
    let (broker, plc) = (fast_broker(), Plc::start());
    let subscriber = Subscriber::start(&broker);
    warm_window(&NodeRed::start(flow, &plc, &broker).process, &subscriber, seconds)
}

/// The agent polls on a schedule, so it is tried at each interval until one leaves no backlog.
pub fn changes() {
    let tags: String = (0..100).map(|index| format!("tags.t{index} = {COUNTER}\n")).collect();
    let notification = "for_each = ['plc.t*']\noutputs.n = 'value'\nsend.mes = { topic = 'plant/{tag}', qos = 1 }";
    let sustained =
        ["1ms", "1500us", "2ms", "3ms", "3500us", "4ms", "5ms", "10ms", "50ms"].into_iter().find_map(|poll| {
            let (broker, plc) = (fast_broker(), Plc::start());
            let agent = agent("max_dispatch_threads = 1000", &(plc.source(poll) + &tags), &broker, notification);
            let (subscriber, running) = (Subscriber::start(&broker), agent.start());
            let window = warm_window(&running, &subscriber, 5);
            let keeps_up = agent.status()["queues"]["main"].as_f64().unwrap() < window.rate() / 10.0;
            keeps_up.then(|| (check_counts(&plc, &agent, &subscriber, 100), window).1)
        });
    let (ours, theirs) = (sustained.unwrap(), node_red(Flow::Changes, 10));
    let rates = format!("{:.1} × Node-RED, {:.0}/s", ours.rate() / theirs.rate(), theirs.rate());
    report("Live from Modbus, 100 changes a read, QoS 1", format!("{:.0}/s", ours.rate()), rates);
    let (ours, theirs) = (ours.micros_per_message(), theirs.micros_per_message());
    report(
        "CPU for each of those messages",
        format!("{ours:.1} µs"),
        format!("{:.0}% of Node-RED, {theirs:.1} µs", 100.0 * ours / theirs),
    );
}

pub fn footprint() {
    let (broker, plc) = (fast_broker(), Plc::start());
    let notification = "trigger = 'each_poll'\noutputs = ['plc.*']\nsend.mes = { topic = 'plant/all', qos = 1 }";
    let agent = agent("", &(plc.source("100ms") + &registers(1000)), &broker, notification);
    uncache_binary();
    let ours = warm_window(&agent.start(), &Subscriber::start(&broker), 15);
    assert!(ours.rate() > 9.5);
    let theirs = node_red(Flow::Registers, 15);
    report(
        "1,000 registers at 100 ms, a message a poll",
        ours.footprint(),
        format!("Node-RED: {}", theirs.footprint()),
    );
}

pub const EACH_CHANGE: &str = "for_each = ['plc.*']\nsend.mes = { topic = 'plant/{tag}', qos = 1 }";

pub fn many_registers() {
    let (broker, plc) = (fast_broker(), Plc::start());
    let source = format!("{}units = {{ a = 1, b = 2 }}\n{}", plc.source("1s"), registers(50_000));
    let agent = agent("max_dispatch_threads = 1000", &source, &broker, EACH_CHANGE);
    let (subscriber, running) = (Subscriber::start(&broker), agent.start());
    subscriber.wait_for(100_000);
    let window = warm_window(&running, &subscriber, 30);
    report(
        "100,000 Modbus tags a second, 1% changing",
        window.footprint(),
        format!(
            "{:.0} messages/s, {:.0} bytes written for each",
            window.rate(),
            window.bytes_written / window.messages
        ),
    );
}

/// One tag changes 100 times a second. The others, which the idle notifications watch, are read once.
pub fn few_of_many() {
    let [few, many] = [10, 10_000].map(|count| {
        let (broker, plc) = (fast_broker(), Plc::start());
        let mut source = plc.source("1h") + "units = { a = 1, b = 2 }\n" + &registers(count * 5);
        source += &format!("{}tags.n = {COUNTER}\n", plc.source("10ms").replace("sources.plc", "sources.fast"));
        let idle = |at| format!("[notifications.n{at}]\ntrigger = 'on_true'\ncondition = 'a.r{at} > b.r{at} + 9999'\nsend.mes.topic = 'idle'\n");
        let all = "[notifications.all]\nfor_each = ['plc.*']\ntrigger = 'on_true'\ncondition = 'value < 0'\nsend.mes.topic = 'idle'\n";
        let notifications = format!("outputs = ['n']\nsend.mes.topic = 'plant/n'\n{all}{}", (0..count).map(idle).collect::<String>());
        let agent = agent("", &source, &broker, &notifications);
        let subscriber = Subscriber::start(&broker);
        warm_window(&agent.start(), &subscriber, 10).micros_per_message()
    });
    report(
        "CPU for a lone change among 100,000 tags and 10,000 notifications",
        format!("{many:.0} µs"),
        format!("{few:.0} µs among 100 and 10"),
    );
}
