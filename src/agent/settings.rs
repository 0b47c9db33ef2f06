//! Everything that an agent file says, checked.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Outline;
use crate::catalog::{Catalog, Demand, SourceIndex, SourceInfo, TagInfo};
use crate::{delivery, notification, source};

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: Arc<str>,
    pub state_dir: PathBuf,
    pub commit_interval: Duration,
    /// Where Prometheus may scrape the agent.
    pub metrics: Option<SocketAddr>,
    pub catalog: Arc<Catalog>,
    /// In the catalog's order.
    pub sources: Vec<Source>,
    pub rules: Arc<notification::Rules>,
    pub delivery: delivery::Settings,
    pub outline: Outline,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub settings: source::Settings,
    pub demand: Demand,
    /// An enabled notification takes its documents.
    pub has_takers: bool,
}

impl Settings {
    /// For each source, its position in `old` if it can stay connected through a reload: it is the same,
    /// the same is asked of it, and so for every source that shares its Modbus line.
    pub fn kept_sources(&self, old: &Self) -> Vec<Option<SourceIndex>> {
        let same = |(source, info): (&Source, &SourceInfo)| {
            let before = old.catalog.sources.iter().position(|before| before.name == info.name)?;
            let is_alike = |(a, b): (&TagInfo, &TagInfo)| (&a.name, a.unit) == (&b.name, b.unit);
            let tags = &old.catalog.sources[before].tags;
            (old.sources[before] == *source && tags.iter().zip(&info.tags).all(is_alike)).then_some(before)
        };
        let kept: Vec<_> = self.sources.iter().zip(&self.catalog.sources).map(same).collect();
        let started = self.sources.iter().zip(&kept).filter(|(source, kept)| kept.is_none() && source.is_in_use());
        let new_lines: Vec<_> = started.filter_map(|(source, _)| source.line()).collect();
        let stays = |source: &Source| source.line().is_none_or(|line| !new_lines.contains(&line));
        self.sources.iter().zip(&kept).map(|(source, kept)| kept.filter(|_| stays(source))).collect()
    }
}

impl Source {
    pub fn is_in_use(&self) -> bool {
        self.has_takers || self.demand != Demand::default()
    }

    pub(super) fn line(&self) -> Option<&source::modbus::Line> {
        if let source::Settings::Modbus(settings) = &self.settings { Some(&settings.line) } else { None }
    }
}
