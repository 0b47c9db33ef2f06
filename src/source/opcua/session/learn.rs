//! Asks the server what its structures look like (the DataTypeDefinition attribute).
//!
//! A download to the PLC can reorder a structure's fields and keep its ids, and the old definition then gives
//! values that look sound. So the definitions that an answer needs are read again after that answer has come.
//! Only the types in use are read: a PLC may have thousands.

use std::collections::{HashMap, HashSet};
use std::slice::from_ref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opcua::types::{AttributeId, DataValue, NodeId, ObjectId, ReferenceTypeId, StructureDefinition, Variant};

use super::{Definitions, Namespaces, Session};
use crate::source::opcua::Error;
use crate::source::opcua::error::{unless_absent, unless_fault};
use crate::source::opcua::wire::{self, Decoded, Definition, Sample, Structure, Type, Types};
use crate::system::lock;

/// Bounds on a type system that is endless or circular.
const MOST_TYPES: usize = 2000;
const MOST_SUPERTYPES: usize = 32;
const MOST_ROUNDS: usize = 8;
/// A server that is busy for a moment is asked once more after this long, since a queued value comes only once.
const SECOND_TRY_AFTER: Duration = Duration::from_millis(100);

/// What a session has learnt, without its connection.
pub struct LearntTypes {
    namespaces: Namespaces,
    definitions: Definitions,
}

impl Session {
    /// Decodes `body`, and says in each sample's `definition` how far its structures can be believed.
    /// `variable` gives the node that a key stands for.
    pub async fn decode(
        &self,
        body: &[u8],
        decode: fn(&[u8], &Types) -> Result<Decoded, Error>,
        variable: impl Fn(u32) -> Option<NodeId>,
    ) -> Result<Vec<(u32, Sample)>, Error> {
        // By encoding: whether the server has answered for it since `body` came.
        let mut answered = HashMap::new();
        let mut version = self.definitions_version();
        let mut decoded = decode(body, &lock(&self.definitions).types)?;
        // A structure may hold others whose types show only once it is decoded.
        for _ in 0..MOST_ROUNDS {
            let mut seen = HashSet::new();
            let new = decoded.encodings.iter().filter(|(_, id)| !answered.contains_key(id) && seen.insert(id));
            let new: Vec<_> = new.map(|(position, id)| (id.clone(), variable(decoded.samples[*position].0))).collect();
            if new.is_empty() {
                break;
            }
            let mut outcomes = self.bring_up_to_date(&new).await?;
            if outcomes.contains(&false) {
                tokio::time::sleep(SECOND_TRY_AFTER).await;
                outcomes = self.bring_up_to_date(&new).await?;
            }
            answered.extend(new.into_iter().map(|(encoding, _)| encoding).zip(outcomes));
            if version != self.definitions_version() {
                version = self.definitions_version();
                decoded = decode(body, &lock(&self.definitions).types)?;
            }
        }
        let definitions = lock(&self.definitions);
        for (position, encoding) in &decoded.encodings {
            let is_answered = answered.get(encoding) == Some(&true);
            let state = if is_answered { definitions.state_of(encoding) } else { Definition::Missing };
            let sample = &mut decoded.samples[*position].1;
            sample.definition = sample.definition.max(state);
        }
        Ok(decoded.samples)
    }

    /// Changes whenever the same bytes might decode differently.
    pub(super) fn definitions_version(&self) -> (u32, u64) {
        let definitions = lock(&self.definitions);
        (definitions.revision, definitions.learnt)
    }

    /// How often a definition has been found changed.
    pub fn revision(&self) -> u32 {
        lock(&self.definitions).revision
    }

    pub fn into_learnt_types(self) -> LearntTypes {
        LearntTypes { namespaces: self.namespaces(), definitions: std::mem::take(&mut lock(&self.definitions)) }
    }

    /// For a session that goes on with an earlier one's subscription, whose queued values may be of old forms.
    pub fn inherit(&self, LearntTypes { namespaces, mut definitions }: LearntTypes) {
        if !self.namespaces().starts_with(&namespaces) {
            definitions.forget();
        }
        *lock(&self.definitions) = definitions;
    }

    /// Each is an encoding, and a variable whose value has it. Says for each whether the server answered.
    async fn bring_up_to_date(&self, encodings: &[(NodeId, Option<NodeId>)]) -> Result<Vec<bool>, Error> {
        let parts = lock(&self.definitions).parts_of(encodings.iter().map(|(encoding, _)| encoding));
        let Some(found) = unless_fault(self.structures(&parts).await)? else { return Ok(vec![false; encodings.len()]) };
        parts.iter().zip(found).for_each(|(id, structure)| lock(&self.definitions).compare(id, structure.as_ref()));
        let mut outcomes = Vec::new();
        for (encoding, variable) in encodings {
            let needs_asking = lock(&self.definitions).needs_asking(encoding, Instant::now());
            outcomes.push(!needs_asking || unless_fault(self.learn(encoding, variable.as_ref()).await)?.is_some());
        }
        Ok(outcomes)
    }

