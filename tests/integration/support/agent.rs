use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{Process, wait_for};

pub fn plantpost() -> Command {
    Command::new(env!("CARGO_BIN_EXE_plantpost"))
}

/// An agent file named `line.toml`, in a folder of its own.
pub struct Agent {
    folder: tempfile::TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.out
    }

    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Agent {
    pub fn new(text: &str) -> Self {
        let agent = Self { folder: tempfile::tempdir().unwrap() };
        agent.rewrite(text);
        agent
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn file(&self) -> PathBuf {
        self.folder().join("line.toml")
    }

    pub fn rewrite(&self, text: &str) {
        std::fs::write(self.file(), text).unwrap();
    }

    #[track_caller]
    pub fn edit(&self, old: &str, new: &str) {
        let text = std::fs::read_to_string(self.file()).unwrap();
        assert!(text.contains(old), "no {old} in {text}");
        self.rewrite(&text.replace(old, new));
    }

    /// `plantpost WORDS AGENT`, where AGENT goes after the command's name: `"queue list --json"`.
    pub fn command(&self, words: &str) -> Command {
        let words: Vec<&str> = words.split_whitespace().collect();
        let (name, rest) = words.split_at(if words[0] == "queue" { 2 } else { 1 });
        let mut command = plantpost();
        command.args(name).arg(self.file()).args(rest);
        command
    }

    pub fn ask(&self, words: &str) -> Ran {
        Ran::of(&mut self.command(words))
    }

    /// Runs the agent, and waits until it is ready.
    #[track_caller]
    pub fn start(&self) -> Process {
        let process = Process::start(&mut self.command("run"));
        process.wait_for_log("agent started");
        process
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.ask("status --json").json_lines().remove(0)
    }

    #[track_caller]
    pub fn wait_for_status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || Some(self.status()).filter(&holds))
    }

    #[track_caller]
    pub fn wait_until_drained(&self) {
        self.wait_for_status("the main queue to drain", |status| status["queues"]["main"] == 0);
    }

    #[track_caller]
    pub fn list(&self, queue: &str) -> Vec<Value> {
        self.ask(&format!("queue list --json --queue {queue}")).json_lines()
    }
}
