//! Operators' acts on the command line: what they touch, and what they say of it.

mod following;
pub mod outcomes;
mod rerouting;

use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Agent, Process, free_port};

/// An agent that makes one message for each row of the files that it is given, to `plant/KIND`.
pub struct Bench {
    pub agent: Agent,
}

impl Bench {
    /// `keys` go to the notification, and may go on with other tables.
    pub fn new(broker: &str, keys: &str) -> Self {
        let agent = Agent::new(&format!(
            "[destinations.mes]\nurl = '{broker}'\nkeep_alive = '600s'
            [sources.bench]\ntype = 'folder'\npath = 'in'\nsettle = '50ms'\nvalidate = ['doc.kind != \"odd\"']
            [notifications.row]\ndocuments = 'bench'\noutputs = {{ kind = 'doc.kind', n = 'doc.n' }}
            send.mes.topic = 'plant/{{kind}}'\n{keys}"
        ));
        std::fs::create_dir(agent.folder().join("in")).unwrap();
        Self { agent }
    }

    /// Its broker cannot be reached, so messages stay in the main queue.
    pub fn offline(keys: &str) -> Self {
        Self::new(&format!("mqtt://127.0.0.1:{}", free_port()), keys)
    }

    /// Gives it a file, and waits until `queue` holds `total`.
    #[track_caller]
    pub fn give(&self, rows: usize, kind: &str, (queue, total): (&str, usize)) {
        let (name, rows) =
            (fastrand::u64(..).to_string(), String::from_iter((0..rows).map(|n| format!("{kind},{n}\n"))));
        std::fs::write(self.agent.folder().join(&name), format!("kind,n\n{rows}")).unwrap();
        std::fs::rename(self.agent.folder().join(&name), self.agent.folder().join("in").join(name)).unwrap();
        self.wait_for(queue, total);
    }

    #[track_caller]
    pub fn wait_for(&self, queue: &str, total: usize) {
        self.agent.wait_for_status(&format!("{total} in {queue}"), |status| status["queues"][queue] == total);
    }

    /// One field of each message in a queue.
    pub fn column(&self, queue: &str, field: &str) -> Vec<String> {
        let text = |listed: Value| listed[field].as_str().unwrap().to_owned();
        self.agent.list(queue).into_iter().map(text).collect()
    }

    /// Runs an act on a terminal, as far as its question.
    #[track_caller]
    fn begin(&self, verb: &str, options: &str, preview: &str) -> Question {
        let (program, file) = (env!("CARGO_BIN_EXE_plantpost"), self.agent.file());
        let command = format!("'{program}' queue {verb} '{}' {options}", file.display());
        let terminal =
            Process::start(Command::new("script").args(["--quiet", "--return", "--command", &command, "/dev/null"]));
        terminal.wait_for_line(preview);
        Question(terminal)
    }
}

struct Question(Process);

impl Question {
    /// Returns the exit status, and all that the terminal showed.
    fn agree(mut self) -> (i32, String) {
        self.0.tell("y");
        (self.0.wait().code().unwrap(), self.0.lines().join("\n"))
    }
}

pub fn reload(agent: &Process) {
    let reloads = || agent.log().matches("the agent file is reloaded").count();
    let before = reloads();
    agent.signal(Signal::HUP);
    crate::support::wait_until("the reload", || reloads() > before);
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in:\n{text}"));
}
