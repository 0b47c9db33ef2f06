//! The Prometheus endpoint.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;

use super::Line;
use crate::support::http;
use crate::support::{free_port, wait_for, wait_until};

fn line(port: u16) -> Line {
    Line::new(&format!("metrics = '127.0.0.1:{port}'"))
}

#[track_caller]
fn scrape(port: u16, holding: &str) -> String {
    let text = || Some(http::request(port, "GET /metrics", &[], "").ok()?.body);
    wait_for(holding, || text().filter(|text| text.contains(holding)))
}

fn metrics_named(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("plantpost_")).collect()
}

#[test]
fn metrics_follow_a_blockage_and_its_end_while_another_scraper_dawdles() {
    let port = free_port();
    let mut line = line(port);
    let _running = line.blocked(&["scrap", "second"]);
    let mut dawdler = TcpStream::connect(("127.0.0.1", port)).unwrap();
    dawdler.write_all(b"GET /metrics HTTP/1.1\r\nhost: localhost\r\n\r\nGET /met").unwrap();

    let text = scrape(port, r#"plantpost_blocked{agent="line",destination="mes"} 1"#);
    assert!(text.contains(r#"plantpost_queue_messages{agent="line",queue="main"} 2"#), "{text}");
    assert!(text.contains(r#"plantpost_source_connected{agent="line",source="plc"} 1"#), "{text}");
    assert!(!text.contains(r#"plantpost_failed_attempts_total{agent="line",destination="mes"} 0"#), "{text}");
    assert!(!text.contains(r#"plantpost_commit_seconds_count{agent="line"} 0"#) && text.ends_with("# EOF\n"), "{text}");

    line.agent.ask("queue skip").ok();
    let text = scrape(port, r#"plantpost_delivered_messages_total{agent="line",destination="mes"} 1"#);
    assert!(text.contains(r#"plantpost_blocked{agent="line",destination="mes"} 0"#), "{text}");
    assert!(text.contains(r#"plantpost_queue_messages{agent="line",queue="failed"} 1"#), "{text}");
}

#[test]
fn every_metric_that_the_alerts_name_exists_and_the_manual_lists_exactly_those_that_do() {
    let port = free_port();
    let line = line(port);
    let _running = line.agent.start();
    let text = scrape(port, "plantpost_source_poll_seconds{");
    let samples = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#'))).join("\n");
    let (served, in_alerts) = (metrics_named(&samples), metrics_named(include_str!("../../../config/alerts.yml")));
    assert!(in_alerts.len() > 10 && in_alerts.is_subset(&served), "{:?}", in_alerts.difference(&served));
    assert_eq!(metrics_named(include_str!("../../../docs/metrics.md")), served);
}

#[test]
fn an_address_without_a_host_or_a_port_is_a_config_error() {
    let line = Line::new("metrics = 9464");
    for (old, new) in [("9464", "9464"), ("9464", "':9464'"), ("':9464'", "'127.0.0.1'"), ("'127.0.0.1'", "true")] {
        line.agent.edit(&format!("metrics = {old}"), &format!("metrics = {new}"));
        let ran = line.agent.ask("check");
        assert!(ran.status == 78 && ran.err.contains("`metrics` must be an IP address and a port"), "{ran:?}");
    }
}

#[test]
fn a_taken_address_stops_no_recording_and_a_reload_moves_or_ends_the_endpoint() {
    let (first, second) = (free_port(), free_port());
    let (taken, line) = (TcpListener::bind(("127.0.0.1", first)).unwrap(), line(first));
    let (subscriber, running) = (line.broker.subscribe("plant/#"), line.agent.start());
    running.wait_for_log(&format!("metrics cannot be served on 127.0.0.1:{first}: Address already in use"));
    subscriber.wait_for(1);
    drop(taken);
    scrape(first, "# EOF");

    let is_closed = |port| TcpStream::connect(("127.0.0.1", port)).is_err();
    line.agent.edit(&format!("127.0.0.1:{first}"), &format!("localhost:{second}"));
    running.signal(Signal::HUP);
    scrape(second, "# EOF");
    assert!(is_closed(first));
    line.agent.edit(&format!("'localhost:{second}'"), "false");
    running.signal(Signal::HUP);
    wait_until("the endpoint to close", || is_closed(second));
    assert_eq!(running.log().matches("cannot be served").count(), 1);
}

#[test]
fn source_problems_and_troubled_notifications_have_an_alert() {
    let rules = include_str!("../../../config/alerts.yml").lines().filter(|line| line.trim().starts_with("expr:"));
    let watched = BTreeSet::from_iter(rules.flat_map(metrics_named));
    for metric in ["plantpost_source_problems", "plantpost_troubled_notifications", "plantpost_held_notifications"] {
        assert!(watched.contains(metric), "no rule watches {metric}");
    }
}
