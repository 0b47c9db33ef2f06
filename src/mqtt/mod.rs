//! MQTT: the session as a state machine, and the transports under it.

mod settings;

pub use settings::{Endpoint, Protocol, Scheme, Settings, Tls};
