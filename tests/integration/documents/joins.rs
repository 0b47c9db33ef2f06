//! The three joins, and their expiry.

use serde_json::{Value, json};

use super::{Rig, Seen};

/// Documents of the types `a`, `b` and `c` feed notifications of those names.
pub fn parts(join: &str) -> String {
    let part = |name| {
        format!("[notifications.{name}]\ndocuments = 'bench.{name}'\nactivation = 'doc.s'\noutputs = ['doc.n']\n")
    };
    let parts: String =
        ['a', 'b', 'c'].into_iter().filter(|name| join.contains(&format!("'{name}'"))).map(part).collect();
    format!("{parts}[notifications.record]\n{join}\nsend.mes.topic = 'record'")
}

pub const TYPED: &str = "document_type = 'doc.type'";

fn rig(join: &str) -> Rig {
    Rig::new(TYPED, &parts(join))
}

/// `a1` is a part `a` with the activation 1. Its `n` is its place in `words`, counted from `first`.
pub fn documents(first: usize, words: &str) -> String {
    let document = |(n, word): (usize, &str)| json!({"type": word[..1], "s": word[1..], "n": n});
    (first..).zip(words.split(' ')).map(document).collect::<Value>().to_string()
}

/// Each record's `n` of `a`, `b` and `c`.
fn records(seen: &Seen) -> Vec<String> {
    let part = |part: &Value| part["n"].as_u64().map_or("-".into(), |n| n.to_string());
    seen.data().as_array().unwrap().iter().map(|it| it.as_object().unwrap().values().map(part).collect()).collect()
}

#[test]
fn all_pairs_repeats_oldest_first_whether_they_come_together_or_apart() {
    const WORDS: &str = "a1 a1 a2 a1 b2 b1 b3 b1 a3 b1";
    let together = rig("join.all = ['a', 'b']").file(documents(0, WORDS));
    assert_eq!(records(&together), ["24", "05", "17", "86", "39"]);
    assert_eq!(together.field(0, "activation"), "2");
    let mut rig = rig("join.all = ['a', 'b']");
    let apart = WORDS.split(' ').enumerate().flat_map(|(n, word)| records(&rig.file(documents(n, word))));
    assert_eq!(apart.collect::<Vec<_>>(), records(&together));
}

#[test]
fn parts_that_wait_too_long_expire_and_pair_with_nothing() {
    let mut rig = rig("join = { all = ['a', 'b'], expire_after = '1m' }");
    rig.file(documents(0, "a1 a2"));
    rig.now.wall += std::time::Duration::from_secs(86_400);
    rig.wait(59).is(0, &[]);
    rig.file(documents(2, "b1")).is(1, &[]);
    rig.wait(1).is(0, &["`expire_after`"]);
    rig.file(documents(3, "b2")).is(0, &[]);
}

#[test]
fn never_means_never() {
    let mut rig = rig("join = { all = ['a', 'b'], expire_after = 'never' }");
    rig.file(documents(0, "a1"));
    rig.wait(1_000_000_000).is(0, &[]);
    rig.file(documents(1, "b1")).is(1, &[]);
}

#[test]
fn on_expire_send_makes_one_record_of_the_parts_that_came() {
    let mut rig = rig("join = { all = ['a', 'b', 'c'], expire_after = '1m', on_expire = 'send' }");
    rig.file(documents(0, "c1"));
    rig.wait(30);
    rig.file(documents(1, "a1"));
    let partial = rig.wait(30);
    assert_eq!((records(&partial), partial.field(0, "quality")), (vec!["1-0".into()], json!({"b": "BadNoData"})));
    rig.wait(600).is(0, &[]);
}

#[test]
fn a_kept_part_serves_each_retest_until_it_expires_or_a_newer_one_comes() {
    let mut rig = rig("join = { all = ['a', 'b'], expire_after = '1m' }\nkeep = ['a']");
    assert_eq!(records(&rig.file(documents(0, "b1 b1 b1 b1"))), [""; 0]);
    assert_eq!(records(&rig.file(documents(4, "a1"))), ["40", "41", "42", "43"]);
    assert_eq!(records(&rig.file(documents(5, "b1 a1 b1 b1"))), ["45", "67", "68"]);
    rig.wait(60).is(0, &[]);
    rig.file(documents(9, "b1")).is(0, &[]);
}

#[test]
fn any_fires_for_each() {
    assert_eq!(records(&rig("join.any = ['a', 'b']").file(documents(0, "a1 b1 a1"))), ["0-", "-1", "2-"]);
}

#[test]
fn only_one_fires_for_the_first_and_again_after_expiry() {
    let mut rig = rig("join = { only_one = ['a', 'b'], expire_after = '1m' }");
    assert_eq!(records(&rig.file(documents(0, "b1 a1 a2 b1"))), ["-0", "2-"]);
    rig.wait(59);
    rig.file(documents(4, "a1")).is(0, &[]);
    rig.wait(1);
    assert_eq!(records(&rig.file(documents(5, "a1 b1"))), ["5-"]);
}

#[test]
fn activations_are_compared_as_text_and_a_part_without_one_is_suspended() {
    let mut rig = rig("join.all = ['a', 'b']");
    let parts = json!([{"type": "a", "s": 7}, {"type": "b", "s": "07"}, {"type": "b", "s": "7"}, {"type": "a", "s": null}, {"type": "a", "s": ""}]);
    rig.file(parts.to_string()).is(1, &["null or empty", "null or empty"]);
}
