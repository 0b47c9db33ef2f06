//! Notifications as users meet them: in `check`, in `test`, and in a running agent.

mod check;
mod frozen;
mod limits;
mod running;
mod user_tests;

use crate::support::Agent;

/// Nothing listens at these addresses: `check` and `test` touch no network.
const PLANT: &str = r#"
[sources.plc]
type = "modbus"
url = "tcp://127.0.0.1:1"

[sources.plc.tags]
parts = { address = "holding:0" }
parts_ack = { address = "holding:1" }
temperature = { address = "holding:2", scale = 0.1 }
state = { address = "holding:3", enum = { 0 = "idle", 1 = "running" } }
alarm_door = { address = "coil:0", meta.text = "Door open" }
alarm_oil = { address = "coil:1", meta.text = "Oil low" }

[sources.meters]
type = "modbus"
url = "tcp://127.0.0.1:2"
units = { m1 = 1, m2 = 2 }
tags.volts = { address = "input:0" }

[destinations.mes]
url = "mqtt://127.0.0.1:3"

[destinations.cloud]
url = "mqtt://127.0.0.1:4"
eoio_group = "far"
qos = 1
"#;

fn offline(notifications: &str) -> Agent {
    Agent::new(&format!("{notifications}\n{PLANT}"))
}
