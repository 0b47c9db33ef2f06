//! Carries the bytes of an MQTT sink's connection.

use std::task::{Context, Poll};

use super::MqttSink;
use crate::mqtt::Transport;
use crate::sink::{Driver, Sink};

#[derive(Default)]
pub struct MqttDriver {
    transport: Transport,
    has_said_goodbye: bool,
}

impl Driver for MqttDriver {
    fn poll(&mut self, cx: &mut Context<'_>, sink: &mut dyn Sink) -> Poll<()> {
        self.transport.poll(cx, sink.as_kind::<MqttSink>().connection())
    }

    fn poll_close(&mut self, cx: &mut Context<'_>, sink: &mut dyn Sink) -> Poll<()> {
        let connection = sink.as_kind::<MqttSink>().connection();
        if !std::mem::replace(&mut self.has_said_goodbye, true) {
            connection.say_goodbye();
        }
        self.transport.poll_flush(cx, connection)
    }
}
