//! CSV: each row of a [table](crate::table) is a document.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::decimals::{Ambiguous, Cell, Decimals, Wanted};
use super::split::{Attempt, Format, Spans, failure, malformed};
use super::{Csv, LARGEST_DOCUMENT, json};
use crate::document::{Failure, LARGEST};
use crate::table::{DELIMITERS, Fault, Heading, MOST_COLUMNS, Mark, Misfit, Options, Reading, Table, Unreadable};
use crate::value::Value;

/// No file has more cells than bytes, until its short rows are filled up.
const MOST_CELLS: usize = LARGEST;

/// A row that is kept alone may begin with this line, to keep what the rest of its file showed: one sign a column.
const MARKS_LINE: &str = "decimal=";
const MARK_SIGNS: [(Mark, char); 4] =
    [(Mark::Unknown, '-'), (Mark::Point, '.'), (Mark::Comma, ','), (Mark::Unclear, '?')];

pub struct Sheet {
    table: Table,
    /// As it is written, with a line end. Empty if there is none.
    heading: String,
    /// One for each column. A column without a name is left out of documents.
    names: Vec<Arc<str>>,
    stated_comma: Option<bool>,
    /// The cells of the last row read that are [`Cell::Doubtful`]: the field's position, and the column's.
    doubtful: Vec<(usize, usize)>,
}

/// `guessing` says that CSV is one of several formats, so plain text must not pass for it.
pub fn split(text: &str, options: &Csv, guessing: bool, lone: bool) -> Attempt {
    let has_skipped = !lone && options.skip_lines.is_some_and(|lines| lines > 0);
    if !has_skipped && (text.trim_start().starts_with('<') || json::begins_like_json(text)) {
        return Ok(Err("CSV does not begin like XML or JSON".into()));
    }
    if !has_skipped && is_json_below_remarks(text) {
        return Ok(Err("CSV is not JSON under a comment or a code fence, which JSON does not allow".into()));
    }
    let kept_marks = text.lines().take(2).enumerate().find_map(|(at, line)| Some((at, line.strip_prefix(MARKS_LINE)?)));
    let kept_marks = kept_marks.filter(|_| lone);
    let skip_lines = if lone { Some(kept_marks.map_or(0, |(at, _)| at + 1)) } else { options.skip_lines };
    let heading = match &options.columns {
        Some(columns) => Heading::Absent { columns: columns.len() },
        None => Heading::Names { least: if guessing { 2 } else { 1 } },
    };
    let mut table = match Table::find(text, Options { delimiter: options.delimiter, skip_lines, heading }) {
        Ok(table) => table,
        Err(Unreadable::NoTable) => return Ok(Err("CSV has a heading with two columns or more".into())),
        Err(Unreadable::Ambiguous(both @ [upper, lower])) => {
            return Err(suggest_two_rows(ambiguous(both), text, upper, lower.heading));
        }
        Err(Unreadable::Unexplained { reading, line, fault }) => {
            return Err(suggest_two_rows(unexplained(reading, line, &fault), text, reading, Some(line)));
        }
    };
    for (mark, sign) in table.marks.iter_mut().zip(kept_marks.iter().flat_map(|(_, signs)| signs.chars())) {
        *mark = MARK_SIGNS.iter().find(|(_, known)| *known == sign).map_or(*mark, |(mark, _)| *mark);
    }
    let sheet = Sheet::new(text, table, options)?;
    let spans = sheet.spans(text)?;
    if spans.is_empty() && guessing {
        return Err(failure("it has one line, and no rows under that heading"));
    }
    Ok(Ok((Format::Csv(sheet.into()), spans)))
}

/// Its commas would pass for delimiters.
fn is_json_below_remarks(text: &str) -> bool {
    let is_remark =
        |line: &&str| line.is_empty() || ["//", "/*", "*", "#", "```"].iter().any(|it| line.starts_with(it));
    let first = text.lines().map(str::trim).find(|line| !is_remark(line)).unwrap_or_default();
    matches!(first, "[" | "{") || first.starts_with("{\"") || first.starts_with("[{")
}

