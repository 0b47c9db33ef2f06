//! Read and Write.

use opcua::types::{
    AttributeId, DataValue, NodeId, ReadRequest, ReadResponse, ReadValueId, TimestampsToReturn, VariableId, Variant,
    WriteRequest, WriteResponse, WriteValue,
};

use super::{Namespaces, Session};
use crate::source::opcua::wire::{self, Definition, Sample};
use crate::source::opcua::{Error, Node};
use crate::system::lock;
use crate::value::{Quality, Value};

/// How often nodes are read while the server's namespaces or definitions change under the read.
const MOST_TRIES: usize = 3;

pub fn value_of(node_id: NodeId) -> ReadValueId {
    ReadValueId { node_id, attribute_id: AttributeId::Value as u32, ..Default::default() }
}

impl Session {
    pub const NO_NAMESPACE: Quality = Quality::Bad("BadNamespaceUnknown");

    /// A `max_age` of 0 asks for the device's value, not a cached one.
    fn read_request(&self, nodes: impl Iterator<Item = ReadValueId>) -> ReadRequest {
        ReadRequest {
            request_header: self.header(),
            max_age: 0.0,
            timestamps_to_return: TimestampsToReturn::Both,
            nodes_to_read: Some(nodes.collect()),
        }
    }

    pub async fn read_ids(&self, ids: &[NodeId]) -> Result<Vec<Sample>, Error> {
        self.read_limit.split(ids, |part| self.read_part(part)).await
    }

    /// A structure is believed only if its definition was the same before and after it was read.
    async fn read_part(&self, ids: &[NodeId]) -> Result<Vec<Sample>, Error> {
        let mut tries_left = MOST_TRIES;
        loop {
            tries_left -= 1;
            let version = self.definitions_version();
            let body = self.channel.call(self.read_request(ids.iter().cloned().map(value_of)).into()).await?;
            let samples =
                self.decode(&body, wire::read_results, |position| ids.get(position as usize).cloned()).await?;
            let is_settled = version == self.definitions_version();
            let has_structures = || samples.iter().any(|(_, sample)| sample.definition != Definition::NotNeeded);
            if is_settled || tries_left == 0 || !has_structures() {
                let checked = |(_, sample): (u32, Sample)| match sample.definition {
                    Definition::NotNeeded => sample,
                    Definition::Revision(_) if is_settled => sample,
                    _ => Sample::bad(Sample::UNDEFINED),
                };
                return Ok(samples.into_iter().map(checked).collect());
            }
        }
    }

    /// One attribute of each node; empty where there is none.
    pub async fn read_attribute(&self, ids: &[NodeId], attribute: AttributeId) -> Result<Vec<Variant>, Error> {
        let found = self.read_with_status(ids, attribute).await?;
        Ok(found.into_iter().map(|found| found.value.unwrap_or_default()).collect())
    }

    pub(super) async fn read_with_status(
        &self,
        ids: &[NodeId],
        attribute: AttributeId,
    ) -> Result<Vec<DataValue>, Error> {
        let read = |part: &[NodeId]| {
            let nodes = part.iter().map(|id| ReadValueId { attribute_id: attribute as u32, ..value_of(id.clone()) });
            self.call::<ReadResponse>(self.read_request(nodes))
        };
        self.read_limit.split(ids, |part| async move { Ok(read(part).await?.results.unwrap_or_default()) }).await
    }

    /// Where a node is given by URI, the namespaces are read with it. If they have moved, the values may be
    /// those of other nodes, and are read again.
    pub async fn read(&self, nodes: &[&Node]) -> Result<Vec<Sample>, Error> {
        let by_uri = nodes.iter().any(|node| node.namespace_uri().is_some());
        for _ in 0..MOST_TRIES {
            let namespaces = self.namespaces();
            let resolved = nodes.iter().map(|node| node.resolve(&namespaces));
            let (mut known, mut ids) = (Vec::new(), Vec::new());
            for id in resolved {
                known.push(id.is_some());
                ids.extend(id);
            }
            ids.extend(by_uri.then(|| VariableId::Server_NamespaceArray.into()));
            let mut samples = self.read_ids(&ids).await?;
            if let Some(array) = samples.pop_if(|_| by_uri) {
                self.take_namespaces(&array.reading.value);
            }
            if self.namespaces() == namespaces {
                let mut samples = samples.into_iter();
                let mut next = |known: bool| known.then(|| samples.next()).flatten();
                return Ok(known
                    .into_iter()
                    .map(|known| next(known).unwrap_or(Sample::bad(Self::NO_NAMESPACE)))
                    .collect());
            }
        }
        Err(Error::Outdated("the server's namespaces keep changing".into()))
    }

    pub async fn refresh_namespaces(&self) -> Result<(), Error> {
        let array = self.read_ids(&[VariableId::Server_NamespaceArray.into()]).await?;
        self.take_namespaces(&array[0].reading.value);
        Ok(())
    }

    /// Takes a value of the server's NamespaceArray.
    pub fn take_namespaces(&self, array: &Value) {
        let Value::Array(items) = array else { return };
        let text = |item: &Value| if let Value::Text(text) = item { text.clone() } else { "".into() };
        let namespaces: Namespaces = items.iter().map(text).collect();
        let before = std::mem::replace(&mut *lock(&self.namespaces), namespaces.clone());
        if !namespaces.starts_with(&before) {
            lock(&self.definitions).forget();
        }
    }

    /// Writes the value alone: PLCs refuse a status or a timestamp beside it.
    pub async fn write(&self, node_id: NodeId, value: Variant) -> Result<(), Error> {
        let value = DataValue { value: Some(value), ..DataValue::null() };
        let write = WriteValue { node_id, attribute_id: AttributeId::Value as u32, value, ..Default::default() };
        let request = WriteRequest { request_header: self.header(), nodes_to_write: Some(vec![write]) };
        match self.call::<WriteResponse>(request).await?.results.as_deref() {
            Some([status]) if status.is_good() => Ok(()),
            Some([status]) => Err(Error::Fault(*status)),
            _ => Err(Error::unreadable("a write has no result")),
        }
    }
}
