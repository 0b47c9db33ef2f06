//! `plantpost read URL NODE` for OPC UA.

use jiff::Timestamp;
use serde::Serialize;

use super::{quality, shown};
use crate::cli::browse::Access;
use crate::cli::{Failure, Outcome, block_on, output};
use crate::source::opcua::{self, Node};
use crate::value::Value;

#[derive(Serialize)]
struct Line<'a> {
    node: &'a str,
    value: &'a Value,
    quality: &'static str,
    time: Option<String>,
}

pub fn read(url: &str, written: &str, access: &Access, json: bool) -> Outcome {
    let node: Node = written.parse().map_err(Failure::general)?;
    let (reading, advice) = block_on(async {
        let (server, store) = access.to(url).await?;
        opcua::read_once(&server, &store, &node).await.map_err(Failure::general)
    })?;
    let (quality, time) = (quality(&reading), reading.time.as_ref().map(Timestamp::to_string));
    if json {
        output::json_line(&Line { node: written, value: &reading.value, quality, time })?;
    } else {
        let row = [written.into(), shown(&reading.value), quality.into(), time.unwrap_or_default()];
        output::table(&["NODE", "VALUE", "QUALITY", "TIME"], &[row])?;
    }
    advice.map_or(Ok(()), |advice| Err(Failure::general(output::printable(&advice))))
}
