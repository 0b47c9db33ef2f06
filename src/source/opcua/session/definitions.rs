//! The definitions of a server's structures, and which of them have changed since they were first read. No I/O.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use opcua::types::NodeId;

use crate::source::opcua::wire::{Definition, Structure, Type, Types};

/// A server that had no definition may have been starting up, so it is asked again after this long.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Definitions {
    pub types: Types,
    /// By encoding: the data types of that structure and of all the structures within it.
    parts: HashMap<NodeId, Vec<NodeId>>,
    /// By encoding: when the server said that it has no definition.
    undefined: HashMap<NodeId, Instant>,
    /// By encoding: the revision at which its definition last changed.
    redefined: HashMap<NodeId, u32>,
    /// Counts the times that a definition was found changed.
    pub revision: u32,
    /// Counts the definitions that were read for the first time, or anew.
    pub learnt: u64,
}

impl Definitions {
    pub fn needs_asking(&self, encoding: &NodeId, now: Instant) -> bool {
        let is_recent = |asked: &Instant| now.duration_since(*asked) < ASK_AGAIN_AFTER;
        !self.parts.contains_key(encoding) && !self.undefined.get(encoding).is_some_and(is_recent)
    }

    /// `types` are the structure's own and all that its fields need.
    pub fn define(&mut self, encoding: NodeId, structure: Arc<Structure>, types: HashMap<NodeId, Type>) {
        let structures = types.iter().filter(|(_, found)| matches!(found, Type::Structure(_)));
        self.parts.insert(encoding.clone(), structures.map(|(id, _)| id.clone()).collect());
        self.undefined.remove(&encoding);
        self.types.by_encoding.insert(encoding, structure);
        self.types.by_id.extend(types);
        self.learnt += 1;
    }

    /// A structure that once had a definition is never passed on as bytes.
    pub fn note_undefined(&mut self, encoding: NodeId, now: Instant) {
        if !self.redefined.contains_key(&encoding) {
            self.undefined.insert(encoding, now);
        }
    }

    /// The data types that values of these encodings are decoded by.
    pub fn parts_of<'a>(&self, encodings: impl Iterator<Item = &'a NodeId>) -> Vec<NodeId> {
        let parts: HashSet<_> = encodings.filter_map(|encoding| self.parts.get(encoding)).flatten().collect();
        parts.into_iter().cloned().collect()
    }

    /// Takes what the server now says of a data type. If that differs, all that depends on it is forgotten.
    pub fn compare(&mut self, id: &NodeId, now: Option<&Structure>) {
        let Some(Type::Structure(known)) = self.types.by_id.get(id) else { return };
        if Some(&**known) == now {
            return;
        }
        self.types.by_id.remove(id);
        self.revision += 1;
        for (encoding, _) in self.parts.extract_if(|_, parts| parts.contains(id)) {
            self.types.by_encoding.remove(&encoding);
            self.redefined.insert(encoding, self.revision);
        }
    }

    pub fn state_of(&self, encoding: &NodeId) -> Definition {
        if self.parts.contains_key(encoding) {
            Definition::Revision(self.redefined.get(encoding).copied().unwrap_or(0))
        } else if self.undefined.contains_key(encoding) {
            Definition::NotNeeded
        } else {
            Definition::Missing
        }
    }

    /// Types are known by the index of their namespace, so they are void when the namespaces move.
    pub fn forget(&mut self) {
        *self = Self { revision: self.revision, learnt: self.learnt + 1, ..Self::default() };
    }
}
