//! A structure is decoded only by the definition that it was encoded with.

use serde_json::{Value, json};

use super::peer::Server;
use super::rig::{OPEN, Rig, tags};
use crate::support::{Link, wait_until};

fn result(good: u32) -> Value {
    json!({ "good": good, "torque": 12.5 })
}

/// The two fields have the same size, so a value in one order also decodes in the other.
fn define(server: &Server, swapped: bool, good: u32, flagged: bool) {
    let mut fields = [["good", "UInt32"], ["torque", "Float"]];
    if swapped {
        fields.reverse();
    }
    server.order(json!(["define_result", fields, result(good), flagged]));
}

#[track_caller]
fn assert_never_garbled(rig: &Rig) {
    let history = rig.history("result");
    assert!(history.iter().all(|value| value.is_null() || value["torque"] == 12.5), "{history:?}");
}

#[test]
fn a_new_definition_is_noticed_with_or_without_the_servers_flag() {
    let server = Server::on_node(json!({}));
    for (mode, flagged) in [("subscribe", true), ("subscribe", false), ("poll", false)] {
        define(&server, false, 1, false);
        let rig = Rig::new(server.port, &format!("{OPEN}\nmode = \"{mode}\""), &tags(&["result"]));
        let _agent = rig.start();
        define(&server, true, 2, flagged);
        wait_until("the new value", || (assert_never_garbled(&rig), rig.history("result").contains(&result(2))).1);
        server.order(json!(["set_result", result(3)]));
        rig.wait_for("result", result(3));
        assert_never_garbled(&rig);
    }
}

#[test]
fn values_queued_before_a_new_definition_are_not_decoded_by_it() {
    let server = Server::on_node(json!({}));
    define(&server, false, 1, false);
    let link = Link::to(server.port);
    let rig = Rig::new(link.port, OPEN, &tags(&["result"]));
    let _agent = rig.start();
    link.cut();
    server.order(json!(["set_result", result(2)]));
    std::thread::sleep(std::time::Duration::from_millis(500));
    define(&server, true, 3, true);
    link.mend();
    rig.wait_for("result", result(3));
    assert_never_garbled(&rig);
}

#[test]
fn a_handshake_notices_a_new_definition() {
    let server = Server::on_node(json!({}));
    define(&server, false, 1, false);
    server.order(json!(["add", "request", "Int32", 1]));
    server.order(json!(["add", "acknowledge", "Int32", 0]));
    let rig = Rig::new(server.port, OPEN, &tags(&["result", "request", "acknowledge"]));
    let handshake = "trigger = 'handshake'\nhandshake = { request = 'request', acknowledge = 'acknowledge' }";
    rig.agent.edit("outputs = [\"plc.*\"]", &format!("outputs = ['result']\n{handshake}"));
    let _agent = rig.start();
    wait_until("the echo", || server.order(json!(["get", "acknowledge"])) == 1);
    define(&server, true, 2, false);
    server.set("request", 2);
    rig.subscriber.wait_for(2);
    assert_eq!(rig.history("result"), [result(1), result(2)]);
}

#[test]
fn a_structure_is_bad_until_its_definition_has_been_read() {
    let server = Server::on_node(json!({}));
    define(&server, false, 1, false);
    for mode in ["subscribe", "poll"] {
        server.order(json!(["refuse_browsing", 1_000_000]));
        let rig = Rig::new(server.port, &format!("{OPEN}\nmode = \"{mode}\""), &tags(&["result"]));
        let _agent = rig.start();
        assert_eq!(rig.subscriber.messages()[0]["quality"]["result"], "BadDataTypeIdUnknown", "{mode}");
        server.order(json!(["refuse_browsing", 0]));
        rig.wait_for("result", result(1));
        assert_never_garbled(&rig);
    }
}
