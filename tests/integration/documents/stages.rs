//! The stages of the pipeline, and what each failure suspends.

use std::io::Write as _;

use serde_json::json;

use super::{Rig, SHIFT, TESTED, read};

const XML: &str = "disassemble = [{ format = 'xml', envelope = 'Shift' }]\n";
const SCHEMAS: &str = "schemas = { Result = 'result.json', Pause = 'any.json' }\n";
const RECOVERABLE: &str = "recoverable = true\n";
const RESULTS: &str = "[notifications.tested]\ndocuments = 'bench.Result'\nsend.mes.topic = 't'";

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_recoverable_interchange_loses_only_its_bad_documents() {
    let seen = Rig::new(&[XML, SCHEMAS, RECOVERABLE].concat(), RESULTS).file(SHIFT);
    seen.is(
        3,
        &["document 2, line 3: no enabled notification takes", "document 4, line 5: it does not match the schema"],
    );
    let results =
        json!([{"serial": "007", "torque": 4.5}, {"serial": "008", "torque": 4.75}, {"serial": "010", "torque": 4}]);
    assert_eq!(seen.data(), results);
    assert!(seen.field(0, "interchange_id").is_string());
    assert_eq!(seen.field(0, "interchange_id"), seen.field(2, "interchange_id"));
}

#[test]
fn a_fault_of_one_document_suspends_the_whole_interchange_unless_it_is_recoverable() {
    let only_results = [XML, "schemas = { Result = 'result.json' }\n"].concat();
    let cases = [
        (only_results.as_str(), TESTED, "<Shift><Result serial='1' torque='2'/><Pause/></Shift>", "`schemas` has none"),
        (
            &only_results,
            TESTED,
            "<Shift><Result serial='1' torque='2'/><Result serial='1' torque='x'/></Shift>",
            "`torque`",
        ),
        ("", TESTED, "a,b\n1,2\n3\n", "line 3: the row has 1 cell,"),
        ("", TESTED, "{\"a\": 1}\n{\"a\": \n", "line 2: it is not well-formed JSON"),
        (XML, RESULTS, "<Shift><Result/><Pause/></Shift>", "takes documents of the type `Pause`"),
        ("time.from = 'doc.t'\n", TESTED, "a,t\n1,2027-01-02T09:00Z\n2,noon\n", "`noon` is not a time"),
    ];
    for (keys, notification, text, reason) in cases {
        Rig::new(keys, notification).file(text).is(0, &[reason]);
        Rig::new(&[keys, RECOVERABLE].concat(), notification).file(text).is(1, &[reason]);
    }
}

