//! A command's way to an agent: its control socket if it runs, and otherwise its queue.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::control::SOCKET;
use super::stopped::Stopped;
use super::{Reply, Request, Settings, Tapped};
use crate::clock::Now;
use crate::queue::{Access, Error, Salvaged, StateDir};

/// How long to wait for a lock, or for an agent that is repairing its queue.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    /// The request has changed nothing.
    #[error("{0}")]
    NotDone(String),
    /// A change was asked for, and may have been made or may yet be.
    #[error("the outcome is not known: {0}. Once the agent answers, `plantpost queue history` shows what it did")]
    OutcomeUnknown(String),
    #[error("the agent gave an unexpected answer")]
    UnexpectedAnswer,
}

enum Way {
    Socket(BufReader<UnixStream>),
    /// The folder holds the lock.
    Queue(Box<Stopped>, Access, #[expect(dead_code)] Option<StateDir>),
}

/// Why a request that was sent has no reply.
enum Broken {
    Silence,
    Answer(serde_json::Error),
    Queue(Error),
}

pub struct Client<'a> {
    name: Arc<str>,
    state_dir: PathBuf,
    /// Called only if the agent is stopped.
    load: Box<dyn Fn() -> Option<Arc<Settings>> + 'a>,
    patience: Duration,
    way: Option<Way>,
    on_damage: OnDamage,
}

/// What a request that changes nothing does about a stopped agent's damaged queue.
#[derive(Clone, Copy)]
enum OnDamage {
    Fail,
    /// Reads what is left, after calling this with what is lost.
    ReadRemains(fn(Salvaged)),
}

impl<'a> Client<'a> {
    pub fn new(name: Arc<str>, state_dir: &Path, load: impl Fn() -> Option<Arc<Settings>> + 'a) -> Self {
        Self {
            name,
            state_dir: state_dir.into(),
            load: Box::new(load),
            patience: PATIENCE,
            way: None,
            on_damage: OnDamage::Fail,
        }
    }

