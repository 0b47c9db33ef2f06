use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Process, free_port, python, wait_for};

/// asyncua (`tests/peers/opcua_server.py`) or node-opcua (`opcua_server.js`).
pub struct Server {
    command: fn() -> Command,
    pub port: u16,
    /// In force from the next `restart`.
    pub options: Value,
    folder: tempfile::TempDir,
    process: Option<Process>,
    orders: Cell<usize>,
}

impl Server {
    pub fn start(options: Value) -> Self {
        Self::run(|| python("opcua_server.py"), options)
    }

    pub fn on_node(options: Value) -> Self {
        Self::run(node_opcua, options)
    }

    fn run(command: fn() -> Command, options: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut server = Self { command, port: free_port(), options, folder, process: None, orders: Cell::new(0) };
        server.restart();
        server
    }

    /// With these variables, each an Int32 that is 0.
    pub fn with(names: &[&str]) -> Self {
        let variables: Value = names.iter().map(|name| (*name, json!(["Int32", 0]))).collect();
        Self::start(json!({ "variables": variables }))
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        self.options["port"] = json!(self.port);
        self.options["folder"] = json!(self.folder.path());
        self.orders.set(0);
        self.process.insert(Process::start((self.command)().arg(self.options.to_string()))).wait_for_line("ready");
    }

    pub fn url(&self) -> String {
        format!("opc.tcp://127.0.0.1:{}", self.port)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    /// Returns once the order has been carried out.
    #[track_caller]
    pub fn order(&self, order: Value) -> Value {
        self.orders.set(self.orders.get() + 1);
        let start = format!("done {} ", self.orders.get());
        self.process().tell(&order.to_string());
        serde_json::from_str(&self.process().wait_for_line(&start)[start.len()..]).unwrap()
    }

    #[track_caller]
    pub fn set(&self, name: &str, value: impl Into<Value>) {
        self.order(json!(["set", { name: value.into() }]));
    }

    #[track_caller]
    pub fn fact(&self, name: &str) -> Value {
        self.order(json!(["facts"]))[name].clone()
    }

    #[track_caller]
    pub fn wait_for_fact(&self, name: &str, value: impl Into<Value>) {
        let value = value.into();
        wait_for(&format!("{name} to be {value}"), || (self.fact(name) == value).then_some(()));
    }
}

/// With the packages that `tests/run` prepares.
fn node_opcua() -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new("node");
    command.env("NODE_PATH", root.join("target/node-peers/node_modules")).arg(root.join("tests/peers/opcua_server.js"));
    command
}
