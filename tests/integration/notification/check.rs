use serde_json::{Value, json};

use super::offline;

/// Each problem as `severity line: message; help`.
fn problems(text: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&offline(text).ask("check --json").out).unwrap();
    let line = |it: &Value| {
        let text = |key: &str| it[key].as_str().unwrap_or_default();
        format!("{} {}: {}; {}", text("severity"), it["line"], text("message"), text("help"))
    };
    report["problems"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn all_mistakes_come_at_once_and_none_causes_another() {
    let text = r#"[notifications.a]
        trigger = "on_true"
        condition = "temprature > 80 && state == 1"
        outputs = ["prats"]
        send.mse.topic = "plant/{prats}/{state}"
        [notifications.b]
        trigger = "on_ture"
        condition = "alarm_door"
        send.mes.topic = "plant/#""#;
    let found = problems(text);
    let expected = [
        "error 3: there is no tag `temprature`; did you mean `temperature`?",
        "error 3: `==` cannot take text and a number",
        "error 4: there is no tag `prats`; did you mean `parts`?",
        "error 5: there is no destination `mse`; did you mean `mes`?",
        "error 5: `state` is not an output of this notification; add it to `outputs`",
        "error 7: `trigger` must be one of",
        "error 9: a topic that is published to cannot hold `#`",
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.starts_with(expected), "{found}");
    }
    let ran = offline(text).ask("check");
    assert_eq!(ran.status, 78);
    assert!(ran.err.contains("line.toml:3: there is no tag"), "{}", ran.err);
    let mut excerpt = ran.err.lines().skip_while(|line| !line.contains("temprature > 80"));
    let (quoted, underline) = (excerpt.next().unwrap(), excerpt.next().unwrap());
    let underlined = quoted.chars().zip(underline.chars()).filter(|(_, below)| *below == '─').map(|(above, _)| above);
    assert_eq!(String::from_iter(underlined), "temprature", "it points inside the expression: {}", ran.err);
}

#[test]
fn each_mistake_is_one_error_that_leads_to_the_fix() {
    let handshake = "trigger = 'handshake'\nhandshake = { request = 'parts', acknowledge = ";
    for (keys, fix) in [
        ("condition = 'alarm_door'", "set `trigger` to \"on_true\""),
        ("trigger = 'on_true'", "needs `condition`"),
        ("trigger = 'on_true'\ncondition = 'parts'", "x != 0"),
        ("trigger = 'periodic'", "needs `every`"),
        ("trigger = 'periodic'\nevery = '0s'", "at least \"1ms\""),
        ("trigger = 'while_true'\ncondition = 'alarm_oil'\nreset = 'true'", "takes no `reset`"),
        ("trigger = 'on_true'\ncondition = 'active'", "on_edge"),
        ("", "would never fire"),
        ("outputs = ['volts']", "for_each_unit = \"meters\""),
        ("outputs = ['parts * 2']", "expressions go in a table"),
        ("outputs = ['plc.motor_*']", "no tag matches"),
        ("outputs = ['value']", "needs `for_each`"),
        ("output = ['parts']", "did you mean `outputs`?"),
        ("outputs = 5", "`outputs` must be"),
        ("for_each = ['alarm_*']\noutputs = ['value', 'meta.txt']", "did you mean `text`?"),
        ("for_each_unit = 'plc'", "no source `plc` with `units`"),
        ("outputs = ['parts']\neoio_group = 'a'", "add `eoio = true`"),
        ("outputs = ['parts']\nrenamed_from = 'n'", "there is still a notification"),
        ("outputs = ['parts']\neoio = true\nsend.mes.qos = 0", "qos = 0"),
        ("outputs = ['parts']\nsend.mes.payload = { template = '{{ prats }}', content_type = 'a/b' }", "`parts`?"),
        ("outputs = ['parts']\nsend.mes.payload = { template = '{{ parts', content_type = 'a/b' }", "syntax error"),
        (&format!("{handshake}'parts' }}"), "must be two tags"),
        (&format!("{handshake}'alarm_oil' }}"), "the request's type"),
        (&format!("{handshake}'m1.volts' }}"), "same source and unit"),
        (&format!("{handshake}'parts_ack' }}\nrequire = ['state']"), "no output `state`"),
    ] {
        let found = problems(&format!("[notifications.n]\nsend.mes.topic = 't'\n{keys}"));
        assert!(matches!(&found[..], [only] if only.starts_with("error") && only.contains(fix)), "{keys}: {found:#?}");
    }
    assert!(problems("[notifications.n]\noutputs = ['parts']")[0].contains("add send.mes.topic"));
}

#[test]
fn a_mistake_in_a_disabled_notification_is_a_warning() {
    let text = "[notifications.n]\nenabled = false\noutputs = { a = 'gone + 1' }\nsend.mes.topic = 't'";
    assert_eq!(problems(text), ["warning 3: there is no tag `gone`; "]);
    assert!(offline(text).ask("check").ok().contains("0 tags"));
}

#[test]
fn a_broken_source_does_not_make_its_tags_errors_too() {
    let source = "[sources.scale]\ntype = 'modbus'\nurl = 'tcp://127.0.0.1:5'\ntags_file = 'absent.csv'";
    let found = problems(&format!("{source}\n[notifications.n]\noutputs = ['weight']\nsend.mes.topic = '{{weight}}'"));
    assert!(matches!(&found[..], [only] if only.contains("absent.csv")), "{found:#?}");
}

#[test]
fn explain_shows_the_queue_order_and_each_streams_topics() {
    let agent = offline(
        r#"[notifications.Volts]
        for_each_unit = "meters"
        outputs = ["volts"]
        eoio = true
        send.mes.topic = "{agent}/meter-{unit}/volts"
        send.Archive = { to = "cloud", topic = "all" }
        [notifications.parts]
        outputs = ["parts"]
        send.mes.topic = "parts""#,
    );
    let report = agent.ask("check --explain --json").json_lines().remove(0);
    let [.., order, streams] = &report["explain"].as_array().unwrap()[..] else { panic!("{report}") };
    let order =
        order["rows"].as_array().unwrap().iter().map(|row| json!([row["notification"], row["send"], row["qos"]]));
    assert_eq!(
        order.collect::<Value>(),
        json!([["parts", "mes", "2"], ["Volts", "Archive", "1"], ["Volts", "mes", "2"]])
    );
    assert_eq!(
        streams["rows"],
        json!([
            { "group": "(agent)", "destination": "mes", "topic_filter": "line/+/volts" },
            { "group": "far", "destination": "cloud", "topic_filter": "all" },
        ])
    );
}
