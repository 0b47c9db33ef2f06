//! The running sources of one agent.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::{Settings, SourceStatus};
use crate::catalog::SourceIndex;
use crate::event::Acknowledge;
use crate::source::{self, Assignment, Controls, Report};

/// One report may hold every tag of a source.
const REPORTS: usize = 8;

struct Running {
    /// What its reports are marked with. A reload may move a source in the catalog, but never changes this.
    link: usize,
    name: Arc<str>,
    controls: Controls,
}

pub struct Sources {
    /// In the catalog's order. `None` for one that is not in use.
    running: Vec<Option<Running>>,
    links: usize,
    sender: mpsc::Sender<(usize, Report)>,
    reports: mpsc::Receiver<(usize, Report)>,
    tasks: JoinSet<()>,
}

impl Sources {
    pub fn start(settings: &Settings) -> Self {
        let (sender, reports) = mpsc::channel(REPORTS);
        let mut sources = Self { running: Vec::new(), links: 0, sender, reports, tasks: JoinSet::new() };
        sources.replace(settings, &[]);
        sources
    }

    /// Runs the sources of `settings`. `kept` gives, for each, the running source that stays on as it.
    pub fn replace(&mut self, settings: &Settings, kept: &[Option<SourceIndex>]) {
        let (mut old, mut assignments) = (std::mem::take(&mut self.running), Vec::new());
        for (index, (source, info)) in settings.sources.iter().zip(&settings.catalog.sources).enumerate() {
            let kept = kept.get(index).copied().flatten().and_then(|before| old[before].take());
            let start = || {
                self.links += 1;
                let (link, controls) = source::link(self.links, self.sender.clone());
                let (name, settings, demand) = (info.name.clone(), source.settings.clone(), source.demand.clone());
                assignments.push(Assignment { name, settings, demand, link });
                Running { link: self.links, name: info.name.clone(), controls }
            };
            let running = kept.or_else(|| source.is_in_use().then(start));
            self.running.push(running);
        }
        drop(old);
        source::start(assignments, &settings.state_dir, &mut self.tasks);
    }

    /// The next report, if `wanted`. An error tells of a driver that has panicked.
    pub async fn next(&mut self, wanted: bool) -> Result<(SourceIndex, Report), String> {
        loop {
            tokio::select! {
                biased;
                Some((link, report)) = self.reports.recv(), if wanted => {
                    if let Some(source) = self.index_of(link) {
                        return Ok((source, report));
                    }
                }
                Some(ended) = self.tasks.join_next() => ended.map_err(|cause| cause.to_string())?,
                else => std::future::pending().await,
            }
        }
    }

    /// The next report, if one is waiting.
    pub fn waiting(&mut self) -> Option<(SourceIndex, Report)> {
        loop {
            let (link, report) = self.reports.try_recv().ok()?;
            if let Some(source) = self.index_of(link) {
                return Some((source, report));
            }
        }
    }

    fn index_of(&self, link: usize) -> Option<SourceIndex> {
        self.running.iter().position(|running| running.as_ref().is_some_and(|running| running.link == link))
    }

    pub fn acknowledge(&self, source: SourceIndex, acknowledge: Acknowledge) {
        if let Some(Some(running)) = self.running.get(source) {
            _ = running.controls.acknowledgements.try_send(acknowledge);
        }
    }

    pub fn set_accepting(&self, accepting: bool) {
        for running in self.running.iter().flatten().filter(|it| *it.controls.accepting.borrow() != accepting) {
            running.controls.accepting.send_replace(accepting);
        }
    }

    pub fn status(&self) -> Vec<SourceStatus> {
        let status = |it: &Running| SourceStatus { name: it.name.clone(), health: it.controls.health.borrow().clone() };
        self.running.iter().flatten().map(status).collect()
    }

    /// Returns once every driver has closed its sessions.
    pub async fn stop(mut self) {
        drop((self.running, self.reports));
        while self.tasks.join_next().await.is_some() {}
    }
}
