//! The keys that say what becomes of a message that cannot be delivered.

use super::{IN_ORDER, Line, PARALLEL, numbers, text, with_destination_keys};
use crate::support::Mosquitto;

const DESTINATION: &str = "[destinations.mes]\nurl = 'URL'\n";

#[test]
fn a_denied_message_fails_at_once_is_reported_and_is_resent_by_itself() {
    let mut broker = Mosquitto::start();
    broker.deny(&["plant/level"]);
    let (levels, errors) = (broker.subscribe("plant/level"), broker.subscribe("errors"));
    let line =
        Line::new(&broker.url(), &format!("{DESTINATION}{PARALLEL}resend_failed = '300ms'\nerrors_to = 'errors'"));
    let _agent = line.start();
    let report = errors.wait_for(1).remove(0);
    assert!(
        report["data"]["outcome"] == "failed" && text(&report["data"]["reason"]).contains("not authorised"),
        "{report}"
    );
    line.agent
        .wait_for_status("two resends", |status| status["destinations"][0]["failed_attempts"].as_u64() >= Some(3));

    broker.deny(&[]);
    assert_eq!(levels.wait_for(1)[0]["uuid"], report["data"]["uuid"]);
    line.wait_for_queues(&[("main", 0), ("failed", 0)]);
    assert_eq!(errors.messages().len(), 1, "one message is reported once, however often it fails");
}

#[test]
fn retries_are_counted_while_the_broker_is_down_and_keep_failed_ends_the_wait() {
    let broker = Mosquitto::stopped("");
    let keys = "max_retries = 2\nretry_interval = '50ms'\nresend_failed = false";
    let line = Line::new(&broker.url(), &format!("{DESTINATION}{PARALLEL}{keys}"));
    let mut agent = line.start();
    line.count(1);
    line.wait_for_queues(&[("main", 0), ("failed", 2)]);
    assert_eq!(numbers(&line.agent.list("failed"), "/attempts"), [3, 3]);
    agent.terminate();
    line.agent.edit("resend_failed = false", "resend_failed = false\nkeep_failed = '10ms'");
    let _agent = line.start();
    line.wait_for_queues(&[("main", 0), ("failed", 0)]);
}

#[test]
fn a_message_past_its_lifetime_expires_and_can_be_resubmitted() {
    let mut broker = Mosquitto::stopped("");
    let line = Line::new(&broker.url(), &format!("{IN_ORDER}{PARALLEL}lifetime = '200ms'"));
    let mut agent = line.start();
    line.wait_for_queues(&[("main", 1), ("expired", 1)]);
    assert!(text(&line.agent.list("expired")[0]["last_error"]).contains("lifetime"));
    agent.terminate();

    line.agent.edit("lifetime = '200ms'", "");
    line.agent.ask("queue resubmit --queue expired --all").ok();
    broker.restart();
    let subscriber = broker.subscribe("plant/level");
    let _agent = line.start();
    assert_eq!(numbers(&subscriber.wait_for(1), "/data/n"), [0]);
}

#[test]
fn a_suspension_lasts_through_a_restart_until_the_resource_monitor_succeeds() {
    let mut broker = Mosquitto::start();
    broker.deny(&["plant/part"]);
    let (parts, levels) = (broker.subscribe("plant/part"), broker.subscribe("plant/level"));
    let monitor = "resource_monitor = { command = ['test', '-e', 'mended; or not'], every = '50ms' }";
    let line = Line::new(
        &broker.url(),
        &with_destination_keys(&format!("{IN_ORDER}suspend_on_error = true{PARALLEL}"), monitor),
    );
    let agent = line.start();
    line.wait_for_block("suspended");
    broker.deny(&[]);
    drop(agent);
    let _agent = line.start();
    line.count(2);
    levels.wait_for(3);
    assert_eq!((line.wait_for_block("suspended")["behind"].as_u64(), parts.messages().len()), (Some(2), 0));

    std::fs::write(line.agent.folder().join("mended; or not"), "").unwrap();
    assert_eq!(numbers(&parts.wait_for(3), "/seq"), [1, 2, 3]);
}

