//! How fast a backlog clears.

use std::process::Command;
use std::time::Duration;

use crate::backlog::{fill, idle_agent};
use crate::bare::{self, Subscriber};
use crate::support::agent::Ran;
use crate::support::{Link, Mosquitto, Process, free_port, plantpost};
use crate::{fast_broker, median, report};

const EOIO: &str = "eoio = true";

fn drain(broker: &Mosquitto, url: &str, keys: [&str; 3], count: usize) -> f64 {
    let (agent, subscriber) = (idle_agent(url, keys), Subscriber::start(broker));
    fill(&agent, count);
    let _running = agent.start();
    subscriber.rate_of_each_once(count, keys[2].contains(EOIO))
}

fn share(rate: f64, of: f64, what: &str) -> String {
    format!("{:.0}% of {what}, {of:.0}/s", 100.0 * rate / of)
}

pub fn in_order() {
    let (fast, stock) = (fast_broker(), Mosquitto::start());
    let ceiling = median(|| bare::rate(&fast, 2, 1, 30_000));
    let rate = median(|| drain(&fast, &fast.url(), ["", "", EOIO], 30_000));
    report("EOIO backlog", format!("{rate:.0}/s"), share(rate, ceiling, "a bare publisher that waits for each PUBREC"));
    let on_stock = median(|| drain(&stock, &stock.url(), ["", "", EOIO], 30_000));
    report("The same on a stock Mosquitto", format!("{on_stock:.0}/s"), share(on_stock, rate, "that"));
    let over_tls = over_tls();
    report("The same over TLS", format!("{over_tls:.0}/s"), share(over_tls, rate, "plain TCP"));
}

fn over_tls() -> f64 {
    let port = free_port();
    let mut broker = Mosquitto::stopped(&format!(
        "max_inflight_messages 0\nset_tcp_nodelay true
listener {port} 127.0.0.1\ncertfile {{folder}}/cert.pem\nkeyfile {{folder}}/key.pem"
    ));
    let certificate = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -keyout key.pem -out cert.pem \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE && chmod a+r key.pem";
    Ran::of(Command::new("sh").args(["-c", certificate]).current_dir(broker.path(""))).ok();
    broker.restart();
    let trust = format!("ca_file = '{}'", broker.path("cert.pem").display());
    median(|| drain(&broker, &format!("mqtts://127.0.0.1:{port}"), ["", &trust, EOIO], 30_000))
}

pub fn parallel() {
    let (fast, stock) = (fast_broker(), Mosquitto::start());
    let ceiling = median(|| bare::rate(&fast, 1, 1000, 100_000));
    let rate = median(|| drain(&fast, &fast.url(), ["max_dispatch_threads = 1000", "qos = 1", ""], 100_000));
    report(
        "Non-EOIO backlog, QoS 1, 1,000 threads",
        format!("{rate:.0}/s"),
        share(rate, ceiling, "a bare publisher at QoS 1"),
    );
    let bare = median(|| bare::rate(&stock, 2, 10, 30_000));
    let rate = median(|| drain(&stock, &stock.url(), ["", "", ""], 30_000));
    report(
        "Non-EOIO backlog, defaults, stock Mosquitto",
        format!("{rate:.0}/s"),
        share(rate, bare, "a bare publisher at QoS 2"),
    );
    let rate = median(|| drain(&fast, &fast.url(), ["", "", "eoio = true\nbundle.max_messages = 100"], 500_000));
    report(
        "EOIO backlog, bundled by 100",
        format!("{rate:.0}/s"),
        format!("{:.1} × a bare publisher at QoS 1", rate / ceiling),
    );
}

pub fn threads() {
    let broker = Mosquitto::start();
    let link = Link::delayed(broker.port, Duration::from_millis(10));
    let url = format!("mqtt://127.0.0.1:{}", link.port);
    let one = drain(&broker, &url, ["max_dispatch_threads = 1", "", ""], 100);
    let sixteen = drain(&broker, &url, ["", "", ""], 1600);
    report(
        "16 dispatch threads, 20 ms round trip",
        format!("{sixteen:.0}/s"),
        format!("{:.1} × one thread", sixteen / one),
    );
}

/// Messages a second into the file of `plantpost receive`.
fn confirmed(broker: &Mosquitto, url: &str, notification: &str, count: usize) -> f64 {
    let (agent, subscriber) = (idle_agent(url, ["", "receipts = 'receipts'", notification]), Subscriber::start(broker));
    let output = agent.folder().join("received.jsonl");
    let receiver =
        Process::start(plantpost().args(["receive", &broker.url(), "--topic", "plant/#", "--output"]).arg(&output));
    receiver.wait_for_log("subscribed");
    fill(&agent, count);
    let _running = agent.start();
    subscriber.wait_for(count);
    agent.wait_until_drained();
    let (first, last) = (subscriber.seen()[0].1, output.metadata().unwrap().modified().unwrap().elapsed().unwrap());
    let seconds = (first.elapsed() - last).as_secs_f64();
    let lines = std::fs::read_to_string(output).unwrap();
    assert!(
        lines.lines().zip(0..).all(|(line, n)| line.contains(&format!(r#""n":{n},"#)))
            && lines.lines().count() == count
    );
    count as f64 / seconds
}

pub fn receipts() {
    let (fast, stock) = (fast_broker(), Mosquitto::start());
    let link = Link::delayed(stock.port, Duration::from_millis(25));
    let rate = confirmed(&stock, &format!("mqtt://127.0.0.1:{}", link.port), EOIO, 2000);
    report(
        "EOIO with receipts, 50 ms round trip",
        format!("{rate:.0}/s"),
        share(rate, 20.0 / 0.05, "window ÷ round trip"),
    );
    let rate = confirmed(&fast, &fast.url(), EOIO, 100_000);
    let bundled = confirmed(&fast, &fast.url(), "eoio = true\nbundle.max_messages = 100", 500_000);
    report("EOIO with receipts, into `receive`", format!("{rate:.0}/s"), format!("{bundled:.0}/s bundled by 100"));
}
