use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ring::digest::{SHA256, digest};
use serde_json::json;

use super::peer::Server;
use super::rig::{OPEN, Rig, tags};
use crate::support::{Agent, wait_until};

const PASSWORD: &str = "username = \"line\"\npassword = \"sésame\"";

pub fn fingerprint(certificate: &Path) -> String {
    let bytes = std::fs::read(certificate).unwrap();
    digest(&SHA256, &bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}

pub fn secured(policies: &[&str]) -> Server {
    Server::start(json!({ "policies": policies, "variables": { "count": ["Int32", 1] } }))
}

/// What `trust` prints after accepting this certificate.
#[track_caller]
pub fn trust(rig: &Rig, certificate: &Path) -> String {
    rig.agent.ask(&format!("trust plc --fingerprint {}", fingerprint(certificate))).ok()
}

#[test]
fn an_unknown_server_is_refused_until_it_is_trusted_and_restarts_keep_one_certificate_and_one_session() {
    let mut server = secured(&["NoSecurity", "Basic256Sha256_SignAndEncrypt", "Aes256Sha256RsaPss_SignAndEncrypt"]);
    server.order(json!(["shorten_keys", 2000]));
    let rig = Rig::new(server.port, PASSWORD, &tags(&["count"]));
    let mut agent = rig.agent.start();
    assert!(rig.wait_for_problem("plantpost refused the server").contains("plantpost trust"));

    let unasked = rig.agent.ask("trust plc");
    assert!(unasked.status == 1 && unasked.out.contains("urn:example:server") && unasked.err.contains("--fingerprint"));
    assert_eq!(rig.agent.ask(&format!("trust --fingerprint {}", fingerprint(&server.path("user.der")))).status, 1);
    assert_eq!(server.fact("logins"), json!([]));

    trust(&rig, &server.path("server.der"));
    rig.wait_for("count", 1);
    assert!(agent.wait_for_log("connected to opc").contains("Aes256"));
    let key = rig.agent.folder().join("line.state/opcua/client.key");
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o077, 0);

    wait_until("two renewals of the keys", || server.fact("renewals").as_u64() >= Some(2));
    server.set("count", 2);
    rig.wait_for("count", 2);
    assert_eq!(agent.log().matches("connected to opc").count(), 1);

    for count in 3..6 {
        drop(agent);
        server.set("count", count);
        agent = rig.agent.start();
        rig.wait_for("count", count);
    }
    assert_eq!([server.fact("sessions"), server.fact("subscriptions"), server.fact("clients")], [1, 1, 1]);
    agent.terminate();
    assert_eq!(server.fact("sessions"), 0);
    assert!(!agent.log().contains("sésame"));

    server.options["certificate"] = json!("expired");
    server.options["days"] = json!([-30, -1]);
    server.restart();
    let _agent = rig.agent.start();
    rig.wait_for_problem("is not the one that was trusted");
    assert!(trust(&rig, &server.path("expired.der")).contains("plantpost refused the server: its certificate expired"));
    assert!(rig.wait_for_problem("expired at").contains("check_certificate_dates"));
    assert_eq!(server.fact("logins"), json!([]));
}

