//! What deciders ask to have committed.

/// New trigger state for one key, or `None` to forget the key. The bytes are opaque to the queue.
#[derive(Clone, Debug, PartialEq)]
pub struct TriggerChange {
    pub key: String,
    pub state: Option<Vec<u8>>,
}

/// Names a commit that something waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Counts commits, of which one at a time is being written while the next is gathered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Commits {
    begun: u64,
    durable: u64,
}

impl Commits {
    /// The commit that will carry a change made now.
    pub fn next(self) -> Ticket {
        Ticket(self.begun + 1)
    }

    pub fn is_durable(self, ticket: Ticket) -> bool {
        ticket.0 <= self.durable
    }

    pub fn is_writing(self) -> bool {
        self.begun > self.durable
    }

    pub fn begin(&mut self) {
        self.begun += 1;
    }

    pub fn finish(&mut self) {
        self.durable = self.begun;
    }
}
