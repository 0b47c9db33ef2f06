//! What each stream's consumer has confirmed, and whether its messages are this queue's own.
//!
//! A queue that was restored from a backup gives new messages numbers that the consumer has already stored. The
//! consumer would take them for repeats, and its next receipt would confirm them. So after a start:
//!
//! 1. A stream sends one message at a time, until a receipt names one that is in the queue.
//! 2. Before it sends a `seq` for the first time, it asks how far the consumer is, with a copy that cannot be stored.
//!    An answer beyond what it has sent shows a restore, also from a consumer whose receipts have no `uuid`.
//! 3. An answer may be a stale one. So nothing follows a *witness*, the first message made since a start, until
//!    that is confirmed. No other copy of the queue has made that message, so no stale receipt has its `uuid`.

use std::collections::BTreeMap;

use crate::queue::{Change, Stream, Witnesses};

/// For each stream. There is one for each start that has left messages unconfirmed.
const MOST_WITNESSES: usize = 64;
/// A receipt without a `uuid` may be a late one, and no witness would show that.
const ANSWERS_WITHOUT_UUID: u8 = 2;

pub struct Confirmations {
    /// By stream id. A stream that has been made since the start is above suspicion.
    progress: BTreeMap<u64, Progress>,
    witnesses: Witnesses,
    is_saved: bool,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The highest receipt since the start.
    confirmed: u64,
    /// No receipt since the start has named a message in the queue.
    is_unproven: bool,
    /// How many more times the consumer must say how far it is.
    answers_wanted: u8,
    /// Something has been sent since the last of those answers.
    awaits_answer: bool,
    /// The last receipt confirmed nothing new, and nothing has been sent again since.
    is_stuck: bool,
}

/// A receipt that does not halt its stream.
pub struct Confirmation {
    pub seq: u64,
    /// The queue holds that `seq`, and under the receipt's `uuid` if it has one.
    pub is_queued: bool,
    pub has_uuid: bool,
    /// It was kept from an earlier time, so it does not say how far the consumer is now.
    pub is_stale: bool,
}

impl Confirmations {
    pub fn new(streams: &[Stream], mut saved: Witnesses) -> Self {
        let doubted = Progress { is_unproven: true, answers_wanted: ANSWERS_WITHOUT_UUID, ..Progress::default() };
        let mut witnesses = Witnesses::new();
        for stream in streams {
            let mut own = saved.remove(&stream.id).filter(|_| stream.queued > 0).unwrap_or_default();
            own.insert(stream.last_seq + 1);
            if own.len() > MOST_WITNESSES {
                own.pop_first();
            }
            witnesses.insert(stream.id, own);
        }
        Self { progress: streams.iter().map(|stream| (stream.id, doubted)).collect(), witnesses, is_saved: false }
    }

    fn of(&self, stream: &Stream) -> Progress {
        self.progress.get(&stream.id).copied().unwrap_or_default()
    }

    pub fn is_confirmed(&self, stream: &Stream, seq: u64) -> bool {
        seq <= self.of(stream).confirmed
    }

    /// Whether this message must wait until all before it are confirmed.
    pub fn goes_alone(&self, stream: &Stream, seq: u64) -> bool {
        let witness = self.witnesses.get(&stream.id).and_then(|own| own.first());
        self.of(stream).is_unproven || self.must_ask(stream, seq) || witness.is_some_and(|&first| first < seq)
    }

    /// Whether this message may only go as a question for now.
    pub fn must_ask(&self, stream: &Stream, seq: u64) -> bool {
        seq > stream.highest_sent && self.of(stream).answers_wanted > 0
    }

    pub fn awaits_answer(&self, stream: &Stream) -> bool {
        self.of(stream).awaits_answer
    }

    /// Whether the consumer answers what follows the first unconfirmed message, and so is running.
    pub fn is_stuck(&self, stream: &Stream) -> bool {
        self.of(stream).is_stuck
    }

    pub fn note_sending(&mut self, stream: u64, again: bool) {
        let progress = self.progress.entry(stream).or_default();
        progress.awaits_answer = progress.answers_wanted > 0;
        progress.is_stuck &= !again;
    }

    pub fn confirm(&mut self, stream: u64, receipt: &Confirmation) {
        let progress = self.progress.entry(stream).or_default();
        progress.is_stuck = receipt.seq <= progress.confirmed && !receipt.is_stale;
        progress.confirmed = progress.confirmed.max(receipt.seq);
        if progress.awaits_answer && !receipt.is_stale {
            progress.awaits_answer = false;
            progress.answers_wanted = if receipt.has_uuid { 0 } else { progress.answers_wanted - 1 };
        }
        if receipt.is_queued {
            progress.is_unproven = false;
            let Some(own) = self.witnesses.get_mut(&stream) else { return };
            while own.first().is_some_and(|&first| first <= receipt.seq) {
                own.pop_first();
                self.is_saved = false;
            }
        }
    }

    /// The witnesses need no commit of their own, so they join one that has other changes.
    pub fn take_changes(&mut self, changes: &mut Vec<Change>) {
        if !self.is_saved && !changes.is_empty() {
            self.is_saved = true;
            changes.push(Change::Witnesses(self.witnesses.clone()));
        }
    }
}
