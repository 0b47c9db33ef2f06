//! `plantpost pause` and `plantpost resume`.

use std::io::Write as _;
use std::path::PathBuf;

use super::{Outcome, operator};
use crate::agent::Request;
use crate::dispatch::Author;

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
    fn carry_out(self, what: &str, done: &str, request: impl FnOnce(Option<String>, Author) -> Request) -> Outcome {
        let scope = self.notification.as_ref().map_or("delivery".into(), |name| format!("delivery of {name}"));
        let author = operator::author(format!("{what} {scope}"), self.reason);
        operator::ask(&mut operator::client(&self.agent)?, &request(self.notification, author))?;
        Ok(writeln!(std::io::stdout(), "{scope} {done}")?)
    }
}

pub fn pause(args: PauseArgs) -> Outcome {
    let done = "is paused until `plantpost resume`, across restarts too; acquisition goes on";
    args.carry_out("pause", done, |notification, author| Request::Pause { notification, author })
}

pub fn resume(ResumeArgs { target, new_stream }: ResumeArgs) -> Outcome {
    let what = if new_stream { "resume, with new streams," } else { "resume" };
    target.carry_out(what, "is resumed", |notification, author| Request::Resume { notification, new_stream, author })
}
