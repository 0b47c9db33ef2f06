//! What deciders ask to have committed.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// New trigger state for one key, or `None` to forget the key. The bytes are opaque to the queue.
#[derive(Clone, Debug, PartialEq)]
pub struct TriggerChange {
    pub key: String,
    pub state: Option<Vec<u8>>,
}

/// Names a commit that something waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Counts commits, of which one at a time is being written while the next is gathered. Only its owner advances it.
#[derive(Debug, Default)]
pub struct CommitCounter(Commits);

impl CommitCounter {
    /// Continues from the number of the last commit.
    pub fn after(last: u64) -> Self {
        Self(Commits(Arc::new(Counts { begun: last.into(), durable: last.into() })))
    }

    pub fn shared(&self) -> &Commits {
        &self.0
    }

    /// Returns the number of the commit.
    pub fn begin(&mut self) -> u64 {
        self.0.0.begun.fetch_add(1, Relaxed) + 1
    }

    pub fn finish(&mut self) {
        self.0.0.durable.store(self.0.0.begun.load(Relaxed), Relaxed);
    }
}

/// A view of a [`CommitCounter`], for the parts whose effects wait for its commits.
#[derive(Clone, Debug, Default)]
pub struct Commits(Arc<Counts>);

/// They are used on one thread at a time, and are atomic only so that their owner may move to another.
#[derive(Debug, Default)]
struct Counts {
    begun: AtomicU64,
    durable: AtomicU64,
}

impl Commits {
    /// The commit that will carry a change made now.
    pub fn next(&self) -> Ticket {
        Ticket(self.0.begun.load(Relaxed) + 1)
    }

    pub fn is_durable(&self, ticket: Ticket) -> bool {
        ticket.0 <= self.0.durable.load(Relaxed)
    }

    pub fn is_writing(&self) -> bool {
        self.0.begun.load(Relaxed) > self.0.durable.load(Relaxed)
    }
}
