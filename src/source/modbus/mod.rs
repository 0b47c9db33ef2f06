//! Modbus sources.

use tokio::task::JoinSet;

use super::Assignment;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {}

pub fn start(_sources: Vec<Assignment<Settings>>, _tasks: &mut JoinSet<()>) {}
