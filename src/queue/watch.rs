//! Notices that the queue's file is no longer where the next start will look for it, and saves it.
//!
//! A file that is deleted or moved while it is open still takes commits, so nothing else would fail.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::staged::Staged;
use super::{Access, Error, StateDir};

/// What has become of the queue's file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Displacement {
    #[error("was deleted")]
    Deleted,
    #[error("was moved to {}", .0.display())]
    Moved(PathBuf),
    /// Another file has its name.
    #[error("was replaced by another file")]
    Replaced,
    /// It has other contents, so there is nothing to save.
    #[error("was overwritten by another program")]
    Overwritten,
    /// It has its name, but the lock on the old directory no longer keeps others away from it.
    #[error("was moved to a new directory of the same name")]
    Unlocked,
}

/// Where [`Watch::rescue`] has put the copy.
pub enum Rescued {
    InPlace,
    /// Something else has the queue's name.
    Beside(PathBuf),
}

/// Keeps the file open, and so keeps its contents, for as long as a clone of it lives.
#[derive(Clone)]
pub struct Watch {
    pub(super) folder: Arc<StateDir>,
    pub(super) staged: Staged,
    pub(super) log: Option<Arc<File>>,
}

impl Watch {
    /// Call it after a commit, and before anything is acknowledged on the strength of it.
    pub fn check(&self) -> Result<(), Error> {
        self.displacement().map_or(Ok(()), |what| Err(Error::Displaced(what)))
    }

    /// Like [`Watch::check`], for the log. Closing the store makes the log needless, and opening it makes a new one.
    pub fn check_log(&self) -> Result<(), Error> {
        match self.lost_log() {
            Some(_) => Err(io::Error::other("queue.log was deleted or moved").into()),
            None => Ok(()),
        }
    }

    /// The open log, if it no longer has its name.
    pub(super) fn lost_log(&self) -> Option<&Arc<File>> {
        let (log, named) = (self.log.as_ref()?, fs::metadata(self.folder.log_path()));
        let ours = log.metadata().ok()?;
        let is_lost = named.map_or_else(|cause| cause.kind() == ErrorKind::NotFound, |named| !is_same(&named, &ours));
        is_lost.then_some(log)
    }

    /// Call it before a commit, which would otherwise damage what another program has put there.
    pub fn check_contents(&self) -> Result<(), Error> {
        if self.staged.is_overwritten() { Err(Error::Displaced(Displacement::Overwritten)) } else { Ok(()) }
    }

    pub fn displacement(&self) -> Option<Displacement> {
        if self.staged.is_overwritten() {
            return Some(Displacement::Overwritten);
        }
        let ours = self.staged.file().metadata().ok()?;
        let is_replaced = match fs::metadata(self.folder.queue_path()) {
            Ok(named) if is_same(&named, &ours) => return self.is_in_new_directory().then_some(Displacement::Unlocked),
            Ok(_) => true,
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => false,
            // A path that cannot be looked up, as after a change of permissions, says nothing about the file.
            Err(_) if ours.nlink() > 0 => return None,
            Err(_) => false,
        };
        let still_names_it = |path: &PathBuf| fs::metadata(path).is_ok_and(|named| is_same(&named, &ours));
        Some(match fs::read_link(self.open_path()).ok().filter(still_names_it) {
            Some(path) => Displacement::Moved(path),
            None if is_replaced => Displacement::Replaced,
            None => Displacement::Deleted,
        })
    }

    fn is_in_new_directory(&self) -> bool {
        let (locked, named) = (self.folder.handle().metadata(), fs::metadata(self.folder.path()));
        matches!((locked, named), (Ok(locked), Ok(named)) if !is_same(&locked, &named))
    }

    /// A path by which the file can be read while this process lives.
    pub fn open_path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.staged.file().as_raw_fd()).into()
    }

    /// Copies the file into the state directory, which it makes if need be. It replaces nothing.
    /// Call it only once the store is closed.
    pub fn rescue(&self, now: Timestamp) -> io::Result<Rescued> {
        let folder = StateDir::create(self.folder.path())?;
        let has_lock = !self.is_in_new_directory() || folder.try_lock(Access::Write)?;
        let draft = folder.path().join("queue.rescuing");
        let beside = folder.aside_path("rescued", now);
        // The log matters only if the store could not be closed.
        if let Some(log) = self.lost_log() {
            copy(log, &folder, &beside.with_extension("log"))?;
        }
        copy(self.staged.file(), &folder, &draft).inspect_err(|_| _ = fs::remove_file(&draft))?;
        let rescued = if has_lock && rename_unless_taken(&draft, &folder.queue_path()).is_ok() {
            if self.lost_log().is_some() {
                fs::rename(beside.with_extension("log"), folder.log_path())?;
            }
            Rescued::InPlace
        } else {
            fs::rename(&draft, &beside)?;
            Rescued::Beside(beside)
        };
        folder.sync()?;
        Ok(rescued)
    }
}

fn is_same(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

fn copy(mut from: &File, folder: &StateDir, to: &Path) -> io::Result<()> {
    let mut to = folder.create_file(to)?;
    to.set_len(0)?;
    from.rewind()?;
    io::copy(&mut from, &mut to)?;
    to.sync_all()
}

fn rename_unless_taken(from: &Path, to: &Path) -> rustix::io::Result<()> {
    renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)
}
