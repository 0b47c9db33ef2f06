use serde_json::json;

use super::peer::Server;
use super::rig::{OPEN, Rig, node};
use super::security::fingerprint;
use crate::support::agent::Ran;
use crate::support::{Agent, free_port, plantpost};

#[test]
fn browse_lists_each_node_once_and_its_tags_run_as_they_are() {
    let odd = "\"DB 1\".\"${x}\\y\"";
    let policies = ["NoSecurity", "Basic256Sha256_SignAndEncrypt"];
    let server = Server::start(json!({ "policies": policies, "variables": { odd: ["Float", 0.1] } }));
    // More than a page of references, and a way back to the top.
    server.order(json!(["add_many", 1200]));
    let home = tempfile::tempdir().unwrap();
    let browse = |options: &[&str]| {
        Ran::of(plantpost().env("XDG_STATE_HOME", home.path()).args(["browse", &server.url()]).args(options))
    };

    let found = browse(&["--security", "none", "--json"]).json_lines();
    assert_eq!(found.iter().filter(|found| found["path"][0] == "Many").count(), 1201);
    assert!(
        found.contains(&json!({ "path": [odd], "node": node(odd), "type": "Float", "value": 0.1, "quality": "Good" }))
    );
    assert!(!browse(&["--security", "none", "--depth", "1"]).ok().contains("v0"));
    assert_eq!(
        browse(&["--security", "none", "--start", &node("Many"), "--depth", "1", "--json"]).json_lines().len(),
        1201
    );
    assert!(browse(&["--security", "none", "--start", &node("Mayn")]).err.contains("the server has no node"));

    assert!(browse(&[]).err.contains("--fingerprint"));
    browse(&["--depth", "1", "--fingerprint", &fingerprint(&server.path("server.der"))]).ok();
    let table = browse(&["--toml"]).ok();
    assert_eq!(server.fact("sessions"), 0);

    let rig = Rig::new(server.port, OPEN, table.strip_prefix("[sources.plc.tags]").unwrap());
    let _agent = rig.start();
    assert_eq!(rig.wait_for("v1199", 1199)["data"]["DB_1_x_y"], 0.1);
}

fn source(lines: &str) -> Agent {
    Agent::new(&format!("[sources.plc]\ntype = \"opcua\"\n{lines}\n"))
}

#[test]
fn mistakes_in_a_source_are_all_named_and_no_password_is_shown() {
    let ran = source(
        "url = \"opc.tcp://127.0.0.1\"\nsecurity = \"Basic256Sha265\"\npassword = \"hunter2\"\nuser_key_file = \"a.key\"\n\
         heartbeat = { tag = \"b\" }\ntags.a = { node = \"ns=2;Zone1\" }\ntags.b = { node = \"i=1\", bit = 1 }",
    )
    .ask("check");
    assert_eq!(ran.status, 78);
    for text in ["Basic256Sha256", "needs `username`", "needs `user_cert_file`", "no node id", "takes a whole node"] {
        assert!(ran.err.contains(text), "{text}: {}", ran.err);
    }
    let in_url = source("url = \"opc.tcp://line:hunter2@127.0.0.1\"").ask("check");
    assert!(in_url.err.contains("`username` and `password`"), "{in_url:#?}");
    assert!(!ran.err.contains("hunter2") && !in_url.err.contains("hunter2"), "{ran:#?} {in_url:#?}");
}

#[test]
fn explain_shows_the_security_and_how_each_node_is_read() {
    let tags = "a = { node = \"ns=2;s=A\", poll = \"2s\" }\nb = { node = \"ns=2;s=B\" }";
    let rig = Rig::new(free_port(), "", tags);
    rig.agent.edit("plc.*", "a");
    let said = rig.agent.ask("check --explain").ok();
    for text in ["the strongest on offer, signed and encrypted", "ns=2;s=A", "sampled every 2s", "not used"] {
        assert!(said.contains(text), "{text}: {said}");
    }
}

