//! The `max_queue_size` that a destination may set for itself.

use tracing::warn;

use crate::backlog::Backlog;
use crate::queue::Key;
use crate::sink::Destination;

#[derive(Default)]
pub struct Overflow {
    /// It is warned of again only once the messages have shrunk to half of the limit.
    has_warned: bool,
}

impl Overflow {
    /// Drops a destination's oldest non-EOIO messages while they are over its own limit.
    pub fn drop_oldest(&mut self, to: &Destination, backlog: &mut Backlog) {
        let Some(limit) = to.max_queue_size else { return };
        loop {
            let lanes = || backlog.lanes().unordered(&to.name);
            let bytes: u64 = lanes().map(|(_, lane)| lane.totals().bytes).sum();
            if bytes <= limit / 2 {
                self.has_warned = false;
            }
            if bytes <= limit || lanes().any(|(_, lane)| lane.ready().next().is_none() && lane.wanted_page().is_some())
            {
                return;
            }
            let firsts = lanes().filter_map(|(lane, it)| {
                it.ready().next().map(|(position, entry)| (entry.record.born, Key { lane, position }))
            });
            let Some((_, oldest)) = firsts.min() else { return };
            backlog.take(oldest);
            *backlog.ledger_mut().dropped.entry(to.name.clone()).or_default() += 1;
            if !std::mem::replace(&mut self.has_warned, true) {
                let destination = &*to.name;
                warn!(destination, "its `max_queue_size` is reached: the oldest non-EOIO messages are being dropped");
            }
        }
    }
}
