//! The simulated plant, the example agents against it, and the demonstration.

use std::net::TcpListener;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::config::{examples, shipped};
use crate::console::Site;
use crate::support::agent::Ran;
use crate::support::{Process, free_port, plantpost, wait_for, wait_until};

struct Simulator {
    process: Process,
    /// Each usual port, and the one in its place.
    ports: [(u16, u16); 4],
}

impl Simulator {
    fn start() -> Self {
        // Nothing listens in place of the last, which is that of an HTTP server.
        let ports = [5020, 4840, 1883, 8000].map(|usual| (usual, free_port()));
        let mut command = plantpost();
        command.arg("simulate");
        for (option, (_, port)) in ["--modbus-port", "--opcua-port", "--mqtt-port"].iter().zip(ports) {
            command.args([option, port.to_string().as_str()]);
        }
        let process = Process::start(&mut command);
        process.wait_for_log("The plant is running");
        Self { process, ports }
    }

    fn copy_with_its_ports(&self, from: &Path, to: &Path) {
        let moved =
            |text: String, (usual, port): &(u16, u16)| text.replace(&format!(":{usual}\""), &format!(":{port}\""));
        std::fs::write(to, self.ports.iter().fold(std::fs::read_to_string(from).unwrap(), moved)).unwrap();
    }

    /// Waits for a message on `topic` whose `data` passes.
    #[track_caller]
    fn data(&self, topic: &str, passes: impl Fn(&Value) -> bool) -> Value {
        wait_for(topic, || {
            let lines = self.process.lines();
            let payloads = lines.iter().filter_map(|line| line.strip_prefix(topic)?.split_once(' '));
            payloads.map(|(_, payload)| serde_json::from_str::<Value>(payload).unwrap()["data"].take()).find(&passes)
        })
    }
}

#[track_caller]
fn assert_between(value: &Value, low: f64, high: f64) {
    assert!(value.as_f64().is_some_and(|value| (low..=high).contains(&value)), "{value} is not in {low}..={high}");
}

#[test]
fn every_example_and_the_starter_file_run_against_the_simulator() {
    let (simulator, copy) = (Simulator::start(), tempfile::tempdir().unwrap());
    for folder in ["agents", "config"] {
        std::fs::create_dir(copy.path().join(folder)).unwrap();
        for file in shipped(folder).iter().filter(|file| file.is_file()) {
            simulator.copy_with_its_ports(file, &copy.path().join(folder).join(file.file_name().unwrap()));
        }
    }
    let starter = copy.path().join("starter.toml");
    Ran::of(plantpost().arg("init").arg(&starter)).ok();
    simulator.copy_with_its_ports(&starter, &starter);
    let files = examples().into_iter().map(|file| copy.path().join("agents").join(file.file_name().unwrap()));
    let mut agents: Vec<Process> =
        files.chain([starter]).map(|file| Process::start(plantpost().arg("run").arg(file))).collect();

    let any = |_: &Value| true;
    assert_between(&simulator.data("plant/starter/part", any)["force"], 12.0, 14.3);
    let part = simulator.data("plant/press-1/part", |data| data["temperature"].is_number());
    assert_between(&part["temperature"], 69.0, 83.0);
    assert_between(&simulator.data("plant/press-1/alarm", any)["excess"], 0.01, 3.0);

    for meter in 1..=30 {
        let reading = simulator.data(&format!("plant/energy/m{meter:02}"), |data| data["energy"].is_number());
        assert_between(&reading["energy"], f64::from(meter) * 1_000.0, f64::from(meter) * 1_000.0 + 1.0);
    }

    let second = simulator.data("plant/assembly/part", |data| data["part"] == 2);
    assert_eq!(second, json!({ "part": 2, "serial": "SN00000002", "torque": 12.24 }));
    let alarm = simulator.data("plant/assembly/alarm/alarm_", |data| data["active"] == false);
    assert!(alarm["text"].as_str().unwrap().contains(": "), "{alarm}");
    let state = simulator.data("plant/assembly/state", |data| data["seconds"].is_number() && data["ended"].is_string());
    assert_ne!(state["state"], state["ended"]);

    let record = simulator.data("plant/genealogy/part", any);
    let part: u32 = record["serial"].as_str().unwrap()[1..].parse().unwrap();
    assert_eq!(record["force"], f64::from(120 + part * 7 % 23) / 10.0);
    assert_eq!(record["leak_rate"], f64::from(part % 7 + 1) / 10.0);

    let solar = simulator.data("plant/solar/production", |data| data["kw"].is_number());
    assert_between(&solar["kw"], 22.0, 38.0);
    assert_between(&solar["volts"], 228.0, 232.0);
    assert_eq!(solar["celsius"], Value::Null);
    assert!(agents.iter_mut().all(Process::is_running));
}

#[test]
fn the_simulator_leaves_a_taken_broker_port_alone_but_needs_its_other_ports() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let simulate = |modbus: &str, mqtt: &str| {
        Process::start(plantpost().args([
            "simulate",
            "--opcua-port",
            "0",
            "--modbus-port",
            modbus,
            "--mqtt-port",
            mqtt,
        ]))
    };
    let mut beside = simulate("0", &port);
    beside.wait_for_log("no broker is started");
    beside.wait_for_log("The plant is running");
    assert!(beside.terminate().success());
    let mut refused = simulate(&port, "0");
    assert_eq!(refused.wait().code(), Some(1));
    assert!(refused.log().contains("--modbus-port"));
}

#[test]
fn the_demo_survives_an_outage_and_kills_and_ends_by_itself() {
    let scratch = tempfile::tempdir().unwrap();
    let out = Ran::of(plantpost().args(["demo", "--parts", "100"]).env("TMPDIR", scratch.path())).ok();
    let summary = &out[out.find("Survived").unwrap()..];
    for words in ["kill -9 4 times", "100 parts made, 100 received", "lost 0, repeated 0, reordered 0, wrong data 0"] {
        assert!(summary.contains(words), "{out}");
    }
    assert!(out.contains("Broker outage") && !summary.contains(" 0 oven") && !out.contains('\x1b'), "{out}");
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

#[test]
fn an_interrupted_demo_leaves_no_agent_and_no_files() {
    let scratch = tempfile::tempdir().unwrap();
    let mut demo = Process::start(plantpost().args(["demo", "--parts", "100000"]).env("TMPDIR", scratch.path()));
    demo.wait_for_line("seq ");
    let console = Site::of_link(&demo.wait_for_line("The console is at"));
    wait_until("the console to show the agent", || console.get("view", json!({}))["agents"][0]["state"] == "running");
    let agent = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", demo.id())).unwrap();
    let agent = Path::new("/proc").join(agent.trim().parse::<u32>().unwrap().to_string());
    demo.signal(Signal::INT);
    assert_eq!(demo.wait().code(), Some(1));
    wait_until("the agent to end", || !agent.exists());
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}
