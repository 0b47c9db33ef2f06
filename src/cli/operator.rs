//! What the commands that talk to an agent share: finding it, and saying who asks.

use std::path::Path;

use super::{Failure, agent_file};
use crate::agent::{Client, Operator, Status};
use crate::config;

pub fn client(agent: &Path) -> Result<Client<'static>, Failure> {
    let (file, location) = (agent_file::resolve(agent)?, agent_file::locate(agent)?);
    Ok(Client::new(location.name, &location.state_dir, move || config::load_as_agent(&file).map(Into::into)))
}

pub fn status(client: &mut Client<'_>) -> Result<Status, Failure> {
    client.status().map_err(Failure::general)
}

/// Under sudo, the person is the one who ran sudo.
pub fn this_user(reason: Option<String>) -> Operator {
    let name = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|variable| std::env::var(variable).ok());
    let uid = format!("uid {}", rustix::process::getuid().as_raw());
    Operator { who: name.map_or(uid.clone(), |name| format!("{name} ({uid})")), reason }
}
