//! What the page shows before an act, and what it says after one.

use super::Console;
use super::browser::Browser;
use crate::acts::outcomes::lose_the_answer_to;
use crate::acts::{Bench, assert_says, reload};
use crate::support::Mosquitto;

fn open_messages(bench: &Bench) -> (Browser, Console) {
    let console = Console::start(&[&bench.agent.file()]);
    let browser = Browser::open(&console.operator.link());
    browser.click("main", "line");
    browser.click("main", "Messages");
    (browser, console)
}

/// Takes the place of what the field holds. Typing a date would depend on the browser's language.
fn set(browser: &Browser, name: &str, text: &str) {
    let field = format!("document.querySelector('[name={name}]')");
    browser.evaluate(&format!("({field}.value = '{text}', {field}.dispatchEvent(new Event('input')))"));
}

fn confirm(browser: &Browser, verb: &str) {
    browser.fill("reason", "a test");
    browser.click("dialog", verb);
}

#[test]
fn a_filter_that_is_bad_or_not_applied_offers_no_act_and_the_one_in_force_is_shown() {
    let bench = Bench::offline("");
    let _agent = bench.agent.start();
    bench.give(2, "good", ("main", 2));
    bench.give(1, "bad", ("main", 3));
    let (browser, _console) = open_messages(&bench);
    let offers_delete =
        || browser.evaluate("[...document.querySelectorAll('main .danger')].some(it => !it.disabled)") == true;
    browser.wait_for_text("Delete all");
    browser.click("main", "Filter");

    for (name, text, why) in [("since", "20277-01-01T00:00", "is not a time"), ("topic", "plant/#/bad", "the last")] {
        set(&browser, name, text);
        browser.click("main", "Apply");
        browser.wait_for_text(why);
        assert!(!offers_delete());
        set(&browser, name, "");
    }
    set(&browser, "topic", "plant/good");
    browser.click("main", "Apply");
    browser.wait_for_text("Delete matches");
    set(&browser, "topic", "plant/bad");
    browser.wait_for_text("The filter was changed and not applied");
    assert!(!offers_delete());

    browser.click("main", "Apply");
    browser.click("main", "Delete matches");
    assert_says(&browser.wait_for_text("Delete 1 message?"), &["Filter: --topic plant/bad"]);
    confirm(&browser, "Delete");
    browser.wait_for_text("Deleted 1 message.");
    assert_eq!(bench.column("main", "topic"), ["plant/good"; 2]);
}

#[test]
fn an_act_follows_what_it_counted_and_names_what_it_was_too_late_for() {
    let broker = Mosquitto::start();
    let bench = Bench::new(&broker.url(), "");
    let _agent = bench.agent.start();
    bench.agent.ask("pause").ok();
    bench.give(3, "moved", ("main", 3));
    bench.give(2, "sent", ("main", 5));
    let sent = bench.column("main", "uuid").split_off(3);
    let (browser, _console) = open_messages(&bench);
    browser.click("main", "Delete all");
    browser.wait_for_text("Delete 5 messages?");

    bench.agent.ask("queue skip --topic plant/moved").ok();
    bench.agent.ask("resume").ok();
    bench.agent.wait_until_drained();
    confirm(&browser, "Delete");
    assert_says(&browser.wait_for_text("Deleted 3 messages."), &["Too late for 2 messages"]);
    sent.iter().for_each(|uuid| _ = browser.wait_for_text(uuid));
    assert_eq!(bench.agent.list("failed").len(), 0);
}

#[test]
fn a_reroute_waits_for_the_reload_and_shows_both_routes() {
    let bench = Bench::offline("eoio = true");
    let agent = bench.agent.start();
    bench.give(2, "part", ("main", 2));
    bench.agent.edit("'plant/{kind}'", "'line/{kind}'\neoio_group = 'rows'");
    let (browser, _console) = open_messages(&bench);
    browser.click("main", "Reroute all");
    browser.wait_for_text("has changed since the agent loaded it");
    browser.click("dialog", "Cancel");

    reload(&agent);
    browser.click("main", "Reroute all");
    let preview = browser.wait_for_text("Reroute 2 messages?");
    assert_says(&preview, &["mes: plant/part, QoS 2, EOIO", "mes: line/part, QoS 2, EOIO group rows", "order changes"]);
    confirm(&browser, "Reroute");
    browser.wait_for_text("Rerouted 2 messages.");
}

#[test]
fn a_file_that_fails_again_and_a_resume_that_frees_nothing_are_no_success() {
    let bench = Bench::offline("");
    let _agent = bench.agent.start();
    bench.give(1, "odd", ("suspended", 1));
    bench.agent.ask("pause").ok();
    bench.agent.ask("pause row").ok();
    let (browser, _console) = open_messages(&bench);
    browser.click("main", "Show them");
    browser.click("main", "Resubmit all");
    confirm(&browser, "Resubmit");
    assert_says(&browser.wait_for_text("Resubmitted 1"), &["Failed again: 1"]);
    browser.click("dialog", "Close");

    browser.click("section[contains(., 'Delivery of row is held')]", "Resume");
    browser.click("dialog", "Resume");
    browser.wait_for_text("all delivery is paused");
}

#[test]
fn without_an_answer_the_page_says_that_the_outcome_is_not_known() {
    let bench = Bench::offline("");
    let _agent = bench.agent.start();
    bench.give(4, "part", ("main", 4));
    lose_the_answer_to(&bench, "author");
    let (browser, _console) = open_messages(&bench);
    browser.click("main", "Delete all");
    confirm(&browser, "Delete");
    assert!(!browser.wait_for_text("The outcome is not known for 4 messages").contains("Deleted 0"));
    assert_eq!(bench.agent.list("main").len(), 0);
}
