use super::offline;
use crate::support::Agent;

const LINE: &str = r#"
[notifications.part]
trigger = "handshake"
handshake = { request = "parts", acknowledge = "parts_ack" }
outputs = ["parts", "temperature", "state"]
require = ["temperature"]
activation = "parts"
errors_to = "plant/errors"
send.mes.topic = "plant/{state}"

[notifications.alarms]
for_each = ["alarm_*"]
trigger = "on_edge"
condition = "value"
for = "2s"
send.mes.topic = "alarms/{tag}"
send.mes.payload = { template = "{{ meta.text }}: {{ active }}", content_type = "text/plain" }

[notifications.meters]
for_each_unit = "meters"
outputs = ["volts"]
send.cloud.topic = "meters/{unit}"

[[tests]]
name = "a part waits for its temperature"
notifications = ["part"]
steps = [
  { set = { parts = 1, volts = 230 }, expect = [], acknowledged = { parts_ack = 0 } },
  { set = { plc.temperature = 20.5 }, bad = ["state"], acknowledged = { parts_ack = 1 }, expect = [
    { topic = "plant/null", data = { temperature = 20.5 }, null = ["state"], quality.state = "BadNotConnected", envelope = { activation = "1", errors_to = "plant/errors" } },
  ] },
  { restart = true, set = { parts_ack = 0 }, expect = [], acknowledged = { parts_ack = 1 } },
]

[[tests]]
name = "alarms and meters"
steps = [
  { set = { "alarm_*" = false, alarm_oil = true }, wait = "1s", expect = [] },
  { wait = "1s", expect = [{ notification = "alarms", payload = "Oil low: true" }] },
  { set = { volts = 230, m2.volts = 229 }, expect = [{ data.volts = 230.0 }, { to = "cloud", data.volts = 229 }] },
]
"#;

fn after(old: &str, new: &str) -> (i32, String) {
    let agent = offline(LINE);
    agent.edit(old, new);
    let ran = agent.ask("test");
    (ran.status, ran.out + &ran.err)
}

#[test]
fn tests_run_without_a_network_and_leave_no_files() {
    let agent = offline(LINE);
    let out = agent.ask("test").ok();
    assert_eq!(
        out,
        "ok      line: a part waits for its temperature\nok      line: alarms and meters\n2 passed, 0 failed\n"
    );
    assert_eq!(std::fs::read_dir(agent.folder()).unwrap().count(), 1);
}

#[test]
fn a_failure_shows_its_line_and_expected_beside_actual() {
    let (status, out) = after("data.volts = 229", "data.volts = 228");
    assert_eq!(status, 1);
    for part in [
        "line.toml:40, step 3: in message 2, `data.volts` is 229, not 228",
        r#"2 expected  {"to":"cloud","data":{"volts":228}}"#,
        r#"2 actual    {"notification":"meters","to":"cloud","topic":"meters/m2","data":{"volts":229}}"#,
        "1 passed, 1 failed",
    ] {
        assert!(out.contains(part), "{out}");
    }
}

#[test]
fn every_kind_of_expectation_can_fail() {
    for (old, new, status, reason) in [
        ("for = \"2s\"", "for = \"1s\"", 1, "expected 0 messages, got 1"),
        ("require = [\"temperature\"]", "", 1, "note: part: the handshake is held up"),
        ("acknowledged = { parts_ack = 0 }", "acknowledged = { parts_ack = 1 }", 1, "`plc.parts_ack` is 0, not 1"),
        ("null = [\"state\"]", "null = [\"parts\"]", 1, "`data.parts` is 1, not null"),
        ("Oil low: true", "Oil low", 1, "`payload` is \"Oil low: true\""),
        ("alarm_oil = true", "alarm_oil = 1", 78, "`plc.alarm_oil` holds true or false"),
        ("m2.volts", "m2.vlots", 78, "did you mean `m2.volts`?"),
        ("notifications = [\"part\"]", "notifications = [\"prat\"]", 78, "did you mean `part`?"),
    ] {
        let found = after(old, new);
        assert!(found.0 == status && found.1.contains(reason), "{new}: {found:#?}");
    }
}

#[test]
fn nothing_passes_for_want_of_a_check() {
    assert!(offline("[[tests]]\nname = 'a'\nsteps = [{ wait = '1s' }]").ask("test").err.contains("checks nothing"));
    assert_eq!(offline("").ask("test").status, 1);
}

#[test]
fn the_manuals_example_passes() {
    let manual = include_str!("../../../docs/notifications.md");
    let example = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    assert!(Agent::new(example).ask("test").ok().ends_with("1 passed, 0 failed\n"));
}

const TESTER: &str = r#"
destinations.mes.url = "mqtt://127.0.0.1:1"
notifications.result = { outputs = ["verdict", "listed"], send.mes.topic = "plant/result" }

[sources.tester]
type = "opcua"
url = "opc.tcp://127.0.0.1:1"
tags.verdict = { node = "ns=2;s=Verdict", each_write = true }
tags_file = "tags.csv"

[[tests]]
name = "each write"
steps = [
  { set = { verdict = "ok", listed = 1 }, expect = [{}] },
  { set = { verdict = "ok" }, expect = [{ data.verdict = "ok" }] },
  { set = { listed = 1 }, expect = [{}] },
  { restart = true, expect = [] },
  { restart = true, set = { verdict = "ok" }, expect = [{}] },
]
"#;

