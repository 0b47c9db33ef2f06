//! Walks a server's objects and variables.
//!
//! The address space is a graph. Each node is listed once, where it is nearest to the start.

use std::collections::{HashMap, HashSet};

use opcua::types::{AttributeId, NodeClass, NodeId, ObjectId, ReferenceDescription, ReferenceTypeId, Variant};

use super::error::status_name;
use super::session::Session;
use super::short_session::in_short_session;
use super::{Error, Node, Server, Store, explain_quality};
use crate::value::{Quality, Reading};

const MOST_NODES: usize = 500_000;

pub struct BrowsedNode {
    /// Browse names, from below the start down to this node.
    pub path: Vec<String>,
    pub node: Node,
    /// A property describes its parent, as a unit or a range does.
    pub is_property: bool,
    pub variable: Option<Variable>,
    /// Why its children could not be listed.
    pub unlisted: Option<&'static str>,
}

pub struct Variable {
    /// The name of its data type.
    pub data_type: String,
    /// It is declared as an array or a matrix, whatever it holds now.
    pub is_array: bool,
    pub reading: Reading,
}

struct Entry {
    id: NodeId,
    /// Its position among its siblings, and those of its ancestors.
    order: Vec<u32>,
    is_variable: bool,
    found: BrowsedNode,
}

/// In the order of a tree. The server's own diagnostics are entered only if they are the start.
pub async fn browse(
    server: &Server,
    store: &Store,
    start: Option<&Node>,
    depth: usize,
) -> Result<Vec<BrowsedNode>, Error> {
    let work = async |session: &Session| {
        let mut entries = walk(session, root(session, start)?, depth).await?;
        describe_variables(session, &mut entries).await?;
        entries.sort_by(|a, b| a.order.cmp(&b.order));
        Ok(entries.into_iter().skip(1).map(|entry| entry.found).collect())
    };
    in_short_session(server, store, work).await
}

fn root(session: &Session, start: Option<&Node>) -> Result<Entry, Error> {
    let namespaces = session.namespaces();
    let node = start.cloned().unwrap_or_else(|| Node::of(&ObjectId::ObjectsFolder.into(), &[]));
    let unknown = || Error::Refused(explain_quality(Session::NO_NAMESPACE, &node, &namespaces));
    let id = node.resolve(&namespaces).ok_or_else(unknown)?;
    let found = BrowsedNode { path: Vec::new(), node, is_property: false, variable: None, unlisted: None };
    Ok(Entry { id, order: Vec::new(), is_variable: false, found })
}

async fn walk(session: &Session, root: Entry, depth: usize) -> Result<Vec<Entry>, Error> {
    let (mut seen, mut entries, mut level) = (HashSet::from([root.id.clone()]), vec![root], vec![0]);
    for _ in 0..depth {
        let ids: Vec<NodeId> = level.iter().map(|&index| entries[index].id.clone()).collect();
        let first_new = entries.len();
        for (parent, result) in level.into_iter().zip(session.children(&ids).await?) {
            entries[parent].found.unlisted = result.status_code.is_bad().then(|| status_name(result.status_code));
            let references = result.references.into_iter().flatten().zip(0..);
            let children =
                references.filter_map(|(reference, position)| child(session, &entries[parent], &reference, position));
            let mut new: Vec<Entry> = children.filter(|child| seen.insert(child.id.clone())).collect();
            entries.append(&mut new);
        }
        if entries.len() > MOST_NODES {
            return Err(Error::Refused(format!("there are over {MOST_NODES} nodes; use --start or --depth")));
        }
        level = (first_new..entries.len()).filter(|&index| entries[index].id != ObjectId::Server).collect();
        if level.is_empty() {
            break;
        }
    }
    match &entries[0].found {
        BrowsedNode { unlisted: Some(why), node, .. } => {
            Err(Error::Refused(explain_quality(Quality::Bad(why), node, &[])))
        }
        _ => Ok(entries),
    }
}

fn child(session: &Session, parent: &Entry, reference: &ReferenceDescription, position: u32) -> Option<Entry> {
    let id = session.target_of(reference).filter(|_| reference.node_class != NodeClass::Method)?;
    let found = BrowsedNode {
        path: [&parent.found.path[..], &[reference.browse_name.name.as_ref().into()]].concat(),
        node: Node::of(&id, &session.namespaces()),
        is_property: reference.reference_type_id == ReferenceTypeId::HasProperty,
        variable: None,
        unlisted: None,
    };
    let (order, is_variable) = ([&parent.order[..], &[position]].concat(), reference.node_class == NodeClass::Variable);
    Some(Entry { id, order, is_variable, found })
}

async fn describe_variables(session: &Session, entries: &mut [Entry]) -> Result<(), Error> {
    let variables: Vec<&mut Entry> = entries.iter_mut().filter(|entry| entry.is_variable).collect();
    let ids: Vec<NodeId> = variables.iter().map(|entry| entry.id.clone()).collect();
    let id_of = |variant| if let Variant::NodeId(id) = variant { *id } else { NodeId::null() };
    let types: Vec<NodeId> =
        session.read_attribute(&ids, AttributeId::DataType).await?.into_iter().map(id_of).collect();
    let distinct = Vec::from_iter(types.iter().cloned().collect::<HashSet<_>>());
    let name_of = |variant| if let Variant::QualifiedName(name) = variant { name.name.into() } else { String::new() };
    let names = session.read_attribute(&distinct, AttributeId::BrowseName).await?.into_iter().map(name_of);
    let names: HashMap<NodeId, String> = distinct.into_iter().zip(names).collect();
    let ranks = session.read_attribute(&ids, AttributeId::ValueRank).await?;
    let samples = session.read_ids(&ids).await?;
    for (((entry, data_type), rank), sample) in variables.into_iter().zip(&types).zip(ranks).zip(samples) {
        let (data_type, is_array) = (names[data_type].clone(), matches!(rank, Variant::Int32(0..)));
        entry.found.variable = Some(Variable { data_type, is_array, reading: sample.reading });
    }
    Ok(())
}
