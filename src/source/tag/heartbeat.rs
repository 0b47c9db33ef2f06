//! The count by which a PLC can tell that the agent is taking events.

use std::time::Duration;

use crate::catalog::TagIndex;
use crate::value::{Kind, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heartbeat {
    /// A position in the source's list of tags.
    pub tag: TagIndex,
    pub every: Duration,
}

/// The values that a heartbeat writes, one after another.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pulse {
    count: u16,
}

impl Pulse {
    /// The highest count that every 16-bit type holds, BCD included. It is odd, so a Boolean alternates across the wrap.
    const HIGHEST: u16 = 9999;

    /// Counts up from 1 and wraps through 0. A Boolean alternates.
    pub fn beat(&mut self, kind: Kind) -> Value {
        self.count = (self.count + 1) % (Self::HIGHEST + 1);
        match kind {
            Kind::Bool => Value::Bool(self.count % 2 == 1),
            _ => Value::Int(self.count.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_beat_differs_from_the_last_across_the_wrap() {
        for kind in [Kind::Bool, Kind::Number] {
            let mut pulse = Pulse::default();
            let beats: Vec<Value> = (0..20_001).map(|_| pulse.beat(kind)).collect();
            assert!(beats.windows(2).all(|pair| pair[0] != pair[1]));
            assert_eq!(beats[0], beats[10_000]);
        }
    }
}
