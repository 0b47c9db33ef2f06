//! The agent file as a whole, and its `[agent]` table.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{File, Item, Key, Keys, Node, Problems, Report, Section, Shape, Variables};
use super::{destination, files, include, notification, source, tests};
use crate::agent::{Settings, Source};
use crate::dispatch;

/// Agents whose files are under this folder keep their state under [`INSTALLED_STATE`].
pub const INSTALLED: &str = "/etc/plantpost";
const INSTALLED_STATE: &str = "/var/lib/plantpost";

pub(super) const KEYS: Keys = &[&[
    Key::new("include", Shape::List(&Shape::Path), "Files whose tables are read as if they stood here."),
    Key::new("agent", Shape::Table(&[AGENT]), "What applies to the whole agent."),
    Key::new("sources", Shape::Map(&source::SHAPE), "The devices that tags are read from, by name."),
    Key::new("destinations", Shape::Map(&Shape::Table(destination::KEYS)), "MQTT brokers, by name."),
    Key::new("notifications", Shape::Map(&Shape::Table(notification::KEYS)), "Rules that turn events into messages."),
    Key::new("tests", Shape::List(&Shape::Table(tests::KEYS)), "Cases for `plantpost test`."),
]];

const AGENT: &[Key] = &[
    Key::new("eoio", Shape::Bool, "Deliver every notification exactly once in order.").default("false"),
    Key::new("max_dispatch_threads", Shape::Integer(1, 10_000), "Non-EOIO deliveries under way per destination.")
        .default("16"),
    Key::new("state_dir", Shape::Path, "The folder for the queue, the control socket and certificates."),
    Key::new("max_queue_size", Shape::Size, "At this size the agent stops taking events.").default("4GiB"),
    Key::new("commit_interval", Shape::Duration, "The least time between two writes to disk.").default("0s"),
    Key::new("journal", Shape::Either(&[Shape::Duration, Shape::Bool]), "How long delivered messages are kept.")
        .default("false"),
];

pub struct Loaded {
    pub settings: Settings,
    pub tests: tests::Tests,
    pub warnings: Report,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub name: Arc<str>,
    pub state_dir: PathBuf,
}

pub fn load(path: &Path) -> Result<Loaded, Report> {
    load_text(path, &read(path)?, Variables::ENVIRONMENT)
}

/// Loads `text` as if it were the file at `path`.
pub fn load_text(path: &Path, text: &str, variables: Variables<'_>) -> Result<Loaded, Report> {
    let problems = Problems::default();
    let joined = include::join(&File::new(path, text), variables, &problems);
    let read = if joined.whole { settings(&joined.root, &problems) } else { None };
    let read = read.filter(|_| !problems.has_errors());
    let report = Report::new(problems, variables);
    match read {
        Some((settings, tests)) => Ok(Loaded { settings, tests, warnings: report }),
        None => Err(report),
    }
}

/// Finds an agent's state, whatever else is wrong with its file.
pub fn locate(path: &Path) -> Result<Location, Report> {
    let variables = Variables::ENVIRONMENT;
    let all = Problems::default();
    let root = include::join(&File::new(path, read(path)?), variables, &all).root;
    location(&root, &all).ok_or_else(|| Report::new(all, variables))
}

fn read(path: &Path) -> Result<String, Report> {
    files::read_text(path).map_err(|cause| {
        let problems = Problems::default();
        problems.error(&File::new(path, "").place(0..0), format_args!("cannot be read: {cause}"));
        Report::new(problems, Variables::ENVIRONMENT)
    })
}

fn location(root: &Node, problems: &Problems) -> Option<Location> {
    let path = &root.place.file.path;
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let state_dir = match root.get("agent").and_then(|agent| agent.node.get("state_dir")) {
        Some(entry) => Item::of(entry, Shape::Path, problems).path()?,
        None if is_installed(path) => Path::new(INSTALLED_STATE).join(&*name),
        None => path.with_file_name(format!("{name}.state")),
    };
    Some(Location { name: name.into(), state_dir })
}

/// The folder decides, not the file: an installed file may be a link to one kept elsewhere.
fn is_installed(path: &Path) -> bool {
    let Ok(path) = std::path::absolute(path) else { return false };
    let real = |folder: &Path| folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let plainly = path.starts_with(INSTALLED) && !path.components().any(|part| part == std::path::Component::ParentDir);
    plainly || path.parent().is_some_and(|folder| real(folder).starts_with(real(Path::new(INSTALLED))))
}

fn settings(root: &Node, problems: &Problems) -> Option<(Settings, tests::Tests)> {
    let file = Item::new("", root, Shape::Table(KEYS), problems).section()?;
    let Location { name, state_dir } =
        location(root, problems).unwrap_or_else(|| Location { name: "".into(), state_dir: PathBuf::new() });
    let agent = file.section("agent");
    let mut dispatch = dispatch_settings(&name, agent);
    let commit_interval = agent.and_then(|agent| agent.duration("commit_interval")).unwrap_or_default();
    let eoio = agent.and_then(|agent| agent.bool("eoio")).unwrap_or(false);

    let sources = source::read_all(file);
    let (defaults, destinations): (Vec<_>, Vec<_>) = file.entries("destinations").map(destination::read).unzip();
    let catalog = Arc::new(sources.catalog);
    let context = notification::Context {
        agent: &name,
        eoio,
        catalog: &catalog,
        partial: &sources.partial,
        destinations: &defaults,
    };
    let sections: Vec<Section<'_>> = file.entries("notifications").filter_map(Item::section).collect();
    let notifications = notification::read(&sections, &context);
    let cases: Vec<Section<'_>> = file.list("tests").filter_map(Item::section).collect();
    let tests = tests::read(&cases, &context, &notifications.rules);

    dispatch.policies = notifications.policies;
    dispatch.destinations = destinations.into_iter().collect::<Option<_>>()?;
    for destination in &mut dispatch.destinations {
        destination.in_use = notifications.destinations.contains(&destination.name);
    }
    let sources = sources.settings.into_iter().zip(notifications.demands);
    let sources =
        sources.map(|(settings, demand)| Some(Source { settings: settings?, demand })).collect::<Option<_>>()?;
    let rules = Arc::new(notifications.rules);
    Some((Settings { name, state_dir, commit_interval, catalog, sources, rules, dispatch }, tests))
}

fn dispatch_settings(name: &Arc<str>, agent: Option<Section<'_>>) -> dispatch::Settings {
    let defaults = dispatch::Settings::new(name.clone());
    let Some(agent) = agent else { return defaults };
    dispatch::Settings {
        max_dispatch_threads: agent.integer("max_dispatch_threads").unwrap_or(defaults.max_dispatch_threads),
        max_queue_size: destination::queue_size(agent).unwrap_or(defaults.max_queue_size),
        journal: agent.get("journal").filter(|item| !item.is_false()).and_then(Item::interval),
        ..defaults
    }
}
