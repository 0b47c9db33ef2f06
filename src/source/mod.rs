//! Sources read devices and report to the agent through a [`Link`].
//!
//! Every source reconnects for ever, and one that fails never delays another.

pub mod folder;
mod link;
pub mod modbus;
pub mod mqtt;
pub mod opcua;
mod poll;
pub mod tag;

use std::path::Path;
use std::sync::Arc;

use tokio::task::JoinSet;

pub use link::{Controls, Handover, Health, Link, Recalled, Report, Tally, link};
pub use poll::{WriteError, handshake};

use crate::catalog::Demand;
use crate::pipeline::Pipeline;

/// One source of the agent file.
#[derive(Clone, Debug, PartialEq)]
pub enum Settings {
    Modbus(Box<modbus::Settings>),
    OpcUa(Box<opcua::Settings>),
    Folder(Box<Piped<folder::Settings>>),
    Mqtt(Box<Piped<mqtt::Settings>>),
}

/// A source of documents.
#[derive(Clone, Debug)]
pub struct Piped<S> {
    pub transport: S,
    pub pipeline: Arc<Pipeline>,
}

/// The agent runs the pipeline, so to the source's driver a new one is no change.
impl<S: PartialEq> PartialEq for Piped<S> {
    fn eq(&self, other: &Self) -> bool {
        self.transport == other.transport
    }
}

impl Settings {
    /// What its documents go through, if it has any.
    pub fn pipeline(&self) -> Option<Arc<Pipeline>> {
        match self {
            Self::Modbus(_) => None,
            Self::OpcUa(_) => Some(Arc::default()),
            Self::Folder(folder) => Some(folder.pipeline.clone()),
            Self::Mqtt(mqtt) => Some(mqtt.pipeline.clone()),
        }
    }
}

/// A source that is in use, ready to start.
pub struct Assignment<S = Settings> {
    pub name: Arc<str>,
    pub settings: S,
    pub demand: Demand,
    pub link: Link,
}

/// Spawns the drivers. Each ends, closing its sessions, soon after its [`Controls`] are dropped.
pub fn start(sources: Vec<Assignment>, state_dir: &Path, tasks: &mut JoinSet<()>) {
    let (mut modbus, mut opcua) = (Vec::new(), Vec::new());
    for Assignment { name, settings, demand, link } in sources {
        match settings {
            Settings::Modbus(settings) => modbus.push(Assignment { name, settings: *settings, demand, link }),
            Settings::OpcUa(settings) => opcua.push(Assignment { name, settings: *settings, demand, link }),
            Settings::Folder(piped) => {
                tasks.spawn(folder::run(Assignment { name, settings: piped.transport, demand, link }));
            }
            Settings::Mqtt(piped) => {
                tasks.spawn(mqtt::run(Assignment { name, settings: piped.transport, demand, link }));
            }
        }
    }
    modbus::start(modbus, tasks);
    opcua::start(opcua, state_dir, tasks);
}
