//! Merges tags into as few reads as a device's limits allow.
//!
//! A value is never divided between reads, nor parted from its exponent.

use super::{Limits, Span};

/// One tag's need: its position in the caller's list, and the span that must come in one reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member {
    pub slot: usize,
    pub needed: Span,
}

/// One request, and the tags that it serves, by ascending address.
#[derive(Clone, Debug, PartialEq)]
pub struct Read {
    pub span: Span,
    pub members: Vec<Member>,
}

pub fn plan(needed_spans: impl Iterator<Item = Span>, limits: Limits) -> Vec<Read> {
    let mut members: Vec<Member> = needed_spans.enumerate().map(|(slot, needed)| Member { slot, needed }).collect();
    members.sort_by_key(|member| member.needed);
    let mut reads: Vec<Read> = Vec::new();
    for member in members {
        match reads.last_mut().filter(|read| read.takes(member.needed, limits)) {
            Some(read) => {
                read.span = read.span.with(member.needed);
                read.members.push(member);
            }
            None => reads.push(Read { span: member.needed, members: vec![member] }),
        }
    }
    reads
}

impl Read {
    /// The limits count registers, and 16 bits take the room of one.
    fn takes(&self, needed: Span, limits: Limits) -> bool {
        let each = if needed.table.holds_bits() { 16 } else { 1 };
        needed.table == self.span.table
            && needed.start <= self.span.end + u32::from(limits.max_gap) * each
            && self.span.with(needed).count() <= u32::from(limits.max_registers) * each
    }

    pub fn of(members: &[Member]) -> Option<Self> {
        Some(Self { span: members.iter().map(|member| member.needed).reduce(Span::with)?, members: members.to_vec() })
    }

    /// Two reads in place of one that was refused, unless all of its tags need the same addresses.
    /// The widest gap is the likeliest hole; among equals, the cut nearest the middle ends the search soonest.
    pub fn split(&self) -> Option<[Self; 2]> {
        let mut covered = self.span.start;
        let cuts = self.members.windows(2).zip(1usize..).filter_map(|(pair, cut)| {
            covered = covered.max(pair[0].needed.end);
            let gap = pair[1].needed.start.saturating_sub(covered);
            (pair[0].needed != pair[1].needed).then_some((gap, cut.min(self.members.len() - cut), cut))
        });
        let (before, after) = self.members.split_at(cuts.max()?.2);
        Some([Self::of(before)?, Self::of(after)?])
    }
}

#[cfg(test)]
mod tests {
    use super::super::Table;
    use super::*;

    fn spans(table: Table, tags: &[(u16, u16)], limits: Limits) -> Vec<String> {
        let needed_spans = tags.iter().map(|(start, count)| Span::new(table, *start, *count));
        plan(needed_spans, limits).iter().map(|read| read.span.to_string()).collect()
    }

    #[test]
    fn reads_cross_gaps_up_to_the_limit() {
        assert_eq!(spans(Table::Input, &[(35, 2), (0, 1), (17, 1)], Limits::default()), ["input:0-17", "input:35-36"]);
        assert_eq!(spans(Table::Coil, &[(0, 1), (257, 1), (515, 1)], Limits::default()), ["coil:0-257", "coil:515"]);
    }

    #[test]
    fn a_thousand_registers_take_eight_reads() {
        let tags: Vec<_> = (0..1000).map(|start| (start, 1)).collect();
        assert_eq!(spans(Table::Holding, &tags, Limits::default()).len(), 8);
    }

    #[test]
    fn every_tag_lies_whole_in_exactly_one_read_within_the_limits() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let limits = Limits { max_gap: random.u16(..20), max_registers: random.u16(4..=125) };
            let needed = |_| Span::new(Table::Holding, random.u16(65_200..), random.u16(1..=4));
            let needed_spans: Vec<Span> = (0..60).map(needed).collect();
            let mut reads = plan(needed_spans.iter().copied(), limits);
            let halves = reads[0].split();
            reads.splice(..usize::from(halves.is_some()), halves.into_iter().flatten());
            let mut slots = Vec::new();
            for Read { span, members } in reads {
                assert!(span.count() <= limits.max_registers.into());
                assert!(members.iter().all(|member| span.with(needed_spans[member.slot]) == span));
                slots.extend(members.iter().map(|member| member.slot));
            }
            slots.sort_unstable();
            assert!(slots.into_iter().eq(0..60));
        }
    }
}
