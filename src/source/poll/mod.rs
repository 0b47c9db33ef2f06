//! The polling engine: all that polled protocols have in common.
//!
//! A protocol implements [`Device`], which plans reads, carries them out and decodes the replies, and hands it to
//! [`run`]. The engine does the rest.
//!
//! | File | Decides |
//! |---|---|
//! | `schedule` | Which job goes next |
//! | `groups` | Which tags are due, when they go stale, and whether `poll` is being kept |
//! | `values` | Which readings are changes |
//! | `handshake` | The reads and writes of a handshake |
//! | `heartbeat` | What a heartbeat writes |
//! | `problems` | Which problems are listed, and which of them are logged |
//!
//! Those files do no I/O and read no clock. `poller` carries out what they decide, `reporter` sends its events to the
//! agent, and `status` publishes the source's health.

mod device;
mod groups;
pub mod handshake;
mod heartbeat;
mod poller;
mod problems;
mod reporter;
mod schedule;
mod status;
#[cfg(test)]
mod tests;
mod values;
mod work;

pub use device::WriteError;
pub(super) use device::{Contact, Decoded, Device, Wanted, Written};
pub(super) use heartbeat::Capacity;
pub(super) use poller::{Poller, Scope};
pub(super) use problems::{MOST_PROBLEMS, Topic};
pub(super) use status::Status;
#[cfg(test)]
pub(super) use values::{Changes, Values};
pub(super) use work::{Unit, Work, by_interval};

use super::Link;

/// Does all the work of the source `name`, one request at a time, until the agent stops it.
pub(super) async fn run<D: Device>(name: &str, mut link: Link, work: Work, mut device: D) {
    let acknowledgements = link.take_acknowledgements();
    let status = Status::new(name, &link);
    let mut poller = Poller::new(work, &device, Scope::WholeSource, &link, &status).echoing(acknowledgements);
    tokio::select! {
        () = link.stopped() => {}
        never = poller.run(&mut device) => match never {},
    }
}
