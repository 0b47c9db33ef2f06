//! The command line: one file per command.

pub mod agent_file;
mod browse;
mod check;
mod console;
#[cfg(feature = "demo")]
mod demo;
mod failure;
mod init;
pub mod logging;
mod man;
mod operator;
pub mod output;
mod pause;
mod queue;
mod read;
mod receive;
mod run;
mod schema;
#[cfg(feature = "demo")]
mod simulate;
mod status;
mod tap;
mod test;
mod trust;

use std::io::Write as _;
use std::process::ExitCode;

use clap::{CommandFactory as _, Parser, Subcommand};

pub use failure::{Failure, Outcome};

#[derive(Parser)]
#[command(version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an agent
    Run(run::Args),
    /// Validate agent files, touching no network
    Check(check::Args),
    /// Show what is connected, what is queued, and what blocks delivery
    Status(status::Args),
    /// Look at queued messages, and act on them
    Queue(queue::Args),
    /// Hold delivery. Acquisition goes on
    Pause(pause::PauseArgs),
    /// Release delivery that is paused or suspended
    Resume(pause::ResumeArgs),
    /// Serve the web page that shows and operates every agent on this host
    Console(console::Args),
    /// Read every tag of an agent, or one address, once
    Read(read::Args),
    /// List an OPC UA server's nodes
    Browse(browse::Args),
    /// Show an OPC UA server's certificate, and accept it
    Trust(trust::Args),
    /// Watch a running agent's values and messages
    Tap(tap::Args),
    /// Run the tests in an agent file, touching no network
    Test(test::Args),
    /// Append messages to a file exactly once, and send receipts
    Receive(receive::Args),
    /// Write a starter agent file
    Init(init::Args),
    /// Print the JSON Schema of agent files
    Schema(schema::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages
    #[command(hide = true)]
    Man(man::Args),
    /// Run a simulated plant, for trying the example agents
    #[cfg(feature = "demo")]
    Simulate(simulate::Args),
    /// Watch an agent survive a broker outage and a crash
    #[cfg(feature = "demo")]
    Demo(demo::Args),
}

pub fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Run(args) => run::run(args),
        Command::Check(args) => check::run(args),
        Command::Status(args) => status::run(args),
        Command::Queue(args) => queue::run(args),
        Command::Pause(args) => pause::pause(args),
        Command::Resume(args) => pause::resume(args),
        Command::Console(args) => console::run(args),
        Command::Read(args) => read::run(args),
        Command::Browse(args) => browse::run(args),
        Command::Trust(args) => trust::run(args),
        Command::Tap(args) => tap::run(args),
        Command::Test(args) => test::run(args),
        Command::Receive(args) => receive::run(args),
        Command::Init(args) => init::run(args),
        Command::Schema(args) => schema::run(args),
        Command::Completions { shell } => completions(shell),
        Command::Man(args) => man::run(args),
        #[cfg(feature = "demo")]
        Command::Simulate(args) => simulate::run(args),
        #[cfg(feature = "demo")]
        Command::Demo(args) => demo::run(args),
    };
    let status = outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS);
    logging::flush();
    status
}

pub fn command() -> clap::Command {
    Arguments::command()
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "plantpost", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// Runs `work` on one thread, which is all that any command needs.
pub fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
