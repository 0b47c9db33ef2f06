//! `plantpost run`.

use std::path::PathBuf;

use tracing::level_filters::LevelFilter;

use super::{Failure, Outcome, agent_file, block_on, logging};
use crate::agent::{self, Error};

#[derive(clap::Args)]
pub struct Args {
    /// An agent file, or the name of one in /etc/plantpost/agents
    agent: PathBuf,
}

pub fn run(args: Args) -> Outcome {
    logging::start(LevelFilter::INFO);
    let settings = agent_file::load(&args.agent)?;
    let reload = || agent_file::load(&args.agent).map_err(|failure| failure.to_string());
    block_on(async {
        agent::run(settings, &reload).await.map_err(|error| match error {
            Error::Config(_) => Failure::new(Failure::CONFIG, error),
            Error::GaveUp(_) => Failure::new(Failure::UNAVAILABLE, error),
            Error::StartAgain(_) => Failure::new(Failure::IO, error),
            Error::Other(_) => Failure::general(error),
        })
    })
}
