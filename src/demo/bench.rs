//! A leak test bench, which publishes its verdict on each part of the press a moment after it is made.

use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use mqtt5::MqttClient;
use serde_json::json;

use super::plant::PRESS_CYCLE;

const TOPIC: &str = "benches/leak-1/result";
const TEST: Duration = Duration::from_secs(1);

/// Start it together with the plant, whose count of parts it follows by the clock.
pub async fn run(broker: SocketAddr) -> Result<(), mqtt5::MqttError> {
    let mut cycles = tokio::time::interval_at(tokio::time::Instant::now() + PRESS_CYCLE + TEST, PRESS_CYCLE);
    let client = MqttClient::new("bench");
    client.connect(&format!("mqtt://{broker}")).await?;
    for part in 1u32.. {
        cycles.tick().await;
        let leak_rate = f64::from(part % 7 + 1) / 10.0;
        let verdict = if leak_rate > 0.6 { "fail" } else { "pass" };
        let test_id = Timestamp::now().as_millisecond();
        let result =
            json!({"test_id": test_id, "serial": format!("P{part}"), "verdict": verdict, "leak_rate": leak_rate});
        client.publish_qos2(TOPIC, result.to_string()).await?;
    }
    Ok(())
}
