//! From a session to events and offers.
//!
//! `layout`, `table`, `merge`, `sequence` and `first_values` decide, with no I/O. The rest carry that out.

mod events;
mod first_values;
mod items;
mod layout;
mod merge;
mod poll;
mod reporter;
mod sequence;
mod status;
mod subscription;
mod table;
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

/// How often the namespaces are looked at, which also keeps the session open, and missing nodes are tried again.
const CHECK_EVERY: Duration = Duration::from_secs(3);
