use std::time::Duration;

use plantpost::backlog::{Bundle, OnRetryFailure, Policy};
use plantpost::mqtt::{Protocol, Scheme, Signer};
use plantpost::sink::InDoubt;

use super::*;
use crate::support::Agent;
use crate::support::agent::Ran;

#[test]
fn every_destination_key_reaches_its_setting() {
    let agent = Agent::new(
        r#"
        [destinations.cloud]
        url = "wss://127.0.0.1:8443/mqtt"
        client_id = "line-7"
        username = "line"
        password_file = "password"
        ca_file = "ca.pem"
        cert_file = "cert.pem"
        key_file = "key.pem"
        alpn = ["mqtt"]
        keep_alive = "1m"
        status_topic = "line/status"
        in_doubt = "HOLD"
        max_queue_size = "2 MiB"
        resource_monitor = { command = ["./up", "-q"], every = "5s" }
        receipts = "line/receipts"
        receipt_timeout = "3s"
        sign.key_file = "sign.pem"

        [destinations.old]
        url = "mqtt://127.0.0.1"
        protocol = "3.1.1"
        "#,
    );
    let file = |name: &str| agent.folder().join(name);
    for name in ["password", "ca.pem", "cert.pem", "key.pem", "sign.pem"] {
        std::fs::write(file(name), "\u{feff} open sesame\r\n").unwrap();
    }
    let refusal = agent.ask("check").err;
    assert!(refusal.contains("does not hold a certificate") && refusal.contains("Ed25519 private key"), "{refusal}");
    let keys = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=line -keyout key.pem -out cert.pem \
                && cp cert.pem ca.pem && cp key.pem sign.pem";
    Ran::of(std::process::Command::new("sh").args(["-c", keys]).current_dir(agent.folder())).ok();
    let [cloud, old] = config::load(&agent.file()).unwrap().settings.delivery.destinations.try_into().unwrap();
    let (own, old_mqtt) = (super::mqtt_of(&cloud), super::mqtt_of(&old).connection);
    let (mqtt, monitor, receipts) = (own.connection, cloud.resource_monitor.unwrap(), cloud.receipts.unwrap());
    assert_eq!((mqtt.endpoint.scheme, mqtt.endpoint.port, mqtt.protocol), (Scheme::Wss, 8443, Protocol::V5));
    assert_eq!((mqtt.client_id.as_deref(), mqtt.username.as_deref()), (Some("line-7"), Some("line")));
    assert_eq!(mqtt.password.unwrap().expose(), " open sesame");
    assert_eq!(
        (mqtt.tls.ca_file, mqtt.tls.identity),
        (Some(file("ca.pem")), Some((file("cert.pem"), file("key.pem"))))
    );
    assert_eq!((mqtt.tls.alpn, mqtt.keep_alive.as_secs()), (vec!["mqtt".to_owned()], 60));
    assert_eq!((own.status_topic.as_deref(), cloud.in_doubt), (Some("line/status"), InDoubt::Hold));
    assert_eq!((cloud.max_queue_size, own.signer), (Some(2 << 20), Signer::read(&file("sign.pem")).ok()));
    assert_eq!((monitor.command.join(" "), monitor.every.as_secs()), ("./up -q".into(), 5));
    assert_eq!(monitor.directory, agent.folder());
    assert_eq!((receipts.topic.as_str(), receipts.timeout.as_secs()), ("line/receipts", 3));
    assert_eq!((old_mqtt.protocol, old_mqtt.endpoint.port, old.in_use), (Protocol::V311, 1883, false));
}

#[test]
fn a_destination_that_could_not_work_as_written_is_refused() {
    for (keys, words) in [
        ("ca_file = \"Cargo.toml\"", "mqtts://"),
        ("status_topic = \"line/#\"", "subscribers only"),
        ("status_topic = \"{agent}/status\"", "a fixed topic"),
        ("receipts = \"\"", "at least one character"),
        ("receipt_timeout = \"1s\"", "without `receipts`"),
        ("keep_alive = \"1500ms\"", "whole seconds"),
        ("qos = 3", "from 0 to 2"),
        ("protocol = \"3.1.1\"\npassword = \"x\"", "needs `username`"),
        ("protocol = \"3.1.1\"\nsign.key_file = \"Cargo.toml\"", "protocol = \"5\""),
        ("resource_monitor.command = \"ping -c1 mes\"", "then each argument"),
        ("[destinations.tls]\nurl = \"mqtts://127.0.0.1\"\ncert_file = \"Cargo.toml\"", "needs `key_file`"),
        ("client_id = \"a\"\n[destinations.twin]\nurl = \"mqtt://127.0.0.1\"\nclient_id = \"a\"", "`mes` has"),
    ] {
        assert_one_error(&format!("{DESTINATION}{keys}"), words);
    }
}

#[test]
fn receipts_lower_the_default_qos_to_1() {
    let qos = |keys: &str| {
        let settings = load(&format!("{SOURCE}{DESTINATION}{keys}{NOTIFICATION}eoio = true"));
        let tables = config::notification::explain(&settings.rules);
        let column =
            |table: &config::Explanation| table.columns.iter().position(|name| name.eq_ignore_ascii_case("qos"));
        tables.iter().find_map(|table| Some(table.rows[0][column(table)?].clone())).unwrap()
    };
    assert_eq!([qos(""), qos("receipts = \"r\""), qos("receipts = \"r\"\nqos = 2")], ["2", "1", "2"]);
}

#[test]
fn every_delivery_key_reaches_the_policy() {
    let keys = r#"
        max_retries = 3
        retry_interval = "2s"
        on_retry_failure = "suspend"
        suspend_on_error = true
        resend_failed = false
        lifetime = "1h"
        keep_failed = "1d"
        keep_expired = "5M"
        errors_to = "line/errors"
        bundle = { max_wait = "1s" }
    "#;
    let seconds = Duration::from_secs;
    let expected = Policy {
        max_retries: Some(3),
        retry_interval: seconds(2),
        on_retry_failure: Some(OnRetryFailure::Suspend),
        suspend_on_error: true,
        resend_failed: None,
        lifetime: Some(seconds(3_600)),
        keep_failed: Some(seconds(86_400)),
        keep_expired: Some(seconds(300)),
        errors_to: Some("line/errors".into()),
        bundle: Some(Bundle { max_messages: 100, max_wait: seconds(1) }),
    };
    assert_eq!(load(&(whole() + keys)).delivery.policies["count"], expected);
    assert_eq!(load(&whole()).delivery.policies["count"], Policy::DEFAULT);
}

#[test]
fn what_would_break_eoio_is_refused_however_eoio_is_set() {
    for (keys, words) in [
        ("on_retry_failure = \"fail\"", "cannot \"fail\""),
        ("lifetime = \"1h\"", "`lifetime`"),
        ("send.mes.qos = 0", "`qos = 0`"),
    ] {
        load(&(whole() + keys));
        assert_one_error(&format!("{}eoio = true\n{keys}", whole()), words);
        assert_one_error(&format!("agent.eoio = true\n{}{keys}", whole()), words);
    }
    assert_one_error(&format!("{SOURCE}{DESTINATION}qos = 0{NOTIFICATION}eoio = true"), "`qos = 0`");
}

#[test]
fn only_envelopes_are_bundled() {
    assert_one_error(&(whole() + "bundle = true\nsend.mes.payload = \"data\""), "only envelopes");
}