fn ambiguous([first, second]: [Reading; 2]) -> Failure {
    let help = match (first.heading, second.heading) {
        (Some(upper), Some(lower)) if first.delimiter == second.delimiter => {
            format!("set `skip_lines` to {} or {}", upper - 1, lower - 1)
        }
        _ => "set `delimiter`".into(),
    };
    failure(format!("it has two readings: {first}, or {second}; {help}"))
}

fn unexplained(reading: Reading, line: usize, fault: &Fault) -> Failure {
    const SKIP: &str = "If lines stand above the heading, set `skip_lines`";
    let reason = match fault {
        Fault::DataInHeading(cell) => format!(
            "this is read as the heading, but `{cell}` looks like data. If there is no heading, name the `columns`; \
             otherwise set `skip_lines` to the number of lines above it"
        ),
        Fault::TooManyColumns => format!("the heading has more than the limit of {MOST_COLUMNS} columns"),
        Fault::OpenQuote => "a quote is opened here and never closed".into(),
        Fault::SecondHeading => format!(
            "a second table seems to begin here, and a file holds one. If this is the heading, set `skip_lines` to {}; \
             if it is a row, name the `columns`",
            line - 1
        ),
        Fault::OtherDelimiter => format!("this row does not go with {reading}; set `delimiter`. {SKIP}"),
        Fault::Rows(misfit @ Misfit::Long { .. }) => format!(
            "{misfit}. Most rows do not fit {reading}. {SKIP}; if numbers have decimal commas, they need another \
             `delimiter` or quotes"
        ),
        Fault::Rows(Misfit::CutOff) => Misfit::CutOff.to_string(),
        Fault::Rows(misfit) => format!("{misfit}. Most rows do not fit {reading}. {SKIP}"),
        Fault::NoRows => format!("this is read as the heading, and has no rows under it. {SKIP}"),
    };
    malformed(line as u32, reason)
}

/// Adds that advice to a failure at `line`, if that line could be the second row of the heading.
fn suggest_two_rows(failure: Failure, text: &str, reading: Reading, line: Option<usize>) -> Failure {
    match (reading.heading, line) {
        (Some(first), Some(second)) if second == first + 1 && line == reading.second_heading_line(text) => {
            let advice = format!(
                "If lines {first} and {second} are one heading, such as names over units, set `skip_lines` to {second} \
                 and name the `columns`"
            );
            Failure { reason: format!("{}. {advice}", failure.reason), ..failure }
        }
        _ => failure,
    }
}

/// A name that stands again gets the first number that no other column has: `unit`, `unit_2`.
fn distinct<'a>(written: impl Iterator<Item = &'a str> + Clone) -> Vec<Arc<str>> {
    let (taken, mut counts): (HashSet<&str>, _) = (written.clone().collect(), HashMap::new());
    let name = |name: &'a str| {
        let count = counts.entry(name).or_insert(0);
        *count += 1;
        if *count == 1 || name.is_empty() {
            return name.into();
        }
        while taken.contains(&*format!("{name}_{count}")) {
            *count += 1;
        }
        format!("{name}_{count}").into()
    };
    written.map(name).collect()
}

impl Sheet {
    fn new(text: &str, table: Table, options: &Csv) -> Result<Self, Failure> {
        let (names, heading) = match table.heading(text) {
            Some(row) if row.span.len() > LARGEST_DOCUMENT => {
                return Err(failure(format!("its heading is longer than the limit of {LARGEST_DOCUMENT} bytes")));
            }
            Some(row) => (distinct(row.texts()), format!("{}\n", &text[row.span.clone()])),
            None => (options.columns.iter().flatten().map(|name| name.as_str().into()).collect(), String::new()),
        };
        Ok(Self { table, heading, names, stated_comma: options.decimal_comma, doubtful: Vec::new() })
    }

