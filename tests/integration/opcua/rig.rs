use serde_json::Value;

use crate::support::{Agent, Mosquitto, Process, Subscriber, wait_for};

pub const OPEN: &str = "security = \"none\"";

pub fn node(name: &str) -> String {
    format!("nsu=urn:example:plant;s={name}")
}

/// Tags named like their nodes.
pub fn tags(names: &[&str]) -> String {
    names.iter().map(|name| format!("{name} = {{ node = \"{}\" }}\n", node(name))).collect()
}

/// An agent that sends every change of the source `plc`, and a subscriber to it.
pub struct Rig {
    pub agent: Agent,
    pub subscriber: Subscriber,
    _broker: Mosquitto,
}

impl Rig {
    pub fn new(port: u16, source_lines: &str, tags: &str) -> Self {
        let broker = Mosquitto::start();
        let agent = Agent::new(&format!(
            "[sources.plc]\ntype = \"opcua\"\nurl = \"opc.tcp://127.0.0.1:{port}\"\npoll = \"50ms\"\ntimeout = \"60s\"\n\
             {source_lines}\n[sources.plc.tags]\n{tags}\n\
             [destinations.mes]\nurl = \"{}\"\n\
             [notifications.change]\noutputs = [\"plc.*\"]\neoio = true\nsend.mes.topic = \"change\"\n",
            broker.url()
        ));
        Self { agent, subscriber: broker.subscribe("change"), _broker: broker }
    }

    /// Runs the agent until its first message has come.
    #[track_caller]
    pub fn start(&self) -> Process {
        let process = self.agent.start();
        self.subscriber.wait_for(1);
        process
    }

    /// One tag's value in each message so far.
    pub fn history(&self, tag: &str) -> Vec<Value> {
        self.subscriber.messages().iter().map(|message| message["data"][tag].clone()).collect()
    }

    /// Waits for the newest message to have this value.
    #[track_caller]
    pub fn wait_for(&self, tag: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        let newest = || self.subscriber.messages().pop().filter(|message| message["data"][tag] == value);
        wait_for(&format!("{tag} to be {value}"), newest)
    }

    #[track_caller]
    pub fn health(&self) -> Value {
        self.agent.status()["sources"][0].clone()
    }

    /// Waits for `status` to show a problem with this text, and returns the whole of it.
    #[track_caller]
    pub fn wait_for_problem(&self, text: &str) -> String {
        wait_for(text, || {
            let health = self.health();
            let problems = health["problems"].as_array()?.iter().filter_map(Value::as_str);
            problems.map(String::from).find(|problem| problem.contains(text))
        })
    }
}
