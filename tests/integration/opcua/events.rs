//! Events and alarms, from node-opcua.

use serde_json::{Value, json};

use super::peer::Server;
use super::rig::{OPEN, Rig, node};
use crate::support::{Link, Process};

/// An agent that sends the events `watched`, which have these keys.
fn watching(port: u16, keys: &str) -> Rig {
    let rig = Rig::new(port, &format!("{OPEN}\nevents.watched = {{ {keys} }}"), "");
    rig.agent.edit("outputs = [\"plc.*\"]", "documents = 'plc'");
    rig
}

/// Runs the agent until it has subscribed, which it ends by asking for the active alarms.
fn subscribe(server: &Server, rig: &Rig) -> Process {
    let before = server.fact("refreshes").as_u64().unwrap();
    let agent = rig.agent.start();
    server.wait_for_fact("refreshes", before + 1);
    agent
}

#[test]
fn an_alarm_that_is_already_active_arrives_once_also_across_restarts() {
    for keys in ["fields = ['Message']", "fields = ['Message'], type = 'i=2782'"] {
        let server = Server::on_node(json!({}));
        server.order(json!(["set_alarm", "guard", true]));
        let rig = watching(server.port, keys);
        let mut agent = rig.start();
        server.order(json!(["set_alarm", "oil", true]));
        rig.wait_for("Message", "oil on");
        rig.agent.wait_until_drained();
        drop(agent);

        server.order(json!(["set_alarm", "air", true]));
        agent = subscribe(&server, &rig);
        rig.wait_for("Message", "air on");
        server.order(json!(["set_alarm", "guard", false]));
        rig.wait_for("Message", "guard off");
        agent.terminate();

        let _agent = subscribe(&server, &rig);
        server.order(json!(["set_alarm", "guard", true]));
        rig.wait_for("Message", "guard on");
        assert_eq!(rig.history("Message"), ["guard on", "oil on", "air on", "guard off", "guard on"], "{keys}");
    }
}

#[test]
fn fields_that_the_server_refuses_are_left_out_and_the_events_arrive() {
    // The second server refuses a long filter without saying what is wrong with it.
    for (most, more_fields) in [(1000, 0), (64, 40)] {
        let server = Server::on_node(json!({}));
        server.order(json!(["raise_events", []]));
        server.order(json!(["check_event_fields", most]));
        let more: String = (0..more_fields).map(|number| format!(", 'Torque{number}'")).collect();
        let keys = format!("type = '{}', fields = ['Torque', 'Message', 'Angle'{more}]", node("Tightened"));
        let rig = watching(server.port, &keys);
        let _agent = rig.agent.start();
        assert!(rig.wait_for_problem("`Angle`").contains("is always null"));
        server.order(json!(["raise_events", [4.5]]));
        let data = &rig.wait_for("Torque", 4.5)["data"];
        assert_eq!((&data["Message"], &data["Angle"]), (&json!("tightened"), &Value::Null));
    }
}

#[test]
fn a_short_queue_for_events_shows_in_status_and_so_does_its_overflow() {
    let server = Server::on_node(json!({}));
    server.order(json!(["raise_events", []]));
    server.order(json!(["cap_queues", 5]));
    let link = Link::to(server.port);
    let rig = watching(link.port, &format!("type = '{}', fields = ['Torque']", node("Tightened")));
    let _agent = rig.agent.start();
    assert!(rig.wait_for_problem("queues 5 of the events `watched`").contains("queue_size"));
    link.cut();
    server.order(json!(["raise_events", [1, 2, 3, 4, 5, 6, 7, 8.5]]));
    link.mend();
    rig.wait_for("Torque", 8.5);
    rig.wait_for_problem("overflowed");
}
