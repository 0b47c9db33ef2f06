//! OPC UA sources, and the commands that look at a server.
//!
//! From the bottom up: `wire` carries requests and decodes values; `security` decides whom to talk to and
//! how; `session` is the services; `acquire` turns them into events and offers; `driver` keeps that going.
//! The OPC UA library is used nowhere else, and none of its types leave this module.

mod acquire;
mod browse;
mod driver;
mod error;
mod node;
mod security;
mod session;
mod session_owner;
mod settings;
mod short_session;
mod wire;

use std::path::Path;

use tokio::task::JoinSet;

pub use acquire::{Layout, explain_quality};
pub use browse::{BrowsedNode, Variable, browse};
pub use error::Error;
pub use node::Node;
pub use security::{Certificate, Store, server_certificate};
pub use settings::{Events, KeyFiles, Mode, Security, Server, Settings, Tag, Url, User};
pub use short_session::{Admission, read_once, try_session};
#[cfg(fuzzing)]
pub use wire::fuzz;

use super::Assignment;

pub fn start(sources: Vec<Assignment<Settings>>, state_dir: &Path, tasks: &mut JoinSet<()>) {
    for source in sources {
        let store = Store::new(state_dir, &source.name);
        tasks.spawn(driver::run(source, store));
    }
}
