//! Node-RED doing the same jobs. It keeps no queue on disk. `benches/run` installs it.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::plc::Plc;
use crate::support::{Mosquitto, Process};

#[derive(Clone, Copy)]
pub enum Flow {
    /// Eight reads are kept going. Each makes 100 messages, and is repeated once the last is acknowledged.
    Changes,
    /// 1,000 registers every 100 ms, as one message.
    Registers,
}

pub struct NodeRed {
    pub process: Process,
    _folder: tempfile::TempDir,
}

const SPLIT: &str = "
    const count = msg.payload[0] * 65536 + msg.payload[1], time = Date.now();
    return [Array.from({ length: 100 }, (_, tag) =>
        ({ topic: `plant/t${tag}`, payload: `{\"time\":${time},\"n\":${count}}`, ends: tag === 99 }))];";

const MERGE: &str = "
    const poll = context.get('poll') ?? { parts: 0, values: {} }, first = Number(msg.input.payload.address);
    msg.payload.forEach((value, at) => { poll.values[`r${first + at}`] = value; });
    poll.parts += 1;
    context.set('poll', poll.parts === 8 ? undefined : poll);
    return poll.parts === 8 ? { topic: 'plant/all', payload: JSON.stringify({ time: Date.now(), data: poll.values }) } : null;";

fn node(id: &str, kind: &str, next: &[&str], mut keys: Value) -> Value {
    let common = json!({ "id": id, "type": kind, "z": "tab", "x": 0, "y": 0, "wires": [next, []] });
    keys.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    keys
}

fn nodes(flow: Flow) -> Vec<Value> {
    let read = |id: &str, kind, first: usize, count: usize| {
        let keys = json!({ "server": "plc", "unitid": 1, "dataType": "HoldingRegister", "adr": first, "quantity": count, "rate": 100, "rateUnit": "ms" });
        node(id, kind, &["shape"], keys)
    };
    let shape = |code| node("shape", "function", &["send"], json!({ "func": code, "outputs": 1 }));
    let kick = |index| {
        node(
            &format!("kick{index}"),
            "inject",
            &["read"],
            json!({ "once": true, "onceDelay": 2.5, "payloadType": "date" }),
        )
    };
    match flow {
        Flow::Registers => (0..8)
            .map(|part| read(&format!("read{part}"), "modbus-read", 125 * part, 125))
            .chain([shape(MERGE)])
            .collect(),
        Flow::Changes => {
            let is_last =
                json!({ "property": "ends", "propertyType": "msg", "rules": [{ "t": "true" }], "outputs": 1 });
            let again = [
                node("sent", "complete", &["last"], json!({ "scope": ["send"] })),
                node("last", "switch", &["read"], is_last),
            ];
            (0..8).map(kick).chain([read("read", "modbus-getter", 0, 2), shape(SPLIT)]).chain(again).collect()
        }
    }
}

impl NodeRed {
    pub fn start(flow: Flow, plc: &Plc, broker: &Mosquitto) -> Self {
        let home = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/node-red");
        assert!(home.join("node_modules").exists(), "Node-RED is not installed; use benches/run");
        let mut flows = nodes(flow);
        flows.extend([
            json!({ "id": "tab", "type": "tab" }),
            json!({ "id": "broker", "type": "mqtt-broker", "broker": "127.0.0.1", "port": broker.port, "protocolVersion": 4, "keepalive": 60 }),
            json!({ "id": "plc", "type": "modbus-client", "clienttype": "tcp", "tcpType": "DEFAULT", "tcpHost": "127.0.0.1", "tcpPort": plc.port,
                "unit_id": 1, "bufferCommands": true, "commandDelay": 1, "clientTimeout": 3000, "reconnectTimeout": 2000, "parallelUnitIdsAllowed": true }),
            node("send", "mqtt out", &[], json!({ "broker": "broker", "qos": "1" })),
        ]);
        let settings = json!({
            "httpAdminRoot": false, "httpNodeRoot": false, "uiHost": "127.0.0.1", "credentialSecret": false, "flowFile": "flows.json",
            "externalModules": { "autoInstall": false }, "editorTheme": { "palette": { "catalogues": [] } },
        });
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("flows.json"), Value::from(flows).to_string()).unwrap();
        std::fs::write(folder.path().join("settings.js"), format!("module.exports = {settings};")).unwrap();
        std::os::unix::fs::symlink(home.join("node_modules"), folder.path().join("node_modules")).unwrap();
        let mut command = Command::new("node");
        command.arg(home.join("node_modules/node-red/red.js")).args(["--no-telemetry", "--userDir"]).arg(folder.path());
        Self { process: Process::start(&mut command), _folder: folder }
    }
}
