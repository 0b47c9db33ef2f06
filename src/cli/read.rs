//! `plantpost read`. It never writes to a device.

mod address;
mod agent;

use super::{Failure, Outcome};
use crate::value::{Quality, Reading, Value};

#[derive(clap::Args)]
pub struct Args {
    /// An agent file, the name of an installed agent, or a device's URL
    #[arg(value_name = "AGENT|URL")]
    target: String,
    /// With a URL: a Modbus address such as holding:0 or 40001, or an OPC UA node
    address: Option<String>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    modbus: address::Options,
}

pub fn run(args: Args) -> Outcome {
    match (args.target.contains("://"), &args.address) {
        (false, None) => agent::read(&args.target, args.json),
        (true, Some(address)) => address::read(&args.target, address, &args.modbus, args.json),
        _ => Err(Failure::general(
            "write `plantpost read AGENT`, or a URL and an address: `plantpost read tcp://127.0.0.1:502 40001`",
        )),
    }
}

/// As in a message, except that a person is shown which number is not finite.
fn shown(value: &Value) -> String {
    match value {
        Value::F32(number) if !number.is_finite() => number.to_string(),
        Value::Float(number) if !number.is_finite() => number.to_string(),
        _ => serde_json::to_string(value).unwrap_or_default(),
    }
}

fn quality(reading: &Reading) -> &'static str {
    match reading.quality {
        Quality::Good => "Good",
        Quality::Uncertain(why) | Quality::Bad(why) => why,
    }
}
