//! Which of the first rows could be the heading.

use std::cmp::Reverse;

use super::looks::{
    are_alike, data_in, has_digit, holds_other_delimiter, is_code, is_key, is_prose, is_units, is_value,
    names_over_values,
};
use super::rows::Cursor;
use super::{Fault, Heading, MOST_COLUMNS, Number, Options, Reading, Row, Rows};

/// How far down the heading may stand, in rows that hold something and in bytes.
pub const HEAD_ROWS: usize = 200;
const HEAD_BYTES: usize = 512 << 10;
/// Each proposal costs a pass over the text. Of the rows below the first, the lowest few are proposed.
const MOST_LOWER: usize = 3;

/// The first rows, as one delimiter divides them.
pub struct Head<'a> {
    text: &'a str,
    start: Cursor,
    delimiter: u8,
    rows: Vec<Row<'a>>,
}

/// A reading that is yet to be tried on the rows below.
pub struct Proposal {
    pub reading: Reading,
    /// Of the heading, or else of the first row.
    pub start: Cursor,
    pub columns: usize,
    /// The heading's delimiters could be punctuation.
    pub is_prose: bool,
    /// Values stand under its names.
    pub heads_values: bool,
    /// Rows of a key and a value stand above it.
    pub follows_pairs: bool,
    /// Why the row cannot be the heading after all.
    pub fault: Option<Fault>,
    /// Where no reading counts, the fault of the greatest is told: its delimiter divides the most rows, is no
    /// punctuation, and it stands lowest.
    pub likelihood: (usize, bool, usize),
}

pub fn propose(heads: &[Head], options: Options<'_>) -> Vec<Proposal> {
    match options.heading {
        Heading::Absent { columns } => heads.iter().filter_map(|head| head.without_heading(columns)).collect(),
        Heading::Known { key, is_known } => known(heads, key, is_known),
        Heading::Names { least: 1 } if heads.iter().all(|head| head.divided() == 0) => {
            heads.iter().take(1).filter(|head| !head.rows.is_empty()).map(|head| head.first(0, options)).collect()
        }
        Heading::Names { .. } => heads.iter().flat_map(|head| head.names(options)).collect(),
    }
}

/// Where no row has a known name beside `key`, the fullest that has `key` is proposed, so that the caller can say
/// what it lacks.
fn known(heads: &[Head], key: &str, is_known: &dyn Fn(&str) -> bool) -> Vec<Proposal> {
    let has_key = |row: &Row| row.texts().any(|cell| cell.eq_ignore_ascii_case(key));
    let keys = |row: &Row| -> Vec<(usize, String)> {
        let keys = row.texts().enumerate().filter(|(_, cell)| cell.eq_ignore_ascii_case(key) || is_known(cell));
        keys.map(|(column, cell)| (column, cell.to_lowercase())).collect()
    };
    let is_heading = |row: &Row| has_key(row) && keys(row).iter().any(|(_, name)| name != key);
    let mut proposals = Vec::new();
    for head in heads {
        // One that has another right under it heads nothing, and a repeat heads the same table.
        let heads_rows = |at: &usize| is_heading(&head.rows[*at]) && !head.rows.get(at + 1).is_some_and(is_heading);
        let mut found: Vec<usize> = (0..head.rows.len()).filter(heads_rows).collect();
        found.dedup_by_key(|at| keys(&head.rows[*at]));
        proposals.extend(found.into_iter().take(2).map(|at| head.proposal(at)));
    }
    if proposals.is_empty() {
        let rows = heads.iter().flat_map(|head| head.rows.iter().enumerate().map(move |(at, row)| (head, at, row)));
        let fullest = rows.filter(|(_, _, row)| has_key(row)).min_by_key(|(_, _, row)| Reverse(row.filled));
        proposals.extend(fullest.map(|(head, at, _)| head.proposal(at)));
    }
    proposals
}

impl<'a> Head<'a> {
    pub fn new(text: &'a str, start: Cursor, delimiter: u8) -> Self {
        // However wide the table is, there is room for a title, the heading and one row.
        let has_room = |(at, row): &(usize, Row)| *at < 3 || row.span.end - start.at <= HEAD_BYTES;
        let rows = Rows::new(text, start, delimiter).take(HEAD_ROWS).enumerate().take_while(has_room);
        Self { text, start, delimiter, rows: rows.map(|(_, row)| row).collect() }
    }

    fn divided(&self) -> usize {
        self.rows.iter().filter(|row| row.filled > 1).count()
    }

    fn is_prose(&self, row: &Row) -> bool {
        is_prose(self.text, row, self.delimiter)
    }

