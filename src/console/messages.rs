//! Finds a page of messages, or counts those that an act would touch. One request searches for a moment
//! only, and says where the next should go on.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::agent::Client;
use crate::dispatch::{Cursor, Listed, Selection};
use crate::queue::{Filter, Position, QueueName};

const MOMENT: Duration = Duration::from_millis(500);
const LARGEST_PAGE: usize = 200;

/// Some messages of one queue.
#[derive(Deserialize)]
pub struct Which {
    pub agent: PathBuf,
    queue: QueueName,
    filter: Filter,
    #[serde(default)]
    from: Position,
    until: Option<Position>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Purpose {
    List,
    /// One message, with its payload.
    Show,
    /// Go on past `most`, counting.
    Count,
}

#[derive(Deserialize)]
pub struct Search {
    #[serde(flatten)]
    pub which: Which,
    purpose: Purpose,
    most: usize,
}

#[derive(Default, Serialize)]
pub struct Found {
    messages: Vec<Listed>,
    count: u64,
    looked_at: usize,
    /// Where to go on, unless the queue has ended.
    next: Option<Position>,
    /// An act that is given this leaves later messages alone.
    until: Option<Position>,
}

impl Which {
    pub fn selection(&self) -> Selection {
        let cursor = Cursor { from: self.from, until: self.until, ..Cursor::default() };
        Selection { queue: self.queue, filter: self.filter.clone(), cursor, most: Selection::STEP }
    }
}

impl Search {
    pub fn run(&self, client: &mut Client<'_>) -> Result<Found, String> {
        let (Which { queue, filter, from, until, .. }, counts) = (&self.which, self.purpose == Purpose::Count);
        // The status knows how many a whole queue holds.
        let counts_all = counts && *filter == Filter::default() && (*from, *until) == (0, None);
        let most = if self.purpose == Purpose::Show { 1 } else { self.most.clamp(1, LARGEST_PAGE) };
        let mut found = self.walk(client, most, counts && !counts_all)?;
        if counts_all && found.next.take().is_some() {
            found.count = client.status()?.delivery.queues.get(queue).copied().unwrap_or(0);
        }
        Ok(found)
    }

    fn walk(&self, client: &mut Client<'_>, most: usize, counts: bool) -> Result<Found, String> {
        let mut selection =
            Selection { most: if counts { Selection::STEP } else { most + 1 }, ..self.which.selection() };
        let (mut found, mut first_step) = (Found::default(), None);
        for step in client.steps(&mut selection) {
            let step = step?;
            (found.next, found.until) = ((!step.done).then_some(step.cursor.from), step.cursor.until);
            found.count += step.found.len() as u64;
            found.looked_at += step.looked_at;
            let mut listed = step.found.into_iter();
            let trim = |it: Listed| if self.purpose == Purpose::Show { it } else { Listed { payload: None, ..it } };
            found.messages.extend(listed.by_ref().take(most - found.messages.len()).map(trim));
            if let Some(beyond) = listed.next().filter(|_| !counts) {
                return Ok(Found { next: Some(beyond.position), ..found });
            }
            // Opening a stopped agent's queue may take longer than the moment, and is not counted.
            if first_step.get_or_insert_with(Instant::now).elapsed() > MOMENT {
                break;
            }
        }
        Ok(found)
    }
}
