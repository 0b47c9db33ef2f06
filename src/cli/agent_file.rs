//! The AGENT argument: an agent file, or the name of an installed one.

use std::io::IsTerminal as _;
use std::path::{Path, PathBuf};

use super::Failure;
use crate::agent::Settings;
use crate::config::files::{agent_files, is_toml};
use crate::config::{self, Loaded, Location, Report};
use crate::words;

fn installed_folder() -> PathBuf {
    Path::new(config::INSTALLED).join("agents")
}

/// The installed agent files, by name.
pub fn installed() -> Vec<PathBuf> {
    agent_files(&installed_folder()).unwrap_or_default()
}

/// A bare name means the installed agent, whatever the current folder holds. Anything else is a path.
pub fn resolve(agent: impl AsRef<Path>) -> Result<PathBuf, Failure> {
    let agent = agent.as_ref();
    if is_toml(agent) || agent.components().count() > 1 {
        return Ok(agent.to_owned());
    }
    let file = PathBuf::from(format!("{}.toml", agent.display()));
    let path = installed_folder().join(&file);
    if path.try_exists().unwrap_or(true) {
        return Ok(path);
    }
    let hint = if file.exists() { format!("for the file here, write {}", file.display()) } else { known_agents() };
    let missing = format!("there is no agent `{}` in {}", agent.display(), installed_folder().display());
    Err(Failure::new(Failure::CONFIG, format!("{missing}; {hint}")))
}

fn known_agents() -> String {
    let names: Vec<String> =
        installed().iter().filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned())).collect();
    if names.is_empty() { "give the path of an agent file".into() } else { format!("it holds {}", names.join(", ")) }
}

/// Prints any warnings. The failure holds every problem, and has status 78.
pub fn load(agent: impl AsRef<Path>) -> Result<Settings, Failure> {
    show_problems(config::load(&resolve(agent)?)).map(|loaded| loaded.settings)
}

pub fn load_with_tests(agent: impl AsRef<Path>) -> Result<Loaded, Failure> {
    show_problems(config::load_with_tests(&resolve(agent)?))
}

fn show_problems(loaded: Result<Loaded, Report>) -> Result<Loaded, Failure> {
    let loaded = loaded.map_err(|report| refusal(&report))?;
    super::logging::say(&render(&loaded.warnings));
    Ok(loaded)
}

/// Works even if the rest of the file is wrong, or its secrets and variables are out of reach.
pub fn locate(agent: impl AsRef<Path>) -> Result<Location, Failure> {
    config::locate(&resolve(agent)?).map_err(|report| refusal(&report))
}

fn render(report: &Report) -> String {
    report.render(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
}

fn refusal(report: &Report) -> Failure {
    Failure::new(Failure::CONFIG, render(report) + &words::count(report.errors() as u64, "error"))
}
