//! Asks the server what its structures look like (the DataTypeDefinition attribute), when one is first met.
//!
//! Only the types in use are read: a PLC may have thousands.

use std::collections::{HashMap, HashSet};
use std::slice::from_ref;
use std::sync::Arc;

use opcua::types::{AttributeId, NodeId, ObjectId, ReferenceTypeId, StructureDefinition, Variant};

use super::Session;
use crate::source::opcua::Error;
use crate::source::opcua::error::unless_fault;
use crate::source::opcua::wire::{self, Decoded, Sample, Structure, Type, Types};
use crate::system::lock;

/// Bounds on a type system that is endless or circular.
const MOST_TYPES: usize = 2000;
const MOST_SUPERTYPES: usize = 32;
const MOST_ROUNDS: usize = 8;

impl Session {
    /// Decodes `body`, learning the structures in it. `variable` gives the node that a key stands for.
    pub async fn decode(
        &self,
        body: &[u8],
        decode: fn(&[u8], &Types) -> Result<Decoded, Error>,
        variable: impl Fn(u32) -> Option<NodeId>,
    ) -> Result<Vec<(u32, Sample)>, Error> {
        let mut decoded = decode(body, &lock(&self.types))?;
        // A structure may hold others whose types show only once it is decoded.
        for _ in 0..MOST_ROUNDS {
            if decoded.unknown.is_empty() {
                break;
            }
            let mut asked = HashSet::new();
            for (key, encoding) in decoded.unknown.into_iter().filter(|(_, encoding)| asked.insert(encoding.clone())) {
                let structure = unless_fault(self.learn(&encoding, variable(key)).await)?.flatten();
                lock(&self.types).by_encoding.insert(encoding, structure);
            }
            decoded = decode(body, &lock(&self.types))?;
        }
        Ok(decoded.samples)
    }

    /// Not every server links an encoding back to its type, so the variable's own type is the second try.
    async fn learn(&self, encoding: &NodeId, variable: Option<NodeId>) -> Result<Option<Arc<Structure>>, Error> {
        let linked = self.source_of(encoding, ReferenceTypeId::HasEncoding).await?;
        let id = match (&linked, variable) {
            (None, Some(variable)) => self.data_type_of(&variable).await?,
            _ => linked.clone(),
        };
        let Some(id) = id else { return Ok(None) };
        Ok(match self.learn_with_fields(id).await? {
            Some(Type::Structure(structure)) if linked.is_some() || structure.encoding == *encoding => Some(structure),
            _ => None,
        })
    }

    async fn data_type_of(&self, variable: &NodeId) -> Result<Option<NodeId>, Error> {
        Ok(match self.attribute(variable, AttributeId::DataType).await? {
            Variant::NodeId(id) => Some(*id),
            _ => None,
        })
    }

    /// The built-in type that a variable is declared to have.
    pub async fn declared_builtin(&self, variable: &NodeId) -> Result<Option<u8>, Error> {
        let Some(id) = self.data_type_of(variable).await? else { return Ok(None) };
        self.builtin_of(id).await
    }

    /// Keeps a type only together with all that its fields need.
    async fn learn_with_fields(&self, id: NodeId) -> Result<Option<Type>, Error> {
        let (mut wanted, mut learnt) = (vec![id.clone()], HashMap::new());
        while let Some(next) = wanted.pop() {
            if learnt.contains_key(&next) {
                continue;
            }
            let known = lock(&self.types).by_id.get(&next).cloned();
            let found = if known.is_some() { known } else { self.describe(&next).await? };
            let Some(found) = found.filter(|_| learnt.len() < MOST_TYPES) else { return Ok(None) };
            if let Type::Structure(structure) = &found {
                wanted.extend(structure.fields.iter().map(|field| field.data_type.clone()));
            }
            learnt.insert(next, found);
        }
        let found = learnt.get(&id).cloned();
        lock(&self.types).by_id.extend(learnt);
        Ok(found)
    }

    async fn describe(&self, id: &NodeId) -> Result<Option<Type>, Error> {
        let builtin = self.builtin_of(id.clone()).await?;
        if builtin != Some(Type::EXTENSION_OBJECT)
            || Type::builtin(id).is_some()
            || self.attribute(id, AttributeId::IsAbstract).await? == Variant::Boolean(true)
        {
            return Ok(builtin.map(Type::Builtin));
        }
        let Variant::ExtensionObject(object) = self.attribute(id, AttributeId::DataTypeDefinition).await? else {
            return Ok(None);
        };
        let body = wire::unwrap(&object, ObjectId::StructureDefinition_Encoding_DefaultBinary);
        let definition = body.and_then(|body| wire::parse::<StructureDefinition>(body).ok());
        Ok(definition.map(|definition| Type::Structure(Arc::new(definition.into()))))
    }

    async fn builtin_of(&self, mut id: NodeId) -> Result<Option<u8>, Error> {
        for _ in 0..MOST_SUPERTYPES {
            if let Some(builtin) = Type::builtin(&id) {
                return Ok(Some(builtin));
            }
            let Some(supertype) = self.source_of(&id, ReferenceTypeId::HasSubtype).await? else { break };
            id = supertype;
        }
        Ok(None)
    }

    async fn attribute(&self, id: &NodeId, attribute: AttributeId) -> Result<Variant, Error> {
        Ok(self.read_attribute(from_ref(id), attribute).await?.pop().unwrap_or_default())
    }
}
