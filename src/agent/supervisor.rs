//! An agent's life: it takes the lock, then runs the commit loop, and builds it again from disk after a
//! failed commit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tracing::{error, info, warn};

use super::control::{self, Input};
use super::driver::{Driver, Exit};
use super::metrics::Metrics;
use super::rescue::rescue;
use super::stopped::Stopped;
use super::tap::Tap;
use super::{CommitTimes, Core, Reply, Request, Settings, State, systemd};
use crate::clock::Now;
use crate::queue::{self, Access, StateDir, Watch};
use crate::system;

const TICK: Duration = Duration::from_secs(1);
/// A disk that damages the queue more often than this while one agent runs is failing.
const MOST_SALVAGES: u32 = 3;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The agent file does not fit the queue.
    #[error("{0}")]
    Config(String),
    /// Starting again would not help.
    #[error("{0}")]
    GaveUp(String),
    /// The queue was taken away, and is whole and in its place again.
    #[error("{0}")]
    StartAgain(String),
    #[error("{0}")]
    Other(String),
}

/// What outlasts a rebuild.
pub struct Host<'a> {
    pub settings: Arc<Settings>,
    pub folder: Arc<StateDir>,
    pub inputs: mpsc::Receiver<Input>,
    pub sender: mpsc::Sender<Input>,
    pub reload: &'a dyn Fn() -> Result<Settings, String>,
    /// Why the queue cannot be written, until a commit succeeds.
    pub trouble: Option<String>,
    pub refused_reload: Option<String>,
    pub commits: CommitTimes,
    /// From when the queue was first opened.
    watch: Option<Watch>,
    metrics: Metrics,
    is_listening: bool,
    tap: Tap,
    unrecorded_losses: Vec<Arc<str>>,
    has_started: bool,
}

/// Runs until a signal stops it. `reload` reads the agent file again.
pub async fn run(settings: Settings, reload: &dyn Fn() -> Result<Settings, String>) -> Result<(), Error> {
    let state_dir = settings.state_dir.display().to_string();
    let unusable = |cause: io::Error| Error::Other(format!("the state directory {state_dir} cannot be used: {cause}"));
    let folder = StateDir::create(&settings.state_dir).map_err(unusable)?;
    if let Some(pid) = lock(&folder).await.map_err(unusable)? {
        return Err(Error::Other(format!(
            "an agent is already running with the state directory {state_dir}: process {pid}"
        )));
    }
    let (sender, inputs) = mpsc::channel(64);
    tokio::spawn(signals_and_ticks(sender.clone()).map_err(|cause| Error::Other(cause.to_string()))?);
    let mut host = Host {
        settings: Arc::new(settings),
        folder: Arc::new(folder),
        metrics: Metrics::new(sender.clone()),
        inputs,
        sender,
        reload,
        trouble: None,
        refused_reload: None,
        commits: CommitTimes::default(),
        watch: None,
        is_listening: false,
        tap: Tap::default(),
        unrecorded_losses: Vec::new(),
        has_started: false,
    };
    let mut outcome = host.supervise().await;
    if let Some((watch, what)) = host.watch.as_ref().and_then(|watch| Some((watch, watch.displacement()?))) {
        outcome = Err(rescue(watch, &what, &host.folder.queue_path(), &mut host.inputs).await);
    }
    _ = std::fs::remove_file(host.folder.short_path(control::SOCKET));
    outcome.inspect(|()| info!("agent stopped"))
}

/// Waits for a command that holds the lock. Returns the process id of an agent that does.
async fn lock(folder: &StateDir) -> io::Result<Option<i32>> {
    for attempt in 0.. {
        if folder.try_lock(Access::Write)? {
            break;
        }
        // An agent that was just killed may take a moment to go.
        if attempt >= 10
            && let Ok(stream) = UnixStream::connect(folder.short_path(control::SOCKET)).await
        {
            return Ok(Some(stream.peer_cred()?.pid().unwrap_or(0)));
        }
        if attempt == 50 {
            info!("waiting for a command that is using the queue");
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(None)
}

fn signals_and_ticks(sender: mpsc::Sender<Input>) -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        loop {
            let input = tokio::select! {
                _ = terminate.recv() => Input::Stop,
                _ = interrupt.recv() => Input::Stop,
                _ = hangup.recv() => Input::Reload,
                () = tokio::time::sleep(TICK) => Input::Tick,
            };
            _ = sender.send(input).await;
        }
    })
}

