use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn every_problem_is_reported_at_once_with_its_line_and_fix() {
    let text = r#"[agent]
max_queue_size = 4
eoio = "yes"
[sources.plc]
type = "modbus"
url = "tcp://127.0.0.1:5020"
poll = 100
tags.parts = { address = "holding:0" }
[destinations.mes]
url = "ftp://127.0.0.1"
keepalive = "5s"
[notifications.count]
outputs = ["prats"]
send.mes.topic = "count"
"#;
    let expected = [
        ("2:", "\"4GiB\""),
        ("3:", "true or false"),
        ("7:", "\"250ms\""),
        ("10:", "mqtt://"),
        ("11:", "did you mean `keep_alive`?"),
        ("13:", "parts"),
    ];
    let errors = errors(text);
    assert_eq!(errors.len(), expected.len(), "{errors:#?}");
    for (error, (line, fix)) in errors.iter().zip(expected) {
        assert!(error.starts_with(line) && error.contains(fix), "{error}");
    }
}

#[test]
fn one_mistake_is_one_error() {
    for (old, new, words) in [
        ("\"modbus\"", "\"modbsu\"", "did you mean `modbus`?"),
        ("type = \"modbus\"", "", "needs `type`"),
        ("url = \"tcp", "urll = \"tcp", "did you mean `url`?"),
        ("url = \"mqtt", "URL = \"mqtt", "did you mean `url`?"),
        ("outputs", "output", "did you mean `outputs`?"),
        ("holding:0", "holdign:0", "hold"),
        ("tags.parts = { address = \"holding:0\" }", "tags_file = \"absent.csv\"", "absent.csv"),
        ("[sources.plc]", "[source.plc]", "did you mean `sources`?"),
        ("[sources.plc]", "[sources]", "[sources.NAME]"),
        ("[sources.plc]", "[[sources]]", "single brackets"),
        ("[destinations.mes]", "[destination.mes]", "did you mean `destinations`?"),
        ("[destinations.mes]", "[destinations]", "[destinations.NAME]"),
        ("\"count\"", "count", "quotes"),
        ("\"count\"", "“count”", "straight quotes"),
        ("outputs =", "outputs\u{a0}=", "no-break space"),
        ("tags.parts", "tags.größe", "other characters"),
        (&whole(), "# nothing", "empty"),
        ("1883", "${PORT}", "`PORT` is not set"),
        ("[sources.plc]", "include = [\"absent.toml\"]\n[sources.plc]", "cannot read absent.toml"),
    ] {
        assert_one_error(&whole().replace(old, new), words);
    }
}

#[test]
fn a_key_in_the_wrong_table_says_where_it_belongs() {
    assert_one_error(&format!("eoio = true\n{}", whole()), "[agent]");
    assert_one_error(&format!("{}include = [\"plant.toml\"]", whole()), "top of the file");
}

#[test]
fn no_report_shows_a_secret() {
    for line in [
        "password = hunter2",
        "password = \"hunter2",
        "pasword = \"hunter2\"",
        "kennwort = \"hunter2\"",
        "kennwort = hunter2",
        "PASS = 'hunter2'",
        "password = [\"hunter2\"]",
        "password = \"hunter2\"\npassword = \"hunter2\"",
        "password = \"hunter2\"\npassword_file = \"absent\"",
        "password = \"\"\"\nhunter2\\q\"\"\"",
        "[destinations.other]\nurl = \"mqtt://user:hunter2@127.0.0.1\"",
        "[destinations.other]\nurl = \"wsx://127.0.0.1/mqtt?key=hunter2\"",
        "[destinations]\nother = { qos = 7, url = \"mqtt://127.0.0.1\", password = \"hunter2\" }",
        "ca_file = \"${HIDDEN}\"",
        "[sources.plc]\ntype = \"modbus\"\nurl = \"tcp://127.0.0.1\"\ntags.a.address = \"${HIDDEN}\"",
    ] {
        let report = try_load(&format!("{DESTINATION}{line}\n"), &[("HIDDEN", "hunter2")]).expect_err(line);
        let shown = format!("{report}{report:?}");
        assert!(shown.contains("line.toml:") && !shown.contains("hunter2"), "{line}\n{shown}");
    }
}

#[test]
fn a_report_shows_the_line_but_none_of_its_control_characters() {
    let report = try_load(&format!("{DESTINATION}qos = 3\n\"\\u001b[2J\" = 1\n"), &[]).unwrap_err().to_string();
    assert!(report.contains(" 4 │ qos = 3") && !report.contains('\x1b'), "{report}");
}

#[test]
fn a_flood_of_problems_is_cut_short() {
    let keys: String = (0..20_000).map(|number| format!("wrong{number} = 1\n")).collect();
    let report = try_load(&format!("{DESTINATION}{keys}"), &[]).unwrap_err();
    assert_eq!(report.errors(), 20_000);
    assert!(report.to_string().contains("and 19900 more"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_accepted_or_refused_with_a_reason(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..12usize, "[\\[\\]{}\"'=.,$ \r\n0-9a-zé€-]{0,3}"), 1..4),
    ) {
        let mut text = include_str!("../../../agents/press-1.toml").to_owned();
        for (at, length, insert) in edits {
            let start = text.floor_char_boundary(at.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + length), &insert);
        }
        if let Err(report) = try_load(&text, &[]) {
            prop_assert!(report.errors() > 0 && report.to_string().contains("line.toml"));
        }
    }
}
