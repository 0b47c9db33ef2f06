//! Makes a line of each new envelope. It does no I/O.

use tracing::warn;

use crate::consumer::{Streams, unpack};
use crate::mqtt::Publish;

#[derive(Default)]
pub struct Sorter {
    pub(super) streams: Streams,
    lines: Vec<u8>,
}

impl Sorter {
    /// Learns of a line that was stored before.
    pub fn recall(&mut self, line: &[u8]) -> serde_json::Result<()> {
        serde_json::from_slice(line).map(|label| self.streams.remember(&label))
    }

    pub fn sort(&mut self, publish: &Publish) -> Result<(), String> {
        for (_, text) in unpack(publish)?.iter().filter(|(label, _)| self.streams.admit(label)) {
            // In JSON a line break can only be spacing.
            self.lines.extend(text.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
            self.lines.push(b'\n');
        }
        self.streams.take_findings().iter().for_each(|finding| warn!("{finding}"));
        Ok(())
    }

    /// The new lines, each with its line break.
    pub fn take_lines(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.lines)
    }

    /// They may leave only once the lines are durable.
    pub fn take_receipts(&mut self) -> Vec<Publish> {
        let receipts = self.streams.take_receipts();
        self.streams.trim();
        receipts
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::message::Qos;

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
