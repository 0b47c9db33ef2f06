//! Each transport and protocol version against Mosquitto, and each way in which logging in can fail.
//! One agent has a destination for each case.

use std::fmt::Write as _;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::certificates::Certificates;
use super::line::{receive, subscribed, wait_for_lines};
use crate::modbus::peer::Peer;
use crate::support::agent::Ran;
use crate::support::{Agent, Mosquitto, Process, free_port, wait_for, wait_for_port};

const PASSWORD: &str = "right-hunter2";
const LOOPBACK: &str = "subjectAltName=IP:127.0.0.1,DNS:localhost";
const PROTOCOLS: [&str; 2] = ["5", "3.1.1"];
const SCHEMES: [&str; 4] = ["mqtt", "mqtts", "ws", "wss"];
const SECURE: [&str; 2] = ["mqtts", "wss"];

struct Site {
    files: Certificates,
    listeners: String,
    ports: Vec<u16>,
    destinations: String,
    /// For each destination, what its problem must say.
    causes: Vec<&'static str>,
}

struct Running {
    agent: Agent,
    process: Process,
    _plc: Peer,
}

impl Site {
    fn new() -> Self {
        let files = Certificates::new();
        files.issue("good", "ca", 2, LOOPBACK);
        Ran::of(Command::new("mosquitto_passwd").args(["-c", "-b", &files.path("users"), "press", PASSWORD])).ok();
        files.openssl("version");
        let listeners = format!("password_file {}\n", files.path("users"));
        Self { files, listeners, ports: Vec::new(), destinations: String::new(), causes: Vec::new() }
    }

    /// Returns its URL. A WebSocket's has a token, which is a secret too.
    fn listen(&mut self, scheme: &str, certificate: &str, lines: &str) -> String {
        let (port, path) = (free_port(), self.files.path(certificate));
        let (mut lines, mut url) = (lines.to_owned(), format!("{scheme}://127.0.0.1:{port}"));
        if SECURE.contains(&scheme) {
            write!(lines, "\ncertfile {path}.crt\nkeyfile {path}.key\ncafile {}", self.files.path("ca.crt")).unwrap();
        }
        if scheme.starts_with("ws") {
            lines += "\nprotocol websockets\nsocket_domain ipv4";
            url += "/mqtt?token=hunter2";
        }
        writeln!(self.listeners, "listener {port} 127.0.0.1\n{lines}").unwrap();
        self.ports.push(port);
        url
    }

    fn trusting(&self, url: &str, ca: &str) -> String {
        let is_secure = SECURE.contains(&url.split(':').next().unwrap());
        if is_secure { format!("ca_file = '{}'\n", self.files.path(&format!("{ca}.crt"))) } else { String::new() }
    }

    fn identity(&self, name: &str) -> String {
        format!("cert_file = '{0}.crt'\nkey_file = '{0}.key'\n", self.files.path(name))
    }

    /// Adds a destination, named for its number, that sends to the topic of that name. An empty `cause` means success.
    fn case(&mut self, url: &str, keys: &str, cause: &'static str) -> String {
        let name = format!("d{:02}", self.causes.len());
        let table = format!("[destinations.{name}]\nurl = '{url}'\n{keys}");
        writeln!(self.destinations, "{table}\n[notifications.n.send.{name}]\ntopic = 'to/{name}'").unwrap();
        self.causes.push(cause);
        format!("to/{name}")
    }

    fn broker(&self) -> Mosquitto {
        let mut broker = Mosquitto::stopped(&self.listeners);
        std::fs::write(broker.path("acl"), "pattern readwrite #\npattern readwrite $plantpost/#\n").unwrap();
        broker.restart();
        self.ports.iter().for_each(|&port| wait_for_port(port));
        broker
    }

    /// The message has 200 KB, so that it spans TLS records and WebSocket frames.
    fn run(&self, variables: &[(&str, String)]) -> Running {
        let plc = Peer::start();
        let fillers: String = (0..50).map(|n| format!("f{n} = '\"{}\"', ", "x".repeat(4000))).collect();
        let agent = Agent::new(&format!(
            "sources.plc = {{ type = 'modbus', url = '{}', timeout = '20s', tags.a.address = 'holding:0' }}
            [notifications.n]
            outputs = {{ {fillers}a = 'a' }}
            {}",
            plc.url(),
            self.destinations
        ));
        let process =
            Process::start(agent.command("run").envs(variables.iter().cloned()).env("PLANTPOST_LOG", "trace"));
        process.wait_for_log("agent started");
        Running { agent, process, _plc: plc }
    }

