//! Writes a value to a node, in the data type that the node was just seen to have.

use opcua::types::Variant;

use super::explain_quality;
use crate::source::opcua::session::Session;
use crate::source::opcua::{Error, Node, Tag};
use crate::source::poll::{Capacity, WriteError, Written};
use crate::value::Value;

/// The number of a built-in type (OPC 10000-6, 5.1.2).
pub type Builtin = u8;

const NO_VALUE: Builtin = 0;
const BOOLEAN: Builtin = 1;
const SBYTE: Builtin = 2;
const BYTE: Builtin = 3;

/// `None` if that type cannot hold the value exactly.
fn variant(builtin: Builtin, value: &Value) -> Option<Variant> {
    Some(match (builtin, value) {
        (BOOLEAN, Value::Bool(value)) => (*value).into(),
        (SBYTE, Value::Int(value)) => i8::try_from(*value).ok()?.into(),
        (BYTE, Value::Int(value)) => u8::try_from(*value).ok()?.into(),
        (4, Value::Int(value)) => i16::try_from(*value).ok()?.into(),
        (5, Value::Int(value)) => u16::try_from(*value).ok()?.into(),
        (6, Value::Int(value)) => i32::try_from(*value).ok()?.into(),
        (7, Value::Int(value)) => u32::try_from(*value).ok()?.into(),
        (8, Value::Int(value)) => i64::try_from(*value).ok()?.into(),
        (9, Value::Int(value)) => u64::try_from(*value).ok()?.into(),
        (10, Value::Int(value)) => f32::from(i16::try_from(*value).ok()?).into(),
        (10, Value::F32(value)) => (*value).into(),
        (11, Value::Int(value)) => f64::from(i32::try_from(*value).ok()?).into(),
        (11, Value::Float(value)) => (*value).into(),
        (12, Value::Text(value)) => (&**value).into(),
        _ => return None,
    })
}

/// `seen` is the node's type, if the last request has shown it.
pub async fn write(session: &Session, tag: &Tag, seen: Option<Builtin>, what: Written<'_>) -> Result<(), WriteError> {
    let Tag { node, common } = tag;
    if let Some(reason) = Tag::unwritable(common) {
        return Err(WriteError::Unfit(reason));
    }
    let builtin = match seen {
        Some(builtin) => builtin,
        None => read_type(session, node).await?,
    };
    let value = what.value(match builtin {
        BOOLEAN => Capacity::Bit,
        SBYTE | BYTE => Capacity::Byte,
        _ => Capacity::Word,
    });
    let Some(value) = variant(builtin, &value) else {
        return Err(WriteError::Unfit(format!("the data type of {node} cannot hold {}", value.to_json())));
    };
    let Some(id) = node.resolve(&session.namespaces()) else {
        return Err(WriteError::NotSent(format!("the namespace of {node} is gone")));
    };
    session.write(id, value).await.map_err(|error| match error {
        Error::Fault(_) => WriteError::Refused(format!("{error}; check that this user may write {node}")),
        _ => WriteError::Unanswered(error.to_string()),
    })
}

async fn read_type(session: &Session, node: &Node) -> Result<Builtin, WriteError> {
    let not_sent = |error: Error| WriteError::NotSent(error.to_string());
    let sample = session.read(&[node]).await.map_err(not_sent)?.remove(0);
    let namespaces = session.namespaces();
    let builtin = match node.resolve(&namespaces) {
        // A node that was never written has no value to show its type.
        Some(id) if sample.builtin == NO_VALUE => session.declared_builtin(&id).await.map_err(not_sent)?,
        Some(_) => Some(sample.builtin),
        None => None,
    };
    builtin.ok_or_else(|| WriteError::NotSent(explain_quality(sample.reading.quality, node, &namespaces)))
}
