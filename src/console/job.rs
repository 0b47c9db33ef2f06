//! An act on messages. It runs to its end whether or not the page stays open, and an agent has one at a time.

use std::sync::Arc;

use serde::Serialize;

use super::watched::Watched;
use crate::agent::Applied;
use crate::dispatch::{Act, Selection};
use crate::system::lock;

#[derive(Clone, Default, Serialize)]
pub struct Job {
    /// Tells a page's own job from a later one.
    id: u32,
    what: String,
    #[serde(flatten)]
    applied: Applied,
    done: bool,
    error: Option<String>,
}

/// Returns the job's id.
pub fn start(agent: Arc<Watched>, selection: Selection, act: Act) -> Result<u32, String> {
    let (id, mut slot) = (fastrand::u32(..), lock(&agent.job));
    if let Some(running) = slot.as_ref().filter(|job| !job.done) {
        return Err(format!("another act is still under way: {}", running.what));
    }
    *slot = Some(Job { id, what: act.author.what.clone(), ..Job::default() });
    drop(slot);
    tokio::task::spawn_blocking(move || {
        let error = run(&agent, selection, &act).err();
        update(&agent, |job| (job.done, job.error) = (true, error));
    });
    Ok(id)
}

fn run(agent: &Watched, selection: Selection, act: &Act) -> Result<(), String> {
    let mut client = agent.fresh_client()?;
    client.apply(selection, act, None, |applied| update(agent, |job| job.applied = applied.clone()))?;
    agent.note(client.status());
    Ok(())
}

fn update(agent: &Watched, change: impl FnOnce(&mut Job)) {
    lock(&agent.job).as_mut().map(change);
}
