//! The commit loop: carries out what the [`Core`] decides, and brings it what happens.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{error, info};

use super::control::Input;
use super::supervisor::Host;
use super::worker::{Work, Worker};
use super::{Core, Reply, Request, Settings, SourceStatus, Status, monitor, systemd, tap};
use crate::catalog::SourceIndex;
use crate::clock::Now;
use crate::mqtt::Transport;
use crate::queue::{self, Done, Room, Store};
use crate::source::{self, Assignment, Controls, Report};
use crate::value::Quality;

const REPORTS: usize = 64;
/// How long a clean stop waits for open exchanges, and then for sources and brokers to be told.
const GRACE: Duration = Duration::from_secs(2);
/// Work on the queue that takes longer than this no longer counts as a sign of life.
const LONGEST_COMMIT: Duration = Duration::from_secs(60);
/// The file is compacted when it is this much more than twice what it needs.
const WASTE: u64 = 8 << 20;

pub enum Exit {
    Stopped,
    Reload(Box<Settings>),
    /// A message's retries ran out.
    Fault(String),
    Storage(queue::Error),
    Bug(String),
}

enum Happening {
    Nothing,
    Finished(Result<Option<Done>, queue::Error>),
    Report(SourceIndex, Report),
    Input(Input),
    SourceFailed(String),
}

pub struct Driver<'a, 'b> {
    core: &'a mut Core,
    host: &'a mut Host<'b>,
    worker: Worker,
    transports: Vec<Transport>,
    /// By source. `None` for one that is not in use.
    controls: Vec<Option<Controls>>,
    reports: mpsc::Receiver<(SourceIndex, Report)>,
    sources: JoinSet<()>,
    /// How the loop will end, and when it stops waiting for brokers.
    ending: Option<(Exit, Instant)>,
    /// What the last compaction left beyond the messages, such as trigger state.
    overhead: u64,
    compaction_wanted: bool,
}

impl<'a, 'b> Driver<'a, 'b> {
    pub async fn run(core: &'a mut Core, store: Store, host: &'a mut Host<'b>) -> Exit {
        let worker = match Worker::start(store) {
            Ok(worker) => worker,
            Err(cause) => return Exit::Bug(format!("cannot start a thread: {cause}")),
        };
        let (sender, reports) = mpsc::channel(REPORTS);
        let mut sources = JoinSet::new();
        let controls = start_sources(&host.settings, &sender, &mut sources);
        let transports = core.dispatch().connections().map(|_| Transport::default()).collect();
        let (ending, overhead, compaction_wanted) = (None, 0, false);
        let mut driver =
            Self { core, host, worker, transports, controls, reports, sources, ending, overhead, compaction_wanted };
        driver.look_at_disk();
        let exit = driver.turn_until_exit().await;
        driver.close(!matches!(exit, Exit::Storage(_))).await;
        exit
    }

    async fn turn_until_exit(&mut self) -> Exit {
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let mut now = Now::read();
        loop {
            self.carry_out(now.mono);
            if let Some(exit) = self.exit(now.mono) {
                return exit;
            }
            let grace = self.ending.as_ref().map(|(_, until)| *until).filter(|until| *until > now.mono);
            let deadline = self.core.deadline().into_iter().chain(grace).min();
            if let Some(deadline) = deadline.filter(|&it| timer.is_elapsed() || it < timer.deadline().into_std()) {
                timer.as_mut().reset(deadline.into());
            }
            let takes_reports = self.core.takes_reports() && self.ending.is_none();
            let happening = tokio::select! {
                biased;
                () = poll_fn(|cx| poll_transports(cx, &mut self.transports, self.core)) => Happening::Nothing,
                result = self.worker.finished() => Happening::Finished(result),
                Some(input) = self.host.inputs.recv() => Happening::Input(input),
                Some((source, report)) = self.reports.recv(), if takes_reports => Happening::Report(source, report),
                Some(Err(cause)) = self.sources.join_next() => Happening::SourceFailed(cause.to_string()),
                () = &mut timer, if deadline.is_some() => Happening::Nothing,
            };
            now = Now::read();
            self.core.set_time(now);
            if let Err(exit) = self.handle(happening, now) {
                return exit;
            }
        }
    }

