//! A command's way to an agent: its control socket if it runs, and otherwise its queue.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::control::SOCKET;
use super::stopped::Stopped;
use super::{Reply, Request, Settings, Tapped};
use crate::queue::{Access, Error, Folder};

/// How long to wait for a lock, or for an agent that is repairing its queue.
const PATIENCE: Duration = Duration::from_secs(120);

enum Way {
    Socket(BufReader<UnixStream>),
    /// The folder holds the lock.
    Queue(Box<Stopped>, Access, #[expect(dead_code)] Option<Folder>),
}

pub struct Client<'a> {
    name: Arc<str>,
    state_dir: PathBuf,
    /// Called only if the agent is stopped.
    load: Box<dyn Fn() -> Option<Arc<Settings>> + 'a>,
    patience: Duration,
    way: Option<Way>,
}

impl<'a> Client<'a> {
    pub fn new(name: Arc<str>, state_dir: &Path, load: impl Fn() -> Option<Arc<Settings>> + 'a) -> Self {
        Self { name, state_dir: state_dir.into(), load: Box::new(load), patience: PATIENCE, way: None }
    }

    /// Gives up on a lock or an answer after this long.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.way, Some(Way::Socket(_)))
    }

    /// Lets go of a stopped agent's queue, so that the agent can start.
    pub fn release(&mut self) {
        self.way = None;
    }

    pub fn ask(&mut self, request: &Request) -> Result<Reply, String> {
        let access = if request.changes_nothing() { Access::Read } else { Access::Write };
        let started = Instant::now();
        loop {
            let outcome = match self.connect(access)? {
                Way::Queue(stopped, ..) => stopped.ask(request.clone()).map_err(Some),
                Way::Socket(stream) => exchange(stream, request).map_err(|_| None),
            };
            match outcome {
                Ok(Reply::Refused(reason)) => return Err(reason),
                Ok(reply) => return Ok(reply),
                Err(Some(cause)) => return Err(self.explain(&cause)),
                Err(None) if access == Access::Read && started.elapsed() < self.patience => self.release(),
                Err(None) => {
                    return Err("the agent stopped answering; `plantpost status` shows how things stand".into());
                }
            }
        }
    }

    /// Ends when the agent stops.
    pub fn tap(&mut self) -> Result<impl Iterator<Item = Tapped> + use<>, String> {
        self.connect(Access::Read)?;
        let Some(Way::Socket(mut stream)) = self.way.take() else { return Err("the agent is not running".into()) };
        send(&mut stream, &Request::Tap)
            .and_then(|()| stream.get_ref().set_read_timeout(None))
            .map_err(|cause| cause.to_string())?;
        Ok(stream.lines().map_while(|line| serde_json::from_str(&line.ok()?).ok()))
    }

    fn connect(&mut self, access: Access) -> Result<&mut Way, String> {
        let way =
            self.way.take().filter(|way| !matches!(way, Way::Queue(_, Access::Read, _)) || access == Access::Read);
        let way = way.map_or_else(|| self.find_way(access), Ok).map_err(|cause| self.explain(&cause))?;
        Ok(self.way.insert(way))
    }

    fn find_way(&self, access: Access) -> Result<Way, Error> {
        let stopped = |queue, folder| {
            Way::Queue(Box::new(Stopped::new(&self.name, queue, (self.load)().as_deref(), access)), access, folder)
        };
        let folder = match Folder::open(&self.state_dir) {
            Err(cause) if cause.kind() == ErrorKind::NotFound && access == Access::Read => {
                return Ok(stopped(Folder::no_queue()?, None));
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

    fn explain(&self, error: &Error) -> String {
        let advice = match error {
            Error::Io(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                "; run this as root, or as the agent's user"
            }
            Error::Io(cause) if cause.kind() == ErrorKind::NotFound => "; the agent has never run",
            _ => "",
        };
        format!("the queue in {} cannot be used: {error}{advice}", self.state_dir.display())
    }
}

fn send(stream: &mut BufReader<UnixStream>, request: &Request) -> io::Result<()> {
    stream.get_mut().write_all((serde_json::to_string(request)? + "\n").as_bytes())
}

fn exchange(stream: &mut BufReader<UnixStream>, request: &Request) -> io::Result<Reply> {
    send(stream, request)?;
    let mut line = String::new();
    stream.read_line(&mut line)?;
    if !line.ends_with('\n') {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let unknown =
        |cause| Reply::Refused(format!("the agent's answer is not understood ({cause}); restart it after an upgrade"));
    Ok(serde_json::from_str(&line).unwrap_or_else(unknown))
}
