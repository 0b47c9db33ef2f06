//! The monitored items of a subscription's tags: making them, and trying the broken ones again.

use std::collections::BTreeSet;
use std::time::Duration;

use opcua::types::{
    DataChangeFilter, DataChangeTrigger, ExtensionObject, MonitoredItemCreateRequest, MonitoredItemCreateResult,
    MonitoringMode, MonitoringParameters, NodeId, VariableId,
};

use super::batch::Arrival;
use super::monitor::Monitor;
use super::terms::{interval, is_longer, milliseconds};
use super::{Change, ItemIndex, Layout, Reporter, Topic};
use crate::source::opcua::Error;
use crate::source::opcua::error::status_name;
use crate::source::opcua::session::{Session, value_of};
use crate::source::opcua::wire::{Definition, Sample};
use crate::value::{Quality, Reading};

/// The client handle of the server's NamespaceArray. An item's handle is its index plus one.
const NAMESPACES: u32 = u32::MAX;

/// Bounds the memory that requests take while they are built.
const MADE_AT_ONCE: usize = 2000;

#[derive(Clone, Copy)]
struct Monitored {
    id: u32,
    queue_size: u32,
    /// Its values are known to follow the definitions of structures up to this revision.
    revision: u32,
}

pub struct Items {
    monitored: Vec<Option<Monitored>>,
    /// To be tried again.
    broken: BTreeSet<ItemIndex>,
    /// The shortest that the server samples at.
    pub sampling: Duration,
    /// The first item that is sampled more slowly than was asked, and the first with a shorter queue.
    slow_sampling: Option<String>,
    short_queue: Option<String>,
}

fn request(node: NodeId, client_handle: u32, sampling: Duration, queue_size: u32) -> MonitoredItemCreateRequest {
    MonitoredItemCreateRequest {
        item_to_monitor: value_of(node),
        monitoring_mode: MonitoringMode::Reporting,
        requested_parameters: MonitoringParameters {
            client_handle,
            sampling_interval: milliseconds(sampling),
            queue_size,
            discard_oldest: true,
            ..Default::default()
        },
    }
}

impl Items {
    pub fn new(layout: &Layout) -> Self {
        let (monitored, broken) = (vec![None; layout.items.len()], BTreeSet::new());
        Self { monitored, broken, sampling: Duration::MAX, slow_sampling: None, short_queue: None }
    }

    /// Returns a bad reading for each item that could not be made.
    pub async fn make_all(
        &mut self,
        monitor: &mut Monitor,
        session: &Session,
        reporter: &Reporter<'_>,
    ) -> Result<Vec<Change>, Error> {
        let mut failed = Vec::new();
        for first in (0..self.monitored.len()).step_by(MADE_AT_ONCE) {
            let items = first..self.monitored.len().min(first + MADE_AT_ONCE);
            failed.append(&mut self.make(monitor, session, reporter, items.collect()).await?);
        }
        Ok(failed)
    }

    /// Whether they took several requests, so that their first values are of different moments.
    pub fn were_made_in_parts(&self, session: &Session) -> bool {
        self.monitored.len() > MADE_AT_ONCE.min(session.monitor_limit.most())
    }

    /// Has the server report a change of its namespaces along with the values that it affects.
    pub async fn watch_namespaces(monitor: &mut Monitor, session: &Session, layout: &Layout<'_>) -> Result<(), Error> {
        if monitor.depends_on_namespaces() {
            let watch = request(VariableId::Server_NamespaceArray.into(), NAMESPACES, layout.fastest(), 1);
            monitor.create_one(session, watch).await?;
        }
        Ok(())
    }

    async fn make(
        &mut self,
        monitor: &mut Monitor,
        session: &Session,
        reporter: &Reporter<'_>,
        items: Vec<ItemIndex>,
    ) -> Result<Vec<Change>, Error> {
        let (layout, namespaces, revision) = (reporter.layout, session.namespaces(), session.revision());
        let (mut failed, mut asked, mut requests) = (Vec::new(), Vec::new(), Vec::new());
        for index in items {
            let item = &layout.items[index];
            let Some(id) = monitor.resolve(item.node, &namespaces) else {
                failed.push((index, Reading::bad(Session::NO_NAMESPACE)));
                continue;
            };
            let mut request = request(id, index as u32 + 1, item.poll, layout.settings().queue_size);
            if item.each_write {
                let filter =
                    DataChangeFilter { trigger: DataChangeTrigger::StatusValueTimestamp, ..Default::default() };
                request.requested_parameters.filter = ExtensionObject::from_message(filter);
            }
            asked.push(index);
            requests.push(request);
        }
        for (index, result) in asked.into_iter().zip(monitor.create(session, &requests).await?) {
            if result.status_code.is_bad() {
                failed.push((index, Reading::bad(Quality::Bad(status_name(result.status_code)))));
            } else {
                self.made(layout, index, &result, revision);
            }
        }
        self.broken.extend(failed.iter().map(|(index, _)| index));
        reporter.status.set(Topic::ItemTerms, self.slow_sampling.iter().chain(&self.short_queue).cloned().collect());
        Ok(failed)
    }

