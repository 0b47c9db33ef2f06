use serde_json::{Value, json};

use super::peer::Server;
use super::rig::{OPEN, Rig, tags};
use crate::support::{Link, free_port, wait_until};

fn numbers(history: Vec<Value>) -> Vec<i64> {
    history.iter().filter_map(Value::as_i64).collect()
}

#[test]
fn a_restarted_server_or_a_dead_subscription_is_rebuilt_and_unchanged_values_fire_nothing() {
    let mut server = Server::with(&["count"]);
    let rig = Rig::new(server.port, OPEN, &tags(&["count"]));
    let _agent = rig.start();
    server.options["namespaces_before"] = json!(["urn:example:new"]);
    server.restart();
    rig.wait_for_problem("the server restarted");
    server.wait_for_fact("subscriptions", 1);
    server.set("count", 1);
    rig.wait_for("count", 1);

    server.order(json!(["drop_subscriptions"]));
    rig.wait_for_problem("no longer has it");
    server.wait_for_fact("subscriptions", 1);
    server.set("count", 2);
    rig.wait_for("count", 2);
    assert_eq!(rig.history("count"), [0, 1, 2]);
    assert_eq!([server.fact("sessions"), rig.health()["gaps"].clone()], [1, 2]);
}

#[test]
fn changes_that_the_server_queued_during_a_break_arrive_once_in_order() {
    let server = Server::with(&["count"]);
    let link = Link::to(server.port);
    let rig = Rig::new(link.port, OPEN, &tags(&["count"]));
    let _agent = rig.start();
    // A command beside the agent leaves the agent's session alone.
    rig.agent.ask("read").ok();

    link.cut();
    server.order(json!(["count", "count", 1, 20, 0.01]));
    link.mend();
    rig.wait_for("count", 20);

    // The server's answers go into the void, so these have to be republished.
    server.wait_for_fact("unacknowledged", 0);
    link.silence();
    server.order(json!(["count", "count", 21, 40, 0.02]));
    assert_ne!(server.fact("unacknowledged"), 0);
    link.cut();
    link.mend();
    rig.wait_for("count", 40);

    // The session times out, and its subscription is still there.
    link.cut();
    server.order(json!(["drop_sessions"]));
    server.order(json!(["count", "count", 41, 50, 0.01]));
    link.mend();
    rig.wait_for("count", 50);
    assert_eq!(rig.history("count"), Vec::from_iter(0..=50));
    assert_eq!(rig.health()["gaps"], 0);

    link.cut();
    server.order(json!(["count", "count", 51, 300, 0]));
    link.mend();
    rig.wait_for("count", 300);
    assert!(rig.wait_for_problem("overflowed").contains("queue_size"));

    server.wait_for_fact("unacknowledged", 0);
    link.silence();
    server.set("count", 301);
    server.wait_for_fact("unacknowledged", 1);
    server.order(json!(["forget_messages"]));
    link.cut();
    link.mend();
    rig.wait_for("count", 301);
    rig.wait_for_problem("no longer had 1 of its messages");
}

#[test]
fn a_silent_link_makes_values_bad_and_what_was_queued_still_arrives() {
    let server = Server::with(&["count", "steady"]);
    let link = Link::to(server.port);
    let rigs = ["subscribe", "poll"]
        .map(|mode| Rig::new(link.port, &format!("{OPEN}\nmode = \"{mode}\""), &tags(&["count", "steady"])));
    let _agents = rigs.each_ref().map(|rig| {
        rig.agent.edit("60s", "3s");
        let agent = rig.start();
        rig.wait_for("count", 0);
        agent
    });
    link.silence();
    server.order(json!(["count", "count", 1, 10, 0.02]));
    for rig in &rigs {
        assert_eq!(rig.wait_for("steady", Value::Null)["quality"]["steady"], "BadNotConnected");
        assert_eq!(rig.health()["connected"], false);
    }
    link.mend();
    for rig in &rigs {
        assert_eq!(rig.wait_for("count", 10)["data"]["steady"], 0);
    }
    let mut queued = numbers(rigs[0].history("count"));
    queued.retain(|count| *count > 0);
    assert_eq!(queued, Vec::from_iter(1..=10));
}

#[test]
fn nodes_follow_their_namespace_when_its_index_moves() {
    let server = Server::with(&["count"]);
    for (mode, value) in [("subscribe", 1), ("poll", 2)] {
        let rig = Rig::new(server.port, &format!("{OPEN}\nmode = \"{mode}\""), &tags(&["count"]));
        let _agent = rig.start();
        server.order(json!(["move_namespace", "count", -1, value]));
        rig.wait_for("count", value);
        assert_eq!(numbers(rig.history("count")), [value - 1, value], "{mode}");
    }
}

#[test]
fn a_missing_node_is_bad_alone_and_tried_again_whatever_port_the_server_advertises() {
    let server = Server::start(json!({ "advertised_port": free_port(), "variables": { "here": ["Int32", 1] } }));
    server.order(json!(["cap_queues", 10]));
    let elsewhere = "elsewhere = { node = \"nsu=urn:example:plnat;s=here\" }";
    let rig = Rig::new(server.port, OPEN, &format!("{}{elsewhere}", tags(&["here", "later"])));
    let _agent = rig.start();
    let first = rig.wait_for("here", 1);
    assert_eq!(first["quality"], json!({ "later": "BadNodeIdUnknown", "elsewhere": "BadNamespaceUnknown" }));
    assert!(rig.wait_for_problem("`later`").contains("plantpost browse"));
    assert!(rig.wait_for_problem("`elsewhere`").contains("urn:example:plant"));
    rig.wait_for_problem("queues 10 values");

    server.order(json!(["add", "later", "Int32", 2]));
    rig.wait_for("later", 2);
    server.order(json!(["delete", "later"]));
    rig.wait_for("later", Value::Null);
    server.order(json!(["add", "later", "Int32", 3]));
    rig.wait_for("later", 3);
    server.set("later", 4);
    rig.wait_for("later", 4);
    assert_eq!(numbers(rig.history("later")), [2, 3, 4]);
    wait_until("one bad tag", || rig.health()["bad_tags"] == 1);
}

#[test]
fn five_thousand_tags_are_split_to_the_servers_limit_stated_or_not() {
    let server = Server::with(&[]);
    server.order(json!(["add_many", 5000]));
    let names: Vec<String> = (0..5000).map(|number| format!("v{number}")).collect();
    let all = tags(&names.iter().map(String::as_str).collect::<Vec<_>>());
    for (mode, stated) in [("subscribe", true), ("poll", true), ("poll", false)] {
        server.order(json!(["limit", 100, stated]));
        let rig = Rig::new(server.port, &format!("{OPEN}\nmode = \"{mode}\""), &all);
        rig.agent.edit("50ms", "1h");
        let mut agent = rig.start();
        let data = &rig.subscriber.messages()[0]["data"];
        assert!(names.iter().enumerate().all(|(number, name)| data[name] == number), "{mode}");
        assert_eq!(server.fact("largest_request") == 100, stated);
        agent.terminate();
    }
}
