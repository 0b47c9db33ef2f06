//! `plantpost simulate`.

use std::io::{self, Write as _};

use super::{Failure, Outcome, block_on, output};
use crate::demo::broker::{self, Subscriber};
use crate::demo::plant::{self, Plant};
use crate::demo::{self, Devices, Error};

/// Everything listens on 127.0.0.1 only. Port 0 takes any that is free.
#[derive(clap::Args)]
pub struct Args {
    /// The port of the Modbus TCP gateway
    #[arg(long, default_value_t = 5020, value_name = "PORT")]
    modbus_port: u16,
    /// The port of the OPC UA server
    #[arg(long, default_value_t = 4840, value_name = "PORT")]
    opcua_port: u16,
    /// The port of the MQTT broker. If it is taken, no broker is started
    #[arg(long, default_value_t = 1883, value_name = "PORT")]
    mqtt_port: u16,
    /// Start no broker
    #[arg(long, conflicts_with = "mqtt_port")]
    no_broker: bool,
    /// Do not print the messages that the broker receives
    #[arg(long, short)]
    quiet: bool,
}

pub fn run(args: Args) -> Outcome {
    block_on(async {
        let interrupted = demo::interrupted()?;
        let devices = Devices::start(Plant::default(), args.modbus_port, args.opcua_port).await.map_err(not_started)?;
        let (first, last) = plant::METERS.into_inner();
        eprintln!("Modbus  tcp://{}", devices.modbus);
        eprintln!(
            "        unit {}: a press; {}: an assembly station; {}: an inverter; {first} to {last}: energy meters",
            plant::PRESS,
            plant::STATION,
            plant::INVERTER
        );
        eprintln!("OPC UA  opc.tcp://{}\n        an oven, with no security", devices.opcua);
        let _subscriber = if args.no_broker { None } else { start_broker(&args).await? };
        eprintln!(
            "\nThe plant is running; Ctrl-C ends it. In another terminal, try: plantpost run agents/press-1.toml"
        );
        interrupted.await;
        Ok(())
    })
}

fn not_started(error: Error) -> Failure {
    match error {
        Error::Listen { .. } => Failure::general(format!(
            "{error}\nIs a simulator running already? --modbus-port and --opcua-port set other ports."
        )),
        error => error.into(),
    }
}

async fn start_broker(args: &Args) -> Result<Option<Subscriber>, Error> {
    let address = match broker::start(args.mqtt_port).await {
        Err(Error::Listen { address, cause, .. }) if cause.kind() == io::ErrorKind::AddrInUse => {
            eprintln!("MQTT    {address} is taken, so no broker is started. Agents that send there reach the one");
            eprintln!("        that has it; to watch: mosquitto_sub -p {} -t '#' -v", address.port());
            return Ok(None);
        }
        started => started?,
    };
    eprintln!("MQTT    mqtt://{address}\n        a test bench, which publishes on benches/leak-1/result");
    tokio::spawn(demo::bench::run(address));
    if args.quiet {
        return Ok(None);
    }
    eprintln!("        a broker, whose messages are printed here");
    broker::subscribe(address, print_message).await.map(Some)
}

fn print_message(topic: &str, payload: &[u8]) {
    let line = output::printable(&format!("{topic} {}", String::from_utf8_lossy(payload)));
    let _ = writeln!(io::stdout(), "{line}");
}
