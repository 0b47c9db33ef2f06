//! `plantpost read AGENT`: every tag once, by the same drivers as `run`.

use std::collections::HashSet;

use serde::Serialize;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::{address, quality, shown};
use crate::agent::Settings;
use crate::catalog::{Demand, SourceInfo, TagInfo};
use crate::cli::{Failure, Outcome, agent_file, block_on, output};
use crate::source::{self, Assignment, Report};
use crate::value::{Quality, Reading, Value};

/// What one source gave: a reading for each tag, and its problems.
struct Found {
    readings: Vec<Reading>,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Line<'a> {
    source: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<&'a str>,
    tag: &'a str,
    value: &'a Value,
    quality: &'static str,
}

pub fn read(agent: &str, json: bool) -> Outcome {
    let settings = agent_file::load(agent)?;
    let found = block_on(async { Ok(first_events(&settings).await) })?;
    let sources = || settings.catalog.sources.iter().zip(&found);
    let mut lines = sources().flat_map(|(info, found)| info.tags.iter().zip(&found.readings).map(|it| line(info, it)));
    if json {
        lines.try_for_each(|line| output::json_line(&line))?;
    } else {
        output::table(&["TAG", "VALUE", "QUALITY"], &lines.map(row).collect::<Vec<_>>())?;
    }
    for (source, found) in settings.sources.iter().zip(&found) {
        if let source::Settings::Modbus(settings) = &source.settings {
            address::doubts(settings, &found.readings).for_each(|doubt| eprintln!("{}", output::printable(&doubt)));
        }
    }
    let troubled = sources().filter(|(_, found)| found.readings.iter().any(|it| matches!(it.quality, Quality::Bad(_))));
    let problems: Vec<String> = troubled
        .flat_map(|(info, found)| found.problems.iter().map(|it| output::printable(&format!("{}: {it}", info.name))))
        .collect();
    if problems.is_empty() { Ok(()) } else { Err(Failure::general(problems.join("\n"))) }
}

fn line<'a>(source: &'a SourceInfo, (tag, reading): (&'a TagInfo, &'a Reading)) -> Line<'a> {
    let unit = tag.unit.map(|unit| &*source.units[unit]);
    Line { source: &source.name, unit, tag: &tag.name, value: &reading.value, quality: quality(reading) }
}

fn row(line: Line<'_>) -> [String; 3] {
    let name: Vec<&str> = [Some(line.source), line.unit, Some(line.tag)].into_iter().flatten().collect();
    [name.join("."), shown(line.value), line.quality.into()]
}

/// Each unit's first event follows its first answer or failure, so this ends within the sources' time-outs.
async fn first_events(settings: &Settings) -> Vec<Found> {
    let (sender, mut reports) = mpsc::channel(16);
    let (mut assignments, mut controls, mut tasks, mut found) = (Vec::new(), Vec::new(), JoinSet::new(), Vec::new());
    let mut awaited = HashSet::new();
    for (index, (source, info)) in settings.sources.iter().zip(&settings.catalog.sources).enumerate() {
        let (link, control) = source::link(index, sender.clone());
        let demand = Demand { tags: (0..info.tags.len()).collect(), handshakes: Vec::new() };
        let assignment =
            Assignment { name: info.name.clone(), settings: without_heartbeat(&source.settings), demand, link };
        assignments.extend((!info.tags.is_empty()).then_some(assignment));
        awaited.extend(info.tags.iter().map(|tag| (index, tag.unit)));
        found
            .push(Found { readings: vec![Reading::bad(Quality::NOT_READ_YET); info.tags.len()], problems: Vec::new() });
        controls.push(control);
    }
    drop(sender);
    source::start(assignments, &settings.state_dir, &mut tasks);
    while !awaited.is_empty()
        && let Some((source, report)) = reports.recv().await
    {
        match report {
            Report::Event(event) if awaited.remove(&(source, event.unit)) => {
                event.changes.into_iter().for_each(|(tag, reading)| found[source].readings[tag] = reading);
                found[source].problems = controls[source].health.borrow().problems.clone();
            }
            Report::Barrier(committed) => drop(committed.send(())),
            _ => {}
        }
    }
    drop((controls, reports));
    tasks.join_all().await;
    found
}

fn without_heartbeat(settings: &source::Settings) -> source::Settings {
    let mut settings = settings.clone();
    match &mut settings {
        source::Settings::Modbus(settings) => settings.shared.heartbeat = None,
        source::Settings::OpcUa(settings) => settings.shared.heartbeat = None,
        source::Settings::Folder(_) | source::Settings::Mqtt(_) => {}
    }
    settings
}
