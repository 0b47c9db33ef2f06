//! Keeps a late RTU reply from being taken for the answer to a later request.
//!
//! An RTU reply names its unit, its function and its length, but not its request. So a unit that owes a reply is
//! first asked for a read of another length. It answers in order: once that answer is in, nothing older can follow.

use super::{Fault, Span};

/// The read lengths that fences cycle through, so that a late fence is not taken for the next one either.
const LENGTHS: [u32; 4] = [2, 4, 1, 3];

#[derive(Debug)]
pub struct Fence {
    owed: Span,
    attempts: usize,
    refused: bool,
}

impl Fence {
    pub fn after(owed: Span) -> Self {
        Self { owed, attempts: 0, refused: false }
    }

    /// The next read to try. The owed length comes last, for a device that ignores every other.
    pub fn next(&mut self) -> Span {
        let each = if self.owed.table.holds_bits() { 8 } else { 1 };
        let others = LENGTHS.into_iter().filter(|length| *length != self.owed.count().div_ceil(each));
        let counts: Vec<u32> = others.map(|length| length * each).chain([self.owed.count()]).collect();
        let count = counts[self.attempts % counts.len()];
        self.attempts += 1;
        let start = self.owed.start.min((1 << 16) - count);
        Span { table: self.owed.table, start, end: start + count }
    }

    /// Whether the unit's answer to the last read shows that it owes nothing.
    /// An exception has no length, so the first one may be the owed reply itself.
    pub fn is_passed(&mut self, refusal: Option<&Fault>) -> bool {
        refusal.is_none() || std::mem::replace(&mut self.refused, true)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Table;
    use super::*;

    #[test]
    fn the_first_fences_differ_in_length_from_the_owed_reply_and_from_each_other() {
        for (table, each) in [(Table::Holding, 1), (Table::Coil, 8)] {
            for count in 1..40 {
                let mut fence = Fence::after(Span::new(table, 65_535 - (count - 1), count));
                let mut lengths = std::collections::BTreeSet::from([u32::from(count).div_ceil(each)]);
                for span in [fence.next(), fence.next(), fence.next()] {
                    assert!(span.end <= 1 << 16 && lengths.insert(span.count().div_ceil(each)));
                }
            }
        }
    }

    #[test]
    fn one_exception_is_not_proof() {
        let mut fence = Fence::after(Span::new(Table::Holding, 0, 1));
        assert!(!fence.is_passed(Some(&Fault::Exception(2))));
        assert!(fence.is_passed(Some(&Fault::Exception(2))));
    }
}
