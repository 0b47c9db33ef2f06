//! The keys of an agent file that shape messages and their routes, and reading the file as its agent would.

use std::collections::BTreeSet;
use std::path::Path;

use crc32fast::Hasher;

use super::include::{self, Joined};
use super::tests::Purpose;
use super::{Data, File, Node, Problems, Variables, files, load_text, locate, secrets, variables};
use crate::agent::{self, Environment, Outline, Settings};

/// Besides all of `notifications`. None of these is a part of a connection, so none holds a password.
const OF_DESTINATIONS: [&str; 3] = ["qos", "eoio_group", "receipts"];
const OF_SOURCES: [&str; 9] =
    ["encoding", "disassemble", "document_type", "schemas", "validate", "party", "map", "time", "errors_to"];

#[derive(Default)]
struct Summary {
    written: Hasher,
    filled: Hasher,
    variables: BTreeSet<String>,
}

impl Summary {
    fn add(&mut self, key: &str, node: &Node) {
        self.written.update(key.as_bytes());
        match &node.data {
            Data::Table(entries) => entries.iter().for_each(|entry| self.add(&entry.key, &entry.node)),
            Data::List(items) => items.iter().for_each(|item| self.add(",", item)),
            data => {
                self.written.update(node.place.written().as_bytes());
                self.variables.extend(variables::names(node.place.written()).map(String::from));
                if let Data::Loose(text) = data {
                    self.filled.update(text.as_bytes());
                }
            }
        }
    }
}

pub(super) fn of(Joined { root, includes, .. }: &Joined, look_up: Variables<'_>) -> Outline {
    let mut summary = Summary::default();
    includes.iter().for_each(|list| summary.add("include", list));
    let eoio = root.get("agent").and_then(|agent| agent.node.get("eoio"));
    root.get("notifications").into_iter().chain(eoio).for_each(|entry| summary.add(&entry.key, &entry.node));
    for (kind, keys) in [("destinations", &OF_DESTINATIONS[..]), ("sources", &OF_SOURCES)] {
        for table in root.get(kind).into_iter().flat_map(|all| all.node.entries()) {
            for entry in keys.iter().filter_map(|key| table.node.get(key)) {
                summary.add(&format!("{}.{}", table.key, entry.key), &entry.node);
            }
        }
    }
    let written = summary.written.finalize();
    summary.filled.update(&written.to_be_bytes());
    let variables = summary.variables.iter().map(|name| (name.clone(), (look_up.0)(name).is_some())).collect();
    Outline { written, filled: summary.filled.finalize(), variables, guessed: None }
}

/// A variable as the agent last saw it. This process's own environment serves for those that the agent did not note.
fn look_up(path: &Path, environment: &Environment, name: &str) -> Option<String> {
    environment.get(name).cloned().unwrap_or_else(|| secrets::look_up(path, name))
}

fn environment(path: &Path) -> Environment {
    locate(path).map(|location| agent::saved_environment(&location.state_dir)).unwrap_or_default()
}

/// For a command that stands in for a stopped agent. `None` if the file cannot be loaded.
pub fn load_as_agent(path: &Path) -> Option<Settings> {
    let (environment, text) = (environment(path), files::read_text(path).ok()?);
    let look_up = |name: &str| look_up(path, &environment, name);
    let mut settings = load_text(path, &text, Variables(&look_up)).ok()?.settings;
    let is_unknown = |name: &&String| !environment.contains_key(*name) && look_up(name).is_none();
    settings.outline.guessed = settings.outline.variables.keys().find(is_unknown).cloned();
    Some(settings)
}

/// The [`Outline::written`] of the file as it is now. It needs no secret, and the file need not be right.
pub fn checksum(path: &Path) -> u32 {
    let (environment, file) = (environment(path), File::new(path, files::read_text(path).unwrap_or_default()));
    let variables = Variables(&|name| look_up(path, &environment, name));
    of(&include::join(&file, variables, Purpose::Run, &Problems::default()), variables).written
}
