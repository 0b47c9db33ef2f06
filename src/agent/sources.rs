//! The running sources of one agent. A driver that fails is shown as trouble and started again.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::error;

use super::{Settings, SourceStatus};
use crate::catalog::SourceIndex;
use crate::clock::sleep_until;
use crate::event::{Acknowledge, Event};
use crate::source::{self, Assignment, Controls, Report};
use crate::value::{Quality, Reading};

/// One report may hold every tag of a source.
const REPORTS: usize = 8;
const RESTART_AFTER: Duration = Duration::from_secs(2);
const FAILED: &str =
    "the source has failed through a fault in plantpost, and will be started again; please report the log";

/// Spawns drivers, as [`source::start`] does.
type Spawn = fn(Vec<Assignment>, &Path, &mut JoinSet<()>);

struct Running {
    /// What its reports are marked with. A reload may move a source in the catalog, but never changes this.
    link: usize,
    name: Arc<str>,
    controls: Controls,
    /// Set while its driver has failed.
    restart_at: Option<Instant>,
}

pub struct Sources {
    settings: Arc<Settings>,
    /// In the catalog's order. `None` for one that is not in use.
    running: Vec<Option<Running>>,
    links: usize,
    sender: mpsc::Sender<(usize, Report)>,
    reports: mpsc::Receiver<(usize, Report)>,
    tasks: JoinSet<()>,
    spawn: Spawn,
    /// No driver is started again before this.
    next_restart: Option<Instant>,
}

impl Sources {
    pub fn start(settings: &Arc<Settings>) -> Self {
        Self::start_with(settings, source::start)
    }

    fn start_with(settings: &Arc<Settings>, spawn: Spawn) -> Self {
        let (sender, reports) = mpsc::channel(REPORTS);
        let mut sources = Self {
            settings: settings.clone(),
            running: Vec::new(),
            links: 0,
            sender,
            reports,
            tasks: JoinSet::new(),
            spawn,
            next_restart: None,
        };
        sources.replace(settings, &[]);
        sources
    }

    /// Runs the sources of `settings`. `kept` gives, for each, the running source that stays on as it.
    pub fn replace(&mut self, settings: &Arc<Settings>, kept: &[Option<SourceIndex>]) {
        self.settings = settings.clone();
        let (mut old, mut assignments) = (std::mem::take(&mut self.running), Vec::new());
        for (index, source) in settings.sources.iter().enumerate() {
            let kept = kept.get(index).copied().flatten().and_then(|before| old[before].take());
            let start = || {
                self.links += 1;
                let (running, assignment) = self.assign(index, self.links);
                assignments.push(assignment);
                running
            };
            let running = kept.or_else(|| source.is_in_use().then(start));
            self.running.push(running);
        }
        drop(old);
        (self.spawn)(assignments, &settings.state_dir, &mut self.tasks);
    }

    /// The two ends of a new link to a source.
    fn assign(&self, index: SourceIndex, mark: usize) -> (Running, Assignment) {
        let (source, name) = (&self.settings.sources[index], &self.settings.catalog.sources[index].name);
        let (link, controls) = source::link(mark, self.sender.clone());
        let (settings, demand) = (source.settings.clone(), source.demand.clone());
        (
            Running { link: mark, name: name.clone(), controls, restart_at: None },
            Assignment { name: name.clone(), settings, demand, link },
        )
    }

