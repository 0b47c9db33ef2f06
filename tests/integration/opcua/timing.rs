//! Timestamps, and the times that a server grants.

use serde_json::{Value, json};

use super::peer::Server;
use super::rig::{OPEN, Rig, node, tags};
use crate::support::{Link, wait_until};

#[test]
fn a_record_offered_while_the_agent_was_down_has_the_time_of_its_request() {
    let server = Server::with(&["request", "acknowledge", "part"]);
    server.order(json!(["set", { "part": 7, "request": 1 }, 0, "2020-05-06T07:08:09.123+00:00"]));
    let rig = Rig::new(server.port, OPEN, &tags(&["request", "acknowledge", "part"]));
    let handshake = "trigger = 'handshake'\nhandshake = { request = 'request', acknowledge = 'acknowledge' }";
    rig.agent.edit("outputs = [\"plc.*\"]", &format!("outputs = ['part']\n{handshake}"));
    let _agent = rig.start();
    assert_eq!(rig.wait_for("part", 7)["time"], "2020-05-06T07:08:09.123Z");
}

#[test]
fn each_write_makes_a_message_of_the_same_value_with_a_new_timestamp() {
    let server = Server::on_node(json!({}));
    server.order(json!(["add", "verdict", "Int32", 1]));
    let write = |second: u8| server.order(json!(["set", { "verdict": 1 }, format!("2020-05-06T07:08:0{second}Z")]));
    for mode in ["subscribe", "poll"] {
        write(1);
        let tag = format!("verdict = {{ node = \"{}\", each_write = true }}", node("verdict"));
        let rig = Rig::new(server.port, &format!("{OPEN}\nmode = \"{mode}\""), &tag);
        let mut agent = rig.start();
        write(2);
        rig.subscriber.wait_for(2);
        agent.terminate();
        let _agent = rig.agent.start();
        rig.agent.wait_for_status("a connection", |status| status["sources"][0]["connected"] == true);
        write(3);
        let times: Vec<Value> = rig.subscriber.wait_for(3).iter().map(|message| message["time"].clone()).collect();
        assert_eq!(times, [1, 2, 3].map(|second| format!("2020-05-06T07:08:0{second}.000Z")), "{mode}");
    }
}

/// The agent's keep-alive count is meant for `poll`. At the server's interval it would last four minutes,
/// which is longer than a test waits.
#[test]
fn values_go_bad_after_the_timeout_though_the_server_publishes_more_slowly_than_asked() {
    let server = Server::on_node(json!({ "fastest_publishing": 5000 }));
    server.order(json!(["add", "count", "Int32", 1]));
    let link = Link::to(server.port);
    let rig = Rig::new(link.port, OPEN, &tags(&["count"]));
    rig.agent.edit("50ms", "20ms");
    rig.agent.edit("60s", "5s");
    let _agent = rig.start();
    rig.wait_for("count", 1);
    link.cut();
    assert_eq!(rig.wait_for("count", Value::Null)["quality"]["count"], "BadNotConnected");
}

#[test]
fn a_shorter_session_timeout_than_was_asked_for_shows_in_status() {
    let server = Server::on_node(json!({}));
    server.order(json!(["add", "count", "Int32", 1]));
    let rig = Rig::new(server.port, &format!("{OPEN}\nsession_timeout = \"2h\""), &tags(&["count"]));
    let _agent = rig.start();
    assert!(rig.wait_for_problem("for 50m without a link, not 2h").contains("`session_timeout`"));
}

#[test]
fn changes_that_were_sampled_together_keep_their_own_times() {
    let server = Server::on_node(json!({}));
    for name in ["guard", "oil"] {
        server.order(json!(["add", name, "Int32", 0]));
        server.order(json!(["set", { name: 0 }, "2020-05-06T07:08:00Z"]));
    }
    let rig = Rig::new(server.port, OPEN, &tags(&["guard", "oil"]));
    rig.agent.edit("outputs = ", "for_each = ");
    rig.agent.edit("50ms", "1s");
    let _agent = rig.start();
    rig.subscriber.wait_for(2);
    server.order(json!(["set", { "guard": 1 }, "2020-05-06T07:08:09.100Z"]));
    server.order(json!(["set", { "oil": 1 }, "2020-05-06T07:08:09.400Z"]));
    let times: Vec<Value> = rig.subscriber.wait_for(4)[2..].iter().map(|message| message["time"].clone()).collect();
    assert_eq!(times, ["2020-05-06T07:08:09.100Z", "2020-05-06T07:08:09.400Z"]);
}

#[test]
fn a_server_that_restarts_and_stamps_its_old_values_anew_has_written_nothing() {
    let mut server = Server::start(json!({ "variables": { "verdict": ["Int32", 1], "count": ["Int32", 0] } }));
    let all = format!("verdict = {{ node = \"{}\", each_write = true }}\n{}", node("verdict"), tags(&["count"]));
    let rig = Rig::new(server.port, OPEN, &all);
    let _agent = rig.start();
    server.restart();
    rig.wait_for_problem("the server restarted");
    server.wait_for_fact("subscriptions", 1);
    wait_until("the first values", || server.fact("unacknowledged") == 0 && rig.health()["connected"] == true);
    std::thread::sleep(std::time::Duration::from_secs(1));
    server.set("count", 1);
    rig.wait_for("count", 1);
    assert_eq!(rig.history("count"), [0, 1]);
}
