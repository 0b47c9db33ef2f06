//! `plantpost init`.

use std::fs::File;
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

use super::{Failure, Outcome, output};

const STARTER: &str = include_str!("../config/starter.toml");

#[derive(clap::Args)]
pub struct Args {
    /// The agent's name, or a path that ends in it. The file is NAME.toml
    name: PathBuf,
}

pub fn run(args: Args) -> Outcome {
    let path = file_for(&args.name)?;
    let shown = output::printable(&path.to_string_lossy());
    let written = File::create_new(&path).and_then(|mut file| file.write_all(STARTER.as_bytes()));
    written.map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => Failure::general(format!("{shown} exists already, and is left as it is")),
        _ => Failure::general(format!("cannot write {shown}: {cause}")),
    })?;
    let word = shell_word(&shown);
    let next = [
        ("plantpost simulate".to_owned(), "a plant and a broker to try it on; leave it running"),
        (format!("plantpost read {word}"), "each tag's value"),
        (format!("plantpost run {word}"), "messages, which the simulator prints"),
    ];
    writeln!(io::stdout(), "Wrote {shown}. Next:")?;
    let width = next[1].0.chars().count().max(next[0].0.len());
    next.iter().try_for_each(|(command, purpose)| writeln!(io::stdout(), "  {command:width$}  # {purpose}"))?;
    Ok(())
}

/// The name goes into topics, folders and a systemd unit's name, so it keeps to what suits them all.
fn file_for(name: &Path) -> Result<PathBuf, Failure> {
    let last = name.to_str().and_then(|name| name.rsplit('/').next()).unwrap_or_default();
    let stem = last.strip_suffix(".toml").unwrap_or(last);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    if !stem.starts_with(|c: char| c.is_ascii_alphanumeric()) || !stem.chars().all(is_plain) {
        return Err(Failure::general("an agent's name has letters, digits, `-` and `_` only, as in press-1"));
    }
    Ok(name.with_file_name(format!("{stem}.toml")))
}

fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
