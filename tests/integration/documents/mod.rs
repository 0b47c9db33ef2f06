//! Documents: most claims on a rehearsal in this process, and the rest on the real binary.

mod check;
mod duplicates;
mod events;
mod folders;
mod formats;
mod joins;
mod logs;
mod operators;
mod programs;
mod sources;
mod stages;
mod subscriptions;

use std::path::Path;
use std::time::Duration;

use plantpost::agent::Settings;
use plantpost::clock::Now;
use plantpost::config::{self, Variables};
use plantpost::document::Origin;
use plantpost::inbox::Rehearsal;
use plantpost::message::Message;
use plantpost::notification::case::{Documents as _, Feed};
use serde_json::Value;

use crate::support::Agent;

const RESULT_SCHEMA: &str = r#"{"type": "object", "required": ["serial", "torque"],
    "properties": {"serial": {"type": "string"}, "torque": {"type": "number"}}}"#;

/// The second has no notification, and the fourth has no serial number.
const SHIFT: &str = "<Shift>
<Result><serial>007</serial><torque>4.5</torque></Result>
<Pause><minutes>15</minutes></Pause>
<Result><serial>008</serial><torque>4.75</torque></Result>
<Result><torque>5</torque></Result>
<Result><serial>010</serial><torque>4</torque></Result>
</Shift>
";

const TESTED: &str = "[notifications.tested]\ndocuments = 'bench'\neoio = true\nsend.mes.topic = 'tested'\n";

/// A folder source `bench` with these keys, and a destination `mes`.
fn agent(broker: &str, keys: &str, rest: &str) -> Agent {
    let agent = Agent::new(&format!(
        "[destinations.mes]\nurl = '{broker}'\n[sources.bench]\ntype = 'folder'\npath = 'in'\nsettle = '50ms'\n{keys}\n{rest}"
    ));
    std::fs::create_dir(agent.folder().join("in")).unwrap();
    std::fs::write(agent.folder().join("result.json"), RESULT_SCHEMA).unwrap();
    std::fs::write(agent.folder().join("any.json"), "{}").unwrap();
    agent
}

/// Nothing listens there, so messages stay in the main queue.
fn nowhere() -> String {
    format!("mqtt://127.0.0.1:{}", crate::support::free_port())
}

fn drop_file(agent: &Agent, name: &str, bytes: impl AsRef<[u8]>) {
    let (draft, path) = (agent.folder().join(format!("{name}.draft")), agent.folder().join("in").join(name));
    std::fs::write(&draft, bytes).unwrap();
    std::fs::rename(draft, path).unwrap();
}

fn load(file: &Path) -> Result<Settings, String> {
    let loaded = config::load_text(file, &std::fs::read_to_string(file).unwrap(), Variables::ENVIRONMENT);
    loaded.map(|loaded| loaded.settings).map_err(|report| report.render(false))
}

struct Rig {
    rehearsal: Rehearsal,
    now: Now,
    agent: Agent,
}

#[derive(Debug)]
struct Seen {
    messages: Vec<Message>,
    set_aside: Vec<String>,
}

impl Rig {
    fn new(keys: &str, rest: &str) -> Self {
        let agent = agent("mqtt://127.0.0.1:1", keys, rest);
        let (settings, now) = (load(&agent.file()).unwrap_or_else(|report| panic!("{report}")), Now::read());
        Self { rehearsal: Rehearsal::new((&settings).into(), settings.delivery.backlog(), now).unwrap(), now, agent }
    }

    fn pass(&mut self, feeds: &[Feed]) -> Result<Seen, String> {
        let passed = self.rehearsal.pass(Vec::new(), feeds, self.now)?;
        Ok(Seen { messages: passed.messages, set_aside: passed.set_aside })
    }

    fn from(&mut self, origin: Origin, bytes: impl AsRef<[u8]>) -> Seen {
        self.pass(&[Feed { source: "bench".into(), origin, bytes: bytes.as_ref().into() }]).unwrap()
    }

    fn file(&mut self, bytes: impl AsRef<[u8]>) -> Seen {
        self.from(Origin::File { name: "B7.dat".into() }, bytes)
    }

    fn wait(&mut self, seconds: u64) -> Seen {
        self.now = self.now.after(Duration::from_secs(seconds));
        self.pass(&[]).unwrap()
    }
}

/// What one file comes to, with a notification that takes every document whole.
fn read(keys: &str, bytes: impl AsRef<[u8]>) -> Seen {
    Rig::new(keys, TESTED).file(bytes)
}

impl Seen {
    fn data(&self) -> Value {
        self.messages.iter().map(|message| serde_json::from_str::<Value>(&message.content).unwrap()).collect()
    }

    fn field(&self, message: usize, name: &str) -> Value {
        let found = self.messages[message].fields.iter().find(|(field, _)| field == name);
        found.map_or(Value::Null, |(_, json)| serde_json::from_str(json).unwrap())
    }

    /// There are so many messages, and each of `reasons` is part of why something was set aside.
    #[track_caller]
    fn is(&self, messages: usize, reasons: &[&str]) {
        assert_eq!((self.messages.len(), self.set_aside.len()), (messages, reasons.len()), "{self:#?}");
        assert!(self.set_aside.iter().zip(reasons).all(|(given, part)| given.contains(part)), "{:#?}", self.set_aside);
    }
}