    /// Gives up on a lock or an answer after this long.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Lets messages be read from a stopped agent's damaged queue. `warn` is told what is lost.
    pub fn reading_remains(self, warn: fn(Salvaged)) -> Self {
        Self { on_damage: OnDamage::ReadRemains(warn), ..self }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.way, Some(Way::Socket(_)))
    }

    /// Lets go of a stopped agent's queue, so that the agent can start.
    pub fn release(&mut self) {
        self.way = None;
    }

    pub fn ask(&mut self, request: &Request) -> Result<Reply, AskError> {
        let access = if request.changes_nothing() { Access::Read } else { Access::Write };
        let started = Instant::now();
        loop {
            let outcome = match self.connect(access) {
                Ok(Way::Queue(stopped, ..)) => stopped.ask(request.clone()).map_err(Broken::Queue),
                Ok(Way::Socket(stream)) => exchange(stream, request),
                Err(cause) if access == Access::Read => Err(Broken::Queue(cause)),
                Err(cause) => return Err(AskError::NotDone(self.explain(&cause))),
            };
            let broken = match outcome {
                Ok(Reply::Refused(reason)) => return Err(AskError::NotDone(reason)),
                Ok(reply) => return Ok(reply),
                Err(broken) => broken,
            };
            // A late answer must not be taken for that to the next request.
            self.release();
            let cause = match broken {
                Broken::Silence if access == Access::Read && started.elapsed() < self.patience => continue,
                Broken::Silence => "the agent stopped answering".into(),
                Broken::Answer(cause) => {
                    format!("the agent's answer is not understood ({cause}); restart it after an upgrade")
                }
                Broken::Queue(Error::Damaged(_))
                    if access == Access::Read
                        && let OnDamage::ReadRemains(warn) = std::mem::replace(&mut self.on_damage, OnDamage::Fail) =>
                {
                    warn(self.open_remains().map_err(|cause| AskError::NotDone(self.explain(&cause)))?);
                    continue;
                }
                // A commit that fails may be on disk all the same.
                Broken::Queue(cause) => self.explain(&cause),
            };
            return Err(if access == Access::Read {
                AskError::NotDone(cause)
            } else {
                AskError::OutcomeUnknown(cause)
            });
        }
    }

    /// Ends when the agent stops.
    pub fn tap(&mut self) -> Result<impl Iterator<Item = Tapped> + use<>, AskError> {
        if let Err(cause) = self.connect(Access::Read) {
            return Err(AskError::NotDone(self.explain(&cause)));
        }
        let Some(Way::Socket(mut stream)) = self.way.take() else {
            return Err(AskError::NotDone("the agent is not running".into()));
        };
        send(&mut stream, &Request::Tap)
            .and_then(|()| stream.get_ref().set_read_timeout(None))
            .map_err(|cause| AskError::NotDone(cause.to_string()))?;
        Ok(stream.lines().map_while(|line| serde_json::from_str(&line.ok()?).ok()))
    }

    fn connect(&mut self, access: Access) -> Result<&mut Way, Error> {
        let way =
            self.way.take().filter(|way| !matches!(way, Way::Queue(_, Access::Read, _)) || access == Access::Read);
        let way = way.map_or_else(|| self.find_way(access), Ok)?;
        Ok(self.way.insert(way))
    }

    fn find_way(&self, access: Access) -> Result<Way, Error> {
        let stopped = |queue, folder| {
            Way::Queue(Box::new(Stopped::new(&self.name, queue, (self.load)().as_deref(), access)), access, folder)
        };
        let folder = match StateDir::open(&self.state_dir) {
            Err(cause) if cause.kind() == ErrorKind::NotFound && access == Access::Read => {
                return Ok(stopped(StateDir::no_queue()?, None));
            }
            opened => opened?,
        };
        let started = Instant::now();
        while started.elapsed() < self.patience {
            if let Ok(stream) = UnixStream::connect(folder.short_path(SOCKET)) {
                stream.set_read_timeout(Some(self.patience))?;
                return Ok(Way::Socket(BufReader::new(stream)));
            }
            if folder.try_lock(access)? {
                return Ok(stopped(folder.open_queue(access)?, Some(folder)));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Err(io::Error::other("another command is using it").into())
    }

    fn open_remains(&mut self) -> Result<Salvaged, Error> {
        let folder = StateDir::open(&self.state_dir)?;
        if !folder.try_lock(Access::Read)? {
            return Err(io::Error::other("another process is using it").into());
        }
        let (queue, salvaged) = folder.open_remains(Now::read().wall)?;
        let stopped = Stopped::new(&self.name, queue, (self.load)().as_deref(), Access::Read);
        self.way = Some(Way::Queue(Box::new(stopped), Access::Read, None));
        Ok(salvaged)
    }

    fn explain(&self, error: &Error) -> String {
        let advice = match error {
            Error::Io(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                "; run this as root, or as the agent's user"
            }
            Error::Io(cause) if cause.kind() == ErrorKind::NotFound => "; the agent has never run",
            Error::Damaged(_) => "; start the agent, which repairs it, or says in its log why it cannot",
            _ => "",
        };
        format!("the queue in {} cannot be used: {error}{advice}", self.state_dir.display())
    }
}

fn send(stream: &mut BufReader<UnixStream>, request: &Request) -> io::Result<()> {
    stream.get_mut().write_all((serde_json::to_string(request)? + "\n").as_bytes())
}

fn exchange(stream: &mut BufReader<UnixStream>, request: &Request) -> Result<Reply, Broken> {
    let mut line = String::new();
    match send(stream, request).and_then(|()| stream.read_line(&mut line)) {
        Ok(_) if line.ends_with('\n') => serde_json::from_str(&line).map_err(Broken::Answer),
        _ => Err(Broken::Silence),
    }
}
