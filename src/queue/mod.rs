//! The queue on disk: one redb table of versioned, checksummed rows.
//!
//! A commit is atomic, and synced before it returns. After a failed commit the store must be opened
//! again and read afresh, because that commit may have reached the disk all the same.

mod change;
mod error;
mod folder;
mod format;
mod groups;
mod kept;
mod record;
mod scan;
mod staged;
mod state;
mod store;
mod triggers;
mod watch;
mod write;

pub use change::{Change, Done, Job, Page, PageRequest, Reading};
pub use error::Error;
pub use folder::{Access, Folder, Room};
pub use groups::{Groups, Run};
pub use kept::{Answer, Kept, Name, OldMarks, PartsRequest, Query};
pub use record::{Age, Key, LaneId, LaneKind, Position, QueueName, Record, Shelf, after};
pub use scan::{Filter, Found, Scan};
pub use state::{Checkpoints, Entry, Fault, Hold, LaneState, Ledger, Saved, SavedExchange, SavedSession, Stream};
pub use store::Store;
pub use watch::{Displacement, Rescued, Watch};
