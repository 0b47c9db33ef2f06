//! `plantpost demo`.

use super::{Failure, Outcome, block_on};
use crate::demo;

#[derive(clap::Args)]
pub struct Args {
    /// How many parts the station makes, at about 20 a second
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u32).range(50..=100_000))]
    parts: u32,
}

pub fn run(args: Args) -> Outcome {
    let faultless = block_on(async { Ok(demo::run(args.parts).await?) })?;
    if faultless { Ok(()) } else { Err(Failure::general("")) }
}

impl From<demo::Error> for Failure {
    fn from(error: demo::Error) -> Self {
        match error {
            demo::Error::Io(cause) => cause.into(),
            error => Self::general(error),
        }
    }
}
