//! `plantpost browse`: an OPC UA server's nodes, as a tree, as JSON or as a table of tags.

use std::collections::{HashMap, HashSet};
use std::io::{BufWriter, Write as _};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Failure, Outcome, block_on, output, trust};
use crate::config::files;
use crate::source::opcua::{self, BrowsedNode, Node, Security, Server, Store, User, Variable};
use crate::value::{Quality, Value};
use crate::words;

const WIDEST_VALUE: usize = 40;
/// An expression does not take these for names.
const KEYWORDS: [&str; 6] = ["true", "false", "null", "and", "or", "not"];

#[derive(clap::Args)]
pub struct Args {
    /// opc.tcp://host:4840, or an agent whose source's security and user are to be used
    #[arg(value_name = "URL|AGENT")]
    target: String,
    /// The source of that agent; not needed if only one is OPC UA
    source: Option<String>,
    /// The node to start below [default: the Objects folder]
    #[arg(long, value_name = "NODE")]
    start: Option<Node>,
    /// How many levels to list [default: all]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    depth: Option<u16>,
    /// Print the variables as a table of tags for an agent file
    #[arg(long, conflicts_with = "json")]
    toml: bool,
    /// Print a JSON object for each node
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    access: Access,
}

/// How to reach an OPC UA server that is given by its URL alone.
#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "With an OPC UA URL")]
pub struct Access {
    /// "none" for an open connection, or a policy [default: the strongest signed and encrypted one]
    #[arg(long, value_parser = security)]
    security: Option<Security>,
    /// Accept the server's certificate without asking, if it has this fingerprint
    #[arg(long)]
    fingerprint: Option<String>,
    /// The user to log in as
    #[arg(long, requires = "password_file")]
    username: Option<String>,
    /// A file that holds that user's password
    #[arg(long, requires = "username", value_name = "FILE")]
    password_file: Option<PathBuf>,
}

fn security(word: &str) -> Result<Security, String> {
    let found = Security::WORDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    let names = || Security::WORDS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    found.map(|(_, security)| *security).ok_or_else(|| format!("choose one of {}", names()))
}

impl Access {
    /// Has an unknown certificate accepted first. Certificates are kept in the user's own state directory.
    pub async fn to(&self, url: &str) -> Result<(Server, Store), Failure> {
        let mut server = Server::at(url.parse().map_err(Failure::general)?);
        server.security = self.security.unwrap_or(server.security);
        if let Some((username, path)) = self.username.clone().zip(self.password_file.as_ref()) {
            let unreadable = |cause| Failure::general(format!("cannot read {}: {cause}", path.display()));
            server.user = User::Password { username, password: files::read_secret(path).map_err(unreadable)? };
        }
        let store = Store::new(&own_state_dir(), server.url.address());
        if let Some(certificate) = opcua::server_certificate(&server).await.map_err(in_options)?
            && (self.fingerprint.is_some() || !trust::is_trusted(&store, &certificate))
        {
            eprintln!("{}", trust::shown(&server, &certificate));
            trust::accept(&store, &certificate, self.fingerprint.as_deref())?;
        }
        Ok((server, store))
    }
}

/// Errors name the keys of an agent file. Here the same things are options.
fn in_options(error: opcua::Error) -> Failure {
    let words = Security::WORDS.iter().map(|(word, _)| word);
    let option = |text: String, word| text.replace(&format!("security = \"{word}\""), &format!("--security {word}"));
    let text = words.fold(error.to_string(), option);
    Failure::general(text.replace("`username` and `password`", "--username and --password-file"))
}

fn own_state_dir() -> PathBuf {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    state.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".local/state")).join("plantpost")
}

pub fn run(args: Args) -> Outcome {
    let found = block_on(async {
        let (server, store) = if args.target.contains("://") {
            args.access.to(&args.target).await?
        } else if args.access == Access::default() {
            trust::source_of(Path::new(&args.target), args.source.as_deref())?
        } else {
            return Err(Failure::general(
                "those options go with a URL such as opc.tcp://host:4840; an agent has its own",
            ));
        };
        let depth = args.depth.map_or(usize::MAX, usize::from);
        opcua::browse(&server, &store, args.start.as_ref(), depth).await.map_err(Failure::general)
    })?;
    match args {
        Args { toml: true, .. } => tags(&found, args.source.as_deref().unwrap_or("plc")),
        Args { json: true, .. } => Ok(found.iter().try_for_each(|found| output::json_line(&as_json(found)))?),
        _ => Ok(output::table(&["NAME", "TYPE", "VALUE", "NODE"], &found.iter().map(row).collect::<Vec<_>>())?),
    }
}

