//! Which agents there are. One whose file is added or removed is noticed within moments.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::watched::Watched;
use crate::config::files::{agent_files, is_toml};
use crate::system::lock;

const EVERY: Duration = Duration::from_secs(2);

pub struct Roster {
    pub places: Vec<PathBuf>,
    agents: Mutex<BTreeMap<PathBuf, Arc<Watched>>>,
}

impl Roster {
    pub fn new(places: Vec<PathBuf>) -> Self {
        Self { places, agents: Mutex::default() }
    }

    pub async fn keep_current(&self) {
        loop {
            self.look();
            tokio::time::sleep(EVERY).await;
        }
    }

    fn look(&self) {
        let files: BTreeSet<PathBuf> = self.places.iter().flat_map(|place| files_at(place)).collect();
        let mut agents = lock(&self.agents);
        agents.retain(|file, _| files.contains(file));
        for file in files {
            agents.entry(file.clone()).or_insert_with(|| Watched::start(file));
        }
    }

    pub fn all(&self) -> Vec<Arc<Watched>> {
        lock(&self.agents).values().cloned().collect()
    }

    /// A request's `file` is only ever a key: it is never opened.
    pub fn get(&self, file: &Path) -> Option<Arc<Watched>> {
        lock(&self.agents).get(file).cloned()
    }
}

/// A place that cannot be listed stands for itself, so that the page says what is wrong with it.
fn files_at(place: &Path) -> Vec<PathBuf> {
    match agent_files(place) {
        Ok(files) => files,
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound && !is_toml(place) => Vec::new(),
        Err(_) => vec![place.into()],
    }
}