    /// Not every server links an encoding back to its type, so the variable's own type is the second try.
    async fn learn(&self, encoding: &NodeId, variable: Option<&NodeId>) -> Result<(), Error> {
        let linked = self.source_of(encoding, ReferenceTypeId::HasEncoding).await?;
        let id = match (&linked, variable) {
            (None, Some(variable)) => self.data_type_of(variable).await?,
            _ => linked.clone(),
        };
        let types = match &id {
            Some(id) => self.describe_with_fields(id).await?.unwrap_or_default(),
            None => HashMap::new(),
        };
        match id.and_then(|id| types.get(&id).cloned()) {
            Some(Type::Structure(structure)) if linked.is_some() || structure.encoding == *encoding => {
                lock(&self.definitions).define(encoding.clone(), structure, types);
            }
            _ => lock(&self.definitions).note_undefined(encoding.clone(), Instant::now()),
        }
        Ok(())
    }

    async fn data_type_of(&self, variable: &NodeId) -> Result<Option<NodeId>, Error> {
        Ok(match self.attribute(variable, AttributeId::DataType).await? {
            Some(Variant::NodeId(id)) => Some(*id),
            _ => None,
        })
    }

    /// The built-in type that a variable is declared to have.
    pub async fn declared_builtin(&self, variable: &NodeId) -> Result<Option<u8>, Error> {
        let Some(id) = self.data_type_of(variable).await? else { return Ok(None) };
        self.builtin_of(id).await
    }

    /// A type and all that its fields need. `None` if the server does not describe one of them.
    async fn describe_with_fields(&self, id: &NodeId) -> Result<Option<HashMap<NodeId, Type>>, Error> {
        let (mut wanted, mut types) = (vec![id.clone()], HashMap::new());
        let mut known_structures = Vec::new();
        while let Some(next) = wanted.pop() {
            if types.contains_key(&next) {
                continue;
            }
            let known = lock(&self.definitions).types.by_id.get(&next).cloned();
            let found = match known {
                Some(Type::Builtin(_)) => known,
                Some(Type::Structure(_)) => {
                    known_structures.push(next.clone());
                    self.describe(&next).await?
                }
                None => self.describe(&next).await?,
            };
            let Some(found) = found.filter(|_| types.len() < MOST_TYPES) else { return Ok(None) };
            if let Type::Structure(structure) = &found {
                wanted.extend(structure.fields.iter().map(|field| field.data_type.clone()));
            }
            types.insert(next, found);
        }
        // Other structures share these, and must not take on a new definition unnoticed.
        for id in known_structures {
            let now = if let Type::Structure(structure) = &types[&id] { Some(&**structure) } else { None };
            lock(&self.definitions).compare(&id, now);
        }
        Ok(Some(types))
    }

    async fn describe(&self, id: &NodeId) -> Result<Option<Type>, Error> {
        let builtin = self.builtin_of(id.clone()).await?;
        if builtin != Some(Type::EXTENSION_OBJECT)
            || Type::builtin(id).is_some()
            || self.attribute(id, AttributeId::IsAbstract).await? == Some(Variant::Boolean(true))
        {
            return Ok(builtin.map(Type::Builtin));
        }
        let structure = self.structures(from_ref(id)).await?.pop().flatten();
        Ok(structure.map(|structure| Type::Structure(Arc::new(structure))))
    }

    /// The definition of each data type, where it has one.
    async fn structures(&self, ids: &[NodeId]) -> Result<Vec<Option<Structure>>, Error> {
        let structure = |value| {
            let Some(Variant::ExtensionObject(object)) = value_of(value)? else { return Ok(None) };
            let body = wire::unwrap(&object, ObjectId::StructureDefinition_Encoding_DefaultBinary);
            Ok(body.and_then(|body| wire::parse::<StructureDefinition>(body).ok()).map(Structure::from))
        };
        self.read_with_status(ids, AttributeId::DataTypeDefinition).await?.into_iter().map(structure).collect()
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

    async fn attribute(&self, id: &NodeId, attribute: AttributeId) -> Result<Option<Variant>, Error> {
        value_of(self.read_with_status(from_ref(id), attribute).await?.remove(0))
    }
}

fn value_of(attribute: DataValue) -> Result<Option<Variant>, Error> {
    Ok(unless_absent(attribute.status(), attribute.value)?.flatten())
}
