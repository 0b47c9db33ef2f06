use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

use super::{Line, numbers};
use crate::support::{Mosquitto, wait_for};

/// Each read makes one EOIO message to each of two topics, and four others, all in one commit.
const LOAD: &str = "
    [destinations.mes]
    url = 'URL'
    [notifications.ordered]
    outputs = ['reads']
    eoio = true
    send.a = { to = 'mes', topic = 'plant/a' }
    send.B = { to = 'mes', topic = 'plant/b' }
    [notifications.parallel]
    outputs = ['reads']
    send.w = { to = 'mes', topic = 'plant/w' }
    send.x = { to = 'mes', topic = 'plant/x' }
    send.y = { to = 'mes', topic = 'plant/y' }
    send.z = { to = 'mes', topic = 'plant/z' }
";

#[test]
fn fifty_kills_under_load_lose_repeat_and_reorder_nothing() {
    let broker = Mosquitto::start();
    let subscriber = broker.subscribe("plant/#");
    let line = Line::new(&broker.url(), LOAD);
    line.agent.edit("tags.n.address = 'holding:5'", "tags.reads = { address = 'holding:0', type = 'u32' }");
    line.agent.edit("poll = '10ms'", "poll = '1ms'");
    line.plc.count_reads();

    let mut random = fastrand::Rng::with_seed(50);
    for _ in 0..50 {
        let before = subscriber.received().len();
        let agent = line.agent.start();
        subscriber.wait_for_received(before + random.usize(..40));
        std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
        drop(agent);
    }
    // With the PLC gone, the last messages hold null.
    line.plc.kill();
    let _agent = line.agent.start();
    let is_last = |message: &&Value| message["data"]["reads"].is_null();
    let messages = wait_for("the last messages", || {
        Some(subscriber.messages()).filter(|all| all.iter().filter(is_last).count() >= 6)
    });
    line.agent.wait_until_drained();

    let ordered: Vec<Value> = messages.iter().filter(|message| message["notification"] == "ordered").cloned().collect();
    assert_eq!(numbers(&ordered, "/seq"), (1..=ordered.len() as u64).collect::<Vec<_>>());
    assert!(ordered.len() > 200, "only {} messages: that was no load", ordered.len());
    let received = subscriber.received();
    let topics = received.iter().map(|it| it.topic.as_str()).filter(|topic| ["plant/a", "plant/b"].contains(topic));
    assert!(topics.eq(["plant/a", "plant/b"].repeat(ordered.len() / 2)), "assignments go in alphabetical order");

    let reads_on = |topic: &str| {
        let payloads = received.iter().filter(|it| it.topic == topic);
        let mut reads: Vec<_> =
            payloads.map(|it| it.payload.parse::<Value>().unwrap()["data"]["reads"].as_u64()).collect();
        reads.sort_unstable();
        reads
    };
    for topic in ["plant/b", "plant/w", "plant/x", "plant/y", "plant/z"] {
        assert_eq!(reads_on(topic), reads_on("plant/a"), "{topic} must have each committed read once");
    }
    let uuids: BTreeSet<_> = messages.iter().map(|message| message["uuid"].to_string()).collect();
    assert_eq!(uuids.len(), messages.len());
    assert!(messages.iter().all(|message| message["redelivery_count"] == 0));
}
