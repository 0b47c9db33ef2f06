//! What stands around an agent must not hold it up: a dead address, a log that nobody reads, other clients.

use std::io::{BufRead as _, BufReader, Write as _};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use super::{IN_ORDER, Line};
use crate::modbus::peer::Peer;
use crate::opcua::peer::Server;
use crate::support::link::Shape;
use crate::support::{Agent, Link, Mosquitto, Process, wait_for, wait_until};

/// One port, on which 127.0.0.2 leads to a server and 127.0.0.1 never answers.
struct TwoAddresses {
    link: Link,
    _dead: (TcpListener, Vec<TcpStream>),
}

impl TwoAddresses {
    /// The first address takes connections, and says nothing.
    fn mute_first(server: u16) -> Self {
        let link = Link::shaped(server, Shape { host: "127.0.0.2", ..Shape::default() });
        Self { _dead: (TcpListener::bind(("127.0.0.1", link.port)).unwrap(), Vec::new()), link }
    }

    /// A listener whose backlog is full ignores attempts to connect, as a dead host does.
    fn dead_first(server: u16) -> Self {
        let Self { link, _dead: (listener, _) } = Self::mute_first(server);
        rustix::net::listen(&listener, 0).unwrap();
        let connect = || TcpStream::connect_timeout(&listener.local_addr().unwrap(), Duration::from_millis(200)).ok();
        let backlog = std::iter::from_fn(connect).collect();
        Self { link, _dead: (listener, backlog) }
    }
}

/// Runs the agent where the name `twice.test` has both addresses.
fn start_with_hosts(agent: &Agent) -> Process {
    let hosts = agent.folder().join("hosts");
    std::fs::write(&hosts, "127.0.0.1 twice.test\n127.0.0.2 twice.test\n").unwrap();
    let script = r#"mount --bind "$0" /etc/hosts && exec "$1" run "$2""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).env("RESOLV_MULTI", "on");
    let process = Process::start(command.arg(hosts).arg(env!("CARGO_BIN_EXE_plantpost")).arg(agent.file()));
    process.wait_for_log("agent started");
    process
}

#[test]
fn a_broker_a_plc_and_an_opc_ua_server_are_each_reached_at_their_second_address() {
    let (broker, plc, server) = (Mosquitto::start(), Peer::start(), Server::with(&["n"]));
    let names = [broker.port, plc.port, server.port].map(TwoAddresses::dead_first);
    let [mqtt, modbus, opcua] = names.each_ref().map(|name| name.link.port);
    let agent = Agent::new(&format!(
        "[sources.plc]\ntype = 'modbus'\nurl = 'tcp://twice.test:{modbus}'\ntimeout = '200ms'\ntags.n.address = 'holding:5'
        [sources.oven]\ntype = 'opcua'\nurl = 'opc.tcp://twice.test:{opcua}'\nsecurity = 'none'\ntags.m.node = 'ns=2;s=n'
        [notifications.oven]\noutputs = ['m']\nsend.mes.topic = 'plant/oven'
        {}",
        IN_ORDER.replace("URL", &format!("mqtt://twice.test:{mqtt}"))
    ));
    let _agent = start_with_hosts(&agent);
    wait_until("each second address to be tried", || names.iter().all(|name| name.link.connections() > 0));
    agent.wait_for_status("all to be connected", |status| {
        [&status["sources"][0], &status["sources"][1], &status["destinations"][0]]
            .iter()
            .all(|it| it["connected"] == true)
    });
}

#[test]
fn a_broker_whose_first_address_takes_the_connection_and_drops_it_is_reached_at_the_second() {
    let broker = Mosquitto::start();
    let name = TwoAddresses::mute_first(broker.port);
    let first = name._dead.0.try_clone().unwrap();
    std::thread::spawn(move || first.incoming().take(100).for_each(drop));
    let line = Line::new(&format!("mqtt://twice.test:{}", name.link.port), IN_ORDER);
    let _agent = start_with_hosts(&line.agent);
    line.agent.wait_for_status("a delivery", |status| status["destinations"][0]["delivered"] == 1);
}

/// `status`, which fails the test in good time if the agent does not answer.
#[track_caller]
fn status(agent: &Agent) -> Value {
    serde_json::from_str(&Process::start(&mut agent.command("status --json")).wait_for_line("queues")).unwrap()
}

#[test]
fn an_agent_whose_log_nobody_reads_goes_on_and_later_says_how_much_is_missing() {
    let broker = Mosquitto::start();
    let (subscriber, line) = (broker.subscribe("plant/part"), Line::new(&broker.url(), IN_ORDER));
    let pipe = line.agent.folder().join("log");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec "$0" run "$1" 2>"$2""#, env!("CARGO_BIN_EXE_plantpost")]);
    let mut agent = Process::start(command.arg(line.agent.file()).arg(&pipe));
    let mut log = BufReader::new(std::fs::File::open(&pipe).unwrap()).lines().map(Result::unwrap);
    subscriber.wait_for(1);

    // Each act is logged with its reason.
    let flood = |acts| {
        for _ in 0..acts {
            let mut resume = line.agent.command("resume");
            assert!(Process::start(resume.arg("--reason").arg("x".repeat(100_000))).wait().success());
        }
    };
    flood(14);
    line.count(1);
    subscriber.wait_for(2);
    assert_eq!(status(&line.agent)["state"], "running");
    assert!(log.any(|line| line.contains("of the log were dropped")));

    flood(2);
    agent.signal(Signal::TERM);
    wait_until("the agent to stop", || !agent.is_running());
}

#[test]
fn neither_taps_nor_idle_clients_keep_status_from_answering() {
    let broker = Mosquitto::start();
    let (subscriber, line) = (broker.subscribe("plant/part"), Line::new(&broker.url(), IN_ORDER));
    let _agent = line.start();
    let sockets = Command::new("find").arg(line.agent.folder()).args(["-name", "control.sock"]).output().unwrap();
    let connect = || UnixStream::connect(str::from_utf8(&sockets.stdout).unwrap().trim()).unwrap();
    let tap = |_| {
        let mut stream = connect();
        writeln!(stream, "{}", serde_json::to_string(&plantpost::agent::Request::Tap).unwrap()).unwrap();
        let mut lines = BufReader::new(stream).lines();
        assert!(lines.next().unwrap().unwrap().contains("plc.n"));
        lines
    };
    let mut taps: Vec<_> = (0..64).map(tap).collect();
    assert_eq!(status(&line.agent)["state"], "running");
    let mut one_more = Process::start(&mut line.agent.command("tap"));
    assert!(!one_more.wait().success() && one_more.log().contains("64 taps"), "{}", one_more.log());

    let _idle: Vec<_> = (0..70).map(|_| connect()).collect();
    assert_eq!(status(&line.agent)["state"], "running");
    line.count(1);
    subscriber.wait_for(2);
    for tap in &mut taps {
        wait_for("the message in each tap", || tap.next().unwrap().ok().filter(|line| line.contains("plant/part")));
    }
}
