//! CSV, as benches and spreadsheets write it.
//!
//! The heading is the first row with two cells, so titles above it need no setting. Where the rows below
//! do not fit that heading, the text is refused: a row is never passed over on a guess.

use std::collections::HashSet;
use std::io::{Cursor, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use csv::StringRecord;

use super::split::{Attempt, Format, Spans, failure, line_of, malformed};
use super::{Csv, LARGEST_DOCUMENT, json};
use crate::document::Failure;
use crate::value::Value;

pub const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How much is looked at to find the separator and the heading.
const SAMPLE_ROWS: usize = 200;
const SAMPLE_BYTES: usize = 1 << 20;
const MOST_COLUMNS: usize = 20_000;
/// What may stand between the thousands of a number with a decimal comma.
const GROUP_MARKS: [char; 4] = ['.', ' ', '\u{a0}', '\u{202f}'];

/// Takes every row as it is, the heading too.
pub fn csv_reader<R: std::io::Read>(input: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(input)
}

/// Without the padding, and the quotes that keep a spreadsheet from dropping zeros: `="00001"`.
pub fn bare(cell: &str) -> &str {
    let cell = cell.trim();
    let quoted = cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|inner| !inner.contains('"')).map_or(cell, str::trim)
}

pub struct Table {
    /// What goes before a row for it to be read alone.
    pub heading: String,
    /// Some numbers are written with a decimal comma, so a point may group thousands.
    pub has_decimal_commas: bool,
    /// One for each column, up to the last that has a name.
    names: Vec<Arc<str>>,
    separator: u8,
    decimal_comma: Option<bool>,
    reader: csv::Reader<Cursor<Vec<u8>>>,
    cells: StringRecord,
}

#[derive(Clone)]
struct Row {
    span: Range<usize>,
    cells: StringRecord,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }
}

/// Through the last cell that is filled.
fn width(cells: &StringRecord) -> usize {
    cells.len() - cells.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

fn fits(cells: &StringRecord, columns: usize) -> bool {
    (width(cells)..=cells.len()).contains(&columns)
}

/// Hands over each row that holds something, until `each` says to stop.
fn each_row(text: &str, from: usize, separator: u8, mut each: impl FnMut(&Row) -> bool) {
    let mut reader = csv_reader(&text.as_bytes()[from..], separator);
    let (mut row, mut end) = (Row { span: 0..0, cells: StringRecord::new() }, from);
    while reader.read_record(&mut row.cells).unwrap_or(false) {
        let start = std::mem::replace(&mut end, from + reader.position().byte() as usize);
        let written = text[start..end].trim_start_matches(['\r', '\n']);
        row.span = end - written.len()..end - written.len() + written.trim_end_matches(['\r', '\n']).len();
        if width(&row.cells) > 0 && !each(&row) {
            break;
        }
    }
}

/// The first rows, as one separator divides them.
struct Sample {
    separator: u8,
    /// From the heading on.
    rows: Vec<Row>,
    columns: usize,
    fitting: usize,
}

impl Sample {
    fn new(text: &str, from: usize, separator: u8, options: &Csv) -> Self {
        let mut rows = Vec::new();
        each_row(&text[..text.floor_char_boundary(from + SAMPLE_BYTES)], from, separator, |row| {
            rows.push(row.clone());
            rows.len() < SAMPLE_ROWS
        });
        let titles = rows.iter().position(|row| row.filled() > 1).filter(|_| options.columns.is_none());
        rows.drain(..titles.unwrap_or(0));
        let columns = options.columns.as_ref().map_or(rows.first().map_or(0, |row| width(&row.cells)), Vec::len);
        Self { separator, fitting: rows.iter().filter(|row| fits(&row.cells, columns)).count(), rows, columns }
    }
}

/// `guessing` says that CSV is one of several formats, so plain text must not pass for it.
pub fn split(text: &str, options: &Csv, guessing: bool, lone: bool) -> Attempt {
    let skipped = if lone { 0 } else { options.skip_lines };
    let from = text.split_inclusive('\n').take(skipped).map(str::len).sum();
    if skipped == 0 && (text.trim_start().starts_with('<') || json::begins_like_json(text)) {
        return Ok(Err("CSV does not begin like XML or JSON".into()));
    }
    let separators = options.delimiter.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref);
    let samples = separators.iter().map(|separator| Sample::new(text, from, *separator, options));
    let best = samples.max_by_key(|it| (it.columns > 1, it.fitting * it.columns, it.separator == b';'));
    let Some(sample) = best.filter(|sample| sample.columns > usize::from(guessing) && !sample.rows.is_empty()) else {
        return Ok(Err("CSV has a heading with two columns or more".into()));
    };
    let table = Table::new(text, &sample, options)?;
    let spans = rows(text, from, &sample, &table)?;
    if spans.is_empty() && guessing {
        return Err(failure("it has one line, and no rows under that heading"));
    }
    Ok(Ok((Format::Csv(table.into()), spans)))
}

/// A bench that appends to its file may write the heading again.
fn rows(text: &str, from: usize, sample: &Sample, table: &Table) -> Result<Spans, Failure> {
    let (mut spans, mut outcome) = (Spans::default(), Ok(()));
    let from = if table.heading.is_empty() { from } else { sample.rows[0].span.start };
    let longest = text[from..].split(['\n', '\r']).map(str::len).max().unwrap_or(0);
    if longest > LARGEST_DOCUMENT {
        return Err(failure(format!("it has a line of {longest} bytes, and the limit is {LARGEST_DOCUMENT}")));
    }
    each_row(text, from, sample.separator, |row| {
        let written = &text[row.span.clone()];
        if written.contains(['\n', '\r']) && written.matches('"').count() % 2 == 1 {
            outcome = Err(malformed(line_of(text, row.span.start), "a quote is opened here and never closed"));
        } else if !row.cells.iter().take(table.names.len()).map(bare).eq(table.names.iter().map(|it| &**it)) {
            outcome = spans.push(row.span.clone());
        }
        outcome.is_ok()
    });
    outcome.map(|()| spans)
}

