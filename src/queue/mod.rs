//! The queue on disk: records in lanes, and the state that is committed with them.
//!
//! A commit is atomic, and synced before it returns. After a failed commit the store must be opened
//! again and read afresh, because that commit may have reached the disk all the same.

mod change;
mod error;
mod folder;
mod format;
mod groups;
mod kept;
mod load;
mod open;
mod record;
mod records;
mod salvage;
mod scan;
mod staged;
mod state;
mod storage;
mod store;
mod watch;
mod write;

pub use change::{Change, Done, Job, Page, PageRequest, Reading};
pub use error::{Damage, Error};
pub use folder::{Access, Folder, Room};
pub use groups::{Groups, Run};
pub use kept::{Answer, Kept, Name, OldMarks, PartsRequest, Query};
pub use record::{Age, Key, LaneId, LaneKind, Position, QueueName, Record, Shelf, after};
pub use salvage::{Salvaged, salvage};
pub use scan::{Filter, Found, Scan};
pub use state::{Entry, Fault, Hold, LaneState, Ledger, Saved, SavedExchange, SavedSession, Stream, Witnesses};
pub use storage::File;
pub use store::Store;
pub use watch::{Displacement, Rescued, Watch};
