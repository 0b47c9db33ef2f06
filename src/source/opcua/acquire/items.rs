//! The monitored items of a subscription: making them, trying the missing ones again, and noticing when
//! they stand for other nodes than they should.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use opcua::types::{
    CreateMonitoredItemsRequest, CreateMonitoredItemsResponse, DeleteMonitoredItemsRequest,
    DeleteMonitoredItemsResponse, MonitoredItemCreateRequest, MonitoredItemCreateResult, MonitoringMode,
    MonitoringParameters, NodeId, StatusCode, TimestampsToReturn, VariableId,
};

use super::events::FIRST_HANDLE;
use super::{Change, ItemIndex, Layout, Reporter, Topic};
use crate::source::opcua::error::{status_name, unless_fault};
use crate::source::opcua::session::{Session, value_of};
use crate::source::opcua::wire::Sample;
use crate::source::opcua::{Error, Node};
use crate::value::{Quality, Reading};

/// The client handle of the server's NamespaceArray. An item's handle is its index plus one.
const NAMESPACES: u32 = u32::MAX;

/// Bounds the memory that requests take while they are built.
const MADE_AT_ONCE: usize = 2000;

#[derive(Clone, Copy)]
struct Monitored {
    id: u32,
    queue_size: u32,
}

pub struct Items {
    subscription: u32,
    monitored: Vec<Option<Monitored>>,
    /// To be tried again.
    broken: BTreeSet<ItemIndex>,
    /// The subscriptions to events that are yet to be made.
    unmade_events: Vec<usize>,
    /// The index that each URI had when its items were made.
    namespaces: BTreeMap<Arc<str>, u16>,
    /// The shortest that the server samples at.
    pub sampling: Duration,
    /// What the server granted less of than was asked, by the kind of thing.
    revised: BTreeMap<&'static str, String>,
    /// A request to make items went unanswered, so the server may send values twice.
    pub in_doubt: bool,
}

pub fn milliseconds(interval: Duration) -> f64 {
    interval.as_secs_f64() * 1000.0
}

