//! `read` and `check --explain`, as a new user meets them.

use serde_json::json;

use super::peer::Peer;
use super::rig::source;
use crate::support::agent::Ran;
use crate::support::{Agent, Process, free_port, plantpost, python};

fn read(url: &str, words: &[&str]) -> Ran {
    Ran::of(plantpost().args(["read", url, "--timeout", "20s"]).args(words))
}

#[test]
fn reading_an_address_shows_the_right_byte_order_and_an_address_that_is_off_by_one() {
    let peer = Peer::start();
    peer.ask::<()>(json!(["put", 2, "FLOAT32", "CDAB", 230.1]));
    let rows = read(&peer.url(), &["holding:3", "--json"]).json_lines();
    let hits: Vec<_> = rows.iter().filter(|row| row["CDAB"] == 230.1).collect();
    assert_eq!((hits.len(), &hits[0]["in_manuals"], &hits[0]["type"]), (1, &json!("40003"), &json!("f32")));
    let table = read(&peer.url(), &["holding:3"]).ok();
    assert!(table.split("holding:2 (40003 in manuals), one lower").nth(1).unwrap().contains(" 230.1 "), "{table}");
}

#[test]
fn reading_an_address_that_is_missing_fails_and_still_shows_its_neighbours() {
    let peer = Peer::speaking("rtu");
    peer.set(4, "input", 9, &[77]);
    peer.set_holes(&[10, 11]);
    let ran = read(&peer.url(), &["input:10", "--unit", "4", "--baud", "9600"]);
    assert!(ran.status == 1 && ran.err.contains("refuses input:10") && ran.out.contains(" 77 "), "{ran:#?}");
}

#[test]
fn reading_an_agent_gives_every_tag_of_every_unit_and_writes_nothing() {
    let peer = Peer::start();
    peer.set(2, "holding", 0, &[2301]);
    let keys = "units = { m1 = 1, m2 = 2 }\nheartbeat = { tag = 'alive' }";
    let tags = "volts = { address = '40001', scale = 0.1 }\nalive = { address = '40002' }";
    let agent = Agent::new(&source(&peer.url(), keys, tags));
    let lines = agent.ask("read --json").json_lines();
    assert_eq!(lines.len(), 4);
    assert_eq!(lines[2], json!({ "source": "plc", "unit": "m2", "tag": "volts", "value": 230.1, "quality": "Good" }));
    assert!(peer.take_requests().iter().all(|seen| seen.function == 3));
    assert_eq!(std::fs::read_dir(agent.folder()).unwrap().count(), 1);

    peer.kill();
    let ran = agent.ask("read");
    assert!(ran.status == 1 && ran.out.contains("BadNotConnected") && ran.err.contains("check `url`"), "{ran:#?}");
}

#[test]
fn explain_prints_wire_addresses_and_planned_requests() {
    let tags = "a = { address = '40003', type = 'f32' }\nb = { address = '40010.2' }\nc = { address = '40100' }";
    let rest =
        "[destinations.mes]\nurl = 'mqtt://127.0.0.1'\n[notifications.n]\noutputs = ['plc.*']\nsend.mes.topic = 't'";
    let text = Agent::new(&(source("tcp://127.0.0.1", "", tags) + rest)).ask("check --explain").ok();
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in ["a holding:2-3 40003 f32 ABCD", "every 20ms read holding:2-9 2", "every 20ms read holding:99 1"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_float_in_the_wrong_order_is_doubted_with_a_command_that_shows_the_right_one() {
    let peer = Peer::speaking("rtu");
    peer.ask::<()>(json!(["put", 2, "FLOAT32", "CDAB", 13.4]));
    let agent = Agent::new(&source(&peer.url(), "baud = 9600", "force = { address = '40003', type = 'f32' }"));
    let doubt = agent.ask("read").err;
    let words: Vec<&str> = doubt.split_once("plantpost read ").expect(&doubt).1.split_whitespace().collect();
    assert!(read(words[0], &words[1..]).ok().contains(" 13.4 "));
    agent.edit("'f32'", "'f32', order = 'CDAB'");
    assert_eq!(agent.ask("read").err, "");
}

#[test]
fn an_opc_ua_source_or_node_is_read_too_and_gets_no_heartbeat() {
    let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
    let options = json!({ "port": port, "folder": folder.path(), "variables": { "alive": ["Int32", 77] } });
    let server = Process::start(python("opcua_server.py").arg(options.to_string()));
    server.wait_for_line("ready");
    let (url, node) = (format!("opc.tcp://127.0.0.1:{port}"), "nsu=urn:example:plant;s=alive");
    let agent = Agent::new(&format!(
        "[sources.oven]\ntype = 'opcua'\nurl = '{url}'\nsecurity = 'none'\nheartbeat = {{ tag = 'alive', every = '1ms' }}
        tags.alive = {{ node = '{node}' }}"
    ));
    assert_eq!(agent.ask("read --json").json_lines()[0]["value"], 77);
    let read = |node| {
        Ran::of(plantpost().env("XDG_STATE_HOME", folder.path()).args([
            "read",
            &url,
            node,
            "--security=none",
            "--json",
        ]))
    };
    assert_eq!(read(node).json_lines()[0]["value"], 77);
    assert!(read("nsu=urn:example:plant;s=alvie").err.contains("the server has no node"));
}

#[test]
fn a_float_that_is_no_number_is_not_read_as_good() {
    let peer = Peer::start();
    peer.set(1, "holding", 0, &[0x7FC0, 0, 0xFF80, 0]);
    let tags = "a = { address = '40001', type = 'f32' }\nb = { address = '40003', type = 'f32', scale = 2 }";
    let lines = Agent::new(&source(&peer.url(), "", tags)).ask("read --json").json_lines();
    let shown: Vec<_> = lines.iter().map(|line| json!([line["value"], line["quality"]])).collect();
    assert_eq!(shown, [json!([null, "BadNotANumber"]), json!([null, "BadOutOfRange"])]);
}
