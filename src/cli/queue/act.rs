//! The `queue` commands that change the queue.

use std::collections::BTreeSet;
use std::io::{IsTerminal as _, Write as _};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base64::Engine as _;
use uuid::Uuid;

use super::look;
use super::select::{Select, selection, walk};
use crate::agent::Client;
use crate::cli::{Failure, Outcome, agent_file, operator, output};
use crate::dispatch::{Act, Selection, Verb};
use crate::queue::QueueName;

const STEP: usize = 2000;
const PREVIEWED: usize = 5;
/// How long to wait for the exchange of a message that the broker may hold.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    select: Select,
    /// Why, for the history
    #[arg(long)]
    reason: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// If the broker may hold a message, abandon the session. Other open exchanges are then in doubt
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct ResubmitArgs {
    #[command(flatten)]
    pub args: Args,
    /// A corrected copy, to take the place of the one document or interchange that is selected
    #[arg(long, value_name = "FILE")]
    pub file: Option<PathBuf>,
}

/// The command's name, what it says when done, and the queues in which it works, its default first.
fn facts(verb: Verb) -> (&'static str, &'static str, &'static [QueueName]) {
    use QueueName::{Expired, Failed, InDoubt, Journal, Main, Suspended};
    match verb {
        Verb::Retry => ("retry", "Ended the wait of", &[Main]),
        Verb::Resubmit => ("resubmit", "Resubmitted", &[Failed, Expired, InDoubt, Suspended, Journal]),
        Verb::Skip => ("skip", "Moved to the failed queue:", &[Main]),
        Verb::Delete => ("delete", "Deleted", &QueueName::ALL),
        Verb::Reroute => ("reroute", "Rerouted", &QueueName::ALL),
    }
}

fn messages(count: u64) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

pub fn run(verb: Verb, Args { mut select, reason, yes, force }: Args, file: Option<&Path>) -> Outcome {
    let copy = file.map(read_copy).transpose()?;
    let (name, done, queues) = facts(verb);
    if let Some(queue) = select.queue.filter(|queue| !queues.contains(queue)) {
        return Err(Failure::general(format!(
            "`{name}` does not work in the {queue} queue; see `plantpost queue --help`"
        )));
    }
    let mut client = operator::client(&select.agent)?;
    if !select.is_given() {
        select_what_blocks(verb, &mut client, &mut select)?;
    }
    if verb == Verb::Reroute && operator::status(&mut client)?.pid.is_none() {
        agent_file::load(&select.agent)?;
    }
    let mut selections: Vec<_> =
        select.queues(queues).into_iter().map(|it| selection(it, select.filter(), STEP)).collect();
    let is_destructive = force || verb != Verb::Retry;
    let count = if is_destructive || !select.uuids.is_empty() {
        preview(&mut client, name, &select, &mut selections)?
    } else {
        0
    };
    if copy.is_some() && count != 1 {
        return Err(Failure::general(format!("--file corrects one document or interchange, and {count} are selected")));
    }
    if count > 0 {
        client.release();
        confirm(is_destructive && !yes)?;
    }
    let (mut changed, mut left) = (0, Vec::new());
    for selection in selections {
        let what =
            format!("{name} {} in {}{}", select.describe(), selection.queue, if force { " --force" } else { "" });
        let what = what + &file.map(|file| format!(" --file {}", file.display())).unwrap_or_default();
        let act = Act { verb, force, author: operator::author(what, reason.clone()) };
        changed += apply(&mut client, selection, (&act, copy.as_deref()), &mut left)?;
    }
    writeln!(std::io::stdout(), "{done} {}.", messages(changed))?;
    if verb == Verb::Reroute && changed == 0 && left.is_empty() && client.is_running() {
        eprintln!(
            "A running agent uses the file that it last loaded. If you have changed that, reload the agent first."
        );
    }
    if left.is_empty() { Ok(()) } else { Err(Failure::general(left.join("\n"))) }
}

