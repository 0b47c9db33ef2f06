//! `plantpost trust`: shows an OPC UA server's certificate, and accepts it for one source.
//!
//! It only writes files. A running agent finds them at its next attempt to connect.

use std::io::{IsTerminal as _, Write as _};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{Failure, Outcome, agent_file, block_on, output};
use crate::source::Settings;
use crate::source::opcua::{self, Certificate, Server, Store};

#[derive(clap::Args)]
pub struct Args {
    /// An agent file, or the name of an installed agent
    agent: PathBuf,
    /// The OPC UA source; not needed if there is only one
    source: Option<String>,
    /// Accept without asking, if the certificate has this SHA-256 or SHA-1 fingerprint
    #[arg(long)]
    fingerprint: Option<String>,
}

pub fn run(args: Args) -> Outcome {
    let (server, store) = source_of(&args.agent, args.source.as_deref())?;
    block_on(async {
        let mut out = std::io::stdout();
        let Some(certificate) = opcua::server_certificate(&server).await.map_err(Failure::general)? else {
            return Ok(writeln!(out, "This source has security = \"none\" and no use for a certificate.")?);
        };
        writeln!(out, "{}", shown(&server, &certificate))?;
        let already = is_trusted(&store, &certificate);
        if !already || args.fingerprint.is_some() {
            accept(&store, &certificate, args.fingerprint.as_deref())?;
        }
        writeln!(out, "{}", if already { "It was trusted already." } else { "It is trusted from now on." })?;
        let admission = opcua::try_session(&server, &store).await;
        if let Some((client, path)) = admission.client {
            writeln!(out, "\nThe agent shows the server {}:\n{client}", path.display())?;
        }
        Ok(match admission.outcome {
            Ok(security) => writeln!(out, "\nThe server lets the agent in ({security})."),
            Err(error) => writeln!(out, "\nThe agent cannot connect yet: {error}"),
        }?)
    })
}

/// One OPC UA source of an agent.
pub(super) fn source_of(agent: &Path, wanted: Option<&str>) -> Result<(Server, Store), Failure> {
    let settings = agent_file::load(agent)?;
    let servers = settings.catalog.sources.iter().zip(&settings.sources).filter_map(|(info, source)| {
        if let Settings::OpcUa(opcua) = &source.settings { Some((&*info.name, &opcua.server)) } else { None }
    });
    let matching: Vec<_> = servers.clone().filter(|(name, _)| wanted.is_none_or(|wanted| wanted == *name)).collect();
    if let [(name, server)] = matching[..] {
        return Ok((server.clone(), Store::new(&settings.state_dir, name)));
    }
    Err(Failure::general(match &servers.map(|(name, _)| name).collect::<Vec<_>>()[..] {
        [] => format!("{} has no OPC UA source", agent.display()),
        names => format!("name one of the OPC UA sources of {}: {}", agent.display(), names.join(", ")),
    }))
}

pub(super) fn shown(server: &Server, certificate: &Certificate) -> String {
    let problem = certificate.date_problem(Timestamp::now());
    let warning = problem.map(|problem| format!("\nBy this machine's clock it {problem}.")).unwrap_or_default();
    format!("{} shows this certificate:\n{certificate}{warning}", server.url)
}

pub(super) fn is_trusted(store: &Store, certificate: &Certificate) -> bool {
    store.trusted().is_ok_and(|trusted| trusted.is_some_and(|trusted| trusted.der() == certificate.der()))
}

/// Takes the fingerprint's word for it, or else the word of the person at the terminal.
pub(super) fn accept(store: &Store, certificate: &Certificate, fingerprint: Option<&str>) -> Outcome {
    if !is_trusted(store, certificate)
        && let Ok(Some(before)) = store.trusted()
    {
        eprintln!("It is not the one that was trusted before (SHA-1 {}).", before.thumbprint());
    }
    let refusal = match fingerprint {
        Some(fingerprint) if certificate.has_fingerprint(fingerprint) => None,
        Some(_) => Some("its fingerprint is not the one given"),
        None if !std::io::stdin().is_terminal() => {
            Some("compare a fingerprint with the device's, and run this again with --fingerprint FINGERPRINT")
        }
        None => (!output::agrees("Compare a fingerprint with the one that the device shows. Trust this certificate?")?)
            .then_some("the answer was not yes"),
    };
    match refusal {
        Some(why) => Err(Failure::general(format!("The certificate was not accepted: {why}."))),
        None => store.trust(certificate).map_err(Failure::general),
    }
}
