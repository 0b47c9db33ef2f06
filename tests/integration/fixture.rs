//! A queue file as the first release wrote it. tests/fixtures/queue/make.py says how it was made.

use std::fs::File;

use plantpost::queue::{Access, StateDir};
use serde_json::{Value, json};

use crate::delivery::text;
use crate::modbus::peer::Peer;
use crate::support::{Agent, Mosquitto, wait_until};

const QUEUES: [&str; 7] = ["main", "failed", "expired", "in-doubt", "journal", "suspended", "waiting"];

pub fn give_queue(agent: &Agent, packed: &[u8]) {
    std::fs::create_dir(agent.folder().join("line.state")).unwrap();
    let mut file = File::create(agent.folder().join("line.state/queue.redb")).unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(packed), &mut file).unwrap();
}

fn unpack() -> Agent {
    let agent = Agent::new(include_str!("../fixtures/queue/line.toml"));
    std::fs::create_dir(agent.folder().join("in")).unwrap();
    give_queue(&agent, include_bytes!("../fixtures/queue/queue.redb.gz"));
    agent
}

/// Later releases may export more fields.
fn assert_whole(agent: &Agent) {
    let lines = include_str!("../fixtures/queue/exported.jsonl").lines();
    let then: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    let now = QUEUES.map(|queue| agent.ask(&format!("queue export --queue {queue}")).json_lines()).concat();
    assert_eq!((then.len(), now.len()), (18, 18));
    for (then, now) in then.iter().zip(&now) {
        then.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(now[name], *value, "{name} of {then}"));
    }
    let (_, saved) = StateDir::open(&agent.folder().join("line.state")).unwrap().open_queue(Access::Read).unwrap();
    assert_eq!(saved.triggers.len(), 10, "the trigger state of `level`, and of `census` for each tag");
    let history = agent.ask("queue history --json").json_lines();
    assert_eq!(
        history.iter().map(|line| json!([line["what"], line["reason"]])).collect::<Value>(),
        json!([["pause delivery of held", "stocktaking"], ["skip --notification ordered in main", "a test part"]])
    );
}

/// Of the messages that this notification sent, in the order in which they came.
fn sent(messages: &[Value], notification: &str, pointer: &str) -> Value {
    let own = messages.iter().filter(|message| message["notification"] == notification);
    own.map(|message| message.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[test]
fn a_kept_queue_with_messages_in_every_state_opens_whole_and_delivers() {
    let agent = unpack();
    assert_whole(&agent);

    let (broker, plc) = (Mosquitto::start(), Peer::start());
    let subscriber = broker.subscribe("plant/#");
    agent.edit("mqtt://127.0.0.1:18830", &broker.url());
    agent.edit("tcp://127.0.0.1:15020", &plc.url());
    agent.edit("lifetime = \"500ms\"", "");
    let _running = agent.start();
    let messages = subscriber.wait_for(8);
    assert_eq!(sent(&messages, "ordered", "/seq"), json!([3, 4, 5]));
    assert_eq!(sent(&messages, "grouped", "/seq"), json!([1]));
    let status = agent.wait_for_status("all but the paused one", |status| status["queues"]["main"] == 1);
    assert_eq!(status["held"], json!({"held": "its notification is paused"}));

    let documents = json!([
        {"type": "ordered", "id": "ordered delivered"},
        {"type": "ordered", "id": "ordered new"},
        {"type": "tested", "id": "tested new", "serial": "007"},
    ]);
    std::fs::write(agent.folder().join("in/new.json"), documents.to_string()).unwrap();
    subscriber.wait_for(10);
    agent.ask("resume held").ok();
    for queue in ["failed", "expired", "in-doubt"] {
        agent.ask(&format!("queue resubmit --queue {queue} --all")).ok();
    }
    wait_until("the agent to read the PLC", || !plc.take_requests().is_empty());
    plc.set_registers(5, &[1]);
    let messages = subscriber.wait_for(17);

    assert_eq!(sent(&messages, "level", "/data/n"), json!([1]), "the value that was reported is remembered");
    assert_eq!(sent(&messages, "ordered", "/seq"), json!([3, 4, 5, 6, 7]));
    let ordered = ["accepted", "claimed", "ready", "new", "skipped"].map(|fate| format!("ordered {fate}"));
    assert_eq!(sent(&messages, "ordered", "/data/id"), json!(ordered), "the id in the history is a duplicate");
    let others = messages.iter().filter(|it| !["ordered", "level"].contains(&text(&it["notification"])));
    let mut others: Vec<&str> = others.map(|it| it["data"]["id"].as_str().unwrap_or("(no id)")).collect();
    others.sort_unstable();
    assert_eq!(
        others.join(", "),
        "(no id), brief expired, far doubted, grouped resting, held paused, other accepted, other claimed, \
         other failed, other ready, other resting, pressed waiting"
    );
    let left =
        json!({"main": 0, "failed": 0, "expired": 0, "in-doubt": 0, "journal": 19, "suspended": 1, "waiting": 0});
    agent.wait_for_status("the queues to settle", |status| status["queues"] == left);
}
