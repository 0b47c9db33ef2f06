//! Reads one list of tags of one unit, again and again, and learns the device's holes. It does no I/O.
//!
//! A pass is `begin`, then `request` and `handle` in turn, then `finish`. Readings change only in `finish` and
//! `spoil`, and only a tag whose registers differ from the last pass is decoded.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::plan::{Read, plan};
use super::request::Reply;
use super::{Fault, Limits, Span, Tag};
use crate::catalog::TagIndex;
use crate::source::tag::Latest;
use crate::value::{Quality, Reading};

/// How long a tag that the device lacks is left out of the passes.
const MISSING_FOR: Duration = Duration::from_secs(10);

pub type Changes = Vec<(TagIndex, Reading)>;

pub struct Scan {
    tags: Arc<[Tag]>,
    /// Positions in the catalog.
    wanted: Vec<TagIndex>,
    limits: Limits,
    blocks: Vec<Block>,
    next: usize,
    latest: Latest,
    /// A missing tag has appeared, so the device has another program and what was learnt of it is void.
    replan: bool,
}

struct Block {
    read: Read,
    /// This pass's answer, until `finish`.
    reply: Option<Reply>,
    /// What the readings were made from.
    decoded: Option<Reply>,
    missing_until: Option<Instant>,
    /// Some devices ignore a read that they dislike. It goes last, so that it cannot hide the others.
    unanswered_at: Option<Instant>,
}

impl Block {
    fn new(read: Read) -> Self {
        Self { read, reply: None, decoded: None, missing_until: None, unanswered_at: None }
    }
}

impl Scan {
    pub fn new(tags: Arc<[Tag]>, wanted: Vec<TagIndex>, limits: Limits) -> Self {
        let latest = Latest::new(wanted.len());
        let mut scan = Self { tags, wanted, limits, blocks: Vec::new(), next: 0, latest, replan: false };
        scan.plan();
        scan
    }

    fn tag(&self, slot: usize) -> &Tag {
        &self.tags[self.wanted[slot] % self.tags.len()]
    }

    fn plan(&mut self) {
        let reaches = (0..self.wanted.len()).map(|slot| self.tag(slot).reach(&self.tags));
        self.blocks = plan(reaches, self.limits).into_iter().map(Block::new).collect();
    }

    pub fn wanted(&self) -> &[TagIndex] {
        &self.wanted
    }

    pub fn begin(&mut self) {
        if std::mem::take(&mut self.replan) {
            self.plan();
        }
        self.blocks.sort_by_key(|block| (block.unanswered_at, block.read.span));
        self.next = 0;
    }

    /// The next read of this pass.
    pub fn request(&mut self, now: Instant) -> Option<Span> {
        while self.blocks.get(self.next)?.missing_until.is_some_and(|until| now < until) {
            self.next += 1;
        }
        Some(self.blocks[self.next].read.span)
    }

    pub fn handle(&mut self, reply: Reply, now: Instant) {
        let block = &mut self.blocks[self.next];
        block.unanswered_at = None;
        match &reply {
            Ok(_) => self.replan |= block.missing_until.take().is_some(),
            Err(fault) if fault.is_unanswered() => {
                block.unanswered_at = Some(now);
                self.blocks[self.next..].iter_mut().for_each(|block| block.reply = Some(reply.clone()));
                self.next = self.blocks.len();
                return;
            }
            Err(fault) if fault.is_about_addresses() => match block.read.split() {
                Some(halves) => return drop(self.blocks.splice(self.next..=self.next, halves.map(Block::new))),
                None => block.missing_until = Some(now + MISSING_FOR),
            },
            Err(_) => {}
        }
        block.reply = Some(reply);
        self.next += 1;
    }

    /// Ends the pass and adds what changed. Returns whether [`Self::faults`] may have changed.
    pub fn finish(&mut self, changes: &mut Changes) -> bool {
        let mut news = false;
        for block in &mut self.blocks {
            let Some(reply) = block.reply.take().filter(|reply| block.decoded.as_ref() != Some(reply)) else {
                continue;
            };
            let (span, before) = (block.read.span, block.decoded.as_ref().and_then(|reply| reply.as_ref().ok()));
            news |= before.is_none() || reply.is_err();
            for member in &block.read.members {
                let part = |values| member.reach.within(span, values);
                let reading = match &reply {
                    Ok(values) if before.is_some_and(|before| part(before) == part(values)) => continue,
                    Ok(values) => self.tags[self.wanted[member.slot] % self.tags.len()].read(&self.tags, span, values),
                    Err(fault) => Reading::bad(fault.quality()),
                };
                if self.latest.update(member.slot, &reading) {
                    changes.push((self.wanted[member.slot], reading));
                }
            }
            block.decoded = Some(reply);
        }
        news
    }

    /// Makes every value that was read stale, until the next `finish`.
    pub fn spoil(&mut self, changes: &mut Changes) {
        for block in &mut self.blocks {
            block.decoded.take_if(|reply| reply.is_ok());
        }
        let stale = Reading::bad(Quality::STALE);
        for (slot, tag) in self.wanted.iter().enumerate() {
            if self.latest.get(slot).quality == Quality::Good {
                self.latest.update(slot, &stale);
                changes.push((*tag, stale.clone()));
            }
        }
    }

