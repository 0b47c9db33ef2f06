//! `plantpost schema`.

use std::io::{self, Write as _};

use super::Outcome;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Outcome {
    Ok(writeln!(io::stdout(), "{:#}", crate::config::schema())?)
}