fn as_json(found: &BrowsedNode) -> serde_json::Value {
    let mut object = json!({ "path": found.path, "node": found.node.to_string() });
    if let Some(Variable { data_type, reading, .. }) = &found.variable {
        object["type"] = json!(data_type);
        object["value"] = reading.value.to_json_value();
        object["quality"] = json!(reading.quality.name());
    }
    if let Some(why) = found.unlisted {
        object["children"] = json!(why);
    }
    object
}

fn row(found: &BrowsedNode) -> Vec<String> {
    let name = format!("{}{}", "  ".repeat(found.path.len() - 1), found.path.last().map_or("", String::as_str));
    let (data_type, value) = match &found.variable {
        Some(variable) if variable.reading.quality == Quality::Good => {
            (label(variable), variable.reading.value.to_json())
        }
        Some(variable) => (label(variable), variable.reading.quality.name().into()),
        None => (String::new(), found.unlisted.unwrap_or_default().into()),
    };
    let node = found.node.to_string();
    // Quotes show a space that is part of the id.
    let node = if node.ends_with(char::is_whitespace) { quoted(&node) } else { node };
    vec![name, data_type, words::shorten(value, WIDEST_VALUE), node]
}

/// `Float`, `Float[2000]` or `Float[2,3]`. An array whose value cannot be read is `Float[]`.
fn label(variable: &Variable) -> String {
    let mut sizes = Vec::new();
    let mut level = Some(&variable.reading.value);
    while let Some(Value::Array(items)) = level {
        sizes.push(items.len().to_string());
        level = items.first();
    }
    if sizes.is_empty() && !variable.is_array {
        return variable.data_type.clone();
    }
    format!("{}[{}]", variable.data_type, sizes.join(","))
}

fn tags(found: &[BrowsedNode], source: &str) -> Outcome {
    let variables: Vec<&BrowsedNode> =
        found.iter().filter(|found| found.variable.is_some() && !found.is_property).collect();
    let mut out = BufWriter::new(std::io::stdout().lock());
    writeln!(out, "[sources.{}.tags]", key(source))?;
    for (name, found) in tag_names(variables.iter().map(|found| &found.path[..])).iter().zip(&variables) {
        let data_type = found.variable.as_ref().map(label).unwrap_or_default();
        let node = quoted(&found.node.to_string().replace("${", "$${"));
        writeln!(out, "{} = {{ node = {node} }} # {}", key(name), output::printable(&data_type))?;
    }
    Ok(out.flush()?)
}

/// TOML takes only ASCII in a key without quotes.
fn key(name: &str) -> String {
    let bare = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    if bare { name.into() } else { quoted(name) }
}

/// JSON's escapes are TOML's too, except that it leaves DEL alone.
fn quoted(text: &str) -> String {
    json!(text).to_string().replace('\x7f', "\\u007F")
}

/// Names that need no backticks in an expression: the node's own where that is unique, and else its path.
fn tag_names<'a>(paths: impl Iterator<Item = &'a [String]> + Clone) -> Vec<String> {
    let short = |path: &[String]| identifier(&path[path.len() - 1..]);
    let mut counts = HashMap::<String, usize>::new();
    paths.clone().for_each(|path| *counts.entry(short(path)).or_default() += 1);
    let (mut taken, mut suffix) = (HashSet::new(), 1);
    let name = |path| {
        let base = Some(short(path)).filter(|short| counts[short] == 1).unwrap_or_else(|| identifier(path));
        let mut name = base.clone();
        while !taken.insert(name.clone()) {
            suffix += 1;
            name = format!("{base}_{suffix}");
        }
        name
    };
    paths.map(name).collect()
}

fn identifier(parts: &[String]) -> String {
    let words = parts.iter().flat_map(|part| part.split(|c: char| !c.is_alphanumeric()));
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    if name.is_empty() {
        return "tag".into();
    }
    let is_keyword = KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(&name));
    if name.starts_with(char::is_alphabetic) && !is_keyword { name } else { format!("tag_{name}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tag_names_are_plain_and_unique() {
        let paths =
            ["Oven/Zone 1", "Oven/State", "Press/State", "Press/\"State\"", "Press/3", "温度", "Größe", "OR", "%"];
        let paths: Vec<Vec<String>> = paths.iter().map(|path| path.split('/').map(String::from).collect()).collect();
        let names = tag_names(paths.iter().map(Vec::as_slice));
        assert_eq!(
            names,
            ["Zone_1", "Oven_State", "Press_State", "Press_State_2", "tag_3", "温度", "Größe", "tag_OR", "tag"]
        );
    }

    #[test]
    fn an_array_that_cannot_be_read_is_still_labelled_as_one() {
        let reading = crate::value::Reading::bad(Quality::Bad("BadNotReadable"));
        assert_eq!(label(&Variable { data_type: "Float".into(), is_array: true, reading }), "Float[]");
    }
}
