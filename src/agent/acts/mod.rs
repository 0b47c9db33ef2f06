//! An act on messages, from the operator's end: a [`Count`] says which, a [`Pursuit`] carries it out, and
//! [`Applied`] says what came of it. The first two do no I/O. They name their next request and take its reply.

mod applied;
mod count;
mod drive;
mod pursuit;
mod routes;

use std::ops::Range;

use uuid::Uuid;

pub use applied::{Applied, Miss};
pub use count::Count;
pub use pursuit::Pursuit;

use crate::delivery::Place;
use crate::queue::{Position, QueueName};
use crate::words;

/// As many messages as one request acts on, and where they were last seen.
#[derive(Clone, Debug)]
struct Batch {
    queue: QueueName,
    positions: Range<Position>,
    uuids: Vec<Uuid>,
}

/// One batch for each queue. `places` are from one step of a census, in their order.
fn batches(places: &[Place]) -> impl Iterator<Item = Batch> {
    QueueName::ALL.into_iter().filter_map(|queue| {
        let places = Vec::from_iter(places.iter().filter(|place| place.queue == queue));
        let positions = places.first()?.position..places.last()?.position + 1;
        Some(Batch { queue, positions, uuids: places.iter().map(|place| place.uuid).collect() })
    })
}

/// The warning about messages that a skip or a delete cannot call back, if there are any.
fn already_sent(count: u64) -> Option<String> {
    let messages = words::count(count, "message");
    (count > 0).then(|| format!("Already sent: {messages}, which may still reach the consumer."))
}
