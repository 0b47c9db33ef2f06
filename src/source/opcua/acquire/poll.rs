//! `mode = "poll"`: reads the items that are due. One cycle is one event.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::{ItemIndex, LONGEST_SILENCE, Reporter};
use crate::clock::{Timer, sleep_until};
use crate::source::opcua::Error;
use crate::source::opcua::session::Session;

/// The items of one interval.
struct Group {
    timer: Timer,
    items: Vec<ItemIndex>,
}

pub async fn poll(session: &Session, reporter: &mut Reporter<'_>) -> Result<Infallible, Error> {
    let mut by_interval = BTreeMap::<Duration, Vec<ItemIndex>>::new();
    for (index, item) in reporter.layout.items.iter().enumerate() {
        by_interval.entry(item.poll).or_default().push(index);
    }
    by_interval.entry(reporter.layout.fastest()).or_default();
    let start = Instant::now();
    let mut groups: Vec<_> =
        by_interval.into_iter().map(|(every, items)| Group { timer: Timer { every, due: start }, items }).collect();
    let mut check_at = start + LONGEST_SILENCE;
    loop {
        cycle(session, reporter, &mut groups).await?;
        if Instant::now() >= check_at {
            session.refresh_namespaces().await?;
            check_at = Instant::now() + LONGEST_SILENCE;
        }
        tokio::select! {
            error = session.channel.ended() => return Err(error),
            () = sleep_until(groups.iter().map(|group| group.timer.due).chain([check_at]).min()) => {}
        }
    }
}

async fn cycle(session: &Session, reporter: &mut Reporter<'_>, groups: &mut [Group]) -> Result<(), Error> {
    let start = Instant::now();
    let due: Vec<&mut Group> = groups.iter_mut().filter(|group| group.timer.due <= start).collect();
    if due.is_empty() {
        return Ok(());
    }
    let items: Vec<ItemIndex> = due.iter().flat_map(|group| &group.items).copied().collect();
    let samples = session.read(&reporter.layout.nodes(items.iter().copied())).await?;
    let (took, overruns) =
        (start.elapsed(), due.into_iter().filter_map(|group| group.timer.fire(start)).max().unwrap_or(0));
    reporter.status.connected(session);
    reporter.status.update(|health| {
        health.cycle_ms = Some(took.as_secs_f64() * 1000.0);
        health.overruns += overruns;
    });
    reporter.report(items.into_iter().zip(samples.into_iter().map(|sample| sample.reading)).collect(), true).await;
    reporter.show_bad_tags(session);
    Ok(())
}
