//! What can go wrong with the queue's files, divided by what the caller does next.

use std::io;

use super::Displacement;
use super::format::VERSION;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Open the queue again, later.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// Salvage it.
    #[error("it is damaged ({0})")]
    Damaged(#[from] Damage),
    /// Stop, and leave the file as it is.
    #[error(
        "it is damaged beyond repair ({0}). It has been left untouched: restore it, or move it and queue.log away \
         to start an empty queue"
    )]
    Ruined(Damage),
    #[error("it has format {0}, and this plantpost reads formats up to {VERSION}. Install the newer plantpost again")]
    Newer(u32),
    /// Save the file, unless it has come back meanwhile.
    #[error("it {0}")]
    Displaced(Displacement),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Damage {
    #[error("the file is cut short")]
    CutShort,
    #[error("the disk cannot read a part of it")]
    Unreadable,
    #[error("the start of the file is not valid")]
    Head,
    #[error("the file holds no queue")]
    NoQueue,
    #[error("a page is not valid")]
    Page,
    #[error("a row is not valid")]
    Row,
    #[error("a row is missing")]
    MissingRow,
    #[error("commits are missing from queue.log, or that file is missing")]
    Log,
    /// In redb's own words.
    #[error("{0}")]
    Other(String),
}

impl Error {
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Io(_) | Self::Displaced(_))
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Io(cause) if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }
}

impl From<redb::BackendError> for Error {
    fn from(error: redb::BackendError) -> Self {
        Self::Io(error.into())
    }
}

impl From<redb::Error> for Error {
    fn from(error: redb::Error) -> Self {
        match error {
            // What redb says of a file that is cut short, or is no database.
            redb::Error::Io(cause)
                if matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) =>
            {
                Damage::Other(cause.to_string()).into()
            }
            redb::Error::Io(cause) => Self::Io(cause),
            redb::Error::PreviousIo => Self::Io(io::Error::other(error)),
            other => Damage::Other(other.to_string()).into(),
        }
    }
}

macro_rules! from_redb {
    ($($kind:ident),*) => {$(
        impl From<redb::$kind> for Error {
            fn from(error: redb::$kind) -> Self {
                redb::Error::from(error).into()
            }
        }
    )*};
}

from_redb!(CommitError, CompactionError, CursorError, DatabaseError, StorageError, TableError, TransactionError);
