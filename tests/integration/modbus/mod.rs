//! Modbus against pymodbus, and against a mock where a device has to misbehave.

mod agent;
mod commissioning;
mod faults;
mod mock;
pub mod parts;
pub mod peer;
mod quirks;
mod replies;
mod rig;
mod tag_lists;
mod values;
mod writes;
