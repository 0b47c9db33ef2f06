//! Bytes written to the disk.

use std::time::Duration;

use crate::bare::{PAYLOAD, Subscriber};
use crate::gauge::Window;
use crate::live::{check_counts, counting, warm_window};
use crate::plc::Plc;
use crate::support::Mosquitto;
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
