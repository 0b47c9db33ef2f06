//! The handshake's guarantee, for any protocol: each part arrives once, in order, with its own data, through kill -9.

use std::time::Duration;

use serde_json::json;

use crate::support::{Agent, Mosquitto, wait_until};

/// A PLC that makes numbered parts and holds each until it is echoed.
pub trait Plc {
    /// Carries on until it has made `count` in all.
    fn make(&self, count: u64);
    fn echoed(&self) -> u64;
}

fn size(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// `source` is a `[sources.NAME]` table with the tags `request` and `acknowledge`. While part N is offered, its
/// tags `part`, `triple` and `sevenfold` hold N, 3 × N and 7 × N.
///
/// `PLANTPOST_PARTS` and `PLANTPOST_KILLS` raise the size.
pub fn arrive_once_in_order_through_kills(source: &str, plc: &impl Plc) {
    let (parts, kills) = (size("PLANTPOST_PARTS", 200), size("PLANTPOST_KILLS", 10));
    let broker = Mosquitto::start();
    let subscriber = broker.subscribe("parts");
    let agent = Agent::new(&format!(
        "{source}
        [destinations.mes]
        url = '{}'
        [notifications.part_done]
        trigger = 'handshake'
        handshake = {{ request = 'request', acknowledge = 'acknowledge' }}
        outputs = ['part', 'triple', 'sevenfold']
        eoio = true
        send.mes.topic = 'parts'",
        broker.url()
    ));
    let (mut random, share) = (fastrand::Rng::with_seed(4), (parts / (kills + 1)).max(1));
    for kill in 1..=kills {
        // The PLC has parts in hand beyond the moment of the kill, but never enough to finish early.
        plc.make((share * (kill + 1)).min(parts));
        let running = agent.start();
        let goal = (share * kill - random.u64(..share)).min(parts);
        wait_for_echo(plc, goal);
        std::thread::sleep(Duration::from_micros(random.u64(..10_000)));
        drop(running);
    }
    plc.make(parts);
    let _running = agent.start();
    wait_for_echo(plc, parts);
    agent.wait_until_drained();
    let messages = subscriber.catch_up(&broker, "parts");
    for (part, message) in (1..=parts).zip(&messages) {
        assert_eq!(message["data"], json!({ "part": part, "triple": 3 * part, "sevenfold": 7 * part }));
        assert_eq!(message["seq"], part);
    }
    assert_eq!(messages.len() as u64, parts);
}

/// Patient for as long as the PLC gets on.
fn wait_for_echo(plc: &impl Plc, goal: u64) {
    let mut echoed = plc.echoed();
    while echoed < goal {
        wait_until("an echo", || plc.echoed() > echoed);
        echoed = plc.echoed();
    }
}
