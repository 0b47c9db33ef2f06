//! Carries out an act on the messages of a [`Count`], wherever they have gone since.
//!
//! It works in rounds. A round acts on each batch where that was last seen, and then looks for the messages that
//! were not there. Those that it finds, and those that the broker may hold, make the next round.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use uuid::Uuid;

use super::{Applied, Batch, Count, Miss, batches};
use crate::agent::{AskError, Reply, Request};
use crate::delivery::{Act, Census, CensusStep, Cursor, Fate, Place, Selection, Step, Verb};
use crate::queue::{Filter, Position, QueueName};

pub struct Pursuit {
    act: Act,
    /// A corrected document, in Base64.
    copy: Option<String>,
    counted_in: QueueName,
    /// The tail when the count began. A counted message that has moved stands at or after it.
    counted_until: Position,
    counted_repeats: BTreeSet<Uuid>,
    routing: Option<u32>,
    cursor: Cursor,
    /// What this round has yet to act on.
    due: VecDeque<Batch>,
    /// What this round did not find in its place, and how far the search for that has got.
    missing: BTreeSet<Uuid>,
    searched_to: Position,
    next_round: Vec<Batch>,
    /// Why each message of the next round was not touched in this one.
    put_off: BTreeMap<Miss, Vec<Uuid>>,
    applied: Applied,
    pub(super) resubmitted: Resubmitted,
}

/// Documents and parts that were handed back to a pipeline, where they may fail again.
#[derive(Default)]
pub(super) struct Resubmitted {
    /// The tail before the first was handed back.
    pub from: Option<Position>,
    /// The uuid of each, with the id that it would bear if it failed again.
    pub origins: BTreeMap<Uuid, Uuid>,
}

impl Pursuit {
    /// Takes the messages out of `count`.
    pub fn new(count: &mut Count, act: Act, copy: Option<String>) -> Self {
        let counted_until = count.census.born_before.unwrap_or_default();
        Self {
            applied: Applied::new(act.verb, count.needless),
            act,
            copy,
            counted_in: count.queue,
            counted_until,
            counted_repeats: count.repeats.clone(),
            routing: count.routing,
            cursor: Cursor::default(),
            due: std::mem::take(&mut count.batches).into(),
            missing: BTreeSet::new(),
            searched_to: counted_until,
            next_round: Vec::new(),
            put_off: BTreeMap::new(),
            resubmitted: Resubmitted::default(),
        }
    }

    pub fn so_far(&self) -> &Applied {
        &self.applied
    }

    /// `None` at the end of a round.
    pub fn request(&self) -> Option<Request> {
        let Some(Batch { queue, positions, uuids }) = self.due.front() else {
            let census = Census { from: self.searched_to, born_before: Some(self.counted_until), ..Census::default() };
            return (!self.missing.is_empty()).then(|| Request::Count { census: census.into(), reroute: None });
        };
        let selection = Box::new(Selection {
            cursor: Cursor { from: positions.start, until: Some(positions.end), ..self.cursor.clone() },
            routing: self.routing,
            ..Selection::new(*queue, Filter { uuids: uuids.iter().copied().collect(), ..Filter::default() })
        });
        Some(match &self.copy {
            Some(copy) => Request::Correct(selection, self.act.clone(), copy.clone()),
            None => Request::Select(selection, Some(self.act.clone())),
        })
    }

    pub fn handle(&mut self, reply: Reply) -> Result<(), AskError> {
        match (reply, self.due.pop_front()) {
            (Reply::Step(step), Some(batch)) => self.handle_step(step, batch),
            (Reply::Counted { step, .. }, None) => self.handle_search(step),
            (_, batch) => {
                batch.into_iter().for_each(|batch| self.due.push_front(batch));
                return Err(AskError::UnexpectedAnswer);
            }
        }
        Ok(())
    }