    /// Each destination delivers, or names its cause in `status` and in the log. Nothing shows a secret.
    #[track_caller]
    fn assert_outcomes(&self, Running { agent, process, .. }: &Running) {
        for (number, cause) in self.causes.iter().enumerate() {
            let name = format!("d{number:02}");
            let found = wait_for(&name, || {
                let status = agent.status();
                let found = status["destinations"].as_array().unwrap().iter().find(|it| it["name"] == *name).unwrap();
                Some(found.clone()).filter(|found| found["delivered"] == 1 || found["problem"] != Value::Null)
            });
            println!("{name} {} {}", found["url"], found["problem"]);
            let problem = found["problem"].as_str().unwrap_or_default();
            assert!(cause.is_empty() == problem.is_empty() && problem.contains(cause), "expected {cause:?} of {found}");
            process.wait_for_log(problem);
        }
        let shown = ["status", "status --json", "queue list", "queue list --json", "check --explain", "check --json"];
        let key = std::fs::read_to_string(self.files.path("good.key")).unwrap();
        for text in shown.map(|words| format!("{:?}", agent.ask(words))).into_iter().chain([process.log()]) {
            let leak = text.lines().find(|line| line.contains("hunter2") || line.contains(key.lines().nth(1).unwrap()));
            assert_eq!(leak, None);
        }
    }

    fn assert_all(&self) {
        let _broker = self.broker();
        self.assert_outcomes(&self.run(&[]));
    }
}

fn login(protocol: &str, password: &str) -> String {
    format!("protocol = '{protocol}'\nusername = 'press'\npassword = '{password}'\n")
}

#[test]
fn each_transport_and_version_carries_a_message_from_the_agent_to_the_receiver() {
    let (mut site, mut cases) = (Site::new(), Vec::new());
    for scheme in SCHEMES {
        let url = site.listen(scheme, "good", "");
        for protocol in PROTOCOLS {
            let topic = site.case(&url, &(login(protocol, PASSWORD) + &site.trusting(&url, "ca")), "");
            cases.push((url.clone(), protocol, topic));
        }
    }
    let _broker = site.broker();
    let start = |(url, protocol, topic): &(String, &str, String)| {
        let output = site.files.path(&topic.replace('/', "-"));
        let mut command = receive(url, topic, output.as_ref());
        command.args(["--protocol", protocol, "--username", "press"]).env("PLANTPOST_PASSWORD", PASSWORD);
        (subscribed(command.env("SSL_CERT_FILE", site.files.path("ca.crt"))), output)
    };
    let receivers: Vec<_> = cases.iter().map(start).collect();
    let running = site.run(&[]);
    site.assert_outcomes(&running);
    for (receiver, output) in receivers {
        assert_eq!(wait_for_lines(output.as_ref(), 1)[0]["data"]["f49"], json!("x".repeat(4000)));
        assert!(!receiver.log().contains("hunter2"));
    }
}

#[test]
fn a_wrong_password_is_named_on_each_transport() {
    let mut site = Site::new();
    for scheme in SCHEMES {
        let url = site.listen(scheme, "good", "");
        for protocol in PROTOCOLS {
            let keys = login(protocol, "wrong-hunter2") + &site.trusting(&url, "ca");
            site.case(&url, &keys, "check `username` and `password`");
        }
    }
    site.assert_all();
}

#[test]
fn an_unknown_ca_a_wrong_host_name_and_an_expired_certificate_are_each_named() {
    let mut site = Site::new();
    site.files.issue("expired", "ca", 0, LOOPBACK);
    site.files.issue("misnamed", "ca", 2, "subjectAltName=DNS:broker.example");
    site.files.self_sign("other", "");
    site.files.issue("foreign", "other", 2, LOOPBACK);
    for scheme in SECURE {
        for (certificate, cause) in [
            ("foreign", "was issued by an unknown CA; set `ca_file`"),
            ("misnamed", "is for another host name: broker.example, not 127.0.0.1"),
            ("expired", "certificate expired at 2"),
        ] {
            let url = site.listen(scheme, certificate, "");
            for protocol in PROTOCOLS {
                site.case(&url, &(login(protocol, PASSWORD) + &site.trusting(&url, "ca")), cause);
            }
        }
    }
    // A certificate for 0 days is good until its second ends.
    std::thread::sleep(Duration::from_secs(1));
    site.assert_all();
}