    fn made(&mut self, layout: &Layout, index: ItemIndex, result: &MonitoredItemCreateResult, revision: u32) {
        let (item, queue_size) = (&layout.items[index], result.revised_queue_size);
        let sampling = Some(interval(result.revised_sampling_interval)).filter(|revised| !revised.is_zero());
        let sampling = sampling.unwrap_or(item.poll);
        self.monitored[index] = Some(Monitored { id: result.monitored_item_id, queue_size, revision });
        self.broken.remove(&index);
        self.sampling = self.sampling.min(sampling);
        if is_longer(sampling, item.poll) {
            self.slow_sampling.get_or_insert_with(|| {
                let (node, asked) = (item.node, item.poll);
                format!("the server samples {node} every {sampling:?}, not {asked:?}, so shorter pulses are missed. Set `poll` to match")
            });
        }
        if queue_size < layout.settings().queue_size {
            self.short_queue.get_or_insert_with(|| {
                let (node, asked) = (item.node, layout.settings().queue_size);
                format!("the server queues {queue_size} values of {node}, not {asked}, so it bridges less of an outage. Set `queue_size` to match")
            });
        }
    }

    /// Looks at the broken items with a Read, which is safe to lose, and makes those anew that have changed.
    pub async fn retry(
        &mut self,
        monitor: &mut Monitor,
        session: &Session,
        reporter: &Reporter<'_>,
    ) -> Result<Vec<Change>, Error> {
        let raw = |index: &ItemIndex| reporter.table.raw_quality(*index);
        let samples = session.read(&reporter.layout.nodes(self.broken.iter().copied())).await?;
        let changed = self.broken.iter().zip(samples).filter(|(index, now)| now.reading.quality != raw(index));
        let items: Vec<ItemIndex> = changed.map(|(index, _)| *index).collect();
        let old: Vec<u32> = items.iter().filter_map(|index| Some(self.monitored[*index].take()?.id)).collect();
        monitor.delete(session, &old).await?;
        self.make(monitor, session, reporter, items).await
    }

    pub fn index_of(&self, handle: u32) -> Option<ItemIndex> {
        (handle as usize).checked_sub(1).filter(|index| *index < self.monitored.len())
    }

    /// Takes the samples of one message. If the namespaces have moved, none of them can be believed.
    pub fn take(
        &mut self,
        monitor: &Monitor,
        session: &Session,
        samples: Vec<(u32, Sample)>,
    ) -> Result<Vec<Arrival>, Error> {
        let mut arrivals = Vec::with_capacity(samples.len());
        for (handle, sample) in samples {
            if handle == NAMESPACES {
                session.take_namespaces(&sample.reading.value);
                monitor.check(session)?;
            }
            let Some(item) = self.index_of(handle) else { continue };
            let Some(monitored) = &mut self.monitored[item] else { continue };
            if sample.structure_changed {
                monitored.revision = session.revision();
            }
            // After a structure has been redefined, a queued value may still have the old form.
            let reading = match sample.definition {
                Definition::Missing => Reading::bad(Sample::UNDEFINED),
                Definition::Revision(revision) if revision > monitored.revision => Reading::bad(Sample::UNDEFINED),
                _ => sample.reading,
            };
            match reading.quality {
                Quality::Bad("BadNodeIdUnknown") | Sample::MISFIT | Sample::UNDEFINED => self.broken.insert(item),
                _ => self.broken.remove(&item),
            };
            arrivals.push(Arrival {
                item,
                reading,
                sampled: sample.sampled,
                overflow: sample.overflow,
                queue_size: monitored.queue_size,
            });
        }
        Ok(arrivals)
    }

    /// Why values of this item may be missing.
    pub fn explain_overflow(&self, layout: &Layout, item: ItemIndex) -> String {
        let node = layout.items[item].node;
        if self.monitored[item].is_some_and(|monitored| monitored.queue_size <= 1) {
            format!("the server keeps only the newest value of {node} while the agent is away. Use a handshake")
        } else {
            format!(
                "the server's queue for {node} was full, and may have overflowed. Raise `queue_size`, or use a handshake"
            )
        }
    }
}
