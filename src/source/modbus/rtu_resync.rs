//! Keeps a late reply from being taken for the answer to a later request, where no transaction id tells them apart.
//!
//! Such a reply names its unit, its function and its length, but not its request. So while a unit owes a reply that
//! would look like the next one, it is first sent a read whose reply looks different: a *resync read*. A unit
//! answers in order, so once that answer is in, nothing older can follow.

use std::collections::VecDeque;

use super::request::Reply;
use super::{Fault, Request, Span, Table};

/// A unit is taken to have dropped a request once this many later ones are unanswered too.
const MOST_OWED: usize = 8;

/// What a reply shows of its request.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Shape {
    function: u8,
    /// How many registers were read, or the address that was written. Some devices pad bits, so those have none.
    detail: Option<u32>,
}

impl Shape {
    fn of(request: &Request) -> Self {
        let detail = match request {
            Request::Read(span) if span.table.holds_bits() => None,
            Request::Read(span) => Some(span.count()),
            _ => Some(request.span().start),
        };
        Self { function: request.function(), detail }
    }

    fn of_read(span: Span) -> Self {
        Self::of(&Request::Read(span))
    }
}

/// What one unit may still answer.
#[derive(Debug, Default)]
pub struct Resync {
    /// Oldest first.
    owed: VecDeque<Shape>,
    /// The last read that gave values, and the last before it that had another shape.
    answered: [Option<Span>; 2],
    /// Where the search of [`Self::candidates`] begins. It moves past a resync read that the unit ignores.
    preferred: usize,
}

impl Resync {
    pub fn is_in_step(&self) -> bool {
        self.owed.is_empty()
    }

    /// The read that must be answered before `request` may be sent, if any.
    pub fn before(&mut self, request: &Request) -> Option<Span> {
        let shape = Shape::of(request);
        if !self.owed.contains(&shape) {
            return None;
        }
        let candidates = self.candidates(request.span());
        let (index, span) = (self.preferred..)
            .filter_map(|index| Some((index, candidates[index % candidates.len()]?)))
            .find(|(_, span)| Shape::of_read(*span) != shape)?;
        self.preferred = index % candidates.len();
        Some(span)
    }

    /// Reads that the unit is likely to answer, if only with an exception. They have several shapes.
    fn candidates(&self, wanted: Span) -> [Option<Span>; 6] {
        let near = self.answered.into_iter().flatten().chain([wanted]).find(|span| !span.table.holds_bits());
        let near = near.unwrap_or(Span::new(Table::Holding, 0, 1));
        let other_table = if near.table == Table::Holding { Table::Input } else { Table::Holding };
        let start = near.start as u16;
        [
            self.answered[0],
            self.answered[1],
            Some(Span::new(near.table, start, 1)),
            Some(Span::new(near.table, start, 2)),
            Some(Span::new(near.table, start.saturating_sub(1), 2)),
            Some(Span::new(other_table, start, 1)),
        ]
    }

    /// The unit has ignored the read that [`Self::before`] gave.
    pub fn try_another(&mut self) {
        self.preferred += 1;
    }

    /// `reply` came after `request` was sent. It is put down to the oldest request that could have caused it.
    pub fn note(&mut self, request: &Request, reply: &Reply) {
        let shape = Shape::of(request);
        self.owed.push_back(shape);
        let oldest = match reply {
            Ok(_) => self.owed.iter().position(|owed| *owed == shape),
            Err(Fault::Exception(_)) => self.owed.iter().position(|owed| owed.function == shape.function),
            Err(_) => (self.owed.len() > MOST_OWED).then_some(0),
        };
        self.owed.drain(..oldest.map_or(0, |position| position + 1));
        if let (Request::Read(span), Ok(_)) = (request, reply) {
            let other = self.answered.into_iter().flatten().find(|before| Shape::of_read(*before) != shape);
            self.answered = [Some(*span), other];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_request(random: &mut fastrand::Rng) -> Request {
        let start = [0, 1, 7, 65_535][random.usize(..4)];
        match random.u8(..6) {
            0 => Request::WriteRegister(start, 1),
            1 => Request::Read(Span::new(Table::Coil, start, random.u16(1..20))),
            _ => Request::Read(Span::new(Table::Holding, start, random.u16(1..4))),
        }
    }

    #[test]
    fn a_unit_that_lags_drops_and_refuses_never_has_a_reply_taken_for_another_request() {
        for seed in 0..200 {
            let (mut random, mut resync, mut trusted) = (fastrand::Rng::with_seed(seed), Resync::default(), 0);
            // The replies that the unit has yet to send: the request's number and shape, and whether it is refused.
            let mut pending = VecDeque::<(usize, Shape, bool)>::new();
            for number in 0..500 {
                let wanted = random_request(&mut random);
                let before = resync.before(&wanted);
                let request = before.map_or(wanted, Request::Read);
                let shape = Shape::of(&request);
                pending.retain(|(asked, ..)| number - asked <= MOST_OWED);
                pending.extend((random.u8(..10) > 0).then(|| (number, shape, random.u8(..5) == 0)));
                let mut reply = Err(Fault::Silent);
                while random.u8(..4) > 0
                    && let Some((asked, answered, is_refused)) = pending.pop_front()
                {
                    if is_refused && answered.function == shape.function {
                        reply = Err(Fault::Exception(2));
                        break;
                    } else if !is_refused && answered == shape {
                        assert!(before.is_some() || asked == number, "seed {seed}");
                        trusted += usize::from(before.is_none());
                        reply = Ok(Vec::new());
                        break;
                    }
                }
                resync.note(&request, &reply);
            }
            assert!(trusted > 50, "seed {seed}");
        }
    }

    #[test]
    fn a_unit_that_ignores_every_resync_read_is_asked_again_in_the_end() {
        let (mut resync, request) = (Resync::default(), Request::Read(Span::new(Table::Holding, 9, 1)));
        resync.note(&request, &Err(Fault::Silent));
        for _ in 0..MOST_OWED {
            let span = resync.before(&request).unwrap();
            resync.note(&Request::Read(span), &Err(Fault::Silent));
            resync.try_another();
        }
        assert_eq!(resync.before(&request), None);
    }
}
