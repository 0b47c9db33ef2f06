//! Tables and questions for people, and JSON for programs.

use std::io::{self, Write};

use serde::Serialize;

/// Prints rows in columns as wide as their widest cell.
pub fn table<R: AsRef<[String]>>(header: &[&str], rows: &[R]) -> io::Result<()> {
    let header: Vec<String> = header.iter().map(ToString::to_string).collect();
    let rows = std::iter::once(&header[..]).chain(rows.iter().map(AsRef::as_ref));
    let rows: Vec<Vec<String>> = rows.map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<usize> = (0..header.len()).map(|column| width(column).unwrap_or(0)).collect();
    let mut out = io::BufWriter::new(io::stdout().lock());
    for row in &rows {
        let line: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(out, "{}", line.trim_end())?;
    }
    out.flush()
}

/// Escapes control characters, so that a device's text cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// Prints one JSON value on one line.
pub fn json_line(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{}", serde_json::to_string(value)?)
}

/// Asks the person at the terminal. Anything but yes is no.
pub fn agrees(question: &str) -> io::Result<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
