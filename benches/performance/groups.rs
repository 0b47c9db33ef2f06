//! What a backlog costs when it is spread over many EOIO groups.

use crate::backlog::{fill_groups, idle_agent};
use crate::bare::Subscriber;
use crate::gauge::{cpu_seconds, own_megabytes, peak_megabytes};
use crate::report;
use crate::support::Mosquitto;

const KEYS: [&str; 3] = ["", "", "eoio = true"];

pub fn cpu() {
    const COUNT: usize = 20_000;
    let broker = Mosquitto::start();
    let [one, many] = [1, 500].map(|groups| {
        let (agent, subscriber) = (idle_agent(&broker.url(), KEYS), Subscriber::start(&broker));
        fill_groups(&agent, COUNT, |n| Some(n % groups));
        let running = agent.start();
        subscriber.rate_of_each_once(COUNT, groups == 1);
        cpu_seconds(&running) * 1e6 / COUNT as f64
    });
    report("CPU for a message among 500 EOIO groups", format!("{many:.0} µs"), format!("{one:.0} µs in one group"));
}

pub fn memory() {
    let broker = Mosquitto::start();
    let (agent, subscriber) = (idle_agent(&broker.url(), KEYS), Subscriber::start(&broker));
    fill_groups(&agent, 500_000, |n| Some(n % 100));
    let running = agent.start();
    subscriber.wait_for(10_000);
    let (peak, own) = (peak_megabytes(&running), own_megabytes(&running));
    report("500,000 messages in 100 EOIO groups", format!("{peak:.1} MB at most"), format!("{own:.1} MB its own"));
}
