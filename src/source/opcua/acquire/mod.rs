//! From a session to events and offers.
//!
//! A subscription's messages pass through `sequence` (order), `intake` (decoding), `batch` and `merge` (whole
//! samples), `first_values` (the start) and `table` (tags). All but `intake` decide with no I/O.

mod acknowledgements;
mod alarms;
mod backlog;
mod batch;
mod event_items;
mod events;
mod first_values;
mod intake;
mod items;
mod layout;
mod merge;
mod monitor;
mod poll;
mod reporter;
mod sequence;
mod status;
mod subscription;
mod table;
mod terms;
mod writes;

use std::time::Duration;

pub use layout::Layout;
pub use poll::poll;
pub use reporter::Reporter;
pub use status::{Status, Topic, explain_quality};
pub use subscription::Subscription;
pub use writes::{Handshakes, heartbeat};

use crate::value::Reading;

/// A position in [`Layout::items`].
type ItemIndex = usize;
/// A raw reading of one node.
type Change = (ItemIndex, Reading);

/// A server that has been silent for this long is sent a request, whose time-out shows a dead link.
const LONGEST_SILENCE: Duration = Duration::from_millis(1500);
/// How often a subscription looks at the namespaces, and tries missing nodes again.
const CHECK_EVERY: Duration = Duration::from_secs(3);