    /// The next report, if `wanted`.
    pub async fn next(&mut self, wanted: bool) -> (SourceIndex, Report) {
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => {
                    _ = ended.inspect_err(|cause| error!("a source has failed: {cause}"));
                    self.stand_in_for_failed();
                }
                () = sleep_until(self.next_restart) => self.restart(Instant::now()),
                Some((link, report)) = self.reports.recv(), if wanted => {
                    if let Some(source) = self.index_of(link) {
                        return (source, report);
                    }
                }
            }
        }
    }

    /// Where a driver has ended though it is wanted, shows that, and reports its tags as bad after its last report.
    fn stand_in_for_failed(&mut self) {
        for index in 0..self.running.len() {
            let Some(failed) = self.running[index].take_if(|it| it.controls.acknowledgements.is_closed()) else {
                continue;
            };
            let (running, Assignment { name, demand, link, .. }) = self.assign(index, failed.link);
            running.controls.accepting.send_replace(*failed.controls.accepting.borrow());
            let restart_at = Instant::now() + RESTART_AFTER;
            self.running[index] = Some(Running { restart_at: Some(restart_at), ..running });
            self.next_restart.get_or_insert(restart_at);
            link.show(&name, false, vec![FAILED.into()]);
            link.health.send_modify(|health| health.bad_tags = demand.tags.len());
            let mut by_unit = BTreeMap::<_, Vec<_>>::new();
            for tag in demand.tags {
                let unit = self.settings.catalog.sources[index].tags[tag].unit;
                by_unit.entry(unit).or_default().push((tag, Reading::bad(Quality::NOT_CONNECTED)));
            }
            self.tasks.spawn(async move {
                let report = async {
                    for (unit, changes) in by_unit {
                        link.report(Report::Event(Event::new(unit, Timestamp::now(), false, changes))).await;
                    }
                    std::future::pending().await
                };
                tokio::select! {
                    biased;
                    () = link.stopped() => {}
                    () = report => {}
                }
            });
        }
    }

    /// Sources on one Modbus line share its connection, so they start again together.
    fn restart(&mut self, now: Instant) {
        let is_due =
            |index: &usize| self.running[*index].as_ref().and_then(|it| it.restart_at).is_some_and(|at| at <= now);
        let due: Vec<SourceIndex> = (0..self.running.len()).filter(is_due).collect();
        let line = |index: usize| self.settings.sources[index].line();
        let goes_with = |index: usize, due: usize| index == due || (line(index).is_some() && line(index) == line(due));
        let mut assignments = Vec::new();
        for index in (0..self.running.len()).filter(|index| due.iter().any(|due| goes_with(*index, *due))) {
            let Some(old) = self.running[index].take() else { continue };
            let (running, assignment) = self.assign(index, old.link);
            running.controls.accepting.send_replace(*old.controls.accepting.borrow());
            self.running[index] = Some(running);
            assignments.push(assignment);
        }
        self.next_restart = self.running.iter().flatten().filter_map(|running| running.restart_at).min();
        (self.spawn)(assignments, &self.settings.state_dir, &mut self.tasks);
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::config::{self, Variables};
    use crate::value::Value;

    /// `first` and `second` share a line. No driver here opens it.
    const AGENT: &str = "
        destinations.mes.url = 'mqtt://127.0.0.1:1'
        sources.first = { type = 'modbus', url = 'tcp://127.0.0.1:1', tags.a.address = 'coil:0' }
        sources.second = { type = 'modbus', url = 'tcp://127.0.0.1:1', tags.b.address = 'coil:1' }
        sources.apart = { type = 'modbus', url = 'tcp://127.0.0.1:2', tags.c.address = 'coil:2' }
        notifications.n = { trigger = 'always', outputs = ['a', 'b', 'c'], send.mes.topic = 't' }";

    /// Each driver reports how many starts there were before its own. The first driver of `first` then panics.
    fn spawn(assignments: Vec<Assignment>, _: &Path, tasks: &mut JoinSet<()>) {
        static STARTS: AtomicUsize = AtomicUsize::new(0);
        let start = STARTS.fetch_add(1, SeqCst);
        for Assignment { name, link, .. } in assignments {
            tasks.spawn(async move {
                link.show(&name, true, Vec::new());
                let changes = vec![(0, Reading::good(Value::Int(start as i128)))];
                link.report(Report::Event(Event::new(None, Default::default(), true, changes))).await;
                assert!(start > 0 || &*name != "first", "a fault in the driver");
                link.stopped().await;
            });
        }
    }

    async fn next_reading(sources: &mut Sources) -> (SourceIndex, Reading) {
        match tokio::time::timeout(Duration::from_secs(60), sources.next(true)).await.unwrap() {
            (source, Report::Event(mut event)) => (source, event.changes.remove(0).1),
            other => panic!("{other:?}"),
        }
    }

    #[tokio::test]
    async fn a_driver_that_panics_shows_as_trouble_and_is_started_again_with_those_on_its_line() {
        let loaded = config::load_text(Path::new("line.toml"), AGENT, Variables(&|_| None));
        let settings = Arc::new(loaded.unwrap_or_else(|report| panic!("{report}")).settings);
        let mut sources = Sources::start_with(&settings, spawn);
        let start = |number| Reading::good(Value::Int(number));
        for source in 0..3 {
            assert_eq!(next_reading(&mut sources).await, (source, start(0)));
        }
        assert_eq!(next_reading(&mut sources).await, (0, Reading::bad(Quality::NOT_CONNECTED)));
        let health = |sources: &Sources| -> Vec<_> {
            sources.status().iter().map(|it| (it.health.connected, it.health.problems.len())).collect()
        };
        assert_eq!(health(&sources), [(false, 1), (true, 0), (true, 0)]);
        assert_eq!(next_reading(&mut sources).await, (0, start(1)));
        assert_eq!(next_reading(&mut sources).await, (1, start(1)));
        assert!(sources.waiting().is_none());
        assert_eq!(health(&sources), [(true, 0); 3]);
    }
}
