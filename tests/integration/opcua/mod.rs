//! OPC UA sources and commands, against asyncua.

mod commissioning;
mod faults;
mod handshake;
mod oversized;
mod peer;
mod publishing;
mod resuming;
mod rig;
mod security;
mod values;
