//! An act touches the messages that it counted, wherever they have gone since, and no others.

use super::{Bench, assert_says, reload};
use crate::support::{Mosquitto, wait_until};

#[test]
fn a_delete_follows_messages_that_moved_within_the_queue_and_leaves_later_ones() {
    let mut broker = Mosquitto::stopped("");
    let bench = Bench::new(&broker.url(), "");
    let _agent = bench.agent.start();
    bench.agent.ask("pause row").ok();
    bench.give(5200, "bad", ("main", 5200));
    bench.give(2, "good", ("main", 5202));
    let question = bench.begin("delete", "--topic plant/bad", "To delete: 5200 messages");

    // Once the broker is there, held messages are moved out of the way of others.
    let first = || bench.agent.ask("queue list --json --limit 1").json_lines()[0]["position"].as_u64().unwrap();
    let before = first();
    broker.restart();
    wait_until("the messages to move", || first() > before + 5200);
    bench.give(1, "bad", ("main", 5203));
    let (status, said) = question.agree();
    assert!(status == 0 && said.contains("Deleted 5200 messages."), "{said}");
    assert_eq!(bench.column("main", "topic"), ["plant/good", "plant/good", "plant/bad"]);
}

#[test]
fn an_act_follows_failed_messages_that_were_resent() {
    for (verb, done, left) in [("delete", "Deleted 20 messages.", 0), ("reroute", "Rerouted 20 messages.", 20)] {
        let mut broker = Mosquitto::start();
        broker.deny(&["plant/bad"]);
        let bench = Bench::new(&broker.url(), "resend_failed = false");
        let agent = bench.agent.start();
        bench.give(20, "bad", ("failed", 20));
        bench.agent.ask("pause").ok();
        bench.agent.edit("plant/{kind}", "line/{kind}");
        reload(&agent);
        let question = bench.begin(verb, "--queue failed --all", "20 messages in the failed queue");
        bench.agent.ask("queue resubmit --all").ok();
        let (status, said) = question.agree();
        assert!(status == 0 && said.contains(done), "{said}");
        assert_eq!(bench.column("main", "topic"), vec!["line/bad"; left]);
    }
}

#[test]
fn each_message_that_was_delivered_first_is_named_and_its_copy_in_the_journal_stays() {
    for (journal, copies) in [("false", 0), ("'1h'", 8)] {
        let broker = Mosquitto::start();
        let bench = Bench::new(&broker.url(), &format!("[agent]\njournal = {journal}"));
        let _agent = bench.agent.start();
        bench.agent.ask("pause").ok();
        bench.give(8, "bad", ("main", 8));
        let uuids = bench.column("main", "uuid");
        let question = bench.begin("delete", "--all", "To delete: 8 messages");
        bench.agent.ask("resume").ok();
        bench.agent.wait_until_drained();

        let (status, said) = question.agree();
        assert_eq!(status, 1, "{said}");
        assert_says(&said, &["Deleted 0 messages.", "Too late for 8 messages", "delivered"]);
        assert_says(&said, &Vec::from_iter(uuids.iter().map(String::as_str)));
        assert_eq!(bench.agent.list("journal").len(), copies);
        assert_says(&bench.agent.ask("queue history").ok(), &["not done: delete --all in main"]);
    }
}

#[test]
fn the_repeat_of_a_retained_message_does_not_pass_for_the_one_that_was_counted() {
    let mut broker = Mosquitto::start();
    let bench = Bench::new(&broker.url(), "send.mes.retain = true");
    let _agent = bench.agent.start();
    bench.agent.ask("pause").ok();
    bench.give(1, "bad", ("main", 1));
    let question = bench.begin("delete", "--all", "To delete: 1 message");
    bench.agent.ask("resume").ok();
    bench.agent.wait_until_drained();
    bench.agent.ask("pause").ok();
    broker.restart();
    bench.wait_for("main", 1);

    let (status, said) = question.agree();
    assert!(status == 1 && said.contains("Too late for 1 message"), "{said}");
    assert_eq!(bench.agent.list("main").len(), 1);
}

#[test]
fn a_bad_filter_is_refused_and_a_good_one_is_shown() {
    let bench = Bench::offline("");
    let _agent = bench.agent.start();
    bench.give(2, "good", ("main", 2));
    for (filter, why) in [
        ("--topic plant/#/bad", "`#` the last"),
        ("--topic plant/go+", "a whole level"),
        ("--since 1h --before 2h", "no time is both"),
    ] {
        for command in ["delete", "list", "export"] {
            let ran = bench.agent.ask(&format!("queue {command} {filter}"));
            assert!(ran.status != 0 && ran.err.contains(why) && ran.out.is_empty(), "{ran:?}");
        }
    }
    let said = bench.agent.ask("queue delete --topic +/good --eoio=false").ok();
    assert_says(&said, &["Filter: --eoio=false --topic +/good", "Deleted 2 messages."]);
}