    /// The rows under one, without its repeats.
    fn below(&self, at: usize) -> impl Iterator<Item = &Row<'a>> {
        self.rows[at + 1..].iter().filter(move |row| !row.repeats(&self.rows[at]))
    }

    fn proposal(&self, at: usize) -> Proposal {
        let row = &self.rows[at];
        let is_prose = self.is_prose(row);
        Proposal {
            reading: Reading { delimiter: self.delimiter, heading: Some(row.start.line) },
            start: row.start,
            columns: row.width,
            is_prose,
            heads_values: false,
            follows_pairs: false,
            fault: (row.width > MOST_COLUMNS).then_some(Fault::TooManyColumns),
            likelihood: (self.divided(), !is_prose, at),
        }
    }

    fn without_heading(&self, columns: usize) -> Option<Proposal> {
        let first = (!self.rows.is_empty()).then(|| self.proposal(0))?;
        Some(Proposal { reading: Reading { heading: None, ..first.reading }, start: self.start, columns, ..first })
    }

    /// The first row with two filled cells, and lower rows that have only notes above them.
    fn names(&self, options: Options<'_>) -> Vec<Proposal> {
        let Some(first) = self.rows.iter().position(|row| row.filled > 1) else { return Vec::new() };
        let mut lower = if options.skip_lines.is_none() { self.lower(first) } else { Vec::new() };
        lower.drain(..lower.len().saturating_sub(MOST_LOWER));
        let mut upper = self.first(first, options);
        if options.skip_lines.is_none() && lower.is_empty() {
            upper.fault = upper.fault.or(self.code_over_text(first).map(|code| Fault::DataInHeading(code.into())));
        }
        let proposals = [(first, upper)].into_iter().chain(lower);
        // `Time, s;Force, N` is not divided at its commas.
        let is_miscut = |at: usize, it: &Proposal| it.is_prose && holds_other_delimiter(&self.rows[at], self.delimiter);
        proposals.filter(|(at, it)| options.delimiter.is_some() || !is_miscut(*at, it)).map(|(_, it)| it).collect()
    }

    /// The `S-17` of a row `Specimen;S-17` that stands over texts. It is more likely a key's value than a name.
    fn code_over_text(&self, at: usize) -> Option<&str> {
        let (row, cell) = (&self.rows[at], self.rows[at].cell(1));
        let is_serial = is_code(cell) && cell.contains(['-', '/']) && cell.ends_with(|c: char| c.is_ascii_digit());
        let has_text_below = self.below(at).count() > 1 && self.below(at).all(|below| !is_value(below.cell(1)));
        (row.width == 2 && is_serial && !has_digit(row.cell(0)) && has_text_below).then_some(cell)
    }

    /// Where the caller has said which row is the heading, only a number that numbers no column speaks against it.
    fn first(&self, at: usize, options: Options<'_>) -> Proposal {
        let (row, proposal) = (&self.rows[at], self.proposal(at));
        let is_number = |cell: &str| ['.', ','].into_iter().any(|mark| Number::parse(cell, mark).is_some());
        let data = if options.skip_lines.is_some() {
            let mut numbers = row.texts().enumerate().filter(|(_, cell)| is_number(cell));
            numbers.find(|(column, cell)| *column == 0 || cell.contains(['.', ','])).map(|(_, cell)| cell)
        } else {
            data_in(row, self.below(at).next())
        };
        let fault = data.map(|cell| Fault::DataInHeading(cell.into()));
        Proposal { fault: proposal.fault.or(fault).or(row.has_open_quote.then_some(Fault::OpenQuote)), ..proposal }
    }

    /// Any row of a table of texts has the looks of a heading. So a lower row is proposed only if something sets it
    /// apart: values under its names, a gap, a title or a key above it, or that all above it is prose.
    fn lower(&self, first: usize) -> Vec<(usize, Proposal)> {
        let is_double_spaced = self.rows.len() > first + 2 && self.rows[first + 1..].iter().all(|row| row.follows_gap);
        let (mut proposals, mut has_pairs, mut has_titles) = (Vec::new(), false, false);
        for at in first + 1..self.rows.len() {
            let (above, row) = (&self.rows[at - 1], &self.rows[at]);
            if above.filled > 1 {
                let is_remark = above.cell(0).starts_with('#');
                match (self.is_pair(at - 1), self.is_prose(above)) {
                    (true, is_prose) => has_pairs |= !is_prose,
                    (false, _) if is_remark => has_pairs = true,
                    (false, true) if !is_value(above.cell(0)) => has_titles = true,
                    (false, _) => break,
                }
            }
            // Where the heading is prose too, the delimiter is padded, and what seemed a title is a row.
            let is_prose = self.is_prose(row);
            if row.filled < 2 || row.has_open_quote || (has_titles && is_prose) || !self.is_names(first, at) {
                continue;
            }
            let data = self.below(at).find(|row| !is_units(row));
            let heads_values = !is_units(row) && data.is_some_and(|data| !names_over_values(row, data).is_empty());
            let follows_title = above.count == 1 && !has_digit(above.cell(0));
            let follows_key = is_key(above) && !is_key(row);
            if heads_values || follows_title || follows_key || (row.follows_gap && !is_double_spaced) {
                proposals.push((at, Proposal { heads_values, follows_pairs: true, ..self.proposal(at) }));
            } else if !has_pairs && !is_prose && above.filled > 1 && !is_units(row) && proposals.is_empty() {
                proposals.push((at, Proposal { follows_pairs: true, ..self.proposal(at) }));
            }
        }
        proposals
    }

    /// `Operator;Ann`, or `Length;50;mm`.
    fn is_pair(&self, at: usize) -> bool {
        let row = &self.rows[at];
        let has_unit = row.width == 3 && is_value(row.cell(1)) && !is_value(row.cell(2));
        let is_numbered = at > 0 && are_alike(row.cell(0), self.rows[at - 1].cell(0));
        let is_new = self.rows[..at].iter().all(|above| above.cell(0) != row.cell(0));
        (row.filled == 2 || has_unit) && !is_value(row.cell(0)) && !is_numbered && is_new
    }

    /// It holds no data, and none of its cells stands again in its column, as `ok` would.
    fn is_names(&self, first: usize, at: usize) -> bool {
        let row = &self.rows[at];
        let shares_cell = |other: &Row| row.texts().zip(other.texts()).any(|(a, b)| a == b && !a.is_empty());
        let is_like_above = |above: &Row| {
            above.width == row.width
                && (shares_cell(above) || row.texts().zip(above.texts()).any(|(a, b)| are_alike(a, b)))
        };
        let stands_above = || self.rows[first + 1..at].iter().any(is_like_above) || row.repeats(&self.rows[first]);
        data_in(row, self.below(at).next()).is_none() && !stands_above() && !self.below(at).any(shares_cell)
    }
}
