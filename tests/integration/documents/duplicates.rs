//! Duplicate detection by history, redelivery count and resolver.

use plantpost::document::Origin;
use serde_json::{Value, json};

use super::{Rig, Seen, TESTED, agent, drop_file, nowhere};

/// Keeps each question, and answers what the file `answer` says.
const RESOLVER: &str = "resolver = ['sh', '-c', 'cat >> asked; cat answer']";

fn arrive(rig: &mut Rig, duplicate: Option<bool>, document: &Value) -> Seen {
    rig.from(Origin::Mqtt { topic: "t".into(), duplicate, uuid: None, redelivery_count: None }, document.to_string())
}

#[test]
fn each_case_has_its_status_with_a_resolver_and_without() {
    // The history, the DUP flag, the document, whether the resolver is asked, and whether it is in doubt without one.
    let cases = [
        ("'1h'", Some(true), json!({"uuid": "a"}), false, false),
        ("'1h'", Some(false), json!({}), true, true),
        ("false", Some(false), json!({"redelivery_count": 0}), false, false),
        ("false", Some(true), json!({}), true, true),
        ("false", Some(false), json!({"redelivery_count": 2}), true, true),
        ("false", None, json!({}), true, false),
    ];
    for (history, duplicate, document, is_asked, is_in_doubt) in cases {
        let seen = arrive(&mut Rig::new(&format!("exactly_once.history = {history}"), TESTED), duplicate, &document);
        assert_eq!(
            (seen.messages.len(), seen.set_aside.len()),
            if is_in_doubt { (0, 1) } else { (1, 0) },
            "{document}"
        );
        for (status, outcome) in [("NEW", (1, 0)), ("DUPLICATE", (0, 0)), ("IN_DOUBT", (0, 1))] {
            let mut rig = Rig::new(&format!("exactly_once = {{ history = {history}, {RESOLVER} }}"), TESTED);
            std::fs::write(rig.agent.folder().join("answer"), json!({"status": status}).to_string()).unwrap();
            let seen = arrive(&mut rig, duplicate, &document);
            assert_eq!(
                (seen.messages.len(), seen.set_aside.len()),
                if is_asked { outcome } else { (1, 0) },
                "{document}"
            );
            assert_eq!(rig.agent.folder().join("asked").exists(), is_asked);
        }
    }
}

#[test]
fn an_id_is_a_duplicate_for_as_long_as_the_history_lasts() {
    let mut rig = Rig::new("exactly_once = { id = 'doc.id', history = '2h' }", TESTED);
    let long = "x".repeat(500);
    let seen = rig.file(format!("id,n\na,1\n{long}1,2\na,3\n{long}2,4\n{long}1,5\n"));
    assert_eq!(seen.data().as_array().unwrap().iter().map(|it| &it["n"]).collect::<Vec<_>>(), ["1", "2", "4"]);
    rig.now.wall += std::time::Duration::from_secs(365 * 86_400);
    rig.wait(7199);
    rig.file("id,n\na,6\n").is(0, &[]);
    rig.wait(1);
    rig.file("id,n\na,7\n").is(1, &[]);
}

#[test]
fn a_suspended_interchange_leaves_no_history() {
    let mut rig = Rig::new("exactly_once = { id = 'doc.id', history = '2h' }", TESTED);
    rig.file("id,n\na,1\nb\n").is(0, &["the row has"]);
    rig.file("id,n\na,1\nb,2\n").is(2, &[]);
}

#[test]
fn documents_wait_in_order_while_the_resolver_fails() {
    let agent = agent(&nowhere(), &format!("exactly_once = true\n{RESOLVER}"), TESTED);
    drop_file(&agent, "1", r#"{"uuid": "u1"}"#);
    drop_file(&agent, "2", r#"{"uuid": "u2", "redelivery_count": 0}"#);
    let _running = agent.start();
    let status =
        agent.wait_for_status("the problem", |it| it["sources"][0]["problems"].to_string().contains("resolver"));
    assert_eq!(status["queues"]["main"], 0);
    std::fs::write(agent.folder().join("answer"), r#"{"status": "NEW", "message": "not in the MES"}"#).unwrap();
    agent.wait_for_status("both", |status| status["queues"]["main"] == 2);
    assert_eq!(super::operators::queued(&agent, "uuid"), ["u1", "u2"]);
    let asked = std::fs::read_to_string(agent.folder().join("asked")).unwrap();
    let question = json!({"documentTypeName": null, "redeliveryCount": -1, "uuid": "u1", "document": {"uuid": "u1"},
        "transport": "folder", "triggerName": "tested"});
    assert_eq!(serde_json::from_str::<Value>(asked.lines().next().unwrap()).unwrap(), question);
}

#[test]
fn a_resolver_that_hangs_is_ended() {
    let mut rig = Rig::new("exactly_once = { resolver = ['sleep', '600'], resolver_timeout = '50ms' }", TESTED);
    let feed = super::Feed { source: "bench".into(), origin: Origin::File { name: "a".into() }, bytes: b"{}".into() };
    assert!(rig.pass(&[feed]).unwrap_err().contains("no answer in 50ms"));
}
