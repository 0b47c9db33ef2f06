//! The receiving end of delivery, which `plantpost receive` and the MQTT source share.
//!
//! A [`Subscriber`] keeps the session with the broker, and [`Streams`] tells new envelopes from repeats. Their owner
//! stores the messages, one commit at a time:
//!
//! 1. It takes messages from [`Subscriber::take`], and keeps the envelopes that [`Streams::admit`] calls new.
//! 2. It gives [`Streams::take_receipts`] to [`Subscriber::begin_commit`], and makes all that it has kept durable.
//! 3. It calls [`Subscriber::finish_commit`]. Only now do the acknowledgements and the receipts leave.

mod envelope;
mod finding;
mod replies;
mod streams;
mod subscriber;

pub use envelope::{Label, Receipt, unpack};
pub use finding::Finding;
pub use streams::{Last, REMEMBERED, Role, Streams};
pub use subscriber::{LastCopy, SavedSession, Settings, Subscriber};