#[test]
fn other_faults_suspend_the_whole_interchange_in_either_mode() {
    let cases = [
        (XML, SHIFT.trim_end().trim_end_matches("</Shift>"), "ends before its root element does"),
        ("", "[{\"a\": 1}, {\"a\": ", "not well-formed JSON"),
        ("", "a,b\n1,2\n3,\"x\n4,5\n", "line 3: a quote is opened"),
        (XML, "a,b\n1,2\n", "no disassembler accepts it"),
        ("", "all is well\nsays the bench\n", "no disassembler accepts it"),
        ("validate = ['doc.a > 0']\n", r#"[{"a": 1}, {"a": -1}]"#, "document 2, line 1: `doc.a > 0` is false"),
        ("party = { key = 'doc.a', table = { 1 = 'one' } }\n", r#"[{"a": 1}, {"a": 2}]"#, "no party has the key `2`"),
        ("map = { b = 'doc.a' }\n", r#"[{"a": 1}, {"c": 2}]"#, "there is no `doc.a`"),
        ("", " \n", "it is empty"),
    ];
    for ((keys, text, reason), mode) in cases.iter().flat_map(|case| [(case, ""), (case, RECOVERABLE)]) {
        read(&[keys, mode].concat(), text).is(0, &[reason]);
    }
}

#[test]
fn each_stage_works_on_what_the_last_one_gave() {
    let keys = "decode = ['gzip']
        encoding = 'windows-1252'
        schemas = { Result = 'result.json' }
        validate = ['doc.torque >= 0']
        party = { key = 'file.stem', table = { B7 = 'Line 2' } }
        map = { part = 'doc.serial', ncm = 'doc.torque * 100', by = 'party + \"/\" + doc.who', kind = 'document_type' }
        time = { from = 'doc.at', format = '%d.%m.%Y %H:%M:%S', zone = 'Europe/Berlin' }";
    let seen = read(keys, gzip(b"serial;torque;who;at\n007;4,5;J\xfcrgen;02.07.2027 09:00:00\n"));
    assert_eq!(seen.data(), json!([{"part": "007", "ncm": 450.0, "by": "Line 2/Jürgen", "kind": "Result"}]));
    assert_eq!(seen.field(0, "party"), "Line 2");
    assert_eq!(seen.messages[0].time.to_string(), "2027-07-02T07:00:00Z");
}

#[test]
fn a_false_condition_drops_a_document_but_an_unknown_one_suspends_it() {
    let mut rig = Rig::new(RECOVERABLE, &format!("{TESTED}condition = 'doc.verdict != \"skip\"'"));
    rig.file(r#"[{"verdict": "skip"}, {"Verdict": "ok"}, {"verdikt": "ok"}]"#).is(1, &["there is no `doc.verdict`"]);
    let mut rig = Rig::new("", &format!("{TESTED}condition = 'good(doc.n) && doc.n > 1'"));
    rig.file(r#"[{"m": 2}, {"n": null}, {"n": 2}]"#).is(1, &[]);
    rig.file("n,m\n2,3").is(0, &["`number(…)`"]);
}

#[test]
fn notifications_fire_in_queue_order_and_first_match_stops_at_one() {
    let notifications = "[notifications.b]\ndocuments = 'bench'\nsend.mes.topic = 'b'
        [notifications.a]\ndocuments = 'bench.big'\ncondition = 'doc.n > 1'\nsend.mes.topic = 'a/{n}'
        outputs = ['doc.*', 'doc.n', 'file.name']";
    let topics = |keys: &str| {
        let keys = format!("document_type = 'doc.size'\n{keys}");
        let seen = Rig::new(&keys, notifications).file(r#"[{"size": "big", "n": 1}, {"size": "big", "n": 2}]"#);
        assert_eq!(seen.data()[1], json!({"size": "big", "n": 2, "name": "B7.dat"}));
        seen.messages.iter().map(|message| message.route.topic.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(topics(""), ["b", "a/2", "b"]);
    assert_eq!(topics("first_match = true"), ["b", "a/2"]);
}

#[test]
fn a_fault_at_the_end_of_a_long_interchange_leaves_no_message() {
    let rows: String = (0..6000).map(|n| format!("{n},{}\n", "x".repeat(100))).collect();
    let mut rig = Rig::new("", TESTED);
    rig.file(format!("n,pad\n{rows}cut\n")).is(0, &["document 6001"]);
    let numbers = rig.file(format!("n,pad\n{rows}")).data();
    assert!(numbers.as_array().unwrap().iter().map(|it| it["n"].as_str().unwrap().parse::<u32>().unwrap()).eq(0..6000));
}

#[test]
fn errors_to_is_told_what_was_suspended() {
    let seen = read("errors_to = 'faults'", "{");
    assert_eq!(&*seen.messages[0].route.topic, "faults");
    let told = &seen.data()[0];
    assert_eq!([&told["outcome"], &told["origin"], &told["stage"]], ["suspended", "B7.dat", "disassemble"]);
}

#[test]
fn a_local_time_that_a_change_of_the_clocks_repeats_or_skips_is_not_guessed() {
    let read_at = |keys: &str, at: &str| {
        read(&format!("time = {{ from = 'doc.at', zone = 'Europe/Berlin', {keys} }}"), json!({"at": at}).to_string())
    };
    read_at("", "2027-10-31T02:30:00").is(0, &["comes twice"]);
    read_at("format = '%d.%m.%Y %H:%M'", "31.10.2027 02:30").is(0, &["`clock_change`"]);
    read_at("", "2027-03-28 02:30:00").is(0, &["does not exist"]);
    for (keys, at, time) in [
        ("", "2027-10-31T02:30:00+01:00", "2027-10-31T01:30:00Z"),
        ("", "2027-10-31T03:00:00", "2027-10-31T02:00:00Z"),
        ("clock_change = 'before'", "2027-10-31T02:30:00", "2027-10-31T00:30:00Z"),
        ("clock_change = 'after'", "2027-10-31T02:30:00", "2027-10-31T01:30:00Z"),
        ("clock_change = 'before'", "2027-03-28T02:30:00", "2027-03-28T01:30:00Z"),
        ("clock_change = 'after'", "2027-03-28T02:30:00", "2027-03-28T00:30:00Z"),
    ] {
        assert_eq!(read_at(keys, at).messages[0].time.to_string(), time, "{keys} {at}");
    }
}

#[test]
fn a_json_key_that_stands_twice_loses_no_value() {
    read("", r#"{"id": 1, "step": {"kN": 2, "k\u004e": 3}}"#).is(0, &["the key `kN` stands twice"]);
    read("recoverable = true", "{\"a\": 1, \"a\": 2}\n{\"a\": 3}\n").is(1, &["the key `a` stands twice"]);
    let keys = "disassemble = [{ format = 'json', envelope = 'all.rows' }]";
    read(keys, r#"{"all": {"rows": [{"a": 1}], "rows": [{"a": 2}]}}"#).is(0, &["the key `rows` stands twice"]);
    assert_eq!(read("", r#"{"a": 1, "a": 1}"#).data(), json!([{"a": 1}]));
}
