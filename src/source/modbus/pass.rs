//! Which read comes next in a pass over a [`Layout`]. It does no I/O.
//!
//! Values come only from reads in the layout's order, with no time-out between them: the first read that goes
//! unanswered ends the pass. If that happens twice in a row, the unit is either away or ignores that read, and the
//! next pass finds out which before it reads. It probes until the unit answers something, and then surveys the
//! reads, with another probe after each one that goes unanswered.

use std::time::Instant;

use super::layout::Layout;
use super::request::Reply;
use super::{Fault, Span};

/// A survey that has met this many time-outs goes on in the next pass, so that the source's other work gets a turn.
const MOST_TIME_OUTS: u32 = 10;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Sending any read that the unit might answer, to learn whether it is there.
    Probing,
    /// Trying each read to learn which of them the unit ignores. The values are not used.
    Surveying,
    Reading,
}

/// How the passes so far have gone.
#[derive(Clone, Copy, PartialEq)]
enum History {
    /// There is no value yet that a survey would delay, so it need not wait for the next pass.
    Empty,
    Answered,
    LostOnce,
    SurveyDue,
}

pub struct Passes {
    phase: Phase,
    history: History,
    /// A position in the layout.
    next: usize,
    time_outs: u32,
    /// Probes in a row that went unanswered.
    lost_probes: usize,
}

impl Passes {
    pub fn new() -> Self {
        Self { phase: Phase::Reading, history: History::Empty, next: 0, time_outs: 0, lost_probes: 0 }
    }

    pub fn begin(&mut self) {
        self.phase = if self.history == History::SurveyDue { Phase::Probing } else { Phase::Reading };
        (self.next, self.time_outs) = (0, 0);
    }

    /// `last_answered` is the last read that the unit has answered, for any list of tags.
    pub fn request(&mut self, layout: &mut Layout, last_answered: Option<Span>, now: Instant) -> Option<Span> {
        if self.phase == Phase::Probing {
            return Some(self.probe(layout, last_answered));
        }
        while let Some(block) = layout.blocks.get_mut(self.next) {
            let Some(fault) = block.set_aside(now) else { return Some(block.read.span) };
            block.reply = Some(Err(fault.clone()));
            self.advance(layout);
        }
        None
    }

    /// Every other probe is what the unit answered last. The rest go round all that it might answer.
    fn probe(&self, layout: &Layout, last_answered: Option<Span>) -> Span {
        let turn = match last_answered {
            Some(span) if self.lost_probes.is_multiple_of(2) => return span,
            Some(_) => self.lost_probes / 2,
            None => self.lost_probes,
        };
        let blocks = &layout.blocks;
        let read = &blocks[blocks.len() - 1 - turn % blocks.len()].read;
        let tags = read.members.len();
        match turn / blocks.len() % (tags + 1) {
            0 => read.members[tags - 1].needed,
            1 => read.span,
            later => read.members[later - 2].needed,
        }
    }

    /// `reply` is what came of reading `span`, which [`Self::request`] gave.
    pub fn handle(&mut self, layout: &mut Layout, span: Span, reply: Reply, now: Instant) {
        match (self.phase, reply) {
            (_, Err(fault @ Fault::NotConnected(_))) => self.abandon(layout, &fault),
            (_, Err(fault)) if fault.is_unanswered() => self.handle_unanswered(layout, fault),
            (Phase::Probing, _) => {
                layout.unit_is_there(span, now);
                (self.phase, self.lost_probes) = (Phase::Surveying, 0);
                if self.time_outs >= MOST_TIME_OUTS {
                    self.start_reading(layout);
                }
            }
            (phase, reply) => {
                if layout.answered(self.next, &reply, now) {
                    if phase == Phase::Reading {
                        layout.blocks[self.next].reply = Some(reply);
                    }
                    self.advance(layout);
                }
            }
        }
    }

    fn handle_unanswered(&mut self, layout: &mut Layout, fault: Fault) {
        match (self.phase, self.history) {
            (Phase::Probing, _) => {
                self.lost_probes += 1;
                self.abandon(layout, &fault);
            }
            (Phase::Surveying, _) => {
                layout.missed(self.next, fault);
                self.time_outs += 1;
                self.phase = Phase::Probing;
            }
            (Phase::Reading, History::Empty) => (self.phase, self.history) = (Phase::Probing, History::SurveyDue),
            (Phase::Reading, history) => {
                self.history = if history == History::Answered { History::LostOnce } else { History::SurveyDue };
                self.abandon(layout, &fault);
            }
        }
    }

    fn advance(&mut self, layout: &mut Layout) {
        self.next += 1;
        if self.next == layout.blocks.len() {
            self.history = History::Answered;
            if self.phase == Phase::Surveying {
                self.start_reading(layout);
            }
        }
    }

    fn start_reading(&mut self, layout: &mut Layout) {
        layout.blocks.iter_mut().for_each(|block| block.reply = None);
        (self.phase, self.next) = (Phase::Reading, 0);
    }

    /// Ends the pass, with `fault` for all that it has not read.
    pub fn abandon(&mut self, layout: &mut Layout, fault: &Fault) {
        for block in &mut layout.blocks {
            block.reply.get_or_insert_with(|| Err(fault.clone()));
        }
        (self.phase, self.next) = (Phase::Reading, layout.blocks.len());
    }
}
