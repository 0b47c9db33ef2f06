//! An agent's variables: the environment, and then the files in its folder of secrets.
//!
//! The systemd unit hands the agent a private copy of that folder, and sets `SECRETS` to what the copies' paths
//! begin with. A command that root runs by hand reads the folder itself, so both see the same values.

use std::path::Path;

use super::agent::{is_installed, name};
use super::{INSTALLED, files};

const PREFIX: &str = "SECRETS";

pub(super) fn look_up(agent_file: &Path, variable: &str) -> Option<String> {
    std::env::var(variable).ok().or_else(|| {
        let installed = || is_installed(agent_file).then(|| format!("{INSTALLED}/secrets/{}/", name(agent_file)));
        let prefix = std::env::var(PREFIX).ok().or_else(installed)?;
        if variable == PREFIX {
            return Some(prefix);
        }
        Some(files::read_secret(Path::new(&(prefix + variable))).ok()?.expose().into())
    })
}
