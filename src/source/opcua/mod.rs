//! OPC UA sources.

use std::path::Path;

use tokio::task::JoinSet;

use super::Assignment;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {}

pub fn start(_sources: Vec<Assignment<Settings>>, _state_dir: &Path, _tasks: &mut JoinSet<()>) {}
