use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use super::{Process, free_port, wait_for_port, wait_until};

/// A stock Mosquitto, except that it never drops messages for a slow subscriber.
pub struct Mosquitto {
    pub port: u16,
    folder: tempfile::TempDir,
    process: Option<Process>,
}

/// `mosquitto_sub` at QoS 2.
pub struct Subscriber(Process);

const READY: &str = "subscriber/ready";

impl Mosquitto {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `lines` go into its configuration, with `{folder}` replaced. All topics are allowed until `deny`.
    pub fn with(lines: &str) -> Self {
        let mut broker = Self::stopped(lines);
        broker.restart();
        broker
    }

    pub fn stopped(lines: &str) -> Self {
        let broker = Self { port: free_port(), folder: tempfile::tempdir().unwrap(), process: None };
        // Started by root, Mosquitto changes to its own user.
        std::fs::set_permissions(broker.folder.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
        broker.write_acl(&[]);
        broker.configure(lines);
        broker
    }

    /// Takes effect at the next `restart`.
    pub fn configure(&self, lines: &str) {
        let common = "allow_anonymous true\nmax_queued_messages 10000000\nacl_file {folder}/acl";
        let text = format!("listener {} 127.0.0.1\n{common}\n{lines}\n", self.port);
        let text = text.replace("{folder}", self.folder.path().to_str().unwrap());
        std::fs::write(self.path("mosquitto.conf"), text).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn url(&self) -> String {
        format!("mqtt://127.0.0.1:{}", self.port)
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().unwrap()
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let mut command = Command::new("mosquitto");
        self.process = Some(Process::start(command.env("PATH", path).arg("-c").arg(self.path("mosquitto.conf"))));
        wait_for_port(self.port);
    }

    fn write_acl(&self, denied: &[&str]) {
        let denials: String = denied.iter().map(|topic| format!("topic deny {topic}\n")).collect();
        std::fs::write(self.path("acl"), format!("{denials}pattern readwrite #\n")).unwrap();
    }

    /// From now on, exactly these topics are denied.
    pub fn deny(&mut self, topics: &[&str]) {
        self.write_acl(topics);
        let process = self.process();
        // Before this, the signal would end it.
        process.wait_for_log("running");
        let reloads = || process.log().matches("Reloading config").count();
        let before = reloads();
        process.signal(Signal::HUP);
        wait_until("Mosquitto to reload", || reloads() > before);
    }

    fn client(&self, program: &str) -> Command {
        let mut command = Command::new("stdbuf");
        command.args(["-oL", program, "-h", "127.0.0.1", "-p", &self.port.to_string(), "-V", "5"]);
        command
    }

    pub fn publish(&self, topic: &str, payload: &str, options: &[&str]) {
        let mut command = self.client("mosquitto_pub");
        assert!(command.args(["-q", "1", "-t", topic, "-m", payload]).args(options).status().unwrap().success());
    }

    pub fn subscribe(&self, filter: &str) -> Subscriber {
        self.subscribe_with(filter, &[])
    }

    /// Returns once the subscription is in force.
    pub fn subscribe_with(&self, filter: &str, options: &[&str]) -> Subscriber {
        self.publish(READY, "ready", &["-r"]);
        let mut command = self.client("mosquitto_sub");
        command.args(["-q", "2", "-t", filter, "-t", READY, "-F", r"%t\t%P\t%p"]).args(options);
        // Under load Mosquitto 2.0.11 overruns its own client's window of 20, and the client gives up.
        let process = Process::start(command.args(["-D", "connect", "receive-maximum", "65535"]));
        process.wait_for_line(READY);
        Subscriber(process)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Received {
    pub topic: String,
    /// User properties, as `name:value` with spaces between.
    pub properties: String,
    pub payload: String,
}

impl Subscriber {
    /// Everything so far. Payloads must be one line each.
    pub fn received(&self) -> Vec<Received> {
        let parse = |line: &String| {
            let mut parts = line.splitn(3, '\t').map(String::from);
            Some(Received { topic: parts.next()?, properties: parts.next()?, payload: parts.next()? })
        };
        self.0.lines().iter().filter_map(parse).filter(|received| received.topic != READY).collect()
    }

    /// The payloads so far, as JSON.
    pub fn messages(&self) -> Vec<Value> {
        self.received().iter().map(|received| serde_json::from_str(&received.payload).unwrap()).collect()
    }

    /// The payloads of all that the broker has taken so far on a topic of this subscription.
    #[track_caller]
    pub fn catch_up(&self, broker: &Mosquitto, topic: &str) -> Vec<Value> {
        // At QoS 1 the marker could overtake a QoS 2 message, which is printed only at its PUBREL.
        broker.publish(topic, "null", &["-q", "2"]);
        wait_until("the last message", || self.received().last().is_some_and(|last| last.payload == "null"));
        let mut messages = self.messages();
        messages.pop();
        messages
    }

    /// Waits for at least `count` messages, and returns all that came.
    #[track_caller]
    pub fn wait_for_received(&self, count: usize) -> Vec<Received> {
        // Each thousand gets its own time, so that a busy machine fails no test that is making progress.
        (1000..count)
            .step_by(1000)
            .for_each(|part| wait_until(&format!("{part} messages"), || self.0.line_count() > part));
        wait_until(&format!("{count} messages"), || self.0.line_count() > count && self.received().len() >= count);
        self.received()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Value> {
        self.wait_for_received(count);
        self.messages()
    }
}
