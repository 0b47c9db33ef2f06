//! Sends the requests of a count or an act, and waits where waiting can help.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::pursuit::Resubmitted;
use super::{Applied, Count, Miss, Pursuit};
use crate::agent::{AskError, Client, Reply, Request};
use crate::delivery::{Act, Author, Census, Selection};
use crate::queue::{Filter, Position, QueueName};

/// How long to wait without progress: for the exchange of a message that the broker may hold, and for a pipeline.
const EXCHANGE_PATIENCE: Duration = Duration::from_secs(5);
const PIPELINE_PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(100);
/// However long a round takes, this many are tried without progress.
const LEAST_ROUNDS: u32 = 2;

/// Tells when something that should shrink has stopped shrinking.
struct Patience {
    limit: Duration,
    least: usize,
    since: Instant,
    rounds: u32,
}

impl Patience {
    fn new(limit: Duration) -> Self {
        Self { limit, least: usize::MAX, since: Instant::now(), rounds: 0 }
    }

    fn runs_out(&mut self, left: usize) -> bool {
        self.rounds += 1;
        if left < self.least {
            *self = Self { least: left, ..Self::new(self.limit) };
        }
        self.rounds >= LEAST_ROUNDS && self.since.elapsed() >= self.limit
    }
}

impl Client<'_> {
    /// Counts until the count is whole, or `goes_on` says to stop for now.
    pub fn count(&mut self, count: &mut Count, mut goes_on: impl FnMut(&Count) -> bool) -> Result<(), AskError> {
        while let Some(request) = count.request() {
            count.handle(self.ask(&request)?)?;
            if !goes_on(count) {
                break;
            }
        }
        Ok(())
    }

    /// Acts on what was counted. Afterwards `count` holds those for which `--force` or another try may help.
    /// `copy` is a corrected document, in Base64.
    pub fn apply(
        &mut self,
        count: &mut Count,
        act: Act,
        copy: Option<String>,
        progress: impl FnMut(&Applied),
    ) -> Applied {
        let author = Author { what: format!("not done: {}", act.author.what), ..act.author.clone() };
        let mut pursuit = Pursuit::new(count, act, copy);
        let error = self.pursue(&mut pursuit, progress).err();
        let resubmitted = std::mem::take(&mut pursuit.resubmitted);
        let mut applied = pursuit.finish(count, error);
        if applied.error.is_none() {
            applied.error = self.see_through(&resubmitted, &mut applied).err().map(|cause| cause.to_string());
        }
        if applied.error.is_none() && applied.missed_count() > 0 {
            applied.error =
                self.ask(&Request::Record(author, applied.missed_count())).err().map(|cause| cause.to_string());
        }
        applied
    }

    fn pursue(&mut self, pursuit: &mut Pursuit, mut progress: impl FnMut(&Applied)) -> Result<(), AskError> {
        let mut patience = Patience::new(EXCHANGE_PATIENCE);
        loop {
            while let Some(request) = pursuit.request() {
                pursuit.handle(self.ask(&request)?).map_err(|cause| AskError::OutcomeUnknown(cause.to_string()))?;
                progress(pursuit.so_far());
            }
            let may_help = pursuit.has_found_any() || self.is_running();
            if pursuit.left() == 0 || !may_help || patience.runs_out(pursuit.left()) {
                return Ok(());
            }
            if !pursuit.has_found_any() {
                std::thread::sleep(PAUSE);
            }
            pursuit.begin_round();
        }
    }

    /// Waits until what was resubmitted is through its pipeline, and notes what has failed again.
    fn see_through(
        &mut self,
        Resubmitted { from, origins }: &Resubmitted,
        applied: &mut Applied,
    ) -> Result<(), AskError> {
        let Some(from) = from.filter(|_| !origins.is_empty()) else { return Ok(()) };
        // First the documents themselves go through, and then the batches of their outcomes, which bear no name.
        let mut waiting = self.wait_for_pipelines(from, Some(from))?;
        if waiting.is_empty() && !self.wait_for_pipelines(from, None)?.is_empty() {
            waiting = origins.keys().copied().collect();
        }
        let reasons = self.set_aside_since(from)?;
        for (&uuid, origin) in origins {
            if waiting.contains(&uuid) {
                applied.miss(Miss::InPipeline, [uuid]);
            } else if let Some(why) = reasons.get(origin) {
                applied.miss(Miss::FailedAgain(why.clone()), [uuid]);
            }
        }
        Ok(())
    }

    /// Returns the uuids of what is still in a pipeline when patience runs out.
    fn wait_for_pipelines(
        &mut self,
        from: Position,
        born_before: Option<Position>,
    ) -> Result<BTreeSet<Uuid>, AskError> {
        let mut patience = Patience::new(PIPELINE_PATIENCE);
        let mut census = Census { queue: Some(QueueName::Waiting), born_before, ..Census::default() };
        loop {
            let (mut waiting, mut next) = (BTreeSet::new(), Some(from));
            while let Some(from) = next {
                let request = Request::Count { census: Census { from, ..census.clone() }.into(), reroute: None };
                let Reply::Counted { step, .. } = self.ask(&request)? else { return Err(AskError::UnexpectedAnswer) };
                let places = step.runs.into_iter().flat_map(|(_, places)| places);
                waiting.extend(places.filter(|place| place.in_pipeline).map(|place| place.uuid));
                (next, census.born_before) = (step.next, Some(step.born_before));
            }
            if waiting.is_empty() || !self.is_running() || patience.runs_out(waiting.len()) {
                return Ok(waiting);
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// By its uuid and by the id of its interchange, the first reason why a document or part was set aside.
    fn set_aside_since(&mut self, from: Position) -> Result<BTreeMap<Uuid, String>, AskError> {
        let mut reasons = BTreeMap::new();
        for queue in [QueueName::Suspended, QueueName::InDoubt] {
            let mut selection = Selection::new(queue, Filter::default());
            selection.cursor.from = from;
            for step in self.steps(&mut selection) {
                for listed in step?.found {
                    let why = listed.last_error.as_deref().unwrap_or_default().to_owned();
                    for id in listed.particulars.interchange_id.into_iter().chain([listed.uuid]) {
                        reasons.entry(id).or_insert_with(|| why.clone());
                    }
                }
            }
        }
        Ok(reasons)
    }
}
