//! Divides text into rows and cells at one delimiter.
//!
//! Beyond RFC 4180, padding may stand around quotes, and a cell knows its place and whether it was quoted.

use std::borrow::Cow;
use std::ops::Range;

use super::MOST_COLUMNS;

/// The start of a row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    /// In bytes.
    pub at: usize,
    /// As an editor counts, from 1.
    pub line: usize,
    /// As a spreadsheet counts: from 1, with empty rows, but without the line breaks within cells.
    pub number: usize,
}

impl Cursor {
    pub const START: Self = Self { at: 0, line: 1, number: 1 };

    /// Excel's first line `sep=;` names the delimiter.
    pub fn after_sep_line(self, text: &str) -> (Option<u8>, Self) {
        match text[self.at..].trim_start_matches('"').as_bytes() {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, ..]
                if *delimiter == b'\t' || (delimiter.is_ascii_punctuation() && *delimiter != b'"') =>
            {
                (Some(*delimiter), self.at_line(text, self.line + 1))
            }
            _ => (None, self),
        }
    }

    /// Moves on to that line, whatever quotes stand before it.
    pub fn at_line(mut self, text: &str, line: usize) -> Self {
        while self.line < line && self.at < text.len() {
            let end = text[self.at..].find(['\r', '\n']).map_or(text.len(), |length| self.at + length);
            self = self.past_line_end(text, end);
        }
        self
    }

    fn past_line_end(self, text: &str, end: usize) -> Self {
        let length = if text[end..].starts_with("\r\n") { 2 } else { 1 };
        Self { at: text.len().min(end + length), line: self.line + 1, number: self.number + 1 }
    }
}

#[derive(Clone, Debug)]
pub struct Cell<'a> {
    /// Without padding and quotes.
    pub text: Cow<'a, str>,
    pub span: Range<usize>,
    pub is_quoted: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Row<'a> {
    pub start: Cursor,
    /// Without the line's end.
    pub span: Range<usize>,
    /// Cells past [`MOST_COLUMNS`] are counted, and not kept.
    pub cells: Vec<Cell<'a>>,
    pub count: usize,
    /// How many cells there are through the last that is filled.
    pub width: usize,
    pub filled: usize,
    pub has_open_quote: bool,
    pub has_line_end: bool,
    /// An empty row stands right above.
    pub follows_gap: bool,
    /// Only white space follows.
    pub is_last: bool,
}

impl Row<'_> {
    /// A cell that the row lacks is empty.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| &cell.text)
    }

    /// Through the last cell that is filled.
    pub fn texts(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells.iter().take(self.width).map(|cell| &*cell.text)
    }

    pub fn repeats(&self, other: &Row) -> bool {
        self.width == other.width && self.texts().eq(other.texts())
    }
}

/// The rows that hold something.
pub struct Rows<'a> {
    text: &'a str,
    next: Cursor,
    delimiter: u8,
}

impl<'a> Rows<'a> {
    pub(super) fn new(text: &'a str, next: Cursor, delimiter: u8) -> Self {
        Self { text, next, delimiter }
    }

    /// Where the next row starts, empty or not.
    pub(super) fn cursor(&self) -> Cursor {
        self.next
    }

    /// Like `next`, but it reuses the room of `row`. Returns whether there was a row.
    pub fn read(&mut self, row: &mut Row<'a>) -> bool {
        let first = self.next.at;
        while self.next.at < self.text.len() {
            self.read_any(row);
            if row.width > 0 {
                row.follows_gap = row.span.start > first;
                row.is_last = self.text[self.next.at..].trim_start().is_empty();
                return true;
            }
        }
        false
    }

    fn read_any(&mut self, row: &mut Row<'a>) {
        let mut cells = std::mem::take(&mut row.cells);
        cells.clear();
        *row = Row { start: self.next, cells, ..Row::default() };
        // Files that are joined end to end keep their byte-order marks.
        self.next.at = self.text.len() - self.text[self.next.at..].trim_start_matches('\u{feff}').len();
        loop {
            let cell = self.quoted_cell(row).unwrap_or_else(|| self.plain_cell());
            row.count += 1;
            if !cell.text.is_empty() {
                row.width = row.count;
                row.filled += 1;
            }
            if row.count <= MOST_COLUMNS {
                row.cells.push(cell);
            }
            if self.byte(self.next.at) != Some(self.delimiter) {
                break;
            }
            self.next.at += 1;
        }
        row.span = row.start.at..self.next.at;
        row.has_line_end = self.next.at < self.text.len();
        self.next = self.next.past_line_end(self.text, self.next.at);
    }

    fn plain_cell(&mut self) -> Cell<'a> {
        let start = self.next.at;
        let rest = &self.text.as_bytes()[start..];
        self.next.at += rest.iter().position(|byte| self.ends_cell(*byte)).unwrap_or(rest.len());
        self.trimmed(start..self.next.at, false)
    }

    /// `None` unless quotes enclose the whole cell: `"Fan" is hot` is plain text.
    fn quoted_cell(&mut self, row: &mut Row<'a>) -> Option<Cell<'a>> {
        let start = self.past_padding(self.next.at);
        // `="007"` keeps a spreadsheet from dropping zeros.
        let open = if self.byte(start) == Some(b'=') { start + 1 } else { start };
        if self.byte(open) != Some(b'"') {
            return None;
        }
        let Some(close) = self.closing_quote(open + 1) else {
            row.has_open_quote = true;
            return None;
        };
        let (inner, end) = (&self.text[open + 1..close], self.past_padding(close + 1));
        let breaks = inner.matches(['\r', '\n']).count() - inner.matches("\r\n").count();
        if self.byte(end).is_some_and(|byte| !self.ends_cell(byte)) {
            row.has_open_quote |= breaks > 0;
            return None;
        }
        self.next.at = end;
        self.next.line += breaks;
        let mut cell = self.trimmed(open + 1..close, true);
        if cell.text.contains('"') {
            let text = cell.text.replace("\"\"", "\"");
            let formula = text.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
            cell.text = formula.filter(|inner| !inner.contains('"')).map_or(&*text, str::trim).to_owned().into();
        }
        Some(cell)
    }

    fn closing_quote(&self, mut from: usize) -> Option<usize> {
        loop {
            let quote = from + self.text[from..].find('"')?;
            if self.byte(quote + 1) != Some(b'"') {
                return Some(quote);
            }
            from = quote + 2;
        }
    }

    fn trimmed(&self, span: Range<usize>, is_quoted: bool) -> Cell<'a> {
        let rest = self.text[span.clone()].trim_start();
        let (start, text) = (span.end - rest.len(), rest.trim_end());
        Cell { text: text.into(), span: start..start + text.len(), is_quoted }
    }

    fn past_padding(&self, mut at: usize) -> usize {
        while self.byte(at).is_some_and(|byte| matches!(byte, b' ' | b'\t') && byte != self.delimiter) {
            at += 1;
        }
        at
    }

    fn ends_cell(&self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    fn byte(&self, at: usize) -> Option<u8> {
        self.text.as_bytes().get(at).copied()
    }
}

impl<'a> Iterator for Rows<'a> {
    type Item = Row<'a>;

    fn next(&mut self) -> Option<Row<'a>> {
        let mut row = Row::default();
        self.read(&mut row).then_some(row)
    }
}