/// In Base64.
fn read_copy(path: &Path) -> Result<String, Failure> {
    let bytes = crate::config::files::read_bytes(path);
    let bytes = bytes.map_err(|cause| Failure::general(format!("cannot read {}: {cause}", path.display())))?;
    Ok(base64::prelude::BASE64_STANDARD.encode(bytes))
}

fn select_what_blocks(verb: Verb, client: &mut Client<'_>, select: &mut Select) -> Outcome {
    const HOW: &str = "give uuids, a filter such as --notification, or --all";
    if !matches!(verb, Verb::Retry | Verb::Skip) {
        return Err(Failure::general(format!("say which messages: {HOW}")));
    }
    select.uuids = operator::status(client)?.delivery.blocked.iter().map(|blocked| blocked.uuid).collect();
    match select.uuids.len() {
        0 => Err(Failure::general(format!("no message blocks delivery; to act on others, {HOW}"))),
        2.. if verb == Verb::Skip => {
            Err(Failure::general("several messages block delivery; `plantpost status` gives their uuids"))
        }
        _ => Ok(()),
    }
}

/// Says what the act will touch, and keeps it from touching what comes later. Returns how much that is.
fn preview(
    client: &mut Client<'_>,
    name: &str,
    select: &Select,
    selections: &mut Vec<Selection>,
) -> Result<u64, Failure> {
    let mut unfound: BTreeSet<Uuid> = select.uuids.iter().copied().collect();
    let (mut kept, mut total) = (Vec::new(), 0);
    for mut selection in selections.drain(..) {
        if !select.uuids.is_empty() && unfound.is_empty() {
            break;
        }
        let (mut count, mut shown) = (0, Vec::new());
        walk(client, &mut selection, None, |step| {
            count += step.found.len() as u64;
            step.found.iter().for_each(|listed| _ = unfound.remove(&listed.uuid));
            shown.extend(step.found.into_iter().take(PREVIEWED - shown.len()));
            Ok(true)
        })?;
        if let Some(first) = shown.first() {
            let part = if count > shown.len() as u64 { ", beginning with" } else { "" };
            writeln!(std::io::stdout(), "To {name}: {} in the {} queue{part}", messages(count), selection.queue)?;
            look::table(&shown)?;
            selection.cursor.from = first.position;
            kept.push(selection);
            total += count;
        }
    }
    *selections = kept;
    if unfound.is_empty() { Ok(total) } else { Err(look::missing(unfound.iter())) }
}

fn confirm(wanted: bool) -> Outcome {
    if !wanted || !std::io::stdin().is_terminal() {
        return Ok(());
    }
    eprint!("Go ahead? [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::general("Nothing was changed.")),
    }
}

/// Returns how many messages changed, and adds to `left` why others did not.
fn apply(
    client: &mut Client<'_>,
    mut selection: Selection,
    act: (&Act, Option<&str>),
    left: &mut Vec<String>,
) -> Result<u64, Failure> {
    let (from, mut waiting_since) = (selection.cursor.from, Instant::now());
    loop {
        let (mut busy, mut refused, mut first_refusal) = (0, 0, None);
        let before = selection.cursor.changed;
        walk(client, &mut selection, Some(act), |step| {
            busy += step.busy.len() as u64;
            refused += step.refused.len() as u64;
            first_refusal = first_refusal.take().or(step.refused.into_iter().next());
            Ok(true)
        })?;
        if selection.cursor.changed > before {
            waiting_since = Instant::now();
        }
        if busy > 0 && client.is_running() && waiting_since.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(100));
            selection.cursor.from = from;
            continue;
        }
        left.extend(first_refusal.map(|(uuid, why)| {
            output::printable(&format!("Left alone: {}, such as {uuid}: {why}", messages(refused)))
        }));
        left.extend((busy > 0).then(|| {
            format!(
                "Left alone: {} that the broker may hold{}. Let the agent reach the broker and try again, or add \
                 --force to abandon the session, which puts its other open exchanges in doubt.",
                messages(busy),
                if act.0.verb == Verb::Reroute { ", and those behind it" } else { "" },
            )
        }));
        return Ok(selection.cursor.changed);
    }
}
