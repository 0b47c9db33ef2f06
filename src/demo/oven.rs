//! The plant's OPC UA server: an oven, open to anyone on this machine.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use opcua::server::address_space::Variable;
use opcua::server::diagnostics::NamespaceMetadata;
use opcua::server::node_manager::memory::{SimpleNodeManager, simple_node_manager};
use opcua::server::{ServerBuilder, ServerHandle};
use opcua::types::{DataValue, NodeId, Variant};
use tokio::net::TcpListener;

use super::plant::Plant;
use super::{Error, Shared};

const NAMESPACE: &str = "urn:example:oven";
const SAMPLING: Duration = Duration::from_millis(100);

fn values(plant: &Plant) -> [(&'static str, Variant); 4] {
    let ([zone1, zone2], batch) = (plant.oven_zones(), plant.oven_batch());
    let recipe = if batch % 2 == 0 { "Anneal" } else { "Temper" };
    [("Zone1", zone1.into()), ("Zone2", zone2.into()), ("Batch", batch.into()), ("Recipe", recipe.into())]
}

/// The library keeps a folder of certificates at `pki`, even with no security.
pub(super) fn serve(listener: TcpListener, pki: &Path, plant: Shared<Plant>) -> Result<(), Error> {
    let address = listener.local_addr()?;
    let namespace = NamespaceMetadata { namespace_uri: NAMESPACE.into(), ..Default::default() };
    let mut builder = ServerBuilder::new_anonymous("plantpost simulated oven")
        .application_uri("urn:example:plantpost:simulator")
        .product_uri("urn:example:plantpost")
        .host(address.ip().to_string())
        .port(address.port())
        .pki_dir(pki)
        // A killed client's session stays until it times out.
        .max_sessions(500)
        .with_node_manager(simple_node_manager(namespace, "oven"));
    builder.limits_mut().subscriptions.max_monitored_item_queue_size = 1_000;
    let failed = |cause: &str| Error::Failed(format!("cannot start the OPC UA server: {cause}"));
    let (server, handle) = builder.build().map_err(|cause| failed(&cause))?;
    let nodes = handle.node_managers().get_of_type::<SimpleNodeManager>().zip(handle.get_namespace_index(NAMESPACE));
    let (nodes, namespace) = nodes.ok_or_else(|| failed("it has no namespace for the oven"))?;
    let oven = Oven { handle, nodes, namespace, plant };
    oven.add_nodes();
    tokio::spawn(server.run_with(listener));
    tokio::spawn(oven.follow_the_plant());
    Ok(())
}

struct Oven {
    handle: ServerHandle,
    nodes: Arc<SimpleNodeManager>,
    namespace: u16,
    plant: Shared<Plant>,
}

impl Oven {
    fn add_nodes(&self) {
        let folder = NodeId::new(self.namespace, "Oven");
        let variable = |(name, value)| Variable::new(&NodeId::new(self.namespace, name), name, name, value);
        let variables = values(&self.plant.lock()).map(variable);
        let mut space = self.nodes.address_space().write();
        space.add_folder(&folder, "Oven", "Oven", &NodeId::objects_folder_id());
        space.add_variables(variables.into(), &folder);
    }

    async fn follow_the_plant(self) {
        let mut shown = values(&self.plant.lock());
        loop {
            tokio::time::sleep(SAMPLING).await;
            let now = values(&self.plant.lock());
            let changed = now.iter().zip(&shown).filter(|(now, shown)| now != shown);
            let changed: Vec<_> =
                changed.map(|((name, value), _)| (NodeId::new(self.namespace, *name), value)).collect();
            let time = opcua::types::DateTime::now();
            let changes = changed.iter().map(|(node, value)| (node, None, DataValue::new_at((*value).clone(), time)));
            let _ = self.nodes.set_values(self.handle.subscriptions(), changes);
            shown = now;
        }
    }
}
