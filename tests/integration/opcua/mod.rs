//! OPC UA sources and commands, against asyncua and node-opcua.

mod backlogs;
mod commissioning;
mod events;
mod faults;
mod handshake;
mod oversized;
pub mod peer;
mod polling;
mod publishing;
mod resuming;
mod rig;
mod security;
mod structures;
mod timing;
mod values;
