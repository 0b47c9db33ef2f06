//! The `queue` commands that change the queue.

use std::collections::BTreeSet;
use std::io::{IsTerminal as _, Write as _};
use std::path::{Path, PathBuf};

use base64::Engine as _;
use uuid::Uuid;

use super::look;
use super::select::{Progress, Select, walk};
use crate::agent::{Applied, Client};
use crate::cli::{Failure, Outcome, agent_file, operator, output};
use crate::dispatch::{Selection, Verb};
use crate::queue::QueueName;
use crate::words;

const PREVIEWED: usize = 5;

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

fn said_when_done(verb: Verb) -> &'static str {
    match verb {
        Verb::Retry => "Ended the wait of",
        Verb::Resubmit => "Resubmitted",
        Verb::Skip => "Moved to the failed queue:",
        Verb::Delete => "Deleted",
        Verb::Reroute => "Rerouted",
    }
}

fn messages(count: u64) -> String {
    words::count(count, "message")
}

pub fn run(verb: Verb, Args { mut select, reason, yes, force }: Args, file: Option<&Path>) -> Outcome {
    let copy = file.map(read_copy).transpose()?;
    let (name, queues) = (verb.name(), Vec::from_iter(QueueName::ALL.into_iter().filter(|&it| verb.works_in(it))));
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
        select.queues(&queues).into_iter().map(|it| Selection::new(it, select.filter())).collect();
    let is_destructive = force || verb != Verb::Retry;
    let count = if is_destructive || !select.uuids.is_empty() {
        preview(&mut client, &name, &select, &mut selections)?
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
    let (by, mut changed, mut left) = (operator::this_user(reason), 0, Vec::new());
    for selection in selections {
        let (mut act, mut progress) = (by.act(verb, &selection, force), Progress::start());
        act.author.what.extend(file.map(|file| format!(" --file {}", file.display())));
        let show = |so_far: &Applied| progress.show(so_far.looked_at, Some(so_far.changed));
        let applied = client.apply(selection, &act, copy.as_deref(), show).map_err(Failure::general)?;
        changed += applied.changed;
        left.extend(left_alone(verb, applied));
    }
    writeln!(std::io::stdout(), "{} {}.", said_when_done(verb), messages(changed))?;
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
        let (mut count, mut shown, is_whole) = (0, Vec::new(), selection.is_whole_queue());
        selection.listed = PREVIEWED.max(select.uuids.len());
        walk(client, &mut selection, |step| {
            count += step.matched as u64;
            step.found.iter().for_each(|listed| _ = unfound.remove(&listed.uuid));
            shown.extend(step.found.into_iter().take(PREVIEWED - shown.len()));
            Ok(!is_whole)
        })?;
        if is_whole {
            count = operator::status(client)?.delivery.count(selection.queue);
        }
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
    if !wanted || !std::io::stdin().is_terminal() || output::agrees("Go ahead?")? {
        return Ok(());
    }
    Err(Failure::general("Nothing was changed."))
}

/// Why some messages did not change.
fn left_alone(verb: Verb, Applied { busy, refused, first_refusal, .. }: Applied) -> impl Iterator<Item = String> {
    let refusal = first_refusal
        .map(|(uuid, why)| output::printable(&format!("Left alone: {}, such as {uuid}: {why}", messages(refused))));
    refusal.into_iter().chain((busy > 0).then(|| {
        format!(
            "Left alone: {} that the broker may hold{}. Let the agent reach the broker and try again, or add \
             --force to abandon the session, which puts its other open exchanges in doubt.",
            messages(busy),
            if verb == Verb::Reroute { ", and those behind it" } else { "" },
        )
    }))
}
