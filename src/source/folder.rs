//! `type = "folder"`: takes each file once, oldest first, when it has stopped changing.
//!
//! | Step                        | After a crash                                         |
//! |-----------------------------|-------------------------------------------------------|
//! | Rename to `taking/ID/NAME`  | it is read again, with the same id                    |
//! | Commit, with a note of `ID` | it is only moved                                      |
//! | Move to `done/`             | the note is forgotten                                 |
//!
//! With `after = "leave"` the note is of the file's name, size and time, and lasts as long as the file.

mod files;
mod watch;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::oneshot;

use super::{Assignment, Handover, Link, Report};
use watch::{Round, Taken, Watch};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub path: PathBuf,
    /// `None` takes all but hidden and temporary files.
    pub patterns: Option<Vec<String>>,
    pub settle: Duration,
    pub leave: bool,
    pub capacity: usize,
    pub refill_level: usize,
}

/// No further file is read while this many bytes wait for their commit.
const MOST_BYTES: usize = 16 << 20;

pub async fn run(Assignment { name, settings, link, .. }: Assignment<Settings>) {
    tokio::select! {
        () = link.stopped() => {}
        _ = take_files(&name, &settings, &link) => {}
    }
}

/// Ends only if the agent does.
async fn take_files(name: &str, settings: &Settings, link: &Link) -> Option<()> {
    let mut watch = Watch::new(settings.clone(), link.recall().await?.notes);
    let mut uncommitted = VecDeque::<(Taken, usize, oneshot::Receiver<()>)>::new();
    let mut committed = Vec::new();
    loop {
        let bytes = uncommitted.iter().map(|(_, size, _)| size).sum::<usize>();
        let takes = *link.accepting.borrow() && uncommitted.len() <= settings.refill_level;
        let room =
            if takes { (settings.capacity - uncommitted.len(), MOST_BYTES.saturating_sub(bytes)) } else { (0, 0) };
        // A share that hangs holds this thread, and no other source.
        let working = tokio::task::spawn_blocking(move || (watch.round(committed, room), watch));
        let Round { files, forgotten, problems, is_reachable, pause };
        (Round { files, forgotten, problems, is_reachable, pause }, watch) = working.await.ok()?;
        link.show(name, is_reachable, problems);
        if !forgotten.is_empty() {
            link.report(Report::Documents(Handover::Notes(forgotten))).await;
        }
        for (taken, interchange) in files {
            let size = interchange.bytes.len();
            link.report(Report::Documents(Handover::Interchange(interchange.into(), vec![taken.note()]))).await;
            uncommitted.push_back((taken, size, link.barrier().await));
        }
        committed = Vec::new();
        match uncommitted.front_mut() {
            None => tokio::time::sleep(pause).await,
            Some((.., barrier)) => {
                if let Ok(answer) = tokio::time::timeout(pause, barrier).await {
                    committed.extend(answer.ok().map(|()| uncommitted.pop_front())?.map(|(taken, ..)| taken));
                }
            }
        }
        while let Some((taken, ..)) = uncommitted.pop_front_if(|(.., barrier)| barrier.try_recv().is_ok()) {
            committed.push(taken);
        }
    }
}
