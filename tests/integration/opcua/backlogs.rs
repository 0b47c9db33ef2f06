//! A message holds only values that stood together on the server, however the server sends them.

use std::time::Duration;

use serde_json::{Value, json};

use super::peer::Server;
use super::rig::{OPEN, Rig, tags};
use crate::support::{Link, wait_for, wait_until};

/// A server whose `count` tags always hold one number, and an agent that reads them through a link.
fn scanning(count: usize, scan_milliseconds: u64, poll: &str, source_lines: &str) -> (Server, Link, Rig) {
    let server = Server::on_node(json!({}));
    server.order(json!(["start_scanning", count, scan_milliseconds]));
    let link = Link::to(server.port);
    let names: Vec<String> = (0..count).map(|number| format!("v{number}")).chain(["slow".into()]).collect();
    let all = tags(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let rig = Rig::new(link.port, &format!("{OPEN}\n{source_lines}"), &all);
    rig.agent.edit("50ms", poll);
    (server, link, rig)
}

/// Each message's number, which is `None` where its tags are bad. Fails if a message mixes two scans.
fn numbers(rig: &Rig) -> Vec<Option<u64>> {
    let number = |message: &Value| {
        let (data, slow) = (message["data"].as_object().unwrap(), message["data"]["slow"].as_u64());
        let mut found: Vec<u64> = data.iter().filter(|it| it.0 != "slow").filter_map(|it| it.1.as_u64()).collect();
        found.sort_unstable();
        found.dedup();
        assert!(found.len() <= 1, "message {} mixes {found:?}", message["seq"]);
        if let Some((number, slow)) = found.first().zip(slow) {
            assert_eq!(number / 4, slow, "message {} has `slow` from another time", message["seq"]);
        }
        found.pop()
    };
    rig.subscriber.messages().iter().map(number).collect()
}

fn wait_for_more(rig: &Rig, count: usize) {
    let had = rig.subscriber.messages().len();
    rig.subscriber.wait_for(had + count);
}

fn wait_for_last_scan(server: &Server, rig: &Rig) -> Vec<Option<u64>> {
    let last = server.order(json!(["stop_scanning"])).as_u64();
    wait_for("the last scan", || Some(numbers(rig)).filter(|numbers| numbers.last() == Some(&last)))
}

#[test]
fn five_thousand_tags_stay_together_through_breaks_of_up_to_thirty_seconds() {
    let (server, link, rig) = scanning(5000, 1500, "500ms", "queue_size = 12");
    let _agent = rig.start();
    wait_for_more(&rig, 2);
    for (seconds, answers_are_lost) in [(1, false), (6, true), (30, true)] {
        if answers_are_lost {
            link.silence();
        } else {
            link.cut();
        }
        std::thread::sleep(Duration::from_secs(seconds));
        link.cut();
        link.mend();
        wait_for_more(&rig, 2);
    }
    let numbers = wait_for_last_scan(&server, &rig);
    assert!(numbers.iter().flatten().is_sorted(), "{numbers:?}");
}

#[test]
fn a_tag_whose_queue_overflowed_is_bad_beside_the_older_values_of_others() {
    let (server, link, rig) = scanning(3, 100, "50ms", "queue_size = 10");
    let _agent = rig.start();
    link.cut();
    let slow = || server.order(json!(["get", "slow"])).as_u64().unwrap();
    let at_the_cut = slow();
    wait_until("the fast queues to overflow", || slow() > at_the_cut + 6);
    link.mend();
    wait_for_last_scan(&server, &rig);
    let messages = rig.subscriber.messages();
    let unknown = messages.iter().find(|it| it["quality"]["v0"] == "BadDataLost").expect("a message with lost values");
    assert!(unknown["data"]["slow"].as_u64() >= Some(at_the_cut));
    rig.wait_for_problem("overflowed");
}

#[test]
fn a_poll_takes_all_tags_in_one_request_where_the_server_allows_it() {
    let (server, _link, rig) = scanning(2500, 50, "300ms", "mode = \"poll\"");
    let _agent = rig.start();
    wait_for_more(&rig, 10);
    wait_for_last_scan(&server, &rig);
}

#[test]
fn a_break_is_a_gap_where_the_server_queues_only_one_value() {
    let server = Server::on_node(json!({}));
    server.order(json!(["add", "count", "Int32", 0]));
    server.order(json!(["cap_queues", 1]));
    let link = Link::to(server.port);
    let rig = Rig::new(link.port, OPEN, &tags(&["count"]));
    let _agent = rig.start();
    link.cut();
    (1..=3).for_each(|count| server.set("count", count));
    link.mend();
    rig.wait_for("count", 3);
    assert!(rig.wait_for_problem("may have been missed").contains("only the newest value"));
}

#[test]
fn values_of_devices_whose_clocks_differ_stay_together() {
    let server = Server::on_node(json!({}));
    ["a", "b"].into_iter().for_each(|name| drop(server.order(json!(["add", name, "Int32", 0]))));
    let link = Link::to(server.port);
    let rig = Rig::new(link.port, OPEN, &tags(&["a", "b"]));
    rig.agent.edit("50ms", "250ms");
    let _agent = rig.start();
    link.cut();
    for value in 1..=4 {
        server.order(json!(["set_with_lags", value, { "a": 0, "b": 3000 }]));
        std::thread::sleep(Duration::from_millis(500));
    }
    link.mend();
    wait_until("the last values", || {
        [rig.history("a").pop(), rig.history("b").pop()] == [Some(json!(4)), Some(json!(4))]
    });
    assert_eq!(rig.history("a"), rig.history("b"));
}

#[test]
fn a_condition_that_held_long_enough_during_a_break_fires_and_a_shorter_one_does_not() {
    let server = Server::on_node(json!({}));
    server.order(json!(["add", "heat", "Int32", 0]));
    let link = Link::to(server.port);
    let rig = Rig::new(link.port, OPEN, &tags(&["heat"]));
    let hot = "trigger = 'on_true'\ncondition = 'heat > 80'\nfor = '3s'\nsend.mes.topic = 'change'\neoio = true";
    rig.agent.edit("[notifications.change]", &format!("[notifications.hot]\n{hot}\n[notifications.change]"));
    let _agent = rig.start();
    link.cut();
    // The server's own timers keep these lengths, however busy the machine is.
    server.order(json!(["play", "heat", [[81, 300], [0, 300], [82, 4000], [1, 0]]]));
    link.mend();
    rig.wait_for("heat", 1);
    let messages = rig.subscriber.messages();
    let alarms = messages.iter().filter(|message| message["notification"] == "hot");
    assert_eq!(Vec::from_iter(alarms.map(|message| &message["data"]["heat"])), [82]);
}

#[test]
fn a_connection_is_closed_before_the_next_is_opened() {
    let server = Server::on_node(json!({}));
    server.order(json!(["add", "count", "Int32", 0]));
    let rig = Rig::new(server.port, OPEN, &tags(&["count"]));
    let _agent = rig.start();
    server.order(json!(["refuse_one_read"]));
    let connections = wait_for("a second connection", || server.fact("connections").get(1).cloned());
    assert_eq!(connections, 1);
}
