//! What the queue's rows hold: their keys, and the stored types of each format.

mod frozen;
pub mod key;
#[cfg(test)]
mod tests;
pub mod upgrade;
pub mod v1;
pub mod v2;

pub use frozen::{Bytes, Frozen};

use super::storage::{Checksum, Commit};
use super::{Ledger, Stream};

/// Rises with each change to a key or a stored type.
pub const VERSION: u32 = 2;

pub fn put_header(commit: &mut Commit, header: v1::Header) {
    commit.put_row([key::HEADER], Checksum::Value.encode(&[], &header));
}

/// Each stream has a row of its own, which is written only if it differs from `written`.
pub fn put_ledger(commit: &mut Commit, ledger: &Ledger, written: &[Stream]) {
    commit.put([key::LEDGER], &v1::Ledger { streams: Vec::new(), ..Frozen::freeze(ledger) });
    for (number, stream) in ledger.streams.iter().enumerate().filter(|(at, it)| written.get(*at) != Some(it)) {
        commit.put(key::numbered(key::STREAM, number as u64), &v1::Stream::freeze(stream));
    }
}
