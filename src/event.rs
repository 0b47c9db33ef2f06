//! What sources tell notifications, and the one thing that notifications tell sources.

use jiff::Timestamp;

use crate::catalog::{TagIndex, UnitIndex};
use crate::value::{Reading, Value};

/// One poll or data change of one source.
///
/// The first event of each unit follows its first answer or failure, and holds every tag that was
/// demanded of it. Later events hold only the tags whose value or quality changed, or that
/// have `each_write` and were written.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub unit: Option<UnitIndex>,
    /// The source's timestamp where it has one.
    pub time: Timestamp,
    /// A poll cycle ended, well or badly. Such an event is sent even with no changes.
    pub polled: bool,
    pub changes: Vec<(TagIndex, Reading)>,
}

/// One look at a handshake. Looks come from direct reads made one after another, never from a
/// subscription, so a later look never shows an earlier state.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    /// A position in the source's [`crate::catalog::Demand::handshakes`].
    pub handshake: usize,
    pub time: Timestamp,
    pub state: OfferState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum OfferState {
    /// The request and the acknowledge tag both hold this value.
    Settled(Value),
    /// They differ, and the request was the same before and after the outputs were read.
    Pending { request: Value, outputs: Vec<(TagIndex, Reading)> },
    /// Why there is nothing to go on: a bad tag, a request that moved, a write that failed.
    Unusable(String),
}

/// Asks a source to echo a committed request, if the PLC still shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Acknowledge {
    pub handshake: usize,
    pub request: Value,
}
