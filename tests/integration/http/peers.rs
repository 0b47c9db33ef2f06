use std::process::Command;

use serde_json::Value;

use crate::support::{Process, free_port, http, python, wait_for_port, wait_until};

/// `tests/peers/http_server.py`.
pub struct Server {
    pub port: u16,
    process: Process,
}

impl Server {
    pub fn start(options: &str) -> Self {
        let port = free_port();
        let process = Process::start(python("http_server.py").arg(port.to_string()).args(options.split_whitespace()));
        wait_for_port(port);
        Self { port, process }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn request_count(&self) -> usize {
        self.process.line_count()
    }

    /// Every request so far, once there are at least `count`.
    pub fn requests(&self, count: usize) -> Vec<Value> {
        wait_until("the server to print its requests", || self.request_count() >= count);
        self.process.lines().iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The bodies that are stored, in order.
    pub fn records(&self) -> Vec<String> {
        let records = http::request(self.port, "GET /records", &[], "").unwrap().json();
        records.as_array().unwrap().iter().map(|record| record["body"].as_str().unwrap().into()).collect()
    }
}

pub struct Tinyproxy {
    pub port: u16,
    pub process: Process,
    _folder: tempfile::TempDir,
}

impl Tinyproxy {
    pub fn start(lines: &str) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let file = folder.path().join("tinyproxy.conf");
        std::fs::write(&file, format!("Port {port}\nListen 127.0.0.1\nTimeout 600\nLogLevel Connect\n{lines}\n"))
            .unwrap();
        let process = Process::start(Command::new("tinyproxy").arg("-d").arg("-c").arg(file));
        wait_for_port(port);
        Self { port, process, _folder: folder }
    }
}
