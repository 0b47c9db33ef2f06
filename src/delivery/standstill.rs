//! Notices a lane of the main queue whose first message does not move, whatever the cause.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::warn;

use super::destinations::{DestinationState, Destinations};
use crate::backlog::{Backlog, Entry, Lane, State};
use crate::queue::{Age, LaneId, Position, after};
use crate::sink::Stage;

const LOOK_EVERY: Age = 500;

#[derive(Default)]
pub struct Standstills {
    next_look: Age,
    heads: BTreeMap<LaneId, Head>,
}

#[derive(Clone, Copy)]
struct Head {
    position: Position,
    /// When it came first, or last had a good reason to wait.
    since: Age,
    is_stuck: bool,
}

impl Standstills {
    /// It sets no deadline, because the agent has an input at least once a second.
    pub fn look(&mut self, backlog: &Backlog, destinations: &Destinations) {
        let age = backlog.age();
        if age < self.next_look {
            return;
        }
        self.next_look = age + LOOK_EVERY;
        let before = std::mem::take(&mut self.heads);
        let firsts =
            || backlog.lanes().main().filter_map(|(id, lane)| Some((id, lane, lane.head().first_key_value()?)));
        let has_stood = |id, position| before.get(&id).filter(|head| head.position == position);
        let has_moved = |id, position| before.contains_key(&id) && has_stood(id, position).is_none();
        // A destination's non-EOIO lanes are one queue: while one of them moves, the others wait their turn.
        let moving: Vec<_> = firsts()
            .filter(|&(id, _, (&position, _))| has_moved(id, position))
            .filter_map(|(_, lane, _)| lane.kind().destination())
            .collect();
        for (id, lane, (&position, entry)) in firsts() {
            let message = &entry.record.message;
            let Some(to) = destinations.of(message) else { continue };
            let is_outranked = lane.kind().destination().is_some_and(|name| moving.contains(&name))
                || lane.is_eoio() && backlog.follows_another_lane(position, message);
            let stood = has_stood(id, position).filter(|_| !may_wait(entry, is_outranked, to, backlog));
            let since = stood.map_or(age, |head| head.since);
            let is_stuck = after(since, patience(lane, entry, to, backlog)) <= age;
            if is_stuck && stood.is_some_and(|head| !head.is_stuck) && entry.record.last_error.is_none() {
                let (destination, notification, cause) =
                    (&**to.name(), &*message.notification, cause(entry, to, backlog));
                warn!(destination, notification, uuid = %message.uuid, "a message does not move: {cause}");
            }
            self.heads.insert(id, Head { position, since, is_stuck });
        }
    }

    /// A lane's first message, why it blocks the lane, and its destination, if it has stood for too long.
    pub fn of<'a>(
        &self,
        id: LaneId,
        backlog: &Backlog,
        all: &'a Destinations,
    ) -> Option<(Position, String, &'a DestinationState)> {
        let head = self.heads.get(&id).filter(|head| head.is_stuck)?;
        let entry =
            backlog.lanes().get(id)?.head().get(&head.position).filter(|it| !backlog.stands_still(&it.record))?;
        let to = all.of(&entry.record.message)?;
        if let Some(problem) = to.sink.health().unreachable {
            return Some((head.position, problem.into(), to));
        }
        let time = humantime::format_duration(Duration::from_secs((backlog.age() - head.since) / 1000));
        Some((head.position, format!("it has not moved for {time}: {}", cause(entry, to, backlog)), to))
    }
}

/// The agent file may ask for waits of any length, which come on top of the sink's own patience.
fn patience(lane: &Lane, entry: &Entry, to: &DestinationState, backlog: &Backlog) -> Duration {
    let policy = backlog.policy(&entry.record.message.notification);
    let asked_for = [
        policy.bundle.map(|bundle| bundle.max_wait),
        to.settings.receipts.as_ref().filter(|_| lane.is_eoio()).map(|receipts| receipts.timeout),
        lane.is_resting().then_some(policy.retry_interval),
    ];
    asked_for.into_iter().flatten().fold(to.sink.terms().patience, Duration::saturating_add)
}

/// Whether a message waits for an operator, for its turn or for `commit_interval`, or is seen to be on its way.
fn may_wait(entry: &Entry, is_outranked: bool, to: &DestinationState, backlog: &Backlog) -> bool {
    if backlog.stands_still(&entry.record) {
        return true;
    }
    let (transfer, is_writing) = (to.transfer_of(entry), backlog.commits().is_writing());
    let is_uploading = to.sink.workload(backlog).is_uploading;
    let is_in_line = is_outranked || is_uploading || to.next_send() > backlog.age();
    to.is_online()
        && match (entry.state(), transfer.map(|transfer| transfer.stage)) {
            (State::Unconfirmed, _) => false,
            _ if transfer.is_some_and(|transfer| transfer.goes_in_circles) => false,
            (_, Some(Stage::Sent | Stage::Closing)) => is_uploading,
            (State::Ready, _) => is_in_line || backlog.has_changes() && !is_writing,
            _ => is_in_line || to.sink.has_changes() && !is_writing,
        }
}

fn cause(entry: &Entry, to: &DestinationState, backlog: &Backlog) -> String {
    let (transfer, peer) = (to.transfer_of(entry), to.sink.terms().peer);
    match transfer.map(|transfer| transfer.stage) {
        _ if !to.is_online() => to.sink.health().problem.map_or(format!("the {peer} has not answered"), Into::into),
        _ if entry.state() == State::Unconfirmed => "no receipt has come".into(),
        _ if transfer.is_some_and(|transfer| transfer.goes_in_circles) => {
            format!("the connection keeps ending before the {peer} has taken it")
        }
        Some(Stage::Sent) => format!("it was sent, and the {peer} has not answered"),
        Some(Stage::Claimed) | None if let Some(error) = &entry.record.last_error => error.to_string(),
        Some(Stage::Claimed | Stage::Accepted) | None if backlog.commits().is_writing() => {
            "it waits for the disk, or for its turn".into()
        }
        Some(Stage::Claimed) | None => format!("it waits for the {peer} to answer what was sent before it"),
        Some(Stage::Accepted | Stage::Closing) => format!("the {peer} has taken it, and has not finished the exchange"),
    }
}
