//! Modbus sources.
