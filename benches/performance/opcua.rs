//! A large OPC UA server, in this process.

use std::fmt::Write as _;
use std::process::Stdio;
use std::time::Duration;

use opcua::server::ServerBuilder;
use opcua::server::address_space::Variable;
use opcua::server::diagnostics::NamespaceMetadata;
use opcua::server::node_manager::memory::{SimpleNodeManager, simple_node_manager};
use opcua::types::{DataValue, NodeId};
use tokio::sync::oneshot;

use crate::bare::Subscriber;
use crate::gauge::seconds;
use crate::support::{free_port, plantpost, wait_for_port};
use crate::{fast_broker, live, report};

const NAMESPACE: &str = "urn:example:benchmark";

/// Variables with the numeric ids from 1, of which a hundredth change each second. It ends when dropped.
struct Server {
    port: u16,
    _stop: oneshot::Sender<()>,
}

impl Server {
    fn start(count: u32) -> Self {
        let (port, (stop, stopped)) = (free_port(), oneshot::channel());
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(futures_util::future::select(Box::pin(serve(port, count)), stopped));
        });
        wait_for_port(port);
        Self { port, _stop: stop }
    }

    fn url(&self) -> String {
        format!("opc.tcp://127.0.0.1:{}", self.port)
    }
}

async fn serve(port: u16, count: u32) {
    let pki = tempfile::tempdir().unwrap();
    let namespace = NamespaceMetadata { namespace_uri: NAMESPACE.into(), ..Default::default() };
    let builder = ServerBuilder::new_anonymous("benchmark").host("127.0.0.1").port(port).pki_dir(pki.path());
    let mut builder = builder.with_node_manager(simple_node_manager(namespace, "benchmark"));
    builder.limits_mut().subscriptions.max_monitored_items_per_sub = 0;
    builder.limits_mut().subscriptions.max_monitored_item_queue_size = 100;
    builder.limits_mut().subscriptions.max_notifications_per_publish = 10_000;
    let (server, handle) = builder.build().unwrap();
    let nodes = handle.node_managers().get_of_type::<SimpleNodeManager>().unwrap();
    let node = |id: u32| NodeId::new(handle.get_namespace_index(NAMESPACE).unwrap(), id);
    for first in (1..=count).step_by(1000) {
        let (folder, mut space) = (node(count + first), nodes.address_space().write());
        space.add_folder(&folder, format!("f{first}"), format!("f{first}"), &NodeId::objects_folder_id());
        let variable = |id| Variable::new(&node(id), format!("v{id}"), format!("v{id}"), 0);
        space.add_variables((first..first + 1000).map(variable).collect(), &folder);
    }
    tokio::spawn(server.run());
    let changing: Vec<NodeId> = (1..=count).step_by(100).map(node).collect();
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    for value in 1.. {
        seconds.tick().await;
        let changes = changing.iter().map(|node| (node, None, DataValue::new_now(value)));
        nodes.set_values(handle.subscriptions(), changes).unwrap();
    }
}

pub fn many_nodes() {
    let [usual, large] = [10_000, 100_000].map(Server::start);
    let browse = |server: &Server| {
        let mut command = plantpost();
        command.args(["browse", &server.url(), "--security", "none"]).stdout(Stdio::null());
        seconds(|| assert!(command.status().unwrap().success()))
    };
    let (took, at_a_tenth) = (browse(&large), browse(&usual));
    report("`browse`, 100,000 nodes", format!("{took:.1} s"), format!("{at_a_tenth:.2} s at a tenth of that"));

    let mut source = format!("[sources.plc]\ntype = 'opcua'\nurl = '{}'\nsecurity = 'none'\n", large.url());
    (1..=100_000).for_each(|id| _ = writeln!(source, "tags.v{id}.node = 'nsu={NAMESPACE};i={id}'"));
    let broker = fast_broker();
    let agent = live::agent("max_dispatch_threads = 1000", &source, &broker, live::EACH_CHANGE);
    let (subscriber, running) = (Subscriber::start(&broker), agent.start());
    subscriber.wait_for(100_000);
    let window = live::warm_window(&running, &subscriber, 30);
    report("100,000 OPC UA tags a second, 1% changing", window.footprint(), format!("{:.0} messages/s", window.rate()));
}
