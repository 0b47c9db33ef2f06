//! The broker of the kill tests: Mosquitto limited to QoS 1, or the one that `PLANTPOST_BROKER` starts.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::agent::Ran;
use crate::support::{Mosquitto, PATIENCE, Process, free_port};

pub trait Broker {
    fn url(&self) -> String;
    /// The folder that holds all that it keeps.
    fn data(&self) -> PathBuf;
    /// After `kill -9`, if it is running.
    fn restart(&mut self);
    /// Lets it save what it has.
    fn stop(&mut self);
    fn kill(&mut self);
}

pub fn without_qos_2() -> Box<dyn Broker> {
    let mut broker: Box<dyn Broker> = match std::env::var_os("PLANTPOST_BROKER") {
        Some(script) => {
            let folder = tempfile::tempdir().unwrap();
            Box::new(Scripted { script: script.into(), port: free_port(), process: None, folder })
        }
        None => Box::new(Mosquitto::stopped(
            "max_qos 1\npersistence true\npersistence_location {folder}/data/\nautosave_interval 1",
        )),
    };
    Ran::of(Command::new("mkdir").args(["-m", "777"]).arg(broker.data())).ok();
    broker.restart();
    broker
}

/// Makes `to` a copy of the folder `from`.
pub fn copy(from: &Path, to: &Path) {
    let _ = std::fs::remove_dir_all(to);
    Ran::of(Command::new("cp").arg("-a").arg(from).arg(to)).ok();
}

impl Broker for Mosquitto {
    fn url(&self) -> String {
        self.url()
    }

    fn data(&self) -> PathBuf {
        self.path("data")
    }

    fn restart(&mut self) {
        self.restart();
    }

    fn stop(&mut self) {
        self.process().terminate();
    }

    fn kill(&mut self) {
        self.kill();
    }
}

/// `SCRIPT serve PORT FOLDER` must become the broker, by `exec`.
struct Scripted {
    script: PathBuf,
    port: u16,
    process: Option<Process>,
    folder: tempfile::TempDir,
}

impl Broker for Scripted {
    fn url(&self) -> String {
        format!("mqtt://127.0.0.1:{}", self.port)
    }

    fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(&self.script);
        self.process = Some(Process::start(command.arg("serve").arg(self.port.to_string()).arg(self.data())));
        // On a loaded machine RabbitMQ needs longer than the usual patience.
        let start = Instant::now();
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            assert!(self.process.as_mut().unwrap().is_running() && start.elapsed() < 5 * PATIENCE, "it did not start");
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    fn stop(&mut self) {
        self.process.as_mut().unwrap().terminate();
    }

    fn kill(&mut self) {
        self.process = None;
    }
}