/// A server's interval, made safe to add to the clock.
pub fn interval(milliseconds: f64) -> Duration {
    Duration::from_micros((milliseconds.clamp(0.0, 1e10) * 1000.0) as u64)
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
    pub fn new(subscription: u32, layout: &Layout) -> Self {
        Self {
            subscription,
            monitored: vec![None; layout.items.len()],
            broken: BTreeSet::new(),
            unmade_events: Vec::from_iter(0..layout.settings().events.len()),
            namespaces: BTreeMap::new(),
            sampling: Duration::MAX,
            revised: BTreeMap::new(),
            in_doubt: false,
        }
    }

    /// Returns a bad reading for each item that could not be made.
    pub async fn make_all(&mut self, session: &Session, reporter: &Reporter<'_>) -> Result<Vec<Change>, Error> {
        let mut failed = Vec::new();
        for first in (0..self.monitored.len()).step_by(MADE_AT_ONCE) {
            let items = first..self.monitored.len().min(first + MADE_AT_ONCE);
            failed.append(&mut self.make(session, reporter, items.collect()).await?);
        }
        self.make_events(session, reporter).await?;
        if !self.namespaces.is_empty() {
            let watch = request(VariableId::Server_NamespaceArray.into(), NAMESPACES, reporter.layout.fastest(), 1);
            unless_fault(self.create(session, &[watch]).await)?;
        }
        Ok(failed)
    }

    async fn make(
        &mut self,
        session: &Session,
        reporter: &Reporter<'_>,
        items: Vec<ItemIndex>,
    ) -> Result<Vec<Change>, Error> {
        let (layout, namespaces) = (reporter.layout, session.namespaces());
        let (mut failed, mut asked, mut requests) = (Vec::new(), Vec::new(), Vec::new());
        for index in items {
            let item = &layout.items[index];
            let Some(id) = self.resolve(item.node, &namespaces) else {
                failed.push((index, Reading::bad(Session::NO_NAMESPACE)));
                continue;
            };
            asked.push(index);
            requests.push(request(id, index as u32 + 1, item.poll, layout.settings().queue_size));
        }
        self.in_doubt = true;
        let results = session.monitor_limit.split(&requests, |part| self.create(session, part)).await?;
        self.in_doubt = false;
        for (index, result) in asked.into_iter().zip(results) {
            if result.status_code.is_bad() {
                failed.push((index, Reading::bad(Quality::Bad(status_name(result.status_code)))));
            } else {
                self.made(layout, index, &result);
            }
        }
        self.broken.extend(failed.iter().map(|(index, _)| index));
        reporter.status.set(Topic::Revised, self.revised.values().cloned().collect());
        Ok(failed)
    }

    /// Notes the index that its namespace has now.
    fn resolve(&mut self, node: &Node, namespaces: &[Arc<str>]) -> Option<NodeId> {
        let id = node.resolve(namespaces)?;
        if let Some(uri) = node.namespace_uri() {
            self.namespaces.entry(uri.clone()).or_insert(id.namespace);
        }
        Some(id)
    }

    /// Those that the server refuses are tried again at the next call.
    pub async fn make_events(&mut self, session: &Session, reporter: &Reporter<'_>) -> Result<(), Error> {
        let (settings, namespaces, mut problems) = (reporter.layout.settings(), session.namespaces(), Vec::new());
        for index in self.unmade_events.clone() {
            let events = &settings.events[index];
            let kind = events.kind.as_ref().map_or(Some(None), |kind| self.resolve(kind, &namespaces).map(Some));
            let mut status = StatusCode::BadNodeIdUnknown;
            if let Some(nodes) = self.resolve(&events.node, &namespaces).zip(kind) {
                let request = events.request(nodes, FIRST_HANDLE + index as u32, settings.queue_size);
                self.in_doubt = true;
                let results = unless_fault(self.create(session, &[request]).await)?;
                self.in_doubt = false;
                status = results.and_then(|mut all| all.pop()).map_or(StatusCode::BadNotSupported, |it| it.status_code);
            }
            if status.is_bad() {
                let (name, node, status) = (&events.name, &events.node, status_name(status));
                problems.push(format!(
                    "the events `{name}` of {node} are refused: {status}. Check `node`, `type` and `fields`"
                ));
            } else {
                self.unmade_events.retain(|unmade| *unmade != index);
            }
        }
        reporter.status.set(Topic::Events, problems);
        Ok(())
    }

    async fn create(
        &self,
        session: &Session,
        part: &[MonitoredItemCreateRequest],
    ) -> Result<Vec<MonitoredItemCreateResult>, Error> {
        let request = CreateMonitoredItemsRequest {
            request_header: session.header(),
            subscription_id: self.subscription,
            timestamps_to_return: TimestampsToReturn::Both,
            items_to_create: Some(part.into()),
        };
        match session.call::<CreateMonitoredItemsResponse>(request).await {
            // Some servers refuse the whole request, where others refuse each item.
            Err(Error::Fault(status_code @ StatusCode::BadTooManyMonitoredItems)) => {
                Ok(vec![MonitoredItemCreateResult { status_code, ..Default::default() }; part.len()])
            }
            answer => Ok(answer?.results.unwrap_or_default()),
        }
    }

    fn made(&mut self, layout: &Layout, index: ItemIndex, result: &MonitoredItemCreateResult) {
        let (item, queue_size) = (&layout.items[index], result.revised_queue_size);
        let sampling = Some(interval(result.revised_sampling_interval)).filter(|revised| !revised.is_zero());
        let sampling = sampling.unwrap_or(item.poll);
        self.monitored[index] = Some(Monitored { id: result.monitored_item_id, queue_size });
        self.broken.remove(&index);
        self.sampling = self.sampling.min(sampling);
        if sampling > item.poll.mul_f64(1.01) {
            self.revised.entry("sampling").or_insert_with(|| {
                let (node, asked) = (item.node, item.poll);
                format!("the server samples {node} every {sampling:?}, not {asked:?}, so shorter pulses are missed. Set `poll` to match")
            });
        }
        if queue_size < layout.settings().queue_size {
            self.revised.entry("queue").or_insert_with(|| {
                let (node, asked) = (item.node, layout.settings().queue_size);
                format!("the server queues {queue_size} values of {node}, not {asked}, so it bridges less of an outage. Set `queue_size` to match")
            });
        }
    }

    pub fn note_revised(&mut self, kind: &'static str, line: String) {
        self.revised.insert(kind, line);
    }

    /// Looks at the broken items with a Read, which is safe to lose, and makes those anew that have changed.
    pub async fn retry(&mut self, session: &Session, reporter: &Reporter<'_>) -> Result<Vec<Change>, Error> {
        let raw = |index: &ItemIndex| reporter.table.raw_quality(*index);
        if self.broken.iter().any(|index| raw(index) == Sample::MISFIT) {
            session.forget_types();
        }
        let samples = session.read(&reporter.layout.nodes(self.broken.iter().copied())).await?;
        let changed = self.broken.iter().zip(samples).filter(|(index, now)| now.reading.quality != raw(index));
        let items: Vec<ItemIndex> = changed.map(|(index, _)| *index).collect();
        let old: Vec<u32> = items.iter().filter_map(|index| Some(self.monitored[*index].take()?.id)).collect();
        self.in_doubt = !old.is_empty();
        unless_fault(session.monitor_limit.split(&old, |part| self.delete(session, part)).await)?;
        self.make(session, reporter, items).await
    }

    async fn delete(&self, session: &Session, ids: &[u32]) -> Result<Vec<StatusCode>, Error> {
        let request = DeleteMonitoredItemsRequest {
            request_header: session.header(),
            subscription_id: self.subscription,
            monitored_item_ids: Some(ids.into()),
        };
        Ok(session.call::<DeleteMonitoredItemsResponse>(request).await?.results.unwrap_or_default())
    }

    pub fn check_namespaces(&self, session: &Session) -> Result<(), Error> {
        let now = session.namespaces();
        match self.namespaces.iter().find(|(uri, index)| now.get(usize::from(**index)) != Some(uri)) {
            Some((uri, _)) => Err(Error::Outdated(format!("the namespace {uri} has moved"))),
            None => Ok(()),
        }
    }

    pub fn index_of(&self, handle: u32) -> Option<ItemIndex> {
        (handle as usize).checked_sub(1).filter(|index| *index < self.monitored.len())
    }

    /// Takes the samples of one message. If the namespaces have moved, none of them can be believed.
    pub fn take(
        &mut self,
        session: &Session,
        reporter: &Reporter,
        samples: Vec<(u32, Sample)>,
    ) -> Result<Vec<Change>, Error> {
        let (mut changes, mut counts, mut overflowed) = (Vec::with_capacity(samples.len()), HashMap::new(), None);
        for (handle, Sample { reading, overflow, .. }) in samples {
            if handle == NAMESPACES {
                session.take_namespaces(&reading.value);
                self.check_namespaces(session)?;
            }
            let Some(index) = self.index_of(handle) else { continue };
            let Some(monitored) = self.monitored[index] else { continue };
            let count: &mut u32 = counts.entry(index).or_default();
            *count += 1;
            // Not every server sets the overflow bit, so a full queue counts too.
            if overflow || (*count > 1 && *count == monitored.queue_size) {
                overflowed = overflowed.or(Some(index));
            }
            match reading.quality {
                Quality::Bad("BadNodeIdUnknown") | Sample::MISFIT => self.broken.insert(index),
                _ => self.broken.remove(&index),
            };
            changes.push((index, reading));
        }
        if let Some(index) = overflowed {
            let node = reporter.layout.items[index].node;
            reporter
                .status
                .gap(&format!("the server's queue for {node} overflowed. Raise `queue_size`, or use a handshake"));
        }
        Ok(changes)
    }
}
