//! A link that breaks again while the agent is taking up its session.

use serde_json::{Value, json};

use super::peer::Server;
use super::rig::{OPEN, Rig, tags};
use super::security::{secured, trust};
use crate::support::Link;

/// Each round is an outage with five changes, and then these breaks. Every change must arrive.
#[track_caller]
fn survive(server: &Server, link: &Link, rig: &Rig, rounds: &[Value]) {
    let _agent = rig.start();
    let mut last = 1;
    for breaks in rounds {
        link.cut();
        server.order(json!(["break_at", breaks]));
        server.order(json!(["count", "count", last + 1, last + 5, 0.01]));
        last += 5;
        link.mend();
        rig.wait_for("count", last);
        assert_eq!(server.order(json!(["breaks_left"])), 0, "{breaks}");
        let counts: Vec<i64> = rig.history("count").iter().filter_map(Value::as_i64).collect();
        assert_eq!(counts, Vec::from_iter(1..=last), "{breaks}");
    }
    assert_eq!(rig.health()["gaps"], 0);
}

fn secure_rig() -> (Server, Link, Rig) {
    let server = secured(&["Basic256Sha256_SignAndEncrypt"]);
    let link = Link::to(server.port);
    let rig = Rig::new(link.port, "", &tags(&["count"]));
    trust(&rig, &server.path("server.der"));
    (server, link, rig)
}

#[test]
fn a_session_is_taken_up_at_the_next_try() {
    let (server, link, rig) = secure_rig();
    let breaks = json!([["ActivateSession", "request"], ["Read", "answer"]]);
    survive(&server, &link, &rig, &[breaks, json!([["ActivateSession", "busy"]])]);
    assert_eq!(server.fact("sessions"), 1);
}

/// The lost answer held the nonce that the next activation has to sign, so that session is out of reach.
#[test]
fn after_a_lost_activation_answer_the_subscription_moves_to_a_new_session_through_further_breaks() {
    let (server, link, rig) = secure_rig();
    server.order(json!(["allow_transfers"]));
    let breaks = json!([["ActivateSession", "answer"], ["Read", "request"], ["TransferSubscriptions", "request"]]);
    survive(&server, &link, &rig, &[breaks]);
    assert_eq!(server.fact("sessions"), 2);
}

#[test]
fn a_server_that_hangs_up_on_every_try_gets_a_new_session() {
    let server = Server::start(json!({ "variables": { "count": ["Int32", 1] } }));
    server.order(json!(["allow_transfers"]));
    let link = Link::to(server.port);
    let rig = Rig::new(link.port, OPEN, &tags(&["count"]));
    survive(&server, &link, &rig, &[json!(vec![["ActivateSession", "request"]; 4])]);
    assert_eq!(server.fact("sessions"), 2);
}