    fn carry_out(&mut self, now: Instant) {
        self.core.advance();
        while let Some((source, acknowledge)) = self.core.poll_acknowledge() {
            if let Some(Some(controls)) = self.controls.get(source) {
                _ = controls.acknowledgements.try_send(acknowledge);
            }
        }
        if self.worker.busy_since.is_none() {
            let compaction = std::mem::take(&mut self.compaction_wanted).then_some(Work::Compact);
            if let Some(work) = compaction.or_else(|| self.core.poll_job().map(|job| Work::Job(job.into()))) {
                self.worker.begin(work, now);
            }
        }
        while let Some((destination, command)) = self.core.dispatch().poll_monitor() {
            let inputs = self.host.sender.clone();
            tokio::spawn(async move {
                inputs.send(Input::Monitor { destination, available: monitor::succeeds(&command).await }).await
            });
        }
        let accepting = self.core.is_accepting();
        for controls in self.controls.iter().flatten().filter(|controls| *controls.accepting.borrow() != accepting) {
            controls.accepting.send_replace(accepting);
        }
    }

    fn exit(&mut self, now: Instant) -> Option<Exit> {
        if let Some(reason) = self.core.dispatch().fault().map(String::from) {
            self.end(Exit::Fault(reason), now);
        }
        let is_over = self.ending.as_ref()?.1 <= now || !self.core.dispatch().has_open_exchanges();
        self.ending.take_if(|_| is_over && self.core.is_settled()).map(|(exit, _)| exit)
    }

    fn end(&mut self, exit: Exit, now: Instant) {
        if let Some((planned, _)) = &mut self.ending {
            if matches!(planned, Exit::Reload(_)) {
                *planned = exit;
            }
            return;
        }
        // What sources have already read is still recorded.
        while let Ok((source, report)) = self.reports.try_recv() {
            self.core.handle_report(source, report);
        }
        self.core.stop();
        self.ending = Some((exit, now + GRACE));
        self.carry_out(now);
    }

    fn handle(&mut self, happening: Happening, now: Now) -> Result<(), Exit> {
        match happening {
            Happening::Nothing => {}
            Happening::Finished(result) => self.finish(result.map_err(Exit::Storage)?),
            Happening::Report(source, report) => self.core.handle_report(source, report),
            Happening::SourceFailed(cause) => self.end(Exit::Bug(format!("a source has failed: {cause}")), now.mono),
            Happening::Input(Input::Request(Request::Status, asker)) => {
                _ = asker.send(Reply::Status(self.status().into()))
            }
            Happening::Input(Input::Request(request, asker)) => self.core.desk.handle_request(request, asker),
            Happening::Input(Input::Tap(asker)) => {
                let read = self.core.notifier().readings().filter(|(_, it)| it.quality != Quality::NOT_READ_YET);
                let values = read.map(|(tag, it)| tap::value(&self.host.settings.catalog, tag, it, now.wall)).collect();
                _ = asker.send((values, self.core.tap.subscribe()));
            }
            Happening::Input(Input::Monitor { destination, available }) => {
                self.core.dispatch().handle_monitor(&destination, available);
            }
            Happening::Input(Input::Tick) => self.tick(now.mono),
            Happening::Input(Input::Reload) => self.reload(now.mono),
            Happening::Input(Input::Stop) => {
                systemd::stopping();
                self.end(Exit::Stopped, now.mono);
            }
        }
        Ok(())
    }