#[test]
fn the_journal_keeps_delivered_messages_for_its_time() {
    let broker = Mosquitto::start();
    let subscriber = broker.subscribe("plant/#");
    let line = Line::new(&broker.url(), &format!("[agent]\njournal = '1h'\n{IN_ORDER}"));
    let mut agent = line.start();
    line.count(1);
    line.wait_for_queues(&[("main", 0), ("journal", 2)]);
    let kept = line.agent.ask("queue export --queue journal").json_lines();
    let sent: Vec<_> = subscriber.wait_for_received(2).into_iter().map(|it| it.payload).collect();
    assert_eq!(kept.iter().map(|it| text(&it["payload"])).collect::<Vec<_>>(), sent);
    agent.terminate();
    line.agent.edit("'1h'", "'1ms'");
    let _agent = line.start();
    line.wait_for_queues(&[("journal", 0)]);
}

#[test]
fn an_older_retained_message_never_follows_a_newer_one() {
    let mut broker = Mosquitto::start();
    broker.deny(&["plant/level"]);
    let line = Line::new(&broker.url(), &format!("{DESTINATION}{PARALLEL}send.mes.retain = true"));
    let _agent = line.start();
    line.wait_for_queues(&[("failed", 1)]);
    broker.deny(&[]);
    line.count(1);
    line.agent.wait_until_drained();
    line.agent.ask("queue resubmit --all").ok();
    line.wait_for_queues(&[("main", 0), ("expired", 1)]);
    assert!(text(&line.agent.list("expired")[0]["last_error"]).contains("superseded"));
    assert_eq!(numbers(&broker.subscribe("plant/level").wait_for(1), "/data/n"), [1]);
}

/// Each change of `n` makes 20 messages of about 1 KB, so that 64 KiB soon fill.
fn bulky() -> String {
    let sends: String =
        (0..20).map(|index| format!("send.s{index} = {{ to = 'mes', topic = 'plant/bulk' }}\n")).collect();
    format!("[notifications.bulk]\noutputs = {{ n = 'n', fill = \"'{}'\" }}\n{sends}", "x".repeat(850))
}

#[test]
fn a_full_queue_drops_nothing_records_the_gap_and_resumes_by_itself() {
    let mut broker = Mosquitto::stopped("");
    let alarm = "[notifications.alarm]\ntrigger = 'on_true'\ncondition = 'n == 5'\npriority = 9\nsend.mes.topic = 'plant/alarm'";
    let line = Line::new(&broker.url(), &format!("[agent]\nmax_queue_size = '64KiB'\n{DESTINATION}{}{alarm}", bulky()));
    let mut agent = line.start();
    line.count(6);
    agent.wait_for_log("the queue is nearly full");
    let status = line.wait_for_queues(&[("main", 61)]);
    assert!(status["room"] == "nearly-full" && status["missed"].as_u64() > Some(0), "{status}");
    assert_eq!(
        line.agent.ask("queue list --json --notification alarm").json_lines().len(),
        1,
        "the last tenth is for it"
    );

    line.agent.ask("pause").ok();
    broker.restart();
    let subscriber = broker.subscribe("plant/bulk");
    line.agent.ask("resume").ok();
    let mut delivered = numbers(&subscriber.wait_for(80), "/data/n");
    delivered.sort_unstable();
    assert_eq!(delivered, [0, 1, 2, 6].map(|n| [n; 20]).concat(), "what stands when room returns is reported");
    agent.terminate();
    let history = line.agent.ask("queue history").ok();
    assert!(history.contains("gap began") && history.contains("gap ended"), "{history}");
}

#[test]
fn a_destinations_own_limit_drops_its_oldest_non_eoio_messages_and_counts_them() {
    let broker = Mosquitto::stopped("");
    let line =
        Line::new(&broker.url(), &with_destination_keys(&format!("{IN_ORDER}{}", bulky()), "max_queue_size = '64KiB'"));
    let _agent = line.start();
    line.count(5);
    let status = line.agent.wait_for_status("all to be made", |status| {
        status["destinations"][0]["dropped"].as_u64().unwrap() + status["queues"]["main"].as_u64().unwrap() == 126
    });
    assert!(status["destinations"][0]["dropped"].as_u64() > Some(50), "{status}");
    let oldest = line.agent.ask("queue show --json --eoio=false").json_lines().remove(0);
    assert!(text(&oldest["payload"]).contains(r#""n":2"#), "{oldest}");
    assert_eq!(line.agent.ask("queue list --json --eoio").json_lines().len(), 6);
}
