//! `plantpost man`: the manual pages, for packages.

use std::path::PathBuf;

use super::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write them to
    folder: PathBuf,
}

const FILES: &str = "\
Exit status: 0 for success; 69 if an agent gave up delivery or cannot use its queue; 78 if an agent file is wrong; \
2 for a wrong command line; otherwise 1.

`systemctl enable --now plantpost@NAME` runs the agent file /etc/plantpost/agents/NAME.toml, with the secrets in \
/etc/plantpost/secrets/NAME and the queue in /var/lib/plantpost/NAME.

The manual is in /usr/share/doc/plantpost, and example agents are in /usr/share/plantpost/agents.";

pub fn run(Args { folder }: Args) -> Outcome {
    clap_mangen::generate_to(super::command().after_long_help(FILES), &folder)
        .map_err(|cause| Failure::general(format!("cannot write to {}: {cause}", folder.display())))
}
