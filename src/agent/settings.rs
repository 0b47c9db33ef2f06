//! Everything that an agent file says, checked.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::catalog::{Catalog, Demand};
use crate::{dispatch, notification, source};

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: Arc<str>,
    pub state_dir: PathBuf,
    pub commit_interval: Duration,
    pub catalog: Arc<Catalog>,
    /// In the catalog's order.
    pub sources: Vec<Source>,
    pub rules: Arc<notification::Rules>,
    pub dispatch: dispatch::Settings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub settings: source::Settings,
    pub demand: Demand,
}