#[test]
fn every_policy_and_kind_of_user_gets_in_and_each_refusal_names_its_side() {
    let policies = ["Aes256Sha256RsaPss", "Basic256Sha256", "Aes128Sha256RsaOaep"];
    let mut offered = policies.map(|policy| format!("{policy}_SignAndEncrypt")).to_vec();
    offered.extend(["Basic256Sha256_Sign".into(), "NoSecurity".into()]);
    let server = Server::start(json!({ "policies": offered, "bits": 3072, "days": [1, 30] }));
    let curve = Vec::from_iter(0..40_000);
    server.order(json!(["add", "curve", "Int32", curve]));
    let rig = Rig::new(server.port, "# LINES", &tags(&["curve"]));
    let original = std::fs::read_to_string(rig.agent.file()).unwrap();
    let with = |lines: &str| {
        rig.agent.rewrite(&original.replace("# LINES", &format!("check_certificate_dates = false\n{lines}")));
        trust(&rig, &server.path("server.der"))
    };
    assert!(
        trust(&rig, &server.path("server.der"))
            .contains("plantpost refused the server: its certificate is not valid until")
    );

    let by_certificate =
        format!("user_cert_file = {:?}\nuser_key_file = {:?}", server.path("user.der"), server.path("user.key"));
    for (security, user, seen, login) in [
        ("security = \"Aes256Sha256RsaPss\"", "", "(Aes256-Sha256-RsaPss, SignAndEncrypt)", "anonymous"),
        ("security = \"Basic256Sha256\"", &*by_certificate, "(Basic256Sha256, SignAndEncrypt)", "certificate"),
        ("security = \"Aes128Sha256RsaOaep\"", PASSWORD, "(Aes128-Sha256-RsaOaep, SignAndEncrypt)", "line"),
        ("encrypt = false", PASSWORD, "(Basic256Sha256, Sign)", "line"),
        (OPEN, PASSWORD, "(none)", "line"),
    ] {
        let said = with(&format!("{security}\n{user}"));
        assert!(said.contains(&format!("lets the agent in {seen}")), "{said}");
        assert_eq!(server.fact("logins").as_array().unwrap().last().unwrap(), login);
    }

    // An answer of several encrypted chunks.
    with("");
    let found = rig.agent.ask("browse --json --depth 1").json_lines();
    assert!(found.iter().any(|node| node["value"] == json!(curve)));

    let said = with("username = \"line\"\npassword = \"wrong one\"");
    assert!(said.contains("the server refused the log-in") && !said.contains("wrong one"), "{said}");
    server.order(json!(["refuse_clients", "BadCertificateUntrusted"]));
    let said = with("");
    assert!(
        said.contains("the server refused plantpost's client certificate") && said.contains("client.der (SHA-1"),
        "{said}"
    );
    server.order(json!(["refuse_clients", "BadCertificateTimeInvalid"]));
    assert!(with("").contains("set the server's clock"));
    server.wait_for_fact("sessions", 0);

    // Root hands what it makes to the folder's owner. Anyone else makes files of their own.
    let state = rig.agent.folder().join("line.state");
    std::fs::remove_dir_all(&state).unwrap();
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(rig.agent.folder(), Some(65534), Some(65534)).unwrap();
    }
    with("");
    for path in ["", "opcua", "opcua/client.key", "opcua/client.der", "opcua/plc.server.der"] {
        assert_eq!(state.join(path).metadata().unwrap().uid(), rig.agent.folder().metadata().unwrap().uid(), "{path}");
    }
}

#[test]
fn neither_an_open_connection_nor_a_clear_password_is_used_unless_the_file_says_so() {
    let server = secured(&["NoSecurity"]);
    let rig = Rig::new(server.port, PASSWORD, &tags(&["count"]));
    let agent = rig.agent.start();
    rig.wait_for_problem("It takes security = \"none\"");
    drop(agent);
    rig.agent.edit(PASSWORD, &format!("{PASSWORD}\n{OPEN}"));
    let agent = rig.agent.start();
    rig.wait_for_problem("allow_clear_password");
    assert_eq!(server.fact("logins"), json!([]));
    drop(agent);
    rig.agent.edit(OPEN, &format!("{OPEN}\nallow_clear_password = true"));
    let _agent = rig.agent.start();
    rig.wait_for("count", 1);
}

const SECURE: &str = "Basic256Sha256_SignAndEncrypt";

/// What `trust` prints for a source with these lines.
#[track_caller]
fn admission(server: &Server, lines: &str) -> String {
    let agent =
        Agent::new(&format!("[sources.plc]\ntype = 'opcua'\nurl = '{}'\ntimeout = '60s'\n{lines}", server.url()));
    agent.ask(&format!("trust --fingerprint {}", fingerprint(&server.path("server.der")))).ok()
}

#[track_caller]
fn assert_admitted(server: &Server, lines: &str) {
    let said = admission(server, lines);
    assert!(said.contains("lets the agent in"), "{lines}: {said}");
}

/// The peer's user certificate, as the client's own. That also saves making a key.
fn own_certificate(server: &Server, file: &str) -> String {
    format!("cert_file = {:?}\nkey_file = {:?}\n", server.path(file), server.path("user.key"))
}

#[test]
fn certificates_that_spell_out_a_default_are_hashed_signed_and_sent_as_they_are() {
    let server = secured(&[SECURE]);
    server.order(json!(["spell_out_critical"]));
    server.order(json!(["watch_certificates"]));
    assert_admitted(&server, PASSWORD);
    let user = format!("user_cert_file = {:?}\nuser_key_file = {:?}", server.path("user.der"), server.path("user.key"));
    assert_admitted(&server, &(own_certificate(&server, "user.der") + &user));
    let bytes = std::fs::read(server.path("user.der")).unwrap();
    assert!(bytes.windows(6).any(|window| window == [0x55, 0x1d, 0x11, 1, 1, 0]));
    assert_eq!(server.order(json!(["certificates_shown"])), json!({ "channel": bytes, "session": bytes }));
    assert_eq!(server.fact("logins"), json!(["line", "certificate"]));
}

