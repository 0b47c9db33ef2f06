//! An MQTT broker that keeps its sessions in memory, and a subscriber to it.

use std::net::SocketAddr;

use mqtt5::broker::MqttBroker;
use mqtt5::broker::config::{BrokerConfig, StorageBackend, StorageConfig};
use mqtt5::{MqttClient, QoS, SubscribeOptions};

use super::{Error, listen};

/// Port 0 takes any that is free.
pub async fn start(port: u16) -> Result<SocketAddr, Error> {
    // The library does not say why it could not listen.
    let asked = super::loopback(port);
    drop(listen("MQTT", port).await?);
    let storage = StorageConfig::new().with_backend(StorageBackend::Memory);
    let config = BrokerConfig::new().with_bind_address(asked).with_storage(storage).with_sys_topics_enabled(false);
    let failed = |cause| Error::Failed(format!("cannot start the broker: {cause}"));
    let mut broker = MqttBroker::with_config(config).await.map_err(failed)?;
    let address = broker.local_addr().unwrap_or(asked);
    tokio::spawn(async move { broker.run().await });
    Ok(address)
}

/// Stays subscribed until it is dropped.
pub struct Subscriber {
    _client: MqttClient,
}

/// Calls `receive` with the topic and payload of every message, in the order of their arrival.
pub async fn subscribe(
    broker: SocketAddr,
    receive: impl Fn(&str, &[u8]) + Send + Sync + 'static,
) -> Result<Subscriber, Error> {
    let failed = |cause| Error::Failed(format!("cannot subscribe to the broker: {cause}"));
    let client = MqttClient::new("simulator");
    client.connect(&format!("mqtt://{broker}")).await.map_err(failed)?;
    let options = SubscribeOptions { qos: QoS::ExactlyOnce, ..Default::default() };
    let on_message = move |message: mqtt5::Message| receive(&message.topic, &message.payload);
    client.subscribe_with_options("#", options, on_message).await.map_err(failed)?;
    Ok(Subscriber { _client: client })
}
