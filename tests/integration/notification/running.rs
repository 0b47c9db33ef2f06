//! The real binary between pymodbus and Mosquitto.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::modbus::peer::Peer;
use crate::support::{Agent, Mosquitto, Process, Subscriber, wait_for, wait_until};

struct Line {
    agent: Agent,
    plc: Peer,
    subscriber: Subscriber,
    _broker: Mosquitto,
}

impl Line {
    /// Everything is EOIO, so a message that has come shows that no earlier one is still on its way.
    fn new(notifications: &str) -> Self {
        let (plc, broker) = (Peer::start(), Mosquitto::start());
        let agent = Agent::new(&format!(
            r#"agent.eoio = true
            destinations.mes.url = "{}"
            [sources.plc]
            type = "modbus"
            url = "{}"
            poll = "20ms"
            timeout = "20s"
            tags.heat = {{ address = "holding:0" }}
            tags.mark = {{ address = "holding:1" }}
            tags.serial = {{ address = "holding:2", type = "string", length = 8 }}
            tags.force = {{ address = "holding:6", type = "f32" }}
            {notifications}"#,
            broker.url(),
            plc.url(),
        ));
        Self { agent, plc, subscriber: broker.subscribe("plant/#"), _broker: broker }
    }

    fn set_serial(&self, text: &[u8; 8]) {
        self.plc.set_registers(2, &Vec::from_iter(text.chunks(2).map(|two| u16::from_be_bytes([two[0], two[1]]))));
    }

    /// Sets `mark`, waits for its message, and returns all others so far as `notification data`.
    fn up_to_mark(&self, mark: u16) -> Vec<String> {
        self.plc.set_registers(1, &[mark]);
        wait_until("the mark", || self.subscriber.messages().iter().any(|message| message["data"]["mark"] == mark));
        let others = self.subscriber.messages().into_iter().filter(|message| message["notification"] != "z");
        others.map(|message| format!("{} {}", message["notification"].as_str().unwrap(), message["data"])).collect()
    }
}

const MARK: &str = r#"
    [notifications.z]
    outputs = ["mark"]
    send.mes.topic = "plant/mark""#;

const OVERHEAT: &str = r#"
    [notifications.overheat]
    trigger = "on_true"
    condition = "heat > 80"
    send.mes.topic = "plant/alarm""#;

fn overheating(more: &str) -> (Line, Process) {
    let line = Line::new(&[MARK, OVERHEAT, more].concat());
    line.plc.set_registers(0, &[90]);
    let running = line.agent.start();
    (line, running)
}

