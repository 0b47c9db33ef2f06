//! What can go wrong with the queue's file, divided by what the caller does next.

use std::io;

use super::Displacement;
use super::format::VERSION;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Open the queue again, later.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// Stop, and leave the file as it is.
    #[error("it is damaged ({0}). It has been left untouched: restore it, or move it away to start an empty queue")]
    Damaged(String),
    #[error("it has format {0}, and this plantpost reads formats up to {VERSION}. Install the newer plantpost again")]
    Newer(u32),
    /// Save the file, unless it has come back meanwhile.
    #[error("it {0}")]
    Displaced(Displacement),
}

impl Error {
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Io(_) | Self::Displaced(_))
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Io(cause) if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }
}

impl From<redb::Error> for Error {
    fn from(error: redb::Error) -> Self {
        match error {
            // What redb says of a file that is cut short, or is no database.
            redb::Error::Io(cause)
                if matches!(cause.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) =>
            {
                Self::Damaged(cause.to_string())
            }
            redb::Error::Io(cause) => Self::Io(cause),
            redb::Error::PreviousIo => Self::Io(io::Error::other(error)),
            other => Self::Damaged(other.to_string()),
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