fn tester() -> Agent {
    let agent = Agent::new(TESTER);
    std::fs::write(agent.folder().join("tags.csv"), "name,node,each_write\nlisted,i=7,TRUE\n").unwrap();
    agent
}

#[test]
fn each_set_of_a_tag_with_each_write_is_a_write() {
    tester().ask("test").ok();
}

#[test]
fn each_write_is_refused_where_it_could_not_work() {
    let modbus = offline("");
    modbus.edit("\"holding:0\"", "\"holding:0\", each_write = true");
    let [deadband, agents_clock] = [tester(), tester()];
    deadband.edit("each_write = true", "each_write = true, deadband = 1");
    agents_clock.edit("tags_file", "timestamps = 'agent'\ntags_file");
    for (agent, reason) in [
        (modbus, "`each_write` is for OPC UA tags"),
        (deadband, "`each_write` cannot go with `deadband`"),
        (agents_clock, "`each_write` goes by the server's timestamps"),
    ] {
        let ran = agent.ask("check");
        assert!(ran.status == 78 && (ran.out.clone() + &ran.err).contains(reason), "{ran:#?}");
    }
}

#[test]
fn only_test_needs_a_file_that_only_the_tests_use() {
    let agent = Agent::new(
        r#"sources.bench = { type = "folder", path = "." , pattern = "*.json" }
        destinations.mes.url = "mqtt://127.0.0.1:1"
        notifications.report = { documents = "bench", send.mes.topic = "plant/report" }
        [[tests]]
        name = "report"
        steps = [{ documents = [{ from = "bench", file = "sample.json" }], expect = [{ data.n = 1 }] }]"#,
    );
    agent.ask("check").ok();
    drop(agent.start());
    let ran = agent.ask("test");
    assert!(ran.status == 78 && ran.err.contains("line.toml:6") && ran.err.contains("sample.json"), "{ran:#?}");
    std::fs::write(agent.folder().join("sample.json"), r#"{"n": 1}"#).unwrap();
    agent.ask("test").ok();
}

/// Its test feeds one document, whose fields are the output `d`, and expects this message.
fn with_document(text: &str, more: &str, expected: &str) -> Agent {
    Agent::new(&format!(
        r#"sources.bench = {{ type = "folder", path = ".", pattern = "*.json" }}
        destinations.mes.url = "mqtt://127.0.0.1:1"
        [notifications.report]
        documents = "bench"
        outputs = {{ d = "doc" }}
        send.mes.topic = "plant/report"
        {more}
        [[tests]]
        name = "report"
        steps = [{{ documents = [{{ from = "bench", text = '{text}' }}], expect = [{expected}] }}]"#
    ))
}

#[test]
fn only_test_needs_a_variable_that_only_the_tests_use() {
    let agent = with_document("${PLANTPOST_UNSET}", "", "{}");
    agent.ask("check").ok();
    drop(agent.start());
    let ran = agent.ask("test");
    assert!(ran.status == 78 && ran.err.contains("`PLANTPOST_UNSET` is not set"), "{ran:#?}");
}

#[test]
fn a_long_number_is_compared_by_every_digit() {
    let cases = [
        ("89440100009876543219", "89440100009876543219", 0),
        ("89440100009876543219", "89440100009876543218", 1),
        ("1806742800.123456789", "1_806_742_800.123_456_789_0", 0),
        ("1806742800.123456789", "1806742800.123456788", 1),
        ("1806742800.123456789", "1806742800.123", 1),
        ("1806742800.123", "1806742800.123000001", 1),
        ("1806742800123", "1806742800124.0", 1),
        ("1806742800123", "1806742800123.0", 0),
        ("0.30000000000000004", "0.3", 0),
    ];
    let status = |sent: &str, expected: &str| {
        with_document(&format!(r#"{{"n": {sent}}}"#), "", &format!("{{ data.d.n = {expected} }}")).ask("test").status
    };
    assert_eq!(cases.map(|(sent, expected, _)| (sent, expected, status(sent, expected))), cases);
}

#[test]
fn long_numbers_that_differ_are_not_equal_in_a_condition() {
    let text = r#"{"a": 1806742800.123456789, "b": 1806742800.123456788, "c": 1806742800.1234567890}"#;
    with_document(text, "condition = 'doc.a != doc.b && doc.a == doc.c'", "{}").ask("test").ok();
}

#[test]
fn a_template_prints_every_digit_of_a_long_number_and_still_computes_with_it() {
    let text = r#"{"at": 1806742800.123456789, "all": [0.9999999999999999999999]}"#;
    for (template, payload) in [
        ("{{ d.at }} {{ d.all }}", "1806742800.123456789 [0.9999999999999999999999]"),
        (
            "{% for it in d.all %}{{ it }} {{ it * 2 }} {{ it | round(2) }}{% endfor %}",
            "0.9999999999999999999999 2.0 1.0",
        ),
    ] {
        let more = format!("send.mes.payload = {{ content_type = 'text/plain', template = '{template}' }}");
        with_document(text, &more, &format!("{{ payload = '{payload}' }}")).ask("test").ok();
    }
    let more = "send.mes.payload = { content_type = 'text/plain', template = '{{ d.a }}' }";
    with_document(r#"{"a": 0.1, "b": 0.10000000000000001}"#, more, "{ payload = '0.1' }").ask("test").ok();
}
