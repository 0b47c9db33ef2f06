//! OPC UA sources and commands, against asyncua.

mod commissioning;
mod faults;
mod handshake;
mod peer;
mod publishing;
mod rig;
mod security;
mod values;
