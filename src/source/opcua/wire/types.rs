//! What has been learnt of a server's data types.

use std::collections::HashMap;
use std::sync::Arc;

use opcua::types::{NodeId, StructureDefinition, StructureType};

#[derive(Debug, Default)]
pub struct Types {
    /// By the id of the data type.
    pub by_id: HashMap<NodeId, Type>,
    /// By the id of the encoding, which is what a value carries.
    pub by_encoding: HashMap<NodeId, Arc<Structure>>,
}

#[derive(Clone, Debug)]
pub enum Type {
    /// The number of a built-in type (OPC 10000-6, 5.1.2).
    Builtin(u8),
    Structure(Arc<Structure>),
}

impl Type {
    pub const INT32: u8 = 6;
    pub const EXTENSION_OBJECT: u8 = 22;
    pub const VARIANT: u8 = 24;

    /// How values of a standard type are encoded. Number, Integer and UInteger are abstract; 29 is Enumeration.
    pub fn builtin(id: &NodeId) -> Option<u8> {
        match id.as_u32().filter(|_| id.namespace == 0)? {
            number @ 1..=25 => Some(number as u8),
            26..=28 => Some(Self::VARIANT),
            29 => Some(Self::INT32),
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Structure {
    pub encoding: NodeId,
    pub kind: StructureType,
    pub fields: Vec<Field>,
}

#[derive(Debug, PartialEq)]
pub struct Field {
    pub name: Arc<str>,
    pub data_type: NodeId,
    /// The number of dimensions, or below 1 for a scalar.
    pub rank: i32,
    /// In the kinds "with subtyped values" this means that the field may hold a subtype.
    pub optional: bool,
}

impl From<StructureDefinition> for Structure {
    fn from(definition: StructureDefinition) -> Self {
        let fields = definition.fields.into_iter().flatten().map(|field| Field {
            name: field.name.as_ref().into(),
            data_type: field.data_type,
            rank: field.value_rank,
            optional: field.is_optional,
        });
        Self { encoding: definition.default_encoding_id, kind: definition.structure_type, fields: fields.collect() }
    }
}
