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
