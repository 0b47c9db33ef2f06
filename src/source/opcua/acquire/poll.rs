//! `mode = "poll"`: reads the items that are due. One cycle is one event.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::{CHECK_EVERY, ItemIndex, Reporter};
use crate::clock::sleep_until;
use crate::source::opcua::Error;
use crate::source::opcua::session::Session;
use crate::source::opcua::wire::Sample;

/// The items of one interval.
struct Group {
    every: Duration,
    due: Instant,
    items: Vec<ItemIndex>,
}

impl Group {
    /// Keeps to the grid that the first cycle laid down. Returns the cycles that were missed.
    fn advance(&mut self, now: Instant) -> u32 {
        let missed = (now.duration_since(self.due).as_nanos() / self.every.as_nanos()) as u32;
        self.due += self.every * missed.saturating_add(1);
        missed
    }
}

pub async fn poll(session: &Session, reporter: &mut Reporter<'_>) -> Result<Infallible, Error> {
    let mut by_interval = BTreeMap::<Duration, Vec<ItemIndex>>::new();
    for (index, item) in reporter.layout.items.iter().enumerate() {
        by_interval.entry(item.poll).or_default().push(index);
    }
    by_interval.entry(reporter.layout.fastest()).or_default();
    let start = Instant::now();
    let mut groups: Vec<_> = by_interval.into_iter().map(|(every, items)| Group { every, due: start, items }).collect();
    let mut check_at = start + CHECK_EVERY;
    loop {
        cycle(session, reporter, &mut groups).await?;
        if Instant::now() >= check_at {
            if reporter.table.raw().iter().any(|reading| reading.quality == Sample::MISFIT) {
                session.forget_types();
            }
            session.refresh_namespaces().await?;
            check_at = Instant::now() + CHECK_EVERY;
        }
        tokio::select! {
            error = session.channel.ended() => return Err(error),
            () = sleep_until(groups.iter().map(|group| group.due).chain([check_at]).min()) => {}
        }
    }
}

async fn cycle(session: &Session, reporter: &mut Reporter<'_>, groups: &mut [Group]) -> Result<(), Error> {
    let start = Instant::now();
    let due: Vec<&mut Group> = groups.iter_mut().filter(|group| group.due <= start).collect();
    if due.is_empty() {
        return Ok(());
    }
    let items: Vec<ItemIndex> = due.iter().flat_map(|group| &group.items).copied().collect();
    let samples = session.read(&reporter.layout.nodes(items.iter().copied())).await?;
    let (took, overruns) = (start.elapsed(), due.into_iter().map(|group| group.advance(start)).max().unwrap_or(0));
    reporter.status.connected(session);
    reporter.status.update(|health| {
        health.cycle_ms = Some(took.as_secs_f64() * 1000.0);
        health.overruns += u64::from(overruns);
    });
    reporter.report(items.into_iter().zip(samples.into_iter().map(|sample| sample.reading)).collect(), true).await;
    reporter.show_bad_tags(session);
    Ok(())
}
