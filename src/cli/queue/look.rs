//! The `queue` commands that change nothing.

use std::fs::OpenOptions;
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

use super::select::{Select, walk};
use crate::backlog::Particulars;
use crate::cli::{Failure, Outcome, operator, output};
use crate::delivery::{Listed, Selection};
use crate::queue::{Position, QueueName};
use crate::{clock, words};

/// How many rows a table has unless told otherwise.
const SCREEN: usize = 50;
/// Fields that say nothing of a document, or of a part of a join.
const OF_DELIVERY: [&str; 8] =
    ["destination", "topic", "qos", "retain", "priority", "eoio", "attempts", "redelivery_count"];

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    select: Select,
    /// At most this many [default: 50 in a table; with --json or --all, no limit]
    #[arg(long)]
    limit: Option<usize>,
    /// Start after the message at this position
    #[arg(long, value_name = "POSITION")]
    after: Option<Position>,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    #[command(flatten)]
    select: Select,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ExportArgs {
    #[command(flatten)]
    select: Select,
    /// A new file to write, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write only the bytes of one document or interchange, as `resubmit --file` takes them
    #[arg(long)]
    raw: bool,
}

/// Hands over up to `limit` messages, a step's worth at a time. Returns the position of the last if there are more.
fn each_step(
    select: &Select,
    after: Option<Position>,
    mut limit: usize,
    with_payloads: bool,
    mut each: impl FnMut(Vec<Listed>) -> Outcome,
) -> Result<Option<Position>, Failure> {
    let warn = |salvaged| eprintln!("warning: {salvaged}. This is read from a temporary copy");
    let (mut client, mut filter) = (operator::client(&select.agent)?.reading_remains(warn), select.filter());
    client.check_names(&filter).map_err(Failure::general)?;
    let (mut last, mut has_more) = (None, false);
    for queue in select.queues(&QueueName::ALL) {
        let most = limit.saturating_add(1).min(Selection::STEP);
        let mut selection = Selection { most, listed: most, with_payloads, ..Selection::new(queue, filter.clone()) };
        selection.cursor.from = after.map_or(0, |position| position.saturating_add(1));
        walk(&mut client, &mut selection, |mut step| {
            has_more = step.found.len() > limit;
            step.found.truncate(limit);
            limit -= step.found.len();
            last = step.found.last().map(|listed| listed.position).or(last);
            step.found.iter().for_each(|listed| _ = filter.uuids.remove(&listed.uuid));
            each(step.found).map(|()| !has_more)
        })?;
        if has_more || filter.uuids.is_empty() {
            return Ok(last.filter(|_| has_more));
        }
    }
    Err(missing(filter.uuids.iter()))
}

pub fn missing(uuids: impl Iterator<Item = impl ToString>) -> Failure {
    let uuids: Vec<String> = uuids.map(|uuid| uuid.to_string()).collect();
    Failure::general(format!("no such message is queued; it may have been delivered: {}", uuids.join(", ")))
}

pub fn list(args: &ListArgs) -> Outcome {
    let limit = args.limit.unwrap_or(if args.json || args.select.all { usize::MAX } else { SCREEN });
    let mut count = 0;
    let more = each_step(&args.select, args.after, limit, false, |found| {
        count += found.len();
        if args.json { write_lines(&mut std::io::stdout().lock(), &found) } else { table(&found) }
    })?;
    match more {
        Some(position) => eprintln!("There are more. For the next page, add --after {position}"),
        None if count == 0 && !args.json => eprintln!("No messages."),
        None => {}
    }
    Ok(())
}

pub fn table(listed: &[Listed]) -> Outcome {
    let (messages, others): (Vec<&Listed>, Vec<&Listed>) = listed.iter().partition(|it| !it.destination.is_empty());
    message_table(&messages).and_then(|()| document_table(&others))
}

fn document_table(documents: &[&Listed]) -> Outcome {
    let row = |it: &&Listed| {
        let Particulars { origin, stage, activation, .. } = &it.particulars;
        let about = stage.map(|stage| stage.to_string()).or(activation.clone()).unwrap_or_default();
        let texts =
            [&*it.notification, origin.as_deref().unwrap_or_default(), &about].map(|it| it.chars().take(80).collect());
        let reason = it.last_error.as_deref().unwrap_or_default().into();
        [it.uuid.to_string(), it.time.clone()].into_iter().chain(texts).chain([reason]).collect::<Vec<String>>()
    };
    let header = match documents.first().map(|first| first.particulars.source.is_some()) {
        None => return Ok(()),
        Some(true) => ["UUID", "TIME", "SOURCE", "FROM", "STAGE", "REASON"],
        Some(false) => ["UUID", "TIME", "JOIN", "PART", "ACTIVATION", "REASON"],
    };
    Ok(output::table(&header, &documents.iter().map(row).collect::<Vec<_>>())?)
}

