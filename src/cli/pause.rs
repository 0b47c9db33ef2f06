//! `plantpost pause` and `plantpost resume`.

use std::io::Write as _;
use std::path::PathBuf;

use super::{Failure, Outcome, operator};
use crate::agent::{self, Client, Operator};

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

impl PauseArgs {
    fn carry_out(
        self,
        done: &str,
        operation: impl FnOnce(&mut Client<'_>, Option<String>, &Operator) -> Result<(), String>,
    ) -> Outcome {
        let (scope, by) = (agent::scope(self.notification.as_deref()), operator::this_user(self.reason));
        operation(&mut operator::client(&self.agent)?, self.notification, &by).map_err(Failure::general)?;
        Ok(writeln!(std::io::stdout(), "{scope} {done}")?)
    }
}

pub fn pause(args: PauseArgs) -> Outcome {
    let done = "is paused until `plantpost resume`, across restarts too; acquisition goes on";
    args.carry_out(done, |client, notification, by| client.pause(notification, by))
}

pub fn resume(ResumeArgs { target, new_stream }: ResumeArgs) -> Outcome {
    target.carry_out("is resumed", |client, notification, by| client.resume(notification, new_stream, by))
}
