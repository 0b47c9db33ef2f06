//! What a command must know of an agent's file and environment, to make messages and routes as the agent would.
//!
//! A command does not have the agent's environment. So a running agent leaves, in its state directory, the values
//! of the variables that shape its messages. Those of connections, passwords among them, are never written,
//! and neither are those from the folder of secrets.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tracing::warn;

const FILE: &str = "variables.json";

/// By name, what an agent's environment held. `None` says that the variable had no value at all.
pub type Environment = BTreeMap<String, Option<String>>;

/// Sums up the keys of an agent file that shape messages and their routes.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// Checksums of those keys: as they are written, and with their variables filled in.
    pub written: u32,
    pub filled: u32,
    /// The variables in those keys, and whether each has a value.
    pub variables: BTreeMap<String, bool>,
    /// For a stopped agent, a variable whose default was taken although the agent's own value is not known.
    pub guessed: Option<String>,
}

impl Outline {
    /// Call it with the lock held, whenever the agent has read its file.
    pub(super) fn save_environment(&self, state_dir: &Path) {
        let note = |(name, has_value): (&String, &bool)| {
            let value = std::env::var(name).ok();
            (value.is_some() || !has_value).then(|| (name.clone(), value))
        };
        let own = Environment::from_iter(self.variables.iter().filter_map(note));
        let path = state_dir.join(FILE);
        if own != saved_environment(state_dir)
            && let Err(cause) = write(&path, &own)
        {
            // To know nothing is safe, and to go by old values is not.
            _ = fs::remove_file(&path);
            warn!("{} cannot be written: {cause}", path.display());
        }
    }
}

fn write(path: &Path, environment: &Environment) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(&serde_json::to_vec(environment)?)?;
    file.sync_all()
}

/// Empty if the agent has left none that can be read.
pub fn saved_environment(state_dir: &Path) -> Environment {
    fs::read(state_dir.join(FILE)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}
