//! A PLC, an agent and an output file. The PLC holds each part until it is committed, so it knows what must arrive.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::modbus::peer::Peer;
use crate::support::agent::Ran;
use crate::support::{Agent, Process, plantpost, wait_until};

pub const RECEIPTS: &str = "receipts = 'receipts'\nreceipt_timeout = '300ms'";
pub const EXAMPLE_CONSUMER: &str = "../../examples/consumer.py";
/// How many messages each part makes.
pub const COPIES: u64 = 4;

pub struct Line {
    pub agent: Agent,
    pub plc: Peer,
    pub url: String,
}

impl Line {
    /// `destination` and `notification` are further keys of each.
    pub fn new(url: &str, destination: &str, notification: &str) -> Self {
        let plc = Peer::start();
        let sends: String = (0..COPIES).map(|n| format!("send.s{n} = {{ to = 'mes', topic = 'parts' }}\n")).collect();
        let agent = Agent::new(&format!(
            "agent.eoio = true
            [sources.plc]
            type = 'modbus'
            url = '{}'
            poll = '10ms'
            timeout = '20s'
            [sources.plc.tags]
            {}{}
            [destinations.mes]
            url = '{url}'
            {destination}
            [notifications.part_done]
            trigger = 'handshake'
            handshake = {{ request = 'request', acknowledge = 'acknowledge' }}
            outputs = ['part', 'triple']
            {sends}{notification}",
            plc.url(),
            Peer::COUNTER_TAGS,
            Peer::RECORD_TAGS,
        ));
        Self { agent, plc, url: url.into() }
    }

    pub fn output(&self) -> PathBuf {
        self.agent.folder().join("parts.jsonl")
    }

    /// Runs `plantpost receive`, and waits until it has subscribed.
    pub fn receive(&self, options: &[&str]) -> Process {
        subscribed(receive(&self.url, "parts", &self.output()).args(options))
    }

    /// Waits until the agent has committed `parts` in all.
    pub fn make(&self, parts: u64) {
        self.plc.make_parts(parts, false);
        wait_until("the parts to be committed", || self.plc.parts_echoed() == parts);
    }

    /// Keeps the PLC busy for a second or more.
    pub fn make_more(&self) {
        self.plc.make_parts(self.plc.parts_echoed() + 100, false);
    }

    /// Has the PLC make no more parts, and returns their number once all are committed.
    pub fn finish(&self) -> u64 {
        self.plc.make_parts(1, false);
        wait_until("the last part", || matches!(self.plc.get(1, "holding", 0, 2)[..], [a, b] if a == b));
        self.plc.parts_echoed()
    }

    #[track_caller]
    pub fn assert_stored(&self, parts: u64) {
        self.agent.wait_until_drained();
        assert_once_in_order(&wait_for_lines(&self.output(), parts * COPIES), parts);
    }
}

#[track_caller]
pub fn assert_once_in_order(messages: &[Value], parts: u64) {
    for (index, message) in (0..).zip(messages) {
        let part = index / COPIES + 1;
        assert_eq!(message["seq"], index + 1, "{message}");
        assert_eq!(message["data"], json!({ "part": part, "triple": 3 * part }));
    }
    assert_eq!(messages.len() as u64, parts * COPIES);
}

pub fn receive(url: &str, filter: &str, output: &Path) -> Command {
    let mut command = plantpost();
    command.args(["receive", url, "--topic", filter, "--output"]).arg(output);
    command
}

#[track_caller]
pub fn subscribed(command: &mut Command) -> Process {
    let process = Process::start(command);
    process.wait_for_log("subscribed at");
    process
}

/// Waits for at least `count` whole lines, and returns all.
#[track_caller]
pub fn wait_for_lines(path: &Path, count: u64) -> Vec<Value> {
    let read = || std::fs::read_to_string(path).unwrap_or_default();
    wait_until(&format!("{count} lines in {}", path.display()), || read().matches('\n').count() as u64 >= count);
    let whole = |line: &str| line.strip_suffix('\n').map(|line| serde_json::from_str(line).unwrap());
    read().split_inclusive('\n').filter_map(whole).collect()
}

/// The envelopes that a Python consumer has stored.
pub fn rows(database: &Path) -> Vec<Value> {
    let dump = "import sqlite3, sys
for row in sqlite3.connect(sys.argv[1]).execute('SELECT envelope FROM messages ORDER BY id'): print(row[0])";
    let python = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/peers/bin/python");
    Ran::of(Command::new(python).args(["-c", dump]).arg(database)).json_lines()
}