    /// One for each wanted tag, in order.
    pub fn readings(&self) -> Vec<Reading> {
        (0..self.wanted.len()).map(|slot| self.latest.get(slot)).collect()
    }

    pub fn bad_tags(&self) -> usize {
        self.latest.bad()
    }

    /// The reads that the unit refuses, or ignores while it answers others, each with its first tag.
    pub fn faults(&self) -> impl Iterator<Item = (Span, &Tag, &Fault)> {
        let answers = self.blocks.iter().any(|block| matches!(block.decoded, Some(Ok(_))));
        self.blocks.iter().filter_map(move |block| {
            let fault = block.decoded.as_ref()?.as_ref().err()?;
            let ignored = answers && block.unanswered_at.is_some() && !matches!(fault, Fault::NotConnected(_));
            (ignored || !fault.is_unanswered()).then(|| (block.read.span, self.tag(block.read.members[0].slot), fault))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Format;
    use super::*;
    use crate::value::Value;

    fn scan(offsets: impl IntoIterator<Item = u16>) -> Scan {
        let tags: Arc<[Tag]> = offsets.into_iter().map(|offset| Tag::holding(offset, Format::U16)).collect();
        Scan::new(tags.clone(), (0..tags.len()).collect(), Limits::default())
    }

    /// The number of requests and the changes of one pass over a device that has `register`.
    fn pass(scan: &mut Scan, now: Instant, register: impl Fn(u32) -> Result<u16, Fault>) -> (usize, Changes) {
        let (mut requests, mut changes) = (0, Vec::new());
        scan.begin();
        while let Some(span) = scan.request(now) {
            requests += 1;
            scan.handle((span.start..span.end).map(&register).collect(), now);
        }
        scan.finish(&mut changes);
        (requests, changes)
    }

    fn good(number: i128) -> Reading {
        Reading::good(Value::Int(number))
    }

    #[test]
    fn the_first_pass_gives_every_tag_and_later_ones_only_changes() {
        let (mut scan, now) = (scan(0..300), Instant::now());
        assert_eq!(pass(&mut scan, now, |_| Ok(1)).1.len(), 300);
        assert_eq!(pass(&mut scan, now, |_| Ok(1)), (3, vec![]));
        assert_eq!(pass(&mut scan, now, |at| Ok(if at == 200 { 2 } else { 1 })), (3, vec![(200, good(2))]));
    }

    #[test]
    fn a_hole_is_found_once_and_remembered() {
        let (mut scan, now) = (scan([0, 1, 2, 8, 9]), Instant::now());
        let device = |at| if at == 5 { Err(Fault::Exception(2)) } else { Ok(1) };
        assert_eq!(pass(&mut scan, now, device).0, 3);
        assert_eq!(pass(&mut scan, now, device), (2, vec![]));
        assert_eq!(scan.bad_tags(), 0);
    }

    #[test]
    fn only_the_missing_tag_is_bad_and_its_return_merges_the_reads_again() {
        let (mut scan, now) = (scan(0..100), Instant::now());
        let device = |at| if at == 41 { Err(Fault::Exception(2)) } else { Ok(1) };
        assert!(pass(&mut scan, now, device).0 <= 15);
        assert_eq!(scan.bad_tags(), 1);
        assert_eq!(scan.faults().map(|(_, tag, _)| tag.offset).collect::<Vec<_>>(), [41]);
        assert_eq!(pass(&mut scan, now, |_| Ok(1)).1, []);
        assert_eq!(pass(&mut scan, now + MISSING_FOR, |_| Ok(1)).1, [(41, good(1))]);
        assert_eq!(pass(&mut scan, now + MISSING_FOR, |_| Ok(1)), (1, vec![]));
    }

    #[test]
    fn a_dead_unit_costs_one_request_and_an_ignored_read_hides_no_other() {
        let (mut scan, now) = (scan([0, 100, 200]), Instant::now());
        let device = |at| if at == 0 { Err(Fault::Silent) } else { Ok(1) };
        assert_eq!((pass(&mut scan, now, device).0, scan.bad_tags()), (1, 3));
        assert_eq!(pass(&mut scan, now, device).1, [(1, good(1)), (2, good(1))]);
        assert_eq!(scan.faults().map(|(span, ..)| span.start).collect::<Vec<_>>(), [0]);
    }

    #[test]
    fn a_stale_value_is_good_again_even_if_it_has_not_changed() {
        let (mut scan, now, mut changes) = (scan([0]), Instant::now(), Vec::new());
        pass(&mut scan, now, |_| Ok(1));
        scan.spoil(&mut changes);
        assert_eq!(changes, [(0, Reading::bad(Quality::STALE))]);
        assert_eq!(pass(&mut scan, now, |_| Ok(1)).1, [(0, good(1))]);
    }
}
