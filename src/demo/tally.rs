//! The subscriber's count of what went wrong. It takes nothing on the agent's word: parts are checked
//! against what the plant made, and the rest by `seq`.

use std::collections::{BTreeSet, VecDeque};

use serde_json::Value;

use super::plant::Record;

pub(super) const LATEST: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Faults {
    pub lost: u64,
    pub repeated: u64,
    pub reordered: u64,
    /// Unreadable, or with another part's data.
    pub wrong: u64,
}

/// Numbers that should arrive as 1, 2, 3 and so on.
#[derive(Default)]
struct Series {
    seen: BTreeSet<u64>,
    repeated: u64,
    reordered: u64,
}

impl Series {
    fn add(&mut self, number: u64) {
        let is_late = number < self.highest();
        if self.seen.insert(number) {
            self.reordered += u64::from(is_late);
        } else {
            self.repeated += 1;
        }
    }

    fn highest(&self) -> u64 {
        self.seen.last().copied().unwrap_or(0)
    }

    fn missing(&self, due: u64) -> u64 {
        self.highest().max(due) - self.seen.len() as u64
    }
}

#[derive(Default)]
pub(super) struct Tally {
    parts: Series,
    seqs: Series,
    wrong: u64,
    pub messages: u64,
    pub from_oven: u64,
    /// The newest last.
    pub latest: VecDeque<String>,
}

impl Tally {
    pub fn receive(&mut self, topic: &str, payload: &[u8]) {
        let message: Value = serde_json::from_slice(payload).unwrap_or_default();
        self.messages += 1;
        self.wrong += u64::from(self.check(&message).is_none());
        if self.latest.len() == LATEST {
            self.latest.pop_front();
        }
        self.latest.push_back(format!("{:>4} {topic:<10} {}", message["seq"].to_string(), message["data"]));
    }

    fn check(&mut self, message: &Value) -> Option<()> {
        let count = |value: &Value| value.as_u64().filter(|count| *count > 0);
        let data = &message["data"];
        self.seqs.add(count(&message["seq"])?);
        if message["notification"] != "part" {
            self.from_oven += u64::from(data["temperature"].is_number());
            return Some(());
        }
        let part = count(&data["part"])?;
        self.parts.add(part);
        let torque = (data["torque"].as_f64()? * 100.0).round() as u16;
        (Record::of(part.try_into().ok()?) == Record { serial: data["serial"].as_str()?.into(), torque }).then_some(())
    }

    pub fn parts(&self) -> u32 {
        self.parts.seen.len() as u32
    }

    pub fn highest_part(&self) -> u32 {
        self.parts.highest().try_into().unwrap_or(u32::MAX)
    }

    /// `due` parts should have arrived by now. A fault that shows in both series counts once.
    pub fn faults(&self, due: u32) -> Faults {
        Faults {
            lost: self.parts.missing(due.into()).max(self.seqs.missing(0)),
            repeated: self.parts.repeated.max(self.seqs.repeated),
            reordered: self.parts.reordered.max(self.seqs.reordered),
            wrong: self.wrong,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each message is a `seq`, a part, and the part whose data it carries.
    fn faults(due: u32, messages: &[(u64, u32, u32)]) -> [u64; 4] {
        let mut tally = Tally::default();
        for &(seq, part, data_of) in messages {
            let Record { serial, torque } = Record::of(data_of);
            let data = json!({ "part": part, "serial": serial, "torque": f64::from(torque) / 100.0 });
            tally.receive("t", json!({ "notification": "part", "seq": seq, "data": data }).to_string().as_bytes());
        }
        let Faults { lost, repeated, reordered, wrong } = tally.faults(due);
        [lost, repeated, reordered, wrong]
    }

    #[test]
    fn each_kind_of_fault_is_counted_once() {
        assert_eq!(faults(2, &[(1, 1, 1), (2, 2, 2)]), [0, 0, 0, 0]);
        assert_eq!(faults(0, &[(1, 1, 1), (3, 3, 3)]), [1, 0, 0, 0]);
        assert_eq!(faults(2, &[(1, 1, 1), (2, 2, 2), (1, 1, 1)]), [0, 1, 0, 0]);
        assert_eq!(faults(2, &[(2, 2, 2), (1, 1, 1)]), [0, 0, 1, 0]);
        assert_eq!(faults(2, &[(1, 1, 2), (2, 2, 2)]), [0, 0, 0, 1]);
    }

    #[test]
    fn a_faultless_seq_hides_no_lost_or_repeated_part() {
        assert_eq!(faults(3, &[(1, 1, 1), (2, 2, 2)]), [1, 0, 0, 0]);
        assert_eq!(faults(1, &[(1, 1, 1), (2, 1, 1)]), [0, 1, 0, 0]);
    }
}
