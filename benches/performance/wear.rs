//! Bytes written to the disk.

use std::time::Duration;

use crate::bare::{PAYLOAD, Subscriber};
use crate::gauge::Window;
use crate::live::{COUNTER, agent, check_counts, counting, warm_window};
use crate::plc::Plc;
use crate::support::{Agent, Mosquitto};
use crate::{fast_broker, report};

/// For each message, and in all while nothing changes.
fn written(keys: &str, poll: &str, broker: Mosquitto) -> (f64, f64) {
    let plc = Plc::start();
    let (agent, subscriber) = (counting(keys, &plc, poll, &broker), Subscriber::start(&broker));
    let running = agent.start();
    let window = warm_window(&running, &subscriber, 10);
    check_counts(&plc, &agent, &subscriber, 1);
    std::thread::sleep(Duration::from_secs(3));
    (window.bytes_written / window.messages, Window::of(&running, 3, || 0).bytes_written)
}

/// With default settings and a stock Mosquitto. Each window is long enough to hold several checkpoints.
pub fn steady_traffic() {
    let show = |what: &str, window: Window| {
        let each = format!("{:.2} KB a message", window.bytes_written / window.messages / 1e3);
        report(what, each, format!("{:.0} µs of CPU each, at {:.0}/s", window.micros_per_message(), window.rate()));
    };
    let measure = |seconds, each, make: &dyn Fn(&Plc, &Mosquitto) -> Agent| {
        let (broker, plc) = (Mosquitto::start(), Plc::start());
        let (agent, subscriber) = (make(&plc, &broker), Subscriber::start(&broker));
        let running = agent.start();
        let window = warm_window(&running, &subscriber, seconds);
        check_counts(&plc, &agent, &subscriber, each);
        window
    };
    let changes = |count: usize, poll: &'static str| {
        let tags: String = (0..count).map(|index| format!("tags.t{index} = {COUNTER}\n")).collect();
        let notification = "for_each = ['plc.t*']\noutputs.n = 'value'\nsend.mes.topic = 'plant/{tag}'";
        move |plc: &Plc, broker: &Mosquitto| agent("", &(plc.source(poll) + &tags), broker, notification)
    };
    show("10 EOIO messages a second", measure(110, 1, &|plc, broker| counting("", plc, "100ms", broker)));
    show("1,000 messages a second, 100 to a poll", measure(20, 100, &changes(100, "100ms")));
    show("1,000 messages a second, 10 to a poll", measure(20, 10, &changes(10, "10ms")));
}

pub fn bytes_written() {
    let [(each_second, idle), (lone, _)] = ["1s", "2500ms"].map(|poll| written("", poll, Mosquitto::start()));
    report("Bytes written while polling values that do not change", idle, "");
    report(
        "Bytes written for an EOIO message, one a second",
        format!("{:.0} KB", each_second / 1e3),
        format!("{:.0} KB if none follows within two seconds", lone / 1e3),
    );
    let [wide, stock] = [fast_broker(), Mosquitto::start()]
        .map(|broker| written("commit_interval = '1s'", "10ms", broker).0 / PAYLOAD as f64);
    report(
        "Bytes written at 100 messages/s, `commit_interval = \"1s\"`",
        format!("{wide:.1} × payload"),
        format!("{stock:.1} × on a stock Mosquitto"),
    );
}
