//! Decides which messages are new, and which receipts are owed. It does no I/O.

use std::collections::{BTreeMap, HashSet, VecDeque};

use tracing::warn;
use uuid::Uuid;

use super::envelope::{self, Label, Receipt};
use crate::message::Qos;
use crate::mqtt::Publish;

/// A message without receipts is known as a repeat while it is among this many last lines.
pub const REMEMBERED: usize = 100_000;

#[derive(Default)]
pub struct Sorter {
    /// By stream, the `seq` that was stored last.
    pub(super) last: BTreeMap<String, u64>,
    /// By stream, the `uuid` of that message.
    pub(super) last_uuid: BTreeMap<String, Uuid>,
    recent: VecDeque<Uuid>,
    known: HashSet<Uuid>,
    lines: Vec<u8>,
    /// By stream, where its receipt goes.
    owed: BTreeMap<String, String>,
}

impl Sorter {
    /// Learns of a line that was stored before.
    pub fn recall(&mut self, line: &[u8]) -> serde_json::Result<()> {
        serde_json::from_slice(line).map(|label| self.remember(label))
    }

    pub fn sort(&mut self, publish: &Publish) -> Result<(), String> {
        for (mut label, text) in envelope::unpack(publish)? {
            if let (Some(stream), Some(topic), Some(_)) = (&label.stream, label.reply_to.take(), label.settled) {
                self.owed.insert(stream.clone(), topic);
            }
            if self.is_new(&label) {
                // In JSON a line break can only be spacing.
                self.lines.extend(text.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
                self.lines.push(b'\n');
                self.remember(label);
            }
        }
        Ok(())
    }

    fn is_new(&self, label: &Label) -> bool {
        let (Some(stream), Some(seq)) = (&label.stream, label.seq) else { return !self.known.contains(&label.uuid) };
        let last = self.last.get(stream).copied();
        if let Some(settled) = label.settled {
            let is_next = last.unwrap_or(0).max(settled).checked_add(1) == Some(seq);
            if let Some(last) = last.filter(|&last| is_next && last < settled) {
                warn!(stream, "gap: the agent no longer has seq {} to {settled}", last + 1);
            }
            return is_next;
        }
        match last {
            Some(last) if seq <= last && self.known.contains(&label.uuid) => return false,
            Some(last) if seq <= last => {
                warn!(stream, "seq {seq} comes after {last}, and is no repeat, so it is stored")
            }
            Some(last) if seq - 1 > last => warn!(stream, "gap: seq {} to {} did not come", last + 1, seq - 1),
            None if seq > 1 => warn!(stream, "gap: the first to come is seq {seq}"),
            _ => {}
        }
        true
    }

    fn remember(&mut self, label: Label) {
        if let (Some(stream), Some(seq)) = (label.stream, label.seq) {
            let last = self.last.entry(stream.clone()).or_default();
            if seq >= *last {
                *last = seq;
                self.last_uuid.insert(stream, label.uuid);
            }
        }
        if self.known.insert(label.uuid) {
            self.recent.push_back(label.uuid);
        }
        if self.recent.len() > REMEMBERED {
            self.recent.pop_front().map(|oldest| self.known.remove(&oldest));
        }
    }

    /// The new lines, each with its line break.
    pub fn take_lines(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.lines)
    }

    /// Call it only once the lines are durable.
    pub fn take_receipts(&mut self) -> Vec<Publish> {
        let receipt = |(stream, topic): (String, String)| {
            let seq = self.last.get(&stream).copied().unwrap_or(0);
            let uuid = self.last_uuid.get(&stream).copied();
            Publish::new(topic, serde_json::json!(Receipt { stream, uuid, seq }).to_string(), Qos::AtMostOnce)
        };
        std::mem::take(&mut self.owed).into_iter().map(receipt).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn envelope(uuid: u128, rest: &str) -> String {
        format!(r#"{{"uuid":"{}"{rest}}}"#, Uuid::from_u128(uuid))
    }

    fn stored(sorter: &mut Sorter, payload: &str) -> usize {
        sorter.sort(&Publish::new("t", payload.to_owned(), Qos::AtLeastOnce)).unwrap();
        sorter.take_lines().iter().filter(|&&byte| byte == b'\n').count()
    }

    #[test]
    fn with_receipts_only_the_next_message_is_stored_and_each_is_answered() {
        let mut sorter = Sorter::default();
        for (seq, settled, lines, confirmed) in [(2, 0, 0, 0), (1, 0, 1, 1), (1, 0, 0, 1), (5, 4, 1, 5), (7, 4, 0, 5)] {
            let rest = format!(r#","stream":"s","seq":{seq},"reply_to":"r","settled":{settled}"#);
            assert_eq!(stored(&mut sorter, &envelope(seq, &rest)), lines);
            let uuid = if confirmed > 0 { format!(r#""uuid":"{}","#, Uuid::from_u128(confirmed)) } else { "".into() };
            let receipt = Publish::new("r", format!(r#"{{"stream":"s",{uuid}"seq":{confirmed}}}"#), Qos::AtMostOnce);
            assert_eq!(sorter.take_receipts(), [receipt]);
        }
    }

    #[test]
    fn without_receipts_a_repeat_is_dropped_and_a_reused_seq_is_kept() {
        let mut sorter = Sorter::default();
        let numbered = |uuid, seq| envelope(uuid, &format!(r#","stream":"s","seq":{seq}"#));
        let bundle = format!("[{},\n{}, {}, {}]", numbered(1, 1), numbered(2, 3), numbered(1, 1), envelope(9, "\n"));
        assert_eq!(stored(&mut sorter, &bundle), 3);
        assert_eq!(stored(&mut sorter, &envelope(9, "")), 0);
        assert_eq!(stored(&mut sorter, &numbered(4, 3)), 1);
        assert_eq!(sorter.take_receipts(), []);
    }
}