    fn handle_step(&mut self, step: Step, mut batch: Batch) {
        let met = BTreeSet::from_iter(step.fates.iter().map(|(uuid, _)| *uuid));
        let mut put_off = Vec::new();
        for (uuid, fate) in step.fates {
            match fate {
                Fate::Changed => {}
                Fate::InPipeline { origin } => drop(self.resubmitted.origins.insert(uuid, origin)),
                Fate::Needless => self.applied.needless += 1,
                Fate::Refused(why) => self.applied.miss(Miss::Refused(why), [uuid]),
                Fate::Busy | Fate::Behind => {
                    let why = if fate == Fate::Busy { Miss::Busy } else { Miss::Behind };
                    self.put_off.entry(why).or_default().push(uuid);
                    put_off.push(uuid);
                }
            }
        }
        if !put_off.is_empty() {
            self.next_round.push(Batch { queue: batch.queue, positions: batch.positions.clone(), uuids: put_off });
        }
        batch.uuids.retain(|uuid| !met.contains(uuid));
        if step.done || batch.uuids.is_empty() {
            self.missing.extend(batch.uuids);
        } else {
            batch.positions.start = step.cursor.from;
            self.due.push_front(batch);
        }
        self.resubmitted.from.get_or_insert(step.tail);
        self.applied.looked_at += step.looked_at;
        self.applied.already_sent += step.already_sent;
        self.applied.changed = step.cursor.changed;
        self.cursor = step.cursor;
    }

    fn handle_search(&mut self, step: CensusStep) {
        let mut found = Vec::new();
        for place in step.runs.into_iter().flat_map(|(_, places)| places) {
            // A repeat that was not counted shows only that the counted message was delivered.
            let is_the_same = place.is_repeat == self.counted_repeats.contains(&place.uuid);
            if is_the_same && self.missing.remove(&place.uuid) && self.follows_to(place) {
                self.put_off.entry(Miss::Moving).or_default().push(place.uuid);
                found.push(place);
            }
        }
        self.next_round.extend(batches(&found));
        self.applied.looked_at += step.looked_at;
        match step.next {
            Some(next) => self.searched_to = next,
            None if self.act.verb == Verb::Retry => {
                self.applied.needless += std::mem::take(&mut self.missing).len() as u64;
            }
            None => self.applied.miss(Miss::Gone, std::mem::take(&mut self.missing)),
        }
    }

    /// Whether the act goes on to a message's new place. If not, this notes why.
    fn follows_to(&mut self, Place { uuid, queue, .. }: Place) -> bool {
        match (self.act.verb, queue) {
            _ if queue == self.counted_in && queue != QueueName::Journal => return true,
            // It has gone where the act would have sent it.
            (Verb::Retry | Verb::Resubmit, QueueName::Journal) | (Verb::Resubmit, QueueName::Main) => {
                self.applied.needless += 1;
            }
            (_, QueueName::Journal) => self.applied.miss(Miss::Gone, [uuid]),
            (Verb::Retry, _) | (Verb::Resubmit, QueueName::InDoubt) => {
                self.applied.miss(Miss::Refused(format!("it is now in the {queue} queue")), [uuid]);
            }
            _ => return true,
        }
        false
    }

    /// At the end of a round, how many messages another would try.
    pub fn left(&self) -> usize {
        self.next_round.iter().map(|batch| batch.uuids.len()).sum()
    }

    /// Whether any of those has moved, and so can be tried without waiting for a broker.
    pub fn has_found_any(&self) -> bool {
        self.put_off.contains_key(&Miss::Moving)
    }

    pub fn begin_round(&mut self) {
        self.due = std::mem::take(&mut self.next_round).into();
        self.put_off.clear();
        self.cursor.busy_lanes.clear();
        self.searched_to = self.counted_until;
    }

    /// Call it at the end of a round, or with the reason why the last request failed. Each message that was counted
    /// is then accounted for, and `count` holds those that were put off.
    pub fn finish(mut self, count: &mut Count, error: Option<AskError>) -> Applied {
        if matches!(error, Some(AskError::OutcomeUnknown(_)))
            && let Some(asked) = self.due.pop_front()
        {
            self.applied.miss(Miss::Unknown, asked.uuids);
        }
        self.applied.miss(Miss::NotReached, self.due.into_iter().flat_map(|batch| batch.uuids).chain(self.missing));
        self.put_off.into_iter().for_each(|(why, uuids)| self.applied.miss(why, uuids));
        self.applied.error = error.map(|error| match error {
            AskError::OutcomeUnknown(cause) => cause,
            other => other.to_string(),
        });
        count.keep_only(self.next_round);
        self.applied
    }
}
