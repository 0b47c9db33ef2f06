//! Envelopes that came before their turn. Their sender sends them again unless another consumer confirms them, and
//! then these copies are the only ones. So they are kept, in the notes too, until it is known which is the case.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::message::Message;

const MOST_BYTES: usize = 32 << 20;
/// A sender repeats its messages well within this time, unless it is away.
const LONG_WAIT: SignedDuration = SignedDuration::from_secs(60);

/// The fields, in their order, are part of the queue's format.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub stream: String,
    pub seq: u64,
    pub uuid: Uuid,
    pub message: Message,
}

impl Envelope {
    fn size(&self) -> usize {
        512 + self.message.bytes.len()
    }
}

#[derive(Default)]
pub struct Early {
    /// By stream and `seq`. No stream is empty.
    streams: BTreeMap<String, BTreeMap<u64, Envelope>>,
    bytes: usize,
}

impl Early {
    pub fn has(&self, stream: &str, seq: u64) -> bool {
        self.streams.get(stream).is_some_and(|kept| kept.contains_key(&seq))
    }

    pub fn has_any_up_to(&self, stream: &str, seq: u64) -> bool {
        self.streams.get(stream).is_some_and(|kept| kept.range(..=seq).next().is_some())
    }

    pub fn has_room(&self) -> bool {
        self.bytes < MOST_BYTES
    }

    pub fn add(&mut self, envelope: Envelope) {
        self.bytes += envelope.size();
        self.streams.entry(envelope.stream.clone()).or_default().insert(envelope.seq, envelope);
    }

    /// Removes from each stream, in order, the envelopes up to the first for which `goes` does not hold.
    pub fn remove_while(&mut self, goes: impl Fn(&Envelope) -> bool) -> Vec<Envelope> {
        let mut removed = Vec::new();
        self.streams.retain(|_, kept| {
            while let Some(first) = kept.first_entry().filter(|first| goes(first.get())) {
                removed.push(first.remove());
            }
            !kept.is_empty()
        });
        self.bytes -= removed.iter().map(Envelope::size).sum::<usize>();
        removed
    }

    pub fn problem(&self, now: Timestamp) -> Option<String> {
        let mut firsts = self.streams.values().filter_map(|kept| kept.values().next());
        let Envelope { stream, seq, .. } = firsts.find(|it| now.duration_since(it.message.time()) >= LONG_WAIT)?;
        Some(format!(
            "seq {seq} of stream {stream:?} waits for earlier messages; if `topics` covers only part of the stream, \
             or another consumer confirms it, set role = \"listener\" to take what waits"
        ))
    }
}