#[test]
fn the_whole_chain_of_a_client_certificate_is_shown_to_a_server_that_takes_one() {
    let server = secured(&[SECURE]);
    let chain = ["user.der", "server.der"].map(|file| std::fs::read(server.path(file)).unwrap());
    let pem =
        |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
    std::fs::write(server.path("chain.pem"), chain.each_ref().map(pem).concat()).unwrap();
    let chain = chain.concat();
    std::fs::write(server.path("chain.der"), &chain).unwrap();

    // As long as asyncua validates certificates, it fails on a chain.
    assert_admitted(&server, &own_certificate(&server, "chain.pem"));
    server.order(json!(["watch_certificates"]));
    for file in ["chain.pem", "chain.der"] {
        assert_admitted(&server, &own_certificate(&server, file));
        assert!(server.order(json!(["certificates_shown"])) == json!({ "channel": chain, "session": chain }), "{file}");
    }
}

#[test]
fn no_password_goes_to_a_session_that_contradicts_what_the_server_showed_before() {
    let server = secured(&[SECURE, "Aes256Sha256RsaPss_SignAndEncrypt"]);
    let lines = own_certificate(&server, "user.der") + PASSWORD;
    let mut missed = Vec::new();
    for (fault, words) in
        [("hide the last endpoint", "endpoints"), ("another certificate", "certificate"), ("a short nonce", "nonce")]
    {
        server.order(json!(["alter", fault]));
        let said = admission(&server, &lines);
        if !said.split_once("plantpost refused the server").is_some_and(|(_, why)| why.contains(words)) {
            missed.push(fault);
        }
    }
    assert_eq!(missed, [""; 0]);
    assert_eq!([server.fact("logins"), server.fact("sessions")], [json!([]), json!(0)]);
    for harmless in ["a chain", "no endpoints", "bare endpoints"] {
        server.order(json!(["alter", harmless]));
        assert_admitted(&server, &lines);
    }
}

#[test]
fn a_deprecated_policy_is_not_all_that_guards_a_password_unless_the_file_says_so() {
    let server = secured(&["NoSecurity", "Basic256Sha256_Sign", SECURE]);
    server.order(json!(["encrypt_passwords_with", "Basic128Rsa15"]));
    let lines = PASSWORD;
    for readable in [OPEN, "encrypt = false"] {
        let agent =
            Agent::new(&format!("[sources.plc]\ntype = 'opcua'\nurl = '{}'\n{lines}\n{readable}", server.url()));
        let ran = agent.ask(&format!("trust --fingerprint {}", fingerprint(&server.path("server.der"))));
        assert!(ran.err.contains("Basic128Rsa15") && ran.err.contains("allow_clear_password"), "{ran:#?}");
    }
    assert_eq!(server.fact("logins"), json!([]));
    assert_admitted(&server, &format!("{lines}\n{OPEN}\nallow_clear_password = true"));
    assert_admitted(&server, lines);
}

#[test]
fn every_command_waits_for_a_slow_handshake_with_default_settings() {
    let server = secured(&[SECURE]);
    let rig = Rig::new(server.port, &own_certificate(&server, "user.der"), &tags(&["count"]));
    trust(&rig, &server.path("server.der"));
    rig.agent.edit("timeout = \"60s\"", "");
    server.order(json!(["slow_down", 5.5, 0]));
    let _agent = rig.agent.start();
    let agent = &rig.agent;
    std::thread::scope(|scope| {
        for (command, words) in [("read", "Good"), ("browse --depth 1", "count"), ("trust", "lets the agent in")] {
            scope.spawn(move || assert!(agent.ask(command).ok().contains(words), "{command}"));
        }
    });
    assert_eq!(rig.subscriber.wait_for(1)[0]["data"]["count"], 1);
}

#[test]
fn a_slow_renewal_of_the_keys_does_not_drop_the_link() {
    let server = secured(&[SECURE]);
    let rig = Rig::new(server.port, &own_certificate(&server, "user.der"), &tags(&["count"]));
    trust(&rig, &server.path("server.der"));
    rig.agent.edit("60s", "3s");
    server.order(json!(["shorten_keys", 4000]));
    // Longer than the keys last, and than a subscription may be silent.
    server.order(json!(["slow_down", 0, 9]));
    let agent = rig.start();
    wait_until("a renewal of the keys", || server.fact("renewals") != 0);
    server.order(json!(["slow_down", 0, 0]));
    server.set("count", 2);
    rig.wait_for("count", 2);
    assert_eq!(agent.log().matches("connected to opc").count(), 1, "{}", agent.log());
    assert_eq!(rig.health()["gaps"], 0);
}
