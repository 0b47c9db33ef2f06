//! `[sources.X.events.NAME]`: what to ask a server for, and the document that each event becomes. No I/O.

use jiff::Timestamp;
use opcua::types::{
    AttributeId, ContentFilter, ContentFilterElement, EventFilter, ExtensionObject, FilterOperator, LiteralOperand,
    MonitoredItemCreateRequest, MonitoringMode, MonitoringParameters, NodeId, ObjectTypeId, QualifiedName, ReadValueId,
    SimpleAttributeOperand,
};

use crate::document::{Interchange, Origin};
use crate::message::new_uuid;
use crate::source::opcua::Events;
use crate::value::Value;

/// The client handle of the first subscription to events. Those of tags count from 1.
pub const FIRST_HANDLE: u32 = 1 << 31;
/// Events come in bursts, and a server grants what it can.
const LEAST_QUEUE: u32 = 1000;
/// Asked for before the fields of the document.
const OWN_FIELDS: [&str; 2] = ["EventType", "Time"];

/// A step of a path is in `namespace`, unless it names its own as in `2:Torque`.
fn select(path: &str, namespace: u16) -> SimpleAttributeOperand {
    let step = |step: &str| match step.split_once(':').and_then(|(index, name)| Some((index.parse().ok()?, name))) {
        Some((index, name)) => QualifiedName::new(index, name),
        None => QualifiedName::new(namespace, step),
    };
    // OPC 10000-4, 7.22.3: with this type, the path is looked for in each event whatever its type.
    SimpleAttributeOperand {
        type_definition_id: ObjectTypeId::BaseEventType.into(),
        browse_path: Some(path.split('/').map(step).collect()),
        attribute_id: AttributeId::Value as u32,
        ..Default::default()
    }
}

impl Events {
    /// A field is either the standard's or the type's own, so it is asked for in both namespaces.
    pub(super) fn request(
        &self,
        (node_id, kind): (NodeId, Option<NodeId>),
        handle: u32,
        queue_size: u32,
    ) -> MonitoredItemCreateRequest {
        let own = kind.as_ref().map_or(0, |kind| kind.namespace);
        let fields = self.fields.iter().flat_map(|(_, path)| [select(path, 0), select(path, own)]);
        let of_type = |kind: NodeId| ContentFilterElement {
            filter_operator: FilterOperator::OfType,
            filter_operands: Some(vec![ExtensionObject::from_message(LiteralOperand { value: kind.into() })]),
        };
        let filter = EventFilter {
            select_clauses: Some(OWN_FIELDS.map(|name| select(name, 0)).into_iter().chain(fields).collect()),
            where_clause: ContentFilter { elements: Some(Vec::from_iter(kind.map(of_type))) },
        };
        MonitoredItemCreateRequest {
            item_to_monitor: ReadValueId {
                node_id,
                attribute_id: AttributeId::EventNotifier as u32,
                ..Default::default()
            },
            monitoring_mode: MonitoringMode::Reporting,
            requested_parameters: MonitoringParameters {
                client_handle: handle,
                filter: ExtensionObject::from_message(filter),
                queue_size: queue_size.max(LEAST_QUEUE),
                discard_oldest: true,
                ..Default::default()
            },
        }
    }

    /// `values` answer [`Self::request`]. `None` for the event that tells of an overflow.
    pub(super) fn interchange(&self, values: &[Value], now: Timestamp, trusts_time: bool) -> Option<Interchange> {
        let value = |at: usize| values.get(at).filter(|value| **value != Value::Null);
        let overflow = NodeId::from(ObjectTypeId::EventQueueOverflowEventType).to_string();
        if value(0).is_some_and(|kind| kind.to_text() == overflow) {
            return None;
        }
        let time = if let (Some(Value::Time(time)), true) = (value(1), trusts_time) { *time } else { now };
        let field = |(at, (name, _)): (usize, &(std::sync::Arc<str>, String))| {
            let at = OWN_FIELDS.len() + 2 * at;
            (name.clone(), value(at).or(value(at + 1)).cloned().unwrap_or_default())
        };
        let document = Value::Struct(self.fields.iter().enumerate().map(field).collect());
        let (id, origin) = (new_uuid(now, &mut fastrand::Rng::new()), Origin::Event { name: self.name.clone() });
        Some(Interchange::new(id, origin, time, document.to_json().into()))
    }
}
