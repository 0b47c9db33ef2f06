//! `[sources.X.events.NAME]`: what to ask a server for, and the document that each event becomes. No I/O.

use jiff::Timestamp;
use opcua::types::{
    AttributeId, ContentFilter, ContentFilterElement, EventFilter, ExtensionObject, FilterOperator, LiteralOperand,
    MonitoredItemCreateRequest, MonitoringMode, MonitoringParameters, NodeId, ObjectTypeId, QualifiedName, ReadValueId,
    SimpleAttributeOperand,
};

use super::alarms::Alarm;
use crate::document::{Interchange, Origin};
use crate::message::new_uuid;
use crate::source::opcua::Events;
use crate::value::Value;

/// One field of an event, as a filter names it.
pub type Clause = SimpleAttributeOperand;

/// A step of a path is in `namespace`, unless it names its own as in `2:Torque`.
fn clause(path: &str, namespace: u16) -> Clause {
    let step = |step: &str| match step.split_once(':').and_then(|(index, name)| Some((index.parse().ok()?, name))) {
        Some((index, name)) => QualifiedName::new(index, name),
        None => QualifiedName::new(namespace, step),
    };
    // OPC 10000-4, 7.22.3: with this type, the path is looked for in each event whatever its type.
    Clause {
        type_definition_id: ObjectTypeId::BaseEventType.into(),
        browse_path: Some(path.split('/').map(step).collect()),
        attribute_id: AttributeId::Value as u32,
        ..Default::default()
    }
}

/// The node of the condition that an event tells of (OPC 10000-9, 5.5.2).
fn condition_id() -> Clause {
    Clause {
        type_definition_id: ObjectTypeId::ConditionType.into(),
        browse_path: Some(Vec::new()),
        attribute_id: AttributeId::NodeId as u32,
        ..Default::default()
    }
}

/// The fields that the agent reads for itself. The last three and the condition's node tell alarms apart.
const OWN_FIELDS: [&str; 7] = ["EventType", "Time", "EventId", "Retain", "SourceName", "ConditionName", "BranchId"];

/// What an event is, by its type.
#[derive(Debug, PartialEq)]
pub enum Kind {
    Ordinary,
    /// The server has dropped events.
    Overflow,
    RefreshStart,
    RefreshEnd,
    /// The server may have missed changes of its own alarms.
    RefreshRequired,
}

/// The clauses of one filter, and where each field is among the values that answer them.
pub struct Selection {
    pub clauses: Vec<Clause>,
    own: Vec<Option<usize>>,
    /// A field is either the standard's or the type's own, so it is asked for in both namespaces.
    fields: Vec<[Option<usize>; 2]>,
}

impl Selection {
    /// `namespace` is that of the event type. The clauses in `refused` are left out.
    pub fn new(events: &Events, namespace: u16, refused: &[Clause]) -> Self {
        let mut clauses = Vec::new();
        let mut position = |clause: Clause| {
            if !refused.contains(&clause) && !clauses.contains(&clause) {
                clauses.push(clause.clone());
            }
            clauses.iter().position(|known| *known == clause)
        };
        let own =
            OWN_FIELDS.map(|name| clause(name, 0)).into_iter().chain([condition_id()]).map(&mut position).collect();
        let fields =
            events.fields.iter().map(|(_, path)| [0, namespace].map(|it| position(clause(path, it)))).collect();
        Self { clauses, own, fields }
    }

    /// The paths of the fields that the server has refused in both namespaces.
    pub fn lacking<'a>(&self, events: &'a Events) -> impl Iterator<Item = &'a str> {
        let fields = events.fields.iter().zip(&self.fields);
        fields.filter(|(_, positions)| **positions == [None; 2]).map(|((_, path), _)| path.as_str())
    }

    fn own<'a>(&self, values: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        self.own.iter().map(|position| value_at(values, *position).unwrap_or(&Value::Null))
    }

    pub fn kind(&self, values: &[Value]) -> Kind {
        let kinds = [
            (ObjectTypeId::EventQueueOverflowEventType, Kind::Overflow),
            (ObjectTypeId::RefreshStartEventType, Kind::RefreshStart),
            (ObjectTypeId::RefreshEndEventType, Kind::RefreshEnd),
            (ObjectTypeId::RefreshRequiredEventType, Kind::RefreshRequired),
        ];
        let Some(Value::Text(id)) = self.own(values).next() else { return Kind::Ordinary };
        let found = kinds.into_iter().find(|(known, _)| NodeId::from(*known).to_string() == **id);
        found.map_or(Kind::Ordinary, |(_, kind)| kind)
    }

    /// `None` for an event that is not about a condition.
    pub fn alarm(&self, values: &[Value]) -> Option<Alarm> {
        let mut own = self.own(values).skip(2);
        let (Value::Bytes(event_id), Value::Bool(retained)) = (own.next()?, own.next()?) else { return None };
        let identity = Value::Array(own.cloned().collect()).to_json();
        Some(Alarm { identity, event_id: event_id.to_vec(), time: self.time(values), retained: *retained })
    }

    fn time(&self, values: &[Value]) -> Option<Timestamp> {
        if let Some(Value::Time(time)) = self.own(values).nth(1) { Some(*time) } else { None }
    }

    pub fn interchange(&self, events: &Events, values: &[Value], now: Timestamp, trusts_time: bool) -> Interchange {
        let time = self.time(values).filter(|_| trusts_time).unwrap_or(now);
        let value = |positions: &[Option<usize>; 2]| positions.iter().find_map(|position| value_at(values, *position));
        let fields = events.fields.iter().zip(&self.fields);
        let fields = fields.map(|((name, _), positions)| (name.clone(), value(positions).cloned().unwrap_or_default()));
        let (id, origin) = (new_uuid(now, &mut fastrand::Rng::new()), Origin::Event { name: events.name.clone() });
        Interchange::new(id, origin, time, Value::Struct(fields.collect()).to_json().into())
    }
}

fn value_at(values: &[Value], position: Option<usize>) -> Option<&Value> {
    values.get(position?).filter(|value| **value != Value::Null)
}

/// The object that notifies of some events, and the type that they are to have.
pub struct Target {
    pub node: NodeId,
    pub kind: Option<NodeId>,
    pub handle: u32,
    pub queue_size: u32,
}

impl Target {
    pub fn request(&self, clauses: &[Clause], monitoring_mode: MonitoringMode) -> MonitoredItemCreateRequest {
        let of_type = |kind: NodeId| ContentFilterElement {
            filter_operator: FilterOperator::OfType,
            filter_operands: Some(vec![ExtensionObject::from_message(LiteralOperand { value: kind.into() })]),
        };
        let filter = EventFilter {
            select_clauses: Some(clauses.into()),
            where_clause: ContentFilter { elements: Some(Vec::from_iter(self.kind.clone().map(of_type))) },
        };
        MonitoredItemCreateRequest {
            item_to_monitor: ReadValueId {
                node_id: self.node.clone(),
                attribute_id: AttributeId::EventNotifier as u32,
                ..Default::default()
            },
            monitoring_mode,
            requested_parameters: MonitoringParameters {
                client_handle: self.handle,
                filter: ExtensionObject::from_message(filter),
                queue_size: self.queue_size,
                discard_oldest: true,
                ..Default::default()
            },
        }
    }
}
