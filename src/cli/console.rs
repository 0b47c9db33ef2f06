//! `plantpost console`.

use std::io::Write as _;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use tracing::level_filters::LevelFilter;

use super::{Failure, Outcome, agent_file, block_on, logging};
use crate::config;
use crate::console::{Console, Role, Settings, Tokens};
use crate::system::stop_signal;

#[derive(clap::Args)]
pub struct Args {
    /// Agent files, names of installed ones, or folders of them [default: /etc/plantpost/agents]
    agents: Vec<PathBuf>,
    /// Where to listen. Port 0 takes any that is free
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9460")]
    listen: SocketAddr,
    /// A name by which browsers reach the console, besides localhost and IP addresses
    #[arg(long = "host", value_name = "NAME")]
    hosts: Vec<String>,
    /// Read the operators' token from this file. With either file, no token is made or printed
    #[arg(long, value_name = "FILE")]
    operator_token_file: Option<PathBuf>,
    /// Read the viewers' token from this file
    #[arg(long, value_name = "FILE")]
    viewer_token_file: Option<PathBuf>,
}

pub fn run(args: Args) -> Outcome {
    logging::start(LevelFilter::INFO);
    let files = [(Role::Operator, args.operator_token_file), (Role::Viewer, args.viewer_token_file)];
    let files: Vec<_> = files.into_iter().filter_map(|(role, file)| Some((role, file?))).collect();
    let tokens = if files.is_empty() { Tokens::random() } else { Tokens::read(&files) };
    let tokens = tokens.map_err(|problem| Failure::new(Failure::CONFIG, problem))?;
    let settings = Settings { places: places(&args.agents)?, address: args.listen, hosts: args.hosts, tokens };
    block_on(async {
        let stop = stop_signal()?;
        let console = Console::open(settings).map_err(|cause| {
            Failure::general(format!("cannot listen on {}: {cause}; give another with --listen", args.listen))
        })?;
        if !args.listen.ip().is_loopback() {
            tracing::warn!("the console speaks plain HTTP, so its tokens cross the network unencrypted");
        }
        announce(&console, files.is_empty())?;
        tokio::select! {
            () = console.serve() => {}
            () = stop => {}
        }
        Ok(())
    })
}

fn places(agents: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    if agents.is_empty() {
        return Ok(vec![Path::new(config::INSTALLED).join("agents")]);
    }
    let place = |agent: &PathBuf| {
        let path =
            agent_file::resolve(agent).or_else(|failure| agent.is_dir().then(|| agent.clone()).ok_or(failure))?;
        path.metadata().map_err(|cause| Failure::new(Failure::CONFIG, format!("{}: {cause}", path.display())))?;
        Ok(std::path::absolute(path)?)
    };
    agents.iter().map(place).collect()
}

fn announce(console: &Console, with_tokens: bool) -> Outcome {
    let mut out = std::io::stdout().lock();
    writeln!(out, "The console is at {}", console.url())?;
    for role in [Role::Operator, Role::Viewer].into_iter().filter(|_| with_tokens) {
        writeln!(out, "  {:10}{}", format!("{role}:"), console.link(role))?;
    }
    Ok(())
}
