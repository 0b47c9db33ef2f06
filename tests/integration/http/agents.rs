//! The agent itself, delivering to the server.

use std::collections::BTreeMap;

use serde_json::Value;

use super::peers::{Server, Tinyproxy};
use super::routes::{certificates, secure_server};
use crate::delivery::{Line, numbers, text};
use crate::support::{Agent, http, wait_until};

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

/// Of each hundred records, 30 go alone and 70 in bundles, all in one order. That makes at least 4,400 requests.
const BENCH: &str = "
    sources.bench = { type = 'folder', path = 'in', settle = '100ms' }
    destinations.quality.url = 'URL/records'
    [notifications.alone]
    documents = 'bench'
    condition = 'doc.n % 100 < 30'
    outputs = ['doc.n']
    eoio = true
    retry_interval = '100ms'
    send.quality = {}
    [notifications.bundled]
    documents = 'bench'
    condition = 'doc.n % 100 >= 30'
    outputs = ['doc.n']
    eoio = true
    retry_interval = '100ms'
    bundle.max_messages = 5
    send.quality = {}";

/// The envelopes in these bodies, bundled or not.
fn envelopes<'a>(bodies: impl Iterator<Item = &'a str>) -> Vec<Value> {
    let members = |body| match serde_json::from_str(body).unwrap() {
        Value::Array(members) => members,
        envelope => vec![envelope],
    };
    bodies.flat_map(members).collect()
}

#[test]
fn ten_thousand_records_are_stored_once_and_in_order_through_fifty_kills() {
    let server = Server::start("--lose 0.01 --busy 0.01 --seed 2");
    let agent = Agent::new(&BENCH.replace("URL", &server.url()));
    let rows: String = (1..=10_000).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    std::fs::create_dir(agent.folder().join("in")).unwrap();
    std::fs::write(agent.folder().join("in/parts.jsonl"), rows).unwrap();

    let (mut kills, mut log) = (Vec::new(), String::new());
    for kill in 1..=50 {
        let enough = (kill * 80).max(server.request_count() + 5);
        let running = agent.start();
        wait_until("more requests", || server.request_count() >= enough);
        log += &running.log();
        drop(running);
        kills.push(server.request_count());
    }
    let _running = agent.start();
    agent.wait_until_drained();

    let stored = envelopes(server.records().iter().map(String::as_str));
    for pointer in ["/seq", "/data/n"] {
        let wrong = numbers(&stored, pointer).into_iter().zip(1..).find(|(found, due)| found != due);
        assert_eq!((wrong, stored.len()), (None, 10_000), "{pointer}");
    }
    let (requests, mut bodies) = (server.requests(4400), BTreeMap::new());
    for request in requests.iter().filter(|request| request["method"] == "POST") {
        let first = bodies.entry(text(&request["headers"]["idempotency-key"])).or_insert(&request["body"]);
        assert_eq!(**first, request["body"], "a key came with another body");
    }
    let at_bundles = kills.iter().filter(|count| text(&requests[*count - 1]["body"]).starts_with('[')).count();
    assert!((3..=47).contains(&at_bundles), "{at_bundles} of the kills came at a bundle");
    assert!(log.contains("503 Service Unavailable") && log.contains("ended before an answer came"), "{log}");
}

/// `keys` are those of the destination.
fn line_to(url: &str, keys: &str) -> Line {
    let notification = "[notifications.part]\noutputs = ['n']\neoio = true\nsend.quality.path = '/records'";
    Line::new(url, &format!("[destinations.quality]\nurl = 'URL'\n{keys}\n{notification}"))
}

#[test]
fn records_wait_until_the_server_is_trusted_and_then_go_over_tls() {
    let files = certificates();
    let server = secure_server(&files, &format!("--client-ca {}", files.path("ca.crt")));
    let [stranger, cert, key] = ["stranger.crt", "agent.crt", "agent.key"].map(|name| files.path(name));
    let keys = format!("ca_file = '{stranger}'\ncert_file = '{cert}'\nkey_file = '{key}'");
    let line = line_to(&server.url().replace("http:", "https:"), &keys);
    let _agent = line.start();
    line.count(2);
    let names_the_fix = |status: &Value| status["destinations"][0]["problem"].to_string().contains("`ca_file`");
    line.agent.wait_for_status("the certificate to be refused", names_the_fix);
    assert_eq!(server.request_count(), 0);

    std::fs::copy(files.path("ca.crt"), stranger).unwrap();
    let requests = server.requests(3);
    line.agent.wait_until_drained();
    assert_eq!(numbers(&envelopes(requests.iter().map(|it| text(&it["body"]))), "/data/n"), [0, 1, 2]);
}

#[test]
fn the_agent_gets_a_token_and_another_when_that_is_revoked() {
    let server = Server::start("--client line:open-sesame");
    let keys = "client_id = 'line', client_secret = 'open-sesame', scope = 'records'";
    let line = line_to(&server.url(), &format!("oauth2 = {{ token_url = 'URL/token', {keys} }}"));
    let agent = line.start();
    line.count(1);
    wait_until("two records", || server.records().len() == 2);
    http::request(server.port, "POST /revoke", &[], "").unwrap();
    line.count(2);
    wait_until("four records", || server.records().len() >= 4);
    line.agent.wait_until_drained();

    assert_eq!(numbers(&envelopes(server.records().iter().map(String::as_str)), "/data/n"), [0, 1, 2, 3]);
    assert_eq!(server.requests(8).iter().filter(|request| request["path"] == "/token").count(), 2);
    assert!(!format!("{} {}", agent.log(), line.agent.status()).contains("sesame"));
}

#[test]
fn the_agent_delivers_through_a_proxy_that_wants_a_login() {
    let (server, proxy) = (Server::start(""), Tinyproxy::start("BasicAuth line open-sesame"));
    let line = line_to(&server.url(), &format!("proxy = 'http://line:open-sesame@127.0.0.1:{}'", proxy.port));
    let agent = line.start();
    line.count(2);
    let requests = server.requests(3);
    line.agent.wait_until_drained();

    assert!(requests.iter().all(|it| text(&it["headers"]["via"]).contains("tinyproxy")), "{requests:?}");
    assert_eq!(numbers(&envelopes(server.records().iter().map(String::as_str)), "/data/n"), [0, 1, 2]);
    assert!(!format!("{} {}", agent.log(), line.agent.status()).contains("sesame"));
}
