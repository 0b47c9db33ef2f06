//! The monitored items of a subscription's events: making them, asking for the active alarms, and handing
//! each event to the agent.

use std::ops::Range;

use jiff::Timestamp;
use opcua::types::{
    CallMethodRequest, CallRequest, CallResponse, EventFilterResult, MethodId, MonitoredItemCreateResult,
    MonitoringMode, ObjectId, ObjectTypeId, StatusCode,
};

use super::batch::may_overflow;
use super::events::{Clause, Kind, Selection, Target};
use super::monitor::Monitor;
use super::{Reporter, Topic};
use crate::source::opcua::error::status_name;
use crate::source::opcua::session::Session;
use crate::source::opcua::wire::{self, Definition, Sample};
use crate::source::opcua::{Error, Events};
use crate::source::tag::Timestamps;
use crate::source::{Handover, Report};
use crate::value::Value;

/// The client handles of these items. Those of tags count from 1.
pub const HANDLES: Range<u32> = 1 << 31..u32::MAX;
/// A filter this short is within any server's limit.
const CLAUSES_IN_A_TRIAL: usize = 16;
/// Refusals to list the active alarms that may pass. Any other comes from a server that has no alarms.
const TEMPORARY: [&str; 7] = [
    "BadOutOfMemory",
    "BadRefreshInProgress",
    "BadResourceUnavailable",
    "BadServerTooBusy",
    "BadTimeout",
    "BadTooManyOperations",
    "BadUserAccessDenied",
];

struct Item {
    selection: Selection,
    queue_size: u32,
    /// Its events since the server last had nothing more to send.
    in_batch: u32,
    /// Its events are known to follow the definitions of structures up to this revision.
    revision: u32,
}

pub struct EventItems {
    /// In the order of the settings. Each is the item, or the server's reason for refusing it.
    items: Vec<Result<Item, StatusCode>>,
    refresh_due: bool,
}

impl EventItems {
    pub fn new(count: usize) -> Self {
        Self { items: (0..count).map(|_| Err(StatusCode::BadWaitingForInitialData)).collect(), refresh_due: false }
    }

    /// Makes the items that are not made yet. Whatever the server refuses is tried again at the next call.
    pub async fn make(
        &mut self,
        monitor: &mut Monitor,
        session: &Session,
        reporter: &Reporter<'_>,
    ) -> Result<(), Error> {
        let mut problems = Vec::new();
        for ((item, events), handle) in self.items.iter_mut().zip(&reporter.layout.settings().events).zip(HANDLES) {
            if item.is_err() {
                *item = make_item(monitor, session, events, handle).await?;
                self.refresh_due |= item.is_ok();
            }
            problems.extend(problems_of(item, events));
        }
        if self.refresh_due {
            let status = refresh(session, monitor.subscription).await?;
            self.refresh_due = TEMPORARY.contains(&status_name(status));
            if status == StatusCode::BadUserAccessDenied {
                problems.push(
                    "this user may not call ConditionRefresh, so alarms that are already active do not arrive".into(),
                );
            }
        }
        reporter.status.set(Topic::Events, problems);
        Ok(())
    }

    /// Hands one event to the agent. `is_backlog` says that it may have waited on the server.
    pub async fn take(&mut self, reporter: &mut Reporter<'_>, handle: u32, sample: Sample, is_backlog: bool) {
        let (index, settings) = ((handle - HANDLES.start) as usize, reporter.layout.settings());
        let (Some(Ok(item)), Value::Array(values)) = (self.items.get_mut(index), &sample.reading.value) else { return };
        let (events, mut values) = (&settings.events[index], values.clone());
        let name = &*events.name;

        // Not every server tells of an overflow, so a full queue counts as one.
        item.in_batch += 1;
        let kind = item.selection.kind(&values);
        if kind == Kind::Overflow || item.in_batch == item.queue_size && may_overflow(item.queue_size, is_backlog) {
            // An alarm that was dropped may still be active. But a refresh that overflows would do so again.
            self.refresh_due |= is_backlog;
            reporter.alarms.cancel_refresh(name);
            reporter
                .status
                .gap(&format!("the server's queue for the events `{name}` was full, and may have overflowed"));
        }
        match kind {
            Kind::Ordinary => {}
            Kind::Overflow => return,
            Kind::RefreshRequired => return self.refresh_due = true,
            Kind::RefreshStart => return reporter.alarms.begin_refresh(name),
            Kind::RefreshEnd => {
                let notes = reporter.alarms.end_refresh(name);
                return reporter.link.report(Report::Documents(Handover::Notes(notes))).await;
            }
        }

        let mut notes = Vec::new();
        if let Some(alarm) = item.selection.alarm(&values) {
            let Some(note) = reporter.alarms.take(name, alarm) else { return };
            notes.push(note);
        }
        let is_decoded = match sample.definition {
            Definition::NotNeeded => true,
            Definition::Missing => false,
            // An event that waited may be older than a new definition of its structure.
            Definition::Revision(revision) if is_backlog => revision <= item.revision,
            Definition::Revision(revision) => {
                item.revision = item.revision.max(revision);
                true
            }
        };
        if !is_decoded {
            values = values.iter().map(without_structures).collect();
            reporter
                .status
                .gap(&format!("a structure in one of the events `{name}` could not be decoded, and is null"));
        }
        let trusts_time = settings.shared.timestamps == Timestamps::Source;
        let interchange = item.selection.interchange(events, &values, Timestamp::now(), trusts_time);
        reporter.link.report(Report::Documents(Handover::Interchange(interchange.into(), notes))).await;
    }

