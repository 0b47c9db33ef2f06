//! `plantpost pause` and `plantpost resume`.

use std::io::Write as _;
use std::path::PathBuf;

use super::{Failure, Outcome, operator, output};
use crate::agent;

#[derive(clap::Args)]
pub struct PauseArgs {
    /// An agent file, or the name of one in /etc/plantpost/agents
    agent: PathBuf,
    /// Only this notification's messages
    notification: Option<String>,
    /// Why, for the history
    #[arg(long)]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    target: PauseArgs,
    /// Give each stream that a receipt has halted a new id, and go on
    #[arg(long)]
    new_stream: bool,
}

pub fn pause(PauseArgs { agent, notification, reason }: PauseArgs) -> Outcome {
    let scope = agent::scope(notification.as_deref());
    operator::client(&agent)?.pause(notification, &operator::this_user(reason)).map_err(Failure::general)?;
    let done = "is paused until `plantpost resume`, across restarts too; acquisition goes on";
    Ok(writeln!(std::io::stdout(), "{scope} {done}")?)
}

pub fn resume(ResumeArgs { target, new_stream }: ResumeArgs) -> Outcome {
    let (by, name) = (operator::this_user(target.reason), target.agent.to_string_lossy());
    let lines = operator::client(&target.agent)?.resume(target.notification, new_stream, &by, &name);
    for line in lines.map_err(Failure::general)? {
        writeln!(std::io::stdout(), "{}", output::printable(&line))?;
    }
    Ok(())
}
