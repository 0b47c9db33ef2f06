//! `plantpost test`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::json;

use super::output::{self, printable};
use super::{Failure, Outcome, agent_file};
use crate::clock::Now;
use crate::config::Place;
use crate::inbox::Rehearsal;
use crate::notification::case::Mismatch;
use crate::value::Value;

#[derive(clap::Args)]
pub struct Args {
    /// Agent files, or the names of installed agents
    #[arg(required = true, value_name = "AGENT")]
    agents: Vec<PathBuf>,
    /// Print one JSON object for each test
    #[arg(long)]
    json: bool,
}

/// Every test starts at 2000-01-01T00:00:00Z, so that times in messages can be expected.
const START: Timestamp = Timestamp::constant(946_684_800, 0);
/// A failure lists this many messages of each side.
const SHOWN: usize = 20;

pub fn run(args: Args) -> Outcome {
    let mut results = Vec::new();
    for agent in &args.agents {
        results.extend(run_file(agent, args.json)?);
    }
    let failed = results.iter().filter(|passed| !**passed).count();
    if !args.json {
        writeln!(io::stdout(), "{} passed, {failed} failed", results.len() - failed)?;
    }
    if failed == 0 { Ok(()) } else { Err(Failure::general("")) }
}

/// Whether each test passed.
fn run_file(agent: &Path, as_json: bool) -> Result<Vec<bool>, Failure> {
    let loaded = agent_file::load_with_tests(agent)?;
    if loaded.tests.is_empty() {
        return Err(Failure::general(format_args!("{} has no [[tests]]", agent.display())));
    }
    let print = if as_json { print_json } else { print_text };
    let each = loaded.tests.iter().map(|(case, places)| {
        let (settings, now) = (&loaded.settings, Now { wall: START, ..Now::read() });
        let mut documents =
            Rehearsal::new(settings.into(), settings.delivery.backlog(), now).map_err(Failure::general)?;
        let mismatch = case.run(&settings.rules, &mut documents, now).err();
        print(&loaded.settings.name, &case.name, mismatch.as_ref().map(|found| (found, &places[found.step])))?;
        Ok(mismatch.is_none())
    });
    each.collect()
}

fn print_text(agent: &str, name: &str, failure: Option<(&Mismatch, &Place)>) -> io::Result<()> {
    let line = |text: String| writeln!(io::stdout(), "{}", printable(&text));
    let Some((mismatch, place)) = failure else { return line(format!("ok      {agent}: {name}")) };
    line(format!("FAILED  {agent}: {name}"))?;
    line(format!("  {place}, step {}: {}", mismatch.step + 1, mismatch.what))?;
    for index in 0..mismatch.expected.len().max(mismatch.actual.len()).min(SHOWN) {
        for (side, messages) in [("expected", &mismatch.expected), ("actual", &mismatch.actual)] {
            let message = messages.get(index).map_or_else(|| "nothing".to_owned(), Value::to_json);
            line(format!("    {} {side:8}  {message}", index + 1))?;
        }
    }
    mismatch.problems.iter().try_for_each(|problem| line(format!("  note: {problem}")))
}

fn print_json(agent: &str, name: &str, failure: Option<(&Mismatch, &Place)>) -> io::Result<()> {
    let mut line = json!({ "agent": agent, "name": name, "passed": failure.is_none() });
    if let Some((Mismatch { step, what, expected, actual, problems }, place)) = failure {
        let [expected, actual] = [expected, actual].map(|side| Vec::from_iter(side.iter().map(Value::to_json_value)));
        line["failure"] = json!({
            "step": step + 1, "line": place.line(), "reason": what,
            "expected": expected, "actual": actual, "problems": problems,
        });
    }
    output::json_line(&line)
}
