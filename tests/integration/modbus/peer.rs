//! A pymodbus server. Every address of every unit exists and holds 0 until it is set.

use std::sync::Mutex;

use serde_json::{Value, json};

use crate::support::{Process, free_port, python, wait_until};

pub struct Peer {
    /// 0 on a serial line.
    pub port: u16,
    scheme: &'static str,
    folder: tempfile::TempDir,
    process: Mutex<Option<Process>>,
}

/// A request as the server saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
pub struct Seen {
    pub unit: u8,
    pub function: u8,
    pub address: u16,
    pub count: u16,
}

impl Peer {
    /// The tags of [`Self::make_parts`] with a counter. The record's three take a request each.
    pub const COUNTER_TAGS: &str = r#"
        request = { address = "holding:0" }
        acknowledge = { address = "holding:1" }"#;
    pub const BOOLEAN_TAGS: &str = r#"
        request = { address = "coil:0" }
        acknowledge = { address = "coil:1" }"#;
    /// Part N has N, 3 × N and 7 × N here, from when it is offered until it is echoed.
    pub const RECORD_TAGS: &str = r#"
        part = { address = "holding:10", type = "u32" }
        triple = { address = "holding:300", type = "u32" }
        sevenfold = { address = "holding:1000", type = "u32" }"#;

    /// Modbus TCP.
    pub fn start() -> Self {
        Self::speaking("tcp")
    }

    /// `tcp`, `rtu+tcp`, or `rtu` on a pair of pseudo-terminals.
    pub fn speaking(scheme: &'static str) -> Self {
        let port = if scheme == "rtu" { 0 } else { free_port() };
        let peer = Self { port, scheme, folder: tempfile::tempdir().unwrap(), process: Mutex::default() };
        peer.restart();
        peer
    }

    fn place(&self) -> String {
        if self.port == 0 { self.folder.path().join("tty").display().to_string() } else { self.port.to_string() }
    }

    pub fn url(&self) -> String {
        format!("{}://{}{}", self.scheme, if self.port == 0 { "" } else { "127.0.0.1:" }, self.place())
    }

    pub fn kill(&self) {
        // The number of a closed pseudo-terminal is soon another's.
        let _ = std::fs::remove_file(self.folder.path().join("tty"));
        *self.process.lock().unwrap() = None;
    }

    /// At the same URL, with everything 0 again.
    pub fn restart(&self) {
        self.kill();
        let process = Process::start(python("modbus_server.py").arg(self.scheme).arg(self.place()));
        process.wait_for_line("ready");
        *self.process.lock().unwrap() = Some(process);
    }

    /// Calls a method of the script's `Peer`, and waits until it is done.
    pub fn ask<T: serde::de::DeserializeOwned>(&self, command: Value) -> T {
        let process = self.process.lock().unwrap();
        let process = process.as_ref().unwrap();
        let before = process.line_count();
        process.tell(&command.to_string());
        wait_until("pymodbus to answer", || process.line_count() > before);
        serde_json::from_str(&process.lines()[before]).unwrap()
    }

    /// `table` is `holding`, `input`, `coil` or `discrete`.
    pub fn set(&self, unit: u8, table: &str, address: u16, values: &[u16]) {
        self.ask(json!(["store", unit, table, address, values]))
    }

    pub fn get(&self, unit: u8, table: &str, address: u16, count: u16) -> Vec<u16> {
        self.ask(json!(["fetch", unit, table, address, count]))
    }

    /// Holding registers of unit 1, all at once.
    pub fn set_registers(&self, address: u16, values: &[u16]) {
        self.set(1, "holding", address, values);
    }

    pub fn register(&self, address: u16) -> u16 {
        self.get(1, "holding", address, 1)[0]
    }

    pub fn set_coil(&self, address: u16, on: bool) {
        self.set(1, "coil", address, &[on.into()]);
    }

    /// From now on, `holding:0` is a `u32` that goes up by one just before each read of it.
    pub fn count_reads(&self) {
        self.ask(json!(["count_reads"]))
    }

    /// Has the PLC make parts until it has made `count` in all, waiting for the echo of each.
    /// A counter starts just short of wrapping.
    pub fn make_parts(&self, count: u64, booleans: bool) {
        self.ask(json!(["make_parts", count, booleans, 65_530]))
    }

    pub fn parts_echoed(&self) -> u64 {
        self.ask(json!(["parts_echoed"]))
    }

    /// These addresses, of any table, give exception 2.
    pub fn set_holes(&self, addresses: &[u16]) {
        self.ask(json!(["set_holes", addresses]))
    }

    /// These units do not answer.
    pub fn set_dead(&self, units: &[u8]) {
        self.ask(json!(["set_dead", units]))
    }

    /// The requests since the last call; the last 10,000 at most. A write may be followed by a look at what it wrote.
    pub fn take_requests(&self) -> Vec<Seen> {
        self.ask(json!(["take_requests"]))
    }
}
