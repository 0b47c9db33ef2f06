//! Modbus against pymodbus, and against a mock where a device has to misbehave.

#[allow(dead_code, reason = "it serves the tests of other modules too")]
pub mod peer;
mod rig;
mod values;
mod writes;