fn message_table(messages: &[&Listed]) -> Outcome {
    let row = |it: &&Listed| {
        let seq = it.seq.map_or("-".into(), |seq| seq.to_string());
        let texts = [&it.notification, &it.destination, &it.topic].map(|text| text.chars().take(80).collect());
        let tail = [seq, it.attempts.to_string(), it.last_error.as_deref().unwrap_or_default().into()];
        [it.uuid.to_string(), it.time.clone()].into_iter().chain(texts).chain(tail).collect::<Vec<String>>()
    };
    let header = ["UUID", "TIME", "NOTIFICATION", "DESTINATION", "TOPIC", "SEQ", "ATTEMPTS", "LAST ERROR"];
    if !messages.is_empty() {
        output::table(&header, &messages.iter().map(row).collect::<Vec<_>>())?;
    }
    Ok(())
}

fn write_lines(out: &mut dyn Write, messages: &[Listed]) -> Outcome {
    let mut out = BufWriter::with_capacity(64 << 10, out);
    for listed in messages {
        serde_json::to_writer(&mut out, listed).map_err(std::io::Error::from)?;
        out.write_all(b"\n")?;
    }
    Ok(out.flush()?)
}

fn write_payloads(out: &mut dyn Write, found: &[Listed]) -> Outcome {
    for listed in found {
        let bytes = listed.particulars.payload_base64.as_ref().and_then(|text| BASE64_STANDARD.decode(text).ok());
        out.write_all(bytes.as_deref().or(listed.payload.as_deref().map(str::as_bytes)).unwrap_or_default())?;
    }
    Ok(out.flush()?)
}

/// With no selection, shows the first message.
pub fn show(args: &ShowArgs) -> Outcome {
    let (mut out, mut count) = (std::io::stdout().lock(), 0);
    each_step(&args.select, None, if args.select.is_given() { usize::MAX } else { 1 }, true, |found| {
        count += found.len();
        if args.json {
            return write_lines(&mut out, &found);
        }
        for listed in &found {
            let fields = json!(listed);
            let is_of_delivery = |name: &str| listed.destination.is_empty() && OF_DELIVERY.contains(&name);
            let is_shown = |(name, value): &(&String, &serde_json::Value)| !value.is_null() && !is_of_delivery(name);
            for (name, value) in fields.as_object().into_iter().flatten().filter(is_shown) {
                writeln!(
                    out,
                    "{name:17}{}",
                    output::printable(&value.as_str().map_or_else(|| value.to_string(), Into::into))
                )?;
            }
            writeln!(out)?;
        }
        Ok(())
    })?;
    if count == 0 {
        eprintln!("No messages.");
    }
    Ok(())
}

pub fn export(args: &ExportArgs) -> Outcome {
    if args.raw && args.select.uuids.len() != 1 {
        return Err(Failure::general("--raw writes one document or interchange: give its uuid"));
    }
    let write = if args.raw { write_payloads } else { write_lines };
    let Some(path) = &args.output else {
        return each_step(&args.select, None, usize::MAX, true, |found| write(&mut std::io::stdout().lock(), &found))
            .map(drop);
    };
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    let mut file = file.map_err(|cause| Failure::general(format!("cannot create {}: {cause}", path.display())))?;
    let mut count = 0;
    each_step(&args.select, None, usize::MAX, true, |found| {
        count += found.len();
        write(&mut file, &found)
    })?;
    // An export is often followed by a delete.
    file.sync_all()?;
    eprintln!("Wrote {} to {}.", words::count(count as u64, "message"), path.display());
    Ok(())
}

pub fn history(agent: &Path, as_json: bool) -> Outcome {
    let entries = operator::client(agent)?.history().map_err(Failure::general)?;
    let mut rows = Vec::new();
    for crate::queue::Entry { time, who, what, count, reason } in entries {
        if as_json {
            output::json_line(
                &json!({"time": clock::label(time), "who": who, "what": what, "count": count, "reason": reason}),
            )?;
        } else {
            rows.push([clock::label(time), who, count.to_string(), what, reason.unwrap_or_default()]);
        }
    }
    if !as_json {
        output::table(&["TIME", "WHO", "COUNT", "WHAT", "REASON"], &rows)?;
    }
    Ok(())
}
