//! What `check` and `test` make of sources of documents.

use super::{TESTED, agent, joins, load};

#[test]
fn each_mistake_is_named() {
    let part = "[notifications.a]\ndocuments = 'bench'\n";
    let join = |keys: &str| joins::parts(&format!("join.all = ['a', 'b']\n{keys}"));
    let cases = [
        ("validate = ['dok.a > 0']", TESTED.into(), "did you mean `doc`?"),
        ("party.key = 'file.stm'", TESTED.into(), "did you mean `stem`?"),
        ("encoding = 'klingon'", TESTED.into(), "the name of an encoding"),
        ("schemas.R = 'gone.json'", TESTED.into(), "cannot read"),
        ("schemas.R = 'remote.json'", TESTED.into(), "never fetched"),
        ("time = { from = 'doc.t', zone = 'Mars' }", TESTED.into(), "time zone"),
        ("disassemble = [{ format = 'xml', delimiter = ';' }]", TESTED.into(), "has no effect"),
        ("exactly_once.id = 'doc.id'", TESTED.into(), "only with a `history`"),
        ("errors_to = { to = 'erp', topic = 'e' }", TESTED.into(), "no destination `erp`"),
        ("schemas.Result = 'any.json'", TESTED.replace("'bench'", "'bench.Reslut'"), "did you mean `Result`?"),
        ("", TESTED.replace("'bench'", "'bnech'"), "did you mean `bench`?"),
        ("", format!("{TESTED}trigger = 'on_true'"), "is for tags"),
        ("", format!("{TESTED}outputs = ['topic']"), "no variable `topic`"),
        ("", part.into(), "sends its messages nowhere"),
        ("", format!("{part}[notifications.j]\njoin.only_one = ['a']\nsend.mes.topic = 'j'"), "no `activation`"),
        ("", join("outputs = ['a.m']"), "`a` has no `m`"),
        ("", join("keep = ['x']"), "no part of this join"),
        ("", joins::parts("join.all = ['a', 'x']"), "no notification `x`"),
    ];
    for (keys, rest, problem) in cases {
        let agent = agent("mqtt://127.0.0.1:1", keys, &rest);
        std::fs::write(agent.folder().join("remote.json"), r#"{"$ref": "result.json"}"#).unwrap();
        let report = load(&agent.file()).err().unwrap_or_default();
        assert!(report.contains(problem), "{keys} {rest}\n{report}");
    }
}

#[test]
fn a_users_test_fails_when_its_document_is_suspended() {
    let test = "[[tests]]\nname = 't'\nsteps = [{ documents = [{ from = 'bench', text = '{' }], expect = [] }]";
    let agent = agent("mqtt://127.0.0.1:1", "", &format!("{TESTED}{test}"));
    let ran = agent.ask("test");
    assert!(ran.status == 1 && ran.out.contains("not well-formed JSON"), "{ran:?}");
    agent.edit("expect = []", "set_aside = 1");
    agent.ask("test").ok();
}
