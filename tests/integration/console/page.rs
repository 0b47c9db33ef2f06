//! The page, as people use it.

use serde_json::json;

use super::browser::Browser;
use super::{Console, Line};

#[test]
fn an_operator_finds_the_blocked_message_skips_it_and_sees_the_queue_drain() {
    let mut line = Line::new("");
    let subscriber = line.broker.subscribe("plant/#");
    let _running = line.blocked(&["scrap", "second", "third"]);
    let console = Console::start(&[line.agent.folder()]);
    let browser = Browser::open(&console.operator.link());

    browser.wait_for_text("1 of 1 agent needs attention");
    assert!(!browser.evaluate("location.href").to_string().contains(&console.operator.token));
    browser.click("main", "Delivery to mes is blocked");
    browser.wait_for_text("2 messages behind it");
    browser.click("main", "Show message");
    browser.wait_for_text(r#""serial": "scrap""#);
    browser.click("dialog", "Skip");
    assert!(browser.wait_for_text("Skip 1 message?").contains("This touches 1 message in the main queue of line"));
    assert_eq!(browser.evaluate("document.querySelector('dialog [type=submit]').disabled"), true);
    browser.fill("reason", "a test part");
    browser.click("dialog", "Skip");

    browser.wait_for_text("1 message in the failed queue");
    assert!(!browser.wait_for_text("0 queued · 2 delivered").contains("blocked"));
    let serials =
        Vec::from_iter(subscriber.wait_for(2).into_iter().map(|mut message| message["data"]["serial"].take()));
    assert_eq!(serials, ["second", "third"]);
    browser.click("main", "History");
    assert!(browser.wait_for_text("a test part").contains("console (operator)"));

    line.broker.deny(&[]);
    browser.click("main", "Show them");
    browser.click("main", "Resubmit all");
    browser.fill("reason", "it was a real one");
    browser.click("dialog", "Resubmit");
    browser.wait_for_text("No messages.");
    assert_eq!(subscriber.wait_for(3)[2]["data"]["serial"], "scrap");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
fn an_operator_pauses_delivery_and_deletes_only_what_a_filter_matches() {
    let mut line = Line::new("");
    drop(line.blocked(&["first", "double", "third"]));
    let console = Console::start(&[line.agent.folder()]);
    let browser = Browser::open(&console.operator.link());
    browser.click("main", "line");
    browser.wait_for_text("The agent is stopped");
    browser.click("main", "Pause delivery");
    browser.fill("reason", "to tidy up");
    browser.click("dialog", "Pause");
    browser.wait_for_text("Messages wait in the main queue");

    browser.click("main", "Messages");
    browser.click("main", "Filter");
    browser.fill("topic", "+/double");
    browser.click("main", "Apply");
    browser.click("main", "Delete matches");
    browser.wait_for_text("Delete 1 message?");
    browser.fill("reason", "made twice");
    browser.click("dialog", "Delete");
    browser.wait_for_text("No message matches.");
    let topics = Vec::from_iter(line.agent.list("main").into_iter().map(|mut message| message["topic"].take()));
    assert_eq!(topics, ["plant/first", "plant/third"]);

    browser.click("main", "Resume");
    browser.click("dialog", "Resume");
    line.agent.wait_for_status("delivery to resume", |status| status["paused"] == false);
    assert_eq!(browser.errors(), json!([]));
}

#[test]
fn a_viewer_is_offered_no_action_and_markup_in_a_value_shows_as_text() {
    const MARKUP: &str = "<img src=x id=made><b id=made>A&amp;B";
    let mut line = Line::new("");
    let _running = line.blocked(&["scrap", MARKUP]);
    let console = Console::start(&[&line.agent.file()]);
    let browser = Browser::open(&format!("http://localhost:{}/", console.viewer.port));
    let is_inert = || browser.evaluate("document.getElementById('made') === null") == true;
    let buttons = || {
        browser
            .evaluate("[...document.querySelectorAll('main button, dialog button')].map(it => it.textContent).join()")
    };

    assert!(!browser.wait_for_text("Sign in").contains("blocked"));
    browser.fill("token", &console.viewer.token);
    browser.click("form", "Sign in");
    browser.click("main", "line");
    browser.click("main", "Values");
    browser.wait_for_text(MARKUP);
    assert!(is_inert());

    browser.click("main", "Messages");
    browser.wait_for_text(&format!("plant/{MARKUP}"));
    browser.click("tbody/tr[2]", "Show");
    browser.wait_for_text(&format!(r#""serial": "{MARKUP}""#));
    assert!(is_inert());
    assert_eq!(buttons(), "Show message,Filter,Refresh,Show,Show,Close");
    assert_eq!(browser.errors(), json!([]));

    drop(console);
    browser.wait_for_text("The console does not answer");
}
