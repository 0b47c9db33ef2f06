//! From a session to events and offers.
//!
//! A subscription's messages pass through `sequence` (order), `intake` (decoding), `batch` and `merge` (whole
//! samples), `first_values` (the start) and `tag_table` (tags). All but `intake` decide with no I/O.
//!
//! Polls, handshakes and heartbeats are run by the polling engine: `polling` sets it up, and `device` serves it.

mod acknowledgements;
mod alarms;
mod backlog;
mod batch;
mod device;
mod event_items;
mod events;
mod explain;
mod first_values;
mod intake;
mod items;
mod layout;
mod merge;
mod monitor;
mod polling;
mod raw_values;
mod reporter;
mod sequence;
mod subscription;
mod tag_table;
mod terms;
mod write;

use std::time::Duration;

use tracing::info;

pub use explain::explain_quality;
pub use layout::Layout;
pub use polling::{Polls, Writers};
pub use reporter::Reporter;
pub use subscription::Subscription;

use super::session::Session;
use crate::source::poll::{Status, Topic};
use crate::value::Reading;

/// A position in [`Layout::items`].
type ItemIndex = usize;
/// A raw reading of one node.
type Change = (ItemIndex, Reading);

/// A server that has been silent for this long is sent a request, whose time-out shows a dead link.
const LONGEST_SILENCE: Duration = Duration::from_millis(1500);
/// How often a subscription looks at the namespaces, and tries missing nodes again.
const CHECK_EVERY: Duration = Duration::from_secs(3);

fn show_connected(status: &Status, session: &Session) {
    if status.connected() {
        info!(source = status.name(), security = session.route.security(), "connected to {}", session.route.server.url);
    }
}