#[test]
fn a_restart_between_re_arming_and_the_next_edge_does_not_miss_the_edge() {
    let (line, running) = overheating("");
    line.up_to_mark(1);
    line.plc.set_registers(0, &[70]);
    line.up_to_mark(2);
    drop(running);
    line.plc.set_registers(0, &[91]);
    let _running = line.agent.start();
    assert_eq!(line.up_to_mark(3), [r#"overheat {"heat":90}"#, r#"overheat {"heat":91}"#]);
}

#[test]
fn nothing_fires_again_after_kill_9_even_if_the_tag_was_bad_at_the_time() {
    let changes =
        "\n[notifications.changes]\ntrigger = 'while_true'\ncondition = 'heat > 50'\nsend.mes.topic = 'plant/heat'";
    let (line, mut running) = overheating(changes);
    let first = line.up_to_mark(1);
    assert_eq!(first, [r#"changes {"heat":90}"#, r#"overheat {"heat":90}"#]);
    for mark in 2..5 {
        drop(running);
        running = line.agent.start();
        assert_eq!(line.up_to_mark(mark), first);
    }
    line.plc.set_holes(&[0]);
    line.agent.wait_for_status("the cause", |status| {
        status.to_string().contains("the condition is unknown: plc.heat is Bad")
    });
    line.plc.set_holes(&[]);
    drop(running);
    let _running = line.agent.start();
    assert_eq!(line.up_to_mark(5), first);
}

#[test]
fn an_edited_condition_starts_afresh_and_the_log_says_so() {
    let (line, running) = overheating("");
    line.up_to_mark(1);
    drop(running);
    line.agent.edit("heat > 80", "heat > 85");
    let running = line.agent.start();
    running.wait_for_log("the trigger state is reset");
    assert_eq!(line.up_to_mark(2).len(), 2);
}

#[test]
fn odd_characters_in_a_value_reach_the_broker_encoded_in_the_topic_and_whole_in_the_data() {
    let line = Line::new("[notifications.part]\noutputs = ['serial']\nsend.mes.topic = 'plant/{serial}/part'");
    line.set_serial(b"$a/#\t+%b");
    let _running = line.agent.start();
    line.subscriber.wait_for(1);
    line.set_serial(&[0; 8]);
    let messages = line.subscriber.wait_for(2);
    let topics = Vec::from_iter(line.subscriber.received().into_iter().map(|received| received.topic));
    assert_eq!(topics, ["plant/%24a%2F%23%09%2B%25b/part", "plant//part"]);
    assert_eq!(messages[0]["data"]["serial"], "$a/#\t+%b");
}

#[test]
fn each_payload_form_carries_the_data_and_the_envelope() {
    let line = Line::new(
        r#"[notifications.part]
        outputs = { serial = "serial", force = "force", ratio = "1 / heat" }
        activation = "serial"
        envelope = { track_id = "part-{force}" }
        send.a = { to = "mes", topic = "plant/a" }
        send.b = { to = "mes", topic = "plant/b", payload = "data" }
        send.c.to = "mes"
        send.c.topic = "plant/c"
        send.c.payload = { content_type = "text/xml", template = '<part id="{{ serial }}">{{ force }}</part>' }"#,
    );
    line.set_serial(b"A<1>&\"\0\0");
    line.plc.set_registers(6, &[0x3DCC, 0xCCCD]);
    let _running = line.agent.start();
    let [envelope, data, template] = &line.subscriber.wait_for_received(3)[..] else { panic!("too many messages") };

    let expected = r#"{"serial":"A<1>&\"","force":0.1,"ratio":null}"#;
    let envelope: Value = serde_json::from_str(&envelope.payload).unwrap();
    assert_eq!(envelope["data"].to_string(), expected);
    assert_eq!(envelope["quality"], json!({ "ratio": "BadDivisionByZero" }));
    assert_eq!([&envelope["activation"], &envelope["track_id"], &envelope["agent"]], ["A<1>&\"", "part-0.1", "line"]);
    assert_eq!(data.payload, expected);
    assert_eq!(template.payload, r#"<part id="A&lt;1&gt;&amp;&quot;">0.1</part>"#);
    for (received, seq) in [(data, "seq:2"), (template, "seq:3")] {
        for property in [seq, "uuid:", "notification:part", "track_id:part-0.1", "BadDivisionByZero"] {
            assert!(received.properties.contains(property), "{received:?}");
        }
    }
}

#[test]
fn a_new_agent_whose_source_is_down_reports_that_once() {
    let line = Line::new(&format!(
        "[sources.absent]\ntype = 'modbus'\nurl = 'tcp://127.0.0.1:1'\ntags.level.address = 'holding:0'\n{MARK}
        [notifications.level]\noutputs = ['level']\nsend.mes.topic = 'plant/level'"
    ));
    for mark in 1..3 {
        let _running = line.agent.start();
        line.agent.wait_for_status("the failure", |status| status["sources"][1]["bad_tags"] == 1);
        assert_eq!(line.up_to_mark(mark), [r#"level {"level":null}"#]);
    }
}

#[test]
fn held_goes_on_through_a_reload_and_leaves_out_a_stop() {
    const STATES: &str = r#"
        [notifications.states]
        trigger = "on_true"
        condition = "changed(heat)"
        outputs = { heat = "heat", seconds = "held(heat)" }
        send.mes.topic = "plant/states""#;
    const PAUSE: Duration = Duration::from_millis(300);
    let line = Line::new(&[MARK, STATES].concat());
    let step_to = |heat: u16| {
        line.plc.set_registers(0, &[heat]);
        let is_it = |message: &Value| message["data"]["heat"] == heat;
        wait_for("the step", || line.subscriber.messages().into_iter().find(is_it))
    };
    let mut running = line.agent.start();
    step_to(0);
    step_to(1);
    running.signal(rustix::process::Signal::HUP);
    running.wait_for_log("the agent file is reloaded");
    let began = Instant::now();
    assert_eq!(step_to(2)["quality"], Value::Null);

    std::thread::sleep(PAUSE);
    line.up_to_mark(1);
    running.terminate();
    std::thread::sleep(4 * PAUSE);
    let _running = line.agent.start();
    let message = step_to(3);
    let seconds = Duration::from_secs_f64(message["data"]["seconds"].as_f64().unwrap());
    assert!(PAUSE <= seconds && seconds <= began.elapsed() - 4 * PAUSE, "{message}");
    assert_eq!(message["quality"], json!({ "seconds": "UncertainDataSubNormal" }));
}