#[test]
fn the_systems_roots_are_trusted_unless_ca_file_takes_their_place() {
    let mut site = Site::new();
    site.files.self_sign("other", "");
    let url = site.listen("mqtts", "good", "");
    site.case(&url, "", "");
    site.case(&url.replace("127.0.0.1", "localhost"), "", "");
    site.case(&url, &site.trusting(&url, "other"), "unknown CA");
    let _broker = site.broker();
    site.assert_outcomes(&site.run(&[("SSL_CERT_FILE", site.files.path("ca.crt"))]));
}

#[test]
fn a_client_certificate_logs_in_and_a_refused_one_is_named() {
    let mut site = Site::new();
    site.files.issue("plain", "ca", 2, "");
    site.files.self_sign("other", "");
    site.files.issue("foreign", "other", 2, LOOPBACK);
    for scheme in SECURE {
        let url = site.listen(scheme, "good", "require_certificate true\nuse_identity_as_username true");
        let ca = site.trusting(&url, "ca");
        site.case(&url, &(site.identity("good") + &ca), "");
        site.case(&url, &(site.identity("plain") + &ca), "");
        site.case(&url, &ca, "`cert_file`");
        site.case(&url, &(site.identity("foreign") + &ca), "`cert_file`");
    }
    site.assert_all();
}

#[test]
fn home_made_certificates_are_accepted_or_the_error_says_how_to_make_them() {
    let mut site = Site::new();
    site.files.issue("manual", "ca", 2, "");
    site.files.issue("nameless", "ca", 2, "basicConstraints=CA:FALSE");
    site.files.self_sign("authority", &format!("-addext {LOOPBACK}"));
    site.files.self_sign("own", &format!("-addext {LOOPBACK} -addext basicConstraints=critical,CA:FALSE"));
    for (certificate, ca, cause) in [
        ("manual", "ca", "subjectAltName"),
        ("nameless", "ca", "its common name does not count"),
        ("authority", "authority", "CA:FALSE"),
        ("own", "own", ""),
    ] {
        let url = site.listen("mqtts", certificate, "").replace("127.0.0.1", "localhost");
        site.case(&url, &site.trusting(&url, ca), cause);
    }
    site.assert_all();
}

#[test]
fn a_scheme_that_does_not_suit_the_port_points_at_the_url() {
    let mut site = Site::new();
    for served in SCHEMES {
        let url = site.listen(served, "good", "");
        for asked in SCHEMES.into_iter().filter(|asked| *asked != served) {
            let url = format!("{asked}://{}", url.split('/').nth(2).unwrap());
            site.case(&url, &site.trusting(&url, "ca"), "`url`");
        }
    }
    site.assert_all();
}

/// Mosquitto takes no notice of ALPN.
#[test]
fn alpn_names_are_offered() {
    let (mut site, port) = (Site::new(), free_port());
    let mut server = Command::new("stdbuf");
    server.args(["-oL", "openssl", "s_server", "-alpn", "mqtt", "-accept", &format!("127.0.0.1:{port}")]);
    let server =
        Process::start(server.args(["-cert", &site.files.path("good.crt"), "-key", &site.files.path("good.key")]));
    server.wait_for_line("ACCEPT");
    let url = format!("mqtts://127.0.0.1:{port}");
    site.case(&url, &(site.trusting(&url, "ca") + "alpn = ['x-amzn-mqtt-ca', 'mqtt']"), "");
    let _running = site.run(&[]);
    server.wait_for_line("advertised by the client: x-amzn-mqtt-ca, mqtt");
}

#[test]
fn a_key_that_cannot_be_used_is_named() {
    let files = Certificates::new();
    files.issue("good", "ca", 2, LOOPBACK);
    files.openssl("pkey -in good.key -aes256 -passout pass:hunter2 -out locked.key");
    for (key, cause) in [("ca.key", "is not the key of"), ("locked.key", "unencrypted"), ("good.crt", "private key")] {
        let mut command = receive("mqtts://127.0.0.1:1", "in", files.path("out").as_ref());
        command.args(["--ca-file", &files.path("ca.crt"), "--cert-file", &files.path("good.crt")]);
        let ran = Ran::of(command.args(["--key-file", &files.path(key)]));
        assert!(ran.status == 78 && ran.err.contains(cause) && ran.err.contains("--key-file"), "{ran:?}");
    }
}
