//! OPC UA sources.
