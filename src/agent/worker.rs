//! The one thread that writes to the queue.

use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use crate::queue::{Done, Error, Job, Saved, Store, Watch};

/// How often an idle worker looks whether the queue's file is still in its place.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub enum Work {
    Job(Box<Job>),
    Compact,
    Load,
}

pub enum Outcome {
    /// With the time that it took, if it wrote anything.
    Done(Box<Done>, Option<Duration>),
    Compacted,
    Loaded(Box<Saved>),
}

pub struct Worker {
    work: SyncSender<Work>,
    results: mpsc::Receiver<Result<Outcome, Error>>,
    thread: JoinHandle<()>,
    /// When the work that is under way began.
    pub busy_since: Option<Instant>,
}

impl Worker {
    pub fn start((mut store, watch): (Store, Watch)) -> std::io::Result<Self> {
        let (work, queued) = sync_channel(1);
        let (report, results) = mpsc::channel(1);
        let thread = std::thread::Builder::new().name("commit".into()).spawn(move || {
            loop {
                let result = match queued.recv_timeout(LOOK_EVERY) {
                    Ok(work) => carry_out(&mut store, &watch, work),
                    Err(RecvTimeoutError::Timeout) if let Err(displaced) = check(&watch) => Err(displaced),
                    Err(RecvTimeoutError::Timeout) => continue,
                    Err(RecvTimeoutError::Disconnected) => break,
                };
                _ = report.blocking_send(result);
            }
            // If this fails, the log still holds every commit.
            _ = watch.check_contents().and_then(|()| store.close());
        })?;
        Ok(Self { work, results, thread, busy_since: None })
    }

    /// Call it only while the worker is not busy.
    pub fn begin(&mut self, work: Work, now: Instant) {
        self.busy_since = Some(now);
        _ = self.work.send(work);
    }

    /// An error may also come while the worker is not busy.
    pub async fn finished(&mut self) -> Result<Outcome, Error> {
        let result = self.results.recv().await;
        self.busy_since = None;
        result.unwrap_or_else(|| Err(std::io::Error::other("the commit thread has ended").into()))
    }

    /// Returns once the queue's file is closed.
    pub fn close(self) {
        drop((self.work, self.results));
        _ = self.thread.join();
    }
}

fn carry_out(store: &mut Store, watch: &Watch, work: Work) -> Result<Outcome, Error> {
    watch.check_contents()?;
    let outcome = match work {
        Work::Job(job) => {
            let began = (!job.changes.is_empty()).then(Instant::now);
            Outcome::Done(store.run(*job)?.into(), began.map(|began| began.elapsed()))
        }
        Work::Compact => store.compact().map(|()| Outcome::Compacted)?,
        Work::Load => Outcome::Loaded(store.load()?.into()),
    };
    check(watch).map(|()| outcome)
}

fn check(watch: &Watch) -> Result<(), Error> {
    watch.check().and_then(|()| watch.check_log())
}
