//! What OPC UA has in common with every polled protocol: slow polls, stale values, and the faults of handshakes.

use std::time::Duration;

use serde_json::{Value, json};

use super::peer::Server;
use super::rig::{OPEN, Rig, node, tags};
use crate::support::{Link, wait_until};

const POLLED: &str = "security = \"none\"\nmode = \"poll\"";

/// Adds a notification `name` with a handshake on the tags `name` and `name_ack`.
fn add_handshake(rig: &Rig, name: &str) {
    let notification = format!(
        "[notifications.{name}]\ntrigger = 'handshake'\nhandshake = {{ request = '{name}', acknowledge = '{name}_ack' }}
         outputs = ['{name}']\nsend.mes.topic = 'record'\n[notifications.change]"
    );
    rig.agent.edit("[notifications.change]", &notification);
}

#[test]
fn a_server_that_is_too_slow_for_the_poll_is_a_problem() {
    let server = Server::with(&["count"]);
    let link = Link::delayed(server.port, Duration::from_millis(120));
    let rig = Rig::new(link.port, POLLED, &tags(&["count"]));
    let _agent = rig.start();
    rig.wait_for_problem("the server is too slow for a poll every 50ms");
    assert!(rig.health()["overruns"].as_u64() > Some(0));
}

/// Each request is answered in time, but there are a hundred to a cycle.
#[test]
fn polled_values_go_stale_while_a_cycle_drags_on() {
    let server = Server::with(&[]);
    server.order(json!(["add_many", 100]));
    server.order(json!(["limit", 1, true]));
    let link = Link::delayed(server.port, Duration::from_millis(50));
    let names: Vec<String> = (0..100).map(|number| format!("v{number}")).collect();
    let rig = Rig::new(link.port, POLLED, &tags(&names.iter().map(String::as_str).collect::<Vec<_>>()));
    rig.agent.edit("60s", "2s");
    let _agent = rig.start();
    let is_stale = |message: &Value| message["quality"]["v7"] == "BadStale";
    wait_until("a stale value, and then a fresh one", || {
        rig.subscriber.messages().iter().skip_while(|it| !is_stale(it)).any(|it| it["data"]["v7"] == 7)
    });
}

#[test]
fn each_handshake_is_looked_at_as_often_as_its_own_request_is_polled() {
    let server = Server::with(&["count", "quick", "quick_ack", "hourly", "hourly_ack"]);
    let hourly = format!("hourly = {{ node = \"{}\", poll = \"1h\" }}\n", node("hourly"));
    let rig = Rig::new(server.port, OPEN, &(tags(&["count", "quick", "quick_ack", "hourly_ack"]) + &hourly));
    rig.agent.edit("plc.*", "count");
    ["quick", "hourly"].into_iter().for_each(|name| add_handshake(&rig, name));
    let _agent = rig.start();
    for request in 1..=4 {
        server.set("quick", request);
        wait_until("an echo", || server.order(json!(["get", "quick_ack"])) == request);
        // By the second echo, the first look at `hourly` is long over.
        server.set("hourly", i32::from(request >= 2));
    }
    assert_eq!(server.order(json!(["get", "hourly_ack"])), 0);
}

#[test]
fn a_missing_node_of_a_handshake_is_named_with_its_fix_until_it_is_there() {
    let server = Server::with(&["count", "part"]);
    let rig = Rig::new(server.port, OPEN, &tags(&["count", "part", "part_ack"]));
    rig.agent.edit("plc.*", "count");
    add_handshake(&rig, "part");
    let _agent = rig.start();
    assert!(rig.wait_for_problem("tag `part_ack` is BadNodeIdUnknown").contains("plantpost browse"));
    server.order(json!(["add", "part_ack", "Int32", 0]));
    wait_until("no problem", || rig.health()["problems"] == json!([]));
}
