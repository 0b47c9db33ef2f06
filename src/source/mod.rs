//! Sources read devices and report to the agent through a [`Link`].
//!
//! Every source reconnects for ever, and one that fails never delays another.

pub mod handshake;
mod link;
pub mod modbus;
pub mod opcua;
pub mod tag;

use std::path::Path;
use std::sync::Arc;

use tokio::task::JoinSet;

pub use link::{Controls, Health, Link, Report, link};

use crate::catalog::Demand;

/// One source of the agent file.
#[derive(Clone, Debug, PartialEq)]
pub enum Settings {
    Modbus(Box<modbus::Settings>),
    OpcUa(Box<opcua::Settings>),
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
        }
    }
    modbus::start(modbus, tasks);
    opcua::start(opcua, state_dir, tasks);
}