impl Host<'_> {
    /// Call it at each tick.
    pub fn serve_metrics(&mut self) {
        self.metrics.follow(self.settings.metrics);
    }

    async fn supervise(&mut self) -> Result<(), Error> {
        let mut salvages = 0;
        loop {
            let mut cause = match self.run_once().await? {
                Exit::Stopped => break,
                Exit::Fault(reason) => return Err(Error::GaveUp(reason)),
                Exit::Bug(reason) => return Err(Error::Other(reason)),
                Exit::Storage(cause) => cause,
            };
            if let Some(Err(displaced)) = self.watch.as_ref().map(Watch::check) {
                return Err(Error::Other(self.trouble_with(&displaced)));
            }
            if matches!(cause, queue::Error::Damaged(_)) && salvages < MOST_SALVAGES {
                let Err(failure) = self.salvage(&cause).await else {
                    salvages += 1;
                    continue;
                };
                cause = failure;
            }
            if !self.ride_out(&cause).await? {
                break;
            }
        }
        Ok(())
    }

    async fn run_once(&mut self) -> Result<Exit, Error> {
        self.serve_metrics();
        if !self.is_listening {
            match control::listen(&self.folder) {
                Ok(listener) => drop(tokio::spawn(control::serve(listener, self.sender.clone()))),
                Err(cause) => return Ok(Exit::Storage(cause.into())),
            }
            self.is_listening = true;
        }
        let (folder, before) = (self.folder.clone(), self.watch.clone());
        let opening = tokio::task::spawn_blocking(move || folder.open_watched(before));
        let (store, saved, watch) = match opening.await.map_err(|cause| Error::Other(cause.to_string()))? {
            Ok(opened) => opened,
            Err(cause) => return Ok(Exit::Storage(cause)),
        };
        self.watch = Some(watch.clone());
        let mut core = Core::new(self.settings.clone(), saved, system::seed(), Now::read())
            .map_err(|stranded| Error::Config(stranded.to_string()))?;
        self.settings.outline.save_environment(&self.settings.state_dir);
        core.tap = self.tap.clone();
        self.unrecorded_losses.iter().for_each(|destination| core.distrust(destination));
        if let Some(trouble) = &self.trouble {
            core.record_gap(format!("gap ended: {trouble}"), 0);
        }
        self.announce_start();
        let exit = Driver::run(&mut core, (store, watch), self).await;
        self.unrecorded_losses = core.unrecorded_losses();
        self.tap = core.tap;
        Ok(exit)
    }

    async fn salvage(&mut self, cause: &queue::Error) -> Result<(), queue::Error> {
        let trouble = self.trouble_with(cause);
        if self.trouble.is_none() {
            error!("{trouble}. Saving what can be read");
        }
        self.announce_start();
        // The queue is about to get a new file.
        self.watch = None;
        let folder = self.folder.clone();
        let mut salvaging = tokio::task::spawn_blocking(move || folder.salvage(Now::read().wall));
        let outcome = loop {
            tokio::select! {
                outcome = &mut salvaging => break outcome.map_err(io::Error::from)?,
                () = tokio::time::sleep(TICK) => systemd::alive(|| trouble.clone()),
            }
        };
        match outcome? {
            (salvaged, _) if salvaged.is_whole() => warn!("{salvaged}. It is repaired; have the disk checked"),
            (salvaged, Some(old)) => error!("{salvaged}. The damaged file is kept as {}", old.display()),
            (salvaged, None) => error!("{salvaged}"),
        }
        Ok(())
    }

    fn announce_start(&mut self) {
        if !std::mem::replace(&mut self.has_started, true) {
            info!(agent = &*self.settings.name, version = env!("CARGO_PKG_VERSION"), "agent started");
            systemd::ready();
        }
    }

    fn trouble_with(&self, cause: &queue::Error) -> String {
        format!("the queue {} cannot be used: {cause}", self.folder.queue_path().display())
    }

    /// Waits a moment after a storage error, answering commands. Returns false if the agent is to stop.
    async fn ride_out(&mut self, cause: &queue::Error) -> Result<bool, Error> {
        let trouble = self.trouble_with(cause);
        let forbidden = matches!(cause, queue::Error::Io(cause) if cause.kind() == io::ErrorKind::PermissionDenied);
        if !cause.may_pass() || (forbidden && !self.has_started) {
            return Err(Error::GaveUp(trouble));
        }
        if cause.is_disk_full() {
            self.folder.spend_reserve();
        }
        if self.trouble.replace(trouble.clone()).as_ref() != Some(&trouble) {
            error!("{trouble}. Nothing is taken or sent until it can; what is committed is safe");
        }
        self.announce_start();
        while let Some(input) = self.inputs.recv().await {
            match input {
                Input::Request(request, asker) => _ = asker.send(self.answer_in_trouble(request, &trouble)),
                Input::Values(asker) => _ = asker.send(Vec::new()),
                Input::Stop => return Ok(false),
                Input::Tick => break,
                Input::Reload => error!("the agent file is not reloaded while the queue cannot be used"),
                Input::Tap(_) | Input::Monitor { .. } => {}
            }
        }
        systemd::alive(|| trouble);
        Ok(true)
    }

    fn answer_in_trouble(&self, request: Request, trouble: &str) -> Reply {
        let readable = self.folder.open_queue(Access::Read).ok().filter(|_| request.changes_nothing());
        let queue = readable.or_else(|| StateDir::no_queue().ok().filter(|_| matches!(request, Request::Status)));
        let stopped = queue.map(|queue| Stopped::new(&self.settings.name, queue, Some(&self.settings), Access::Read));
        match stopped.and_then(|mut stopped| stopped.ask(request).ok()) {
            Some(Reply::Status(mut status)) => {
                (status.state, status.pid, status.fault) =
                    (State::Faulty, Some(std::process::id()), Some(trouble.into()));
                status.room = status.room.min(self.folder.room());
                Reply::Status(status)
            }
            other => other.unwrap_or_else(|| Reply::Refused(trouble.into())),
        }
    }
}
