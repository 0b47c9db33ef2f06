//! The reads and writes of a handshake, for any protocol.
