//! `plantpost read URL ADDRESS` for Modbus: every way to read an address and its neighbours, so that the right one shows.

use std::collections::BTreeMap;
use std::io::{self, Write as _};
use std::time::Duration;

use serde::Serialize;

use super::shown;
use crate::cli::{Failure, Outcome, block_on, output};
use crate::source::modbus::{Address, Bus, Fault, Format, Line, Order, Parity, Request, Serial, Settings, Span, Unit};
use crate::value::{Reading, Value};

#[derive(clap::Args)]
#[command(next_help_heading = "With a Modbus URL")]
pub struct Options {
    /// The device's unit (slave) number
    #[arg(long, default_value_t = 1, requires = "address")]
    unit: u8,
    /// For connecting, and for each reply
    #[arg(long, default_value = "1s", value_parser = timeout, requires = "address")]
    timeout: Duration,
    /// The speed of a serial port
    #[arg(long, default_value_t = Serial::default().baud, value_parser = clap::value_parser!(u32).range(50..), requires = "address")]
    baud: u32,
    /// none, even or odd
    #[arg(long, default_value = "even", value_parser = parity, requires = "address")]
    parity: Parity,
    /// 1 or 2
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=2), requires = "address")]
    stop_bits: u8,
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let sound = humantime::parse_duration(text).ok().filter(|timeout| timeout.as_secs() <= 3600);
    sound.ok_or("write it like 500ms or 5s, up to 1h")
}

fn parity(text: &str) -> Result<Parity, &'static str> {
    let named = Parity::NAMES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    named.map(|(_, parity)| parity).ok_or("write none, even or odd")
}

/// The registers or bits that could be read, by address.
type Found = BTreeMap<u32, u16>;

/// One address, read as one type.
#[derive(Serialize)]
struct Row {
    address: String,
    in_manuals: String,
    r#type: &'static str,
    /// One for each of [`Order::NAMES`].
    #[serde(flatten)]
    values: BTreeMap<&'static str, Value>,
}

pub fn read(url: &str, address: &str, options: &Options, json: bool) -> Outcome {
    let serial = Serial { baud: options.baud, parity: options.parity, stop_bits: options.stop_bits };
    let line = Line::parse(url, serial).map_err(Failure::general)?;
    let asked: Address = address.parse().map_err(Failure::general)?;
    let neighbours = [Some(asked.offset), asked.offset.checked_sub(1), asked.offset.checked_add(1)];
    let addresses: Vec<Address> = neighbours.into_iter().flatten().map(|offset| Address { offset, ..asked }).collect();
    let unit = Unit { name: None, id: options.unit };
    let fetched =
        block_on(async { Ok(fetch(&mut Bus::new(line.clone(), Duration::ZERO), options, &addresses).await) })?;
    let found = fetched.map_err(|fault| Failure::general(fault.advice(&line, &unit)))?;
    let groups: Vec<Vec<Row>> = addresses.iter().map(|address| rows(*address, &found)).collect();
    if json {
        groups.iter().flatten().try_for_each(output::json_line)?;
    } else {
        addresses.iter().zip(&groups).try_for_each(|(address, rows)| print(*address, asked, rows))?;
    }
    if groups[0].is_empty() {
        return Err(Failure::general(format_args!("{unit} refuses {asked}; check the address and its table")));
    }
    Ok(())
}

/// One read if the device allows it, so that all rows show one moment. Otherwise whatever it does allow.
async fn fetch(bus: &mut Bus, options: &Options, addresses: &[Address]) -> Result<Found, Fault> {
    let widths: &[u16] = if addresses[0].table.holds_bits() { &[1] } else { &[4, 2, 1] };
    let spans = addresses.iter().flat_map(|it| widths.iter().map(|width| Span::new(it.table, it.offset, *width)));
    let (mut found, mut unanswered) = (Found::new(), None);
    for span in spans.clone().reduce(Span::with).into_iter().chain(spans) {
        if (span.start..span.end).all(|at| found.contains_key(&at)) {
            continue;
        }
        match bus.call(options.unit, &Request::Read(span), options.timeout).await {
            Ok(values) => found.extend((span.start..).zip(values)),
            Err(fault) if fault.is_unanswered() => unanswered = unanswered.or(Some(fault)),
            Err(_) => {}
        }
    }
    unanswered.filter(|_| found.is_empty()).map_or(Ok(found), Err)
}

