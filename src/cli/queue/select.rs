//! Which messages a `queue` command means, and the walk through them.

use std::io::IsTerminal as _;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use uuid::Uuid;

use crate::agent::{Client, Reply, Request};
use crate::cli::{Failure, Outcome, operator};
use crate::dispatch::{Act, Cursor, Selection, Step};
use crate::queue::{Filter, QueueName};

#[derive(clap::Args)]
pub struct Select {
    /// An agent file, or the name of one in /etc/plantpost/agents
    pub agent: PathBuf,
    /// Only these messages
    pub uuids: Vec<Uuid>,
    /// Every message in the queue
    #[arg(long, conflicts_with = "uuids")]
    pub all: bool,
    /// Which queue [default: main; for resubmit, failed; for uuids, wherever they are]
    #[arg(long)]
    pub queue: Option<QueueName>,
    /// Only this notification's messages, this join's parts, or this source's documents
    #[arg(long, visible_alias = "source", value_name = "NAME")]
    notification: Option<String>,
    /// Only messages to this destination
    #[arg(long, value_name = "NAME")]
    destination: Option<String>,
    /// Only messages to these topics; `+` and `#` work as in a subscription
    #[arg(long, value_name = "FILTER")]
    topic: Option<String>,
    /// Only EOIO messages, or with `=false` only the others
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    eoio: Option<bool>,
    /// Only messages from this time on: 2027-01-02T06:00Z, a local "2027-01-02 06:00", or "2h" ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only messages from before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    before: Option<Timestamp>,
}

fn parse_time(text: &str) -> Result<Timestamp, String> {
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let local = || jiff::tz::TimeZone::system().to_timestamp(text.parse().ok()?).ok();
    text.parse()
        .ok()
        .or_else(ago)
        .or_else(local)
        .ok_or_else(|| "write it like 2027-01-02T06:00Z, \"2027-01-02 06:00\" or 2h".into())
}

impl Select {
    pub fn filter(&self) -> Filter {
        Filter {
            uuids: self.uuids.iter().copied().collect(),
            notification: self.notification.clone(),
            destination: self.destination.clone(),
            topic: self.topic.clone(),
            eoio: self.eoio,
            since: self.since.map(Timestamp::as_millisecond),
            before: self.before.map(Timestamp::as_millisecond),
        }
    }

    pub fn is_given(&self) -> bool {
        self.all || self.filter() != Filter::default()
    }

    /// The queues to look in. Messages named by uuid are looked for in each of `searched`.
    pub fn queues(&self, searched: &[QueueName]) -> Vec<QueueName> {
        match self.queue {
            Some(queue) => vec![queue],
            None if self.uuids.is_empty() => vec![searched[0]],
            None => searched.to_vec(),
        }
    }

    /// For the history.
    pub fn describe(&self) -> String {
        let texts = [("notification", &self.notification), ("destination", &self.destination), ("topic", &self.topic)];
        let texts = texts.into_iter().filter_map(|(name, text)| Some(format!("--{name} {}", text.as_ref()?)));
        let times = [("since", self.since), ("before", self.before)].into_iter();
        let times = times.filter_map(|(name, time)| Some(format!("--{name} {}", time?)));
        let flags =
            [self.all.then(|| "--all".into()), self.eoio.map(|eoio| format!("--eoio={eoio}"))].into_iter().flatten();
        self.uuids.iter().map(Uuid::to_string).chain(flags).chain(texts).chain(times).collect::<Vec<_>>().join(" ")
    }
}

pub fn selection(queue: QueueName, filter: Filter, most: usize) -> Selection {
    Selection { queue, filter, cursor: Cursor::default(), most }
}

/// Takes steps until the selection ends or `each` says to stop. An act may come with a corrected copy. A long walk
/// shows its progress.
pub fn walk(
    client: &mut Client<'_>,
    selection: &mut Selection,
    act: Option<(&Act, Option<&str>)>,
    mut each: impl FnMut(Step) -> Result<bool, Failure>,
) -> Outcome {
    let mut progress = Progress { shown: Instant::now(), is_showing: false };
    let (mut looked_at, mut met) = (0, 0);
    loop {
        let request = match act {
            Some((act, Some(copy))) => Request::Correct(selection.clone().into(), act.clone(), copy.into()),
            _ => Request::Select(selection.clone().into(), act.map(|(act, _)| act.clone())),
        };
        let Reply::Step(step) = operator::ask(client, &request)? else {
            return Err(operator::unexpected());
        };
        (selection.cursor, looked_at, met) = (step.cursor, looked_at + step.looked_at, met + step.matched);
        let done = step.done || (met > 0 && met == selection.filter.uuids.len());
        if !step.found.is_empty() {
            progress.clear();
        }
        if !each(step)? || done {
            return Ok(());
        }
        progress.show(looked_at, act.map(|_| selection.cursor.changed));
    }
}

struct Progress {
    shown: Instant,
    is_showing: bool,
}

impl Progress {
    fn show(&mut self, looked_at: usize, changed: Option<u64>) {
        let terminal = std::io::stderr().is_terminal();
        if self.shown.elapsed() >= Duration::from_secs(if terminal { 1 } else { 10 }) {
            let changed = changed.map(|count| format!(", {count} changed")).unwrap_or_default();
            eprint!("{looked_at} messages looked at{changed}{}", if terminal { '\r' } else { '\n' });
            (self.shown, self.is_showing) = (Instant::now(), terminal);
        }
    }

    fn clear(&mut self) {
        if std::mem::take(&mut self.is_showing) {
            eprint!("\x1b[K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