    fn finish(&mut self, done: Option<Done>) {
        match done {
            Some(done) => self.core.handle_done(done),
            None => self.overhead = self.host.folder.queue_size().saturating_sub(2 * self.core.dispatch().stored()),
        }
        if self.host.trouble.take().is_some() {
            info!("the queue can be written again");
        }
        let room = self.host.folder.room();
        self.core.dispatch().set_disk(room);
    }

    fn tick(&mut self, now: Instant) {
        self.look_at_disk();
        if self.worker.busy_since.is_none_or(|since| now - since < LONGEST_COMMIT) {
            systemd::alive(|| systemd::summary(&self.status()));
        }
    }

    /// Compacting takes time in proportion to what is stored, so it waits for a drained queue or a short disk.
    fn look_at_disk(&mut self) {
        let (room, size) = (self.host.folder.room(), self.host.folder.queue_size());
        self.core.dispatch().set_disk(room);
        if room == Room::Enough {
            _ = self.host.folder.keep_reserve();
        }
        let stored = self.core.dispatch().stored();
        let waste = if room == Room::Enough { WASTE } else { WASTE / 8 };
        let needed = 2 * stored + self.overhead;
        self.compaction_wanted = size > 2 * needed + waste && (stored < WASTE || room != Room::Enough);
    }

    fn reload(&mut self, now: Instant) {
        let checked = (self.host.reload)().and_then(|settings| {
            if settings.state_dir != self.host.settings.state_dir {
                return Err("a new `state_dir` takes a restart".into());
            }
            self.core.dispatch().check_destinations(&settings.dispatch).map(|()| settings)
        });
        match checked {
            Ok(settings) => self.end(Exit::Reload(settings.into()), now),
            Err(problems) => error!("the agent file is not reloaded, and the old one stays in force:\n{problems}"),
        }
    }

    fn status(&self) -> Status {
        let used = self.host.settings.catalog.sources.iter().zip(&self.controls);
        let source = |(info, controls): (&crate::catalog::SourceInfo, &Option<Controls>)| {
            Some(SourceStatus { name: info.name.clone(), health: controls.as_ref()?.health.borrow().clone() })
        };
        Status { pid: Some(std::process::id()), sources: used.filter_map(source).collect(), ..self.core.status() }
    }

    async fn close(mut self, cleanly: bool) {
        drop((self.controls, self.reports));
        if !cleanly {
            self.transports.clear();
        }
        let (transports, core, sources) = (&mut self.transports, self.core, &mut self.sources);
        _ = tokio::time::timeout(GRACE, async {
            for (transport, connection) in transports.iter_mut().zip(core.dispatch().connections()) {
                connection.say_goodbye();
                poll_fn(|cx| transport.poll_flush(cx, connection)).await;
            }
            while sources.join_next().await.is_some() {}
        })
        .await;
        self.worker.close();
    }
}

fn start_sources(
    settings: &Settings,
    reports: &mpsc::Sender<(SourceIndex, Report)>,
    tasks: &mut JoinSet<()>,
) -> Vec<Option<Controls>> {
    let (mut assignments, mut all_controls) = (Vec::new(), Vec::new());
    for (index, (source, info)) in settings.sources.iter().zip(&settings.catalog.sources).enumerate() {
        all_controls.push((source.demand != Default::default()).then(|| {
            let (link, controls) = source::link(index, reports.clone());
            let (name, settings, demand) = (info.name.clone(), source.settings.clone(), source.demand.clone());
            assignments.push(Assignment { name, settings, demand, link });
            controls
        }));
    }
    source::start(assignments, &settings.state_dir, tasks);
    all_controls
}

fn poll_transports(cx: &mut Context<'_>, transports: &mut [Transport], core: &mut Core) -> Poll<()> {
    let pairs = transports.iter_mut().zip(core.dispatch().connections());
    let ready = pairs.fold(false, |ready, (transport, connection)| transport.poll(cx, connection).is_ready() || ready);
    if ready { Poll::Ready(()) } else { Poll::Pending }
}