    /// The server has nothing more to send.
    pub fn end_batch(&mut self) {
        self.items.iter_mut().flatten().for_each(|item| item.in_batch = 0);
    }
}

fn without_structures(value: &Value) -> Value {
    match value {
        Value::Struct(_) => Value::Null,
        Value::Array(items) => Value::Array(items.iter().map(without_structures).collect()),
        value => value.clone(),
    }
}

fn problems_of(item: &Result<Item, StatusCode>, events: &Events) -> Vec<String> {
    let Events { name, node, queue_size: asked, .. } = events;
    let item = match item {
        Ok(item) => item,
        Err(status) => {
            let status = status_name(*status);
            return vec![format!(
                "the events `{name}` of {node} are refused: {status}. Check `node`, `type` and `fields`"
            )];
        }
    };
    let lacking = item.selection.lacking(events).map(|path| {
        format!("the server knows no field `{path}`, so it is always null in the events `{name}`. Check `fields`")
    });
    let granted = item.queue_size;
    let short_queue = (1..*asked).contains(&granted).then(|| {
        format!(
            "the server queues {granted} of the events `{name}`, not {asked}, so it bridges less of an outage. \
             Set their `queue_size` to match"
        )
    });
    lacking.chain(short_queue).collect()
}

/// Some servers refuse a whole filter over one clause. It is then asked for again without such clauses.
async fn make_item(
    monitor: &mut Monitor,
    session: &Session,
    events: &Events,
    handle: u32,
) -> Result<Result<Item, StatusCode>, Error> {
    let namespaces = session.namespaces();
    let kind = events.kind.as_ref().map_or(Some(None), |kind| monitor.resolve(kind, &namespaces).map(Some));
    let Some((node, kind)) = monitor.resolve(&events.node, &namespaces).zip(kind) else {
        return Ok(Err(StatusCode::BadNodeIdUnknown));
    };
    let namespace = kind.as_ref().map_or(0, |kind| kind.namespace);
    let target = Target { node, kind, handle, queue_size: events.queue_size };

    let mut selection = Selection::new(events, namespace, &[]);
    let mut result = monitor.create_one(session, target.request(&selection.clauses, MonitoringMode::Reporting)).await?;
    if result.status_code.is_bad() {
        let mut refused = refused_clauses(&result, &selection.clauses);
        if refused.is_empty() && selection.clauses.len() > CLAUSES_IN_A_TRIAL {
            refused = try_in_parts(monitor, session, &target, &selection.clauses).await?;
        }
        if !refused.is_empty() {
            selection = Selection::new(events, namespace, &refused);
            result = monitor.create_one(session, target.request(&selection.clauses, MonitoringMode::Reporting)).await?;
        }
    }
    let item = Item { selection, queue_size: result.revised_queue_size, in_batch: 0, revision: session.revision() };
    Ok(if result.status_code.is_bad() { Err(result.status_code) } else { Ok(item) })
}

/// Finds the refused clauses of a filter that is too long for the server to look at.
async fn try_in_parts(
    monitor: &mut Monitor,
    session: &Session,
    target: &Target,
    clauses: &[Clause],
) -> Result<Vec<Clause>, Error> {
    let mut refused = Vec::new();
    for part in clauses.chunks(CLAUSES_IN_A_TRIAL) {
        let result = monitor.create_one(session, target.request(part, MonitoringMode::Disabled)).await?;
        refused.extend(refused_clauses(&result, part));
        if !result.status_code.is_bad() {
            monitor.delete(session, &[result.monitored_item_id]).await?;
        }
    }
    Ok(refused)
}

fn refused_clauses(result: &MonitoredItemCreateResult, clauses: &[Clause]) -> Vec<Clause> {
    let body = wire::unwrap(&result.filter_result, ObjectId::EventFilterResult_Encoding_DefaultBinary);
    let details = body.and_then(|body| wire::parse::<EventFilterResult>(body).ok());
    let statuses = details.and_then(|details| details.select_clause_results).unwrap_or_default();
    clauses.iter().zip(statuses).filter(|(_, status)| status.is_bad()).map(|(clause, _)| clause.clone()).collect()
}

/// Asks the server to send the events of its active alarms again.
async fn refresh(session: &Session, subscription: u32) -> Result<StatusCode, Error> {
    let method = CallMethodRequest {
        object_id: ObjectTypeId::ConditionType.into(),
        method_id: MethodId::ConditionType_ConditionRefresh.into(),
        input_arguments: Some(vec![subscription.into()]),
    };
    let request = CallRequest { request_header: session.header(), methods_to_call: Some(vec![method]) };
    match session.call::<CallResponse>(request).await {
        Err(Error::Fault(status)) => Ok(status),
        answer => {
            Ok(answer?.results.into_iter().flatten().next().map_or(StatusCode::BadUnknownResponse, |it| it.status_code))
        }
    }
}
