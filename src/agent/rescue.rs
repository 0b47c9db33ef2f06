//! How an agent ends whose queue has been deleted, moved or replaced under it.

use std::path::Path;

use tokio::sync::mpsc;
use tracing::error;

use super::control::Input;
use super::{Error, Reply, systemd};
use crate::clock::Now;
use crate::queue::{Displacement, Rescued, Watch};

/// Saves the queue from its open file, and returns what the agent ends with. The process may hold the only copy,
/// so it tries again each second until it succeeds or is stopped.
pub async fn rescue(watch: &Watch, what: &Displacement, path: &Path, inputs: &mut mpsc::Receiver<Input>) -> Error {
    let news = format!("the queue {} {what} while the agent ran", path.display());
    match what {
        Displacement::Unlocked => return Error::StartAgain(format!("{news}. Nothing is lost; start the agent again")),
        Displacement::Overwritten => {
            return Error::GaveUp(format!(
                "{news}. The messages that it held and had not delivered are lost, and cannot be saved. \
                 Stop an agent before you restore its queue"
            ));
        }
        _ => error!("{news}. Nothing more is taken or sent"),
    }
    let mut waiting = Waiting { inputs, news: &news, is_told_to_stop: false };
    let mut last_cause = String::new();
    loop {
        let copier = watch.clone();
        let mut copying = tokio::task::spawn_blocking(move || copier.rescue(Now::read().wall));
        let copied = loop {
            tokio::select! {
                copied = &mut copying => break copied.unwrap_or_else(|cause| Err(cause.into())),
                () = waiting.until_tick_or_stop() => {}
            }
        };
        let cause = match copied {
            Ok(rescued) => return outcome(&news, what, rescued),
            Err(cause) => cause.to_string(),
        };
        // A file that was only moved outlives the process.
        if waiting.is_told_to_stop || matches!(what, Displacement::Moved(_)) {
            return Error::GaveUp(format!("{news}, and no copy could be put back: {cause}"));
        }
        if cause != last_cause {
            error!(
                "the queue cannot be saved: {cause}. The agent keeps trying. If it is stopped, the queued messages \
                 are lost, so first mend this, or copy {} to a safe place",
                watch.open_path().display()
            );
            last_cause = cause;
        }
        waiting.until_tick_or_stop().await;
    }
}

/// Only a queue that is back in its place, and nowhere else, can be started from without a person's decision.
fn outcome(news: &str, what: &Displacement, rescued: Rescued) -> Error {
    match (rescued, what) {
        (Rescued::Beside(copy), _) => Error::GaveUp(format!(
            "{news}. It is saved whole as {}. To deliver its messages, rename that to queue.redb before the next start",
            copy.display()
        )),
        (Rescued::InPlace, Displacement::Moved(_)) => Error::GaveUp(format!(
            "{news}. A copy is put back, so nothing is lost. Both are whole: start an agent from only one of them"
        )),
        (Rescued::InPlace, _) => Error::StartAgain(format!(
            "{news}. It is put back whole, so nothing is lost; start the agent again. To empty a queue, stop its agent first"
        )),
    }
}

struct Waiting<'a> {
    inputs: &'a mut mpsc::Receiver<Input>,
    news: &'a str,
    is_told_to_stop: bool,
}

impl Waiting<'_> {
    async fn until_tick_or_stop(&mut self) {
        while let Some(input) = self.inputs.recv().await {
            match input {
                Input::Request(_, asker) => _ = asker.send(Reply::Refused(self.news.into())),
                Input::Tick => return systemd::alive(|| self.news.into()),
                Input::Stop => return self.is_told_to_stop = true,
                _ => {}
            }
        }
    }
}
