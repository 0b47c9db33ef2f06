//! Rules that turn events into messages.

/// Every enabled notification of an agent, compiled.
#[derive(Debug, Default)]
pub struct Rules {}
