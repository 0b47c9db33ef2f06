//! The count by which a PLC can tell that the agent is taking events.

use super::WriteError;
use crate::value::Value;

/// How much a heartbeat's tag can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Capacity {
    Bit,
    Byte,
    /// 16 bits or more.
    Word,
}

/// One step of the count. It goes up from 1 and wraps through 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Beat(u16);

impl Beat {
    pub(super) const FIRST: Self = Self(1);
    /// The highest count that every 16-bit type holds, BCD included.
    /// It is odd, so a Boolean alternates across the wrap.
    const HIGHEST: u16 = 9999;

    /// What to write next, when writing this has had `outcome`. A beat that is known not to have been written is
    /// tried again, since the one after it would give a Boolean the value that it has already.
    pub(super) fn after(self, outcome: &Result<(), WriteError>) -> Self {
        match outcome {
            Ok(()) | Err(WriteError::Unanswered(_)) => Self((self.0 + 1) % (Self::HIGHEST + 1)),
            Err(WriteError::Unfit(_) | WriteError::NotSent(_) | WriteError::Refused(_)) => self,
        }
    }

    pub(super) fn value(self, capacity: Capacity) -> Value {
        match capacity {
            Capacity::Bit => Value::Bool(self.0 % 2 == 1),
            Capacity::Byte => Value::Int((self.0 % 100).into()),
            Capacity::Word => Value::Int(self.0.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_beat_differs_from_the_last_across_the_wrap() {
        for capacity in [Capacity::Bit, Capacity::Byte, Capacity::Word] {
            let beats = std::iter::successors(Some(Beat::FIRST), |beat| Some(beat.after(&Ok(()))));
            let beats: Vec<Value> = beats.take(20_001).map(|beat| beat.value(capacity)).collect();
            assert!(beats.windows(2).all(|pair| pair[0] != pair[1]));
            assert_eq!(beats[0], beats[10_000]);
        }
    }

    #[test]
    fn the_count_moves_on_only_if_it_may_have_been_written() {
        assert_eq!(Beat::FIRST.after(&Err(WriteError::Refused("busy".into()))), Beat::FIRST);
        assert_eq!(Beat::FIRST.after(&Err(WriteError::NotSent("away".into()))), Beat::FIRST);
        assert_eq!(Beat::FIRST.after(&Err(WriteError::Unanswered("silent".into()))), Beat(2));
    }
}