    /// A bench that appends to its file may write the heading again.
    fn spans(&self, text: &str) -> Result<Spans, Failure> {
        let (heading, mut rows) = (self.table.heading(text), self.table.rows(text));
        let (mut spans, mut row, mut cells) = (Spans::default(), Default::default(), 0);
        while rows.read(&mut row) {
            let is_heading = match &heading {
                Some(heading) => row.repeats(heading),
                None => row.texts().eq(self.names.iter().map(|name| &**name)),
            };
            if !is_heading {
                spans.push(row.span.clone())?;
                cells += self.names.len();
            }
            if cells > MOST_CELLS {
                return Err(failure(format!("it has more than the limit of {MOST_CELLS} cells")));
            }
        }
        Ok(spans)
    }

    /// Adds what the table shows of why the row in that line has failed.
    pub fn explain(&self, failure: Failure, text: &str, line: usize) -> Failure {
        suggest_two_rows(failure, text, self.table.reading, Some(line))
    }

    fn decimals(&self, column: usize) -> Decimals {
        Decimals { stated_comma: self.stated_comma, shown: self.table.marks[column] }
    }

    /// [`Self::settle_numbers`] finishes the document.
    pub fn read(&mut self, text: &str, span: &Range<usize>) -> Result<Value, String> {
        let row = self.table.row(text, span);
        if let Some(misfit) = self.table.misfit(&row) {
            return Err(misfit.to_string());
        }
        self.doubtful.clear();
        let mut fields = Vec::with_capacity(self.names.len());
        for (column, name) in self.names.iter().enumerate() {
            let cell = row.cell(column);
            let value = match self.decimals(column).read(cell) {
                _ if name.is_empty() && cell.is_empty() => continue,
                _ if name.is_empty() => return Err(Misfit::Unnamed(cell.into()).to_string()),
                Cell::AsWritten => cell.into(),
                Cell::Rewritten(number) => number.into(),
                Cell::Doubtful => {
                    self.doubtful.push((fields.len(), column));
                    cell.into()
                }
            };
            fields.push((name.clone(), Value::Text(value)));
        }
        Ok(Value::Struct(fields.into()))
    }

    /// Rewrites those numbers of the last row read which depend on what is `wanted` of their field.
    pub fn settle_numbers(&self, document: Value, wanted: impl Fn(&str) -> Wanted) -> Result<Value, String> {
        let mut fields = match &document {
            Value::Struct(fields) if !self.doubtful.is_empty() => fields.to_vec(),
            _ => return Ok(document),
        };
        for &(field, column) in &self.doubtful {
            let (name, value) = &mut fields[field];
            let cell = value.to_text();
            let number = self.decimals(column).settle(&cell, wanted(name)).map_err(|Ambiguous| {
                let whole = cell.replace(['.', ','], "");
                format!(
                    "`{cell}` is ambiguous in `{name}`: it is {whole}, or a thousandth of that; set `decimal` to the \
                     mark that the file uses, or make the field a string in a schema"
                )
            })?;
            if let Some(number) = number {
                *value = Value::Text(number.into());
            }
        }
        Ok(Value::Struct(fields.into()))
    }

    /// The heading and one row, under whatever it takes to read them as they were read in their file.
    pub fn alone(&self, text: &str, span: &Range<usize>) -> String {
        let (row, delimiter) = (self.table.row(text, span), self.table.reading.delimiter);
        let mut alone = String::new();
        let first_line = if self.heading.is_empty() { &text[span.clone()] } else { &self.heading };
        if first_line.bytes().any(|byte| byte != delimiter && DELIMITERS.contains(&byte)) {
            alone += &format!("sep={}\n", char::from(delimiter));
        }
        let depends_on_mark =
            |cell: &str| !matches!(Decimals { stated_comma: None, shown: Mark::Comma }.read(cell), Cell::AsWritten);
        if row.texts().any(depends_on_mark) {
            let sign = |mark: &Mark| MARK_SIGNS.iter().find(|(known, _)| known == mark).map(|(_, sign)| sign);
            alone += &format!("{MARKS_LINE}{}\n", self.table.marks.iter().filter_map(sign).collect::<String>());
        }
        alone += &self.heading;
        alone += &text[span.clone()];
        // Alone, a short row would pass for one that was cut off.
        if self.table.misfit(&row).is_none() {
            alone.extend(std::iter::repeat_n(char::from(delimiter), self.names.len().saturating_sub(row.count)));
        }
        alone
    }
}