impl Table {
    fn new(text: &str, sample: &Sample, options: &Csv) -> Result<Self, Failure> {
        let first = &sample.rows[0];
        let (names, heading) = match &options.columns {
            Some(columns) => (columns.iter().map(|name| name.as_str().into()).collect(), String::new()),
            None => (names(text, sample)?, format!("{}\n", &text[first.span.clone()])),
        };
        let mut table = Self {
            heading,
            has_decimal_commas: options.decimal_comma == Some(true),
            names,
            separator: sample.separator,
            decimal_comma: options.decimal_comma,
            reader: csv_reader(Cursor::default(), sample.separator),
            cells: StringRecord::new(),
        };
        let mut cells = sample.rows.iter().flat_map(|row| &row.cells);
        table.has_decimal_commas |= cells.any(|cell| table.with_point(cell.trim()).is_some());
        Ok(table)
    }

    pub fn read(&mut self, row: &str) -> Result<Value, String> {
        row.as_bytes().clone_into(self.reader.get_mut().get_mut());
        let rewound = self.reader.seek_raw(SeekFrom::Start(0), csv::Position::new());
        rewound.and_then(|()| self.reader.read_record(&mut self.cells)).map_err(|cause| cause.to_string())?;
        if !fits(&self.cells, self.names.len()) {
            let (cells, columns) = (self.cells.len(), self.names.len());
            let hint = if cells > columns { "; a cell that holds the delimiter goes in quotes" } else { "" };
            return Err(format!("the row has {cells} cells, and there are {columns} columns{hint}"));
        }
        let mut fields = Vec::with_capacity(self.names.len());
        for (name, cell) in self.names.iter().zip(self.cells.iter().map(bare)) {
            match (name.is_empty(), cell.is_empty()) {
                (true, true) => {}
                (true, false) => return Err(format!("`{cell}` stands in a column that has no name")),
                _ => fields.push((name.clone(), Value::Text(self.with_point(cell).map_or(cell.into(), Arc::from)))),
            }
        }
        Ok(Value::Struct(fields.into()))
    }

    /// A number that has a decimal comma, with a point instead. Semicolons go with decimal commas. With
    /// another separator `1,234` may be a thousand or one, and stays as it is.
    fn with_point(&self, cell: &str) -> Option<String> {
        let (whole, fraction) = cell.split_once(',').filter(|_| self.decimal_comma != Some(false))?;
        let digits = whole.trim_start_matches(['-', '+']);
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let is_grouped =
            digits.split(GROUP_MARKS).enumerate().all(|(at, it)| is_digits(it) && (at == 0 || it.len() == 3));
        let is_sure = self.decimal_comma.is_some() || self.separator == b';' || !may_be_grouped(cell, ',');
        let pointed = format!("{}.{fraction}", whole.replace(GROUP_MARKS, ""));
        (is_grouped && is_sure && fraction.starts_with(|c: char| c.is_ascii_digit()) && pointed.parse::<f64>().is_ok())
            .then_some(pointed)
    }
}

/// Whether `mark` could be what sets the thousands apart, as in `1,234`.
pub fn may_be_grouped(number: &str, mark: char) -> bool {
    let parts = number.trim_start_matches(['-', '+']).split_once(mark);
    let is_group = |text: &str| text.len() == 3 && text.bytes().all(|byte| byte.is_ascii_digit());
    parts.is_some_and(|(high, low)| matches!(high.parse(), Ok(1..=999)) && is_group(low))
}

fn names(text: &str, sample: &Sample) -> Result<Vec<Arc<str>>, Failure> {
    let (heading, below) = (&sample.rows[0], &sample.rows[1..]);
    let refuse = |reason: String| Err(malformed(line_of(text, heading.span.start), reason));
    if sample.columns > MOST_COLUMNS {
        return refuse(format!("the heading has more than the limit of {MOST_COLUMNS} columns"));
    }
    // The last row may be a footer, or cut off.
    let mut last = below.iter().rev().take(2);
    if !below.is_empty() && last.all(|row| width(&row.cells) > sample.columns) {
        return refuse(format!(
            "this is read as the heading, but it has {} columns and the last rows have more. If lines stand above \
             the heading, set `skip_lines`; if numbers have decimal commas, they need another `delimiter` or quotes",
            sample.columns
        ));
    }
    let names: Vec<Arc<str>> = heading.cells.iter().take(sample.columns).map(|cell| bare(cell).into()).collect();
    let mut distinct = HashSet::new();
    if let Some(name) = names.iter().find(|name| !name.is_empty() && !distinct.insert(*name)) {
        return refuse(format!("two columns are named `{name}`; name them all with `columns`, and set `skip_lines`"));
    }
    // A curve's columns may be numbered, but its first is not.
    let is_number = |name: &str| name.replace(',', ".").parse::<f64>().is_ok_and(f64::is_finite);
    match names.iter().enumerate().find(|(at, name)| is_number(name) && (*at == 0 || name.contains(['.', ',']))) {
        Some((_, name)) => refuse(format!(
            "this is read as the heading, but `{name}` is a number. If there is no heading, name the `columns`; \
             if it stands lower, set `skip_lines`"
        )),
        None => Ok(names),
    }
}
