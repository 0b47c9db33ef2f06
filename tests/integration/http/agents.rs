//! The agent itself, delivering to the server.

use serde_json::Value;

use super::peers::Server;
use crate::delivery::Line;

#[test]
fn each_record_is_stored_once_and_in_order_through_kills_lost_answers_and_503s() {
    let server = Server::start("--script busy,lose --lose 0.15 --busy 0.15 --seed 1");
    let line = Line::new(
        &server.url(),
        "[destinations.quality]\nurl = 'URL'\n\
         [notifications.part]\noutputs = ['n']\neoio = true\nretry_interval = '100ms'\nsend.quality.path = '/records/{n}'",
    );
    for _ in 0..3 {
        let agent = line.start();
        line.count(5);
        // A command is answered only once all before it is committed.
        line.agent.list("main");
        drop(agent);
    }
    let _agent = line.start();
    line.agent.wait_until_drained();
    let records = server.records().into_iter().map(|body| serde_json::from_str::<Value>(&body).unwrap());
    let stored: Vec<_> = records.map(|it| (it["seq"].as_u64().unwrap(), it["data"]["n"].as_u64().unwrap())).collect();
    assert_eq!(stored, Vec::from_iter((0..16).map(|n| (n + 1, n))));
    assert!(server.requests(18).len() >= 18);
}
