//! Events from an asyncua server.

use serde_json::json;

use crate::support::{Agent, Mosquitto, Process, free_port, python, wait_until};

#[test]
fn events_arrive_as_messages_in_their_order() {
    let (port, folder, broker) = (free_port(), tempfile::tempdir().unwrap(), Mosquitto::start());
    let server =
        Process::start(python("opcua_server.py").arg(json!({"port": port, "folder": folder.path()}).to_string()));
    server.tell(r#"["raise_events", []]"#);
    server.wait_for_line("done");
    let agent = Agent::new(&format!(
        "agent.eoio = true
        destinations.mes.url = '{}'
        [sources.tool]
        type = 'opcua'
        url = 'opc.tcp://127.0.0.1:{port}'
        security = 'none'
        poll = '20ms'
        timeout = '60s'
        events.tightened = {{ type = 'nsu=urn:example:plant;s=Tightened', fields = ['Torque', 'Message'] }}
        events.all = {{}}
        events.lost.node = 'nsu=urn:example:nowhere;i=1'
        [notifications.result]
        documents = ['tool.tightened', 'tool.lost']
        send.mes.topic = 'result'
        [notifications.log]
        documents = 'tool.all'
        outputs = ['doc.Message', 'doc.Severity']
        send.mes.topic = 'log'",
        broker.url()
    ));
    let (results, log) = (broker.subscribe("result"), broker.subscribe("log"));
    let _process = agent.start();
    wait_until("the subscription", || agent.status()["sources"][0]["problems"].to_string().contains("`lost`"));
    server.tell(r#"["raise_events", [4.5, 5.25]]"#);
    let texts: Vec<_> = log.wait_for(4).iter().map(|message| message["data"]["Message"].clone()).collect();
    assert_eq!(texts, ["tightened", "after 4.5", "tightened", "after 5.25"]);
    let results = results.wait_for(2);
    let expected = [4.5, 5.25].map(|torque| json!({"Torque": torque, "Message": "tightened"}));
    assert_eq!(results.iter().map(|message| message["data"].clone()).collect::<Vec<_>>(), expected);
    assert_eq!(results[0]["time"], "2027-01-02T00:00:00.000Z");
}