fn rows(address: Address, found: &Found) -> Vec<Row> {
    let row = |name, format: Format, view: &dyn Fn(Value) -> Value| {
        let registers = (address.offset.into()..).take(format.width().into()).map(|at: u32| found.get(&at).copied());
        let registers: Vec<u16> = registers.collect::<Option<_>>()?;
        let values = Order::NAMES.map(|(name, order)| (name, view(format.decode(order, &registers).value))).into();
        Some(Row { address: address.to_string(), in_manuals: address.as_in_manuals(), r#type: name, values })
    };
    let integer = |value| if let Value::Int(number) = value { number } else { 0 };
    match address.bit {
        _ if address.table.holds_bits() => Vec::from_iter(row("bool", Format::Bool, &|value| value)),
        Some(bit) => Vec::from_iter(row("bool", Format::U16, &|value| Value::Bool(integer(value) >> bit & 1 == 1))),
        None => {
            let hex = row("hex", Format::U16, &|value| Value::Text(format!("{:04X}", integer(value)).into()));
            let formats = Format::NAMES[1..].iter().map(|(name, format)| match format {
                Format::Text(_) => (*name, Format::Text(8)),
                _ => (*name, *format),
            });
            hex.into_iter().chain(formats.filter_map(|(name, format)| row(name, format, &|value| value))).collect()
        }
    }
}

fn print(address: Address, asked: Address, rows: &[Row]) -> io::Result<()> {
    let (lead, place) = match address.offset.cmp(&asked.offset) {
        std::cmp::Ordering::Equal => ("", ""),
        std::cmp::Ordering::Less => ("\n", ", one lower"),
        std::cmp::Ordering::Greater => ("\n", ", one higher"),
    };
    let title = format!("{lead}{address} ({} in manuals){place}", address.as_in_manuals());
    let cells = |row: &Row| {
        let values = Order::NAMES.iter().map(|(name, _)| shown(&row.values[name]));
        std::iter::once(row.r#type.to_owned()).chain(values).collect::<Vec<_>>()
    };
    match rows {
        [] => writeln!(io::stdout(), "{title}: refused"),
        [row] if address.table.holds_bits() => writeln!(io::stdout(), "{title}: {}", cells(row)[1]),
        _ => {
            writeln!(io::stdout(), "{title}")?;
            let header: Vec<&str> = std::iter::once("TYPE").chain(Order::NAMES.map(|(name, _)| name)).collect();
            output::table(&header, &rows.iter().map(cells).collect::<Vec<_>>())
        }
    }
}

/// Notes on the first few floats that are too large or small to be measurements, as one in the wrong order mostly is.
pub fn doubts(settings: &Settings, readings: &[Reading]) -> impl Iterator<Item = String> {
    let doubt = |(index, reading): (usize, &Reading)| {
        let (tag, unit) = (settings.tag(index), settings.units[index / settings.tags.len()].id);
        let size = match reading.value {
            Value::F32(number) => f64::from(number.abs()),
            Value::Float(number) if matches!(tag.format, Format::F32 | Format::F64) => number.abs(),
            _ => 0.0,
        };
        (size != 0.0 && !(1e-6..1e10).contains(&size)).then(|| {
            let command = format!("plantpost read {} {} --unit {unit}", arguments(&settings.line), tag.span().first());
            format!(
                "`{}` is an unlikely number; if its `order` or address is wrong, this shows the right one: {command}",
                tag.common.name
            )
        })
    };
    readings.iter().enumerate().filter_map(doubt).take(5)
}

fn arguments(line: &Line) -> String {
    let (url, options) = match line {
        Line::Serial(path, Serial { baud, parity, stop_bits }) => {
            let parity = Parity::NAMES[*parity as usize].0;
            (format!("rtu://{path}"), format!(" --baud {baud} --parity {parity} --stop-bits {stop_bits}"))
        }
        _ => (line.to_string(), String::new()),
    };
    let plain = url.chars().all(|c| c.is_ascii_alphanumeric() || "/_-+.:".contains(c));
    if plain { url + &options } else { format!("'{}'{options}", url.replace('\'', "%27")) }
}