#[test]
fn a_handshake_whose_acknowledgement_cannot_be_written_is_an_error() {
    let ran = source(
        "url = 'opc.tcp://127.0.0.1'\ntags.a = { node = 'i=1', bit = 0 }\ntags.b = { node = 'i=1', bit = 1 }
        [destinations.mes]\nurl = 'mqtt://127.0.0.1:1'
        [notifications.part]\ntrigger = 'handshake'\nhandshake = { request = 'a', acknowledge = 'b' }\nsend.mes.topic = 't'",
    )
    .ask("check");
    assert!(ran.status == 78 && ran.err.contains("a handshake cannot be acknowledged"), "{ran:#?}");
}

#[test]
fn reading_an_open_source_leaves_no_state_folder() {
    let server = Server::start(json!({ "variables": { "Level": ["Float", 0.5] } }));
    let rig = Rig::new(server.port, OPEN, &format!("level = {{ node = '{}' }}", node("Level")));
    assert_eq!(rig.agent.ask("read --json").json_lines()[0]["value"], 0.5);
    assert!(!rig.agent.folder().join("line.state").exists());
}

#[test]
fn odd_names_browse_to_tags_that_read() {
    let variables = json!({ "Level ": ["Int32", 1], "Level": ["Int32", 2], "湿度": ["Int32", 3], "Not": ["Int32", 4] });
    let server = Server::start(json!({ "variables": variables }));
    let agent = source(&format!("url = '{}'\n{OPEN}\ntimeout = '60s'", server.url()));
    let (tree, table) = (agent.ask("browse").ok(), agent.ask("browse --toml").ok());
    let rig = Rig::new(server.port, OPEN, table.strip_prefix("[sources.plc.tags]").unwrap());
    let read = rig.agent.ask("read --json").json_lines();
    let read: serde_json::Value =
        read.iter().map(|line| (line["tag"].as_str().unwrap(), line["value"].clone())).collect();
    assert_eq!(read, json!({ "Level": 1, "Level_2": 2, "湿度": 3, "tag_Not": 4 }));
    assert!(tree.contains(&format!("\"{}\"", node("Level "))), "{tree}");

    rig.agent.edit("outputs = [\"plc.*\"]", "outputs.sum = '湿度 + tag_Not'");
    let _agent = rig.start();
    rig.wait_for("sum", 7);
}

#[test]
fn the_padding_of_a_string_is_dropped() {
    let server = Server::start(json!({ "variables": { "Serial": ["String", "A-17 \0\0\0"] } }));
    let rig = Rig::new(server.port, OPEN, &format!("serial = {{ node = '{}' }}", node("Serial")));
    assert_eq!(rig.agent.ask("read --json").json_lines()[0]["value"], "A-17 ");
}

#[test]
fn a_long_array_is_shortened_in_tables_and_labelled_as_an_array() {
    let curve = Vec::from_iter((0..2000).map(|step| f64::from(step) + 0.5));
    let server = Server::start(json!({ "variables": { "Curve": ["Float", curve], "Level": ["Float", 0.5] } }));
    server.order(json!(["add", "Grid", "Int16", [[1, 2, 3], [4, 5, 6]]]));
    let rig = Rig::new(server.port, OPEN, &super::rig::tags(&["Curve", "Level"]));
    let by_url = Ran::of(plantpost().args(["read", &server.url(), &node("Curve"), "--security", "none"])).ok();
    let (table, tree) = (rig.agent.ask("browse --toml").ok(), rig.agent.ask("browse").ok());
    for read in [rig.agent.ask("read").ok(), by_url] {
        let widest = read.lines().map(|line| line.chars().count()).max().unwrap();
        assert!(widest < 160, "a row is {widest} characters wide");
        assert!(read.contains("[0.5,1.5,") && read.contains("… (2000 elements)"), "{read}");
    }
    for label in ["# Float[2000]\n", "# Float\n", "# Int16[2,3]\n"] {
        assert!(table.contains(label), "{table}");
    }
    assert!(tree.contains("Float[2000]"), "{tree}");
    assert_eq!(rig.agent.ask("read --json").json_lines()[0]["value"], json!(curve));
}
